// What each node serves, how that model is doing, and pinning or rolling it back.

import { Refusal, attempt, call } from "./api.js";
import { $, column, count, fill, h, percent, quantity, say, some, table, when } from "./dom.js";
import { prose } from "./results.js";
import { loadSchedules } from "./schedules.js";

export const SERVING_PAGE = "#/serving";
const PAGE_ROWS = 25;
const NOTABLE_DRIFT = 1;
/** The nodes whose other models are listed. */
const opened = new Set();
let offset = 0;
let page = null;
let isLoading = false;

const nameOf = (node) => (node === "*" ? "any node without its own" : node);
const keyOf = ({ dataset, node }) => JSON.stringify([dataset, node]);
const runLink = (id) => h("a", { href: `#${id}` }, id);

function button(text, question, action, body) {
  const send = async () => {
    const { refused } = await call(`v1/models/${action}`, "POST", body);
    await loadServing();
    const reasons = Object.entries(refused).map(([node, reason]) => `${node}: ${reason}`);
    if (reasons.length)
      throw new Refusal(422, `${count(reasons.length, "node")} refused. ${some(reasons, 3)}`);
  };
  const onclick = () =>
    confirm(`${question[0].toUpperCase()}${question.slice(1)}?`) && attempt(question, send);
  return h("button", { className: "small", onclick }, text);
}

function servedCell({ withheld, pinned, models }) {
  if (withheld) return prose("not told, at sharing level private");
  const lines = models
    .filter((model) => model.served)
    .map(({ run, method }) => h("p", {}, `${method} of `, runLink(run)));
  return lines.length
    ? [...lines, pinned && h("span", { className: "pill waiting" }, "pinned")]
    : "nothing yet";
}

function driftCell({ live }) {
  if (live?.drift == null) return null;
  const className = live.drift > NOTABLE_DRIFT ? "bad" : "";
  return h("span", { className }, `${live.drift.toFixed(1)} in ${live.drift_column}`);
}

function actionsCell(one) {
  const { node, dataset, connected, pinned, models } = one;
  const own = { nodes: [node], dataset };
  const toggle = () => {
    opened[opened.has(keyOf(one)) ? "delete" : "add"](keyOf(one));
    show();
  };
  return h(
    "div",
    { className: "buttons" },
    models.length > 0 &&
      h(
        "button",
        { className: "small", onclick: toggle, ariaExpanded: opened.has(keyOf(one)) },
        count(models.length, "model"),
      ),
    connected &&
      models.length > 1 &&
      button("Roll back", `roll ${nameOf(node)} back to its previous model`, "rollback", own),
    connected && pinned && button("Unpin", `unpin ${nameOf(node)}`, "unpin", own),
  );
}

function shelf({ node, dataset, connected, models }) {
  const losses = ({ loss, present_loss: before }) =>
    loss == null
      ? null
      : `${loss.toPrecision(3)}${before == null ? "" : ` against ${before.toPrecision(3)}`}`;
  const pin = ({ run }) =>
    connected &&
    h(
      "div",
      { className: "buttons" },
      button("Pin", `pin ${nameOf(node)} to run ${run}`, "pin", { nodes: [node], dataset, run }),
      button("Pin all nodes", `pin every node to run ${run}`, "pin", { nodes: "all", dataset, run }),
    );
  const columns = [
    column("run", (model) => [runLink(model.run), pin(model)], true),
    column("method", ({ method, origin }) => (origin === "fleet" ? `${method}, the fleet's` : method), true),
    column("added", ({ added_at }) => when(added_at), true),
    column(
      "verdict",
      ({ verdict, reason, served }) =>
        prose(served ? "served" : verdict, reason && ` (when judged: ${reason})`),
      true,
    ),
    column("loss when judged", losses),
  ];
  return h(
    "section",
    {},
    h("h3", {}, `Models of ${nameOf(node)}`),
    h("div", { className: "scroll" }, table(columns, models)),
  );
}

function show() {
  const { items, total, next_offset: next } = page;
  const columns = [
    column(
      "node",
      ({ node, connected }) =>
        prose(nameOf(node), !connected && h("span", { className: "bad" }, " (offline)")),
      true,
    ),
    column("data", ({ dataset }) => dataset, true),
    column("serves", (one) => [servedCell(one), actionsCell(one)].flat(), true),
    column("predictions", ({ live }) => live?.predictions.toLocaleString("en")),
    column("latency", ({ live }) => quantity(live?.latency_s, "s")),
    column("live accuracy", ({ live }) => percent(live?.accuracy)),
    column("errors seen", ({ live }) => percent(live?.error_rate)),
    column("errors foreseen", ({ live }) => percent(live?.predicted_error_rate)),
    column("live MAE", ({ live }) => live?.mae?.toPrecision(3)),
    column("drift", driftCell),
  ].filter(({ cell }) => items.some((one) => cell(one) != null));
  fill($("served"), items.length > 0 && table(columns, items));
  fill($("shelves"), items.filter((one) => opened.has(keyOf(one))).map(shelf));
  say(
    $("served-range"),
    items.length ? `${offset + 1}–${offset + items.length} of ${total}` : "No node has a model yet.",
  );
  $("served-previous").disabled = offset === 0;
  $("served-next").disabled = next === null;
  fill(
    $("serving-actions"),
    total > 0 && [
      button("Roll back all", "roll every node back to its previous model", "rollback", { nodes: "all" }),
      button("Unpin all", "unpin every node", "unpin", { nodes: "all" }),
    ],
  );
}

async function loadServing() {
  const asked = offset;
  const answer = await call(`v1/models?offset=${asked}&limit=${PAGE_ROWS}`);
  if (asked !== offset) return;
  page = answer;
  show();
}

/** Called with every status. The agents are asked only while this page is in sight. */
export async function showServing() {
  const isShown = location.hash === SERVING_PAGE;
  $("serving").hidden = !isShown;
  $("serving-link").ariaCurrent = isShown;
  if (!isShown || isLoading || document.hidden) return;
  isLoading = true;
  try {
    await Promise.all([loadServing(), loadSchedules()]);
    say($("serving-problem"), "");
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    say($("serving-problem"), `This page is not up to date: ${error.message}`);
  } finally {
    isLoading = false;
  }
}

function turn(rows) {
  offset = Math.max(0, offset + rows);
  attempt("turn the page", loadServing);
}

$("served-previous").addEventListener("click", () => turn(-PAGE_ROWS));
$("served-next").addEventListener("click", () => turn(PAGE_ROWS));
