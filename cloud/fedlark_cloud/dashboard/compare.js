// Past runs side by side. Scores share an axis only if they are of the same metric on the same rows.

import { resultOf } from "./api.js";
import { draw } from "./charts.js";
import { $, PALETTE, column, configOf, fill, flatten, h, runName, say, some, sum, table } from "./dom.js";
import { prose, tableSection } from "./results.js";
import { measureOf } from "./scores.js";
import { dataName } from "./summary.js";

let canvases = [];

const labelOf = ({ run }) =>
  `${runName(run)} (${run.id.slice(-6)}${run.state === "finished" ? "" : `, ${run.state}`})`;
const scoredNodes = ({ compared_nodes: compared, nodes }) =>
  compared?.length ? compared : Object.keys(nodes);

/** What decides the rows that a result's means are over, and what is measured on them. */
function basisOf(result) {
  const { data, config, nodes } = result;
  const scored = scoredNodes(result).toSorted();
  const { label, horizon, error_value } = config.data;
  return {
    // Edges that keep their rows private send no digest, so all that could change the rows stands in for it.
    data: [data.dataset, data.digest ?? [config.data, config.seed]],
    nodes: scored,
    "test rows": scored.map((id) => [nodes[id].train_rows + nodes[id].validation_rows, nodes[id].test_rows]),
    target: [result.headline, label, horizon, error_value],
  };
}

function warningFor(scored) {
  const bases = scored.map(({ result }) => basisOf(result));
  const unlike = Object.keys(bases[0] ?? {}).filter(
    (part) => new Set(bases.map((basis) => JSON.stringify(basis[part]))).size > 1,
  );
  if (unlike.length) {
    return `These runs differ in their ${new Intl.ListFormat("en").format(unlike)}. A difference between their scores may come from that and not from a setting, so unlike runs are charted apart.`;
  }
  const isUnchecked = scored.length > 1 && scored.some(({ result }) => !result.data.digest);
  return (
    isUnchecked && "The edges sent no digest of their rows. The counts agree, but the rows may have changed."
  );
}

function sideBySide(entries, heading, rows) {
  const columns = entries.map((entry, i) =>
    column(prose(labelOf(entry)), ([, cells]) => cells[i] && prose(cells[i]), true),
  );
  return table([column(heading, ([name]) => name, true), ...columns], rows);
}

function dataTable(entries) {
  const everyone = entries.flatMap(({ result }) => (result ? [new Set(scoredNodes(result))] : []));
  const unshared = (result) => scoredNodes(result).filter((id) => !everyone.every((ids) => ids.has(id)));
  const facts = {
    data: (result) => dataName(result.data),
    "digest of the rows": ({ data }) => data.digest?.slice(0, 10) ?? "not shared",
    "nodes scored": (result) => scoredNodes(result).length.toLocaleString("en"),
    "not in every run": (result) => some(unshared(result)),
    "test rows": (result) =>
      sum(scoredNodes(result), (id) => result.nodes[id].test_rows).toLocaleString("en"),
    metric: ({ headline }) => headline.title,
    refused: ({ refused }) => some(Object.keys(refused)),
  };
  const state = ({ run, result }) => [
    h("span", { className: `pill ${run.state}` }, run.state),
    run.error && ` ${run.error}`,
    !result && " It has no results.",
  ];
  const rows = Object.entries(facts)
    .map(([name, fact]) => [name, entries.map(({ result }) => (result && fact(result)) || null)])
    .filter(([, cells]) => cells.some(Boolean));
  return sideBySide(entries, "", [["state", entries.map((entry) => h("span", {}, state(entry)))], ...rows]);
}

function differences(entries) {
  const settings = entries.map((entry) => new Map(flatten(configOf(entry))));
  const keys = [...new Set(settings.flatMap((one) => [...one.keys()]))].filter((key) => key !== "unused");
  // A run has no section for the methods that it lacks, and that is said under `methods`.
  const having = (key) => settings.filter((_, i) => key.split(".")[0] in configOf(entries[i]));
  const rows = keys
    .filter((key) => new Set(having(key).map((one) => one.get(key))).size > 1)
    .map((key) => [key, settings.map((one) => one.get(key))]);
  return rows.length ? sideBySide(entries, "setting", rows) : h("p", { className: "muted" }, "None.");
}

/** Tables of one title become one, with the run beside each row's name. */
function mergedTables(scored) {
  const parts = scored.flatMap((entry) => entry.result.tables.map((table) => ({ ...table, entry })));
  return [...Map.groupBy(parts, ({ title }) => title)].map(([title, own]) => {
    const [first, ...figures] = new Set(own.flatMap(({ headers }) => headers));
    const lines = own.flatMap(({ entry, headers, rows }) =>
      rows.map((row) => [row[0], labelOf(entry), ...figures.map((header) => row[headers.indexOf(header)])]),
    );
    const rows = [...Map.groupBy(lines, ([name]) => name).values()].flat();
    const caption = own.every((one) => one.caption === own[0].caption) && own[0].caption;
    return { title, headers: [first, "run", ...figures], rows, caption, text_columns: 2 };
  });
}

function chart(group) {
  const measure = measureOf(...group.map(({ result }) => result));
  const canvas = h("canvas", { role: "img", ariaLabel: `${measure.title} by run and method` });
  const heading = h(
    "h2",
    {},
    dataName(group[0].result.data),
    h("span", { className: "aside" }, measure.rows),
  );
  $("compare-charts").append(
    h("section", { className: "card" }, heading, h("div", { className: "chart" }, canvas)),
  );
  const datasets = group.map((entry) => ({
    label: labelOf(entry),
    data: Object.entries(entry.result.methods).map(([x, method]) => ({ x, y: measure.valueOf(method) })),
    backgroundColor: entry.colour,
    borderColor: entry.colour,
    borderWidth: 2,
    pointStyle: entry.run.state === "finished" ? "circle" : "crossRot",
    pointRadius: 6,
    showLine: false,
  }));
  const label = (item) => `${item.dataset.label}: ${measure.format(item.raw.y)}`;
  const options = {
    scales: {
      x: { offset: true },
      y: { grace: "10%", title: { display: true, text: measure.title }, ticks: { callback: measure.format } },
    },
    plugins: { legend: { position: "bottom" }, tooltip: { callbacks: { label } } },
  };
  const labels = [...new Set(group.flatMap(({ result }) => Object.keys(result.methods)))];
  draw(canvas, "line", { labels, datasets }, options);
  return canvas;
}

export async function compare(runs) {
  const results = await Promise.all(runs.map(resultOf));
  const entries = runs.map((run, i) => ({ run, result: results[i], colour: PALETTE[i % PALETTE.length] }));
  const scored = entries.filter(({ result }) => result);
  say($("compare-warning"), warningFor(scored));
  fill($("compare-data"), dataTable(entries));
  fill($("compare-settings"), differences(entries));
  fill($("compare-results"), mergedTables(scored).map(tableSection));
  for (const canvas of canvases) Chart.getChart(canvas).destroy();
  $("compare-charts").replaceChildren();
  $("compare-dialog").showModal();
  canvases = [...Map.groupBy(scored, ({ result }) => JSON.stringify(basisOf(result))).values()].map(chart);
}
