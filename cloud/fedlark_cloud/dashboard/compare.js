// Past runs side by side.

import { resultOf } from "./api.js";
import { draw } from "./charts.js";
import { $, PALETTE, accuracyOf, fill, h, percent, runName, table } from "./dom.js";
import { cellsOf, resultColumns } from "./summary.js";

const labelOf = (run) => `${runName(run)} (${run.id.slice(-6)})`;

function flatten(value, path = "") {
  if (value === null || typeof value !== "object" || Array.isArray(value))
    return [[path, JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, inner]) => flatten(inner, path ? `${path}.${key}` : key));
}

function differences(runs) {
  const settings = runs.map((run) => new Map(flatten(run.config)));
  const keys = [...new Set(settings.flatMap((one) => [...one.keys()]))];
  const differing = keys.filter((key) => new Set(settings.map((one) => one.get(key))).size > 1);
  const columns = runs.map((run, i) => ({
    title: labelOf(run),
    isText: true,
    cell: (key) => settings[i].get(key),
  }));
  return differing.length
    ? table([{ title: "setting", isText: true, cell: (key) => key }, ...columns], differing)
    : h("p", { className: "muted" }, "None.");
}

export async function compare(runs) {
  const results = await Promise.all(runs.map(resultOf));
  const rows = runs.flatMap((run, i) =>
    Object.entries(results[i]?.methods ?? {}).map(([name, method]) => ({
      run,
      name,
      method,
      cells: cellsOf(results[i], name),
    })),
  );
  const names = [...new Set(rows.map((row) => row.name))];
  const columns = [
    { title: "method", isText: true, cell: (row) => row.name },
    { title: "run", isText: true, cell: (row) => labelOf(row.run) },
    ...resultColumns(rows),
  ];
  fill(
    $("compare-results"),
    table(
      columns,
      rows.toSorted((a, b) => names.indexOf(a.name) - names.indexOf(b.name)),
    ),
  );
  fill($("compare-settings"), differences(runs));
  const datasets = runs.map((run, i) => ({
    label: labelOf(run),
    data: rows.filter((row) => row.run === run).map((row) => ({ x: row.name, y: accuracyOf(row.method) })),
    backgroundColor: PALETTE[i % PALETTE.length],
    pointRadius: 6,
    showLine: false,
  }));
  const options = {
    scales: {
      x: { offset: true },
      y: { grace: "10%", title: { display: true, text: "accuracy" }, ticks: { callback: percent } },
    },
    plugins: { tooltip: { callbacks: { label: (item) => `${item.dataset.label}: ${percent(item.raw.y)}` } } },
  };
  $("compare-dialog").showModal();
  draw("compare-chart", "line", { labels: names, datasets }, options, "None of these runs has results yet.");
}
