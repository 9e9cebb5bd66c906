// What every view shares: the connection, names, thresholds, and the ledger with its recent past.

import { get, hasToken, poll, sleep, untilVisible } from "./api.js";
import { redraw } from "./dom.js";
import { parseTime } from "./format.js";

const KEPT_LEDGERS = 120;
const KEPT_GAPS = 200;
const RATE_WINDOW_MS = 5000;
const PATIENCE_MS = 5000;

export const store = {
  /** "connecting", "live", "lost" or "locked". */
  connection: "connecting",
  wasTokenRefused: false,
  status: null,
  ledger: null,
  /** Oldest first, each with its `time`. */
  ledgers: [],
  /** The periods of incomplete telemetry, latest first, each `from` and `to` a time. */
  gaps: [],
  thresholds: null,
  glossary: null,
  nodeNames: new Map(),
  portNames: new Map(),
};

let clockOffset = 0;

/** By the appliance's clock, which the browser's need not agree with. */
export const now = () => Date.now() + clockOffset;
/** Charts and ages stand still while nothing is heard, or they would show old values as current. */
export const lastHeard = () => store.ledgers.at(-1).time;
/** The stage that holds the flows and counts the events. */
export const detector = (ledger = store.ledger) => ledger.collector ?? ledger.baseline;
export const isCollector = (status = store.status) => !["reporter", "translator"].includes(status.command);

async function loadConstants() {
  const [names, glossary] = await Promise.all([get("names"), get("glossary")]);
  store.nodeNames = new Map(names.nodes.map((node) => [node.node_id, node.name]));
  store.portNames = new Map(names.ports.map((port) => [`${port.node_id}:${port.egress_port}`, port.name]));
  Object.assign(store, { glossary, ledgers: [] });
}

async function loadGaps(status) {
  const { items } = isCollector(status) ? await get("gaps", { limit: KEPT_GAPS }, undefined, PATIENCE_MS) : { items: [] };
  return items.map((gap) => ({ ...gap, from: parseTime(gap.start), to: parseTime(gap.end) }));
}

export async function refresh(onNewProcess) {
  const wasLocked = store.connection === "locked";
  const hadToken = hasToken();
  try {
    const status = await get("status", {}, undefined, PATIENCE_MS);
    const time = parseTime(status.time);
    clockOffset = time - Date.now();
    const ledger = await get("ledger", {}, undefined, PATIENCE_MS);
    const thresholds = isCollector(status) ? await get("thresholds", {}, undefined, PATIENCE_MS) : null;
    const gaps = await loadGaps(status);
    const isNewProcess = status.started !== store.status?.started;
    if (isNewProcess) await loadConstants();
    // Only the totals are kept of the past: there may be thousands of senders.
    store.ledgers = [...store.ledgers.slice(1 - KEPT_LEDGERS), { ...ledger, senders: null, time }];
    Object.assign(store, { status, ledger, thresholds, gaps, connection: "live" });
    if (isNewProcess || wasLocked) onNewProcess();
  } catch (error) {
    store.connection = error.status === 401 ? "locked" : "lost";
    store.refusal = error.status === 403 ? error.message : null;
    store.wasTokenRefused = error.status === 401 && hadToken;
  }
  redraw();
}

export async function keepFresh(onNewProcess) {
  for (;;) {
    if (store.connection !== "locked") await refresh(onNewProcess);
    await sleep(1000);
    await untilVisible();
  }
}

function rateBetween(earlier, later, read) {
  const gain = (read(later) ?? 0) - (read(earlier) ?? 0);
  return later.time > earlier.time ? Math.max(0, gain * 1000) / (later.time - earlier.time) : undefined;
}

/** A second's worth of the count that `read` takes from a ledger. Unknown until there are two ledgers. */
export function rateOf(read) {
  const latest = store.ledgers.at(-1);
  const oldestInWindow = store.ledgers.findIndex(({ time }) => latest.time - time <= RATE_WINDOW_MS);
  // When answers come slowly, the window holds only the latest.
  return rateBetween(store.ledgers[Math.min(oldestInWindow, store.ledgers.length - 2)] ?? latest, latest, read);
}

export const pastRates = (read) => store.ledgers.slice(1).map((ledger, at) => rateBetween(store.ledgers[at], ledger, read) ?? 0);
export const total = (tally) => Object.values(tally ?? {}).reduce((sum, count) => sum + count, 0);

let lastTopology;

/** Starts from what the previous view knew, so that the map does not blink. */
export function watchTopology(signal) {
  return poll(1000, signal, async () => (lastTopology = await get("topology", {}, signal)), lastTopology);
}
