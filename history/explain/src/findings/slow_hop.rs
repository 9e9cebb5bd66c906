//! Switches that take far longer than usual to forward.
//!
//! The statistics decide, because they count every packet with the depth that it met. Events then give the exact
//! times, and the flows.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use hopscope_model::statistics::{Batch, QueueStats};
use hopscope_model::{Body, Event, FlowKey, LinkKey, QueueKey, Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::network::Network;
use super::straggler::median;
use crate::flows::MAX_MEMBERS;
use crate::{Finding, IncidentKind, Place};

/// A slow packet takes this many times the usual, and this many nanoseconds longer.
const SLOW: (u32, u32) = (3, 50_000);
/// No unit of depth holds a packet up for more nanoseconds than this: a cell of 320 bytes at 1 Gb/s.
pub const LONGEST_CELL: u32 = 2560;
const LEAST_REPORTS: u64 = 3;
/// A flow's rise that is over this soon was a burst in a queue.
const BURST: Span = Span::from_millis(200);
/// A slow period ends after this long without a slow packet, or after an eighth of its length with fast ones.
const IDLE: Span = Span::from_secs(60);
/// By then it is what is usual.
const LONGEST: Span = Span::from_secs(86_400);
/// Statistics whose packets were mostly fast can hold no more of a slow period than this, or four fifths of their time.
const LATE: Span = Span::from_millis(800);
const MAX_NODES: usize = 16_384;

/// An event of a latency that is high, or was.
#[derive(Clone, Copy)]
struct Sighting {
    time: Timestamp,
    node_id: u32,
    flow: FlowKey,
    value: u64,
    previous: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SlowHops {
    nodes: BTreeMap<u32, Node>,
    /// Until the statistics of their time are judged.
    #[serde(skip)]
    sightings: VecDeque<Sighting>,
    #[serde(skip)]
    last_overflow: Timestamp,
    #[serde(skip)]
    looked: Timestamp,
    /// How often a node was passed over for want of room.
    #[serde(skip)]
    pub unjudged: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Node {
    /// What is usual.
    latency: u32,
    depth: u32,
    seen: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<SlowPeriod>,
    /// Of the last statistics, if a slow period may have begun late in them.
    #[serde(skip)]
    early: Vec<Sighting>,
}

#[derive(Default, Serialize, Deserialize)]
struct SlowPeriod {
    start: Timestamp,
    /// The end of the last statistics that were slow, and when a flow was first fast again.
    last: Timestamp,
    fell: Option<Timestamp>,
    /// The highest median.
    latency: u32,
    reports: u64,
    ports: BTreeSet<Option<u16>>,
    is_certain: bool,
    #[serde(skip)]
    flows: Vec<FlowKey>,
}

/// It falls quickly and rises slowly, so that congestion does not become usual.
fn follow(usual: u32, value: u32) -> u32 {
    if value < usual { usual.midpoint(value) } else { value.min(usual.saturating_add(usual / 16 + 1)) }
}

impl Node {
    fn threshold(&self) -> u32 {
        self.latency.saturating_mul(SLOW.0).max(self.latency.saturating_add(SLOW.1))
    }

    /// The slow packets beyond those that met a queue deep enough to explain it.
    fn unexplained(&self, QueueStats { hop_latency, depth, .. }: &QueueStats) -> u64 {
        let wait = self.threshold().max(hop_latency.quantile(0.5).unwrap_or(0));
        let deep = self.depth.saturating_mul(2).saturating_add(wait / LONGEST_CELL);
        let slow = hop_latency.count().saturating_sub(hop_latency.count_up_to(self.threshold()));
        slow.saturating_sub(depth.count().saturating_sub(depth.count_up_to(deep)))
    }

    fn first_rise(&self, sightings: &[Sighting]) -> Option<Timestamp> {
        let (mut falls, mut first) = (HashMap::new(), None);
        for it in sightings.iter().rev() {
            if it.value <= self.threshold().into() {
                falls.insert(it.flow, it.time);
            } else if falls.get(&it.flow).is_none_or(|fall| fall.since(it.time) > BURST) {
                first = first.into_iter().chain([it.time]).min();
            }
        }
        first
    }

    /// Takes the node's queues that had latencies in a period. Returns whether the node was slow.
    fn note(
        &mut self,
        queues: &[(&QueueKey, &QueueStats)],
        (start, end): (Timestamp, Timestamp),
        mut sightings: Vec<Sighting>,
        ports_known: impl FnOnce() -> usize,
    ) -> bool {
        let middle =
            |of: fn(&QueueStats) -> Option<u32>| median(queues.iter().filter_map(|it| of(it.1))).unwrap_or(0);
        let (latency, depth) =
            (middle(|it| it.hop_latency.quantile(0.5)), middle(|it| it.depth.quantile(0.5)));
        if std::mem::replace(&mut self.seen, end) == Timestamp(0) {
            (self.latency, self.depth) = (latency, depth);
        }
        let slow =
            Vec::from_iter(queues.iter().filter(|(_, it)| 2 * self.unexplained(it) > it.hop_latency.count()));
        let (is_slow, threshold) = (2 * slow.len() > queues.len(), u64::from(self.threshold()));
        let early = std::mem::take(&mut self.early);
        if is_slow && self.period.is_none() {
            // If the fast packets are more than a few, it began in these statistics, or else it ended in them.
            let sum =
                |of: &dyn Fn(&QueueStats) -> u64| slow.iter().map(|it| of(it.1)).fold(0, u64::saturating_add);
            let rises = |all: &[Sighting]| {
                all.iter().filter(|it| it.value > threshold && it.previous <= threshold).count()
            };
            if sum(&|it| it.hop_latency.count_up_to(self.threshold()))
                <= sum(&|it| it.hop_latency.count()) / 50
                || rises(&early) > rises(&sightings)
            {
                sightings.splice(..0, early);
            }
            self.period = Some(SlowPeriod {
                start: self.first_rise(&sightings).unwrap_or(start),
                ..SlowPeriod::default()
            });
        }
        let Some(period) = &mut self.period else {
            if queues.iter().any(|(_, stats)| self.unexplained(stats) > 0) {
                sightings.retain(|it| end.since(it.time) <= LATE.max(Span(end.since(start).0 / 5 * 4)));
                self.early = sightings;
            }
            if latency <= self.threshold() {
                (self.latency, self.depth) = (follow(self.latency, latency), follow(self.depth, depth));
            }
            return false;
        };
        if is_slow {
            // Without depths, only its lasting tells it from a burst.
            let is_no_burst = period.reports > 0 || slow.iter().all(|(_, stats)| !stats.depth.is_empty());
            period.reports =
                slow.iter().fold(period.reports, |sum, it| sum.saturating_add(it.1.hop_latency.count()));
            period.ports.extend(slow.iter().map(|(queue, _)| queue.link().egress_port()));
            (period.last, period.fell, period.latency) = (end, None, period.latency.max(latency));
            // One slow port among several is a straggler.
            period.is_certain |=
                is_no_burst && period.reports >= LEAST_REPORTS && period.ports.len() >= ports_known().min(2);
        }
        for it in sightings.iter().filter(|it| it.time >= period.start) {
            if it.value > threshold && period.flows.len() < MAX_MEMBERS {
                period.flows.push(it.flow);
            } else if it.value <= threshold && it.previous > threshold && it.time > period.start + BURST {
                period.fell.get_or_insert(it.time);
            }
        }
        is_slow
    }

    fn finding(&mut self, node_id: u32, is_ongoing: bool, last_overflow: Timestamp) -> Option<Finding> {
        let period = self.period.as_mut()?;
        let finding = period.is_certain.then(|| Finding {
            kind: IncidentKind::SlowHop,
            place: Place::from(LinkKey::new(node_id, None)),
            start: period.start,
            end: period.fell.unwrap_or(period.last).max(period.start),
            flows: std::mem::take(&mut period.flows),
            detail: format!("{} reports", period.reports),
            delays: Some([period.latency, self.latency].map(u64::from)),
            is_ongoing,
            lacks_flows: last_overflow >= period.start,
            ..Finding::default()
        });
        self.period.take_if(|_| !is_ongoing);
        finding
    }
}

impl SlowHops {
    pub fn observe(&mut self, event: &Event) {
        let Body::HopLatency { flow, node_id, reading, .. } = event.body else { return };
        let (value, previous) = (reading.value, reading.previous.unwrap_or(0));
        if value.max(previous) > SLOW.1.into() {
            match self.sightings.len() < MAX_MEMBERS {
                true => {
                    self.sightings.push_back(Sighting { time: event.time, node_id, flow, value, previous })
                }
                false => self.last_overflow = event.time,
            }
        }
    }

    pub fn is_slow(&self, node_id: u32) -> bool {
        self.nodes.get(&node_id).and_then(|node| node.period.as_ref()).is_some_and(|period| period.is_certain)
    }

    /// The batch covers the time from `start`.
    pub fn judge(&mut self, batch: &Batch, start: Timestamp, network: &Network) -> Vec<Finding> {
        let (end, mut sightings, mut found) = (batch.until, HashMap::<_, Vec<_>>::new(), Vec::new());
        self.sightings.retain(|it| {
            if it.time <= end {
                sightings.entry(it.node_id).or_default().push(*it);
            }
            it.time > end
        });
        self.nodes.retain(|_, node| node.period.is_some() || node.seen.distance_to(end) < LONGEST);
        let queues = Vec::from_iter(batch.queues.iter().filter(|(_, stats)| !stats.hop_latency.is_empty()));
        for queues in queues.chunk_by(|a, b| a.0.link().node_id() == b.0.link().node_id()) {
            let id = queues[0].0.link().node_id();
            if self.nodes.len() >= MAX_NODES && !self.nodes.contains_key(&id) {
                self.unjudged += 1;
                continue;
            }
            let (node, own) = (self.nodes.entry(id).or_default(), sightings.remove(&id).unwrap_or_default());
            let is_slow = node.note(queues, (start, end), own, || network.ports_of(id));
            let Some(period) = &node.period else { continue };
            let length = period.last.since(period.start);
            let is_ongoing = length < LONGEST && (is_slow || end.since(period.last) <= Span(length.0 / 8));
            found.extend(node.finding(id, is_ongoing, self.last_overflow));
            if length >= LONGEST {
                self.nodes.remove(&id);
            }
        }
        found
    }

    #[inline]
    pub fn is_due(&self, now: Timestamp) -> bool {
        now.distance_to(self.looked) >= super::SECOND
    }

    /// Ends the slow periods of nodes that have fallen silent.
    pub fn pass_time(&mut self, now: Timestamp) -> Vec<Finding> {
        if !self.is_due(now) {
            return Vec::new();
        }
        self.looked = now;
        while self.sightings.pop_front_if(|it| it.time.distance_to(now) > IDLE).is_some() {}
        let idle =
            self.nodes.iter_mut().filter(|(_, node)| node.period.iter().any(|it| now.since(it.last) > IDLE));
        idle.filter_map(|(id, node)| node.finding(*id, false, self.last_overflow)).collect()
    }
}
