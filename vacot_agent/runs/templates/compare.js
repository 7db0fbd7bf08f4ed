// The divider of every before-and-after picture follows the pointer, and its slider the keyboard.
function split(figure, percent) {
  const slider = figure.querySelector("input");
  slider.value = percent;
  figure.style.setProperty("--split", `${slider.value}%`);
}

function drag(event) {
  const layers = event.target.closest?.(".compare .layers");
  if (!layers) return;
  if (event.type === "pointerdown") layers.setPointerCapture(event.pointerId);
  if (!layers.hasPointerCapture(event.pointerId)) return;
  const { left, width } = layers.getBoundingClientRect();
  split(layers.closest(".compare"), (100 * (event.clientX - left)) / width);
}

addEventListener("pointerdown", drag);
addEventListener("pointermove", drag);
addEventListener("input", ({ target }) => target.matches(".compare input") && split(target.closest(".compare"), target.value));
