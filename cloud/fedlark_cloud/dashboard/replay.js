// Which round the map shows: the latest, or one that the user has scrubbed or replayed to.

import { call, runPath } from "./api.js";
import { $, count } from "./dom.js";
import { showMap } from "./map.js";

const STEP_MS = 350;
const MOST_REPLAY_STEPS = 60;
const slider = $("scrubber");
let view = null;
let shownKey = null;
let isPinned = false;
let timer = 0;

export function showReplay(latest) {
  if (latest.run.id !== view?.run.id) {
    isPinned = false;
    stop();
    showMap(latest.run, null);
  }
  view = latest;
  slider.max = Math.max(0, view.summaries.length - 1);
  slider.disabled = $("replay").disabled = view.summaries.length < 2;
  if (!isPinned) slider.value = slider.max;
  show();
}

async function show() {
  const { run, summaries } = view;
  const index = slider.valueAsNumber;
  const key = `${run.id}/${index}/${Boolean(summaries[index])}`;
  if (key === shownKey) return;
  shownKey = key;
  const summary = summaries[index];
  const page = summary && (await call(`${runPath(run.id)}/rounds?offset=${index}&limit=1`).catch(() => null));
  if (key !== shownKey) return;
  if (summary && !page) return void (shownKey = null); // The next update tries again.
  $("map-round").textContent = summary
    ? `${summary.method}, round ${summary.round} · ${summary.relayed} of ${summary.served} relayed · η ${summary.eta.toFixed(2)} · ${count(summary.steps, "step")}`
    : "no round yet";
  showMap(run, page?.items[0]);
}

function moveTo(index) {
  slider.value = index;
  isPinned = slider.value !== slider.max;
  if (!isPinned) stop();
  show();
}

function stop() {
  clearInterval(timer);
  timer = 0;
  $("replay").textContent = "Replay";
}

slider.addEventListener("input", () => {
  stop();
  moveTo(slider.valueAsNumber);
});
$("replay").addEventListener("click", () => {
  if (timer) return stop();
  if (!isPinned) moveTo(0);
  $("replay").textContent = "Pause";
  timer = setInterval(
    () => moveTo(slider.valueAsNumber + Math.ceil(slider.max / MOST_REPLAY_STEPS)),
    STEP_MS,
  );
});
