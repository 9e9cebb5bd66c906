import { hasSettled } from "../api.js";
import { sparkline } from "../chart.js";
import * as column from "../columns.js";
import { findings } from "../diagnosis.js";
import { h } from "../dom.js";
import { count, dayAndClock, plural, rate } from "../format.js";
import { SEVERITIES, endOf, goesOn, incidentHref, kindName, timeline, watchIncidents, watchWorst } from "../incident_list.js";
import { placeName, queueKey, queueLink } from "../links.js";
import { list } from "../list.js";
import { mapCard } from "../map.js";
import { flowsOn, watchNetwork } from "../network.js";
import { href } from "../router.js";
import { answering, detector, lastHeard, pastRates, rateOf, store } from "../store.js";
import { badge, card, depthLevel, empty, figure, quiet } from "../widgets.js";

const NAMED_INCIDENTS = 3;
/** The live map marks an incident for as long as it shows a queue's peak. */
const MARKED_MS = 10_000;

const sum = (values) => values.reduce((all, value) => all + (value ?? 0), 0);

function liveFigures({ links }) {
  const sources = answering();
  /** `sources` hear their ledgers at about the same times, so their latest values add up. */
  const added = (lists) => lists[0]?.map((_, at) => sum(lists.map((values) => values.at(at - lists[0].length)))) ?? [];
  const perSecond = (label, read, some = sources) => {
    const all = count(sum(some.map(({ ledger }) => read(ledger))));
    if (store.status.command === "open") return figure(label, all, "in the file");
    const rates = some.map((source) => rateOf(source, read));
    return figure(label, [rate(rates.some((one) => one !== undefined) ? sum(rates) : undefined), h("small", " /s")],
      `${all} since the start`, sparkline(added(some.map((source) => pastRates(source, read)))));
  };
  const used = links.filter(({ flows }) => flows > 0).length;
  const flowsOf = (ledger) => detector(ledger)?.flows;
  return h("div.figures",
    // Each collector repeats the reporters' counts.
    perSecond("Reports", (past) => past.reports_received, sources.slice(0, 1)),
    perSecond("Events", (past) => past.events),
    figure("Live flows", count(sum(sources.map(({ ledger }) => flowsOf(ledger)))), used > 0 && `over ${plural(used, "link")}`,
      sparkline(added(sources.map(({ ledgers }) => ledgers.map(flowsOf))))),
    perSecond("Packet drops", (past) => detector(past)?.events.drop));
}

function pastFigures({ links, queues }, worst, range) {
  const { items, next } = worst ?? {};
  const severe = items?.filter(({ severity }) => severity !== "info").length;
  const known = queues.filter(({ drops }) => drops !== undefined);
  return h("div.figures",
    figure("Incidents", `${count(items?.length)}${next ? "+" : ""}`, items && `${count(severe)}${next && severe === items.length ? "+" : ""} warning or worse`),
    figure("Congested queues", count(queues.filter((queue) => depthLevel(queue.peak, queue) === "congested").length), `of ${count(queues.length)} in this range`),
    figure("Flows", count(flowsOn(links.filter((link) => !("next_node_id" in link)))), `at ${dayAndClock(range.to)}`),
    figure("Packets dropped", count(known.length ? sum(known.map(({ drops }) => drops)) : undefined), "in this range"));
}

const ranked = new WeakMap();

function trouble(network, incidents) {
  const { queues, isLive } = network;
  if (!queues.length && !incidents.length) return card("Trouble", null, (isLive ? empty : quiet)("No queue has been reported."));
  if (!ranked.has(network)) {
    const isCongested = (queue) => Boolean(queue.congested_since);
    ranked.set(network, queues.filter((it) => it.peak > 0 || it.drops > 0 || isCongested(it)).sort((a, b) => isCongested(b) - isCongested(a) || (b.peak ?? 0) - (a.peak ?? 0)));
  }
  const [congested, open] = [queues.filter((queue) => queue.congested_since).length, incidents.filter(goesOn).length];
  const verdict = [open > 0 && `${plural(open, "incident")} going on`, congested > 0 && `${plural(congested, "queue")} congested`].filter(Boolean).join(", ");
  const isHeard = queues.some((queue) => "depth" in queue);
  const columns = [
    column.place("Queue", column.itself, { kind: "cut", cell: (queue) => [queue.congested_since && h("i.dot.bad", { title: "Congested" }), queueLink(queue)] }),
    !isLive && column.number("Drops", (queue) => queue.drops),
    { ...column.depth("Peak", (queue) => queue.peak), kind: null },
  ];
  const item = (incident) =>
    h("li", { key: incident.id }, h("a", { href: incidentHref(incident) }, badge(SEVERITIES[incident.severity], kindName(incident.kind)), ` ${placeName(incident)}`));
  return card("Trouble", `in ${network.window}`,
    isLive && h("p.verdict", h("i.dot", { class: verdict ? "bad" : isHeard ? "good" : "plain" }), verdict || (isHeard ? "Nothing is going on now" : "No depth is being reported")),
    incidents.length > 0 && h("ol.ranking", incidents.slice(0, NAMED_INCIDENTS).map(item),
      incidents.length > NAMED_INCIDENTS && h("li", h("a", { href: href("incidents", { sort: "-severity" }) }, "and more incidents"))),
    ranked.get(network).length
      ? list({ id: "queues", items: ranked.get(network), columns, size: 8, attributes: { class: "ranked" }, rowAttributes: (queue) => ({ key: queueKey(queue) }) })
      : quiet(isHeard || !isLive ? "No queue had anything in it." : "No queue has been reported lately."));
}

export function overview(_, signal, range) {
  const network = watchNetwork(range, signal);
  const [latest, worst] = [watchIncidents({}, range, signal, { period: 1500 }), watchWorst({}, range, signal)];
  const map = mapCard("Map", network);

  function marked() {
    const all = [...new Map([worst, latest].flatMap(({ value }) => value?.items ?? []).map((it) => [it.id, it])).values()];
    const rank = ({ severity }) => Object.keys(SEVERITIES).indexOf(severity);
    const isShown = (it) => !range.isLive || lastHeard() - endOf(it, lastHeard()) < MARKED_MS;
    return all.filter(isShown).sort((a, b) => rank(b) - rank(a) || b.time.localeCompare(a.time));
  }

  function render() {
    const [finding] = range.isLive ? answering().flatMap(findings) : [];
    const incidents = marked();
    return [
      h("h1.unseen", "Overview"),
      finding && h("p.notice", { class: finding.tone }, h("strong", `${finding.title}. `), h("a", { href: href("pipeline") }, "The pipeline page says more.")),
      network.value && (range.isLive ? liveFigures(network.value) : pastFigures(network.value, worst.value, range)),
      timeline(worst, range),
      h("div.columns", { class: !network.value && "single" }, map({ incidents }), network.value && trouble(network.value, incidents)),
      latest.card(),
    ];
  }
  return { title: "Overview", isReady: () => hasSettled(network), render };
}
