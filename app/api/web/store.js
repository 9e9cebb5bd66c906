// What every view shares: the connection, names, thresholds, and each collector's ledger with its recent past.

import { get, hasToken, sleep, untilVisible } from "./api.js";
import { redraw } from "./dom.js";
import { parseTime } from "./format.js";

const KEPT_LEDGERS = 120;
const RATE_WINDOW_MS = 5000;
const PATIENCE_MS = 5000;
/** The inventory can be reloaded at any time. Its ports may be very many. */
const NAMES_MS = { nodes: 30_000, ports: 300_000 };

/** `ledgers` are oldest first, each with its `time`. `problem` says why it gives no answer. */
const process = (name) => ({ name, status: null, ledger: null, ledgers: [], problem: null });

export const store = {
  /** "connecting", "live", "lost" or "locked". */
  connection: "connecting",
  wasTokenRefused: false,
  /** The process that serves this page. */
  own: process(),
  get status() { return this.own.status; },
  collectors: [],
  /** The periods of incomplete telemetry in the chosen range, each `from` and `to` a time. */
  gaps: [],
  thresholds: null,
  glossary: null,
  /** Of a file that is shown, the time of its first event. */
  fileStart: null,
  nodeNames: new Map(),
  nodeLabels: new Map(),
  portNames: new Map(),
};

let clockOffset = 0;

/** By the appliance's clock, which the browser's need not agree with. */
export const now = () => Date.now() + clockOffset;
/** Charts and ages stand still while nothing is heard, or they would show old values as current. */
export const lastHeard = () => store.own.ledgers.at(-1).time;
/** The stage that holds the flows and counts the events. */
export const detector = (ledger) => ledger.collector ?? ledger.baseline;
export const isCollector = (status = store.status) => !["reporter", "translator"].includes(status.command);
export const answering = () => store.collectors.filter(({ problem, ledger }) => !problem && ledger);

/** By its ID or its name. */
export function findNode(text) {
  return /^\d+$/.test(text) ? Number(text) : [...store.nodeNames].find(([, name]) => name.toLowerCase() === text.toLowerCase())?.[0];
}

const loaded = { nodes: { time: -Infinity }, ports: { time: -Infinity } };

async function loadNames(list) {
  if (performance.now() - loaded[list].time < NAMES_MS[list]) return;
  loaded[list].time = performance.now();
  const { [list]: entries } = await get("names", { include: list, unnamed: list === "nodes" || null }).catch(() => ({}));
  // The pages do without them meanwhile.
  if (!entries) return void (loaded[list].time = -Infinity);
  const named = (keyOf) => new Map(entries.filter(({ name }) => name).map((entry) => [keyOf(entry), entry.name]));
  if (list === "ports") store.portNames = named((port) => `${port.node_id}:${port.egress_port}`);
  else Object.assign(store, { nodeNames: named((node) => node.node_id), nodeLabels: new Map(entries.map((node) => [node.node_id, node.labels ?? {}])) });
}

async function loadConstants(status) {
  loaded.nodes.time = loaded.ports.time = -Infinity;
  const [glossary, { items }, storage] = await Promise.all([get("glossary"), get("console/collectors"), status.command === "open" && get("storage"), loadNames("nodes")]);
  store.own.name = items.find(({ is_own }) => is_own)?.name;
  const collectors = items.length ? items.map(({ name, is_own }) => (is_own ? store.own : process(name))) : [store.own];
  Object.assign(store, { glossary, collectors, fileStart: storage.kinds?.map(({ oldest }) => oldest).filter(Boolean).sort()[0] });
}

function record(source, status, ledger) {
  // Only the totals are kept of the past: there may be thousands of senders.
  const earlier = status.started === source.status?.started ? source.ledgers.slice(1 - KEPT_LEDGERS) : [];
  Object.assign(source, { status, ledger, ledgers: [...earlier, { ...ledger, senders: null, time: parseTime(status.time) }] });
}

/** Nothing waits for it, since a collector may hang. */
async function refreshOther(other, reopen) {
  if (other.isAsked) return;
  other.isAsked = true;
  try {
    const ask = (route) => get(route, { collector: other.name });
    record(other, await ask("status"), await ask("ledger"));
    const wasSilent = other.problem;
    other.problem = null;
    if (wasSilent) reopen();
  } catch (error) {
    if (error.status) other.problem = error.message;
  }
  other.isAsked = false;
}

/** `reopen` is called when what the view has loaded is out of date. */
export async function refresh(reopen) {
  const wasLocked = store.connection === "locked";
  const hadToken = hasToken();
  try {
    const ask = (route) => get(route, {}, undefined, PATIENCE_MS);
    const status = await ask("status");
    clockOffset = parseTime(status.time) - Date.now();
    const isNewProcess = status.started !== store.status?.started;
    const [ledger, thresholds] = await Promise.all([ask("ledger"), isCollector(status) && ask("thresholds"), isNewProcess && loadConstants(status)]);
    record(store.own, status, ledger);
    Object.assign(store, { thresholds, connection: "live" });
    if (isNewProcess || wasLocked) reopen();
    store.collectors.filter((other) => other !== store.own).forEach((other) => refreshOther(other, reopen));
    Object.keys(loaded).forEach(loadNames);
  } catch (error) {
    store.connection = error.status === 401 ? "locked" : "lost";
    store.refusal = error.status === 403 ? error.message : null;
    store.wasTokenRefused = error.status === 401 && hadToken;
  }
  redraw();
}

export async function keepFresh(reopen) {
  for (;;) {
    if (store.connection !== "locked") await refresh(reopen);
    await sleep(1000);
    await untilVisible();
  }
}

function rateBetween(earlier, later, read) {
  const gain = (read(later) ?? 0) - (read(earlier) ?? 0);
  return later.time > earlier.time ? Math.max(0, gain * 1000) / (later.time - earlier.time) : undefined;
}

/** A second's worth of the count that `read` takes from a ledger. Unknown until there are two ledgers. */
export function rateOf({ ledgers }, read) {
  const latest = ledgers.at(-1);
  const oldestInWindow = ledgers.findIndex(({ time }) => latest.time - time <= RATE_WINDOW_MS);
  // When answers come slowly, the window holds only the latest.
  return rateBetween(ledgers[Math.min(oldestInWindow, ledgers.length - 2)] ?? latest, latest, read);
}

export const pastRates = ({ ledgers }, read) => ledgers.slice(1).map((ledger, at) => rateBetween(ledgers[at], ledger, read) ?? 0);
export const total = (tally) => Object.values(tally ?? {}).reduce((sum, count) => sum + count, 0);
