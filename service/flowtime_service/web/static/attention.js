// What is wrong now, the worst first.

import { html, show } from "./dom.js";
import { ago, count, plural } from "./format.js";
import { badge, link, machineLink, noteOf, workflowLink } from "./parts.js";
import { isStarting } from "./start.js";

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

/** `last_seen` is not shown, since an operator's own change counts as being seen. */
export function machineNote({ machine, down_at: downAt }, now) {
  const { state, health, last_seen: seen, open_assignments: open } = machine;
  if (state === "down") {
    const since = downAt === null ? "" : ` ${ago(downAt, now)}`;
    return `takes no tasks; it was set down${since}${seen < downAt ? ", as no heartbeat came" : ""}`;
  }
  if (state === "draining") return `takes no more tasks, and has ${count(open)} left`;
  if (health.trial_at === null) return health.reason ?? "";
  const trial = health.trial_at > now ? ago(health.trial_at, now) : "with the next task";
  return `${health.reason}; it is tried again ${trial}`;
}

const dismiss = (list, marks, label, name) =>
  html(
    "button",
    {
      class: "quiet",
      value: marks,
      "data-dismiss": list,
      "data-subject": `${list} ${marks}`,
      "aria-label": name,
    },
    label,
  );

export function showAttention(overview) {
  const { attention, counts, conditions, pool, undismissed } = overview;
  const ended = ({ id, mark, finished_at: at }) =>
    mark && [
      html("span", "muted", ` · ended ${ago(at, pool.now)} `),
      dismiss("dismissed", mark, "Dismiss", `Dismiss ${id}`),
    ];
  const items = Object.entries(KINDS).map(([kind, list]) => {
    const [examples, total] = [attention[kind], counts[kind] ?? conditions[kind]];
    const line = (one) =>
      list === "machines"
        ? html("p", "", machineLink(one.machine.id), ": ", machineNote(one, pool.now))
        : html("p", "", workflowLink(one.id), ": ", noteOf(one, String), ended(one));
    const all = { [list]: kind, [`${list}_match`]: "", [`${list}_from`]: "" };
    const marks = examples.map((one) => one.mark).join(" ");
    const rest = html(
      "p",
      "rest",
      kind === "failed" && undismissed > 1 && dismiss("dismissed_from", marks, "Dismiss all"),
      total > examples.length && link(all, `${list}-card`, `All ${count(total)}`),
    );
    const lines = html("div", "", examples.map(line));
    return examples.length && html("li", { "data-key": kind }, badge(kind), lines, rest);
  });
  const calm = `${plural(counts.running, "workflow")} running on ${plural(conditions.up, "machine")}`;
  const allWell = [html("b", "good", "Nothing needs attention"), html("span", "muted", calm)];
  show(
    "attention",
    items.some(Boolean)
      ? [html("h2", "", "Needs attention"), html("ul", "", items)]
      : !isStarting(overview) && html("p", "calm", allWell),
  );
}
