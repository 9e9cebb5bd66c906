// The topology as a picture. Each half of a cable shows the queue of the node that it leaves.

import { h, measured } from "./dom.js";
import { count } from "./format.js";
import { arrange } from "./layout.js";
import { nodeHref, nodeName, placeName, portKey, queueHref } from "./links.js";
import { store } from "./store.js";
import { tip } from "./tooltip.js";
import { depthLevel } from "./widgets.js";

const MAX_NODES = 200;
const MAX_LINKS = 2000;
/** With more links between nodes than this, a link that has lost its flows would be hidden among them. */
const DENSE_LINKS = 80;
const NODE_HEIGHT = 26;
const LEAST_COLUMN = 58;
const STUB = 26;
const CHARACTER_WIDTH = 6.6;
const DIGIT_WIDTH = 7.4;
/** The later are drawn on top. */
const LEVELS = ["idle", "unknown", "clear", "shallow", "building", "congested"];

/** The links, each with its port's fullest queue, and a link for each queue that no known path crosses. */
export function linksWithQueues({ links, queues }) {
  const fullest = new Map();
  for (const queue of queues) {
    const other = fullest.get(portKey(queue));
    if (!other || (queue.peak ?? -1) > (other.peak ?? -1)) fullest.set(portKey(queue), queue);
  }
  const onPaths = new Set(links.map(portKey));
  const others = [...fullest.values()].filter((queue) => !onPaths.has(portKey(queue)));
  return [...links, ...others.map(({ node_id, egress_port }) => ({ node_id, egress_port }))].map((link) => {
    const queue = fullest.get(portKey(link));
    const level = depthLevel(queue?.peak);
    const isAlarming = level === "building" || level === "congested";
    return { ...link, queue, level: link.flows === 0 && !isAlarming ? "idle" : level };
  });
}

/** Of a large network, the nodes with the lowest IDs: any choice by load would reshuffle the picture. */
function drawable(topology) {
  const nodes = topology.nodes.slice(0, MAX_NODES);
  const ids = new Set(nodes.map(({ node_id }) => node_id));
  const all = linksWithQueues(topology);
  const links = all.filter((link) => ids.has(link.node_id) && ids.has(link.next_node_id ?? link.node_id)).slice(0, MAX_LINKS);
  return { nodes, links, isPartial: links.length < all.length || nodes.length < topology.nodes.length };
}

const between = (a, b, share = 0.5) => ({ x: a.x + (b.x - a.x) * share, y: a.y + (b.y - a.y) * share });
const xy = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
/** Spreads `size` things around zero. */
const spread = (index, size, gap, room) => (index - (size - 1) / 2) * Math.min(gap, room / size);

function cable(from, to, offset, isHalf, rowGap) {
  let [start, end] = [from, to].map(({ x, y }) => ({ x: x + offset, y }));
  let control = between(start, end);
  if (from.y !== to.y) {
    const edge = (Math.sign(to.y - from.y) * NODE_HEIGHT) / 2;
    [start, end] = [{ ...start, y: start.y + edge }, { ...end, y: end.y - edge }];
  } else if (Math.abs(from.column - to.column) === 1) {
    [start, control, end] = [from, between(from, to), to].map(({ x, y }) => ({ x, y: y + offset / 2 }));
  } else {
    // Over the nodes between them.
    control.y -= Math.min(1.4 * rowGap, 40 + Math.abs(from.x - to.x) * 0.3) + offset;
  }
  if (!isHalf) return `M${xy(start)}Q${xy(control)} ${xy(end)}`;
  const bend = between(start, control);
  return `M${xy(start)}Q${xy(bend)} ${xy(between(bend, between(control, end)))}`;
}

function linkTip(link, seconds) {
  return tip(placeName({ ...link, queue_id: link.queue?.queue_id }), [
    link.flows !== undefined && ["Leads to", link.next_node_id === undefined ? "end of path" : nodeName(link.next_node_id)],
    ["Depth now", count(link.queue?.depth)],
    [`Peak in ${seconds} s`, count(link.queue?.peak)],
    ["Utilisation", count(link.utilization)],
    ["Flows", count(link.flows)],
  ]);
}

function drawLinks(links, places, rowGap, seconds) {
  const bundles = Map.groupBy(links, (link) => `${link.node_id} ${link.next_node_id}`);
  const isDense = links.filter((link) => places.has(link.next_node_id)).length > DENSE_LINKS;
  const draw = (link) => {
    const [from, to] = [places.get(link.node_id), places.get(link.next_node_id)];
    const bundle = bundles.get(`${link.node_id} ${link.next_node_id}`);
    const reverse = bundles.get(`${link.next_node_id} ${link.node_id}`);
    const offset = spread(bundle.indexOf(link), Math.max(bundle.length, reverse?.length ?? 0), to ? 10 : 22, from.width - 8);
    const d = to && to !== from
      ? cable(from, to, offset, Boolean(reverse), rowGap)
      : `M${xy({ x: from.x + offset, y: from.y + NODE_HEIGHT / 2 })}v${STUB}`;
    const attributes = {
      key: `${portKey(link)} ${link.next_node_id}`,
      class: isDense && to ? `${link.level} dense` : link.level,
      href: queueHref({ ...link, queue_id: link.queue?.queue_id }),
      "aria-label": `${placeName(link)}: ${link.level}`,
      // The node's page lists every port, so the keyboard need not stop at the calm ones.
      tabindex: link.level === "congested" ? 0 : -1,
      ontip: () => linkTip(link, seconds),
    };
    return h("a.link", attributes, h("path.reach", { d }), h("path.wire", { d }));
  };
  return links.toSorted((a, b) => LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level)).map(draw);
}

/** A name may be cut short, but an ID that is cut would be another node's. */
function leastColumn(row) {
  const digits = row.filter((id) => !store.nodeNames.has(id)).map((id) => String(id).length);
  return Math.max(LEAST_COLUMN, Math.max(0, ...digits) * DIGIT_WIDTH + 14);
}

function drawNode({ node_id, flows }, { x, y, width }, isCongested) {
  const name = [...nodeName(node_id)];
  const room = Math.floor((width - 4) / (store.nodeNames.has(node_id) ? CHARACTER_WIDTH : DIGIT_WIDTH));
  const label = name.length <= room ? name.join("") : store.nodeNames.has(node_id) ? `${name.slice(0, room - 1).join("")}…` : node_id;
  const attributes = {
    key: node_id,
    class: isCongested && "congested",
    href: nodeHref(node_id),
    "aria-label": nodeName(node_id),
    ontip: () => tip(nodeName(node_id), [["Node ID", node_id], ["Flows", count(flows)]]),
  };
  return h("a.node", attributes,
    h("rect", { x: x - width / 2, y: y - NODE_HEIGHT / 2, width, height: NODE_HEIGHT, rx: 6 }),
    h("text", { x, y }, label));
}

function legend(seconds) {
  const { congestion_low: low, congestion_high: high } = store.thresholds;
  const labels = {
    clear: "empty",
    shallow: `up to ${count(low)}`,
    building: `over ${count(low)}`,
    congested: `congested, ${count(high)} or more`,
    idle: "no flows",
    unknown: "not reported",
  };
  const keys = Object.entries(labels).map(([level, label]) => h("li", h("i", { class: level }), label));
  return h("ul.legend", h("li", `Peak queue depth in ${seconds} s:`), keys);
}

function drawMap(topology) {
  const { nodes, links, isPartial } = drawable(topology);
  const rows = arrange(nodes, links);
  const seconds = topology.peak_window / 1e9;
  const rowGap = Math.max(70, Math.min(150, 280 / Math.max(1, rows.length - 1)));
  const columnsOnTop = new Map(rows.at(-1).map((id, column) => [id, column]));
  const hasArcsOnTop = links.some((link) => Math.abs(columnsOnTop.get(link.node_id) - columnsOnTop.get(link.next_node_id)) > 1);
  const top = hasArcsOnTop ? 0.7 * rowGap + 16 : 32;
  const height = top + (rows.length - 1) * rowGap + STUB + 28;
  const congested = new Set(links.filter(({ level }) => level === "congested").map(({ node_id }) => node_id));
  const longestName = Math.max(...nodes.map(({ node_id }) => nodeName(node_id).length));

  const draw = (room) => {
    const width = Math.max(room, ...rows.map((row) => row.length * leastColumn(row)));
    const places = new Map(rows.flatMap((row, tier) => row.map((id, column) => [id, {
      column,
      x: ((column + 0.5) * width) / row.length,
      y: top + (rows.length - 1 - tier) * rowGap,
      width: Math.min(width / row.length - 6, longestName * CHARACTER_WIDTH + 24),
    }])));
    return h("svg.map", { width, height, role: "group", "aria-label": "Nodes and links" },
      h("g", drawLinks(links, places, rowGap, seconds)),
      h("g", nodes.map((node) => drawNode(node, places.get(node.node_id), congested.has(node.node_id)))));
  };
  return { draw, height, seconds, isPartial, size: [nodes.length, links.length] };
}

// Events redraw the page many times between two topologies.
const drawn = new WeakMap();

export function map(topology) {
  if (!drawn.has(topology)) drawn.set(topology, drawMap(topology));
  const picture = drawn.get(topology);
  const atWidth = (width) => {
    if (picture.width !== width) Object.assign(picture, { width, svg: picture.draw(width) });
    return picture.svg;
  };
  const [nodes, links] = picture.size.map(count);
  return h("div.plot",
    measured("map", picture.height, atWidth),
    legend(picture.seconds),
    picture.isPartial && h("p.footnote", `The network is too large to draw whole: these are its first ${nodes} nodes and ${links} links.`),
    topology.truncated && h("p.footnote", "The network has more links or queues than the appliance keeps, so some are missing."));
}
