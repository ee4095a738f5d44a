// Workflow files, dropped anywhere on the page or chosen. What came of each is kept for the tab.

import { newKey, poolPath, write } from "./api.js";
import { byId, html, show } from "./dom.js";
import { plural } from "./format.js";
import { workflowLink } from "./parts.js";
import { maySubmit } from "./rights.js";

const MAX_MIB = 128; // the service's own limit: past it, it hangs up before a browser reads why
const STORED = "flowtime-uploads";
const MOST_KEPT = 200;

let uploads = JSON.parse(sessionStorage.getItem(STORED) ?? "[]"); // the latest first

export const warningsOf = (pool, id) =>
  uploads.find((one) => one.pool === pool && one.id === id)?.warnings ?? [];

export function showUploads(pool) {
  const own = uploads.filter((one) => one.pool === pool);
  const item = ({ name, refusal, id, tasks, existed, warnings }) => {
    if (refusal) return html("li", "bad", `${name}: ${refusal}`);
    if (!id) return html("li", "muted", `Sending ${name}`);
    if (existed) {
      const outcome = `${name}: nothing new was submitted, since it exists as `;
      return html("li", "warn", outcome, workflowLink(id), ". Another id would run it again.");
    }
    const notes = warnings.map((warning) => html("p", "warn", warning));
    return html("li", "", `${name}: ${plural(tasks, "task")}, as `, workflowLink(id), notes);
  };
  const rank = ({ refusal, existed }) => (refusal ? 0 : existed ? 1 : 2);
  const items = own.toSorted((a, b) => rank(a) - rank(b)).map(item);
  const clear = html("button", { id: "clear-uploads" }, "Clear this list");
  show("uploads", own.length && [html("ul", "", items), clear]);
}

export function onUpload(currentPool, submitted) {
  const [zone, input] = [byId("drop"), byId("file")];
  const keep = () => {
    showUploads(currentPool());
    sessionStorage.setItem(STORED, JSON.stringify(uploads.slice(0, MOST_KEPT)));
  };
  const submitAll = async (files, folders = []) => {
    const [pool, sent] = [currentPool(), []];
    for (const file of files) {
      sent.push(entryFor(pool, file));
      showUploads(currentPool());
      if (folders.includes(file)) sent.at(-1).refusal = "it is a folder. Drop the files in it.";
      else await submit(sent.at(-1), file);
      keep();
    }
    if (sent.some((one) => one.refusal || one.existed))
      byId("uploads").firstChild?.firstChild.scrollIntoView({ block: "center" });
    else if (sent.length && pool === currentPool()) submitted(sent.at(-1).id);
  };
  input.addEventListener("change", () => {
    submitAll([...input.files]);
    input.value = ""; // so that the same file can be chosen again
  });
  byId("uploads").addEventListener("click", ({ target }) => {
    if (target.id !== "clear-uploads") return;
    uploads = uploads.filter((one) => one.pool !== currentPool());
    keep();
    input.focus();
  });
  addEventListener("dragleave", () => zone.classList.remove("over"));
  addEventListener("dragover", (event) => {
    event.preventDefault();
    event.dataTransfer.dropEffect = maySubmit() ? "copy" : "none";
    zone.classList.add("over");
  });
  addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const files = items.map((item) => item.getAsFile());
    const folders = files.filter((_, index) => items[index].webkitGetAsEntry()?.isDirectory);
    if (maySubmit()) submitAll(files, folders);
  });
}

/** A file whose last upload has no known outcome keeps its key, and so is submitted once. */
function entryFor(pool, { name, size }) {
  const unsure = uploads.find(
    (one) => one.isUncertain && one.pool === pool && one.name === name && one.size === size,
  );
  const entry = { pool, name, size, key: unsure?.key ?? newKey() };
  uploads = [entry, ...uploads.filter((one) => one !== unsure)];
  return entry;
}

async function submit(entry, file) {
  try {
    const { body, status } = await send(entry, file);
    Object.assign(entry, {
      id: body.id,
      tasks: body.tasks,
      warnings: body.warnings,
      existed: status === 200,
    });
  } catch ({ message, isUncertain }) {
    const advice = isUncertain
      ? ". It may have arrived. Choose it again: it is submitted only once."
      : "";
    Object.assign(entry, { refusal: message + advice, isUncertain });
  }
}

/** The workflow is named after its file, unless the file has an id of its own. */
async function send({ pool, key }, file) {
  if (file.size > MAX_MIB * 2 ** 20) throw new Error(`the limit is ${MAX_MIB} MiB`);
  const stem = file.name
    .replace(/(\.(json|ya?ml|dax|xml|txt|gz))+$/i, "")
    .replace(/[^\w.-]+/g, "-")
    .replace(/^[._-]+|[.-]+$/g, "");
  const id = `${stem.slice(0, 100) || "upload"}-${parseInt(key).toString(36).slice(-5)}`;
  const post = (query) => write("POST", `${poolPath(pool)}/workflows`, { query, body: file, key });
  try {
    return await post({ id });
  } catch (error) {
    if (!error.message.startsWith("the query gives the id")) throw error;
    return post({});
  }
}
