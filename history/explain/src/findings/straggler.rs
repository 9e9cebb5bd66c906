//! Ports at which packets take far longer than at their peers, and not because more of them come.
//!
//! It compares latencies at one hop, so the length of a path does not matter.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use hopscope_model::statistics::{Batch, QueueStats};
use hopscope_model::{QueueKey, Span};

use super::network::Network;
use super::slow_hop::LONGEST_CELL;
use super::streak::{Figures, Verdict};
use super::{Sign, Symptom};

/// A slow queue's median latency is this many times its peers', and longer by this many nanoseconds.
const SLOW: (u32, u32) = (3, 20_000);
/// With the queue itself.
const LEAST_PEERS: usize = 3;
/// The default `detect.congestion_low`, in cells.
const CONGESTED: u32 = 500;
const LEAST_REPORTS: u64 = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    ToHost,
    Up,
    Other,
}

impl Role {
    fn of(queue: &QueueKey, stats: &QueueStats, network: &Network) -> Self {
        match stats.next_node {
            None if stats.is_last => Self::ToHost,
            _ if network.uplinks.contains_key(&queue.link()) => Self::Up,
            _ => Self::Other,
        }
    }

    /// Whether the whole network has too few such ports to compare them with each other.
    fn is_rare(self, network: &Network) -> bool {
        let mut ports = BTreeSet::new();
        let same = network.queues().filter(|(queue, stats)| Self::of(queue, stats, network) == self);
        same.filter(|(queue, _)| ports.insert(queue.link())).nth(LEAST_PEERS - 1).is_none()
    }
}

struct Row<'a> {
    queue: QueueKey,
    stats: &'a QueueStats,
    role: Role,
    latency: u32,
}

/// The medians of the queues that have one role and one ID.
struct Peers {
    latency: u32,
    bytes: u64,
    depth: u32,
    /// Nanoseconds for each unit of depth, if any of them has queued enough to show it.
    drain_time: Option<u64>,
}

pub fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

fn is_slow(latency: u32, usual: u32) -> bool {
    latency >= usual.saturating_mul(SLOW.0).max(usual.saturating_add(SLOW.1))
}

/// Even the fastest packet was slow, after the longest wait that the deepest queue could have caused.
fn is_slow_beyond_doubt(stats: &QueueStats, usual: u32) -> bool {
    let wait = stats.depth.max().map(|depth| depth.saturating_mul(LONGEST_CELL));
    stats.hop_latency.min().zip(wait).is_some_and(|(least, wait)| is_slow(least.saturating_sub(wait), usual))
}

impl Peers {
    fn of(rows: &[&Row<'_>]) -> Option<Self> {
        let stats = || rows.iter().map(|row| row.stats);
        let drain_time = |stats: &QueueStats| {
            let (least, most) = stats.hop_latency.min().zip(stats.hop_latency.max())?;
            (most - least >= SLOW.1)
                .then(|| (u64::from(most) * 1000).checked_div(stats.depth.max()?.into()))?
        };
        let drain_times = Vec::from_iter(stats().filter_map(drain_time));
        Some(Self {
            latency: median(rows.iter().map(|row| row.latency)).filter(|_| rows.len() >= LEAST_PEERS)?,
            bytes: median(stats().map(|it| it.bytes))?,
            depth: median(stats().filter_map(|it| it.depth.quantile(0.5))).unwrap_or(0),
            drain_time: median(drain_times.iter().copied()).filter(|_| drain_times.len() >= LEAST_PEERS),
        })
    }

    /// Whether any of the peers would be as slow under this queue's load.
    fn would_be_as_slow(&self, stats: &QueueStats) -> bool {
        let has_more_traffic = stats.bytes / 2 > self.bytes;
        match (self.drain_time, stats.depth.mean().zip(stats.hop_latency.mean())) {
            (Some(drain_time), Some((depth, latency))) => 1000.0 * latency < 2.0 * drain_time as f64 * depth,
            (None, Some((depth, _))) => {
                depth >= CONGESTED.into() || has_more_traffic && depth > 2.0 * f64::from(self.depth)
            }
            (_, None) => has_more_traffic,
        }
    }
}

pub fn signs(batch: &Batch, network: &Network) -> Vec<Sign> {
    let rows = Vec::from_iter(batch.queues.iter().filter_map(|(queue, stats)| {
        let role = Role::of(queue, stats, network);
        queue.link().egress_port()?;
        Some(Row { queue: *queue, stats, role, latency: stats.hop_latency.quantile(0.5)? })
    }));
    let (mut by_role, mut by_node) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for row in &rows {
        by_role.entry((row.role, row.queue.queue_id())).or_default().push(row);
        by_node.entry((row.queue.link().node_id(), row.queue.queue_id())).or_default().push(row);
    }
    let peers: BTreeMap<_, _> =
        by_role.iter().filter_map(|(key, rows)| Some((*key, Peers::of(rows)?))).collect();
    let peers_of = |row: &Row<'_>| peers.get(&(row.role, row.queue.queue_id()));
    let at = |node, row: &Row<'_>| by_node.get(&(node, row.queue.queue_id())).into_iter().flatten();

    let beside = |row: &Row<'_>| {
        median(at(row.queue.link().node_id(), row).filter(|it| it.queue != row.queue).map(|it| it.latency))
    };
    // By role. It may take a look at every queue, and most batches do not need it.
    let rare: [OnceCell<bool>; 3] = Default::default();
    let is_rare = |role: Role| *rare[role as usize].get_or_init(|| role.is_rare(network));
    // A port that has no peers is compared with the others of its switch.
    let usual = |row: &Row<'_>| match peers_of(row) {
        Some(peers) => Some(peers.latency),
        None if is_rare(row.role) => beside(row),
        None => None,
    };

    let usual_if_straggling = |row: &Row<'_>| {
        let usual = usual(row).filter(|usual| is_slow(row.latency, *usual))?;
        let node = row.queue.link().node_id();
        // Flow control passes a wait back to the ports that feed it.
        let is_held_back = row.stats.next_node.into_iter().flat_map(|next| at(next, row)).any(|ahead| {
            ahead.stats.next_node != Some(node)
                && is_slow(ahead.latency, peers_of(ahead).map_or(usual, |peers| peers.latency))
        });
        let is_unexplained = match peers_of(row) {
            Some(peers) => !peers.would_be_as_slow(row.stats),
            None => is_slow_beyond_doubt(row.stats, usual),
        };
        // A switch that is slower at all its ports is of another model, or has a fault of its own.
        let is_own = is_slow(row.latency, beside(row).unwrap_or(0)) && !is_held_back && is_unexplained;
        is_own.then_some(usual)
    };
    let sign = |row: &Row<'_>| {
        let figures = usual_if_straggling(row).map(|usual_latency| Figures {
            packets: row.stats.hop_latency.count(),
            latency: row.stats.hop_latency.clone(),
            usual_latency,
            ..Figures::default()
        });
        (Symptom::Slowness, row.queue, figures)
    };
    rows.iter().filter(|row| usual(row).is_some()).map(sign).collect()
}

pub fn describe(figures: &Figures) -> Verdict {
    if figures.packets < LEAST_REPORTS {
        return Verdict::TooFewReports;
    }
    let [own, usual] = [figures.latency.quantile(0.5).unwrap_or(0), figures.usual_latency]
        .map(|it| Span(it.into()).rounded());
    let packets = figures.packets;
    Verdict::Real(format!(
        "the median packet spent {own} there, against {usual} at such ports ({packets} reports)"
    ))
}
