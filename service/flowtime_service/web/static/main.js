// Polls the service, and hands what it says to the cards.

import { showAccounts, showFailures } from "./accounts.js";
import { onAction } from "./actions.js";
import { address, choices, chosen, go, onAddress, setShownPool, toWorkflow } from "./address.js";
import { forgetToken, hasToken, poolPath, read, Refusal, setToken } from "./api.js";
import { showAttention } from "./attention.js";
import { dismissals, onDismiss } from "./dismissals.js";
import { byId, html, setText, show } from "./dom.js";
import { duration, sentence } from "./format.js";
import { PAST_SHARE } from "./gantt.js";
import { showMachine, showMachines } from "./machines.js";
import { maySubmit, setCaller } from "./rights.js";
import { showStart } from "./start.js";
import { showHeadline, showModels, showReplay, showSummary } from "./summary.js";
import { onUpload, showUploads } from "./upload.js";
import { showWorkflow, showWorkflows } from "./workflows.js";

const POLL_MS = 1000;
const LONGEST_POLL_MS = 60000;
const SHARE = 0.007; // of a core of the service, which sets the pause between polls
const OVERHEAD_MS = 4; // of a poll's requests, beyond the cost that their replies tell of
const POLLS_A_SLOW_ONE = 10; // for the list of pools, the models, the accounts and the replay
const SILENCE_MS = 4000; // after which a service that has not answered is no longer live
const PROBE_MS = 3000; // between checks that the service answers, while polls are further apart
const PACE_MS = 5000; // for which a manual clock is watched before its pace is told
const SPANS = [10, 30, 60, 180, 600, 1200, 1800, 3600, 7200, 21600, 86400, 604800];
const LISTS = ["workflows", "machines"].flatMap((list) => [list, `${list}_match`, `${list}_from`]);

const fresh = (pool) => ({
  pool,
  overview: null,
  detail: null,
  accounts: null,
  replay: null,
  replayed: null, // what the latest replay was asked for
  seenAt: null, // when the overview came
  seconds: 600,
  polls: 0,
  clocks: [], // the real time and the pool's, at the latest polls
  slowCost: 0,
});

let view = fresh(null); // replaced with the pool, so that a late reply lands in the old one
let costs = []; // of the latest polls
let isPaused = false;
let failure = null;
let askedAt = null; // when the request that is now awaited was sent
let cardToFocus = null;
let wanted = false;
let wake = () => {};

/** Poll now, even if paused. One poll runs at a time, so an old reply never covers a newer one. */
function refresh() {
  wanted = true;
  wake();
}

/** By the lesser of two costs, so that one slow poll, such as the first, holds up nothing. */
const pause = () =>
  failure || costs.length < 2
    ? POLL_MS
    : Math.min(LONGEST_POLL_MS, Math.max(POLL_MS, Math.min(...costs) / SHARE));

const isWatching = () => !(isPaused || document.hidden || !byId("sign-in").hidden);

async function keepPolling() {
  for (;;) {
    if (wanted || isWatching()) {
      wanted = false;
      failure = await awaited(poll());
      if (failure && !(failure instanceof Refusal)) reportError(failure);
      byId("sign-in").hidden = failure?.status !== 401;
      showStatus();
      if (failure?.status === 401) byId("token").select();
    }
    await rest();
  }
}

/** Gives the request's error, or null. */
async function awaited(request) {
  askedAt = performance.now();
  const error = await request.then(
    () => null,
    (error) => error,
  );
  askedAt = null;
  return error;
}

/** Wait for the next poll. A cheap probe meanwhile notices a service that has hung or gone. */
async function rest() {
  for (let left = pause(); left > 0 && !wanted; left -= PROBE_MS) {
    await new Promise((resolve) => setTimeout((wake = resolve), Math.min(left, PROBE_MS)));
    if (left > PROBE_MS && !wanted && isWatching() && (await awaited(read("readyz")))) return;
  }
}

async function poll() {
  const isSlow = view.polls % POLLS_A_SLOW_ONE === 0;
  if (isSlow) await readPools();
  const [own, path, search] = [view, poolPath(view.pool), location.search];
  const seconds = +chosen("span") || fittingSpan(own);
  const query = {
    history: seconds * PAST_SHARE,
    ...choices(...LISTS, "machine", "attempts_from"),
    ...dismissals(own.pool),
  };
  const { body: overview, cost } = await read(`${path}/overview`, query);
  const detail = await readDetail(path, chosen("workflow") || followed(overview, own.detail));
  if (own !== view || search !== location.search) return; // another poll is wanted already
  costs = [...costs.slice(-1), OVERHEAD_MS + cost + (detail?.cost ?? 0) + own.slowCost];
  own.clocks = [...own.clocks.slice(-15), [performance.now(), overview.pool.now]];
  Object.assign(own, { overview, seconds, detail: detail?.body, polls: own.polls + 1 });
  own.seenAt = new Date();
  document.querySelector("main").hidden = false;
  draw();
  if (!wanted) moveFocus();
  if (!+chosen("span") && fittingSpan(own) !== seconds) refresh();
  if (isSlow) readExtras(own, path);
  readReplay(own, path, isSlow);
}

async function readPools() {
  const { pools, next_cursor: more } = (await read("v1/pools", { limit: 200 })).body;
  const activity = ({ counts }) => counts.workflows.running + Math.sign(counts.machines);
  const busiest = pools.filter(activity).sort((a, b) => activity(b) - activity(a))[0]?.id;
  const isBusy = pools.some((pool) => pool.id === view.pool && activity(pool));
  // The list lacks `default` if the token is limited to other pools.
  const first = (pools.find((pool) => pool.id === "default") ?? pools[0])?.id ?? "default";
  showPool(chosen("pool") || (isBusy ? view.pool : (busiest ?? first)));
  const ids = new Set([...pools.map((pool) => pool.id), view.pool]);
  const rest =
    more && html("option", { disabled: "" }, "For the rest, put ?pool=NAME in the address");
  show(
    "pool",
    [...ids].map((id) => html("option", { value: id }, id)),
    rest,
  );
  byId("pool").value = view.pool;
}

function showPool(id) {
  if (id === view.pool) return;
  [view, costs] = [fresh(id), []];
  setShownPool(id);
  document.title = `${id} · Flowtime`;
  document.querySelector("main").hidden = true;
  for (const card of document.querySelectorAll("[data-view]")) card.replaceChildren();
  byId("pool").value = id;
  showUploads(id);
}

/** These may be slow or fail, and the rest of the page does not wait for them. */
async function readExtras(own, path) {
  const models = await read(`${path}/models`).then(
    (reply) => reply.body,
    (error) => ({ trouble: error.message }),
  );
  if (own === view) showModels(models, own.overview.pool);
  const accounts = await read(`${path}/overview/accounts`).catch(() => null);
  if (own !== view || !accounts) return;
  own.slowCost = accounts.cost / POLLS_A_SLOW_ONE;
  own.accounts = accounts.body;
  showAccounts(own.accounts, own.overview);
}

/** New workflows are no reason to ask while the service is holding the next replay back. */
async function readReplay(own, path, isSlow) {
  const { setup, finished } = own.overview;
  const [before, last] = [own.replayed, `${finished.length} ${finished[0]?.id}`];
  const isDue =
    isSlow || before?.setup !== setup || (before.last !== last && !own.replay?.is_behind);
  if (!isDue || before?.isAwaited) return;
  const none = (why) => ({ outcomes: [], why_none: why ?? "The replay is being made." });
  if (!own.replay) showReplay(none());
  own.replayed = { setup, last, isAwaited: true };
  own.replay = await read(`${path}/overview/replay`).then(
    (reply) => reply.body,
    (error) => none(error.status ? error.message : null),
  );
  own.replayed.isAwaited = false;
  if (own !== view) return;
  showReplay(own.replay);
  showHeadline(own.overview, own.replay);
}

/** How many times faster than real time a manual clock goes, if it goes steadily and faster. */
function paceOf({ overview, clocks }) {
  const [[began, from], [ended, to]] = [clocks[0], clocks.at(-1)];
  const isSteady = new Set(clocks.map(([, now]) => now)).size > 0.75 * clocks.length;
  const pace = (1000 * (to - from)) / (ended - began);
  const isFast =
    overview.pool.clock === "manual" && ended - began > PACE_MS && isSteady && pace > 2;
  return isFast && +pace.toPrecision(1);
}

async function readDetail(path, id) {
  if (!id) return null;
  const query = choices("node", "task", "tasks", "tasks_match", "tasks_from");
  try {
    return await read(`${path}/overview/workflows/${encodeURIComponent(id)}`, query);
  } catch (error) {
    if (error.status !== 404 && error.status !== 422) throw error;
    return chosen("workflow") ? { body: { trouble: error.message } } : null;
  }
}

/** Stay with a workflow until it has been seen to end, or while the user is in its card. */
function followed({ workflows }, detail) {
  const isInUse = byId("workflow-card").matches(":hover, :focus-within") || byId("confirm").open;
  const stays = detail?.row && (detail.row.state === "running" || isInUse);
  return stays ? detail.row.id : workflows.items[0]?.id;
}

/** A few flowtimes. It does not depend on what is charted, and so cannot flip to and fro. */
function fittingSpan({ overview, seconds }) {
  const least = 2 * overview?.typical;
  if (!least || (seconds >= 0.7 * least && seconds <= 4 * least)) return seconds;
  return SPANS.find((span) => span >= least) ?? SPANS.at(-1);
}

function draw() {
  const { overview, detail, seconds } = view;
  if (!overview) return;
  setCaller(overview.caller);
  byId("submit").hidden = !maySubmit();
  showAttention(overview);
  showStart(overview);
  showSummary(overview, paceOf(view));
  showHeadline(overview, view.replay);
  showAccounts(view.accounts, overview);
  showFailures(overview.pool);
  showMachines(overview, seconds);
  showMachine(overview);
  showWorkflows(overview, chosen("workflow"));
  showWorkflow(detail, overview.pool);
}

function moveFocus() {
  const card = cardToFocus && byId(cardToFocus);
  card?.querySelector("h2, h3")?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: card.offsetHeight > innerHeight ? "start" : "nearest" });
  cardToFocus = null;
}

function bannerOf(trouble) {
  if (trouble.startsWith("there is no pool")) return `There is no pool ${view.pool}. Choose another.`;
  if (failure?.status === 403 && hasToken())
    return `${sentence(trouble)}. Choose another pool, or sign out.`;
  const age = view.seenAt ? ` This is the pool as of ${view.seenAt.toLocaleTimeString()}.` : "";
  return `${sentence(trouble)}. ${isPaused ? "Updates are paused" : "Trying again"}.${age}`;
}

function showStatus() {
  const locked = failure?.status === 401;
  if (locked) {
    byId("wrong-token").hidden = !hasToken();
    document.querySelector("main").hidden = true;
  }
  for (const id of ["pool", "settings", "live", "pause"]) byId(id).hidden = locked;
  byId("sign-out").hidden = locked || !hasToken();
  byId("metrics").hidden = locked || hasToken(); // A link cannot send the token.
  const isSilent = askedAt !== null && performance.now() - askedAt > SILENCE_MS;
  const trouble = failure?.message ?? (isSilent && "The service does not answer");
  byId("trouble").hidden = !trouble || locked;
  setText(byId("trouble"), trouble ? bannerOf(trouble) : "");
  const live =
    pause() > 3 * POLL_MS ? `Live, every ${duration(Math.round(pause() / 1000))}` : "Live";
  setText(
    byId("live"),
    isPaused ? "Paused" : trouble ? "Not live" : view.overview ? live : "Connecting",
  );
  byId("live").className = isPaused ? "" : trouble ? "bad" : view.overview ? "good" : "";
  setText(byId("pause"), isPaused ? "Resume" : "Pause");
}

const cardOfAddress = () =>
  chosen("task")
    ? "task"
    : chosen("workflow")
      ? "workflow-card"
      : chosen("machine")
        ? "machine"
        : null;

const showChanged = (id) => (id ? go(address(toWorkflow(id)), "workflow-card") : refresh());

onAddress((card) => {
  cardToFocus = card;
  if (chosen("pool")) showPool(chosen("pool"));
  if (!chosen("workflow") && card === "workflows-card") view.detail = null;
  refresh();
});
onAction(() => view.pool, showChanged);
onUpload(() => view.pool, showChanged);
onDismiss(() => view.pool, refresh);
byId("sign-out").addEventListener("click", () => {
  forgetToken();
  location.reload();
});
byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  showStatus();
  if (!isPaused) refresh();
});
byId("pool").addEventListener("change", ({ target }) =>
  go(`?${new URLSearchParams({ pool: target.value })}`),
);
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  failure = null;
  refresh();
});
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => isWatching() && refresh());
setInterval(showStatus, 1000);

cardToFocus = cardOfAddress();
keepPolling();
