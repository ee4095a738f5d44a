// The pool's settings, its headline figures, and its models.

import { addTip, byId, html, setText, svg } from "./dom.js";
import { count, duration, plural } from "./format.js";

const LEAST_BARS = 30;

let recent = [];
let modelsShown = "";

addTip(byId("recent"), (event) => {
  const one = recent[event.target.dataset.index];
  return one && [one.id, `${duration(one.flowtime)}, lower bound ${duration(one.lower_bound)}`];
});

export function showSummary({ pool, busy_slots: busy, slots, ended }) {
  const { workflows, tasks, machines } = pool.counts;
  const unfinished = ["failed", "cancelled"].filter((state) => workflows[state]);
  const texts = {
    flowtime: pool.mean_flowtime === null ? "–" : duration(pool.mean_flowtime),
    bound: againstBound(pool),
    running: count(workflows.running),
    ended: ["finished", ...unfinished].map((s) => `${count(workflows[s])} ${s}`).join(", "),
    placed: count(tasks.assigned + tasks.running),
    backlog: `${count(tasks.ready)} ready, ${count(tasks.blocked)} blocked`,
    busy: slots ? `${Math.round((100 * busy) / slots)}%` : "–",
    slots: `${count(busy)} of ${count(slots)}, on ${plural(machines, "machine")}`,
    learning: learningOf(pool),
  };
  for (const [id, text] of Object.entries(texts)) setText(byId(id), text);
  const chip = (name) => html("li", "", `${name} `, html("b", "", pool[name]));
  byId("settings").replaceChildren(...["policy", "dispatch", "clock"].map(chip));
  showRecent(ended);
}

function againstBound({ mean_flowtime: mean, lower_bound: bound }) {
  if (mean === null) return "No workflow has finished yet";
  if (!bound) return "Lower bound 0 s";
  const share = 100 * (mean / bound - 1);
  const side = share < 0 ? "under" : "over"; // under, where tasks beat their given runtimes
  return `${count(+Math.abs(share).toFixed(1))}% ${side} the lower bound, ${duration(bound)}`;
}

function learningOf(pool) {
  if (pool.policy !== "actor") return `Not in use: the policy is ${pool.policy}`;
  if (pool.pinned_model) return "Pinned";
  return pool.learning ? "Learning is on" : "Learning is off";
}

function showRecent(ended) {
  recent = ended.filter((one) => one.lower_bound !== null).reverse();
  const width = Math.max(LEAST_BARS, recent.length);
  const top = Math.max(1e-9, ...recent.map((one) => one.flowtime));
  const bar = (index, seconds, kind) => {
    const [x, height] = [width - recent.length + index, Math.max(2, (100 * seconds) / top)];
    return svg("rect", {
      class: kind,
      x,
      y: 100 - height,
      width: 0.72,
      height,
      "data-index": index,
    });
  };
  const bars = recent.flatMap((one, index) => [
    bar(index, one.flowtime, "excess"),
    bar(index, Math.min(one.flowtime, one.lower_bound), "bound"),
  ]);
  byId("recent-figure").hidden = !recent.length;
  byId("recent").setAttribute("viewBox", `0 0 ${width} 100`);
  byId("recent").replaceChildren(...bars);
}

export function showModels({ active, models }) {
  const content = JSON.stringify([active, models]);
  if (content === modelsShown) return;
  modelsShown = content;
  const ordered = models
    .toReversed()
    .sort((a, b) => (b.version === active) - (a.version === active));
  byId("models").replaceChildren(...ordered.map(modelItem));
}

export function showModelsTrouble(message) {
  modelsShown = "";
  byId("models").replaceChildren(html("li", "", html("p", "bad", message)));
}

function modelItem({ version, status, reason, created_at: created }) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  const when = version === "shipped" ? "" : new Date(1000 * created).toLocaleString([], style);
  return html(
    "li",
    "",
    html("b", "", version),
    html("span", status === "active" ? "badge active" : "badge", status),
    html("span", "muted", when),
    html("p", "muted", reason),
  );
}
