// The table of nodes, and who was left out. Only one page of rows is ever in the document.

import { $, COLOURS, HARM, bar, count, decibels, fill, h, percent, points, quantity, table } from "./dom.js";

const PAGE_ROWS = 15;
const MOST_REASONS = 8;
const MOST_NAMES = 5;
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

function epsilonCell({ epsilon: epsilons, epsilon_covers: covers }) {
  const title = Object.entries(epsilons)
    .map(([name, value]) => `${name}: ${value.toFixed(2)} (${covers[name]})`)
    .join("\n");
  return title
    ? h(
        "span",
        { title },
        Object.values(epsilons)
          .map((value) => value.toFixed(1))
          .join(" + "),
        ` (${[...new Set(Object.values(covers))].join("; ")})`,
      )
    : null;
}

function columns({ method, nodes }) {
  const column = (title, key, format = (value) => value, isText = false) => ({
    title,
    key,
    isText,
    cell: (node) => (key(node) == null ? null : format(key(node), node)),
  });
  const spent = (node) =>
    Object.keys(node.epsilon).length ? Object.values(node.epsilon).reduce((a, b) => a + b) : null;
  return [
    column("node", (node) => node.id, undefined, true),
    column("agent", (node) => node.agent, undefined, true),
    column(
      "to station",
      (node) => node.gain_bs,
      (gain) => signal(gain, COLOURS.teal),
    ),
    column(
      "to UAV",
      (node) => node.gain_uav,
      (gain) => signal(gain, COLOURS.amber),
    ),
    column(
      "route",
      (node) => node.relayed,
      (is) => (is ? h("span", { className: "via-uav" }, "UAV") : "direct"),
    ),
    column(
      "f",
      (node) => node.f_hz,
      (value) => quantity(value, "Hz"),
    ),
    column(
      "p",
      (node) => node.p_w,
      (value) => quantity(value, "W"),
    ),
    column("ε by method", spent, (_, node) => epsilonCell(node)),
    column(`${method}`, (node) => node.accuracy[method], (accuracy, node) => (node.noisy ? "~" : "") + percent(accuracy)),
    column("over local", (node) => node.gain_over_local[method], gainCell),
    column(
      "left out",
      (node) => node.left_out,
      (reason) => h("span", { className: "bad" }, reason),
      true,
    ),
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
    [node.id, node.agent, node.left_out].some((text) => text?.toLowerCase().includes(wanted));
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

function showAbsences(nodes) {
  const groups = [
    ...Map.groupBy(
      nodes.filter((node) => node.left_out),
      (node) => node.left_out,
    ),
  ];
  groups.sort(([, a], [, b]) => b.length - a.length);
  const line = ([reason, absent]) => {
    const more = absent.length > MOST_NAMES ? ` and ${absent.length - MOST_NAMES} more` : "";
    return h(
      "li",
      {},
      h(
        "b",
        {},
        absent
          .slice(0, MOST_NAMES)
          .map((node) => node.id)
          .join(", "),
        more,
      ),
      `: ${reason}`,
    );
  };
  const rest =
    groups.length > MOST_REASONS &&
    h("li", {}, `${count(groups.length - MOST_REASONS, "more reason")}, in the table.`);
  $("absent-card").hidden = !groups.length;
  fill($("absent"), groups.slice(0, MOST_REASONS).map(line), rest);
}

export function showNodes(latest) {
  if (latest.run.id !== view?.run.id) page = 0;
  view = latest;
  $("nodes-card").hidden = !view.nodes.length;
  showAbsences(view.nodes);
  showTable();
}

function turnTo(number) {
  page = number;
  showTable();
}

$("node-filter").addEventListener("input", () => turnTo(0));
$("node-previous").addEventListener("click", () => turnTo(page - 1));
$("node-next").addEventListener("click", () => turnTo(page + 1));
