//! The nodes that spread single flows over several paths. A flow's move at one of them is seldom a reroute.

use std::collections::BTreeMap;

use hopscope_model::{Body, Event, PathHop, Span, Timestamp, fork, hole_at};
use serde::{Deserialize, Serialize};

/// As long as a reporter remembers it.
const MEMORY: Span = Span::from_secs(3600);
const MAX_NODES: usize = 65_536;

/// Each with the time when it was last seen to.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Spreading(BTreeMap<u32, Timestamp>);

impl Spreading {
    /// Returns whether the event showed a node that was not known.
    pub fn learn(&mut self, event: &Event, now: Timestamp) -> bool {
        let known = self.0.len();
        let note = |node| {
            if self.0.len() < MAX_NODES || self.0.contains_key(&node) {
                self.0.insert(node, now);
            }
        };
        match &event.body {
            // Members made of single postcards do not show where they part.
            Body::PathSet(set) if set.members.iter().any(|member| hole_at(&member.path).is_some()) => {
                set.members.iter().flat_map(|member| &member.path).map(|hop| hop.node_id).for_each(note)
            }
            Body::PathSet(set) => set.forks().for_each(note),
            Body::FlowPath { path, previous: Some(previous), sets, .. } if sets.current.is_some() => {
                fork(previous, path).filter(|_| sets.previous.is_none()).into_iter().for_each(note)
            }
            _ => {}
        }
        self.0.len() > known
    }

    pub fn forget(&mut self, now: Timestamp) {
        self.0.retain(|_, seen| seen.distance_to(now) < MEMORY);
    }

    pub fn has_any(&self, nodes: &[u32]) -> bool {
        nodes.iter().any(|node| self.0.contains_key(node))
    }
}

/// The nodes whose spreading would explain a change of path.
pub fn deciders(previous: &[PathHop], path: &[PathHop]) -> Vec<u32> {
    // Postcards of different packets join into fragments, which do not show where the packets parted.
    // Nor does a path whose first hop went unheard.
    let [start_before, start] = [previous, path].map(|hops| hops.first().map(|hop| hop.node_id));
    if start_before == start && previous.len() == path.len() && hole_at(previous).or(hole_at(path)).is_none()
    {
        return Vec::from_iter(fork(previous, path));
    }
    previous.iter().chain(path).map(|hop| hop.node_id).collect()
}
