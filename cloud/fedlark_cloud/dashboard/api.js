// The REST API and its event stream, with the browser's session.

import { $, say } from "./dom.js";

const SILENCE_MS = 8000;
const RETRY_MS = 1000;

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function call(path, method = "GET", body = undefined) {
  const headers = { "X-Fedlark": "dashboard", "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, "A request did not reach the cloud.");
  });
  if (response.status === 401) location.reload(); // to the sign-in page
  if (!response.ok) {
    const error = await response.json().catch(() => null); // A proxy's error page is not JSON.
    throw new Refusal(response.status, error?.detail ?? `The answer was HTTP ${response.status}.`);
  }
  return response.status === 204 ? null : response.json();
}

/** Does what the user asked for. If that is refused, the reason stays until they dismiss it or try again. */
export async function attempt(what, request) {
  $("failure").hidden = true;
  try {
    await request();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    say($("failure-text"), `Could not ${what}: ${error.message}`);
    $("failure").hidden = false;
  }
}

/** Every item of a paged list, from `offset` on. */
export async function all(path, filters = {}, offset = 0) {
  let items = [];
  while (offset !== null) {
    const page = await call(`${path}?${new URLSearchParams({ ...filters, offset, limit: 10000 })}`);
    items = items.concat(page.items);
    offset = page.next_offset;
  }
  return items;
}

export const runPath = (id) => `v1/runs/${encodeURIComponent(id)}`;

/** Null until one of the run's methods has finished. */
export async function resultOf(run) {
  try {
    if (!run.finished_methods.length) return null;
    const result = await call(`${runPath(run.id)}/result`);
    return { ...result, tables: await call(`${runPath(run.id)}/tables`) };
  } catch (error) {
    if (error.status === 409) return null;
    throw error;
  }
}

/** Keeps one stream open. The cloud speaks every two seconds, so silence means that the link is lost. */
export function listen(handlers, onConnection) {
  const source = new EventSource("v1/events");
  let watchdog = setTimeout(lose, SILENCE_MS);

  function lose() {
    clearTimeout(watchdog);
    source.close();
    onConnection(false);
    call("v1/agents?limit=1").catch(() => {}); // A stream cannot tell that the session has ended; this can.
    setTimeout(() => listen(handlers, onConnection), RETRY_MS);
  }

  source.onopen = () => onConnection(true);
  source.onerror = lose;
  for (const [kind, handle] of Object.entries(handlers)) {
    source.addEventListener(kind, (event) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(lose, SILENCE_MS);
      handle(JSON.parse(event.data));
    });
  }
}
