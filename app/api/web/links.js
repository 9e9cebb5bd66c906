// The names of nodes, ports, queues and flows, and links to their pages.

import { h } from "./dom.js";
import { flowText, plural } from "./format.js";
import { href } from "./router.js";
import { store } from "./store.js";

export const nodeName = (id) => store.nodeNames.get(id) ?? `node ${id}`;

export function portName({ node_id, egress_port }) {
  if ((egress_port ?? null) === null) return "unknown port";
  const name = store.portNames.get(`${node_id}:${egress_port}`);
  return name ? `port ${egress_port} (${name})` : `port ${egress_port}`;
}

/** Most ports use queue 0 alone, so that one goes without saying. */
export const queueLabel = (place) => `${portName(place)}${place.queue_id ? ` queue ${place.queue_id}` : ""}`;
/** A place with neither is a whole node. */
const isNode = (place) => place.egress_port === undefined && place.queue_id === undefined;
export const placeName = (place) => (isNode(place) ? nodeName(place.node_id) : `${nodeName(place.node_id)} ${queueLabel(place)}`);
export const portKey = ({ node_id, egress_port }) => `${node_id}:${egress_port}`;
export const queueKey = (place) => `${portKey(place)}:${place.queue_id}`;

export function queueHref({ node_id, egress_port, queue_id }, more = {}) {
  return href("queue", { node: node_id, egress_port, queue_id, ...more });
}

export const nodeHref = (id) => href("node", { node: id });
export const nodeLink = (id) => h("a", { href: nodeHref(id) }, nodeName(id));
export const queueLink = (place, more) => h("a", { href: queueHref(place, more) }, placeName(place));
export const placeLink = (place) => (isNode(place) ? nodeLink(place.node_id) : queueLink(place));
export const flowLink = (flow) => h("a.flow", { href: href("flow", flow) }, flowText(flow));

/** The end nodes of a set of paths, or of a flow that is spread over one. */
function setLinks({ members, path = members[0].path }) {
  const between = members ? plural(members.length, "path") : "several paths";
  return h("span.path", nodeLink(path[0]), h("span.faint", ` › ${between} › `), nodeLink(path.at(-1)));
}

/** Of a flow or a path event. Marks the nodes that were not on the previous path, and the place where hops are missing. */
export function pathLinks({ path, previous_path = path, hole_at, path_set, members, switches }) {
  if (switches) return h("span.path", switches.map(({ node_id }, at) => [at > 0 && ", ", nodeLink(node_id)]), h("span.faint", switches.length > 1 ? " (order unknown)" : " (sampled)"));
  if (path_set) return setLinks({ path, members });
  const step = (id, hop) => [
    hop > 0 && h("span.faint", " › "),
    h("a", { href: nodeHref(id), class: !previous_path.includes(id) && "differs" }, nodeName(id)),
    hop + 1 === hole_at && h("span.faint", " › (hops missing)"),
  ];
  return h("span.path", path.map(step));
}

export function pathText({ members, path = members[0].path, hole_at, path_set, switches }) {
  if (switches) return `${switches.map(({ node_id }) => nodeName(node_id)).join(", ")} (order unknown)`;
  if (path_set) return [nodeName(path[0]), members ? plural(members.length, "path") : "several paths", nodeName(path.at(-1))].join(" > ");
  return path.map((id, hop) => nodeName(id) + (hop + 1 === hole_at ? " > (hops missing)" : "")).join(" > ");
}
