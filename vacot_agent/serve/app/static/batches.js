import { $, $$, on, onSubmit, send } from "./page.js";
import { filesIn } from "./photos.js";

const open = ({ id }) => location.assign(`/batches/${id}`);

function count() {
  const images = $("#cross textarea").value.split("\n").filter((line) => line.trim()).length * ($$("#cross :checked").length || 1);
  $("#count").textContent = images ? `${images} image${images > 1 ? "s" : ""}` : "";
}

on("input", "#cross", count);
on("click", "[data-pick]", (button) => {
  for (const box of $$("#cross [type=checkbox]")) box.checked = button.dataset.pick.split(" ").includes(box.value);
  count();
});
onSubmit("#cross", async (form) => open(await send("/batches/cross", new FormData(form))));
onSubmit("#table", async (form) => {
  const upload = new FormData(form);
  for (const photo of filesIn("#photos")) upload.append("photos", photo);
  open(await send("/batches/table", upload));
});
