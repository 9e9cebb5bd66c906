// What both pictures of the network draw alike: nodes, their tooltips, and the paths of a flow.

import { h } from "./dom.js";
import { count, sentence, words } from "./format.js";
import { nodeHref, nodeName, placeName } from "./links.js";
import { store } from "./store.js";
import { tip } from "./tooltip.js";

export const CHARACTER_WIDTH = 6.5;
const LISTED_TROUBLES = 4;

export const xy = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;

export function linkTip(link, network) {
  return tip(placeName({ ...link, queue_id: link.queue?.queue_id }), [
    link.flows !== undefined && ["Leads to", link.next_node_id === undefined ? "end of path" : nodeName(link.next_node_id)],
    network.isLive && ["Depth now", count(link.queue?.depth)],
    [`Peak in ${network.window}`, count(link.queue?.peak)],
    network.isLive ? ["Utilisation", count(link.utilization)] : ["Drops", count(link.queue?.drops)],
    ["Flows", count(link.flows)],
  ]);
}

/** A name keeps its end, which tells it from its neighbours'. An ID that was cut would be another node's. */
function fitted(id, width) {
  const [name, room] = [[...(store.nodeNames.get(id) ?? String(id))], Math.floor((width - 4) / CHARACTER_WIDTH)];
  return name.length <= room ? name.join("") : store.nodeNames.has(id) && room > 3 && `…${name.slice(1 - room).join("")}`;
}

export const longestName = (ids) => ids.reduce((most, id) => Math.max(most, (store.nodeNames.get(id) ?? String(id)).length), 3);

/** `scene` has the `troubles` of nodes, those that are `found`, and those of an `overlay`. */
export function drawNode({ node_id, flows }, { x, y, width, height }, scene, more = {}) {
  const trouble = scene.troubles.get(node_id);
  const isOnPath = scene.overlay?.nodes.has(node_id);
  const isFound = scene.found?.has(node_id);
  const ontip = () => tip(nodeName(node_id), [
    ["Node ID", node_id],
    ...Object.entries(store.nodeLabels.get(node_id) ?? {}).map(([key, value]) => [sentence(words(key)), value]),
    ["Flows", count(flows)],
    ...(trouble?.reasons.slice(0, LISTED_TROUBLES) ?? []),
    trouble?.reasons.length > LISTED_TROUBLES && ["", `and ${trouble.reasons.length - LISTED_TROUBLES} more`],
  ]);
  const classes = [trouble?.level, isOnPath && "on-path", isFound && "found", scene.found && !isFound && "dim"];
  const label = height > 16 && fitted(node_id, width);
  return h("a.node", { key: node_id, class: classes.filter(Boolean).join(" "), href: nodeHref(node_id), "aria-label": nodeName(node_id), ontip, ...more },
    h("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: Math.min(5, height / 5) }),
    label && h("text", { x, y }, label));
}

/** Of a flow: the nodes that it crosses, and each step with the share of its packets. Switches in no known order have no steps. */
export function overlayOf({ path, hole_at, members = [{ path, hole_at, share: 1 }], switches }) {
  if (switches) return { nodes: new Set(switches.map(({ node_id }) => node_id)), steps: [] };
  const steps = new Map();
  for (const member of members) {
    member.path.slice(1).forEach((to, hop) => {
      const key = `${member.path[hop]} ${to}`;
      if (hop + 1 !== member.hole_at) steps.set(key, { from: member.path[hop], to, share: (steps.get(key)?.share ?? 0) + member.share });
    });
  }
  return { nodes: new Set(members.flatMap((member) => member.path)), steps: [...steps.values()] };
}

/** From the border of one node to that of another. */
export function line(from, to) {
  const edge = (Math.sign(to.y - from.y) * from.height) / 2;
  if (!edge) return `M${xy(from)}Q${xy({ x: (from.x + to.x) / 2, y: from.y - 2 * from.height })} ${xy(to)}`;
  return `M${xy({ x: from.x, y: from.y + edge })}L${xy({ x: to.x, y: to.y - edge })}`;
}

/** A flow's steps, and the links that an incident is about. */
export function drawOverlay({ overlay, broken }, places) {
  const isDrawn = ({ from, to }) => places.has(from) && places.has(to);
  const d = ({ from, to }) => line(places.get(from), places.get(to));
  return h("g.overlay",
    broken.filter(isDrawn).map((step) => h("path.broken", { d: d(step) })),
    overlay?.steps.filter(isDrawn).map((step) => h("path.step", { d: d(step), "stroke-width": (1 + 2.5 * Math.min(1, step.share)).toFixed(1) })));
}
