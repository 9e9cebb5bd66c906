// Arranges any graph in tiers: where paths begin and end at the bottom, the rest by their distance from there.
// The result depends on the graph's shape alone, so it stays as it is while the traffic changes.

const ascending = (a, b) => a - b;

function neighboursOf(nodes, links) {
  const sets = new Map(nodes.map(({ node_id }) => [node_id, new Set()]));
  for (const { node_id, next_node_id } of links) {
    if (!sets.has(next_node_id)) continue;
    sets.get(node_id).add(next_node_id);
    sets.get(next_node_id).add(node_id);
  }
  return new Map([...sets].map(([id, set]) => [id, [...set].sort(ascending)]));
}

function assignTiers(nodes, neighbours) {
  const tiers = new Map(nodes.filter(({ edge }) => edge).map(({ node_id }) => [node_id, 0]));
  // A map's iterator also visits what is added meanwhile, which makes this a breadth-first search.
  for (const [id, tier] of tiers) {
    for (const next of neighbours.get(id)) if (!tiers.has(next)) tiers.set(next, tier + 1);
  }
  for (const { node_id } of nodes) if (!tiers.has(node_id)) tiers.set(node_id, 0);
  return tiers;
}

/** Orders the bottom tier so that what is joined at a low tier, such as a pod or a chain, stands together. */
function bottomOrder(ids, tier, tiers, neighbours) {
  const unvisited = new Set(ids.filter((id) => tiers.get(id) <= tier).sort(ascending));
  const visit = (id) => (unvisited.delete(id) ? [id, ...neighbours.get(id).flatMap(visit)] : []);
  const groups = [...unvisited].map(visit).filter((group) => group.length);
  return groups.flatMap((group) => (tier === 0 ? group : bottomOrder(group, tier - 1, tiers, neighbours)));
}

/** Rows of node IDs, the bottom one first, each from left to right. */
export function arrange(nodes, links) {
  const neighbours = neighboursOf(nodes, links);
  const tiers = assignTiers(nodes, neighbours);
  const ids = [...tiers.keys()];
  const top = Math.max(0, ...tiers.values());
  const rows = [bottomOrder(ids, top, tiers, neighbours)];
  for (let tier = 1; tier <= top; tier++) {
    const below = new Map(rows.at(-1).map((id, column) => [id, column]));
    const centre = (id) => {
      const columns = neighbours.get(id).filter((next) => below.has(next)).map((next) => below.get(next));
      return columns.reduce((sum, column) => sum + column) / columns.length;
    };
    rows.push(ids.filter((id) => tiers.get(id) === tier).sort((a, b) => centre(a) - centre(b) || a - b));
  }
  return rows;
}
