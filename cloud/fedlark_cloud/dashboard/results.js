// A run's result tables as the cloud made them, its models, who was left out, and its settings.

import { runPath } from "./api.js";
import { $, column, configOf, count, fill, flatten, h, isOpen, own, say, some, table } from "./dom.js";

const MOST_ABSENCES = 12;
const MOST_SPANS = 6;

export const prose = (...text) => h("span", { className: "prose" }, text);

export function tableSection({ title, headers, rows, caption, text_columns }) {
  const columns = headers.map((header, i) => column(header, (row) => row[i], i < text_columns));
  return h(
    "section",
    {},
    h("h3", {}, title),
    h("div", { className: "scroll" }, table(columns, rows)),
    h("p", { className: "muted" }, caption),
  );
}

function modelTable({ run, result }) {
  const rows = Object.entries(result.methods).map(([name, method]) => {
    const href = `${runPath(run.id)}/model?method=${name}`;
    const download = (text) => h("a", { href, download: "", ariaLabel: `${text} of ${name}` }, text);
    if (method.scores_global_model) return [name, "the global model", download("global model")];
    const start = method.has_global_model && [download("shared model"), ", which has other scores"];
    return [name, "each node's own model", start || null];
  });
  const caption =
    Object.values(result.methods).some((method) => !method.scores_global_model) &&
    "A node's own model never leaves its edge. Get its latest there, from the edge's state folder: " +
      "fedlark export STATE_FOLDER --node ID --method NAME --out FILE";
  return {
    title: "Models",
    headers: ["method", "its scores are of", "download"],
    rows: rows.map((row) => row.map((cell) => cell && prose(...[cell].flat()))),
    caption,
    text_columns: 3,
  };
}

export function showResults(view) {
  const { result } = view;
  const settings = flatten(configOf(view)).filter(([key]) => key !== "unused");
  const columns = [column("setting", ([key]) => key, true), column("value", ([, text]) => prose(text), true)];
  const details = $("run-settings").parentElement;
  details.ontoggle = () => fill($("run-settings"), details.open && table(columns, settings));
  details.ontoggle();
  $("results-card").hidden = !result;
  if (!result) return;
  fill($("results"), [...result.tables, modelTable(view)].map(tableSection));
  fill(
    $("notes"),
    [...result.notes, result.data.credit].map((note) => note && h("li", {}, note)),
  );
}

function period(run, { method, when, rounds }) {
  if (when === "whole run") return "the whole run";
  if (when === "outside rounds") return "statistics or scores";
  const done = own(run.rounds, method) ?? 0;
  if (when === "latest") {
    return `${isOpen(run) ? "now" : "when the run stopped"}, ${done ? `after round ${done}` : "before round 1"}`;
  }
  const spans = rounds.map(([first, last]) => (first === last ? `${first}` : `${first}–${last}`));
  const noun = spans.length === 1 && rounds[0][0] === rounds[0][1] ? "round" : "rounds";
  return `${noun} ${some(spans, MOST_SPANS)} of ${done}`;
}

export function showAbsences({ run, absences: { refused, left_out: leftOut } }) {
  const listed = leftOut.slice(-MOST_ABSENCES);
  const rows = [
    ...Object.entries(refused).map(([name, reason]) => [name, "refused", "the whole method", reason]),
    ...listed.map((one) => [one.method ?? "all", period(run, one), some(one.nodes), one.reason]),
  ];
  const columns = ["method", "when", "who", "why"].map((title, i) =>
    column(title, (row) => prose(row[i]), true),
  );
  $("absent-card").hidden = !rows.length;
  fill($("absent"), table(columns, rows));
  const hidden = leftOut.length - listed.length;
  say(
    $("absent-more"),
    hidden && `${count(hidden, "earlier line")} not shown: ${runPath(run.id)}/absences has all.`,
  );
}
