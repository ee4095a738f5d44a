// For an empty pool: commands that take one workflow from its submission to its end.

import { hasToken, poolPath, token } from "./api.js";
import { html, setText, show } from "./dom.js";
import { isAdmin } from "./rights.js";

const [MACHINE, WORKFLOW] = ["first", "hello"];
const TOKEN_LINE = 'T="${FLOWTIME_TOKEN:?set it to the token that you signed in with}"';

const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/** It stays while its own workflow runs, since the user may be only halfway through. */
export function isStarting({ pool, counts, workflows }) {
  const [only] = workflows.items;
  const isTrying = counts[""] === 1 && only?.id === WORKFLOW && only.state === "running";
  return !(pool.counts.machines && counts[""]) || isTrying;
}

function commands({ pool, lanes }) {
  const curl = hasToken() ? 'curl -H "Authorization: Bearer $T"' : "curl";
  const hasOwnMachines = lanes.items.some(({ machine }) => machine.id !== MACHINE);
  const report = `{"type": "finished", "workflow": "${WORKFLOW}", "task": "greet"}`;
  return [
    hasToken() && TOKEN_LINE,
    `P=${quoted(new URL(poolPath(pool.id), location.href).href)}`,
    !hasOwnMachines && `${curl} -X PUT $P/machines/${MACHINE} -d '{"speed": 1}'`,
    `${curl} $P/workflows -d '{"id": "${WORKFLOW}", "tasks": [{"id": "greet", "runtime": 1}]}'`,
    `${curl} -X POST $P/assignments`,
    "sleep 1",
    `${curl} $P/assignments -d '{"events": [${report}]}'`,
  ].filter(Boolean);
}

export function showStart(overview) {
  if (!isStarting(overview)) return show("start");
  if (!isAdmin()) {
    const text = overview.pool.counts.machines
      ? "No workflow has been submitted to this pool lately."
      : "This pool has no machines yet. A token with the role admin can register them.";
    return show("start", html("p", "muted", text));
  }
  const text =
    "Register a machine, submit a workflow, and ask where its task should run. Then report its " +
    "end, which also asks for the next tasks. Flowtime never calls you.";
  const label = hasToken() ? "Copy, with your token" : "Copy";
  show(
    "start",
    html(
      "header",
      "",
      html("h2", "", "Getting started"),
      navigator.clipboard && html("button", { id: "copy-start" }, label),
    ),
    html("p", "muted", text),
    html("pre", "", commands(overview).join("\n")),
  );
}

addEventListener("click", async ({ target }) => {
  if (target.id !== "copy-start") return;
  const text = document.querySelector("#start pre").textContent;
  await navigator.clipboard.writeText(text.replace(TOKEN_LINE, () => `T=${quoted(token())}`));
  setText(target, "Copied");
});
