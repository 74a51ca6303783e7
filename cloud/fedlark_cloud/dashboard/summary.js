// The head of a run: its state and actions, each method's progress, and the key figures.

import { attempt, call, runPath } from "./api.js";
import { gainsOf } from "./charts.js";
import {
  $,
  COLOURS,
  NONE,
  bar,
  configOf,
  count,
  fill,
  fullName,
  h,
  isOpen,
  methodColour,
  own,
  percent,
  points,
  quantity,
  runName,
  say,
  seconds,
  sentence,
  sum,
} from "./dom.js";
import { chooseMethod, roundName } from "./replay.js";
import { formatOf, gainText, measureOf, metricTitle, rowsOf } from "./scores.js";

export function dataName({ dataset, simulated }) {
  const name = dataset === "own" ? "the edges' own data" : dataset;
  return dataset === "simulated" ? "simulated data" : simulated ? `${name} (simulated)` : name;
}

export function showProgress(view) {
  const { run, result } = view;
  const { devices, scheduler, participation, aggregation } = configOf(view);
  $("title").textContent = runName(run);
  Object.assign($("state"), { textContent: run.state, className: `pill ${run.state}` });
  const facts = [
    run.id,
    result && dataName(result.data),
    result && count(Object.keys(result.nodes).length, "node"),
    result && `sharing level ${result.share}`,
    aggregation.secure && "secure aggregation",
    `${devices.profile} devices`,
    (scheduler !== "random" || participation < 1) &&
      `${scheduler} scheduler, ${Math.round(100 * participation)}% a round`,
  ];
  $("subtitle").textContent = facts.filter(Boolean).join(" · ");
  const notices = {
    waiting: sentence(run.activity || "waiting in the queue: runs execute one at a time"),
    running: run.method ? "" : sentence(run.activity),
    failed: `The run failed: ${run.error}`,
    cancelled: "The run was cancelled. Methods that had finished keep their results.",
  };
  say($("notice"), notices[run.state]);
  $("notice").className = `notice ${run.state}`;
  fill($("actions"), actions(run, result));
  fill(
    $("pipeline"),
    run.config.methods.map((name) => step(view, name)),
  );
}

const link = (text, href, download) => h("a", { className: "button", href, download }, text);

function actions(run, result) {
  const path = runPath(run.id);
  const button = (verb, rest, ...request) => {
    const what = `${verb.toLowerCase()} the run ${fullName(run)}`;
    const onclick = () =>
      confirm(`${verb} the run ${fullName(run)}${rest}?`) && attempt(what, () => call(...request));
    return h("button", { onclick }, verb);
  };
  return [
    result && link("Report", `${path}/report`, `report-${run.id}.html`),
    result && link("result.json", `${path}/result`, `result-${run.id}.json`),
    isOpen(run)
      ? button("Cancel", "", `${path}/cancel`, "POST")
      : button("Delete", ", with its results and models", path, "DELETE"),
  ];
}

function step({ run, result, absences, summaries, round }, name) {
  let [share, text] = [0, isOpen(run) ? "to come" : "not run"];
  const method = own(result?.methods, name);
  if (method) {
    [share, text] = [1, `${measureOf(result).text(method)} · ${count(method.rounds, "round")}`];
  } else if (Object.hasOwn(absences.refused, name)) {
    text = h("span", { className: "bad" }, "refused");
  } else if (name === run.method) {
    const planned = Math.max(run.planned_rounds ?? 1, run.round);
    share = run.round / planned;
    text = `${run.round}/${planned} · ${run.state === "running" ? run.activity : run.state}`;
  }
  const choice = {
    onclick: () => chooseMethod(name),
    disabled: !summaries.some((one) => one.method === name),
    ariaPressed: round?.method === name,
  };
  const parts = [
    h("b", {}, name),
    bar(share, methodColour(run, name)),
    h("span", { className: "muted" }, text),
  ];
  return h("li", {}, h("button", choice, parts));
}

const tile = (title, figure, ...detail) =>
  h(
    "div",
    { className: "tile" },
    h("span", { className: "muted" }, title),
    h("b", {}, figure ?? NONE),
    h("div", { className: "muted" }, detail),
  );

/** Energy, time and relaying are of the method and round that the map shows. */
export function showTiles(view) {
  const { round, summaries } = view;
  const soFar = summaries.filter((one) => one.method === round?.method && one.round <= round.round);
  const figures = [...linkTiles(view), scoreTile(view), gainTile(view) ?? relayTile(soFar.at(-1))];
  fill($("tiles"), figures.slice(0, 2), energyTile(soFar), deadlineTile(view, soFar));
}

function scoreTile({ run, result, summaries }) {
  if (result) {
    const measure = measureOf(result);
    const title = `${measure.higher_is_better ? "Best" : "Lowest"} ${measure.title}`;
    if (result.compared_nodes?.length === 0)
      return tile(title, null, "no node has a score from every method");
    const sign = measure.higher_is_better ? -1 : 1;
    const [best] = Object.entries(result.methods)
      .filter(([, method]) => measure.valueOf(method) != null)
      .sort(([, a], [, b]) => sign * (measure.valueOf(a) - measure.valueOf(b)));
    return tile(title, best && measure.text(best[1]), best && `${best[0]} · ${measure.rows}`);
  }
  for (const name of ["test_rmse", "test_accuracy", "rmse", "accuracy"]) {
    const latest = summaries.findLast((round) => round.metrics[name] != null);
    if (!latest) continue;
    const detail = `${roundName(latest)} · ${rowsOf(run, name)}`;
    return tile(`Latest ${metricTitle(name)}`, formatOf(name)(latest.metrics[name]), detail);
  }
  return tile("Score", null, "none so far");
}

/** A link controller is judged by what it carries, and not by its accuracy. */
function linkTiles({ result }) {
  const gain = (title, ours, theirs, detail) =>
    tile(title, theirs ? `${points(ours / theirs - 1)}%` : null, detail);
  return Object.entries(result?.methods ?? {}).flatMap(([name, { details }]) => {
    const { link_loop: loop, link_shadow: shadow } = details;
    return [
      loop &&
        gain(
          "Throughput over OLLA, simulated",
          loop.link.throughput,
          loop.olla.throughput,
          `${name} · ${percent(loop.link.error_rate)} errors, on new radios`,
        ),
      shadow &&
        gain(
          "Throughput over logs, estimated",
          shadow.own_throughput,
          shadow.throughput,
          `${name} · ${percent(shadow.own_error_rate)} errors, on test rows`,
        ),
    ].filter(Boolean);
  });
}

function gainTile({ result, nodes, rival }) {
  const gains = gainsOf(nodes, rival);
  if (!gains.length || !result?.methods.local) return null;
  const better = gains.filter(({ gain }) => gain > 1e-9).length;
  const [ours, alone] = [rival, "local"].map((name) => result.methods[name].metrics[result.headline.name]);
  const mean = gainText(result, result.headline.higher_is_better ? ours - alone : 1 - ours / alone);
  const detail = `${rival} against local, on their test rows · mean ${mean}`;
  return tile("Nodes better off than alone", `${better} of ${gains.length}`, detail);
}

const relayTile = (round) =>
  tile("Relayed by the UAV", round && `${round.relayed} of ${round.served}`, round && roundName(round));

const scope = ({ method, round }) => `${method}, to round ${round}`;

function energyTile(rounds) {
  const title = "Energy of all nodes, modelled";
  if (!rounds.length) return tile(title, null);
  const total = (figure, unit) =>
    quantity(
      sum(rounds, (round) => round[figure]),
      unit,
    );
  const received = rounds[0].downlink_bytes == null ? "" : `, ${total("downlink_bytes", "B")} received`;
  const detail = `${scope(rounds.at(-1))} · ${total("uplink_bytes", "B")} sent${received}`;
  return tile(title, total("energy_j", "J"), detail);
}

function deadlineTile({ run, result }, rounds) {
  const title = "Time left, modelled";
  const last = rounds.at(-1);
  if (!last) return tile(title, null);
  const usedS = sum(rounds, (round) => round.time_s);
  const deadlineS =
    own(result?.methods, last.method)?.deadline_s ?? run.config.deadline_s ?? usedS + last.remaining_s;
  const isOver = usedS > deadlineS * (1 + 1e-6);
  const figure = isOver
    ? h("span", { className: "bad" }, `${seconds(usedS - deadlineS)} over`)
    : seconds(Math.max(0, deadlineS - usedS));
  const gauge = bar(usedS / deadlineS, isOver || last.late ? COLOURS.rose : COLOURS.teal);
  return tile(title, figure, gauge, `${scope(last)} · deadline ${seconds(deadlineS)}`);
}
