// The page's state. Events say what has changed; the details are then fetched, at a pace the cloud can afford.

import { Refusal, all, attempt, call, listen, resultOf, runPath } from "./api.js";
import { showCurves, showGains } from "./charts.js";
import { compare } from "./compare.js";
import { $, count, fill, fullName, h, runName, say, when } from "./dom.js";
import { showNodes } from "./nodes.js";
import { roundAt, showReplay } from "./replay.js";
import { showAbsences, showResults } from "./results.js";
import { SERVING_PAGE, showServing } from "./serving.js";
import { openSubmitDialog } from "./submit.js";
import { showProgress, showTiles } from "./summary.js";

const RUNS_A_PAGE = 30;
const LEAST_PAUSE_MS = 400;
const runs = new Map();
const ticked = new Set();
/** Runs that are known not to exist. An answer that was on its way may still list them. */
const gone = new Set();
let listedRuns = RUNS_A_PAGE;
let status = null;
let isConnected = true;
let storeProblem = null;
let loadProblem = null;
let isListStale = true;
let view = null;
let chosenRival = null;
let isRefreshing = false;
let pause = 0;

const isServingPage = () => location.hash === SERVING_PAGE;
const linkedId = () => (isServingPage() ? "" : location.hash.slice(1));
/** The run in the address and never another; with none there, the cloud's current one. */
function selectedRun() {
  if (location.hash) return runs.get(linkedId());
  return runs.get(status?.run?.id) ?? newestFirst()[0];
}
const newestFirst = () =>
  [...runs.values()].sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
/** Changes whenever the run's details may have. */
const stampOf = (run) =>
  JSON.stringify([run.id, run.state, run.finished_methods.length, run.rounds, status?.agents, status?.nodes]);

function forget(id) {
  gone.add(id);
  runs.delete(id);
  ticked.delete(id);
}

/** Null if the run has been deleted. */
async function unlessGone(id, request) {
  try {
    return await request;
  } catch (error) {
    if (error.status !== 404) throw error;
    forget(id);
    return null;
  }
}

function runItem(run, selected) {
  const onchange = ({ target }) => {
    ticked[target.checked ? "add" : "delete"](run.id);
    showRuns();
  };
  return h(
    "li",
    { className: `${run.state} ${run === selected ? "selected" : ""}` },
    h(
      "a",
      { href: `#${run.id}`, ariaCurrent: run === selected },
      h("b", {}, runName(run)),
      h("span", { className: "muted" }, `${when(run.created_at)} · ${run.state}`),
    ),
    h("input", {
      type: "checkbox",
      checked: ticked.has(run.id),
      ariaLabel: `Compare ${fullName(run)}`,
      onchange,
    }),
  );
}

function showRuns() {
  const run = selectedRun();
  fill(
    $("runs"),
    newestFirst().map((one) => runItem(one, run)),
  );
  $("compare").disabled = ticked.size < 2;
  $("empty").hidden = Boolean(run || location.hash) || isListStale;
  $("missing").hidden = !gone.has(linkedId());
  $("missing-id").textContent = linkedId();
  $("run").hidden = !run || run.id !== view?.run.id;
  say($("loading"), run && $("run").hidden && `Loading ${fullName(run)}…`);
  if (!$("run").hidden) showProgress({ ...view, run });
}

function showDetails() {
  const rivals = Object.keys(view.result?.methods ?? {}).filter((name) => name !== "local");
  Object.assign(view, { rivals, rival: rivals.includes(chosenRival) ? chosenRival : rivals.at(-1) });
  $("details").hidden = !view.summaries.length && !view.result && view.run.state !== "running";
  showRuns();
  for (const show of [showGains, showCurves, showResults, showAbsences]) show(view);
  showReplay(view, (round, isLatest) => {
    Object.assign(view, { round, isLatest });
    for (const show of [showRuns, showTiles, showNodes]) show(view);
  });
}

function showConnection() {
  const [textContent, tone] = !isConnected
    ? ["disconnected", "offline"]
    : storeProblem
      ? ["store down", "offline"]
      : ["live", "live"];
  Object.assign($("connection"), { textContent, className: `pill ${tone}` });
  $("disconnected").hidden = isConnected;
  const outage = storeProblem && `The cloud is ${storeProblem}. This is the last that it could read.`;
  say($("problem"), isConnected && (outage || loadProblem));
  document.body.classList.toggle("stale", tone !== "live");
}

async function loadRuns() {
  const known = new Map(runs);
  const page = await call(`v1/runs?limit=${listedRuns}`);
  const ids = new Set(page.items.map((run) => run.id));
  const others = [linkedId(), status?.run?.id].filter((id) => id && !ids.has(id) && !gone.has(id));
  const extra = await Promise.all(others.map((id) => unlessGone(id, call(runPath(id)))));
  // An event that came while these were on their way is newer than they are.
  const newer = [...runs.values()].filter((run) => known.get(run.id) !== run);
  runs.clear();
  for (const run of [...page.items, ...extra, ...newer]) if (run && !gone.has(run.id)) runs.set(run.id, run);
  for (const id of ticked) if (!runs.has(id)) ticked.delete(id);
  $("older").hidden = page.next_offset === null;
}

async function loadDetails(run) {
  const earlier = view?.run.id === run.id ? view : { summaries: [] };
  const stamp = stampOf(run);
  const hasResult =
    earlier.run?.finished_methods.length === run.finished_methods.length &&
    earlier.run.ended_at === run.ended_at;
  const [added, result, nodes, absences] = await Promise.all([
    all(`${runPath(run.id)}/round-summaries`, {}, earlier.summaries.length),
    hasResult ? earlier.result : resultOf(run),
    all("v1/nodes", { run: run.id }),
    call(`${runPath(run.id)}/absences`),
  ]);
  const summaries = earlier.summaries.concat(added);
  // A method's last round gains the cost of its scores when the method ends.
  if (!hasResult && earlier.summaries.length) {
    const path = `${runPath(run.id)}/round-summaries?offset=${earlier.summaries.length - 1}&limit=1`;
    summaries.splice(earlier.summaries.length - 1, 1, ...(await call(path)).items);
  }
  const latestRound = added.length ? await roundAt(run, summaries.length - 1) : earlier.latestRound;
  view = { run, stamp, result, nodes, absences, summaries, latestRound };
  showDetails();
}

async function load() {
  if (isListStale) {
    isListStale = false; // First, so that a change during the request asks for another.
    await loadRuns().catch((error) => {
      isListStale = true;
      throw error;
    });
  }
  const run = selectedRun();
  if (run && stampOf(run) !== view?.stamp) await unlessGone(run.id, loadDetails(run));
}

async function refresh() {
  if (!isRefreshing || runs.size || gone.size) showRuns();
  const isStale = isListStale || loadProblem || (selectedRun() && stampOf(selectedRun()) !== view?.stamp);
  if (isRefreshing || pause || document.hidden || !isConnected || storeProblem || !isStale) return;
  isRefreshing = true;
  const startedMs = performance.now();
  try {
    await load();
    loadProblem = null;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    loadProblem = `This page is not up to date: ${error.message}`;
  } finally {
    // With a large fleet a refresh is costly, and training should not pay for being watched.
    const pauseMs = Math.max(LEAST_PAUSE_MS, Math.min(5000, performance.now() - startedMs));
    isRefreshing = false;
    pause = setTimeout(endPause, pauseMs);
    showConnection();
    showRuns();
  }
}

function endPause() {
  clearTimeout(pause);
  pause = 0;
  refresh();
}

function reload() {
  isListStale = true;
  refresh();
}

listen(
  {
    status(latest) {
      status = latest;
      $("fleet").textContent = `${count(status.agents, "agent")} · ${count(status.nodes, "node")}`;
      const { id, state } = status.run ?? {};
      if (id && !gone.has(id) && runs.get(id)?.state !== state) isListStale = true;
      showServing();
      refresh();
    },
    run(run) {
      // A schedule drops its older runs with no event, as it queues the next.
      isListStale ||= run.state === "finished";
      if (!gone.has(run.id)) runs.set(run.id, run);
      refresh();
    },
    deleted({ id }) {
      forget(id);
      reload();
    },
    store({ problem }) {
      storeProblem = problem;
      showConnection();
      reload();
    },
  },
  (isOpen) => {
    [isConnected, storeProblem] = [isOpen, null];
    showConnection();
    reload();
  },
);

addEventListener("hashchange", () => {
  isListStale ||= !selectedRun();
  scrollTo(0, 0);
  showServing();
  endPause();
});
document.addEventListener("visibilitychange", refresh);
$("gain-method").addEventListener("change", ({ target }) => {
  chosenRival = target.value;
  showDetails();
});
$("older").addEventListener("click", () => {
  listedRuns += RUNS_A_PAGE;
  reload();
});
$("dismiss").addEventListener("click", () => ($("failure").hidden = true));
$("new-run").addEventListener("click", () => attempt("open the form", openSubmitDialog));
$("compare").addEventListener("click", () =>
  attempt("compare the runs", () => compare([...ticked].map((id) => runs.get(id)))),
);
$("sign-out").addEventListener("click", () =>
  attempt("sign out", () => call("sign-out", "POST").then(() => location.reload())),
);
for (const button of document.querySelectorAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
