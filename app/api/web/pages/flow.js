import { hasSettled } from "../api.js";
import { chart, seriesClass } from "../chart.js";
import { askBest } from "../collectors.js";
import * as column from "../columns.js";
import { h } from "../dom.js";
import { count, dayAndClock, duration, flowText, moment, parseTime, plural } from "../format.js";
import { watchIncidents } from "../incident_list.js";
import { nodeName, portName, queueHref } from "../links.js";
import { list } from "../list.js";
import { mapCard } from "../map.js";
import { overlayOf } from "../map_parts.js";
import { watchNetwork } from "../network.js";
import { memberTable } from "../path_set.js";
import { roceCard } from "../roce.js";
import { pick } from "../router.js";
import { store } from "../store.js";
import { badge, bar, button, card, empty, figure, heading, incomplete, quiet, refusal } from "../widgets.js";

const TUPLE = ["src_ip", "dst_ip", "protocol", "src_port", "dst_port"];
const ROCE_PORT = 4791;
const PATH_EVENTS = { new: "First seen", change: "Rerouted", refresh: "On this path", expired: "Ended" };

const pathEvent = ({ reason, path_set, switches }) => (reason === "change" && (switches ? "Another switch" : path_set && "Spread")) || PATH_EVENTS[reason];

/** A waterfall: each bar begins where the one before it ends. Switches in no known order all begin at the left. */
function hops({ summary: { path, egress_ports, hop_latencies, hole_at, switches }, latencies }) {
  // A summary has one latency for each node.
  const ofVisit = (node_id, hop) => revisited([path]).has(node_id) && latencies.find((one) => one.node_id === node_id && one.hop === hop)?.points.at(-1)[1];
  const known = switches ?? path.map((node_id, hop) => ({ node_id, hop, egress_port: egress_ports?.[hop], latency: ofVisit(node_id, hop) || hop_latencies?.[hop] }));
  const before = (hop) => known.slice(0, hop).reduce((sum, { latency }) => sum + (latency ?? 0), 0);
  const whole = before(known.length) || 1;
  const gauge = ({ hop = 0, latency }) => h("span.gauge", h("span", duration(latency)), bar((latency ?? 0) / whole, seriesClass(hop), before(hop) / whole));
  const columns = [
    !switches && column.text("Hop", (it) => it.hop + 1, { kind: "faint" }),
    column.node("Node", (it) => it.node_id),
    column.text("Leaves by", portName, { cell: (it) => h("a", { href: queueHref(it) }, portName(it)) }),
    column.span("Latency", (it) => it.latency, { kind: "grow", cell: gauge }),
  ];
  const remark = switches ? "Samples show these switches, but not their order, and there may be others." : hole_at && `One or more switches are missing after hop ${hole_at}.`;
  return [remark && h("p.remark.plain", remark), list({ id: "hops", items: known, columns, size: 16 })];
}

/** Only a loop's nodes are told apart by hop: a reroute moves the others to new hops without a new latency. */
const revisited = (paths) => new Set(paths.flatMap((path) => path.filter((id, hop) => path.indexOf(id) < hop)));
const nodesOf = ({ path, switches }) => switches?.map(({ node_id }) => node_id) ?? path;

function latencyCharts({ paths, latencies, summary }, range) {
  const looped = revisited(paths.map(({ path }) => path));
  const keyOf = ({ node_id, hop }) => (looped.has(node_id) ? `${node_id} ${hop}` : `${node_id}`);
  const byVisit = Map.groupBy(latencies.filter((one) => "node_id" in one), keyOf);
  // Refreshes are not stored, so a value holds until the flow leaves the node, ends, or is lost from sight.
  const stops = store.gaps.filter(({ cause }) => cause === "down").map(({ from }) => from);
  const seriesOf = (label, parts, node) => {
    const hasLeft = (event) => event.reason === "expired" || (node !== undefined && !event.path_set && !nodesOf(event).includes(node));
    const breaks = [...paths.filter(hasLeft).map(({ time }) => parseTime(time)), ...stops].map((at) => ({ at, value: null }));
    const points = parts.flatMap((part) => part.points.map(([time, value]) => ({ at: parseTime(time), value })));
    return { label, longest: Infinity, points: [...points, ...breaks.filter(({ at }) => points.some((point) => point.at < at))] };
  };
  const current = (summary ? nodesOf(summary) : []).map((node_id, hop) => keyOf({ node_id, hop }));
  const series = [...new Set([...current, ...byVisit.keys()])].filter((key) => byVisit.has(key)).map((key) => {
    const [{ node_id, hop }] = byVisit.get(key);
    return seriesOf(`${nodeName(node_id)}${looped.has(node_id) ? `, hop ${hop + 1}` : ""}`, byVisit.get(key), node_id);
  });
  const whole = latencies.filter((one) => !("node_id" in one));
  const [shared, nothing] = [{ range, format: duration }, quiet("No latency was reported in this time.")];
  return h("div.columns.even",
    card("Latency by hop over time", null, series.length ? chart({ ...shared, name: "Latency by hop", series }) : nothing),
    card("Latency of the whole path", null, whole.length ? chart({ ...shared, name: "Path latency", series: [seriesOf("All hops", whole)] }) : nothing));
}

function pathHistory({ paths, more_paths }) {
  const columns = [
    column.when("Time", (it) => it.time),
    column.text("Event", pathEvent, { cell: (it) => badge(pathEvent(it) === "Rerouted" ? "info" : "plain", pathEvent(it)) }),
    column.path("Path", column.itself, { kind: "grow" }),
  ];
  return card("Path history", more_paths > 0 && `the latest ${count(paths.length)}; narrow the range for ${count(more_paths)} more`,
    paths.length ? list({ id: "paths", items: paths, columns, size: 10 }) : quiet("No path is on record in this range."));
}

export function flow(parameters, signal, range) {
  if (!TUPLE.every((field) => field in parameters)) return incomplete("Flow", `The address of a flow needs ${TUPLE.join(", ")}.`);
  const filter = pick(parameters, [...TUPLE, "qp"]);
  const identity = pick(parameters, [...TUPLE, "vlan", "vni", "qp"]);
  const title = flowText(identity);
  // A flow that a new collector has taken over lingers at the old one.
  const recency = ({ history }) => (history.summary ? parseTime(history.summary.updated) : history.paths.length);
  const found = range.poll(1000, signal, () => askBest("console/flow", { ...identity, ...range.query }, signal, recency));
  // The API does not filter by tenant, and tenants may share a 5-tuple.
  const isOurs = (other) => ["vlan", "vni"].every((field) => String(other[field]) === String(identity[field]))
    && ["src_port", "dst_port"].every((field) => other[field] === Number(identity[field]))
    && ["src_ip", "dst_ip"].every((field) => other[field] === (found.value?.history.summary?.flow ?? other)[field]);
  const keep = ({ flows, flow_count }) => flows.length < flow_count || flows.some(isOurs);
  const incidents = watchIncidents(filter, range, signal, { keep });
  const map = mapCard("On the map", watchNetwork(range, signal, { period: 10_000 }));

  function body({ history, roce }) {
    const { summary, is_live: isLive, paths } = history;
    const partial = history.is_partial && h("p.notice.warn", "Something may be missing: the history lacks part of this range.");
    if (!summary && !paths.length) {
      return [partial, h("section.card", (range.isLive ? empty : quiet)("This flow has no path on record in this range. A longer range may have it.")), incidents.card()];
    }
    const moments = range.isLive ? "now" : `at ${dayAndClock(range.to)}`;
    const ended = paths[0]?.reason === "expired" && `ended ${dayAndClock(parseTime(paths[0].time))}`;
    const reroutes = paths.filter((event) => pathEvent(event) === "Rerouted" && parseTime(event.time) >= range.from).length;
    return [
      partial,
      h("div.figures",
        figure("State", isLive ? "Live" : "Not live", isLive ? moments : ended || (summary && `last heard ${dayAndClock(parseTime(summary.updated))}`)),
        figure("Latency", duration(summary?.latency), summary && !summary.switches && `over ${plural(summary.path.length, "hop")}`),
        summary?.switches ? figure("Path changes", count(), "samples do not show them") : figure("Path changes", `${count(reroutes)}${history.more_paths ? "+" : ""}`, "in this range"),
        figure("First seen", summary ? dayAndClock(parseTime(summary.first_seen)) : count(), null)),
      Number(identity.dst_port) === ROCE_PORT && roceCard(roce),
      summary?.members && card(`Spread over ${plural(summary.members.length, "path")}`, "shares of all flows in the set", memberTable(summary)),
      summary && card(summary.path_set ? "One packet's path" : isLive ? `Latency by hop ${moments}` : "Last known path", `last changed ${moment(parseTime(summary.updated))}`, hops(history)),
      latencyCharts(history, range),
      incidents.card(),
      summary && map({ overlay: overlayOf(summary) }),
      pathHistory(history),
    ];
  }

  const render = () => [
    heading(title, found.value?.ends.some(Boolean) ? `Flow from ${found.value.ends.map((name) => name ?? "an unnamed address").join(" to ")}` : "Flow", button("Why", "why", filter), button("Packets", "packets", identity), button("Events", "events", { type: "all", ...filter })),
    refusal(found),
    found.value && body(found.value),
  ];
  return { title, isReady: () => hasSettled(found), render };
}
