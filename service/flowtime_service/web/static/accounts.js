// Requests against use, each group's use, and why attempts failed. A card with no data is left out.

import { html, show } from "./dom.js";
import { amount, count, percent, plural, roughly, rounded } from "./format.js";
import { barItem, heading, legend, meter } from "./parts.js";

const UNITS = { cpu: ["core-hours", 3600], memory: ["GiB-hours", 3600 * 2 ** 30] };
const CAUSES = {
  out_of_memory: "Out of memory",
  task: "The task itself",
  machine: "Its machine",
  unknown: "No cause given",
};

export function showAccounts(accounts, { pool, running_by_group: running }) {
  if (!accounts) return;
  show("sizes", accounts.bookings.length && sizes(accounts, pool.sizing));
  show("groups", accounts.groups.length && groups(accounts, pool.shares, running));
}

function sizes({ bookings, wasteful }, isSizing) {
  const kept = (one) => (isSizing ? one.booked : one.at_size);
  const item = (one) => {
    const [unit, seconds] = UNITS[one.resource];
    const bar = meter(one.requested, [
      ["bound", one.used],
      ["sized", kept(one) - one.used],
    ]);
    const aside = `${rounded(one.requested / seconds)} ${unit} requested`;
    return barItem(one.resource, aside, `${percent(one.used / one.requested)} used`, bar);
  };
  const savings = bookings
    .map((one) => [1 - kept(one) / one.requested, one.resource])
    .filter(([share]) => share >= 0.005)
    .map(([share, resource]) => `${percent(share)} less ${resource}`);
  const verb = isSizing ? "has booked" : "would book";
  const gain = savings.length
    ? [`Sizing ${verb} `, html("b", "", savings.join(" and ")), "."]
    : `Sizing ${verb} as much as was requested.`;
  return [
    heading("Requested and used", `sizing is ${isSizing ? "on" : "off"}`),
    html("p", "lead", gain),
    html("ul", "bars", bookings.map(item)),
    legend([
      ["bound", "Used"],
      ["sized", isSizing ? "Also booked" : "Sizing's margin"],
    ]),
    html("p", "note", wasteful && wasteOf(wasteful)),
  ];
}

function wasteOf({ type, requested, used }) {
  const share = (name) => used[name] / requested[name];
  const [worst] = Object.keys(requested)
    .filter((name) => share(name) < 0.9)
    .sort((a, b) => share(a) - share(b));
  if (!type || !worst) return null;
  const size = (value) => amount(worst, +value.toPrecision(3));
  return `Most wasteful: ${type} requests ${size(requested[worst])} of ${worst}, and uses ${size(used[worst])}.`;
}

function groups({ groups: listed, group_count: total, hours, unit }, shares, running) {
  const item = ({ name, hours: own, cost, mean_wait: wait }) => {
    const aside = [
      name !== null && Object.hasOwn(shares, name) && `share ${count(shares[name])}`,
      Object.hasOwn(running, name ?? "") && `${count(running[name ?? ""])} running`,
      wait >= 1 && `tasks wait ${roughly(wait)}`,
      cost && `cost ${rounded(cost)}`,
    ];
    const [text, bar] = [aside.filter(Boolean).join(", "), meter(hours, [["bound", own]])];
    return barItem(name ?? "(no group)", text, percent(hours && own / hours), bar);
  };
  const rest = total > listed.length && ` These are the largest of ${count(total)} groups.`;
  return [
    heading("Use by group", `${rounded(hours)} ${unit}-hours`),
    html("ul", "bars", listed.map(item)),
    html("p", "note", "Of the workflows that are running or ended in the last day.", rest),
  ];
}

export function showFailures({ counts: { failures } }) {
  const causes = Object.entries(failures).sort((a, b) => b[1] - a[1]);
  const total = causes.reduce((sum, [, number]) => sum + number, 0);
  const item = ([cause, number]) =>
    barItem(CAUSES[cause] ?? cause, "", count(number), meter(total, [["broken", number]]));
  show(
    "failures",
    causes.some(([cause]) => cause !== "unknown") && [
      heading("Why attempts failed", plural(total, "attempt")),
      html("ul", "bars", causes.map(item)),
      html("p", "note", "As reported since the pool was made, with those that were then retried."),
    ],
  );
}
