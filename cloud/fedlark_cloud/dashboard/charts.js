// The charts of one run.

import { $, COLOURS, HARM, count, fill, h, methodColour, percent, points, quantity, sum } from "./dom.js";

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
export function draw(id, type, data, options, emptyText) {
  const canvas = $(id);
  const chart = Chart.getChart(canvas) ?? new Chart(canvas, { type, options });
  const hiddenLabels = chart.data.datasets
    .filter((_, i) => !chart.isDatasetVisible(i))
    .map((one) => one.label);
  for (const dataset of data.datasets) dataset.hidden = hiddenLabels.includes(dataset.label);
  chart.data = data;
  chart.update();
  if (data.datasets.some((dataset) => dataset.data.length)) delete canvas.parentElement.dataset.empty;
  else canvas.parentElement.dataset.empty = emptyText;
}

function curve(id, run, byMethod, valueOf, format, emptyText) {
  const datasets = [...byMethod].flatMap(([name, rounds]) => {
    const data = rounds
      .map((round) => ({ x: round.round, y: valueOf(round) }))
      .filter((point) => point.y != null);
    const colour = methodColour(run, name);
    const look = {
      borderColor: colour,
      backgroundColor: colour,
      borderWidth: 2,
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
        bounds: "data",
        ticks: { precision: 0, maxTicksLimit: 7 },
        grid: { display: false },
      },
      y: { ticks: { callback: (value) => format(value), maxTicksLimit: 6 }, border: { display: false } },
    },
    plugins: {
      legend: { position: "bottom" },
      decimation: { enabled: true },
      tooltip: {
        callbacks: {
          title: ([item]) => `round ${item.raw.x}`,
          label: (item) => `${item.dataset.label}: ${format(item.raw.y)}`,
        },
      },
    },
  };
  draw(id, "line", { datasets }, options, emptyText);
}

export function showCurves({ run, summaries }) {
  const byMethod = Map.groupBy(summaries, (round) => round.method);
  const rows = run.config.data.partition === "vehicles" ? "training" : "validation";
  for (const label of document.querySelectorAll(".rows")) label.textContent = `by round, on ${rows} rows`;
  const unreported = "Not reported so far. Private and one-round methods send none.";
  const joules = (value) => quantity(value, "J");
  const spent = new Map();
  const spentSoFar = ({ method, energy_j }) =>
    spent.set(method, (spent.get(method) ?? 0) + energy_j).get(method);
  curve(
    "loss",
    run,
    byMethod,
    (round) => round.metrics.loss,
    (value) => Number(value.toPrecision(3)),
    unreported,
  );
  curve("accuracy", run, byMethod, (round) => round.metrics.accuracy, percent, unreported);
  curve("energy", run, byMethod, spentSoFar, joules, "No round has finished yet.");

  const names = [...byMethod.keys()];
  const bars = {
    data: names.map((name) => sum(byMethod.get(name), (round) => round.energy_j)),
    backgroundColor: names.map((name) => methodColour(run, name)),
    borderRadius: 3,
    maxBarThickness: 26,
    minBarLength: 2,
  };
  const options = {
    indexAxis: "y",
    interaction: { mode: "index", axis: "y", intersect: false },
    scales: {
      x: { ticks: { callback: joules, maxTicksLimit: 5 } },
      y: { grid: { display: false }, ticks: { autoSkip: false } },
      amounts: {
        axis: "y",
        type: "category",
        position: "right",
        offset: true,
        grid: { display: false },
        ticks: {
          autoSkip: false,
          callback(index) {
            return joules(this.chart.data.datasets[0].data[index]);
          },
        },
      },
    },
    plugins: { legend: { display: false }, tooltip: { enabled: false } },
  };
  $("cost").parentElement.style.minHeight = `${40 + 17 * Math.max(names.length, 4)}px`;
  draw("cost", "bar", { labels: names, datasets: [bars] }, options, "No round has finished yet.");
}

/** Each node's gain over local under this method, from the worst off to the best. */
export function gainsOf(nodes, method) {
  const gains = nodes.map((node) => ({ id: node.id, gain: node.gain_over_local[method] }));
  return gains.filter(({ gain }) => gain != null).sort((a, b) => a.gain - b.gain);
}

export function showGains({ run, nodes, method, choices }) {
  $("gain-card").hidden = !run.config.methods.includes("local") || run.config.methods.length < 2;
  const select = $("gain-method");
  fill(
    select,
    choices.map((name) => h("option", {}, name)),
  );
  Object.assign(select, { hidden: !choices.length, value: method });

  const gains = gainsOf(nodes, method);
  const harmed = gains.filter(({ gain }) => gain < -HARM).length;
  $("gain-text").textContent = gains.length
    ? `Points over local. More than 5 below it: ${count(harmed, "node")}.`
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
      tooltip: { callbacks: { label: (item) => `${points(item.raw)} points` } },
    },
  };
  const data = { labels: gains.map(({ id }) => id), datasets: [bars] };
  draw("gain", "bar", data, options, "Appears once local and one other method have finished.");
}
