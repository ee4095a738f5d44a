// The list of workflows, and the workflow that the user chose with its tasks.

import { action } from "./actions.js";
import { chosen, toWorkflow } from "./address.js";
import { byId, html, show } from "./dom.js";
import {
  ago,
  amount,
  count,
  date,
  duration,
  plural,
  roughly,
  rounded,
  sentence,
} from "./format.js";
import { prefixOf, showGraph } from "./graph.js";
import * as parts from "./parts.js";
import { mayChange } from "./rights.js";
import { warningsOf } from "./upload.js";

const doneIn = ({ states }) => (states.finished ?? 0) + (states.skipped ?? 0);

function progressOf(row) {
  const others = ["failed", "cancelled"].filter((state) => row.states[state]);
  const done = `${count(doneIn(row))} of ${count(row.tasks)} done`;
  return [done, ...others.map((state) => `${count(row.states[state])} ${state}`)].join(", ");
}

function timingOf(row, now, isBrief) {
  const { state, submitted_at: submitted, finished_at: ended, expected_finish: expected } = row;
  if (state === "finished") return `took ${duration(ended - submitted)}`;
  if (state !== "running") return `ended ${ago(ended, now)}`;
  if (expected === null) return `submitted ${ago(submitted, now)}`;
  const [soon, late] = [roughly(expected - now), roughly(row.latest_finish - now)];
  const guess = row.guessed_runtimes ? " (a guess)" : "";
  if (isBrief || late === soon)
    return `${expected > now ? `ends in about ${soon}` : "about to end"}${guess}`;
  return `ends in about ${soon}, likely within ${late}${guess}`;
}

/** The line under a row's bar. */
function footOf(row, now) {
  const { expected_finish: expected, latest_finish: latest, finished_at: ended } = row;
  if (row.state === "finished")
    return html("time", { title: date(ended) }, `ended ${ago(ended, now)}`);
  const hasRange = expected !== null && roughly(expected - now) !== roughly(latest - now);
  return [
    html("span", "spacer", progressOf(row)),
    hasRange && html("span", "", `likely within ${roughly(latest - now)}`),
  ];
}

function deadlineOf({ due_at: due, finished_at: ended }, now) {
  if (due === null) return null;
  if (ended === null) return ago(due, now);
  return ended > due ? `missed by ${duration(ended - due)}` : "met";
}

const progressBar = (row) =>
  parts.meter(row.tasks, [
    [`done ${parts.hueOf(row.hue)}`, doneIn(row)],
    ["broken", row.states.failed],
  ]);

export function showWorkflows({ workflows, counts, pool, workflows_cut: isCut }, shownId) {
  const item = (row) =>
    html(
      "li",
      { class: row.state, "data-key": `${row.hue}`, "aria-current": row.id === shownId || null },
      html("span", "", parts.workflowLink(row.id), " ", stateBadges(row)),
      html("span", "muted", timingOf(row, pool.now, true)),
      progressBar(row),
      html("p", "muted foot", footOf(row, pool.now)),
      row.note && html("p", "muted", parts.noteOf(row)),
    );
  const sought = chosen("workflows_match").trim();
  const older = sought
    ? ["Open ", parts.workflowLink(sought), " by its id."]
    : "Type an older one's whole id.";
  show(
    "workflows",
    counts[""] && parts.filters("workflows", { "": counts[""], ...counts }),
    html("ul", { "data-key": "rows" }, workflows.items.map(item)),
    !workflows.total && html("p", "empty", counts[""] ? "No workflow matches." : "None yet."),
    isCut && html("p", "note", "Only those that ended last are listed. ", older),
    parts.pager("workflows", workflows),
  );
}

const troublesOf = (row) => [row.trouble, ...row.other_troubles.map((one) => one.kind)];

const stateBadges = (row) =>
  row.trouble
    ? troublesOf(row).map((kind) => [parts.badge(kind), " "])
    : (row.state === "failed" || row.state === "cancelled") && parts.badge(row.state);

/** `detail` is the service's, or just `trouble` if it gave none. */
export function showWorkflow(detail, pool) {
  byId("workflow-card").hidden = !detail;
  if (!detail) return;
  const { row, trouble } = detail;
  const back =
    chosen("workflow") && parts.link(toWorkflow(""), "workflows-card", "Follow the latest");
  const title = html("h2", { tabindex: -1 }, row?.id ?? chosen("workflow"));
  document.querySelector("#workflow-card .halves").hidden = !row;
  if (!row)
    return show("workflow", html("header", "", title, back), html("p", "bad", sentence(trouble)));

  document.querySelector("[name=tasks_match]").dataset.workflow = row.id;
  const change = { running: "cancel", failed: "retry", cancelled: "retry" }[row.state];
  const summary = [
    progressOf(row),
    timingOf(row, pool.now),
    row.guessed_runtimes && `no known runtime for ${count(row.guessed_runtimes)} of its tasks`,
    detail.max_running && `at most ${count(detail.max_running)} at once`,
  ];
  const by = (name) => (name ? `, by ${name}` : "");
  show(
    "workflow",
    html(
      "header",
      "",
      title,
      (row.trouble ? troublesOf(row) : [row.state]).map(parts.badge),
      html("span", "muted spacer", summary.filter(Boolean).join(" · ")),
      change && mayChange(row) && action(change, row),
      back,
    ),
    parts.facts([
      ["Submitted", date(row.submitted_at) + by(row.submitted_by)],
      ["Ended", row.finished_at !== null && date(row.finished_at) + by(row.ended_by)],
      ["Deadline", deadlineOf(row, pool.now)],
      ["Group", row.group],
      ["Cost", detail.cost && rounded(detail.cost)],
    ]),
    [row, ...row.other_troubles].map(
      (one) => one.note && html("p", "lead", parts.noteOf({ ...one, id: row.id })),
    ),
    warningsOf(pool.id, row.id).map((warning) => html("p", "warn", warning)),
  );
  showTasks(detail);
  showTask(detail, pool.now);
  showGraph(detail); // last, since it is fitted to the height of the tasks
}

function showTasks({ row: { id: workflow }, states, tasks, nodes }) {
  const prefix = nodes.length ? prefixOf(nodes) : "";
  const short = (id) => (id.startsWith(prefix) && id.slice(prefix.length)) || id;
  const item = ({ id, state, machine, why, attempts }) =>
    html(
      "li",
      { "data-key": id },
      parts.badge(state),
      html(
        "span",
        "",
        parts.link({ workflow, task: id }, "task", short(id)),
        machine && [" on ", parts.machineLink(machine)],
        attempts > 1 && html("span", "muted", ` · ${plural(attempts, "attempt")}`),
      ),
      why && html("span", "muted", sentence(why)),
    );
  const total = Object.values(states).reduce((sum, number) => sum + number, 0);
  const everyNode = parts.link({ node: "", tasks_from: "" }, null, "Show all");
  show(
    "tasks",
    chosen("node") && html("p", "muted", `Only those of ${chosen("node")}. `, everyNode),
    parts.filters("tasks", { "": total, ...states }, { workflow }),
    html("ul", { class: "lines", "data-key": "rows" }, tasks.items.map(item)),
    !tasks.total && html("p", "empty", "No task matches."),
    parts.pager("tasks", tasks, { workflow }),
  );
}

function showTask({ task }, now) {
  if (!task)
    return show("task", chosen("task") && html("p", "bad", `There is no task ${chosen("task")}.`));
  const { row, facts, attempts } = task;
  const attempt = (one, index) =>
    parts.attemptItem(
      one,
      now,
      `Attempt ${index + 1}`,
      one.machine && [" on ", parts.machineLink(one.machine)],
    );
  show(
    "task",
    html(
      "div",
      "toolbar",
      html("h3", { tabindex: -1 }, row.id),
      parts.badge(row.state),
      html("span", "spacer"),
      parts.link({ task: "" }, "workflow-card", "Close"),
    ),
    !row.machine && html("p", "", sentence(row.why)),
    parts.facts([
      ["Type", facts.type],
      [
        "Runtime at speed 1",
        `${duration(facts.runtime)} (${facts.runtime_source.replace("_", " ")})`,
      ],
      ["Resources", parts.pairs(facts.resources, amount)],
      ["Holds", parts.pairs(facts.holds)],
      ["Machine", facts.noop && "none: it is a noop"],
      ["Requires", parts.pairs(facts.requires)],
      ["Avoids", parts.pairs(facts.avoids)],
      ["Tolerates", facts.tolerates.join(", ")],
      ["Parents", facts.parents.length && count(facts.parents.length)],
      ["After", parts.pairs(facts.after)],
    ]),
    html("ul", "lines", attempts.map(attempt)),
  );
}
