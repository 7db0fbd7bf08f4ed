// Links to other files work only where the report was written. A copy has its own pictures, and nothing else.
const viewer = document.querySelector("#viewer");
const [shown, save, about] = ["#viewer .shown", "#save", "#about"].map((selector) => document.querySelector(selector));
const atHome = location.protocol === "file:" && decodeURIComponent(location.pathname).endsWith(viewer.dataset.home);

for (const link of atHome ? document.querySelectorAll("a[data-href]") : []) {
  link.href = link.dataset.href;
  link.hidden = false;
}

function offer(link, name) {
  const stored = document.getElementById(name);
  link.href = stored.href.baseVal;
  link.download = stored.dataset.saveAs;
  return stored;
}

for (const button of document.querySelectorAll("button[data-picture]")) {
  button.onclick = () => {
    const name = button.dataset.picture, stored = offer(save, name), full = document.querySelector("#full");
    const image = Object.assign(new Image(), { src: save.href, alt: button.ariaLabel });
    image.className = `picture ${stored.classList}`;
    shown.replaceChildren(image);
    about.textContent = stored.dataset.exact ? "" : `A small copy of ${name} in the run's folder.`;
    full.hidden = !atHome;
    if (atHome) full.href = `./${name.split("/").map(encodeURIComponent).join("/")}`;
    viewer.showModal();
  };
}
for (const link of document.querySelectorAll("a[data-save]")) offer(link, link.dataset.save);
viewer.addEventListener("click", ({ target }) => target === viewer && viewer.close());
