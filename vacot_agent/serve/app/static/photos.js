// The places where pictures are chosen, dropped or pasted.
import { $, $$, insert, on, toast } from "./page.js";

const held = new Map($$(".drop").map((zone) => [zone, []]));
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const isPicture = (file) => file.type.startsWith("image/") || /\.hei[cf]$/i.test(file.name);

export const filesIn = (id) => held.get($(id)).map(({ file }) => file);

export const dataUrls = (id) => Promise.all(filesIn(id).map((file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: () => reject(new Error(`${file.name} cannot be read.`)) });
  reader.readAsDataURL(file);
})));

export const clear = (id) => show($(id), []);

function show(zone, pictures) {
  for (const gone of held.get(zone).filter((picture) => !pictures.includes(picture))) URL.revokeObjectURL(gone.address);
  held.set(zone, pictures);
  $("ul", zone).replaceChildren(...pictures.map((picture, index) => {
    const numbered = "numbered" in zone.dataset, name = numbered ? `image_${index + 1}` : picture.file.name;
    const label = numbered
      ? element("button", { type: "button", className: "bare", title: "Write this name in the prompt", onclick: () => insert(name, zone.closest("form")) })
      : element("span");
    const remove = element("button", { type: "button", className: "remove", textContent: "×", ariaLabel: `Remove ${name}` });
    remove.onclick = () => (show(zone, pictures.filter((other) => other !== picture)), $("input", zone).focus());
    const item = element("li");
    item.append(element("img", { loading: "lazy", src: picture.address, alt: "" }), Object.assign(label, { textContent: name }), remove);
    return item;
  }));
}

function add(zone, files) {
  const pictures = [...files].filter(isPicture).map((file) => ({ file, address: URL.createObjectURL(file) }));
  if (pictures.length < files.length) toast("Only pictures can be added here.");
  if (pictures.length) show(zone, $("input", zone).multiple ? [...held.get(zone), ...pictures] : pictures.slice(0, 1));
}

/** The zone that it happened in, or else the first that has room. */
const zoneFor = (event) => event.target.closest?.(".drop") ?? [...held].find(([zone, pictures]) => $("input", zone).multiple || !pictures.length)[0];
const highlight = (target) => held.forEach((_, zone) => zone.classList.toggle("over", zone === target));
const carriesFiles = (event) => event.dataTransfer.types.includes("Files") && event.target.name !== "table";

on("change", ".drop input", (input) => (add(input.closest(".drop"), input.files), (input.value = "")));
addEventListener("paste", (event) => event.clipboardData.files.length && (event.preventDefault(), add(zoneFor(event), event.clipboardData.files)));
addEventListener("dragover", (event) => carriesFiles(event) && (event.preventDefault(), highlight(zoneFor(event))));
addEventListener("dragleave", () => highlight(null));
addEventListener("drop", (event) => carriesFiles(event) && (event.preventDefault(), highlight(null), add(zoneFor(event), event.dataTransfer.files)));
