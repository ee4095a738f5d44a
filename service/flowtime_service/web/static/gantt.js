// A row of bars for each machine. It is a canvas, since there may be thousands of bars.

import { addTip, byId, prepareCanvas, themed, workflowColours } from "./dom.js";
import { duration, plural, shortened } from "./format.js";

export const PAST_SHARE = 0.72;

const AXIS = 20;
const LEAST_WIDTH = 240;
const STEPS = [
  0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400,
];
const canvas = byId("gantt");

let bars = [];

const barAt = ({ offsetX: x, offsetY: y }) =>
  bars.findLast((b) => x >= b.x - 1 && x <= b.x + b.width + 1 && y >= b.y && y <= b.y + b.height);

addTip(canvas, (event) => {
  const bar = barAt(event);
  canvas.style.cursor = bar ? "pointer" : "";
  if (!bar) return null;
  const took = `${bar.end > bar.now ? "about " : ""}${duration(bar.end - bar.start)}`;
  return [bar.task, `${bar.workflow} on ${bar.machine}`, `${bar.state}, ${took}`];
});

export function onBarClick(choose) {
  canvas.addEventListener("click", (event) => barAt(event) && choose(barAt(event).workflow));
}

/** `seconds` is the time across the chart. Bars not of `highlighted`, if given, are dimmed. */
export function drawGantt({ rows, pool }, seconds, highlighted) {
  const rowHeight = Math.round(Math.max(15, Math.min(44, 300 / rows.length)));
  const height = AXIS + rows.length * rowHeight;
  const context = prepareCanvas(canvas, height);
  const width = Math.max(LEAST_WIDTH, canvas.clientWidth);
  const names = rows.map((row) => shortened(row.id, width < 500 ? 9 : 22));
  const widest = (texts) => Math.max(...texts.map((text) => context.measureText(text).width));
  const left = 18 + widest(names) + widest(rows.map(detailOf));
  const x = (time) => left + (width - left) * (PAST_SHARE + (time - pool.now) / seconds);
  const frame = { context, left, width, height, rowHeight, x, now: pool.now };

  drawAxis(frame, seconds);
  rows.forEach((row, index) => drawLabel(frame, row, names[index], index));
  bars = rows.flatMap((row, index) => placeBars(frame, row, index));
  const [colour, failed] = [workflowColours(), themed("bad")];
  for (const bar of bars) {
    drawBar(
      context,
      bar,
      bar.state === "failed" ? failed : colour(bar.number),
      highlighted && bar.workflow !== highlighted ? 0.18 : 1,
    );
  }
  context.globalAlpha = 1;
  context.fillStyle = themed("text");
  context.fillRect(Math.round(x(pool.now)), AXIS - 3, 1, height);
}

function drawAxis({ context, left, width, height, x, now }, seconds) {
  const least = (seconds * 76) / (width - left);
  const step = STEPS.find((size) => size >= least) ?? Math.ceil(least / 86400) * 86400;
  context.fillStyle = themed("faint");
  context.fillRect(x(now), AXIS, width, height);
  context.textAlign = "center";
  for (
    let tick = -Math.floor((seconds * PAST_SHARE) / step);
    x(now + tick * step) < width - 24;
    tick++
  ) {
    const at = Math.round(x(now + tick * step));
    context.fillStyle = themed("line");
    context.fillRect(at, AXIS, 1, height);
    context.fillStyle = themed(tick ? "muted" : "text");
    context.fillText(
      tick ? `${tick < 0 ? "−" : "+"}${duration(Math.abs(tick) * step)}` : "now",
      at,
      8,
    );
    if (tick > 50) break; // times too large for a step to move them
  }
}

const detailOf = (row) => (row.state === "up" ? `×${+row.speed.toPrecision(3)}` : row.state);

function drawLabel({ context, left, width, rowHeight }, row, name, index) {
  const [top, up] = [AXIS + index * rowHeight, row.state === "up"];
  context.textAlign = "left";
  context.fillStyle = themed(up ? "text" : "muted");
  context.fillText(name, 0, top + rowHeight / 2 + 0.5);
  context.textAlign = "right";
  context.fillStyle = themed(up ? "muted" : row.state === "down" ? "bad" : "warn");
  context.fillText(detailOf(row), left - 8, top + rowHeight / 2 + 0.5);
  context.fillStyle = themed("line");
  context.globalAlpha = 0.55;
  context.fillRect(left, top + rowHeight - 0.5, width, 1);
  context.globalAlpha = 1;
}

/** Tasks that overlap, on a machine with several slots, go in lanes one above the other. */
function placeBars({ left, width, rowHeight, x, now }, row, index) {
  const laneEnds = [];
  const placed = [];
  for (const [workflow, task, state, start, end, number] of row.spans.toSorted(
    (a, b) => a[3] - b[3],
  )) {
    const [from, to] = [Math.max(left, x(start)), Math.min(width, x(end))];
    if (to < from) continue;
    let lane = laneEnds.findIndex((laneEnd) => laneEnd <= from + 0.01);
    if (lane < 0)
      lane =
        laneEnds.length < row.slots ? laneEnds.length : laneEnds.indexOf(Math.min(...laneEnds));
    laneEnds[lane] = to;
    const machine = row.slots > 1 ? `${row.id} (${plural(row.slots, "slot")})` : row.id;
    const place = { lane, x: from, width: Math.max(1, to - from - 1) };
    placed.push({ workflow, number, task, state, start, end, now, machine, ...place });
  }
  const margin = Math.round(rowHeight / 7);
  const pitch = (rowHeight - 2 * margin) / Math.max(laneEnds.length, Math.min(row.slots, 4));
  const height = pitch > 4 && row.slots > 1 ? pitch - 1 : pitch;
  return placed.map((bar) => ({
    ...bar,
    height,
    y: AXIS + index * rowHeight + margin + bar.lane * pitch,
  }));
}

function drawBar(context, bar, colour, strength) {
  const queued = bar.state === "queued";
  const inset = queued && bar.width > 2 && bar.height > 2 ? 0.5 : 0;
  const solid = bar.state === "running" || bar.state === "failed";
  context.beginPath();
  context.roundRect(
    bar.x + inset,
    bar.y + inset,
    bar.width - 2 * inset,
    bar.height - 2 * inset,
    2.5,
  );
  context.fillStyle = context.strokeStyle = colour;
  context.globalAlpha = strength * (solid ? 1 : queued ? 0.1 : 0.5);
  context.fill();
  context.globalAlpha = strength;
  if (queued) context.stroke();
}
