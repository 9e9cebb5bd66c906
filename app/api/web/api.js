// Requests to the appliance, with the token if there is one.

import { redraw } from "./dom.js";
import { queryString } from "./router.js";

const TOKEN_KEY = "hopscope-token";
const PATIENCE_MS = 30_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function remembered() {
  try {
    return sessionStorage.getItem(TOKEN_KEY);
  } catch {
    return null;
  }
}

let token = remembered();
export const hasToken = () => token !== null;

export function setToken(text) {
  // Anything else cannot go into a header, and the appliance has no such token.
  token = text.trim().replace(/[^!-~]/g, "?");
  try {
    sessionStorage.setItem(TOKEN_KEY, token);
  } catch {
    // With storage turned off, the token lasts until the page is reloaded.
  }
}

/** Takes `#token=...` out of the address, so that it is not shared along with the view. */
export function takeTokenFromFragment() {
  const given = location.hash.match(/^#token=(.+)/)?.[1];
  if (!given) return;
  setToken(given.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16))));
  history.replaceState(null, "", location.pathname + location.search);
}

async function accepted(response) {
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  return response;
}

export async function get(route, parameters = {}, signal = undefined, patience = PATIENCE_MS) {
  signal?.throwIfAborted();
  // Not `AbortSignal.any`, which would tie every request of the day to the view's signal.
  const request = new AbortController();
  const abort = () => request.abort();
  const timer = setTimeout(abort, patience);
  signal?.addEventListener("abort", abort);
  try {
    const headers = hasToken() ? { Authorization: `Bearer ${token}` } : {};
    const options = { headers, signal: request.signal, cache: "no-store" };
    const response = await fetch(`api/v1/${route}${queryString(parameters)}`, options);
    return await (await accepted(response)).json();
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

async function call(route, parameters, options) {
  const headers = { ...options.headers, ...(hasToken() && { Authorization: `Bearer ${token}` }) };
  return accepted(await fetch(`api/v1/${route}${queryString(parameters)}`, { ...options, headers }));
}

export function send(method, route, parameters, body = undefined) {
  return call(route, parameters, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

export function save(blob, name) {
  const file = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href: file, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(file), PATIENCE_MS);
}

/** A plain link could not send the token. */
export async function download(route, parameters, name) {
  save(await (await call(route, parameters, {})).blob(), name);
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A hidden tab asks for nothing, since all tabs share the browser's six connections. */
export async function untilVisible() {
  while (document.hidden) await sleep(200);
}

/** Repeats `load` until the signal. `period` may be a function. A bad request is not repeated; after other failures the old value stands. */
export function poll(period, signal, load, value = undefined) {
  const result = { value, error: null };
  (async () => {
    while (!signal.aborted && result.error?.status !== 400) {
      const began = performance.now();
      try {
        result.value = await load();
        result.error = null;
      } catch (error) {
        result.error = error;
      }
      redraw();
      // A costly question is asked less often.
      await sleep(Math.max(result.error ? 1000 : (period.call?.() ?? period), 5 * Math.min(performance.now() - began, 2000)));
      await untilVisible();
    }
  })();
  return result;
}

export const hasSettled = (result) => result.value !== undefined || result.error !== null;
