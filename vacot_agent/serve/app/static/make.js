import { onSubmit, send } from "./page.js";
import { dataUrls } from "./photos.js";

onSubmit("#make", async (_, { prompt, size, seed, edits, review }) => {
  const job = await send("/api/jobs", {
    prompt,
    images: await dataUrls("#photos"),
    size: size || null,
    seed: seed ? Number(seed) : null,
    loop: { max_edits: Number(edits) },
    review: review ? ["checklist"] : null,
  });
  location.assign(`/jobs/${job.id}`);
});
