// For a fleet too large to chart at once: a map of every machine, a search, and pages.

import { addTip, byId, prepareCanvas, setText, themed } from "./dom.js";
import { count } from "./format.js";

const PAGE = 32;
const MAP_ROWS = 8; // a page is a block of whole columns
const canvas = byId("fleet-map");

let offset = 0;
let total = 0;
let grid = { perCell: 1, pitch: 1 };

export const fleetQuery = () => ({ offset, limit: PAGE, match: byId("match").value.trim() });

export function resetFleet() {
  offset = 0;
  byId("match").value = "";
}

const pageAt = ({ offsetX }) => {
  const machine = Math.floor(offsetX / grid.pitch) * MAP_ROWS * grid.perCell;
  return machine < total ? machine - (machine % PAGE) : null;
};

const rangeFrom = (first) => `${count(first + 1)}–${count(Math.min(first + PAGE, total))}`;

addTip(
  canvas,
  (event) =>
    pageAt(event) !== null && [
      `Show machines ${rangeFrom(pageAt(event))}`,
      "Blue is busy, red is not up.",
    ],
);

export function onFleetChange(refresh) {
  const go = (first) => {
    offset = Math.max(0, first ?? offset);
    refresh();
  };
  byId("match").addEventListener("input", () => go(0));
  byId("faster").addEventListener("click", () => go(offset - PAGE));
  byId("slower").addEventListener("click", () => go(offset + PAGE));
  canvas.addEventListener("click", (event) => go(pageAt(event)));
}

export function drawFleet({ loads, pool }) {
  total = loads.length;
  if (offset >= total) offset = 0;
  byId("fleet").hidden = pool.counts.machines <= PAGE && !fleetQuery().match;
  byId("faster").disabled = !offset;
  byId("slower").disabled = offset + PAGE >= total;
  setText(byId("range"), total ? `${rangeFrom(offset)} of ${count(total)}` : "");
  canvas.hidden = total <= PAGE;
  if (!canvas.hidden) drawMap(loads);
}

/** The fastest are on the left. Where cells would be too small, each stands for several. */
function drawMap(loads) {
  const width = Math.max(4, canvas.clientWidth - 2);
  const perCell = Math.ceil(total / MAP_ROWS / Math.floor(width / 4));
  const pitch = width / Math.ceil(total / perCell / MAP_ROWS);
  const rowPitch = Math.min(pitch, 7);
  grid = { perCell, pitch };
  const context = prepareCanvas(canvas, Math.ceil(MAP_ROWS * rowPitch) + 3);
  const [accent, idle, away] = ["accent", "line", "bad"].map(themed);
  for (let cell = 0; cell * perCell < total; cell++) {
    const up = loads.slice(cell * perCell, (cell + 1) * perCell).filter((load) => load >= 0);
    const load = up.reduce((sum, one) => sum + one, 0) / up.length / 100;
    context.fillStyle = !up.length ? away : load ? accent : idle;
    context.globalAlpha = load ? 0.3 + 0.7 * load : 1;
    const [column, row] = [Math.floor(cell / MAP_ROWS), cell % MAP_ROWS];
    context.fillRect(1.5 + column * pitch, 2 + row * rowPitch, pitch - 1, rowPitch - 1);
  }
  const columns = (machines) => machines / perCell / MAP_ROWS;
  const [first, last] = [
    Math.floor(columns(offset)),
    Math.ceil(columns(Math.min(total, offset + PAGE))),
  ];
  context.globalAlpha = 1;
  context.strokeStyle = themed("text");
  context.lineWidth = 1.5;
  context.strokeRect(1 + first * pitch, 1, (last - first) * pitch, MAP_ROWS * rowPitch + 1);
}
