import { get, hasSettled, poll } from "../api.js";
import { LISTED_FLOWS, dropBursts, episodes } from "../bursts.js";
import { chart, recentWindow, seriesClass } from "../chart.js";
import { h } from "../dom.js";
import { dropCause } from "../event_table.js";
import { EventList, follow, hasLoaded } from "../feed.js";
import { count, duration, flowText, plural, protocol } from "../format.js";
import { nodeLink, nodeName, pathLinks, portName, queueHref, queueLink } from "../links.js";
import { memberTable } from "../path_set.js";
import { roceCard } from "../roce.js";
import { href, pick } from "../router.js";
import { ago, badge, bar, card, empty, figure, heading, incomplete, quiet, refusal, table, time, timeRange } from "../widgets.js";

const TUPLE = ["src_ip", "dst_ip", "protocol", "src_port", "dst_port"];
const SHOWN_ROWS = 50;
const ROCE_PORT = 4791;
const PATH_BADGES = { new: ["plain", "First seen"], change: ["info", "Rerouted"], expired: ["plain", "Ended"] };

/** One text for a 5-tuple, as a typed URL may name the protocol or spell an IPv6 address another way. */
function spelling(flow) {
  const address = (text) => (text.includes(":") && URL.canParse(`http://[${text}]`) ? new URL(`http://[${text}]`).host : text);
  const name = /^\d+$/.test(flow.protocol) ? protocol(Number(flow.protocol)) : flow.protocol.toLowerCase();
  return [address(flow.src_ip), address(flow.dst_ip), name, Number(flow.src_port), Number(flow.dst_port)].join(" ");
}

/** A waterfall: each bar begins where the one before it ends. */
function hops({ path, egress_ports, hop_latencies, hole_at }) {
  const before = (hop) => (hop_latencies ?? []).slice(0, hop).reduce((sum, latency) => sum + (latency ?? 0), 0);
  const whole = before(path.length) || 1;
  const row = (node_id, hop) => {
    const [port, latency] = [{ node_id, egress_port: egress_ports?.[hop] }, hop_latencies?.[hop]];
    return h("tr",
      h("td.faint", hop + 1),
      h("td", nodeLink(node_id)),
      h("td", h("a", { href: queueHref(port) }, portName(port))),
      h("td.grow", h("span.gauge", h("span", duration(latency)), bar((latency ?? 0) / whole, seriesClass(hop), before(hop) / whole))));
  };
  const rows = path.map(row);
  if (hole_at) rows.splice(hole_at, 0, h("tr", h("td.faint", "…"), h("td.faint", { colspan: 3 }, "One or more switches are missing here.")));
  return table(["Hop", "Node", "Leaves by", "Latency"], rows);
}

/** Only a loop's nodes are told apart by hop: a reroute moves the others to new hops without a new latency event. */
const revisited = (paths) => new Set(paths.flatMap((path) => path.filter((id, hop) => path.indexOf(id) < hop)));

/** A flow that has ended is known only from its events. */
function lastKnown(paths, hopLatencies) {
  const [last] = paths.items;
  if (!last) return undefined;
  const looped = revisited([last.path]);
  const latencyAt = (id, hop) => hopLatencies.items.find((event) => event.node_id === id && (!looped.has(id) || event.hop === hop))?.value;
  return { ...last, hop_latencies: last.path.map((id, hop) => latencyAt(id, hop) ?? null) };
}

function latencyCharts({ paths, hopLatencies, latencies }, path, span, endedAt) {
  const looped = revisited([path, ...paths.items.map((event) => event.path)]);
  const keyOf = ({ node_id, hop }) => (looped.has(node_id) ? `${node_id} ${hop}` : `${node_id}`);
  const byVisit = Map.groupBy(hopLatencies.items, keyOf);
  const current = path.map((node_id, hop) => keyOf({ node_id, hop }));
  const all = [...byVisit.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
  const series = [...new Set([...current, ...all])].filter((key) => byVisit.has(key)).map((key) => {
    const events = byVisit.get(key);
    const [{ node_id, hop }] = events;
    return { label: `${nodeName(node_id)}${looped.has(node_id) ? `, hop ${hop + 1}` : ""}`, events, until: current.includes(key) ? endedAt : 0 };
  });
  const shared = { ...recentWindow(span, hopLatencies.items), format: duration };
  const whole = [{ label: "All hops", events: latencies.items, until: endedAt }];
  const nothing = quiet("No latency was reported in this time.");
  return h("div.columns.even",
    card("Latency by hop over time", null, series.length ? chart({ ...shared, name: "Latency by hop", series }) : nothing),
    card("Latency of the whole path", null, latencies.items.length ? chart({ ...shared, name: "Path latency", series: whole }) : nothing));
}

function pathHistory({ items }) {
  const row = (event) =>
    h("tr", { key: event.id }, h("td", time(event)), h("td", badge(...(event.reason === "change" && event.path_set ? ["plain", "Spread"] : PATH_BADGES[event.reason]))), h("td.grow", pathLinks(event)));
  return items.length ? table(["Time", "Event", "Path"], items.slice(0, SHOWN_ROWS).map(row)) : quiet("The journal holds no change of path.");
}

function troubles({ congestion, drops }) {
  const all = [
    ...episodes(congestion.items).map(({ first, latest }) =>
      [first, badge("bad", "Congestion"), queueLink(latest, { episode: latest.id }), `peak ${count(latest.peak)}`]),
    ...dropBursts(drops).map(({ first, events }) =>
      [first, badge("warn", "Drops"), queueLink(first), `${plural(events.length, "packet")}: ${dropCause(first)}`]),
  ];
  const row = ([first, ...cells]) => h("tr", { key: first.id }, [time(first), ...cells].map((cell) => h("td", cell)));
  const rows = all.sort(([a], [b]) => b.at - a.at).slice(0, SHOWN_ROWS).map(row);
  const caveat = `An episode lists only its first ${LISTED_FLOWS} flows, so this flow may have been in congestion that is not shown.`;
  if (!rows.length) return quiet(`No congestion lists this flow, and no drop was reported. ${caveat}`);
  return [table(["Time", "Event", "Where", "Detail"], rows), h("div.plot", h("p.footnote", caveat))];
}

export function flow(parameters, signal) {
  if (!TUPLE.every((field) => field in parameters)) return incomplete("Flow", `The address of a flow needs ${TUPLE.join(", ")}.`);
  const filter = pick(parameters, [...TUPLE, "qp"]);
  const identity = pick(parameters, [...TUPLE, "vlan", "vni", "qp"]);
  const title = flowText(identity).replace(/^proto(?=\D)/, "");
  // An address that names no queue pair stands for all those of its 5-tuple.
  const isSameTuple = (other) => spelling(other) === spelling(identity) && (!("qp" in identity) || (other.qp ?? 0) === Number(identity.qp));
  // The API does not filter by tenant, and tenants may share a 5-tuple.
  const isSameTenant = (other) => ["vlan", "vni"].every((field) => String(other[field]) === String(identity[field]));
  const isOurs = (event) => isSameTenant(event.flow);
  const listsUs = ({ flows }) => flows.some((other) => isSameTuple(other) && isSameTenant(other));
  const { since, span, picker } = timeRange("flow", parameters);
  const lists = {
    paths: new EventList({ type: "flow_path", reason: "new,change,expired" }, SHOWN_ROWS, isOurs),
    hopLatencies: new EventList({ type: "hop_latency", since }, 4000, isOurs),
    latencies: new EventList({ type: "flow_latency", since }, 2000, isOurs),
    congestion: new EventList({ type: "congestion" }, SHOWN_ROWS, listsUs),
    drops: new EventList({ type: "drop" }, 1000, isOurs),
    roce: new EventList({ type: "roce" }, SHOWN_ROWS, isOurs),
  };
  const feed = follow(filter, Object.values(lists), signal);
  const live = poll(1000, signal, async () => {
    const { items } = await get("flows", { ...filter, limit: 1000 }, signal);
    return items.find((summary) => isSameTenant(summary.flow)) ?? null;
  });
  // Events name only the set, whose members are in events of its own.
  const pastSet = poll(3000, signal, async () => {
    const [last] = lists.paths.items;
    if (live.value || !last?.path_set) return null;
    const { items } = await get("events", { type: "path_set", node: last.path[0], limit: 1000 }, signal);
    return items.find((event) => event.path_set === last.path_set) ?? null;
  });

  function body() {
    const summary = live.value ?? lastKnown(lists.paths, lists.hopLatencies);
    if (!summary && !lists.drops.items.length && !lists.congestion.items.length) {
      return h("section.card", empty("This flow is not live, and the journal holds nothing of it."));
    }
    const endedAt = live.value ? undefined : (lists.paths.items[0]?.at ?? 0);
    const reroutes = lists.paths.items.filter(({ reason, path_set }) => reason === "change" && !path_set).length;
    const set = live.value ?? pastSet.value;
    const atLeast = (list, number) => `${count(number)}${list.older && number ? "+" : ""}`;
    return [
      h("div.figures",
        figure("State", live.value ? "Live" : "Not live", live.value ? ["first seen ", ago(summary.first_seen)] : summary && ["last event ", ago(summary.time)]),
        figure("Latency", duration(live.value?.latency ?? lists.latencies.items[0]?.value), summary && `over ${plural(summary.path.length, "hop")}`),
        figure("Path changes", atLeast(lists.paths, reroutes), "in the journal"),
        figure("Packets dropped", atLeast(lists.drops, lists.drops.items.length), "in the journal")),
      Number(identity.dst_port) === ROCE_PORT && roceCard(lists.roce.items.slice(0, SHOWN_ROWS)),
      set?.members && card(`Spread over ${plural(set.members.length, "path")}`, "shares of all flows in the set", memberTable(set)),
      summary && card(summary.path_set ? "One packet's path" : live.value ? "Latency by hop now" : "Last known path", live.value && ["reported ", ago(summary.updated)], hops(summary)),
      latencyCharts(lists, summary?.path ?? [], span, endedAt),
      h("div.columns.even", card("Path history", null, pathHistory(lists.paths)), card("Congestion and drops", null, troubles(lists))),
    ];
  }

  const render = () => [
    heading(title, "Flow", picker, h("a.button", { href: href("why", filter) }, "Why"), h("a.button", { href: href("packets", identity) }, "Packets"), h("a.button", { href: href("events", { type: "all", ...filter }) }, "Events")),
    refusal(feed) || refusal(live) || body(),
  ];
  return { title, isReady: () => hasLoaded(feed) && hasSettled(live), render };
}
