// The network as a picture, with its controls and its trouble.

import { h, measured } from "./dom.js";
import { count, plural } from "./format.js";
import { select } from "./forms.js";
import { kindName } from "./incident_list.js";
import { arrange, groupings } from "./layout.js";
import { nodeName, queueLabel } from "./links.js";
import { CLOSEST, groupedMap } from "./map_grouped.js";
import { canWire, wiredMap } from "./map_wired.js";
import { currentRoute, here, navigate } from "./router.js";
import { store } from "./store.js";
import { card, depthLevel, empty, quiet, refusal } from "./widgets.js";

const NAMED_GROUPS = 8;

/** By node, the worse `level` and the `reasons` as pairs of words. */
function troublesOf({ queues }, incidents) {
  const troubles = new Map();
  const note = (id, isSevere, reason) => {
    const { level, reasons = [] } = troubles.get(id) ?? {};
    troubles.set(id, { level: isSevere ? "congested" : (level ?? "building"), reasons: [...reasons, reason] });
  };
  for (const incident of incidents) {
    for (const end of [incident, incident.far_end].filter(Boolean)) note(end.node_id, incident.severity === "critical", [kindName(incident.kind), incident.severity]);
  }
  for (const queue of queues) {
    const level = queue.congested_since ? "congested" : depthLevel(queue.peak, queue);
    if (level === "congested" || level === "building") note(queue.node_id, level === "congested", [queueLabel(queue), `peak ${count(queue.peak)}`]);
    if (queue.drops > 0) note(queue.node_id, false, [queueLabel(queue), plural(queue.drops, "drop")]);
  }
  return troubles;
}

/** A whole name or ID finds that node alone. Other text is looked for in names and labels. */
function find(nodes, text) {
  const [ids, wanted] = [nodes.map(({ node_id }) => node_id), text.trim().toLowerCase()];
  const exact = ids.filter((id) => nodeName(id).toLowerCase() === wanted || String(id) === wanted);
  const has = (id) => [nodeName(id), ...Object.values(store.nodeLabels.get(id) ?? {})].some((name) => name.toLowerCase().includes(wanted));
  return new Set(exact.length ? exact : ids.filter(has));
}

function sceneOf(network, { incidents = [], overlay, around }) {
  const { "map.find": text, "map.group": group, "map.zoom": zoom, "map.by": chosen } = currentRoute().parameters;
  const labels = groupings();
  const by = chosen ?? ["pod", "site"].find((label) => labels.includes(label)) ?? "links";
  const layout = arrange(network, by);
  // A group is named by any of its nodes.
  const wanted = new Set(group ? [Number(group)] : (around ?? overlay?.nodes));
  const groups = layout.groups.filter(({ ids }) => ids.some((id) => wanted.has(id)));
  return {
    network, layout, labels, by, overlay,
    groups: groups.length ? groups : layout.groups,
    isFocused: groups.length > 0 && layout.groups.length > 1,
    zoom: /^\d$/.test(zoom) ? Math.min(CLOSEST, Number(zoom)) : undefined,
    found: text && find(network.nodes, text),
    troubles: troublesOf(network, incidents),
    hasIncidents: incidents.length > 0,
    broken: incidents.filter(({ far_end }) => far_end).map(({ node_id, far_end }) => ({ from: node_id, to: far_end.node_id })),
  };
}

function controls({ labels, by, found, isFocused, layout, troubles }, zoom) {
  const { "map.find": value, "map.group": group } = currentRoute().parameters;
  const change = (changes, replace) => navigate(here(changes), { replace });
  const step = (id, label, sign, to) =>
    (to >= 0 && to <= CLOSEST ? h("a", { id, href: here({ "map.zoom": to }), "aria-label": label, title: label }, sign) : h("span.off", sign));
  const worst = (part) => Math.max(0, ...part.ids.map((id) => ({ congested: 2, building: 1 })[troubles.get(id)?.level] ?? 0));
  const troubled = zoom >= 0 && !isFocused && layout.groups.length > 1 ? layout.groups.filter(worst).sort((a, b) => worst(b) - worst(a)) : [];
  const chip = (part) => h("a.badge", { class: worst(part) > 1 ? "bad" : "warn", href: here({ "map.group": part.ids[0], "map.zoom": null }) }, part.title);
  return h("div.map-controls",
    h("input", { id: "map-find", type: "search", value, placeholder: "Find on the map", "aria-label": "Find on the map", autocomplete: "off",
      oninput: ({ target }) => change({ "map.find": target.value }, Boolean(value)) }),
    labels.length > 0 && select([...labels.map((label) => [label, `By ${label}`]), ["links", "By links"]],
      { id: "map-by", value: by, "aria-label": "Group the map", onchange: ({ target }) => change({ "map.by": target.value, "map.group": null }) }),
    zoom >= 0 && h("nav.segments", { "aria-label": "Zoom" }, step("map-out", "Zoom out", "−", zoom - 1), step("map-in", "Zoom in", "+", zoom + 1)),
    zoom >= 0 && group && h("a.button", { id: "map-all", href: here({ "map.group": null, "map.zoom": null }) }, "Whole network"),
    found && h("span.faint", { role: "status" }, `${plural(found.size, "node")} found`),
    troubled.length > 0 && h("span.chips", h("span.faint", "Trouble in"), troubled.slice(0, NAMED_GROUPS).map(chip),
      troubled.length > NAMED_GROUPS && h("span.faint", `and ${troubled.length - NAMED_GROUPS} more`)));
}

function legend({ network, overlay, broken, hasIncidents }, isWired) {
  const { congestion_low: low, congestion_high: high } = store.thresholds;
  const isUniform = network.queues.every((queue) => !queue.levels);
  const [over, full] = isUniform ? [`over ${count(low)}`, `congested, ${count(high)} or more`] : ["over its lower threshold", "congested"];
  const keys = isWired
    ? { clear: "empty", shallow: isUniform ? `up to ${count(low)}` : "shallow", building: over, congested: full, idle: "no flows", unknown: "not reported" }
    : { "cell": "calm", "cell building": `a queue ${over}, drops or an incident`, "cell congested": "congested, or a critical incident" };
  return h("ul.legend",
    h("li", isWired ? `Peak in ${network.window}:` : `Switches in ${network.window}:`),
    Object.entries(keys).map(([level, label]) => h("li", h("i", { class: level }), label)),
    isWired && hasIncidents && h("li", h("i.cell.building"), "incident"),
    broken.length > 0 && h("li", h("i.dashed.bad"), "link of an incident"),
    overlay && h("li", h("i.step"), overlay.steps.length ? "this flow" : "switches of this flow"));
}

/**
 * Gives a function that draws the map's card from `result`, which has the network. Its options are the `incidents` to
 * mark, a flow's `overlay`, and the nodes `around` which to draw.
 */
export function mapCard(title, result) {
  let known = {};
  return (options = {}, ...aside) => {
    const network = result.value;
    if (!network) return card(title, null, refusal(result) || quiet("Loading…"));
    if (!network.nodes.length) return card(title, null, (network.isLive ? empty : quiet)(`The map is learned from the paths of flows, and none ${network.isLive ? "has been seen" : "was seen in this range"}.`));
    // The page is redrawn many times between two changes of these.
    const marks = JSON.stringify([options.incidents?.map(({ id, severity }) => id + severity), options.overlay?.steps, options.around]);
    const inputs = [network, location.href, store.nodeNames, marks];
    if (inputs.some((input, at) => input !== known.inputs?.[at])) known = { inputs, scene: sceneOf(network, options) };
    const picture = measured("map", 120, (width) => {
      if (known.width !== width) {
        const wired = canWire(known.scene, width) && wiredMap(known.scene, width);
        Object.assign(known, { width }, wired ? { zoom: undefined, draw: () => wired } : groupedMap(known.scene, width));
      }
      return known.draw();
    });
    return card(title, [aside, plural(network.nodes.length, "node")],
      h("div.plot",
        controls(known.scene, known.zoom),
        picture,
        legend(known.scene, known.zoom === undefined),
        network.isPartial && h("p.footnote", "Some flows may be missing: the history lacks part of that time."),
        network.truncated && h("p.footnote", "The network has more links or queues than the appliance keeps, so some are missing.")));
  };
}
