//! Finds the nodes that route adaptively: their links keep falling silent and coming back.

use hashbrown::HashMap;
use hopscope_model::{Edge, Span, Timestamp};

/// A link that is not avoided comes back after missing this many moves once in 400 times.
const SURPRISE: f64 = 6.0;
/// In hundredths, so that surprises which come by chance are worn away by the other rounds.
const POINTS_FOR_SURPRISE: u32 = 100;
const POINTS_FOR_ROUND: u32 = 2;
const ENOUGH: u32 = 400;
/// Two links that come back after missing this many are enough by themselves.
const CERTAIN: f64 = 14.0;
const MEMORY: Span = Span::from_secs(3600);

struct Node {
    /// The last link that came back, and what it had missed. One link by itself may be flapping.
    last: (Edge, f64),
    time: Timestamp,
    points: u32,
}

#[derive(Default)]
pub struct Avoidance(HashMap<u32, Node>);

impl Avoidance {
    /// For a link that was seen in a round, with the moves that it had missed before.
    pub fn note(&mut self, time: Timestamp, edge: Edge, missed: f64) {
        if missed < SURPRISE {
            if let Some(node) = self.0.get_mut(&edge.from.node_id()).filter(|node| node.points < ENOUGH) {
                node.points = node.points.saturating_sub(POINTS_FOR_ROUND);
            }
            return;
        }
        let node =
            self.0.entry(edge.from.node_id()).or_insert(Node { last: (edge, missed), time, points: 0 });
        let gain = match node.last {
            (last, _) if last == edge => 0,
            (_, before) if before.min(missed) >= CERTAIN => ENOUGH,
            _ => POINTS_FOR_SURPRISE,
        };
        *node = Node { last: (edge, missed), time, points: ENOUGH.min(node.points + gain) };
    }

    pub fn adapts(&self, node_id: u32) -> bool {
        self.0.get(&node_id).is_some_and(|node| node.points >= ENOUGH)
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        self.0.retain(|_, node| now.distance_to(node.time) < MEMORY);
    }
}
