// The table of nodes, in the round that the map shows. Only one page of rows is ever in the document.

import { $, COLOURS, HARM, bar, count, decibels, fill, h, own, points, quantity, table } from "./dom.js";
import { chooseNode } from "./map.js";
import { roundName } from "./replay.js";
import { prose } from "./results.js";
import { formatOf, headlineFormat, metricTitle } from "./scores.js";

const PAGE_ROWS = 15;
const SIGNAL_RANGE_DB = [-140, -70];
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
let view = null;
let order = { title: "node", sign: 1 };
let page = 0;

function signal(gain, tone) {
  const [low, high] = SIGNAL_RANGE_DB;
  return gain > 0
    ? [decibels(gain), bar((10 * Math.log10(gain) - low) / (high - low), tone, "signal")]
    : null;
}

function gainCell(gain) {
  return gain == null
    ? null
    : h("span", { className: gain > 1e-9 ? "good" : gain < -HARM ? "bad" : "" }, points(gain));
}

function nameCell(id) {
  const onclick = () => {
    chooseNode(id);
    $("map").scrollIntoView({ block: "nearest" });
  };
  return h("button", { className: "plain", onclick }, prose(id));
}

/** The latest round also has those who have gone silent since. */
function leftOut({ id, left_out: latest }) {
  if (view.isLatest) return latest;
  return own(view.round.dropped, id) ?? own(view.result?.skipped, id);
}

function columns({ result, round, rival, nodes }) {
  const column = (title, key, format = (value) => value, isText = false) => ({
    title,
    key,
    isText,
    cell: (node) => (key(node) == null ? null : format(key(node), node)),
  });
  const inRound = (values) => (node) => own(values, node.id);
  const scoreOf = (method, node) => own(own(result?.methods, method)?.nodes, node.id);
  const scores = Object.keys(result?.methods ?? {}).map((name) =>
    column(
      name,
      (node) => own(node.score, name),
      (value, node) => "~".repeat(scoreOf(name, node)?.noisy) + headlineFormat(result.headline)(value),
    ),
  );
  const otherMetrics = Object.keys(own(result?.methods, round?.method)?.metrics ?? {})
    .filter((name) => name !== result.headline.name)
    .map((name) =>
      column(
        `${round.method}: ${metricTitle(name)}`,
        (node) => own(scoreOf(round.method, node)?.metrics, name),
        formatOf(name),
      ),
    );
  const epsilons = view.run.config.methods.map((name) =>
    column(
      `${name}: ε`,
      (node) => own(node.epsilon, name),
      (epsilon, node) => `${epsilon.toFixed(2)} (${node.epsilon_covers[name]})`,
    ),
  );
  return [
    column("node", (node) => node.id, nameCell, true),
    column("agent now", (node) => node.agent, undefined, true),
    column("to station", inRound(round?.channel.gain_bs), (gain) => signal(gain, COLOURS.teal)),
    column("to UAV", inRound(round?.channel.gain_uav), (gain) => signal(gain, COLOURS.amber)),
    column("route", inRound(round?.plan.x), (x) =>
      x ? h("span", { className: "via-uav" }, "UAV") : "direct",
    ),
    column("f", inRound(round?.plan.f), (value) => quantity(value, "Hz")),
    column("p", inRound(round?.plan.p), (value) => quantity(value, "W")),
    column("band", inRound(round?.plan.band_hz), (value) => quantity(value, "Hz")),
    column("left out", leftOut, (reason) => h("span", { className: "prose bad" }, reason), true),
    ...scores,
    column(`${rival} over local`, (node) => own(node.gain_over_local, rival), gainCell),
    ...otherMetrics,
    ...epsilons,
  ].filter(({ key }) => nodes.some((node) => key(node) != null));
}

function header({ title }) {
  const sortBy = () => {
    order = { title, sign: order.title === title ? -order.sign : 1 };
    page = 0;
    showTable();
  };
  const ariaSort = order.title === title ? (order.sign > 0 ? "ascending" : "descending") : null;
  return h("th", { ariaSort }, h("button", { onclick: sortBy }, title));
}

function showTable() {
  const shown = columns(view);
  const wanted = $("node-filter").value.trim().toLowerCase();
  const matches = (node) =>
    [node.id, node.agent, leftOut(node)].some((text) => text?.toLowerCase().includes(wanted));
  const { key, isText } = shown.find(({ title }) => title === order.title) ?? shown[0] ?? {};
  const compare = (a, b) =>
    a == null || b == null ? (a == null) - (b == null) : order.sign * (isText ? byName(a, b) : a - b);
  const nodes = view.nodes.filter(matches).sort((a, b) => compare(key(a), key(b)));
  const lastPage = Math.max(0, Math.ceil(nodes.length / PAGE_ROWS) - 1);
  page = Math.min(page, lastPage);
  const rows = nodes.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  fill($("nodes"), table(shown, rows, header));
  const first = page * PAGE_ROWS;
  $("node-range").textContent = rows.length
    ? `${first + 1}–${first + rows.length} of ${count(nodes.length, "node")}`
    : "No node matches.";
  $("node-previous").disabled = page === 0;
  $("node-next").disabled = page === lastPage;
}

export function showNodes(latest) {
  if (latest.run.id !== view?.run.id) page = 0;
  view = latest;
  $("nodes-card").hidden = !view.nodes.length;
  const captions = [
    view.round && `Channels and plans of ${roundName(view.round)}.`,
    view.result && `Under each method: its final ${view.result.headline.title}, on the node's test rows.`,
  ];
  $("nodes-round").textContent = captions.filter(Boolean).join(" ");
  showTable();
}

function turnTo(number) {
  page = number;
  showTable();
}

$("node-filter").addEventListener("input", () => turnTo(0));
$("node-previous").addEventListener("click", () => turnTo(page - 1));
$("node-next").addEventListener("click", () => turnTo(page + 1));
