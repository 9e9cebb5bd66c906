//! Tells a node's uplinks from its other ports, by the traffic alone.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::QueueStats;
use crate::{LinkKey, QueueKey};

/// The ports that lead to a node farther from the edge than their own, each with that node.
pub fn uplinks<'a>(
    queues: impl IntoIterator<Item = (&'a QueueKey, &'a QueueStats)>,
) -> BTreeMap<LinkKey, u32> {
    let (mut next_nodes, distances) = links_and_distances(queues);
    next_nodes.retain(|link, next| {
        link.egress_port().is_some() && distances.get(next) > distances.get(&link.node_id())
    });
    next_nodes
}

/// The node that each port leads to, and each node's distance from the edge.
///
/// A node is at the edge if at least half of its packets left by queues where paths begin or end. Give it the
/// rows of the whole network, since a node's distance depends on its neighbours'.
pub fn links_and_distances<'a>(
    queues: impl IntoIterator<Item = (&'a QueueKey, &'a QueueStats)>,
) -> (BTreeMap<LinkKey, u32>, BTreeMap<u32, u32>) {
    let (mut next_nodes, mut lean_to_edge) = (BTreeMap::new(), BTreeMap::<u32, i128>::new());
    for (queue, stats) in queues.into_iter().filter(|(_, stats)| stats.packets > 0) {
        next_nodes.extend(stats.next_node.map(|next| (queue.link(), next)));
        let sign = if stats.is_first || stats.is_last { 1 } else { -1 };
        *lean_to_edge.entry(queue.link().node_id()).or_default() += sign * i128::from(stats.packets);
    }
    let neighbours: BTreeSet<_> = next_nodes
        .iter()
        .flat_map(|(link, next)| [(link.node_id(), *next), (*next, link.node_id())])
        .collect();

    let mut waiting: VecDeque<_> =
        lean_to_edge.into_iter().filter(|(_, lean)| *lean >= 0).map(|(node, _)| (node, 0)).collect();
    let mut distances = BTreeMap::new();
    while let Some((node, distance)) = waiting.pop_front() {
        distances.entry(node).or_insert_with(|| {
            let beyond = neighbours.range((node, 0)..=(node, u32::MAX));
            waiting.extend(beyond.map(|(_, next)| (*next, distance + 1)));
            distance
        });
    }
    (next_nodes, distances)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uplinks_lead_away_from_the_edge_even_where_a_spine_has_a_host() {
        let mut queues = BTreeMap::<QueueKey, QueueStats>::new();
        // A port has the number of the node behind it.
        for (path, packets) in [(&[1, 11, 21, 12, 2][..], 100), (&[1, 13, 3], 100), (&[13, 3], 5), (&[3], 50)]
        {
            for (at, node) in path.iter().enumerate() {
                let next_node = path.get(at + 1).copied();
                let (is_first, is_last) = (at == 0, next_node.is_none());
                let stats = QueueStats { packets, next_node, is_first, is_last, ..QueueStats::default() };
                let link = LinkKey::new(*node, Some(next_node.unwrap_or(0) as u16));
                queues.entry(link.queue(path.len() as u8)).or_default().merge(&stats);
            }
        }
        let found: Vec<_> = uplinks(&queues).into_iter().map(|(link, next)| (link.node_id(), next)).collect();
        assert_eq!(found, [(1, 11), (1, 13), (11, 21)]);
    }
}
