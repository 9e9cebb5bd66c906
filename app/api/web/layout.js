// Arranges any graph in tiers and groups. The inventory's labels say which, and where it has none the links do:
// paths begin and end in the bottom tier, and a pod is what stays joined without the tiers above the second.

import { sentence } from "./format.js";
import { nodeName } from "./links.js";
import { store } from "./store.js";

const collator = new Intl.Collator("en", { numeric: true });
const byName = (a, b) => collator.compare(nodeName(a), nodeName(b));
const labelOf = (id, key) => store.nodeLabels.get(id)?.[key];
/** For a role whose nodes have no known links, as with sFlow. */
const USUAL_TIERS = [[/super|core/i, 2], [/spine|agg|fabric|dist/i, 1]];

function neighboursOf({ nodes, links }) {
  const sets = new Map(nodes.map(({ node_id }) => [node_id, new Set()]));
  for (const { node_id, next_node_id } of links) {
    if (!sets.has(next_node_id)) continue;
    sets.get(node_id).add(next_node_id);
    sets.get(next_node_id).add(node_id);
  }
  return sets;
}

/** Not a spine through which nearly all flows pass, though a few end there. */
function edgeNodes({ nodes, links }) {
  const sums = new Map(nodes.map(({ node_id }) => [node_id, { entering: 0, leaving: 0, ending: 0 }]));
  for (const { node_id, next_node_id, flows = 0 } of links) {
    sums.get(node_id)[sums.has(next_node_id) ? "leaving" : "ending"] += flows;
    if (sums.has(next_node_id)) sums.get(next_node_id).entering += flows;
  }
  const isEdge = ({ entering, leaving, ending }) => 2 * (Math.max(0, leaving + ending - entering) + ending) >= leaving + ending;
  return nodes.filter(({ node_id, edge }) => edge && isEdge(sums.get(node_id))).map(({ node_id }) => node_id);
}

function assignTiers(network, neighbours) {
  const tiers = new Map(edgeNodes(network).filter((id) => neighbours.get(id).size).map((id) => [id, 0]));
  // A map's iterator also visits what is added meanwhile, which makes this a breadth-first search.
  for (const [id, tier] of tiers) {
    for (const next of neighbours.get(id)) if (!tiers.has(next)) tiers.set(next, tier + 1);
  }
  // A role stands where most of its nodes do.
  for (const [role, ids] of Map.groupBy(neighbours.keys(), (id) => labelOf(id, "role"))) {
    const [most] = [...Map.groupBy(ids.filter((id) => tiers.has(id)), (id) => tiers.get(id))].sort((a, b) => b[1].length - a[1].length);
    for (const id of ids) tiers.set(id, role ? (most?.[0] ?? USUAL_TIERS.find(([word]) => word.test(role))?.[1] ?? 0) : (tiers.get(id) ?? 0));
  }
  return tiers;
}

function components(ids, neighbours) {
  const unvisited = new Set(ids);
  return ids.flatMap((first) => {
    const found = unvisited.delete(first) ? [first] : [];
    for (const id of found) for (const next of neighbours.get(id)) if (unvisited.delete(next)) found.push(next);
    return found.length ? [found] : [];
  });
}

/** The labels by which the nodes can be grouped. */
export function groupings() {
  const values = Map.groupBy([...store.nodeLabels.values()].flatMap(Object.entries), ([key]) => key);
  const divides = (entries, distinct = new Set(entries.map(([, value]) => value)).size) => distinct > 1 && distinct < entries.length;
  return [...values].filter(([key, entries]) => key !== "role" && divides(entries)).map(([key]) => key).sort();
}

/**
 * Gives `bands`, the upper tiers from the top, and under them `groups`. Each has a `title`, its `ids`, and the same
 * in `rows` by tier, from the top. `by` is a label, or anything else to go by the links.
 */
export function arrange(network, by) {
  const neighbours = neighboursOf(network);
  const tiers = assignTiers(network, neighbours);
  const ids = [...tiers.keys()].sort(byName);
  const top = ids.reduce((most, id) => Math.max(most, tiers.get(id)), 0);
  const rowsOf = (members) => [...Map.groupBy(members.toSorted(byName), (id) => tiers.get(id))].sort(([a], [b]) => b - a).map(([, row]) => row);
  const part = (title, members) => ({ title, ids: members, rows: rowsOf(members) });
  const tierPart = (members) => {
    const roles = new Set(members.map((id) => labelOf(id, "role")));
    return part(roles.size === 1 && [...roles][0] ? sentence([...roles][0]) : tiers.get(members[0]) ? `Tier ${tiers.get(members[0]) + 1}` : "Edge", members);
  };

  const labelled = Map.groupBy(ids, (id) => labelOf(id, by));
  const rest = labelled.get(undefined) ?? [];
  labelled.delete(undefined);
  const title = (value) => (value.toLowerCase().includes(by) ? value : `${sentence(by)} ${value}`);
  const groups = [...labelled].sort(([a], [b]) => collator.compare(a, b)).map(([value, members]) => part(title(value), members));
  const isUpper = (id) => tiers.get(id) >= Math.max(1, Math.min(2, top));
  const found = components(rest.filter((id) => !isUpper(id)), neighbours);
  const isPod = (members) => members.some((id) => tiers.get(id) > 0) && members.length > 1;
  groups.push(...found.filter(isPod).map((members) => part(`Pod of ${nodeName(rowsOf(members).at(-1)[0])}`, members)));
  const loose = found.filter((members) => !isPod(members)).flat();
  if (loose.length) groups.push(groups.length ? part("Other switches", loose) : tierPart(loose));
  return { tiers, neighbours, groups, bands: rowsOf(rest.filter(isUpper)).map(tierPart) };
}
