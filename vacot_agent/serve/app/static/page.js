// What every page does: talk to the server, bring its live parts up to date, and say what went wrong.
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const TINY = 128, POLL = 1000;

/** Listens on the document, so that it holds for elements that a refresh brings. */
export function on(type, selector, handle) {
  document.addEventListener(type, async (event) => {
    const element = event.target.closest?.(selector);
    try {
      if (element) await handle(element, event);
    } catch (error) {
      toast(error.message);
    }
  });
}

export function toast(message) {
  const note = Object.assign($("#toast"), { textContent: message, hidden: false });
  clearTimeout(note.timer);
  note.timer = setTimeout(() => (note.hidden = true), 3000 + 50 * message.length);
}

async function ask(address, options) {
  const reply = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  if (reply.ok) return reply;
  const message = (await reply.json().catch(() => null))?.error?.message ?? `the server answered ${reply.status}`;
  throw new Error(message.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase()));
}

export async function send(address, body, method = "POST") {
  const json = body && !(body instanceof FormData) && { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  const reply = await ask(address, { method, body, ...json });
  return reply.status === 204 ? null : reply.json();
}

/** A form is sent once at a time, and its mistake is shown inside it. */
export function onSubmit(selector, handle) {
  on("submit", selector, async (form, event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    const problem = Object.assign($(".problem", form), { hidden: true });
    form.ariaBusy = "true";
    try {
      await handle(form, Object.fromEntries(new FormData(form)));
    } catch (error) {
      Object.assign(problem, { textContent: error.message, hidden: false });
    } finally {
      form.ariaBusy = null;
    }
  });
}

// Each child of a live part is known by the markup that it came as. One that comes the same again is left alone, with
// whatever was typed into it.
const cameAs = new WeakMap();
const remember = (page) => $$("[data-live] > *", page).forEach((child) => cameAs.set(child, child.outerHTML));

function update(part, fresh) {
  const old = new Map([...part.children].map((child) => [cameAs.get(child), child]));
  const wanted = [...fresh.children].map((child) => {
    const same = old.get(cameAs.get(child));
    old.delete(cameAs.get(child));
    return same ?? child;
  });
  for (const child of [...part.children]) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, index) => part.children[index] === child || part.insertBefore(child, part.children[index] ?? null));
}

async function load() {
  const page = new DOMParser().parseFromString(await (await ask(location.href)).text(), "text/html");
  const focused = document.activeElement.closest("[id]")?.id;
  remember(page);
  for (const part of $$("[data-live]")) update(part, page.getElementById(part.id) ?? part);
  if (document.activeElement === document.body && focused) document.getElementById(focused)?.focus({ preventScroll: true });
  document.dispatchEvent(new Event("refreshed"));
}

let loading = Promise.resolve(), queued = null;

/** One at a time, and however many are asked for meanwhile, one more. */
export function refresh() {
  return (queued ??= loading = loading.catch(() => {}).then(() => ((queued = null), load())));
}

export function insert(words, form) {
  const box = $("textarea", form), before = box.value.slice(0, box.selectionStart);
  box.setRangeText(`${/\S$/.test(before) ? " " : ""}${words} `, box.selectionStart, box.selectionEnd, "end");
  box.focus();
}

const sharpen = (image) => image.naturalWidth && image.classList.toggle("tiny", Math.max(image.naturalWidth, image.naturalHeight) <= TINY && !image.closest(".chip"));

remember(document);
$$("img[src*='/api/'], img[src*='/batches/']").forEach(sharpen);
document.addEventListener("load", ({ target }) => target.closest("main, dialog") && sharpen(target), true);
setInterval(() => $("[data-going]") && !document.hidden && refresh().catch((error) => toast(error.message)), POLL);
addEventListener("pageshow", ({ persisted }) => persisted && refresh());

on("click", "[data-post], [data-delete]", async (button) => {
  const { post, delete: remove, confirm: question, then } = button.dataset;
  if (button.ariaBusy || (question && !confirm(question))) return;
  button.ariaBusy = "true";
  await send(post ?? remove, null, post ? "POST" : "DELETE").finally(() => (button.ariaBusy = null));
  await (then ? location.assign(then) : refresh());
});
on("click", "a[data-soft]", (link, event) => {
  event.preventDefault();
  history.replaceState(null, "", link.href);
  return refresh();
});
on("click", "[data-insert]", (button) => insert(button.dataset.insert, button.form));
on("click", "[data-fill]", (button) => Object.assign($("textarea", button.form ?? document), { value: button.dataset.fill }).focus());
on("click", "[data-enlarge]", (button) => {
  $("#viewer div").replaceChildren(Object.assign(new Image(), { src: button.dataset.enlarge, className: "picture", alt: "" }));
  $("#viewer").showModal();
});
on("click", "[data-close]", (button) => button.closest("dialog").close());
on("click", "#viewer", (viewer) => viewer.close());
on("keydown", "textarea", (box, event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && box.form.requestSubmit());
