// The dialog that starts a run.

import { call } from "./api.js";
import { $, h, say } from "./dom.js";

const form = $("submit-form");
let presets = [];

export async function openSubmitDialog() {
  if (!presets.length) {
    presets = await call("v1/presets");
    form.preset.append(...presets.map(({ name }) => h("option", {}, name)));
    showMethods();
  }
  say($("submit-error"), "");
  $("submit-dialog").showModal();
}

function showMethods() {
  const { methods, all_methods } = presets.find(({ name }) => name === form.preset.value);
  const choice = (value) =>
    h(
      "label",
      {},
      h("input", { type: "checkbox", name: "methods", value, checked: methods.includes(value) }),
      ` ${value}`,
    );
  $("methods").replaceChildren(...[...new Set([...methods, ...all_methods])].map(choice));
}

function submission() {
  const fields = new FormData(form);
  const numbers = ["rounds", "deadline_s", "seed"]
    .filter((key) => fields.get(key))
    .map((key) => [key, Number(fields.get(key))]);
  const more = JSON.parse(fields.get("more").trim() || "{}");
  if (more?.constructor !== Object) throw new SyntaxError("they must be one object, in braces");
  const settings = { methods: fields.getAll("methods"), ...Object.fromEntries(numbers), ...more };
  return { preset: fields.get("preset"), name: fields.get("label"), settings };
}

form.preset.addEventListener("change", showMethods);
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  form.inert = true;
  try {
    const run = await call("v1/runs", "POST", submission());
    $("submit-dialog").close();
    location.hash = run.id;
  } catch (error) {
    say(
      $("submit-error"),
      error instanceof SyntaxError
        ? `The other settings are not valid JSON: ${error.message}`
        : error.message,
    );
  }
  form.inert = false;
});
