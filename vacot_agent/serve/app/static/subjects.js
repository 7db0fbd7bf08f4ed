import { onSubmit, refresh, send, toast } from "./page.js";
import { clear, dataUrls } from "./photos.js";

onSubmit("#subject", async (form, { name, kind, notes, replace }) => {
  const photos = await dataUrls("#photos");
  if (!photos.length) throw new Error("Add at least one photo.");
  const added = await send("/api/subjects", { name: name.trim(), kind, notes, photos, replace: Boolean(replace) });
  form.reset();
  clear("#photos");
  toast(`Added. Write @${added.name} in any prompt.`);
  await refresh();
});
