// Which round the page shows: the latest, or one that the user has chosen. The map, the tiles and the table
// of nodes are all drawn from the one record that is fetched here, so they cannot disagree.

import { attempt, call, runPath } from "./api.js";
import { $, count } from "./dom.js";
import { showMap } from "./map.js";

const STEP_MS = 350;
const MOST_REPLAY_STEPS = 60;
const slider = $("scrubber");
let view = null;
let shown = null;
let onShown = null;
let isFetching = false;
let isPinned = false;
let timer = 0;

export const roundName = (round) => `${round.method}, round ${round.round}`;

/** `listener` is given the round's record, or null, whenever the run or the round has changed. */
export function showReplay(latest, listener) {
  if (latest.run.id !== view?.run.id) {
    [isPinned, shown] = [false, null];
    stop();
  }
  [view, onShown] = [latest, listener];
  slider.max = Math.max(0, view.summaries.length - 1);
  $("scrub").hidden = view.summaries.length < 2;
  if (!isPinned && view.latestRound) {
    shown = { index: view.summaries.length - 1, round: view.latestRound };
    slider.value = slider.max;
  }
  present();
}

function present() {
  const summary = shown && view.summaries[shown.index];
  $("map-round").textContent = summary
    ? `${roundName(summary)} · ${summary.relayed} of ${summary.served} relayed · η ${summary.eta.toFixed(2)} · ${count(summary.steps, "step")}`
    : "no round yet";
  $("round-name").textContent = slider.ariaValueText = summary && roundName(summary);
  showMap(view.run, shown?.round);
  onShown(shown?.round ?? null, !isPinned);
}

export const roundAt = async (run, index) =>
  (await call(`${runPath(run.id)}/rounds?offset=${index}&limit=1`)).items[0];

/** One request at a time, until the page has caught up with the slider. If one fails, the slider goes back. */
async function catchUp() {
  isFetching = true;
  try {
    while (shown && shown.index !== slider.valueAsNumber) {
      const [{ run }, index] = [view, slider.valueAsNumber];
      const round = await roundAt(run, index);
      if (run.id !== view.run.id) continue;
      shown = { index, round };
      present();
    }
  } catch (error) {
    stop();
    slider.value = shown?.index ?? slider.max;
    isPinned = slider.value !== slider.max;
    throw error;
  } finally {
    isFetching = false;
  }
}

function moveTo(index) {
  slider.value = index;
  isPinned = slider.value !== slider.max;
  if (!isPinned) stop();
  if (!isFetching) attempt("show that round", catchUp);
}

function choose(index) {
  stop();
  moveTo(index);
}

export const chooseMethod = (name) => choose(view.summaries.findLastIndex(({ method }) => method === name));

function stop() {
  clearInterval(timer);
  timer = 0;
  $("replay").textContent = "Replay";
}

slider.addEventListener("input", () => choose(slider.valueAsNumber));
$("round-before").addEventListener("click", () => choose(slider.valueAsNumber - 1));
$("round-after").addEventListener("click", () => choose(slider.valueAsNumber + 1));
$("replay").addEventListener("click", () => {
  if (timer) return stop();
  if (!isPinned) moveTo(0);
  $("replay").textContent = "Pause";
  timer = setInterval(
    () => moveTo(slider.valueAsNumber + Math.ceil(slider.max / MOST_REPLAY_STEPS)),
    STEP_MS,
  );
});
