// What a figure means: its metric, its unit and the rows that it was measured on.

import { count, percent, points } from "./dom.js";

const TEST = "test_";
const FRACTIONS = /accuracy$|_rate$/;

const plain = (value) => `${Number(value.toPrecision(4))}`;
export const metricTitle = (name) =>
  name.replaceAll("_", " ").replace(/\b(rmse|mae)\b/, (short) => short.toUpperCase());
export const formatOf = (name) => (FRACTIONS.test(name) ? percent : plain);

export const headlineFormat = ({ unit }) =>
  unit === "%" ? percent : (value) => `${plain(value)} ${unit}`.trim();

/** The one measure that all methods of these results have, so that unlike figures are never ranked. */
export function measureOf(...results) {
  const methods = results.flatMap((result) => Object.values(result.methods));
  const { headline, compared_nodes: compared, nodes } = results[0];
  const isHeldOut = headline.name === "accuracy" && methods.every((one) => one.test_accuracy != null);
  const valueOf = (method) => (isHeldOut ? method.test_accuracy : method.metrics[headline.name]);
  const format = headlineFormat(headline);
  const over = compared?.length === 0 ? "nodes" : count((compared ?? Object.keys(nodes)).length, "node");
  return {
    ...headline,
    rows: isHeldOut ? "on the rows that no node holds" : `mean over ${over}, on their test rows`,
    valueOf,
    format,
    text: (method) =>
      valueOf(method) == null ? "no score" : "~".repeat(method.noisy_scores) + format(valueOf(method)),
  };
}

/** A gain over local is in points of accuracy, or the share of the error saved. */
export const gainUnit = (result) => (result?.headline.higher_is_better === false ? "% less error" : "points");
export const gainText = (result, gain) => `${points(gain)} ${gainUnit(result)}`.replace(" %", "%");

/** The rows that a round's metric is of. */
export function rowsOf(run, name) {
  if (name.startsWith(TEST)) return "global model, test rows";
  return run.config.data.partition === "vehicles" ? "training rows" : "validation rows";
}
