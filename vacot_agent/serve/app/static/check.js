import { onSubmit, send } from "./page.js";
import { dataUrls } from "./photos.js";

onSubmit("#check", async (_, { prompt }) => {
  const [image] = await dataUrls("#picture");
  if (!image) throw new Error("Add the picture to check.");
  const job = await send("/api/jobs", { kind: "check", prompt, image, images: await dataUrls("#photos") });
  location.assign(`/jobs/${job.id}`);
});
