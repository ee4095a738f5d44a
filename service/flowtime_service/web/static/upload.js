// Workflow files, dropped anywhere on the page or chosen.

import { poolPath, post } from "./api.js";
import { byId, html } from "./dom.js";
import { plural } from "./format.js";

const MAX_MIB = 128; // the service's own limit: past it, it hangs up before a browser reads why

export function onUpload(currentPool, submitted) {
  const [zone, input] = [byId("drop"), byId("file")];
  const submitAll = async (files) => {
    byId("uploads").replaceChildren();
    for (const file of files) await submit(currentPool(), file, submitted);
  };
  input.addEventListener("change", () => {
    submitAll([...input.files]);
    input.value = ""; // so that the same file can be chosen again
  });
  addEventListener("dragleave", () => zone.classList.remove("over"));
  addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    submitAll([...event.dataTransfer.files]);
  });
}

async function submit(pool, file, submitted) {
  const line = html("li", "muted", `Sending ${file.name}`);
  byId("uploads").append(line);
  try {
    const { id, tasks, warnings } = await send(`${poolPath(pool)}/workflows`, file);
    const done = html("li", "good", `${file.name}: ${plural(tasks, "task")}, as ${id}`);
    line.replaceWith(done, ...warnings.map((warning) => html("li", "muted", warning)));
    submitted(id);
  } catch (error) {
    line.replaceWith(html("li", "bad", `${file.name}: ${error.message}`));
  }
}

/** The workflow is named after its file, unless the file has an id of its own. */
async function send(path, file) {
  if (file.size > MAX_MIB * 2 ** 20) throw new Error(`the limit is ${MAX_MIB} MiB`);
  const stem = file.name
    .split(".")[0]
    .replace(/[^\w-]+/g, "-")
    .replace(/^[_-]+|-+$/g, "");
  const suffix = Math.random().toString(36).slice(2, 7);
  try {
    return await post(path, { id: `${stem.slice(0, 60) || "upload"}-${suffix}` }, file);
  } catch (error) {
    if (error.status !== 422) throw error;
    return post(path, {}, file);
  }
}
