import { get, hasSettled, poll } from "../api.js";
import { LISTED_FLOWS, dropBursts, episodes, flowCount, mayOmitFlows } from "../bursts.js";
import { chart, recentWindow } from "../chart.js";
import { culpritTable, evidenceNote } from "../culprits.js";
import { h } from "../dom.js";
import { dropCause } from "../event_table.js";
import { EventList, follow, hasLoaded } from "../feed.js";
import { flowTable } from "../flow_table.js";
import { count, duration, flowText, moment, plural } from "../format.js";
import { flowLink, nodeLink, placeName, portKey } from "../links.js";
import { href, pick } from "../router.js";
import { lastHeard, store, watchTopology } from "../store.js";
import { ago, card, depthBar, empty, figure, heading, incomplete, number, quiet, refusal, table, time, timeRange } from "../widgets.js";

const SHOWN_ROWS = 50;
const SHOWN_FLOWS = 15;
const SHOWN_VICTIMS = 3;

function depthChart(name, events, options) {
  const { congestion_high: high, congestion_low: low } = store.thresholds;
  const byQueue = [...Map.groupBy(events, ({ queue_id }) => queue_id)].sort(([a], [b]) => a - b);
  const series = byQueue.map(([id, events]) => ({ label: `Queue ${id}`, events }));
  const guides = [
    { value: high, tone: "congested", label: `congestion starts at ${count(high)}` },
    { value: low, tone: "building", label: `and ends at ${count(low)}` },
  ];
  return chart({ name, series, guides, format: count, ...options });
}

function episodeList(all, chosen, parameters) {
  const row = (episode) => {
    const { first, latest, end } = episode;
    const link = { id: `episode-${first.id}`, href: href("queue", { ...parameters, episode: latest.id }) };
    return h("tr", { key: first.id, "aria-current": episode === chosen && "true" },
      h("td", h("a", link, time(first))),
      h("td.number", end ? duration(end.duration) : "going on"),
      h("td.number", flowCount(latest)),
      h("td.grow", depthBar(latest.peak)));
  };
  if (!all.length) return quiet("The journal holds no congestion of this queue.");
  return table(["Began", number("Lasted"), number("Flows"), "Peak"], all.map(row));
}

function episodeDetail({ first, latest, start, end }, depths) {
  const length = end ? end.duration / 1e6 : lastHeard() - first.at;
  const origin = start?.at ?? end.at - length;
  const margin = Math.max(0.05, length / 3);
  const [from, to] = [origin - margin, origin + Math.max(0, length) + margin];
  const isLater = (depth) => depth.congestion && depth.at >= origin && depth.queue_id === latest.queue_id;
  const known = end ?? depths.find(isLater)?.congestion ?? latest;
  const isCovered = depths.some(({ at }) => at >= from && at <= to);
  return card(`Episode at ${moment(origin)}`, [`peak ${count(known.peak)} · `, h("a", { href: href("why", { event: latest.id }) }, "Why")],
    isCovered ? depthChart("Depth in the episode", depths, { from, to, origin, height: 170 }) : quiet("Its depths lie outside the time range above."),
    culpritTable(known),
    evidenceNote(known),
    h("h3", mayOmitFlows(known) ? `The first ${LISTED_FLOWS} flows seen in it; there may be more` : "Flows seen in it"),
    h("ul.flow-list", known.flows.map((flow) => h("li", flowLink(flow)))));
}

function dropList(list) {
  const row = ({ first, events, isPartial }) => {
    const byFlow = [...Map.groupBy(events, ({ flow }) => flowText(flow)).values()].sort((a, b) => b.length - a.length);
    const victims = byFlow.slice(0, SHOWN_VICTIMS).map((own) => h("div", flowLink(own[0].flow), h("span.faint", ` × ${count(own.length)}`)));
    const others = byFlow.length > SHOWN_VICTIMS && h("div.faint", `and ${plural(byFlow.length - SHOWN_VICTIMS, "other flow")}`);
    return h("tr", { key: first.id },
      h("td", time(first)),
      h("td.number", `${count(events.length)}${isPartial ? "+" : ""}`),
      h("td", dropCause(first)),
      h("td.grow", victims, others));
  };
  const rows = dropBursts(list).slice(0, SHOWN_ROWS).map(row);
  return rows.length ? table(["Began", number("Packets"), "Reason", "Flows"], rows) : quiet("The journal holds no drop at this queue.");
}

function figures(queues, links, topology) {
  const most = (field) => queues.reduce((most, queue) => (queue[field] > (most ?? -1) ? queue[field] : most), undefined);
  const since = queues.find((queue) => queue.congested_since)?.congested_since;
  return h("div.figures",
    figure("Depth now", count(most("depth")), since ? h("span.alarm", "congested, began ", ago(since)) : queues.length > 0 && ["reported ", ago(queues[0].updated)]),
    figure("Peak depth", count(most("peak")), `in the last ${topology.peak_window / 1e9} s`),
    figure("Utilisation", count(links[0]?.utilization), "in the switch’s units"),
    figure("Live flows", count(links.reduce((sum, link) => sum + link.flows, 0)), "leaving by this port"));
}

export function queue(parameters, signal) {
  if (!("node" in parameters)) return incomplete("Queue", "The address of a queue needs a node, and usually an egress_port.");
  const filter = pick(parameters, ["node", "egress_port", "queue_id"]);
  const [node_id, egress_port, queue_id] = [filter.node, filter.egress_port, filter.queue_id].map((text) => text && Number(text));
  const place = { node_id, egress_port, queue_id };
  // With no port in the URL, this is the queue of a switch that reports none.
  const isHere = (other) => portKey(other) === portKey(place);
  const { since, span, picker } = timeRange("queue", parameters);
  const depths = new EventList({ type: "queue_occupancy", since }, 5000, isHere);
  const congestion = new EventList({ type: "congestion" }, 2 * SHOWN_ROWS, isHere);
  const drops = new EventList({ type: "drop" }, 2000, isHere);
  const feed = follow(filter, [depths, congestion, drops], signal);
  const topology = watchTopology(signal);
  const crossing = poll(5000, signal, async () => {
    const { items } = await get("flows", { node: filter.node, limit: 1000 }, signal);
    const leavesHere = ({ path, egress_ports }) => path.some((id, hop) => isHere({ node_id: id, egress_port: egress_ports?.[hop] ?? undefined }));
    return items.filter(leavesHere).slice(0, SHOWN_FLOWS);
  });

  function body() {
    const queues = topology.value.queues.filter((other) => isHere(other) && other.queue_id === (queue_id ?? other.queue_id));
    const all = episodes(congestion.items);
    const named = all.find(({ start, end }) => [start, end].some((event) => event && event.id === parameters.episode));
    const chosen = "episode" in parameters ? named : all[0];
    return [
      figures(queues, topology.value.links.filter(isHere), topology.value),
      card("Depth over time", depths.older && `the latest ${plural(depths.items.length, "value")}`,
        depths.items.length ? depthChart("Queue depth", depths.items, recentWindow(span, depths.items)) : empty("No depth was reported in this time.")),
      "episode" in parameters && !named && h("p.notice.warn", "The episode that this address names is not among the latest of this queue."),
      h("div.columns.detail", { class: !chosen && "single" },
        card("Congestion episodes", null, episodeList(all, chosen, parameters)),
        chosen && episodeDetail(chosen, depths.items)),
      card("Drops", null, dropList(drops)),
      crossing.value && card("Newest flows through this port", h("a", { href: href("flows", { node: filter.node }) }, "All flows of the node"),
        crossing.value.length ? flowTable(crossing.value) : quiet("None of the node’s newest flows leaves by this port.")),
    ];
  }

  function render() {
    const next = topology.value?.links.find((link) => isHere(link) && "next_node_id" in link);
    const subtitle = [queue_id === undefined ? "Queues" : `Queue ${queue_id}`, " of ", nodeLink(node_id), next && [", toward ", nodeLink(next.next_node_id)]];
    return [
      heading(placeName(place), subtitle, picker,
        h("a.button", { href: href("statistics", { by: "queue", ...filter }) }, "Statistics"),
        h("a.button", { href: href("events", { type: "all", ...filter }) }, "Events")),
      refusal(feed) || refusal(topology) || (topology.value && body()),
    ];
  }
  return { title: placeName(place), isReady: () => hasLoaded(feed) && hasSettled(topology), render };
}
