// The head of a run: its state and actions, each method's progress, the key figures and the results.

import { call, runPath } from "./api.js";
import { gainsOf } from "./charts.js";
import {
  $,
  COLOURS,
  NONE,
  accuracyOf,
  bar,
  count,
  fill,
  h,
  isOpen,
  methodColour,
  percent,
  points,
  quantity,
  runName,
  say,
  seconds,
  sum,
  table,
} from "./dom.js";

export function showProgress({ run, result }, attempt) {
  $("title").textContent = runName(run);
  Object.assign($("state"), { textContent: run.state, className: `pill ${run.state}` });
  const data = result?.data;
  const source =
    data &&
    (data.simulated ? "simulated data" : data.dataset === "own" ? "the edges' own data" : data.dataset);
  const facts = result
    ? [source, count(Object.keys(result.nodes).length, "node"), `sharing level ${result.share}`]
    : [];
  $("subtitle").textContent = [run.id, ...facts].join(" · ");
  const notices = {
    waiting: sentence(run.activity || "waiting in the queue: runs execute one at a time"),
    running: run.method ? "" : sentence(run.activity),
    failed: `The run failed: ${run.error}`,
    cancelled: "The run was cancelled. Methods that had finished keep their results.",
  };
  say($("notice"), notices[run.state]);
  $("notice").className = `notice ${run.state}`;
  fill($("actions"), actions(run, result, attempt));
  fill(
    $("pipeline"),
    run.config.methods.map((name) => step(run, result, name)),
  );
}

const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;
const link = (text, href, download) => h("a", { className: "button", href, download }, text);

function actions(run, result, attempt) {
  const path = runPath(run.id);
  const button = (text, question, ...request) =>
    h("button", { name: run.id, onclick: () => confirm(question) && attempt(() => call(...request)) }, text);
  return [
    result && link("Report", `${path}/report`, `report-${run.id}.html`),
    result && link("result.json", `${path}/result`, `result-${run.id}.json`),
    isOpen(run)
      ? button("Cancel", "Cancel this run?", `${path}/cancel`, "POST")
      : button("Delete", "Delete this run, with its results and models?", path, "DELETE"),
  ];
}

function step(run, result, name) {
  let [share, text] = [0, isOpen(run) ? "to come" : "not run"];
  if (result && Object.hasOwn(result.methods, name)) {
    const method = result.methods[name];
    [share, text] = [1, `${percent(accuracyOf(method))} · ${count(method.rounds, "round")}`];
  } else if (result && Object.hasOwn(result.refused, name)) {
    text = "refused by the edges";
  } else if (name === run.method) {
    const planned = Math.max(run.planned_rounds ?? 1, run.round);
    share = run.round / planned;
    text = `${run.round}/${planned} · ${run.state === "running" ? run.activity : run.state}`;
  }
  const colour = methodColour(run, name);
  return h(
    "li",
    { title: text },
    h("b", {}, name),
    bar(share, colour),
    h("span", { className: "muted" }, text),
  );
}

const tile = (title, figure, ...detail) =>
  h(
    "div",
    { className: "tile" },
    h("span", { className: "muted" }, title),
    h("b", {}, figure ?? NONE),
    h("div", { className: "muted" }, detail),
  );

export function showTiles(view) {
  const last = view.summaries.at(-1);
  const rounds = view.summaries.filter((round) => round.method === last.method);
  const sent = quantity(
    sum(rounds, (round) => round.uplink_bytes),
    "B",
  );
  const energy =
    last &&
    quantity(
      sum(rounds, (round) => round.energy_j),
      "J",
    );
  fill(
    $("tiles"),
    accuracyTile(view),
    gainTile(view) ??
      tile("Relayed by the UAV", last && `${last.relayed} of ${last.served}`, "in the latest round"),
    tile("Energy, modelled", energy, last && `${last.method} · ${sent} sent`),
    deadlineTile(view, rounds),
  );
}

function accuracyTile({ result, summaries }) {
  const [best] = Object.entries(result?.methods ?? {}).sort(([, a], [, b]) => accuracyOf(b) - accuracyOf(a));
  if (best && result.compared_nodes?.length !== 0) {
    const kind = best[1].test_accuracy == null ? "mean over nodes' test rows" : "on held-out images";
    return tile("Best accuracy", noisy(best[1], accuracyOf(best[1])), `${best[0]} · ${kind}`);
  }
  const latest = summaries.findLast((round) => round.metrics.accuracy != null);
  return tile(
    "Accuracy",
    latest && percent(latest.metrics.accuracy),
    latest && `${latest.method} · round ${latest.round}`,
  );
}

function gainTile({ nodes, method }) {
  const gains = gainsOf(nodes, method);
  if (!gains.length) return null;
  const better = gains.filter(({ gain }) => gain > 1e-9).length;
  const mean = points(sum(gains, ({ gain }) => gain) / gains.length);
  return tile("Better off than alone", `${better} of ${gains.length}`, `${method} · mean ${mean} points`);
}

function deadlineTile({ run, result }, rounds) {
  const title = "Time left, modelled";
  const last = rounds.at(-1);
  if (!last) return tile(title, null);
  const usedS = sum(rounds, (round) => round.time_s);
  const deadlineS =
    result?.methods[last.method]?.deadline_s ?? run.config.deadline_s ?? usedS + last.remaining_s;
  const isOver = usedS > deadlineS * (1 + 1e-6);
  const figure = isOver
    ? h("span", { className: "bad" }, `${seconds(usedS - deadlineS)} over`)
    : seconds(Math.max(0, deadlineS - usedS));
  const gauge = bar(usedS / deadlineS, isOver || last.late ? COLOURS.rose : COLOURS.teal);
  return tile(title, figure, gauge, `deadline ${seconds(deadlineS)}`);
}

const noisy = (method, accuracy) => (method.noisy_scores ? "~" : "") + percent(accuracy);

/** A method's cells in the result's tables of accuracy and cost, by header. */
export const cellsOf = (result, name) =>
  new Map(
    result.tables.slice(0, 2).flatMap(({ headers, rows }) => {
      const own = rows.find(([first]) => first === name) ?? [];
      return own.slice(1).map((cell, i) => [headers[i + 1], cell]);
    }),
  );

/** For rows of {cells}. */
export const resultColumns = (rows) =>
  [...new Set(rows.flatMap(({ cells }) => [...cells.keys()]))].map((title) => ({
    title,
    cell: ({ cells }) => cells.get(title),
  }));

export function showResults({ run, result }) {
  $("results-card").hidden = !result;
  if (!result) return;
  const rows = Object.entries(result.methods).map(([name, method]) => ({ name, method, cells: cellsOf(result, name) }));
  const swatch = (name) => h("i", { className: "swatch", style: `background:${methodColour(run, name)}` });
  const model = ({ name, method }) =>
    method.has_global_model
      ? h(
          "a",
          { className: "good", href: `${runPath(run.id)}/model?method=${name}`, download: "" },
          "download",
        )
      : "on the nodes";
  const columns = [
    { title: "method", isText: true, cell: ({ name }) => [swatch(name), name] },
    ...resultColumns(rows),
    { title: "model", cell: model },
  ];
  fill($("results"), table(columns, rows));
  const refusals = Object.entries(result.refused).map(([name, reason]) => `${name} was refused: ${reason}`);
  fill(
    $("notes"),
    [...refusals, ...result.notes, result.data.credit].map((note) => note && h("li", {}, note)),
  );
}
