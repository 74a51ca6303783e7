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

/** Changes the children in place, so that a live update does not swallow a click or take the focus. */
export function fill(element, ...children) {
  const wanted = children.flat().filter(Boolean);
  patch(element, wanted);
}

function patch(parent, wanted) {
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  for (const [i, node] of wanted.entries()) {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (node.nodeType === Node.TEXT_NODE) {
      if (old.data !== node.data) old.data = node.data;
    } else {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      Object.assign(old, { onclick: node.onclick, onchange: node.onchange });
      if (old.type === "checkbox") old.checked = node.checked;
      patch(old, [...node.childNodes]);
    }
  }
}

/** Gives a select these options, as [value, text] or as one string for both. */
export function offer(select, choices, value) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  fill(
    select,
    pairs.map(([value, text]) => h("option", { value }, text)),
  );
  Object.assign(select, { hidden: !pairs.length, value });
}

/** A column is {title, cell(row), isText}; `header` may replace the plain heading. */
export function table(columns, rows, header = (column) => h("th", {}, column.title)) {
  const aligned = (cell, column) => {
    if (column.isText) cell.className = "text";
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

/** Names of nodes and methods are users' text, so one may be `constructor`. */
export const own = (values, key) => (values && Object.hasOwn(values, key) ? values[key] : undefined);
export const some = (names, most = 5) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
export const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;
export const column = (title, cell, isText = false) => ({ title, cell, isText });

export function runName({ name, config: { data, methods } }) {
  if (name) return name;
  if (data.partition === "vehicles") return "Vehicles";
  if (methods.includes("link")) return "Link adaptation";
  return data.task === "regression" ? `Predicting ${data.label}` : (data.source ?? "Frames");
}
/** A result's settings also hold what the edges' operators stated or required. */
export const configOf = ({ run, result }) => result?.config ?? run.config;
export const fullName = (run) => `“${runName(run)}” (${run.id})`;

/** The settings by dotted key, as text. */
export function flatten(value, path = "") {
  if (value === null || typeof value !== "object" || Array.isArray(value))
    return [[path, JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, inner]) => flatten(inner, path ? `${path}.${key}` : key));
}

export const isOpen = (run) => run.state === "waiting" || run.state === "running";
export const when = (time) =>
  new Date(time).toLocaleString([], {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  });
