import { get, hasSettled, poll } from "../api.js";
import { dropBursts, episodes } from "../bursts.js";
import { chart, recentWindow, seriesClass } from "../chart.js";
import { h } from "../dom.js";
import { dropCause } from "../event_table.js";
import { EventList, follow, hasLoaded } from "../feed.js";
import { count, duration, flowText, plural } from "../format.js";
import { nodeLink, nodeName, pathLinks, portName, queueHref, queueLink } from "../links.js";
import { href, pick } from "../router.js";
import { ago, badge, bar, card, empty, figure, heading, incomplete, quiet, refusal, table, time, timeRange } from "../widgets.js";

const TUPLE = ["src_ip", "dst_ip", "protocol", "src_port", "dst_port"];
const SHOWN_ROWS = 50;
const PATH_BADGES = { new: ["plain", "First seen"], change: ["info", "Rerouted"], expired: ["plain", "Ended"] };

/** A waterfall: each bar begins where the one before it ends. */
function hops({ path, egress_ports, hop_latencies }) {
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
  return table(["Hop", "Node", "Leaves by", "Latency"], path.map(row));
}

/** A flow that has ended is known only from its events. */
function lastKnown(paths, hopLatencies) {
  const [last] = paths.items;
  const latencyAt = (id) => hopLatencies.items.find(({ node_id }) => node_id === id)?.value;
  return last && { ...last, hop_latencies: last.path.map((id) => latencyAt(id) ?? null) };
}

function latencyCharts({ hopLatencies, latencies }, path, span, endedAt) {
  const byNode = Map.groupBy(hopLatencies.items, ({ node_id }) => node_id);
  const nodes = [...new Set([...path, ...[...byNode.keys()].sort((a, b) => a - b)])].filter((id) => byNode.has(id));
  const series = nodes.map((id) => ({ label: nodeName(id), events: byNode.get(id), until: path.includes(id) ? endedAt : 0 }));
  const shared = { ...recentWindow(span, hopLatencies.items), format: duration };
  const whole = [{ label: "All hops", events: latencies.items, until: endedAt }];
  const nothing = quiet("No latency was reported in this time.");
  return h("div.columns.even",
    card("Latency by hop over time", null, series.length ? chart({ ...shared, name: "Latency by hop", series }) : nothing),
    card("Latency of the whole path", null, latencies.items.length ? chart({ ...shared, name: "Path latency", series: whole }) : nothing));
}

function pathHistory({ items }) {
  const row = (event) =>
    h("tr", { key: event.id }, h("td", time(event)), h("td", badge(...PATH_BADGES[event.reason])), h("td.grow", pathLinks(event.path, event.previous_path)));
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
  return rows.length ? table(["Time", "Event", "Where", "Detail"], rows) : quiet("The flow was not seen in congestion, and no drop was reported.");
}

export function flow(parameters, signal) {
  if (!TUPLE.every((field) => field in parameters)) return incomplete("Flow", `The address of a flow needs ${TUPLE.join(", ")}.`);
  const filter = pick(parameters, TUPLE);
  const identity = pick(parameters, [...TUPLE, "vlan", "vni"]);
  const title = flowText(identity).replace(/^proto(?=\D)/, "");
  // The API filters by 5-tuple alone, which tenants may share.
  const isSameTenant = (other) => ["vlan", "vni"].every((field) => String(other[field]) === String(identity[field]));
  const isOurs = (event) => !event.flow || isSameTenant(event.flow);
  const { since, span, picker } = timeRange("flow", parameters);
  const lists = {
    paths: new EventList({ type: "flow_path", reason: "new,change,expired" }, SHOWN_ROWS, isOurs),
    hopLatencies: new EventList({ type: "hop_latency", since }, 4000, isOurs),
    latencies: new EventList({ type: "flow_latency", since }, 2000, isOurs),
    congestion: new EventList({ type: "congestion" }, SHOWN_ROWS),
    drops: new EventList({ type: "drop" }, 1000, isOurs),
  };
  const feed = follow(filter, Object.values(lists), signal);
  const live = poll(1000, signal, async () => {
    const { items } = await get("flows", { ...filter, limit: 1000 }, signal);
    return items.find((summary) => isSameTenant(summary.flow)) ?? null;
  });

  function body() {
    const summary = live.value ?? lastKnown(lists.paths, lists.hopLatencies);
    if (!summary && !lists.drops.items.length && !lists.congestion.items.length) {
      return h("section.card", empty("This flow is not live, and the journal holds nothing of it."));
    }
    const endedAt = live.value ? undefined : (lists.paths.items[0]?.at ?? 0);
    const reroutes = lists.paths.items.filter(({ reason }) => reason === "change").length;
    const atLeast = (list, number) => `${count(number)}${list.older && number ? "+" : ""}`;
    return [
      h("div.figures",
        figure("State", live.value ? "Live" : "Not live", live.value ? ["first seen ", ago(summary.first_seen)] : summary && ["last event ", ago(summary.time)]),
        figure("Latency", duration(live.value?.latency ?? lists.latencies.items[0]?.value), summary && `over ${plural(summary.path.length, "hop")}`),
        figure("Path changes", atLeast(lists.paths, reroutes), "in the journal"),
        figure("Packets dropped", atLeast(lists.drops, lists.drops.items.length), "in the journal")),
      summary && card(live.value ? "Latency by hop now" : "Last known path", live.value && ["reported ", ago(summary.updated)], hops(summary)),
      latencyCharts(lists, summary?.path ?? [], span, endedAt),
      h("div.columns.even", card("Path history", null, pathHistory(lists.paths)), card("Congestion and drops", null, troubles(lists))),
    ];
  }

  const render = () => [
    heading(title, "Flow", picker, h("a.button", { href: href("events", { type: "all", ...filter }) }, "Events")),
    refusal(feed) || refusal(live) || body(),
  ];
  return { title, isReady: () => hasLoaded(feed) && hasSettled(live), render };
}
