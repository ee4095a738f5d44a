// One workflow's DAG, in columns from left to right.

import { addTip, byId, setText, svg } from "./dom.js";
import { count, duration, plural, shortened } from "./format.js";

export const MAX_TASKS = 300;

const MAX_EDGES = 2000;
const MAX_ROUTED = 20; // columns
const LEAST_PITCH = 17;
const LETTER_WIDTH = 6.3;
const MAX_LETTERS = 36;
const [box, drawing] = [byId("graph-box"), byId("graph")];

let tasks = [];
let nodes = [];
let drawn = "";

addTip(drawing, (event) => {
  const task = tasks[nodes.indexOf(event.target.closest(".task"))];
  if (!task) return null;
  const place = task.machine ? `${task.state} on ${task.machine}` : task.state;
  const tries = task.attempts > 1 ? [plural(task.attempts, "attempt")] : [];
  return [task.id, place, `${duration(task.runtime)} at speed 1`, ...tries];
});

/** Lay the graph out if it is another one, and otherwise only colour it. */
export function showGraph(workflow) {
  const cut = workflow?.task_count > MAX_TASKS;
  box.hidden = !workflow;
  byId("no-graph").hidden = !!workflow;
  byId("graph-note").hidden = !cut;
  setText(byId("graph-title"), workflow?.id ?? "Graph");
  if (cut)
    setText(byId("graph-note"), `The first ${MAX_TASKS} of ${count(workflow.task_count)} tasks.`);
  if (!workflow) return;
  tasks = workflow.tasks;
  const identity = `${workflow.id} ${workflow.submitted_at} ${tasks.length} ${box.offsetWidth}`;
  if (identity !== drawn) draw();
  drawn = identity;
  tasks.forEach((task, index) => nodes[index].setAttribute("class", `task ${task.state}`));
}

function draw() {
  const indexOf = new Map(tasks.map((task, index) => [task.id, index]));
  const parents = tasks.map((task) =>
    task.parents.filter((id) => indexOf.has(id)).map((id) => indexOf.get(id)),
  );
  const columns = columnsOf(parents);
  const { places, lanes, width, height } = arrange(columns);
  const edges = parents.flatMap((above, task) =>
    above.map((parent) => [places[parent], places[task]]),
  );
  nodes = tasks.map((task, index) => node(task, places[index]));
  drawing.setAttribute("width", width);
  drawing.setAttribute("height", height);
  drawing.replaceChildren(...edges.slice(0, MAX_EDGES).map((ends) => edge(ends, lanes)), ...nodes);
  box.scrollTo(0, (height - box.clientHeight) / 2);
}

/** Each task goes one column past its last parent, and near its parents, so that few edges cross. */
function columnsOf(parents) {
  const depths = [];
  const depthOf = (task) => (depths[task] ??= 1 + Math.max(-1, ...parents[task].map(depthOf)));
  const columns = [];
  parents.forEach((_, task) => (columns[depthOf(task)] ??= []).push(task));
  const heights = [];
  const pull = (task) =>
    parents[task].reduce((sum, p) => sum + heights[p], 0) / (parents[task].length || 1);
  for (const column of columns) {
    column.sort((a, b) => pull(a) - pull(b));
    column.forEach((task, row) => (heights[task] = (row + 0.5) / column.length));
  }
  return columns;
}

function arrange(columns) {
  const tallest = Math.max(...columns.map((column) => column.length));
  const height = Math.max(box.offsetHeight - 18, LEAST_PITCH * tallest);
  const room = box.offsetWidth - 18;
  const wanted = columns.map((column) => Math.max(...column.map((task) => tasks[task].id.length)));
  const widthsAt = (most) => wanted.map((letters) => 14 + LETTER_WIDTH * Math.min(most, letters));
  const total = (widths) => widths.reduce((sum, width) => sum + width, 0);
  let letters = MAX_LETTERS;
  while (letters > 9 && total(widthsAt(letters)) + 20 * (columns.length - 1) > room) letters--;
  const widths = widthsAt(letters);
  const gap = Math.max(20, Math.min(140, (room - total(widths)) / (columns.length - 1 || 1)));
  const [places, lanes] = [[], []];
  let x = 1;
  columns.forEach((members, column) => {
    const pitch = Math.min(38, Math.floor(height / members.length));
    const [top, width] = [(height - pitch * members.length) / 2, widths[column]];
    const size = { height: Math.min(22, pitch - 3), letters };
    members.forEach((task, row) => {
      places[task] = { x, y: top + (row + 0.5) * pitch, width, column, ...size };
    });
    lanes.push({ x, width, pitch, top, bottom: top + members.length * pitch });
    x += width + gap;
  });
  return { places, lanes, width: x - gap + 1, height };
}

function node(task, { x, y, width, height, letters }) {
  return svg(
    "g",
    {},
    svg("rect", { x, y: y - height / 2, width, height, rx: 5 }),
    svg("text", { x: x + width / 2, y }, shortened(task.id, letters)),
  );
}

/** An edge that skips columns passes between their tasks, or it would seem to touch them. */
function edge([from, to], lanes) {
  const skipped =
    to.column - from.column > MAX_ROUTED ? [] : lanes.slice(from.column + 1, to.column);
  let [x, y] = [from.x + from.width, from.y];
  let path = `M${x} ${y}`;
  const curveTo = (toX, toY) => `C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;
  for (const lane of skipped) {
    const crosses = y > lane.top && y < lane.bottom;
    const gap = (y - lane.top) / lane.pitch;
    const nextY = crosses
      ? lane.top + lane.pitch * (to.y > y ? Math.ceil(gap) : Math.floor(gap))
      : y;
    path += `${curveTo(lane.x, nextY)}h${lane.width}`;
    [x, y] = [lane.x + lane.width, nextY];
  }
  return svg("path", { d: path + curveTo(to.x, to.y) });
}
