// Painting where an edit may change the picture. Places are fractions of its width and height.
import { $ } from "./page.js";

const LONGEST = 1024, STEP = 0.04;
const ARROWS = { ArrowLeft: [-STEP, 0], ArrowRight: [STEP, 0], ArrowUp: [0, -STEP], ArrowDown: [0, STEP] };
const dialog = $("#mask"), canvas = $("canvas", dialog), picture = $("img", dialog), size = $("[type=range]", dialog);
const pen = canvas.getContext("2d");
let at = [0.5, 0.5], painted = null, spaceHeld = false;

function moveTo(place, painting) {
  const pixels = ([x, y]) => [x * canvas.width, y * canvas.height];
  if (painting) {
    Object.assign(pen, { strokeStyle: "#ff2d78", lineCap: "round", lineWidth: (size.value / 100) * canvas.width });
    pen.beginPath();
    pen.moveTo(...pixels(at));
    pen.lineTo(...pixels(place).map((side) => side + 0.01)); // a line of no length is not drawn
    pen.stroke();
    painted = picture.getAttribute("src");
  }
  at = place;
  Object.assign($(".brush", dialog).style, { left: `${100 * at[0]}%`, top: `${100 * at[1]}%`, width: `${size.value}%` });
}

function follow(event) {
  const box = canvas.getBoundingClientRect(), place = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  if (event.type === "pointerdown") {
    canvas.setPointerCapture(event.pointerId);
    at = place;
  }
  moveTo(place, canvas.hasPointerCapture(event.pointerId));
}

canvas.onpointerdown = canvas.onpointermove = follow;
canvas.onkeydown = (event) => {
  if (event.key !== " " && !(event.key in ARROWS)) return;
  event.preventDefault();
  spaceHeld ||= event.key === " ";
  moveTo(at.map((side, axis) => Math.min(1, Math.max(0, side + (ARROWS[event.key]?.[axis] ?? 0)))), spaceHeld);
};
canvas.onkeyup = (event) => (spaceHeld &&= event.key !== " ");
canvas.onblur = () => (spaceHeld = false);
size.oninput = () => moveTo(at, false);
$("#wipe").onclick = () => ((painted = null), pen.clearRect(0, 0, canvas.width, canvas.height));

export const hasMask = (image) => painted === image;

export async function paint(image) {
  if (!hasMask(image)) {
    picture.src = image;
    await picture.decode();
    const scale = LONGEST / Math.max(picture.naturalWidth, picture.naturalHeight);
    [canvas.width, canvas.height] = [picture.naturalWidth, picture.naturalHeight].map((side) => Math.round(side * scale));
    picture.parentNode.style.setProperty("--shape", canvas.width / canvas.height);
    painted = null;
  }
  moveTo(at, false);
  dialog.showModal();
}

/** White where it was painted, and black elsewhere. */
export function maskOf(image) {
  if (!hasMask(image)) return null;
  const mask = Object.assign(document.createElement("canvas"), { width: canvas.width, height: canvas.height }), ink = mask.getContext("2d");
  ink.drawImage(canvas, 0, 0);
  for (const [globalCompositeOperation, fillStyle] of [["source-in", "#fff"], ["destination-over", "#000"]]) {
    Object.assign(ink, { globalCompositeOperation, fillStyle }).fillRect(0, 0, mask.width, mask.height);
  }
  return mask.toDataURL();
}
