// The page's state. Events say what has changed; the details are then fetched, at a pace the cloud can afford.

import { Refusal, all, call, listen, resultOf, runPath } from "./api.js";
import { showCurves, showGains } from "./charts.js";
import { compare } from "./compare.js";
import { $, count, fill, h, runName, say, when } from "./dom.js";
import { showNodes } from "./nodes.js";
import { showReplay } from "./replay.js";
import { openSubmitDialog } from "./submit.js";
import { showProgress, showResults, showTiles } from "./summary.js";

const RUNS_A_PAGE = 30;
const LEAST_PAUSE_MS = 400;
const runs = new Map();
const ticked = new Set();
let listedRuns = RUNS_A_PAGE;
let status = null;
let isListStale = true;
let view = null;
let chosenMethod = null;
let isRefreshing = false;
let pause = 0;

/** The run in the address, or else the cloud's current one. */
const selectedRun = () => runs.get(location.hash.slice(1)) ?? runs.get(status?.run?.id) ?? newestFirst()[0];
const newestFirst = () =>
  [...runs.values()].sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
/** Changes whenever the run's details may have. */
const stampOf = (run) =>
  JSON.stringify([run.id, run.state, run.finished_methods.length, run.rounds, status?.agents, status?.nodes]);

/** Runs a request, and shows its refusal until one succeeds. */
async function attempt(request) {
  try {
    await request();
    say($("problem"), "");
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    say($("problem"), error.message);
  }
}

function runItem(run) {
  const onchange = ({ target }) => {
    ticked[target.checked ? "add" : "delete"](run.id);
    showRuns();
  };
  const className = `${run.state} ${run === selectedRun() ? "selected" : ""}`;
  return h(
    "li",
    { className },
    h(
      "a",
      { href: `#${run.id}` },
      h("b", {}, runName(run)),
      h("span", { className: "muted" }, `${when(run)} · ${run.state}`),
    ),
    h("input", {
      type: "checkbox",
      checked: ticked.has(run.id),
      ariaLabel: `Compare ${runName(run)}`,
      onchange,
    }),
  );
}

function showRuns() {
  const run = selectedRun();
  fill($("runs"), newestFirst().map(runItem));
  $("compare").disabled = ticked.size < 2;
  $("empty").hidden = Boolean(run) || isListStale;
  $("run").hidden = !run || run.id !== view?.run.id;
  if (!$("run").hidden) showProgress({ run, result: view.result }, attempt);
}

function showDetails() {
  const finished = Object.keys(view.result?.methods ?? {});
  const choices = finished.filter((name) => name !== "local");
  const method = choices.includes(chosenMethod) ? chosenMethod : (choices.at(-1) ?? finished.at(-1));
  const shown = { ...view, choices, method };
  $("details").hidden = !view.summaries.length && !view.result && view.run.state !== "running";
  showRuns();
  for (const show of [showTiles, showGains, showCurves, showResults, showNodes, showReplay]) show(shown);
}

async function loadRuns() {
  const known = new Map(runs);
  const page = await call(`v1/runs?limit=${listedRuns}`);
  const ids = new Set(page.items.map((run) => run.id));
  const others = [location.hash.slice(1), status?.run?.id].filter((id) => id && !ids.has(id));
  const extra = await Promise.all(others.map((id) => call(runPath(id)).catch(() => null)));
  // An event that came while these were on their way is newer than they are.
  const newer = [...runs.values()].filter((run) => known.get(run.id) !== run);
  runs.clear();
  for (const run of [...page.items, ...extra.filter(Boolean), ...newer]) runs.set(run.id, run);
  for (const id of ticked) if (!runs.has(id)) ticked.delete(id);
  $("older").hidden = page.next_offset === null;
  isListStale = false;
  showRuns();
}

async function loadDetails(run) {
  const earlier = view?.run.id === run.id ? view : { summaries: [] };
  const stamp = stampOf(run);
  const hasResult = earlier.run?.finished_methods.length === run.finished_methods.length;
  const [added, result, nodes] = await Promise.all([
    all(`${runPath(run.id)}/round-summaries`, {}, earlier.summaries.length),
    hasResult ? earlier.result : resultOf(run),
    all("v1/nodes", { run: run.id }),
  ]);
  view = { run, stamp, result, nodes, summaries: earlier.summaries.concat(added) };
  showDetails();
}

async function refresh() {
  showRuns();
  const isStale = () => isListStale || (selectedRun() && stampOf(selectedRun()) !== view?.stamp);
  if (isRefreshing || pause || document.hidden || !$("disconnected").hidden || !isStale()) return;
  isRefreshing = true;
  const startedMs = performance.now();
  try {
    await attempt(async () => {
      if (isListStale) await loadRuns();
      if (selectedRun()) await loadDetails(selectedRun());
    });
  } finally {
    // With a large fleet a refresh is costly, and training should not pay for being watched.
    const pauseMs = Math.max(LEAST_PAUSE_MS, Math.min(5000, performance.now() - startedMs));
    isRefreshing = false;
    pause = setTimeout(endPause, pauseMs);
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
      if (status.run && runs.get(status.run.id)?.state !== status.run.state) isListStale = true;
      refresh();
    },
    run(run) {
      runs.set(run.id, run);
      refresh();
    },
    deleted({ id }) {
      runs.delete(id);
      ticked.delete(id);
      reload();
    },
  },
  (isConnected) => {
    Object.assign(
      $("connection"),
      isConnected
        ? { textContent: "live", className: "pill live" }
        : { textContent: "disconnected", className: "pill offline" },
    );
    $("disconnected").hidden = isConnected;
    document.body.classList.toggle("stale", !isConnected);
    if (isConnected) reload();
  },
);

addEventListener("hashchange", () => {
  isListStale ||= !runs.has(location.hash.slice(1));
  endPause();
});
document.addEventListener("visibilitychange", refresh);
$("gain-method").addEventListener("change", ({ target }) => {
  chosenMethod = target.value;
  showDetails();
});
$("older").addEventListener("click", () => {
  listedRuns += RUNS_A_PAGE;
  reload();
});
$("new-run").addEventListener("click", () => attempt(openSubmitDialog));
$("compare").addEventListener("click", () => attempt(() => compare([...ticked].map((id) => runs.get(id)))));
$("sign-out").addEventListener("click", () =>
  attempt(() => call("sign-out", "POST").then(() => location.reload())),
);
for (const button of document.querySelectorAll("[data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
