// Runs that repeat by themselves.

import { all, attempt, call } from "./api.js";
import { $, column, fill, h, runName, table, when } from "./dom.js";
import { prose } from "./results.js";

const UNITS = [
  [86_400, "d"],
  [3600, "h"],
  [60, "min"],
];

function interval({ every_s: everyS }) {
  const [size, unit] = UNITS.find(([size]) => everyS % size === 0) ?? [1, "s"];
  return `${everyS / size} ${unit}`;
}

function stopButton(schedule) {
  const name = `the schedule “${runName(schedule)}” (${schedule.id})`;
  const stop = () => call(`v1/schedules/${encodeURIComponent(schedule.id)}`, "DELETE").then(loadSchedules);
  const onclick = () => confirm(`Stop ${name}? Its runs stay.`) && attempt(`stop ${name}`, stop);
  return h("button", { className: "small", onclick }, "Stop");
}

export async function loadSchedules() {
  const schedules = await all("v1/schedules");
  const columns = [
    column("name", (one) => prose(runName(one)), true),
    column("methods", ({ config }) => prose(config.methods.join(", ")), true),
    column("every", interval),
    column("next", ({ next_at }) => when(next_at)),
    column("latest run", ({ runs }) =>
      runs.length ? h("a", { href: `#${runs.at(-1)}` }, runs.at(-1)) : null,
    ),
    column("runs kept", ({ runs, keep }) => `${runs.length} of ${keep}`),
    column("", stopButton),
  ];
  const none = h("p", { className: "muted" }, "None. To make one, fill in “Repeat every” under New run.");
  fill($("schedules"), schedules.length ? table(columns, schedules) : none);
}
