// The list of workflows. Its items are kept from poll to poll, and so are focus and hover.

import { byId, html, setText, workflowColours } from "./dom.js";
import { count, duration } from "./format.js";

const list = byId("workflows");

let items = new Map();

export function onWorkflow({ chosen, hovered }) {
  const idOf = (event) => event.target.closest("button")?.value ?? null;
  list.addEventListener("click", (event) => idOf(event) && chosen(idOf(event)));
  list.addEventListener("pointerover", (event) => hovered(idOf(event)));
  list.addEventListener("pointerleave", () => hovered(null));
}

export function showWorkflows({ running, ended, pool }, shownId) {
  const workflows = [...running, ...ended];
  const kept = new Map(workflows.map((one) => [one.number, items.get(one.number) ?? newItem()]));
  for (const [number, item] of items) if (!kept.has(number)) item.remove();
  items = kept;
  workflows.forEach((workflow, index) => {
    const item = items.get(workflow.number);
    fill(item.firstChild, workflow, pool.now, workflow.id === shownId);
    if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
  });
  const all = pool.counts.workflows.running;
  setText(
    byId("listed"),
    all > running.length ? `Latest ${running.length} of ${count(all)} running` : "",
  );
  byId("no-workflows").hidden = workflows.length > 0;
}

function newItem() {
  const bar = html("span", "bar", html("span"));
  return html("li", "", html("button", "", html("span", "name"), html("span", "muted"), bar));
}

function fill(button, workflow, now, shown) {
  const [name, detail, bar] = button.children;
  button.value = workflow.id;
  button.className = workflow.state === "running" ? "" : `ended ${workflow.state}`;
  button.setAttribute("aria-current", shown);
  setText(name, workflow.id);
  setText(detail, detailOf(workflow, now));
  bar.firstChild.style.width = `${(100 * workflow.tasks_ended) / workflow.tasks}%`;
  bar.firstChild.style.background = workflowColours()(workflow.number);
}

function detailOf({ state, tasks, tasks_ended: done, flowtime, submitted_at: submitted }, now) {
  if (state === "running")
    return `${count(done)} of ${count(tasks)} · ${duration(now - submitted)}`;
  return state === "finished" ? `finished in ${duration(flowtime)}` : state;
}
