// The pool's settings, its flowtime, what its policy gains, its resources, its bill and its models.

import { html, show, svg } from "./dom.js";
import { amount, count, duration, percent, plural, roughly, rounded } from "./format.js";
import { badge, barItem, heading, legend, meter } from "./parts.js";

const LEAST_BARS = 30;
const MOST_HOLDS = 10;

const limitOf = ({ limits }, name) => (Object.hasOwn(limits, name) ? limits[name] : 1);

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** `pace` is how many times faster than real time a manual clock has lately gone. */
export function showSummary({ pool, uses, caller }, pace) {
  const setting = (name, aside) => html("li", "", `${name} `, html("b", "", pool[name]), aside);
  show(
    "settings",
    setting("policy"),
    setting("dispatch"),
    setting("clock", pace && `, at about ${count(pace)} times real time`),
    caller.name && html("li", "", "token ", html("b", "", caller.name), ` (${caller.role})`),
  );
  const { ready, assigned, running } = pool.counts.tasks;
  const held = Object.entries(pool.held)
    .slice(0, MOST_HOLDS)
    .map(([name, now]) => `${name} ${count(now)} of ${count(limitOf(pool, name))}`);
  show(
    "uses",
    heading("In use now", `${plural(assigned + running, "task")} placed, ${count(ready)} ready`),
    uses.length ? useList(uses) : html("p", "muted", "No machines yet."),
    held.length > 0 && html("p", "note", `Held: ${held.join(", ")}`),
    billOf(pool),
  );
}

function billOf({ bill, cost }) {
  if (!bill && !cost) return null;
  const parts = [
    ["bound", cost],
    ["other", bill - cost],
  ];
  const aside = `ended tasks cost ${rounded(cost)}`;
  return [
    html("ul", "bars bill", barItem("Bill", aside, rounded(bill), meter(bill, parts))),
    html("p", "note", "All machines, busy or idle, since the pool was made."),
  ];
}

/** It is over a replay's workflows if there is one, so that the two cards can be compared. */
export function showHeadline({ pool, finished: latest }, replay) {
  const finished = replay?.outcomes.length ? replay.finished : latest;
  const size = count(finished.length);
  const period =
    finished[0]?.id === latest[0]?.id || !finished.length
      ? `last ${size} finished`
      : `${size} finished, up to ${roughly(pool.now - finished[0].finished_at)} ago`;
  show("headline", heading("Mean flowtime", finished.length && period), headline(finished));
}

function headline(finished) {
  const meaning = "A workflow's time from submission to its end.";
  if (!finished.length) return html("p", "muted", `${meaning} None has finished lately.`);
  const [took, bound] = ["flowtime", "lower_bound"].map((name) =>
    mean(finished.map((w) => w[name])),
  );
  const isUnder = took < 0.995 * bound;
  const against = isUnder
    ? `under the lower bound of ${duration(bound)}`
    : bound
      ? `${percent(Math.abs(took / bound - 1))} over the lower bound, ${duration(bound)}`
      : "The lower bound is 0 s";
  const note = isUnder
    ? "Tasks ran faster than their given runtimes, from which the bound is made."
    : "Lower is better. The bound is with no waiting, on the best machines.";
  return [
    html("p", "figure", html("b", "", duration(took)), html("span", "muted", against)),
    chart(finished.toReversed()),
    legend([
      ["bound", "Lower bound"],
      ["excess", "Time over it"],
    ]),
    html("p", "note", `${meaning} ${note}`),
  ];
}

function chart(recent) {
  const width = Math.max(LEAST_BARS, recent.length);
  const top = Math.max(1e-9, ...recent.map((one) => one.flowtime));
  const bars = recent.map(({ id, flowtime, lower_bound: bound }, x) => {
    const bar = (seconds, kind) => {
      const height = Math.max(2, (100 * seconds) / top);
      return svg("rect", { class: kind, x, y: 100 - height, width: 0.72, height });
    };
    const title = svg("title", "", `${id}: ${duration(flowtime)}, lower bound ${duration(bound)}`);
    return svg("g", "", title, bar(flowtime, "excess"), bar(Math.min(flowtime, bound), "bound"));
  });
  const label = { role: "img", "aria-label": "Each one's flowtime and lower bound" };
  const box = { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none" };
  return svg("svg", { class: "recent", ...box, ...label }, bars);
}

export const useList = (uses) => html("ul", "bars", uses.map(useItem));

function useItem({ resource, capacity, held, occupied, wanted, out_of_service: away }) {
  const size = (value) => amount(resource, value);
  const text = [
    capacity && `${size(held)} of ${size(capacity)}`,
    occupied && `${size(occupied)} used by others`,
    wanted && `${size(wanted)} wanted`,
    away && `${size(away)} out of service`,
  ];
  return barItem(
    resource ?? "slots",
    text.filter(Boolean).join(", "),
    capacity ? percent((held + occupied) / capacity) : html("span", wanted ? "bad" : "", "None"),
    meter(capacity, [
      ["bound", held],
      ["other", occupied],
    ]),
  );
}

export function showReplay(replay) {
  const { outcomes, finished, machines, rivals, lower_bound: bound } = replay;
  const title = heading("On the same arrivals", "simulated");
  if (!outcomes.length) return show("replay", title, html("p", "muted", replay.why_none));
  const top = Math.max(...outcomes.map((one) => one.mean_flowtime));
  const item = (name, aside, seconds, kind) =>
    barItem(name, aside, duration(seconds), meter(top, [[kind, seconds]]));
  const [own, sized, rule, kube] = ["own", "sized", "rule", "kube"].map((role) =>
    outcomes.find((one) => one.role === role),
  );
  const nameOf = (one) => (one.by_rule === 1 ? "slack" : one.policy);
  const other = rule?.policy !== nameOf(own) && rule;
  const items = [
    item(nameOf(own), `this pool${standIn(own.by_rule)}`, own.mean_flowtime, "bound"),
    sized && item(nameOf(sized), "if sizing were on", sized.mean_flowtime, "sized"),
    other && item(other.policy, "best rule", other.mean_flowtime, "other"),
    kube && item("kube", "a model of kube-scheduler", kube.mean_flowtime, "other"),
    item("lower bound", "", bound, "other"),
  ];
  const method =
    `The same ${plural(finished.length, "workflow")}, replayed on ${plural(machines, "machine")} ` +
    `with no failures${rivals ? `, beside ${count(rivals)} still running` : ""}.`;
  const gain = kube ? gainOf(own, kube, "kube") : other && gainOf(own, other, "the best rule");
  show(
    "replay",
    title,
    html("p", "figure", gain || html("span", "muted", "No other rule did better.")),
    html("ul", "bars", items),
    html("p", "note", method),
    replay.has_old_machines && html("p", "warn", "The machines have changed since."),
  );
}

const standIn = (share) =>
  share === 1
    ? ", in the actor's place"
    : share
      ? `; slack chose for ${percent(share)} of tasks`
      : "";

function gainOf(own, other, name) {
  const change = 100 * (own.mean_flowtime / other.mean_flowtime - 1 || 0);
  const size = +Math.abs(change).toFixed(Math.abs(change) < 10 ? 1 : 0);
  if (!size) return html("span", "muted", `The same as under ${name}.`);
  const side = `${change < 0 ? "less" : "more"} time than under ${name}`;
  return [html("b", "", `${size}%`), html("span", "muted", side)];
}

const STAGES = {
  review: "The traffic has changed, so the gate is reviewing the active model.",
  training: "A round is under way: a candidate is learning from recent workflows.",
  gate: "A round is under way: the candidate is at the gate.",
};

const againstShipped = (gain) =>
  `${Math.abs(100 * gain).toFixed(1)}% ${gain < 0 ? "slower" : "faster"} than shipped in simulation`;

function learningOf(pool) {
  if (pool.policy !== "actor") return `Not in use: the policy is ${pool.policy}`;
  if (pool.pinned_model) return "Pinned";
  return pool.learning ? "Learning is on" : "Learning is off";
}

export function showModels({ active, pinned, models, stage, trouble }, pool) {
  const item = ({ version, status, reason, gain, created_at: created, stand_in: standIn }) => {
    const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
    const when = version !== "shipped" && new Date(1000 * created).toLocaleString([], style);
    const byHand = version === active && (pinned || /^(rejected|uploaded)/.test(reason));
    return html(
      "li",
      "",
      badge(status),
      html("span", "", html("b", "", version), " ", html("span", "muted", when)),
      typeof gain === "number" && html("span", "", againstShipped(gain)),
      html("span", "muted", byHand ? "An operator chose it." : reason),
      standIn && html("span", "warn", `slack answers for it: ${standIn}`),
    );
  };
  const ordered = models
    ?.toReversed()
    .sort((a, b) => (b.version === active) - (a.version === active));
  const body = trouble ? html("p", "bad", trouble) : html("ul", "lines", ordered.map(item));
  const round = stage && html("p", "note", STAGES[stage]);
  show("models", heading("Models", learningOf(pool)), round, body);
}
