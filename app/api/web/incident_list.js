// Incidents as rows, and as marks along the time range.

import { getJoined } from "./collectors.js";
import * as column from "./columns.js";
import { h, measured } from "./dom.js";
import { dragging } from "./drag.js";
import { count, dayAndClock, duration, flowText, parseTime, percent, plural, prose, sentence, words } from "./format.js";
import { gapBands, gapKey } from "./gaps.js";
import { nodeName, placeName } from "./links.js";
import { remoteList } from "./list.js";
import { showPeriod } from "./range.js";
import { href } from "./router.js";
import { timeAxis } from "./time_axis.js";
import { tip } from "./tooltip.js";
import { badge, card, notes, quiet, refusal, time } from "./widgets.js";

export const KINDS = ["congestion", "drops", "slow_hop", "reroute", "flapping", "imbalance", "straggler"];
export const SEVERITIES = { info: "info", warning: "warn", critical: "bad" };
const MARKED = 300;
const [HEIGHT, LEAST_SPAN_MS] = [54, 60_000];

export const kindName = (kind) => sentence(words(kind));
export const severityBadge = ({ severity }) => badge(SEVERITIES[severity], sentence(severity));
export const incidentHref = ({ id }) => href("incident", { id });
/** An incident stays open for a while after its last event, in case more follow. */
export const isOpen = (incident) => !("duration" in incident);
export const goesOn = (incident) => !("end" in incident);
export const endOf = (incident, now) => (goesOn(incident) ? now : parseTime(incident.end));
export const stateBadge = (incident) => (goesOn(incident) ? badge("bad", "Going on") : badge("plain", isOpen(incident) ? "Open" : "Over"));

/** Its summary without what the other columns say. */
function gist({ kind, summary, peak, episodes, culprits: [top] = [], delay, usual_delay, far_end, path_changes, returned, drops, drop_reason }) {
  const parts = {
    congestion: [`depth ${count(peak)}`, episodes > 1 && plural(episodes, "episode"), top && `${percent(top.share)} from ${flowText(top.flow)}`],
    slow_hop: [`${duration(delay)}, usually ${duration(usual_delay)}`],
    drops: [],
    reroute: [far_end && `link to ${nodeName(far_end.node_id)}`, path_changes > 0 && plural(path_changes, "path change"), returned > 0 && `${plural(returned, "flow")} came back`],
  }[kind === "flapping" ? "reroute" : kind];
  return parts ? sentence([...parts, drops > 0 && `drops: ${drop_reason ? words(drop_reason) : "reason not reported"}`].filter(Boolean).join(" · ")) || summary : summary;
}

const COLUMNS = [
  column.when("Began", (it) => it.time, { sort: "time", cell: (it) => h("a", { href: incidentHref(it) }, time(it.time)) }),
  column.text("Severity", (it) => it.severity, { sort: "severity", cell: severityBadge, isGreatestFirst: true }),
  column.text("Kind", (it) => it.kind, { sort: "kind", cell: (it) => kindName(it.kind) }),
  column.place("Where", column.itself, { sort: "place" }),
  column.text("What happened", (it) => it.summary, { kind: "cut grow", cell: (it) => h("a.quiet", { href: incidentHref(it), tabindex: -1, title: it.summary }, gist(it)) }),
  column.span("Lasted", (it) => it.duration, { sort: "duration", cell: (it) => (isOpen(it) ? stateBadge(it) : duration(it.duration)) }),
  column.number("Flows", (it) => it.flow_count, { sort: "flows", kind: "number extra" }),
  column.number("Drops", (it) => it.drops, { sort: "drops", kind: "number extra" }),
  column.text("ID", (it) => it.id, { isCsvOnly: true }),
];

const ask = (parameters, signal) => getJoined("incidents", { flows: 0, ...parameters }, signal);

/** Its `card` draws it. `keep` applies what the API has no filter for. */
export function watchIncidents(filter, range, signal, { keep, ...options } = {}) {
  const load = async (sort, cursor, limit) => {
    const order = sort.startsWith("-") ? sort.slice(1) : `${sort}:asc`;
    const page = await ask({ ...filter, ...range.query, sort: order, cursor, limit, ...(keep && { flows: null }) }, signal);
    // The API's `more` is only a lower bound.
    const items = keep ? page.items.filter(keep) : page.items;
    return { ...page, items, more: undefined, notes: page.items.length && !items.length ? ["No incident lists this flow.", ...page.notes] : page.notes };
  };
  const result = remoteList({ sort: "-time", prefix: "incidents_", size: 10, range, signal, load, ...options });
  result.body = () => {
    const { items, next, notes: sentences } = result.value;
    if (!items.length && !next) return quiet(prose(sentences) || "No incident matches.");
    const rowAttributes = ({ id }) => ({ key: id, "data-incident": id });
    return [notes(result.value), result.draw({ id: "incidents", columns: COLUMNS, attributes: { class: "incidents stacked" }, rowAttributes })];
  };
  result.card = () => card("Incidents", h("a", { href: href("incidents", filter) }, "Filter them"), refusal(result) || (result.value ? result.body() : quiet("Loading…")));
  return result;
}

/** The most severe of the range, and among equals the newest. */
export const watchWorst = (filter, range, signal) => range.poll(5000, signal, () => ask({ ...filter, ...range.query, sort: "severity", limit: MARKED }, signal));

/** A mark for each incident, as tall as it is severe. */
export function timeline({ value: { items = [], next } = {} }, range) {
  const { to } = range;
  // A run that has just begun does not fill the usual hour.
  const first = items.reduce((least, it) => Math.min(least, parseTime(it.time)), to);
  const from = range.isChosen || !items.length ? range.from : Math.max(range.from, Math.min(to - LEAST_SPAN_MS, first - (to - first) / 20));
  const draw = (width) => {
    const plot = { left: 0, right: width, top: 2, bottom: HEIGHT - 22 };
    const x = (at) => (Math.max(0, Math.min(1, (at - from) / (to - from || 1))) * width).toFixed(1);
    const [handlers, selection] = dragging("timeline", plot, (...ends) => showPeriod(...ends.map((end) => from + end * (to - from))));
    const mark = (incident) => {
      const [left, tall] = [Math.min(width - 4, x(parseTime(incident.time))), 10 * (1 + Object.keys(SEVERITIES).indexOf(incident.severity))];
      const ontip = () => tip(`${kindName(incident.kind)} at ${placeName(incident)}`, [["Began", dayAndClock(parseTime(incident.time))], ["Severity", incident.severity]]);
      return h("a", { key: incident.id, href: incidentHref(incident), tabindex: -1, class: SEVERITIES[incident.severity], ontip },
        h("rect.length", { x: left, width: Math.max(0, x(endOf(incident, to)) - left), y: plot.bottom - tall, height: tall }),
        h("rect.mark", { x: left, width: 4, y: plot.bottom - tall, height: tall, rx: 1 }));
    };
    return h("svg.chart.timeline", { width, height: HEIGHT, role: "img", "aria-label": "Incidents over time", ...handlers },
      gapBands(from, to, x, plot.top, plot.bottom),
      h("line.grid", { x1: 0, x2: width, y1: plot.bottom, y2: plot.bottom }),
      h("g", items.map(mark)), timeAxis(from, to, x, plot), selection);
  };
  return h("section.card.strip", { "aria-label": "Timeline" },
    h("div", h("h2", "Timeline"), h("p.aside", next ? `the worst ${count(items.length)} incidents` : "drag to choose a time"), gapKey(from, to) && h("ul.legend", gapKey(from, to))),
    measured("timeline", HEIGHT, draw));
}
