import { hasSettled } from "../api.js";
import { bursts, dropBursts, episodes, flowsSeen } from "../bursts.js";
import { sparkline } from "../chart.js";
import { findings } from "../diagnosis.js";
import { h } from "../dom.js";
import { dropCause, eventBadge } from "../event_table.js";
import { EventList, follow, hasLoaded } from "../feed.js";
import { count, duration, plural, rate } from "../format.js";
import { flowLink, nodeLink, queueKey, queueLink } from "../links.js";
import { map } from "../map.js";
import { href } from "../router.js";
import { detector, pastRates, rateOf, store, watchTopology } from "../store.js";
import { ago, badge, card, depthBar, empty, figure, quiet, refusal, table, time } from "../widgets.js";

const SHOWN_QUEUES = 8;
const SHOWN_HAPPENINGS = 12;

function figures(topology) {
  const { ledger } = store;
  const perSecond = (label, read) =>
    figure(label, [rate(rateOf(read)), h("small", " /s")], `${count(read(ledger) ?? 0)} in all`, sparkline(pastRates(read)));
  const inUse = topology.links.filter(({ flows }) => flows > 0).length;
  return h("div.figures",
    perSecond("Reports", (past) => past.reports_received),
    perSecond("Events", (past) => past.events),
    figure("Live flows", count(detector().flows), `over ${plural(inUse, "link")}`, sparkline(store.ledgers.map((past) => detector(past).flows))),
    perSecond("Packet drops", (past) => detector(past).events.drop));
}

function congestionNow({ queues, peak_window }) {
  const congested = queues.filter((queue) => queue.congested_since);
  const deepest = queues.filter((queue) => !queue.congested_since && queue.peak > 0);
  const shown = [congested, deepest].flatMap((some) => some.sort((a, b) => b.peak - a.peak)).slice(0, SHOWN_QUEUES);
  const item = (queue) =>
    h("li", { key: queueKey(queue) },
      h("div", queueLink(queue), queue.congested_since && h("div.alarm", "congested, began ", ago(queue.congested_since))),
      depthBar(queue.peak));
  const verdict = congested.length ? `${plural(congested.length, "queue")} congested now` : "No queue is congested now";
  if (!queues.length) return card("Congestion", null, empty("No queue has been reported."));
  return card("Congestion", null,
    h("p.verdict", h("i.dot", { class: congested.length ? "bad" : "good" }), verdict),
    h("h3", `Deepest queues in the last ${peak_window / 1e9} s`),
    shown.length ? h("ol.ranking", shown.map(item)) : quiet("Every queue has been empty."));
}

const howMany = ({ events, isPartial }, noun) => `${isPartial ? "at least " : ""}${plural(events.length, noun)}`;

function describeEpisode({ first, latest, end }) {
  const course = end ? `for ${duration(end.duration)}, ${flowsSeen(end)}` : "and going on";
  const detail = `peak ${count(latest.peak)} ${course}`;
  return { first, cells: [badge("bad", "Congestion"), queueLink(latest, { episode: latest.id }), detail] };
}

function describeDrops(burst) {
  const { first } = burst;
  return { first, cells: [badge("warn", "Drops"), queueLink(first), `${howMany(burst, "packet")}: ${dropCause(first)}`] };
}

function describeReroutes(burst, newerBursts) {
  const { first, events } = burst;
  const sharedBy = (field) => first[field].filter((id) => events.every((event) => event[field].includes(id)));
  const [left, joined] = [sharedBy("previous_path"), sharedBy("path")];
  const [word, nodes] = left.length >= joined.length ? ["were on", left] : ["are now on", joined];
  const where = nodes.length > 0 && [h("span.faint", `all ${word} `), nodes.map((id, at) => [at > 0 && ", ", nodeLink(id)])];
  // The feed can be given a first time but no last, so only the newest burst can be shown alone.
  const since = events.reduce((earliest, event) => (event.at < earliest.at ? event : earliest)).time;
  const text = howMany(burst, "path change");
  const all = newerBursts ? text : h("a", { href: href("events", { type: "flow_path", reason: "change", since }) }, text);
  const cells = events.length === 1 ? [flowLink(first.flow), all] : [where || h("span.faint", "several places"), all];
  return { first, cells: [badge("info", "Reroute"), ...cells] };
}

function describeDeadLink(first) {
  return { first, cells: [eventBadge(first), queueLink(first), `${plural(first.flow_count, "flow")} shared it`] };
}

/** Until a node is known to spread flows, their moves there are exported as changes of path. */
function withoutSpreading(list) {
  const spreaders = new Set(list.items.filter((event) => event.path_set).map((event) => event.path[0]));
  return { older: list.older, items: list.items.filter((event) => !event.previous_path_set && !spreaders.has(event.path[0])) };
}

function happenings({ congestion, drops, reroutes, deadLinks }) {
  const latest = (all, describe) => all.slice(0, SHOWN_HAPPENINGS).map(describe);
  const all = [
    ...latest(episodes(congestion.items), describeEpisode),
    ...latest(dropBursts(drops), describeDrops),
    ...latest(bursts(withoutSpreading(reroutes), () => ""), describeReroutes),
    ...latest(deadLinks.items, describeDeadLink),
  ];
  const row = ({ first, cells }) => h("tr", { key: first.id }, [time(first), ...cells].map((cell) => h("td", cell)));
  const rows = all.sort((a, b) => b.first.at - a.first.at).slice(0, SHOWN_HAPPENINGS).map(row);
  const nothing = (store.ledger.events ? quiet : empty)("No congestion, drop or path change in the last 24 hours.");
  return card("Notable events", h("a", { href: href("events") }, "All events"),
    rows.length ? table(["Time", "Event", "Where", "Detail"], rows, { class: "happenings" }) : nothing);
}

export function overview(_, signal) {
  const topology = watchTopology(signal);
  const lists = {
    congestion: new EventList({ type: "congestion", reason: "start,end" }, 50),
    drops: new EventList({ type: "drop", reason: "dropped" }, 2000),
    reroutes: new EventList({ type: "flow_path", reason: "change" }, 1000),
    deadLinks: new EventList({ type: "dead_link", reason: "start,end" }, SHOWN_HAPPENINGS),
  };
  const feed = follow({ since: "24h" }, Object.values(lists), signal);

  function render() {
    const network = topology.value;
    if (!network) return refusal(topology);
    const [worst] = findings();
    return [
      h("h1.unseen", "Overview"),
      worst && h("p.notice", { class: worst.tone }, h("strong", `${worst.title}. `), h("a", { href: href("pipeline") }, "The pipeline page says more.")),
      figures(network),
      h("div.columns",
        card("Topology", network.nodes.length > 0 && plural(network.nodes.length, "node"),
          network.nodes.length ? map(network) : empty("The map is learned from the paths of flows, and none has been seen.")),
        congestionNow(network)),
      refusal(feed),
      hasLoaded(feed) && happenings(lists),
    ];
  }
  return { title: "Overview", isReady: () => hasSettled(topology), render };
}
