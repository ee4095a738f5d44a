// What is wrong now, the worst first; and for an empty pool, how to begin.

import { hasToken, poolPath } from "./api.js";
import { html, show } from "./dom.js";
import { ago, count, plural } from "./format.js";
import { badge, link, machineLink, noteOf, workflowLink } from "./parts.js";

const KINDS = {
  stuck: "workflows",
  stalled: "workflows",
  failing: "workflows",
  down: "machines",
  aside: "machines",
  late: "workflows",
  at_risk: "workflows",
  overdue: "workflows",
  failed: "workflows",
  draining: "machines",
};

export function machineNote({ state, health, last_seen: seen, open_assignments: open }, now) {
  if (state === "down") return `takes no tasks; last heard from ${ago(seen, now)}`;
  if (state === "draining") return `takes no more tasks, and has ${count(open)} left`;
  if (health.trial_at === null) return health.reason ?? "";
  const trial = health.trial_at > now ? ago(health.trial_at, now) : "with the next task";
  return `${health.reason}; it is tried again ${trial}`;
}

export function showAttention({ attention, counts, conditions, pool }) {
  const ended = ({ finished_at: at }) =>
    at !== null && html("span", "muted", ` · ended ${ago(at, pool.now)}`);
  const items = Object.entries(KINDS).map(([kind, list]) => {
    const [examples, total] = [attention[kind], counts[kind] ?? conditions[kind]];
    const line = (one) =>
      list === "machines"
        ? html("p", "", machineLink(one.id), ": ", machineNote(one, pool.now))
        : html("p", "", workflowLink(one.id), ": ", noteOf(one), ended(one));
    const all = { [list]: kind, [`${list}_match`]: "", [`${list}_from`]: "" };
    const rest = total > examples.length && link(all, `${list}-card`, `All ${count(total)}`);
    const lines = html("div", "", examples.map(line));
    return total && html("li", { "data-key": kind }, badge(kind), lines, rest);
  });
  const calm = `${plural(counts.running, "workflow")} running on ${plural(conditions.up, "machine")}`;
  const allWell = [html("b", "good", "Nothing needs attention"), html("span", "muted", calm)];
  const isNew = !(pool.counts.machines && counts[""]);
  show(
    "attention",
    items.some(Boolean)
      ? [html("h2", "", "Needs attention"), html("ul", "", items)]
      : !isNew && html("p", "calm", allWell),
  );
  show("start", isNew && advice(pool.id));
}

function advice(pool) {
  const curl = hasToken() ? 'curl -H "Authorization: Bearer $FLOWTIME_TOKEN"' : "curl";
  const lines = [
    `P='${new URL(poolPath(pool), location.href).href.replaceAll("'", "%27")}'`,
    `${curl} -X PUT $P/machines/first -d '{"speed": 1}'`,
    `${curl} $P/workflows -d '{"tasks": [{"id": "hello", "runtime": 60}]}'`,
    `${curl} -X POST $P/assignments`,
  ];
  const text =
    "Register a machine, submit a workflow, and ask for assignments. Flowtime never calls you: " +
    "ask again whenever a task ends.";
  return [
    html("h2", "", "Getting started"),
    html("p", "muted", text),
    html("pre", "", lines.join("\n")),
  ];
}
