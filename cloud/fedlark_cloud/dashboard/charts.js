// The charts of one run.

import { $, COLOURS, HARM, count, isOpen, methodColour, offer, points, quantity, sum } from "./dom.js";
import { formatOf, gainText, gainUnit, metricTitle, rowsOf } from "./scores.js";

const PART_COLOURS = { compute: "#818cf8", uplink: "#2dd4bf", downlink: "#fbbf24" };
const DASHES = [[], [7, 4], [2, 3], [10, 3, 2, 3]];
const USUAL_METRICS = {
  first: ["test_rmse", "test_accuracy", "rmse", "accuracy"],
  second: ["loss", "test_log_loss", "test_mae"],
};
const chosenMetrics = {};
const joules = (value) => quantity(value, "J");
let view = null;

Object.assign(Chart.defaults, {
  color: COLOURS.muted,
  borderColor: COLOURS.line,
  animation: false,
  maintainAspectRatio: false,
});
Object.assign(Chart.defaults.font, { family: "system-ui, sans-serif", size: 11 });
Object.assign(Chart.defaults.plugins.legend.labels, {
  usePointStyle: true,
  boxWidth: 6,
  boxHeight: 6,
  padding: 8,
});

/** Makes the chart on first use, and shows `emptyText` in its place while it has no data. */
export function draw(canvas, type, data, options, emptyText) {
  const chart = Chart.getChart(canvas) ?? new Chart(canvas, { type });
  const hiddenLabels = chart.data.datasets
    .filter((_, i) => !chart.isDatasetVisible(i))
    .map((one) => one.label);
  for (const dataset of data.datasets) dataset.hidden = hiddenLabels.includes(dataset.label);
  Object.assign(chart, { data, options }).update();
  if (data.datasets.some((dataset) => dataset.data.length)) delete canvas.parentElement.dataset.empty;
  else canvas.parentElement.dataset.empty = emptyText;
}

function curve(id, byMethod, valueOf, format, emptyText) {
  const datasets = [...byMethod].flatMap(([name, rounds], index) => {
    const data = rounds
      .map((round) => ({ x: round.round, y: valueOf(round) }))
      .filter((point) => point.y != null);
    const colour = methodColour(view.run, name);
    const look = {
      borderColor: colour,
      backgroundColor: colour,
      borderWidth: 2,
      // Methods often lie on one another. The later ones are on top, and let the earlier show through.
      borderDash: DASHES[index % DASHES.length],
      order: -index,
      clip: false,
      pointRadius: data.length > 12 ? 0 : 2.5,
    };
    return data.length ? [{ label: name, data, ...look }] : [];
  });
  const options = {
    parsing: false,
    interaction: { mode: "nearest", intersect: false },
    scales: {
      x: {
        type: "linear",
        min: 1,
        ticks: { precision: 0, maxTicksLimit: 7 },
        grid: { display: false },
      },
      y: { ticks: { callback: (value) => format(value), maxTicksLimit: 6 }, border: { display: false } },
    },
    plugins: {
      legend: { position: "bottom", reverse: true },
      decimation: { enabled: true },
      tooltip: {
        callbacks: {
          title: ([item]) => `round ${item.raw.x}`,
          label: (item) => `${item.dataset.label}: ${format(item.raw.y)}`,
        },
      },
    },
  };
  draw($(id), "line", { datasets }, options, emptyText);
}

export function showCurves(latest) {
  view = latest;
  const byMethod = Map.groupBy(view.summaries, (round) => round.method);
  const names = [...new Set(view.summaries.flatMap((round) => Object.keys(round.metrics)))];
  for (const [id, usual] of Object.entries(USUAL_METRICS)) {
    const name = [chosenMetrics[id], ...usual].find((one) => names.includes(one)) ?? names[0] ?? "";
    offer(
      $(`${id}-metric`),
      names.map((one) => [one, metricTitle(one)]),
      name,
    );
    $(`${id}-rows`).textContent = name ? rowsOf(view.run, name) : "metrics by round";
    $(id).closest(".card").hidden = !name && !isOpen(view.run);
    const unreported = "None so far. Some methods report none.";
    curve(id, byMethod, (round) => round.metrics[name], formatOf(name), unreported);
  }
  const spent = new Map();
  const spentSoFar = ({ method, energy_j }) =>
    spent.set(method, (spent.get(method) ?? 0) + energy_j).get(method);
  curve("energy", byMethod, spentSoFar, joules, "No round has finished yet.");
  showEnergies(byMethod);
}

function showEnergies(byMethod) {
  const totals = (valueOf) => [...byMethod.values()].map((rounds) => sum(rounds, valueOf));
  const whole = totals((round) => round.energy_j);
  const bars = (label, backgroundColor, data) => ({ label, backgroundColor, data, maxBarThickness: 26 });
  const datasets = view.summaries.every((round) => round.energy_parts_j)
    ? Object.entries(PART_COLOURS)
        .map(([part, colour]) =>
          bars(
            part,
            colour,
            totals((round) => round.energy_parts_j[part]),
          ),
        )
        .filter(({ data }) => data.some(Boolean))
    : [bars("all parts", COLOURS.teal, whole)];
  const options = {
    indexAxis: "y",
    interaction: { mode: "index", axis: "y", intersect: false },
    scales: {
      x: { stacked: true, ticks: { callback: joules, maxTicksLimit: 5 } },
      y: { stacked: true, grid: { display: false }, ticks: { autoSkip: false } },
      amounts: {
        axis: "y",
        type: "category",
        position: "right",
        offset: true,
        grid: { display: false },
        ticks: { autoSkip: false, callback: (index) => joules(whole[index]) },
      },
    },
    plugins: {
      legend: { position: "bottom" },
      tooltip: { callbacks: { label: (item) => `${item.dataset.label}: ${joules(item.raw)}` } },
    },
  };
  $("cost").parentElement.style.minHeight = `${66 + 17 * Math.max(byMethod.size, 4)}px`;
  draw($("cost"), "bar", { labels: [...byMethod.keys()], datasets }, options, "No round has finished yet.");
}

/** Each node's gain over local under this method, from the worst off to the best. */
export function gainsOf(nodes, method) {
  const gains = nodes.map((node) => ({ id: node.id, gain: node.gain_over_local[method] }));
  return gains.filter(({ gain }) => Number.isFinite(gain)).sort((a, b) => a.gain - b.gain);
}

export function showGains({ run, result, nodes, rival, rivals }) {
  $("gain-card").hidden = !run.config.methods.includes("local") || run.config.methods.length < 2;
  offer($("gain-method"), rivals, rival);
  const gains = gainsOf(nodes, rival);
  const harmed = gains.filter(({ gain }) => gain < -HARM).length;
  $("gain-text").textContent = gains.length
    ? `${gainUnit(result)} on test rows, against local · ${count(harmed, "node")} below −5`
    : "";
  const bars = {
    data: gains.map(({ gain }) => gain),
    backgroundColor: gains.map(({ gain }) => (gain < 0 ? COLOURS.rose : COLOURS.teal)),
    categoryPercentage: 1,
    barPercentage: gains.length > 120 ? 1 : 0.8,
    maxBarThickness: 40,
  };
  const options = {
    interaction: { mode: "index", intersect: false },
    scales: {
      x: { display: false },
      y: { ticks: { callback: points, maxTicksLimit: 6 }, border: { display: false } },
    },
    plugins: {
      legend: { display: false },
      tooltip: { callbacks: { label: (item) => gainText(result, item.raw) } },
    },
  };
  const data = { labels: gains.map(({ id }) => id), datasets: [bars] };
  draw($("gain"), "bar", data, options, "Appears once local and one other method have finished.");
}

for (const id of Object.keys(USUAL_METRICS)) {
  $(`${id}-metric`).addEventListener("change", ({ target }) => {
    chosenMetrics[id] = target.value;
    showCurves(view);
  });
}
