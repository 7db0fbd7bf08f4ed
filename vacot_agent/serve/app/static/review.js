import { $, $$, on, onSubmit, refresh, send } from "./page.js";

const KEYS = { a: "approve", r: "reject", u: "undo" }, STEPS = { ArrowLeft: -1, ArrowRight: 1 };
const dialog = $("#rejecting");
let rejected = null;

/** The image's hash goes along, so that nobody approves a picture that they have not seen. */
const say = (card, decision, note = "") => send(card.dataset.address, { decision, note, seen: card.dataset.seen });

function move(card, step) {
  const cards = $$(".shot");
  cards[cards.findIndex((other) => other.id === card.id) + step]?.focus();
}

async function act(card, decision) {
  if (decision === "reject") {
    rejected = card;
    $("#reject").reset();
    $("h2 span", dialog).textContent = card.ariaLabel;
    $(".problem", dialog).hidden = true;
    return dialog.showModal();
  }
  await say(card, decision).finally(refresh);
}

on("click", "[data-say]", (button) => act(button.closest(".shot"), button.dataset.say));
on("keydown", ".shot", (card, event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in STEPS) return move(card, STEPS[event.key]);
  const decision = KEYS[event.key.toLowerCase()];
  if (event.repeat || !$(`[data-say=${decision}]`, card)) return;
  event.preventDefault();
  if (decision === "approve") move(card, 1);
  return act(card, decision);
});
onSubmit("#reject", async (_, { note }) => {
  await say(rejected, "reject", note);
  dialog.close();
  document.getElementById(rejected.id)?.focus();
  move(rejected, 1);
  await refresh();
});
