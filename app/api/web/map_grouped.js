// A large network: every switch as a cell in its tier and group. Cables are drawn where there is trouble, along a
// flow, and for the switch under the pointer.

import { h, redraw } from "./dom.js";
import { count, plural } from "./format.js";
import { queueHref } from "./links.js";
import { CHARACTER_WIDTH, drawNode, drawOverlay, line, linkTip, longestName } from "./map_parts.js";
import { here } from "./router.js";

const [PADDING, TITLE, GAP, TIER_GAP] = [8, 24, 8, 7];
/** Without a chosen zoom, it is the closest at which the map is no taller than this. */
const USUAL_HEIGHT = 560;
const MAX_WIRES = 400;
export const CLOSEST = 3;

/** The switch under the pointer, and at which address. */
let pointed = {};

/** At each zoom, a cell's size with the space around it. The closest has room for names. */
function cellAt(zoom, ids) {
  const named = { width: Math.min(24, longestName(ids)) * CHARACTER_WIDTH + 14, height: 26, space: 4 };
  return [{ width: 9, height: 9, space: 2 }, { width: 13, height: 13, space: 3 }, { width: 20, height: 18, space: 4 }, named][zoom];
}

/** Fills boxes of one size from left to right, under the bands. */
function place(bands, groups, width, cell) {
  const [places, boxes] = [new Map(), []];
  const across = (room) => Math.max(1, Math.floor((room - 2 * PADDING + cell.space) / cell.width));
  const fill = (part, left, top, room) => {
    let y = top + TITLE;
    for (const row of part.rows) {
      const lines = Math.ceil(row.length / across(room));
      const perLine = Math.ceil(row.length / lines);
      row.forEach((id, at) => places.set(id, {
        x: left + room / 2 + ((at % perLine) - (perLine - 1) / 2) * cell.width,
        y: y + (Math.floor(at / perLine) + 0.5) * cell.height,
        width: cell.width - cell.space,
        height: cell.height - cell.space,
      }));
      y += lines * cell.height + TIER_GAP * (cell.height > 20 ? 3 : 1);
    }
    boxes.push({ part, x: left, y: top, width: room, height: y - top - (cell.height > 20 ? 2 * TIER_GAP : 0) });
    return boxes.at(-1);
  };
  let top = bands.reduce((y, band) => y + fill(band, 0, y, width).height + 2 * GAP, 0);
  const widest = groups.reduce((most, { rows }) => Math.max(most, ...rows.map((row) => row.length)), 1);
  // Boxes with names are wide, and a path between two reads best if they stand side by side.
  const wanted = Math.max(128, Math.min(widest, Math.ceil((cell.height > 20 ? 1 : 2) * Math.sqrt(widest)) - 1) * cell.width + 2 * PADDING);
  const columns = Math.max(1, Math.min(groups.length, Math.floor((width + GAP) / (wanted + GAP))));
  const room = (width + GAP) / columns - GAP;
  for (let first = 0; first < groups.length; first += columns) {
    const row = groups.slice(first, first + columns).map((group, at) => fill(group, at * (room + GAP), top, room));
    const height = Math.max(...row.map((box) => box.height));
    row.forEach((box) => (box.height = height));
    top += height + GAP;
  }
  return { places, boxes, height: top - GAP };
}

function drawBox({ part, x, y, width, height }, scene, isGroup) {
  const troubled = part.ids.filter((id) => scene.troubles.has(id));
  const level = troubled.some((id) => scene.troubles.get(id).level === "congested") ? "congested" : troubled.length > 0 && "building";
  const room = Math.floor((width - 2 * PADDING - 26) / 6);
  const title = h("text.title", { x: x + PADDING, y: y + 13 }, part.title.length > room ? `${part.title.slice(0, room - 1)}…` : part.title);
  const label = `${part.title}: ${plural(part.ids.length, "node")}${troubled.length ? `, ${count(troubled.length)} with trouble` : ""}`;
  const frame = h("rect.group", { x: x + 0.5, y: y + 0.5, width: width - 1, height: height - 1, rx: 6 });
  const parts = [frame, title, h("text.size", { x: x + width - PADDING, y: y + 13 }, count(part.ids.length))];
  const link = { id: `group-${part.ids[0]}`, href: here({ "map.group": part.ids[0], "map.zoom": null }), "aria-label": label };
  return h(isGroup ? "a.box" : "g.box", { key: part.ids[0], class: level, ...(isGroup && link) }, parts);
}

/** Gives the `zoom`, and a function that draws it. `scene.groups` are those to show. */
export function groupedMap(scene, width) {
  const { network, layout, groups } = scene;
  const ids = [...layout.bands, ...groups].flatMap((part) => part.ids);
  const at = (zoom) => ({ zoom, ...place(layout.bands, groups, width, cellAt(zoom, ids)) });
  let picture = at(scene.zoom ?? CLOSEST);
  while (scene.zoom === undefined && !scene.isFocused && picture.zoom > 0 && picture.height > USUAL_HEIGHT) picture = at(picture.zoom - 1);
  const { zoom, places, boxes, height } = picture;

  const isDrawn = (link) => places.has(link.node_id) && places.has(link.next_node_id);
  const d = (link) => line(places.get(link.node_id), places.get(link.next_node_id));
  const wire = (link) =>
    h("a.link", { class: link.level, tabindex: -1, "aria-hidden": "true", href: queueHref(link.queue ?? link), ontip: () => linkTip(link, network) },
      h("path.reach", { d: d(link) }), h("path.wire", { d: d(link) }));
  const alarming = ["congested", "building"].flatMap((level) => network.links.filter((link) => link.level === level && isDrawn(link)));
  const point = (id) => () => void ((pointed = { id, url: location.href }), redraw());
  const cell = (node) => drawNode(node, places.get(node.node_id), scene, {
    // The keyboard reaches the calm ones through their group.
    tabindex: scene.isFocused || groups.length === 1 || scene.troubles.has(node.node_id) || scene.found?.has(node.node_id) ? 0 : -1,
    onpointerenter: point(node.node_id), onpointerleave: point(null), onfocus: point(node.node_id), onblur: point(null),
  });
  const frames = h("g", boxes.map((box) => drawBox(box, scene, groups.length > 1 && groups.includes(box.part))));
  const wires = h("g", alarming.slice(0, MAX_WIRES).reverse().map(wire));
  const [cells, overlay] = [h("g", network.nodes.filter(({ node_id }) => places.has(node_id)).map(cell)), drawOverlay(scene, places)];

  const draw = () => {
    const node_id = (pointed.url === location.href ? pointed.id : null) ?? (scene.found?.size === 1 ? [...scene.found][0] : null);
    const own = [...(layout.neighbours.get(node_id) ?? [])].map((next_node_id) => ({ node_id, next_node_id })).filter(isDrawn);
    return h("svg.map.grouped", { width, height, role: "group", "aria-label": "Nodes and links", class: scene.overlay && "has-overlay" },
      frames, wires, cells, h("path.neighbours", { d: own.map(d).join("") }), overlay);
  };
  return { zoom, draw };
}
