// The dialog that starts a run. Its fields come from the cloud's list of settings, and the cloud checks them.

import { Refusal, call } from "./api.js";
import { $, h, say } from "./dom.js";
import { SERVING_PAGE } from "./serving.js";

const USUAL = [
  "data.source",
  "data.label",
  "data.task",
  "data.nodes",
  "rounds",
  "privacy.epsilon",
  "deadline_s",
  "devices.profile",
  "seed",
];
const form = $("submit-form");
const search = $("setting-search");
let presets = [];
let fields = [];
let checks = 0;

/** It always opens on the preset, so that nothing lingers from the last run. */
export async function openSubmitDialog() {
  presets = await call("v1/presets");
  form.preset.replaceChildren(...presets.map(({ name }) => h("option", {}, name)));
  form.reset();
  fields = [];
  await showPreset();
  $("submit-dialog").showModal();
}

function asTyped(value) {
  if (value === null) return "unset";
  if (Array.isArray(value)) return value.join(", ");
  if (typeof value === "number") return `${Number(value.toPrecision(6))}`;
  return typeof value === "object" ? "{name = value}" : `${value}`;
}

function field(setting, value = "") {
  const { key, help, choices } = setting;
  const id = `setting-${key}`;
  const options = [...choices, ...(setting.is_optional ? ["none"] : [])];
  const input = choices.length
    ? h(
        "select",
        { id },
        h("option", { value: "" }, `${asTyped(setting.default)} (preset)`),
        options.map((choice) => h("option", {}, `${choice}`)),
      )
    : h("input", { id, placeholder: asTyped(setting.default), autocomplete: "off", spellcheck: false });
  input.value = value;
  input.setAttribute("aria-describedby", `${id}-message ${id}-help`);
  const message = h("p", { id: `${id}-message`, role: "alert", hidden: true });
  const parts = help.split("`").map((text, i) => (i % 2 ? h("code", {}, text) : text));
  const label = h("label", { htmlFor: id }, key);
  const meaning = h("p", { id: `${id}-help`, className: "muted" }, parts);
  return {
    ...setting,
    input,
    message,
    row: h("div", { className: "setting" }, label, input, meaning, message),
  };
}

/** What was typed stays, and stays in sight. */
async function showPreset() {
  const { name, methods, all_methods } = presets.find(({ name }) => name === form.preset.value);
  const settings = await call(`v1/settings?${new URLSearchParams({ preset: name })}`);
  if (name !== form.preset.value) return;
  const choice = (value) =>
    h(
      "label",
      {},
      h("input", { type: "checkbox", name: "methods", value, checked: methods.includes(value) }),
      ` ${value}`,
    );
  $("methods").replaceChildren(...[...new Set([...methods, ...all_methods])].map(choice));
  const typed = new Map(fields.map(({ key, input }) => [key, input.value]));
  const place = ({ key }) => (USUAL.includes(key) ? USUAL.indexOf(key) : USUAL.length);
  fields = settings
    .filter(({ key }) => key !== "methods")
    .sort((a, b) => place(a) - place(b))
    .map((setting) => field(setting, typed.get(setting.key)));
  $("settings").replaceChildren(...fields.map(({ row }) => row));
  search.placeholder = `Search all ${fields.length} settings, or type epsilon=1 and Enter`;
  showMatches();
  await check();
}

/** The settings that the search finds, the best first. */
function matches() {
  const wanted = search.value.split("=")[0].trim().toLowerCase();
  const words = wanted.split(/\s+/);
  const rank = ({ key }) =>
    key === wanted ? 0 : key.endsWith(`.${wanted}`) ? 1 : key.includes(wanted) ? 2 : 3;
  return wanted
    ? fields
        .filter(({ key, help }) => words.every((word) => `${key} ${help}`.toLowerCase().includes(word)))
        .map((one) => ({ ...one, rank: rank(one) }))
        .sort((a, b) => a.rank - b.rank)
    : fields.filter(({ key }) => USUAL.includes(key));
}

function showMatches() {
  const found = matches();
  const rows = [...found, ...fields.filter(({ input }) => input.value)].map(({ row }) => row);
  $("settings").replaceChildren(...new Set(rows));
  $("no-setting").hidden = found.length > 0;
}

/** Moves a KEY=VALUE from the search box to its field. False if it is unclear which field is meant. */
function takeAssignment() {
  const [, value] = search.value.match(/=(.*)/) ?? [];
  if (value === undefined) return true;
  const [best, next] = matches();
  const isClear = best?.rank < 2 && best.rank !== next?.rank;
  if (isClear) best.input.value = value.trim();
  if (!isClear || best.input.value !== value.trim()) {
    say(
      $("submit-error"),
      `“${search.value}” is not set: choose its setting and value below, or clear the search.`,
    );
    return false;
  }
  search.value = "";
  showMatches();
  best.input.focus();
  return true;
}

function submission() {
  const assignments = fields
    .map((one) => ({ ...one, text: one.input.value.trim() }))
    .filter(({ text }) => text)
    .map(({ key, text, is_text }) => `${key}=${is_text ? JSON.stringify(text) : text}`);
  const methods = new FormData(form).getAll("methods");
  return { preset: form.preset.value, name: form.label.value, settings: { methods }, assignments };
}

/** Shows each fault beside its field, and returns whether there was none. */
async function check() {
  const [number, body] = [++checks, submission()];
  const hasMethods = body.settings.methods.length > 0;
  say($("methods-error"), !hasMethods && "Tick at least one method.");
  const { faults, unused } = await call(
    "v1/settings/check",
    "POST",
    hasMethods ? body : { ...body, settings: {} },
  );
  if (number === checks) {
    for (const { key, input, message } of fields) {
      const fault = faults.find((one) => one.key === key);
      input.ariaInvalid = Boolean(fault);
      say(
        message,
        fault?.detail ?? (unused.includes(key) && "It has no effect with these methods and settings."),
      );
    }
    say($("submit-error"), faults.find(({ key }) => key === null)?.detail);
  }
  return hasMethods && !faults.length;
}

async function start() {
  if (!takeAssignment()) return;
  if (!(await check()))
    return form.querySelector("[aria-invalid=true], #methods:has(+ :not([hidden])) input")?.focus();
  const every = form.every.value.trim();
  if (every) await call("v1/schedules", "POST", { ...submission(), every });
  location.hash = every ? SERVING_PAGE : (await call("v1/runs", "POST", submission())).id;
  $("submit-dialog").close();
}

async function showingRefusal(request) {
  try {
    await request();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    say($("submit-error"), error.message);
  }
}

search.addEventListener("input", showMatches);
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  if (!search.value.includes("=")) matches()[0]?.input.focus();
  else if (takeAssignment()) showingRefusal(check);
});
form.addEventListener("change", ({ target }) => {
  if (target !== search) showingRefusal(target === form.preset ? showPreset : check);
});
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  event.submitter.disabled = true;
  await showingRefusal(start);
  event.submitter.disabled = false;
});
