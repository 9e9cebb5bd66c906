// A network that is small enough to draw with every cable. Each half of a cable shows the queue of the node that it leaves.

import { h } from "./dom.js";
import { placeName, portKey, queueHref } from "./links.js";
import { CHARACTER_WIDTH, drawNode, drawOverlay, linkTip, longestName, xy } from "./map_parts.js";
import { LEVELS } from "./network.js";

const MAX_LINKS = 800;
/** With more links between nodes than this, a link that has lost its flows would be hidden among them. */
const DENSE_LINKS = 80;
const NODE_HEIGHT = 26;
const LEAST_COLUMN = 52;
const STUB = 22;

const between = (a, b, share = 0.5) => ({ x: a.x + (b.x - a.x) * share, y: a.y + (b.y - a.y) * share });
/** Spreads `size` things around zero. */
const spread = (index, size, gap, room) => (index - (size - 1) / 2) * Math.min(gap, room / size);
const columnsOf = ({ rows }) => Math.max(...rows.map((row) => row.length));
const allColumns = (groups) => groups.reduce((sum, group) => sum + columnsOf(group), 0);

export function canWire({ network, layout: { bands, groups } }, width) {
  const column = Math.max(LEAST_COLUMN, Math.min(10, longestName(network.nodes.map(({ node_id }) => node_id))) * CHARACTER_WIDTH + 10);
  return network.links.length <= MAX_LINKS && column * Math.max(allColumns(groups), ...bands.map(columnsOf)) <= width;
}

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

function drawLinks(network, places, rowGap) {
  const { links } = network;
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
      ontip: () => linkTip(link, network),
    };
    return h("a.link", attributes, h("path.reach", { d }), h("path.wire", { d }));
  };
  return links.toSorted((a, b) => LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level)).map(draw);
}

export function wiredMap(scene, width) {
  const { network, layout: { tiers, bands, groups } } = scene;
  const highest = Math.max(...tiers.values());
  const rowGap = Math.max(70, Math.min(140, 250 / Math.max(1, highest)));
  const hasArcsOnTop = network.links.some((link) => [link.node_id, link.next_node_id].every((id) => tiers.get(id) === highest));
  const top = hasArcsOnTop ? 0.7 * rowGap + 16 : 28;
  const yOf = (id) => top + (highest - tiers.get(id)) * rowGap;
  const hasBoxes = groups.length > 1;
  const height = top + highest * rowGap + STUB + (hasBoxes ? 44 : 24);
  const nodeWidth = longestName([...tiers.keys()]) * CHARACTER_WIDTH + 24;

  const places = new Map();
  const put = ({ rows }, left, room, first) => rows.forEach((row) => row.forEach((id, at) =>
    places.set(id, { column: first + at, x: left + ((at + 0.5) * room) / row.length, y: yOf(id), width: Math.min(room / row.length - 6, nodeWidth), height: NODE_HEIGHT })));
  bands.forEach((band) => put(band, 0, width, 0));
  const boxes = groups.map((group, at) => {
    const [first, column] = [allColumns(groups.slice(0, at)), width / allColumns(groups)];
    const [left, room, y] = [first * column + 3, columnsOf(group) * column - 6, yOf(group.rows[0][0]) - 22];
    put(group, left, room, first);
    const label = group.title.length * CHARACTER_WIDTH < room && h("text.title", { x: left + 8, y: height - 14 }, group.title);
    return hasBoxes && [h("rect.group", { x: left, y, width: room, height: height - y - 2, rx: 6 }), label];
  });
  return h("svg.map", { width, height, role: "group", "aria-label": "Nodes and links", class: scene.overlay && "has-overlay" },
    h("g", boxes),
    h("g", drawLinks(network, places, rowGap)),
    drawOverlay(scene, places),
    h("g", network.nodes.map((node) => drawNode(node, places.get(node.node_id), scene))));
}
