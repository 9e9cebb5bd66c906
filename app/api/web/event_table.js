// Events as rows.

import * as column from "./columns.js";
import { blamed, culpritLink } from "./culprits.js";
import { h, textOf } from "./dom.js";
import { flowCount } from "./episode.js";
import { count, duration, percent, plural, words } from "./format.js";
import { flowLink, nodeLink, pathLinks, queueLink } from "./links.js";
import { shareRange } from "./path_set.js";
import { COUNT_TYPES, countsDetail, markingQueues } from "./roce.js";
import { badge } from "./widgets.js";

export const TYPE_NAMES = {
  congestion: "Congestion",
  drop: "Drop",
  flow_path: "Path",
  flow_latency: "Flow latency",
  hop_latency: "Hop latency",
  queue_occupancy: "Queue depth",
  queue_congestion: "Queue status",
  link_utilization: "Utilisation",
  path_set: "Path set",
  dead_link: "Dead link",
  ...COUNT_TYPES,
};

export function eventBadge({ type, reason, path_set, switches }) {
  if (type === "congestion") return reason === "start" ? badge("bad", "Congestion") : badge("good", "Congestion over");
  if (type in COUNT_TYPES) return badge("warn", COUNT_TYPES[type]);
  if (type === "drop") return badge("warn", "Drop");
  if (type === "dead_link") return reason === "start" ? badge("bad", "Dead link") : badge("good", "Link in use");
  if (type === "flow_path" && reason === "change" && switches) return badge("plain", "Another switch");
  if (type === "flow_path" && reason === "change" && path_set) return badge("plain", "Spread");
  if (type === "flow_path" && reason === "change") return badge("info", "Path change");
  return [badge("plain", TYPE_NAMES[type] ?? type), reason !== "change" && h("span.faint", ` ${reason}`)];
}

const dropCause = ({ drop_reason, drop_code }) => (drop_code === undefined ? "reason not reported" : `${words(drop_reason)} (${drop_code})`);

function place(event) {
  if (event.marks || event.mac) return event.mac ?? markingQueues(event);
  if (event.type === "flow_path" || event.type === "path_set") return pathLinks(event);
  if (event.type === "hop_latency") return nodeLink(event.node_id);
  return "node_id" in event && queueLink(event, event.type === "congestion" ? { episode: event.id } : {});
}

function detail(event) {
  if (event.type in COUNT_TYPES) return countsDetail(event);
  if (event.type === "drop") return dropCause(event);
  if (event.type === "congestion") {
    if (event.reason === "start") return `depth ${count(event.peak)}`;
    return `peak ${count(event.peak)}, lasted ${duration(event.duration)}`;
  }
  if (event.type === "dead_link") return ["next_node_id" in event && ["to ", nodeLink(event.next_node_id), ", "], `silent for ${duration(1e6 * (Date.parse(event.time) - Date.parse(event.last_seen)))}`];
  if (event.type === "path_set") return shareRange(event.members);
  if (event.type === "flow_path") {
    if (event.switches) return `seen at ${plural(event.switches.length, "node")}`;
    if (event.path_set) return "in a set of paths";
    if (event.previous_path_set) return "on one path again";
    if (!event.previous_path) return plural(event.path.length, "hop");
    const left = event.previous_path.filter((id) => !event.path.includes(id));
    return left.length ? ["left ", left.map((id, at) => [at > 0 && ", ", nodeLink(id)])] : event.hole_at === event.previous_hole_at ? "other ports or order" : event.hole_at ? "hops missing" : "no hop missing now";
  }
  const format = event.type.endsWith("latency") ? duration : count;
  return [event.reason === "change" && h("span.faint", `${format(event.previous)} → `), format(event.value)];
}

function flows(event) {
  const [top] = blamed(event);
  const culprit = top && [culpritLink(top), h("span.faint", ` ${percent(top.share)}, `)];
  const seen = () => ("flow_count" in event ? plural(event.flow_count, "flow") : `${flowCount(event.flows.length)} flow${event.flows.length === 1 ? "" : "s"} seen`);
  return event.flow ? flowLink(event.flow) : event.flows && [culprit, h("span.faint", seen())];
}

const drawn = (title, cell, more) => column.text(title, (event) => textOf(cell(event)), { cell, sort: title.toLowerCase(), ...more });
/** As text, 900 ns would come after 2 ms. */
const byAmount = (event) => `${event.type} ${event.value ?? event.peak ?? textOf(detail(event))}`;

export const EVENT_COLUMNS = [
  column.when("Time", (event) => event.time, { sort: "time" }),
  drawn("Event", eventBadge),
  drawn("Where", place),
  drawn("Detail", detail, { order: byAmount }),
  drawn("Flow", flows),
  ...["id", "type", "reason", "value"].map((field) => column.text(field, (event) => event[field], { isCsvOnly: true })),
];
