//! Where each port leads. It is remembered, since an idle uplink is in no batch.

use std::collections::{BTreeMap, BTreeSet};

use hopscope_detect::MAX_PORT_KEYS;
use hopscope_model::statistics::{Batch, QueueStats, uplinks};
use hopscope_model::{LinkKey, QueueKey, Span, Timestamp};

/// A port that has been idle for this long is taken for out of use.
const MEMORY: Span = Span::from_secs(600);

#[derive(Default)]
pub struct Network {
    /// Each queue's latest row without its histograms, and the time of that row.
    queues: BTreeMap<QueueKey, (QueueStats, Timestamp)>,
    /// With the node behind each.
    pub uplinks: BTreeMap<LinkKey, u32>,
    /// How often a queue was passed over for want of room.
    pub unjudged: u64,
}

impl Network {
    pub fn learn(&mut self, batch: &Batch) {
        self.queues.retain(|_, (_, seen)| seen.distance_to(batch.until) < MEMORY);
        for (queue, &QueueStats { packets, next_node, is_first, is_last, .. }) in &batch.queues {
            if packets > 0 && (self.queues.len() < MAX_PORT_KEYS || self.queues.contains_key(queue)) {
                let row = QueueStats { packets, next_node, is_first, is_last, ..QueueStats::default() };
                self.queues.insert(*queue, (row, batch.until));
            } else {
                self.unjudged += u64::from(packets > 0);
            }
        }
        self.uplinks = uplinks(self.queues.iter().map(|(queue, (row, _))| (queue, row)));
    }

    fn queues_of(&self, node: u32) -> impl Iterator<Item = (&QueueKey, &(QueueStats, Timestamp))> {
        self.queues.range(LinkKey::new(node, Some(0)).queue(0)..=LinkKey::new(node, None).queue(u8::MAX))
    }

    pub fn queues(&self) -> impl Iterator<Item = (&QueueKey, &QueueStats)> {
        self.queues.iter().map(|(queue, (row, _))| (queue, row))
    }

    /// How many are in use.
    pub fn ports_of(&self, node: u32) -> usize {
        BTreeSet::from_iter(self.queues_of(node).map(|(queue, _)| queue.link())).len()
    }

    fn next_node(&self, link: LinkKey) -> Option<u32> {
        self.queues.range(link.queue(0)..=link.queue(u8::MAX)).find_map(|(_, (row, _))| row.next_node)
    }

    pub fn face_each_other(&self, one: LinkKey, other: LinkKey) -> bool {
        self.next_node(one) == Some(other.node_id()) && self.next_node(other) == Some(one.node_id())
    }

    /// With its port, if only one leads back.
    pub fn far_end(&self, link: LinkKey) -> Option<LinkKey> {
        let node = self.next_node(link)?;
        let rows = self.queues_of(node);
        let mut back =
            rows.filter(|(_, (row, _))| row.next_node == Some(link.node_id())).map(|(it, _)| it.link());
        let only = back.next().filter(|first| back.all(|other| other == *first));
        Some(only.unwrap_or(LinkKey::new(node, None)))
    }
}
