// The pieces that several cards are made of.

import { address, chosen, toMachine, toWorkflow } from "./address.js";
import { html, svg } from "./dom.js";
import { ago, amount, count, duration, sentence } from "./format.js";

const NAMES = { "": "All", aside: "Set aside", at_risk: "At risk" };

export const nameOf = (state) => NAMES[state] ?? sentence(state);

export const hueOf = (number) => `hue-${number % 10}`;

export const badge = (state) => html("span", `badge ${state}`, nameOf(state));

export const link = (changes, card, ...children) =>
  html(
    "a",
    { href: address(changes), "data-card": card, "data-subject": JSON.stringify(changes) },
    children,
  );

export const workflowLink = (id) => link(toWorkflow(id), "workflow-card", id);

export const taskLink = (workflow, task) => link(toWorkflow(workflow, task), "task", task);

export const machineLink = (id) => link(toMachine(id), "machine", id);

export const heading = (title, aside) =>
  html("header", "", html("h2", "", title), html("span", "muted", aside));

/** What a workflow's row says of its most urgent task, or else of itself. */
export const noteOf = ({ id, task, note }, own = sentence) =>
  task ? [taskLink(id, task), " ", note] : own(note);

/** `parts` are classes and amounts, side by side. */
export function meter(total, parts) {
  let x = 0;
  const rectangles = parts
    .filter(([, size]) => size > 0)
    .map(([kind, size]) => {
      const width = Math.max(1.5, (100 * size) / (total || size)); // one of a thousand still shows
      x = Math.min(x + width, 100);
      return svg("rect", { class: kind, x: `${x - width}%`, width: `${width}%`, height: "100%" });
    });
  return svg("svg", { class: "meter", "aria-hidden": true }, rectangles);
}

/** A row of a list of bars. */
export const barItem = (name, aside, figure, bar) =>
  html(
    "li",
    "",
    html("span", "", name, " ", html("span", "muted", aside)),
    html("b", "", figure),
    bar,
  );

export const legend = (entries) =>
  html(
    "p",
    "legend",
    entries.map(([kind, text]) => html("span", kind, text)),
  );

/** A filter with nothing in it is left out, unless it is the one chosen. */
export function filters(list, counts, others = {}) {
  const shown = Object.entries(counts).filter(([name, n]) => n || name === chosen(list));
  const item = ([name, number]) =>
    html(
      "a",
      {
        href: address({ ...others, [list]: name, [`${list}_from`]: "" }),
        class: name,
        "data-key": `filter ${name}`,
        "aria-current": name === chosen(list) || null,
      },
      `${nameOf(name)} `,
      html("b", "", count(number)),
    );
  return html("p", { class: "filters", "data-key": "filters" }, shown.map(item));
}

export function pager(list, { offset, size, total }, others = {}) {
  const step = (first, label, sign) =>
    html(
      "a",
      {
        href: address({
          ...others,
          [`${list}_from`]: first >= 0 && first < total ? first : offset,
        }),
        "aria-label": `${label} ${list}`,
        "aria-disabled": first < 0 || first >= total,
      },
      sign,
    );
  const range = `${count(offset + 1)}–${count(Math.min(offset + size, total))} of ${count(total)}`;
  return (
    total > size &&
    html(
      "p",
      { class: "pager", "data-key": "pager" },
      html("span", "muted", range),
      step(offset - size, "Previous", "‹"),
      step(offset + size, "Next", "›"),
    )
  );
}

export function timesOf({ look, start, end }, now) {
  if (start === null) return `never began; ended ${ago(end, now)}`;
  if (look === "queued") return `expected to start ${ago(Math.max(start, now), now)}`;
  if (look === "running") return `started ${ago(start, now)}, expected to end ${ago(end, now)}`;
  if (look === "overdue" || end > now) return `started ${ago(start, now)}`;
  return `ran for ${duration(end - start)}, until ${ago(end, now)}`;
}

function amountsOf({ requested, booked, used }) {
  const named = pairs(requested)
    ? { requested, booked, used }
    : { "requested and booked": booked, used };
  return Object.entries(named)
    .filter(([, values]) => pairs(values))
    .map(([name, values]) => html("span", "muted", `${sentence(name)}: ${pairs(values, amount)}`));
}

/** `subject` says what tells this attempt from the others in its list. */
export const attemptItem = (attempt, now, ...subject) =>
  html(
    "li",
    "",
    badge(attempt.look),
    html("span", "", subject),
    html(
      "span",
      "muted",
      sentence([attempt.why, timesOf(attempt, now)].filter(Boolean).join("; ")),
    ),
    amountsOf(attempt),
  );

export const facts = (entries) =>
  html(
    "dl",
    "facts",
    entries
      .filter(([, value]) => value)
      .map(([name, value]) => html("div", "", html("dt", "", name), html("dd", "", value))),
  );

export const pairs = (values, written = (_, value) => `= ${[value].flat().join(" or ")}`) =>
  Object.entries(values ?? {})
    .map(([name, value]) => `${name} ${written(name, value)}`)
    .join(", ");
