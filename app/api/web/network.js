// The nodes, links and queues of all collectors, live or in a past range.

import { askEach } from "./collectors.js";
import { portKey, queueKey } from "./links.js";
import { depthLevel } from "./widgets.js";

/** The later are worse. */
export const LEVELS = ["idle", "unknown", "clear", "shallow", "building", "congested"];

const LINKS_PER_MS = 5;
const FIELDS = {
  nodes: ["node_id", "edge", "flows"],
  links: ["node_id", "egress_port", "next_node_id", "flows", "utilization"],
  queues: ["node_id", "egress_port", "queue_id", "depth", "peak", "drops", "congested_since", "levels"],
};

/** Each collector has some of a link's flows. One has a queue's depth, and perhaps another its statistics. */
function joined(answers, list, keyOf) {
  const all = new Map();
  for (const row of answers.flatMap((answer) => answer[list])) {
    const item = {};
    FIELDS[list].forEach((field, at) => (row[at] ?? null) !== null && (item[field] = row[at]));
    const other = all.get(keyOf(item)) ?? item;
    for (const field of other === item ? [] : Object.keys(item)) {
      other[field] = field === "flows" ? other.flows + item.flows : other[field] > item[field] ? other[field] : item[field];
    }
    all.set(keyOf(item), other);
  }
  return [...all.values()];
}

/** The links, each with its port's fullest queue, and a link for each queue that no known path crosses. */
function withQueues(links, queues) {
  const byPort = Map.groupBy(queues, portKey);
  const onPaths = new Set(links.map(portKey));
  const others = [...byPort].filter(([key]) => !onPaths.has(key)).map(([, [{ node_id, egress_port }]]) => ({ node_id, egress_port }));
  return [...links, ...others].map((link) => {
    const own = byPort.get(portKey(link)) ?? [];
    const queue = own.reduce((most, other) => ((other.peak ?? -1) > (most.peak ?? -1) ? other : most), own[0]);
    const level = own.some((one) => one.congested_since) ? "congested" : depthLevel(queue?.peak, queue);
    const isAlarming = level === "building" || level === "congested";
    return Object.assign(link, { queues: own, queue, level: link.flows === 0 && !isAlarming ? "idle" : level });
  });
}

async function load(range, node, signal) {
  const answers = await askEach("console/map", { ...(!range.isLive && range.query), node }, signal);
  const queues = joined(answers, "queues", queueKey);
  return {
    nodes: joined(answers, "nodes", (item) => item.node_id),
    links: withQueues(joined(answers, "links", (link) => `${portKey(link)} ${link.next_node_id}`), queues),
    queues,
    isLive: range.isLive,
    /** What a peak covers. */
    window: range.isLive ? `the last ${(answers[0]?.peak_window ?? 1e10) / 1e9} s` : "this range",
    truncated: answers.some(({ truncated }) => truncated),
    isPartial: answers.some(({ is_partial }) => is_partial),
  };
}

/** Unknown where the links are, as with sFlow. */
export const flowsOn = (links) => links.reduce((sum, { flows }) => (flows === undefined ? sum : (sum ?? 0) + flows), undefined);

let last = {};

/** With `node`, only its ports. It starts from what the previous view knew of the same, so that the map does not blink. */
export function watchNetwork(range, signal, { node, period = 1000 } = {}) {
  const key = `${node} ${range.isLive || JSON.stringify(range.query)}`;
  const fresh = async () => (last = { key, network: await load(range, node, signal) }).network;
  // A large network takes the browser a while to arrange.
  const pace = () => Math.max(period, (last.network?.links.length ?? 0) / LINKS_PER_MS);
  return range.poll(pace, signal, fresh, last.key === key ? last.network : undefined);
}
