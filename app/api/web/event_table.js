// Events as rows.

import { flowsSeen } from "./bursts.js";
import { blamed, culpritLink, percent } from "./culprits.js";
import { h, redraw } from "./dom.js";
import { count, duration, plural, words } from "./format.js";
import { flowLink, nodeLink, pathLinks, queueLink } from "./links.js";
import { shareRange } from "./path_set.js";
import { COUNT_TYPES, countsDetail, markingQueues } from "./roce.js";
import { badge, table, time } from "./widgets.js";

const HOLD_MS = 2000;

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

export function eventBadge({ type, reason, path_set }) {
  if (type === "congestion") return reason === "start" ? badge("bad", "Congestion") : badge("good", "Congestion over");
  if (type in COUNT_TYPES) return badge("warn", COUNT_TYPES[type]);
  if (type === "drop") return badge("warn", "Drop");
  if (type === "dead_link") return reason === "start" ? badge("bad", "Dead link") : badge("good", "Link in use");
  if (type === "flow_path" && reason === "change" && path_set) return badge("plain", "Spread");
  if (type === "flow_path" && reason === "change") return badge("info", "Path change");
  return [badge("plain", TYPE_NAMES[type] ?? type), reason !== "change" && h("span.faint", ` ${reason}`)];
}

export const dropCause = ({ drop_reason, drop_code }) => (drop_code === undefined ? "reason not reported" : `${words(drop_reason)} (${drop_code})`);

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
    if (event.path_set) return "in a set of paths";
    if (event.previous_path_set) return "on one path again";
    if (!event.previous_path) return plural(event.path.length, "hop");
    const left = event.previous_path.filter((id) => !event.path.includes(id));
    return left.length ? ["left ", left.map((id, at) => [at > 0 && ", ", nodeLink(id)])] : event.hole_at === event.previous_hole_at ? "other ports or order" : event.hole_at ? "hops missing" : "no hop missing now";
  }
  const format = event.type.endsWith("latency") ? duration : count;
  return [event.reason === "change" && h("span.faint", `${format(event.previous)} → `), format(event.value)];
}

// A row that is the same object as before costs nothing to draw again.
const rows = new WeakMap();

function row(event) {
  if (!rows.has(event)) {
    const [top] = blamed(event);
    const culprit = top && [culpritLink(top), h("span.faint", ` ${percent(top.share)}, `)];
    const flows = event.flow ? flowLink(event.flow) : event.flows && [culprit, h("span.faint", "flow_count" in event ? plural(event.flow_count, "flow") : flowsSeen(event))];
    const cells = [time(event), eventBadge(event), place(event), detail(event), flows].map((cell) => h("td", cell));
    rows.set(event, h("tr", { key: event.id, "data-event": event.id }, cells));
  }
  return rows.get(event);
}

/** Gives a function that draws events. Its rows stand still under a moving pointer, so that they can be clicked. */
export function eventTable() {
  let shown = [];
  let hold = null;
  const release = () => {
    clearTimeout(hold);
    hold = null;
    redraw();
  };
  const onpointermove = ({ movementX, movementY }) => {
    if (!movementX && !movementY) return;
    clearTimeout(hold);
    hold = setTimeout(release, HOLD_MS);
  };
  return (events) => {
    if (hold === null) shown = events;
    const attributes = { class: "events", onpointermove, onpointerleave: release };
    return table(["Time", "Event", "Where", "Detail", "Flow"], shown.map(row), attributes);
  };
}
