// Building elements and formatting numbers. Strings only ever become text nodes, never markup.

export const $ = (id) => document.getElementById(id);
export const NONE = "–";
export const COLOURS = {
  teal: "#2dd4bf",
  amber: "#fbbf24",
  rose: "#fb7185",
  muted: "#93a2bb",
  line: "#1c2943",
};
export const PALETTE = [
  "#60a5fa",
  "#fb923c",
  "#c084fc",
  "#f472b6",
  "#2dd4bf",
  "#a3e635",
  "#facc15",
  "#22d3ee",
];
export const HARM = 0.05 + 1e-9;

export function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** Shows the element with this text, or hides it if there is none. */
export function say(element, text) {
  element.hidden = !text;
  element.textContent = text || "";
}

/** Leaves equal content alone, so that a live update does not swallow a click or take the focus. */
export function fill(element, ...children) {
  const wanted = children.flat().filter(Boolean);
  const isSame =
    wanted.length === element.children.length &&
    wanted.every((one, i) => one.isEqualNode(element.children[i]));
  if (!isSame) element.replaceChildren(...wanted);
}

/** A column is {title, cell(row), isText}; `header` may replace the plain heading. */
export function table(columns, rows, header = (column) => h("th", {}, column.title)) {
  const aligned = (cell, column) => {
    if (column.isText) Object.assign(cell, { className: "text", title: cell.textContent });
    return cell;
  };
  const line = (row) =>
    h(
      "tr",
      {},
      columns.map((column) => aligned(h("td", {}, column.cell(row) ?? NONE), column)),
    );
  const head = h(
    "tr",
    {},
    columns.map((column) => aligned(header(column), column)),
  );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line)));
}

export function bar(share, tone, className = "") {
  const width = 100 * Math.max(0, Math.min(1, share));
  return h(
    "div",
    { className: `bar ${className}` },
    h("i", { style: `width:${width.toFixed(1)}%;--tone:${tone}` }),
  );
}

export function methodColour(run, name) {
  const others = run.config.methods.filter((method) => method !== "local");
  return name === "local" ? COLOURS.muted : PALETTE[others.indexOf(name) % PALETTE.length];
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (fraction) => (fraction == null ? null : `${(100 * fraction).toFixed(1)}%`);
export const points = (fraction) => `${fraction > 0 ? "+" : ""}${(100 * fraction).toFixed(1)}`;
export const decibels = (gain) => (gain > 0 ? `${(10 * Math.log10(gain)).toFixed(0)} dB` : null);
export const seconds = (value) => `${Math.abs(value) >= 100 ? value.toFixed(0) : value.toFixed(2)} s`;
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

const PREFIXES = [
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
  [1, ""],
  [1e-3, "m"],
  [1e-6, "µ"],
  [1e-9, "n"],
];

export function quantity(value, unit) {
  if (value == null) return null;
  const rounded = Number(value.toPrecision(3));
  const [scale, prefix] = PREFIXES.find(([least]) => Math.abs(rounded) >= least) ?? [1, ""];
  return `${Number((rounded / scale).toPrecision(3))} ${prefix}${unit}`;
}

export const runName = (run) => run.name || (run.config.data.partition === "vehicles" ? "Vehicles" : (run.config.data.source ?? "Frames"));
export const isOpen = (run) => run.state === "waiting" || run.state === "running";
export const accuracyOf = (method) => method.test_accuracy ?? method.edge_accuracy;
export const when = (run) =>
  new Date(run.created_at).toLocaleString([], {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  });
