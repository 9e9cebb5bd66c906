import { hasSettled } from "../api.js";
import { chart } from "../chart.js";
import { askEach, itemsOf } from "../collectors.js";
import * as column from "../columns.js";
import { culpritTable, evidenceText } from "../culprits.js";
import { h } from "../dom.js";
import { LISTED_FLOWS, episodeChart, flowCount, loadEpisode } from "../episode.js";
import { watchFlows } from "../flow_table.js";
import { count, dayAndClock, duration, moment } from "../format.js";
import { watchIncidents } from "../incident_list.js";
import { flowLink, nodeLink, placeName, portKey } from "../links.js";
import { MAX_ROWS, list } from "../list.js";
import { flowsOn, watchNetwork } from "../network.js";
import { chartRow, depthGuides, filterOf, loadDepths, watchChart, watchThresholds } from "../place_charts.js";
import { here, href } from "../router.js";
import { findNode } from "../store.js";
import { ago, button, card, empty, figure, heading, incomplete, levelsOf, quiet, refusal, time } from "../widgets.js";

/** The journal covers the range if its first depth is this near to the first statistics. */
const REFRESHED_MS = 30_000;

function episodeList({ items, more }, chosen, thresholds) {
  const columns = [
    column.when("Began", (it) => it.time, { cell: (it) => h("a", { id: `episode-${it.first_event}`, href: here({ episode: it.first_event }) }, time(it.time)) }),
    column.span("Lasted", (it) => it.duration, { cell: (it) => ("duration" in it ? duration(it.duration) : "going on") }),
    column.number("Flows", (it) => it.flow_count, {}, flowCount),
    column.depth("Peak", (it) => it.peak, () => ({ levels: levelsOf(thresholds) })),
  ];
  const rowAttributes = ({ first_event }) => ({ key: first_event, "aria-current": first_event === chosen?.first_event && "true" });
  return card("Congestion episodes", more > 0 && `the latest ${count(items.length)}; narrow the range for others`,
    items.length ? list({ id: "episodes", items, columns, sort: "-began", size: 12, rowAttributes }) : quiet("This queue has no congestion on record in this range."));
}

function episodeDetail(episode, thresholds) {
  const links = [h("a", { href: href("incident", { id: episode.incident }) }, "Incident"), " · ", h("a", { href: href("why", { event: episode.first_event }) }, "Why")];
  return card(`Episode at ${moment(episode.origin)}`, [`peak ${count(episode.peak)} · `, links],
    episodeChart(episode, thresholds),
    culpritTable(episode),
    episode.evidence && h("p.prose.faint", evidenceText(episode)),
    h("h3", episode.flows.length >= LISTED_FLOWS ? `The first ${LISTED_FLOWS} flows seen in it; there may be more` : "Flows seen in it"),
    h("ul.flow-list", episode.flows.map((flow) => h("li", flowLink(flow)))));
}

function figures(queues, links, { isLive, window }, range, episodes) {
  const most = (field) => queues.reduce((highest, queue) => (queue[field] > (highest ?? -1) ? queue[field] : highest), undefined);
  const since = queues.find((queue) => queue.congested_since)?.congested_since;
  const drops = queues.filter((queue) => "drops" in queue).reduce((sum, queue) => (sum ?? 0) + queue.drops, undefined);
  return h("div.figures",
    isLive ? figure("Depth now", count(most("depth")), since && h("span.alarm", "congested, began ", ago(since)))
      : figure("Episodes", count(episodes?.items.length), since ? h("span.alarm", "congested at the range's end") : "of congestion, in this range"),
    figure("Peak depth", count(most("peak")), `in ${window}`),
    isLive ? figure("Utilisation", count(links[0]?.utilization), "in the switch’s units") : figure("Packets dropped", count(drops), "in this range"),
    figure("Flows", count(flowsOn(links)), `leaving by this port ${isLive ? "now" : `at ${dayAndClock(range.to)}`}`));
}

export function queue(parameters, signal, range) {
  const [node_id, egress_port, queue_id] = [findNode(parameters.node ?? ""), ...[parameters.egress_port, parameters.queue_id].map((text) => text && Number(text))];
  if (node_id === undefined || [egress_port, queue_id].some(Number.isNaN)) return incomplete("Queue", "The address of a queue needs a node, and usually the number of an egress_port.");
  const place = { node_id, egress_port, queue_id };
  const filter = filterOf(place);
  // With no port in the URL, this is the queue of a switch that reports none.
  const isHere = (other) => portKey(other) === portKey(place);
  const network = watchNetwork(range, signal, { node: node_id });
  const thresholds = watchThresholds(place, signal);
  const depths = range.poll(1000, signal, () => loadDepths(place, range.query, range.from, signal));
  const [summed, latency, drops] = ["depth", "latency", "drops"].map((name) => watchChart(name, place, range, signal));
  const episodes = range.poll(2000, signal, async () => {
    const answers = await askEach("console/episodes", { ...filter, ...range.query, limit: MAX_ROWS }, signal);
    const items = itemsOf(answers).filter(isHere);
    const event = parameters.episode ?? items[0]?.first_event;
    return { items, more: Math.max(0, ...answers.map(({ more }) => more)), chosen: event && (await loadEpisode(event, signal)) };
  });
  const incidents = watchIncidents({ node: node_id, egress_port }, range, signal);
  const flows = watchFlows({ node: node_id, egress_port }, range, signal, { prefix: "port_", size: 10, period: 5000 });

  function depthCard() {
    const [series, guides] = [depths.value ?? [], depthGuides(thresholds.value)];
    const start = (all) => Math.min(...all.map(({ points }) => points[0].at));
    if (summed.value?.series.length && !(start(series) <= Math.max(range.from, start(summed.value.series)) + REFRESHED_MS)) return summed.card({ guides, height: 200 }, " over time");
    const nothing = !depths.value || !summed.value ? quiet("Loading…") : (range.isLive ? empty : quiet)("No depth was reported in this time.");
    return card("Queue depth over time", series.length > 0 && "each change", refusal(depths) || (series.length ? chart({ name: "Queue depth", series, range, guides, format: count }) : nothing));
  }

  function body() {
    const queues = network.value.queues.filter((other) => isHere(other) && other.queue_id === (queue_id ?? other.queue_id));
    const chosen = episodes.value?.chosen;
    return [
      figures(queues, network.value.links.filter(isHere), network.value, range, episodes.value),
      depthCard(),
      refusal(episodes) || (episodes.value && "episode" in parameters && !chosen && h("p.notice.warn", "The history does not hold the episode that this address names.")),
      episodes.value && h("div.columns.detail", { class: !chosen && "single" }, episodeList(episodes.value, chosen, thresholds.value), chosen && episodeDetail(chosen, thresholds.value)),
      chartRow(latency.card(), drops.card()),
      incidents.card(),
      card("Flows through this port", !range.isLive && `at ${dayAndClock(range.to)}`,
        refusal(flows) || (flows.value?.items.length ? flows.table() : quiet(flows.value ? "There are none." : "Loading…"))),
    ];
  }

  function render() {
    const next = network.value?.links.find((link) => isHere(link) && "next_node_id" in link);
    const subtitle = [queue_id === undefined ? "Queues" : `Queue ${queue_id}`, " of ", nodeLink(node_id), next && [", toward ", nodeLink(next.next_node_id)]];
    return [
      heading(placeName(place), subtitle, button("Statistics", "statistics", { by: "queue", ...filter }), button("Events", "events", { type: "all", ...filter })),
      refusal(network),
      network.value && body(),
    ];
  }
  return { title: placeName(place), isReady: () => hasSettled(network) && hasSettled(episodes), render };
}
