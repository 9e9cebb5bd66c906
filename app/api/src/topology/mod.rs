//! The network as its events describe it: which links flows use, and how full the queues are.

mod metrics;
mod past;
mod recent_peak;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;
use hopscope_model::statistics::Batch;
use hopscope_model::{Body, Event, LinkKey, PathHop, PathSet, QueueKey, Reason, SetId, Span, Timestamp};

use recent_peak::{ScrapePeak, ScreenPeak};
pub use snapshot::Snapshot;

use crate::metrics::StatisticsMetrics;

/// The most links, and as many each of nodes, queues and port utilisations, that are kept.
const MAX_ENTRIES: usize = 131_072;
const MAX_SETS: usize = 1 << 18;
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

/// A flow in a set counts on each of the set's links.
#[derive(Clone, Default)]
struct Set {
    flows: u64,
    /// In order. Without the last hops, which are each flow's own.
    steps: Arc<[Step]>,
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
    /// Known only of a past period.
    drops: Option<u64>,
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
    /// By node, the flows that only samples show there. They name no link.
    sampled: HashMap<u32, Link>,
    sets: HashMap<SetId, Set>,
    queues: HashMap<QueueKey, Queue>,
    ports: HashMap<LinkKey, Port>,
    statistics: StatisticsMetrics,
    /// Something once found no room, so flow counts may be too low from then on.
    is_truncated: bool,
    /// Some of it came from an index that lacks part of that time.
    is_partial: bool,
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
                (Body::FlowPath { path, sets, .. }, Reason::Expired) => self.leave(now, path, sets.current),
                (Body::FlowPath { path, previous, sets, .. }, Reason::New | Reason::Change) => {
                    self.leave(now, previous.as_ref().map_or(&[], |path| path), sets.previous);
                    self.enter(now, path, sets.current);
                }
                (Body::PathSet(set), Reason::Expired) => _ = self.sets.remove(&set.id),
                (Body::PathSet(set), _) => self.describe(now, set),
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

    fn set(&mut self, id: SetId) -> Option<&mut Set> {
        let has_room = self.sets.len() < MAX_SETS || self.sets.contains_key(&id);
        self.is_truncated |= !has_room;
        has_room.then(|| self.sets.entry(id).or_default())
    }

    fn describe(&mut self, now: Timestamp, set: &PathSet) {
        let mut all = Vec::new();
        for member in &set.members {
            self.count(now, &member.path, 0, |(_, next)| next.is_some());
            all.extend(steps(&member.path).filter(|(_, next)| next.is_some()));
        }
        all.sort_unstable();
        all.dedup();
        if let Some(known) = self.set(set.id) {
            known.steps = all.into();
        }
    }

    /// Adds the sets' flows to their links, in a copy that is about to be published. Returns each node's flows.
    fn count_sets(&mut self) -> BTreeMap<u32, u64> {
        let mut nodes = BTreeMap::new();
        self.links
            .iter()
            .for_each(|((port, _), link)| *nodes.entry(port.node_id()).or_default() += link.flows);
        self.sampled.iter().for_each(|(node_id, it)| *nodes.entry(*node_id).or_default() += it.flows);
        for Set { flows, steps } in std::mem::take(&mut self.sets).into_values() {
            for of_node in steps.chunk_by(|a, b| a.0.node_id() == b.0.node_id()) {
                *nodes.entry(of_node[0].0.node_id()).or_default() += flows;
            }
            steps
                .iter()
                .for_each(|step| self.links.get_mut(step).into_iter().for_each(|link| link.flows += flows));
        }
        nodes
    }

    fn enter(&mut self, now: Timestamp, path: &[PathHop], set: Option<SetId>) {
        if let Some(set) = set.and_then(|id| self.set(id)) {
            set.flows += 1;
        }
        self.count(now, path, 1, |(_, next)| set.is_none() || next.is_none());
        for hop in path.iter().filter(|hop| hop.is_unordered()) {
            if let Some(node) = admit(&mut self.sampled, hop.node_id, &mut self.is_truncated) {
                node.flows += 1;
                node.touched = now;
            }
        }
    }

    fn count(&mut self, now: Timestamp, path: &[PathHop], flows: u64, is_counted: impl Fn(&Step) -> bool) {
        let has_first_step = path.first().is_some_and(|first| !first.is_before_hole());
        for (hop, step) in steps(path).enumerate().filter(|(_, step)| is_counted(step)) {
            if let Some(link) = admit(&mut self.links, step, &mut self.is_truncated) {
                link.flows += flows;
                link.has_begun_a_path |= hop == 0 && has_first_step;
                link.touched = now;
            }
        }
    }

    fn leave(&mut self, now: Timestamp, path: &[PathHop], set: Option<SetId>) {
        if let Some(set) = set.and_then(|id| self.sets.get_mut(&id)) {
            set.flows = set.flows.saturating_sub(1);
        }
        for step in steps(path).filter(|(_, next)| set.is_none() || next.is_none()) {
            if let Some(link) = self.links.get_mut(&step) {
                link.flows = link.flows.saturating_sub(1);
                link.touched = now;
            }
        }
        for hop in path.iter().filter(|hop| hop.is_unordered()) {
            if let Some(node) = self.sampled.get_mut(&hop.node_id) {
                node.flows = node.flows.saturating_sub(1);
                node.touched = now;
            }
        }
    }

    fn forget_old(&mut self, now: Timestamp) {
        self.tidied = now;
        let is_recent = |touched| now.since(touched) < IDLE_TIMEOUT;
        self.links.retain(|_, link| link.flows > 0 || is_recent(link.touched));
        self.sampled.retain(|_, node| node.flows > 0 || is_recent(node.touched));
        self.sets.retain(|_, set| set.flows > 0 || !set.steps.is_empty());
        self.queues.retain(|_, queue| queue.congested_since.is_some() || is_recent(queue.touched));
        self.nodes.retain(|_, node| is_recent(node.touched));
        self.ports.retain(|_, port| is_recent(port.touched));
    }
}
