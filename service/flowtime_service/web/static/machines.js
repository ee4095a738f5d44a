// The machines' chart, and the machine that the user chose.

import { action } from "./actions.js";
import { chosen, toMachine } from "./address.js";
import { machineNote } from "./attention.js";
import { byId, html, show } from "./dom.js";
import { count, percent, plural, sentence } from "./format.js";
import { axis, scaleOf, track } from "./gantt.js";
import * as parts from "./parts.js";
import { isAdmin } from "./rights.js";
import { useList } from "./summary.js";

const LOOKS = [
  "finished",
  "running",
  "queued",
  "overdue",
  "failed",
  "lost",
  "cancelled",
  "revoked",
];

export function showMachines({ pool, lanes, conditions, history_cut: isCut }, seconds) {
  const x = scaleOf(pool.now, seconds);
  const isShared = ({ machine }) => machine.slots > 1;
  const lane = (one) =>
    html(
      "li",
      {
        class: `lane ${one.condition}${isShared(one) ? " shared" : ""}`,
        "data-key": one.machine.id,
      },
      html("div", "", parts.machineLink(one.machine.id), " ", laneNote(one)),
      track(one.bars, x, pool.now, chosen("workflow")),
    );
  const undrawn = lanes.items.reduce((sum, one) => sum + one.undrawn, 0);
  const notes = [
    "×2 is a machine's speed. Each workflow has a colour.",
    lanes.items.some(isShared) && "A bar's thickness is its share of the machine.",
    chosen("workflow") && `Outlined: ${chosen("workflow")}.`,
    undrawn && `Not drawn: ${plural(undrawn, "open task")}. A machine's name lists all of its own.`,
    isCut && "Only the latest ended tasks are drawn. Each workflow lists all of its own.",
  ];
  const { "": all, up, ...others } = conditions;
  show(
    "machines",
    all && parts.filters("machines", { "": all, up, ...others }),
    lanes.total
      ? [
          axis(seconds, byId("machines").clientWidth - 120),
          html("ul", { "data-key": "lanes" }, lanes.items.map(lane)),
          parts.legend(LOOKS.map((look) => [`bar ${look}`, parts.nameOf(look)])),
          html("p", "note", notes.filter(Boolean).join(" ")),
        ]
      : html("p", "empty", all ? "No machine matches." : "No machines yet."),
    parts.pager("machines", lanes),
  );
}

function laneNote({ machine, condition, uses }) {
  if (condition !== "up") return parts.badge(condition);
  const fullest = Math.max(0, ...uses.map((use) => (use.held + use.occupied) / use.capacity || 0));
  const open = machine.open_assignments;
  const load = machine.capacity ? `${percent(fullest)} full` : open > 1 && plural(open, "task");
  const speed = `×${+(machine.measured_speed ?? machine.speed).toPrecision(3)}`;
  return html("span", "muted", [speed, load].filter(Boolean).join(" · "));
}

/** What became of a task that did not finish on this machine. */
function sequelOf({ look, went_to: next, task_state: state }, here) {
  if (!state || look === "finished" || look === "cancelled") return null;
  const where =
    next && (next === here ? "was tried here again" : ["went to ", parts.machineLink(next)]);
  const now = { ready: "waits for a machine", blocked: "waits", failed: "has failed for good" };
  const outcome = now[state] ?? `is ${state}`;
  return html("span", "muted", " · it ", where && [where, ", and "], outcome);
}

export function showMachine({ machine: found, pool }) {
  const [id, close] = [chosen("machine"), parts.link(toMachine(""), "machines-card", "Close")];
  const title = html("h2", { tabindex: -1 }, id);
  if (!found) {
    const missing = html("p", "muted", "This pool has no such machine.");
    return show("machine", id && [html("header", "", title, close), missing]);
  }
  const { machine, condition } = found.status;
  const isDoubted = machine.health.state !== "healthy" || machine.measured_speed !== null;
  const back = machine.health.trial_at === null ? "resume" : "restore";
  const actions = [isDoubted && "clear", machine.state === "up" ? "drain" : back].filter(Boolean);
  const buttons = isAdmin() ? actions.map((name) => action(name, machine)) : [];
  const attempt = (one) =>
    parts.attemptItem(
      one,
      pool.now,
      parts.taskLink(one.workflow, one.task),
      ` of ${one.workflow}`,
      sequelOf(one, id),
    );
  const measured =
    machine.measured_speed && `, measured at ${+machine.measured_speed.toPrecision(3)}`;
  const about = parts.facts([
    ["Speed", `${machine.speed}${measured ?? ""}`],
    ["Open tasks", count(machine.open_assignments)],
    ["Kind", machine.kind],
    ["Price an hour", machine.price && count(machine.price)],
    ["Labels", parts.pairs(machine.labels)],
    ["Taints", machine.taints.join(", ")],
  ]);
  const attempts = found.attempts.total
    ? html("ul", "lines", found.attempts.items.map(attempt))
    : html("p", "muted", found.is_cut ? "None lately." : "None.");
  const cut =
    "Attempts of workflows that ended earlier are left out" +
    `${condition === "down" ? ", unless they were lost when it went down" : ""}. ` +
    "Each workflow lists all of its own.";
  show(
    "machine",
    html("header", "", title, parts.badge(condition), html("span", "spacer"), ...buttons, close),
    html(
      "div",
      "halves",
      html(
        "div",
        "",
        html("p", "", sentence(machineNote(found.status, pool.now))),
        about,
        useList(found.uses),
      ),
      html(
        "div",
        "",
        html("h3", "", "Open and recent attempts"),
        attempts,
        parts.pager("attempts", found.attempts),
        found.is_cut && html("p", "note", cut),
      ),
    ),
  );
}
