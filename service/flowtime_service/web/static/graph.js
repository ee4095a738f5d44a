// A workflow's whole graph. The service folds a large one, and dagre lays it out.

import { address, chosen } from "./address.js";
import { Graph, layout } from "./dagre/dagre.esm.js";
import { byId, show, svg } from "./dom.js";
import { count, lastParts, plural, sharedPrefix, shortened } from "./format.js";

const LETTERS = 24;
const LETTER_WIDTH = { usual: 6.6, capital: 8 };
const ZOOM_STEP = 1.3;
const [LEAST_ZOOM, MOST_FITTED, MOST_ZOOM] = [0.1, 1.15, 4];
const READABLE = 0.9; // the least scale at which a graph opens; a larger graph scrolls
const MOST_EDGES = 60; // that are all drawn
const TALLEST = 560; // pixels that the box grows to for a graph's sake

const box = byId("graph-box");

let drawn = { shape: null, graph: null };
let shown = null;
let zoom = null; // null until the user zooms, and 0 while the whole graph is fitted to its box

export const prefixOf = (nodes) => sharedPrefix(nodes.map((node) => node.name));

/** A long pipeline has many edges that skip stages, and those would hide its shape. */
function essential(edges) {
  const kept = new Set(edges);
  for (const edge of edges.length > MOST_EDGES ? edges : []) {
    kept.delete(edge);
    const reached = new Set([edge[0]]);
    for (const node of reached) {
      for (const [from, to] of kept) if (from === node) reached.add(to);
    }
    if (!reached.has(edge[1])) kept.add(edge);
  }
  return edges.filter((edge) => kept.has(edge));
}

function arranged({ nodes, edges, folded_by: by }, rankdir) {
  const spacing = { nodesep: 8, edgesep: 4, ranksep: rankdir === "LR" ? 32 : 20 };
  const graph = new Graph().setGraph({ rankdir, ...spacing, marginx: 8, marginy: 8 });
  const { length } = prefixOf(nodes);
  const names = nodes.map((node) => node.name.slice(length));
  shortened(lastParts(names, LETTERS), LETTERS).forEach((label, index) => {
    const letter = LETTER_WIDTH[label === label.toUpperCase() ? "capital" : "usual"];
    const width = Math.max(by === "task" ? 40 : 132, 20 + letter * label.length);
    graph.setNode(`${index}`, { label, width, height: by === "task" ? 28 : 38 });
  });
  for (const [from, to] of essential(edges)) graph.setEdge(`${from}`, `${to}`, {});
  layout(graph);
  return graph;
}

function fitting(graph, room = box.clientHeight) {
  const { width, height } = graph.graph();
  return Math.min(MOST_FITTED, (box.clientWidth - 4) / width, (room - 4) / height);
}

/** From left to right, or downwards if it can then be drawn larger. */
function laidOut(detail) {
  const { nodes, edges, folded_by: by } = detail;
  const shape = JSON.stringify([nodes.map((node) => node.name), edges, by, box.offsetWidth]);
  if (shape === drawn.shape) return drawn.graph;
  const size = (graph) => Math.min(1, fitting(graph, TALLEST));
  const across = arranged(detail, "LR");
  const down = size(across) < 1 && arranged(detail, "TB");
  const graph = down && size(down) > size(across) ? down : across;
  const height = graph.graph().height * Math.max(READABLE, size(graph));
  box.style.minHeight = `${Math.min(TALLEST, height) + 6}px`;
  drawn = { shape, graph };
  return graph;
}

function edgePath(graph, edge) {
  const isAcross = graph.graph().rankdir === "LR";
  const [axis, length] = isAcross ? ["x", "width"] : ["y", "height"];
  const [from, to] = [graph.node(edge.v), graph.node(edge.w)];
  const side = Math.sign(to[axis] - from[axis]) / 2; // folded types may form a loop
  const between = graph.edge(edge).points.slice(1, -1);
  const points = [
    { ...from, [axis]: from[axis] + side * from[length] },
    ...(between.length > 1 ? between : []),
    { ...to, [axis]: to[axis] - side * to[length] },
  ];
  const at = ({ x, y }) => `${x},${y}`;
  const bend = (end, index) => {
    const middle = { [axis]: (points[index][axis] + end[axis]) / 2 };
    return `C${at({ ...points[index], ...middle })} ${at({ ...end, ...middle })} ${at(end)}`;
  };
  const d = `M${at(points[0])}${points.slice(1).map(bend).join("")}`;
  return svg("path", { d, "marker-end": "url(#arrow)" });
}

const arrow = () =>
  svg(
    "marker",
    { id: "arrow", orient: "auto", markerWidth: 5, markerHeight: 6, refX: 5, refY: 3 },
    svg("polygon", { points: "0,0 5,3 0,6" }),
  );

function nodeLink({ name, states }, { x, y, width, height, label }, { row, folded_by: by }) {
  const [[worst, number]] = Object.entries(states);
  const total = Object.values(states).reduce((sum, each) => sum + each, 0);
  const isTask = by === "task";
  const tally = `${number < total ? `${count(number)} of ` : ""}${count(total)} ${worst}`;
  const target = isTask ? { task: name } : { node: name, tasks: "", tasks_from: "" };
  return svg(
    "a",
    {
      class: `node ${worst}`,
      href: address({ workflow: row.id, ...target }),
      "data-card": isTask ? "task" : null,
      "data-subject": `node ${row.id} ${name}`,
      "aria-current": name === chosen(isTask ? "task" : "node") || null,
    },
    svg("title", "", `${name}: ${isTask ? worst : tally}`),
    svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 6 }),
    svg("text", { x, y: isTask ? y : y - 7 }, label),
    !isTask && svg("text", { x, y: y + 8, class: "tally" }, tally),
  );
}

export function showGraph(detail) {
  const isNew = detail.row.id !== shown?.row.id || !box.firstChild;
  if (isNew) zoom = null;
  shown = detail;
  const { nodes, row, folded_by: by } = detail;
  const folded = `, folded by ${by}. Choose a box to list its tasks`;
  const prefix = nodes.length && prefixOf(nodes);
  show(
    "graph-note",
    `${plural(row.tasks, "task")}${by === "task" ? "" : folded}.`,
    detail.edges.length > MOST_EDGES && " Arrows that others imply are left out.",
    prefix && ` Names are shown without ${prefix}`,
  );
  if (!nodes.length) return show("graph-box");
  const graph = laidOut(detail);
  const { width, height } = graph.graph();
  const scale = scaleOf(graph);
  show(
    "graph-box",
    svg(
      "svg",
      {
        id: "graph",
        viewBox: `0 0 ${width} ${height}`,
        width: width * scale,
        height: height * scale,
      },
      arrow(),
      graph.edges().map((edge) => edgePath(graph, edge)),
      nodes.map((node, index) => nodeLink(node, graph.node(`${index}`), detail)),
    ),
  );
  if (isNew) scrollToUrgent();
}

const scaleOf = (graph) => zoom || Math.max(zoom === null ? READABLE : LEAST_ZOOM, fitting(graph));

/** A graph that is larger than its box opens at its most urgent task. */
function scrollToUrgent() {
  const states = ["failed", "stuck", "overdue", "running", "assigned", "ready"];
  const found = ["[aria-current]", ...states.map((state) => `.${state}`), ""]
    .map((kind) => box.querySelector(`.node${kind}`))
    .find(Boolean);
  const [node, room] = [found.getBoundingClientRect(), box.getBoundingClientRect()];
  box.scrollBy(
    node.x + node.width / 2 - room.x - room.width / 2,
    node.y + node.height / 2 - room.y - room.height / 2,
  );
}

/** What is in the middle of the box stays there. */
function zoomBy(factor) {
  if (!shown?.nodes.length) return;
  const across = (box.scrollLeft + box.clientWidth / 2) / box.scrollWidth;
  const down = (box.scrollTop + box.clientHeight / 2) / box.scrollHeight;
  const wanted = scaleOf(drawn.graph) * factor;
  zoom = factor && Math.min(MOST_ZOOM, Math.max(LEAST_ZOOM, wanted));
  showGraph(shown);
  box.scrollTo(
    across * box.scrollWidth - box.clientWidth / 2,
    down * box.scrollHeight - box.clientHeight / 2,
  );
}

byId("zoom-in").addEventListener("click", () => zoomBy(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => zoomBy(1 / ZOOM_STEP));
byId("zoom-fit").addEventListener("click", () => zoomBy(0));
box.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return; // as a trackpad's pinch has it
  event.preventDefault();
  zoomBy(ZOOM_STEP ** (-Math.sign(event.deltaY) / 2));
});
