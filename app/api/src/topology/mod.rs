//! The network as its events describe it: which links flows use, and how full the queues are.

mod metrics;
mod recent_peak;
mod snapshot;
#[cfg(test)]
mod tests;

use std::hash::Hash;

use hashbrown::HashMap;
use hopscope_model::statistics::Batch;
use hopscope_model::{Body, Event, LinkKey, PathHop, QueueKey, Reason, Span, Timestamp};

use recent_peak::{ScrapePeak, ScreenPeak};
pub use snapshot::Snapshot;

use crate::metrics::StatisticsMetrics;

/// The most links, and as many each of nodes, queues and port utilisations, that are kept.
const MAX_ENTRIES: usize = 16_384;
/// How long a link stays without a flow, and a queue or port without an event.
const IDLE_TIMEOUT: Span = Span::from_secs(600);
const PRUNE_INTERVAL: Span = Span::from_secs(10);

/// A port and the node behind it, which the last hop of a path does not have.
type Step = (LinkKey, Option<u32>);

#[derive(Clone, Default)]
struct Link {
    flows: u64,
    has_begun_a_path: bool,
    touched: Timestamp,
}

/// A value and when it came.
#[derive(Clone, Copy, Default)]
struct Latest(Option<(u64, Timestamp)>);

impl Latest {
    /// A value that refreshes no longer confirm is unknown: the last packets of a burst saw a full queue.
    fn at(self, now: Timestamp, max_age: Span) -> Option<u64> {
        self.0.filter(|(_, came)| now.since(*came) < max_age).map(|(value, _)| value)
    }

    /// Returns the higher of the new value and the one that held until now.
    fn replace(&mut self, now: Timestamp, value: u64, max_age: Span) -> u64 {
        std::mem::replace(self, Self(Some((value, now))))
            .at(now, max_age)
            .map_or(value, |former| former.max(value))
    }
}

#[derive(Clone, Default)]
struct Queue {
    depth: Latest,
    peak: ScreenPeak,
    scrape_peak: ScrapePeak,
    congested_since: Option<Timestamp>,
    episodes: u64,
    touched: Timestamp,
}

impl Queue {
    fn note_peak(&mut self, now: Timestamp, depth: u64) {
        self.peak.note(now, depth);
        self.scrape_peak.note(now, depth);
    }
}

#[derive(Clone, Default)]
struct Port {
    utilization: Latest,
    scrape_peak: ScrapePeak,
    touched: Timestamp,
}

#[derive(Clone, Default)]
struct Node {
    latency_peak: ScrapePeak,
    drops: u64,
    touched: Timestamp,
}

/// Holds nothing for each flow: a path's events raise and lower the counts of its links.
#[derive(Clone, Default)]
pub struct Topology {
    max_age: Span,
    nodes: HashMap<u32, Node>,
    links: HashMap<Step, Link>,
    queues: HashMap<QueueKey, Queue>,
    ports: HashMap<LinkKey, Port>,
    statistics: StatisticsMetrics,
    /// Something once found no room, so flow counts may be too low from then on.
    is_truncated: bool,
    tidied: Timestamp,
}

fn steps(path: &[PathHop]) -> impl Iterator<Item = Step> {
    // Where a hop before a hole leads is not known.
    (0..path.len()).filter(|at| !path[*at].is_before_hole()).map(|at| {
        (LinkKey::new(path[at].node_id, path[at].egress_port()), path.get(at + 1).map(|next| next.node_id))
    })
}

fn admit<'a, K: Hash + Eq, V: Default>(
    table: &'a mut HashMap<K, V>,
    key: K,
    is_truncated: &mut bool,
) -> Option<&'a mut V> {
    if table.len() < MAX_ENTRIES {
        return Some(table.entry(key).or_default());
    }
    let known = table.get_mut(&key);
    *is_truncated |= known.is_none();
    known
}

impl Topology {
    pub fn new(refresh: Span) -> Self {
        Self { max_age: refresh.times(2), ..Self::default() }
    }

    pub fn expect_refresh_every(&mut self, refresh: Span) {
        self.max_age = Self::new(refresh).max_age;
    }

    pub fn observe_statistics(&mut self, batch: &Batch) {
        self.statistics.observe(batch);
    }

    /// Must see every event of one collector, in order. Ages count from `now`, not from the reporters' clocks.
    pub fn observe(&mut self, now: Timestamp, events: &[Event]) {
        if now.distance_to(self.tidied) >= PRUNE_INTERVAL {
            self.forget_old(now);
        }
        let max_age = self.max_age;
        for event in events {
            match (&event.body, event.reason) {
                (Body::FlowPath { path, .. }, Reason::Expired) => self.leave(now, path),
                (Body::FlowPath { path, previous, .. }, Reason::New | Reason::Change) => {
                    self.leave(now, previous.as_ref().map_or(&[], |path| path));
                    self.enter(now, path);
                }
                (Body::QueueOccupancy { queue, reading, .. }, _) => {
                    if let Some(queue) = self.queue(now, *queue) {
                        let highest = queue.depth.replace(now, reading.value, max_age);
                        queue.note_peak(now, highest);
                    }
                }
                (Body::Congestion { queue, peak, .. }, reason) => {
                    if let Some(queue) = self.queue(now, *queue) {
                        queue.note_peak(now, (*peak).into());
                        queue.episodes += u64::from(reason == Reason::Start);
                        queue.congested_since = (reason == Reason::Start).then_some(event.time);
                    }
                }
                (Body::LinkUtilization { link, reading }, _) => {
                    if let Some(port) = admit(&mut self.ports, *link, &mut self.is_truncated) {
                        port.scrape_peak.note(now, port.utilization.replace(now, reading.value, max_age));
                        port.touched = now;
                    }
                }
                (Body::HopLatency { node_id, reading, .. }, _) => {
                    if let Some(node) = self.node(now, *node_id) {
                        node.latency_peak.note(now, reading.value);
                    }
                }
                (Body::Drop { link, .. }, _) => {
                    if let Some(node) = self.node(now, link.node_id()) {
                        node.drops += 1;
                    }
                }
                _ => {}
            }
        }
    }

    fn queue(&mut self, now: Timestamp, key: QueueKey) -> Option<&mut Queue> {
        let queue = admit(&mut self.queues, key, &mut self.is_truncated)?;
        queue.touched = now;
        Some(queue)
    }

    fn node(&mut self, now: Timestamp, node_id: u32) -> Option<&mut Node> {
        let node = admit(&mut self.nodes, node_id, &mut self.is_truncated)?;
        node.touched = now;
        Some(node)
    }

    fn enter(&mut self, now: Timestamp, path: &[PathHop]) {
        let has_first_step = path.first().is_some_and(|first| !first.is_before_hole());
        for (hop, step) in steps(path).enumerate() {
            if let Some(link) = admit(&mut self.links, step, &mut self.is_truncated) {
                link.flows += 1;
                link.has_begun_a_path |= hop == 0 && has_first_step;
                link.touched = now;
            }
        }
    }

    fn leave(&mut self, now: Timestamp, path: &[PathHop]) {
        for step in steps(path) {
            if let Some(link) = self.links.get_mut(&step) {
                link.flows = link.flows.saturating_sub(1);
                link.touched = now;
            }
        }
    }

    fn forget_old(&mut self, now: Timestamp) {
        self.tidied = now;
        let is_recent = |touched| now.since(touched) < IDLE_TIMEOUT;
        self.links.retain(|_, link| link.flows > 0 || is_recent(link.touched));
        self.queues.retain(|_, queue| queue.congested_since.is_some() || is_recent(queue.touched));
        self.nodes.retain(|_, node| is_recent(node.touched));
        self.ports.retain(|_, port| is_recent(port.touched));
    }
}
