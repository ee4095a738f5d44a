// Polls the service, and hands what it says to the cards.

import { get, hasToken, poolPath, Refusal, setToken } from "./api.js";
import { byId, setText } from "./dom.js";
import { drawFleet, fleetQuery, onFleetChange, resetFleet } from "./fleet.js";
import { drawGantt, onBarClick, PAST_SHARE } from "./gantt.js";
import { MAX_TASKS, showGraph } from "./graph.js";
import { showModels, showModelsTrouble, showSummary } from "./summary.js";
import { onUpload } from "./upload.js";
import { onWorkflow, showWorkflows } from "./workflows.js";

const POLL_MS = 1000;
const SLOW_POLL_MS = 5000; // for the list of pools, the models, and a large workflow
const SPANS = [10, 30, 60, 180, 600, 1200, 1800, 3600, 7200, 21600, 86400, 604800];

const state = {
  pool: new URLSearchParams(location.search).get("pool"), // null for whichever is busiest
  overview: null,
  seconds: 600, // across the Gantt chart
  chosen: null, // the workflow that the user picked
  hovered: null,
  graph: null,
  graphReadAt: -Infinity,
  slowReadAt: -Infinity,
  paused: false,
};

let shownPool = null;
let wake = () => {};
let wanted = false;

/** Poll now, even if paused. One poll runs at a time, so an old reply never covers a newer one. */
function refresh() {
  wanted = true;
  wake();
}

async function keepPolling() {
  for (;;) {
    if (wanted || !(state.paused || document.hidden || !byId("sign-in").hidden)) {
      wanted = false;
      await poll().then(() => showStatus(null), showStatus);
    }
    if (!wanted) await new Promise((resolve) => setTimeout((wake = resolve), POLL_MS));
  }
}

async function poll() {
  const slowDue = performance.now() - state.slowReadAt > SLOW_POLL_MS;
  if (slowDue) await readPools();
  const path = poolPath(shownPool);
  const seconds = +byId("span").value || fittingSpan(state.overview);
  const overview = await get(`${path}/overview`, {
    history: seconds * PAST_SHARE,
    ...fleetQuery(),
  });
  if (path !== poolPath(shownPool)) return;
  if (!state.overview) refresh(); // now that there is something to fit the span to
  Object.assign(state, { overview, seconds });
  byId("sign-in").hidden = true;
  document.querySelector("main").hidden = false;
  draw();
  await readGraph(path);
  if (slowDue) await readModels(path);
  draw();
}

async function readPools() {
  const { pools } = await get("v1/pools", { limit: 200 });
  const busiest = pools.filter(activity).sort((a, b) => activity(b) - activity(a))[0]?.id;
  const current = pools.find((pool) => pool.id === shownPool);
  showPool(state.pool ?? (current && activity(current) ? shownPool : (busiest ?? "default")));
  const ids = [...new Set([...pools.map((pool) => pool.id), shownPool])];
  const select = byId("pool");
  if (ids.join() !== [...select.options].map((option) => option.value).join()) {
    select.replaceChildren(...ids.map((id) => new Option(id, id)));
  }
  select.value = shownPool;
}

const activity = ({ counts }) => counts.workflows.running + Math.sign(counts.machines);

function showPool(id) {
  if (id === shownPool) return;
  shownPool = id;
  Object.assign(state, { overview: null, chosen: null, graph: null, slowReadAt: -Infinity });
  document.title = `${id} · Flowtime`;
  byId("uploads").replaceChildren();
  resetFleet();
}

async function readModels(path) {
  await get(`${path}/models`).then(showModels, (error) => showModelsTrouble(error.message));
  if (state.overview) state.slowReadAt = performance.now();
}

async function readGraph(path) {
  const { graph, overview } = state;
  const id = state.chosen ?? followed(overview, graph);
  if (id && id === graph?.id) {
    const settled = graph.state !== "running" && !overview.running.some((one) => one.id === id);
    const recent = performance.now() - state.graphReadAt < SLOW_POLL_MS;
    if (settled || (graph.task_count > MAX_TASKS && recent)) return;
  }
  try {
    const found = id && (await get(`${path}/workflows/${id}`, { limit: MAX_TASKS }));
    if (state.overview) Object.assign(state, { graph: found, graphReadAt: performance.now() });
  } catch (error) {
    if (error.status !== 404) throw error;
    Object.assign(state, { chosen: null, graph: null }); // it is past its retention
  }
}

/** Stay with a workflow until it has been seen to end, then take the latest. */
function followed({ running, ended }, graph) {
  return graph?.state === "running" ? graph.id : ((running[0] ?? ended[0])?.id ?? null);
}

/** A few flowtimes; or, before any is known, enough for what is planned. */
function fittingSpan(overview) {
  if (!overview) return state.seconds;
  const { pool, rows } = overview;
  const longest = Math.max(0, ...rows.flatMap((row) => row.spans.map((span) => span[4] - span[3])));
  const least = 3 * (pool.mean_flowtime ?? (longest || 200));
  const fits = state.seconds >= 0.7 * least && state.seconds <= 4 * least; // so it seldom jumps
  return fits ? state.seconds : (SPANS.find((span) => span >= least) ?? SPANS.at(-1));
}

function draw() {
  const { overview, graph } = state;
  if (!overview) return;
  showSummary(overview);
  showWorkflows(overview, graph?.id);
  showGraph(graph);
  byId("follow").hidden = !state.chosen;
  drawMachines();
}

function drawMachines() {
  const { overview } = state;
  if (!overview) return;
  const none = !overview.rows.length;
  const advice = `No machines yet. Register one with PUT /${poolPath(shownPool)}/machines/ID.`;
  setText(byId("no-machines"), overview.pool.counts.machines ? "No machine matches." : advice);
  byId("no-machines").hidden = !none;
  byId("gantt").hidden = none;
  byId("history-cut").hidden = none || !overview.history_cut;
  drawFleet(overview);
  if (!none) drawGantt(overview, state.seconds, state.hovered ?? state.chosen);
}

function showStatus(error) {
  if (error && !(error instanceof Refusal)) reportError(error);
  const locked = error?.status === 401;
  if (locked) {
    byId("wrong-token").hidden = !hasToken();
    byId("sign-in").hidden = false;
    document.querySelector("main").hidden = true;
    byId("token").select();
  }
  byId("pool").hidden = byId("settings").hidden = byId("live").hidden = locked;
  byId("trouble").hidden = !error || locked;
  setText(byId("trouble"), error ? `${error.message}. Trying again.` : "");
  setText(byId("live"), error ? "Not live" : state.paused ? "Paused" : "Live");
  byId("live").className = `quiet ${error ? "bad" : state.paused ? "" : "good"}`;
}

function choose(id) {
  state.chosen = id;
  refresh();
}

onWorkflow({
  chosen: (id) => choose(id === state.chosen ? null : id),
  hovered(id) {
    state.hovered = id;
    drawMachines();
  },
});
onBarClick(choose);
onUpload(() => shownPool, choose);
onFleetChange(refresh);
byId("follow").addEventListener("click", () => {
  state.graph = null;
  choose(null);
});
byId("span").addEventListener("change", refresh);
byId("live").addEventListener("click", () => {
  state.paused = !state.paused;
  refresh();
});
byId("pool").addEventListener("change", ({ target }) => {
  state.pool = target.value;
  history.replaceState(null, "", `?${new URLSearchParams({ pool: state.pool })}`);
  showPool(state.pool);
  refresh();
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  refresh();
});
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

keepPolling();
