//! Uplinks that carry more than their part.
//!
//! ECMP with a few flows is never even, and that is no news. It is news if the same uplink is the heavy one for
//! flows of every kind, or if flows queue on it while the node's other uplinks have room.

use hopscope_model::Span;
use hopscope_model::statistics::{Batch, LANES, QueueStats};

use super::network::Network;
use super::streak::{Figures, Verdict};
use super::{Sign, Symptom};

/// Times the mean of the node's other uplinks.
const SKEW: f64 = 1.5;
const COLLISION: f64 = 3.0;
/// The mean time in the queue, in nanoseconds, from which a collision does harm.
const LONG_WAIT: f64 = 10_000.0;
const LEAST_REPORTS: u64 = 200;
/// In standard errors of the mean over the eight lanes.
const CERTAINTY: f64 = 7.0;

fn wait(stats: &QueueStats) -> f64 {
    stats.hop_latency.mean().zip(stats.hop_latency.min()).map_or(0.0, |(mean, least)| mean - f64::from(least))
}

pub fn signs(batch: &Batch, network: &Network) -> Vec<Sign> {
    let (ports, idle, mut signs) = (batch.ports(), QueueStats::default(), Vec::new());
    let uplinks =
        Vec::from_iter(network.uplinks.keys().map(|link| (*link, ports.get(link).unwrap_or(&idle))));
    for node in uplinks.chunk_by(|a, b| a.0.node_id() == b.0.node_id()).filter(|node| node.len() > 1) {
        let mut all = QueueStats::default();
        node.iter().for_each(|(_, stats)| all.merge(stats));
        let total_wait: f64 = node.iter().map(|(_, stats)| wait(stats) * stats.packets as f64).sum();
        // An uplink that has died makes the rest no heavier than each other.
        let busy_peers = node.iter().filter(|(_, stats)| stats.packets > 0).count().saturating_sub(1) as f64;
        for (link, own) in node.iter().filter(|_| all.packets > 0) {
            let others = |all: u64, own: u64| (all - own) as f64;
            let exceeds =
                |factor: f64, peers: f64| own.bytes as f64 * peers > factor * others(all.bytes, own.bytes);
            let others_wait =
                (total_wait - wait(own) * own.packets as f64) / others(all.packets, own.packets).max(1.0);
            let is_harmed = wait(own) >= LONG_WAIT.max(2.0 * others_wait);
            let figures = || Figures {
                packets: own.packets,
                latency: own.hop_latency.clone(),
                bytes: own.bytes,
                node_bytes: all.bytes,
                uplinks: node.len(),
                lanes: std::array::from_fn(|at| {
                    (own.lanes[at] as f64, others(all.lanes[at], own.lanes[at]) / busy_peers.max(1.0))
                }),
                ..Figures::default()
            };
            let is_collision = exceeds(COLLISION, (node.len() - 1) as f64) && is_harmed;
            signs.push((Symptom::Skew, link.queue(0), exceeds(SKEW, busy_peers).then(figures)));
            signs.push((Symptom::Collision, link.queue(0), is_collision.then(figures)));
        }
    }
    signs
}

/// Each lane is an independent draw of flows. One that only a single uplink carries may be a single flow.
fn is_heavy_in_every_lane(lanes: &[(f64, f64); LANES]) -> bool {
    let leans = lanes.map(|(own, others)| own / (own + others) - 0.5);
    let mean = leans.iter().sum::<f64>() / LANES as f64;
    let variance = leans.iter().map(|lean| (lean - mean).powi(2)).sum::<f64>() / (LANES - 1) as f64;
    // A few flows can lean the same way in every lane by chance. Their lanes then differ in size, and that shows
    // how far chance reaches. The largest is left out, for the sake of one large flow.
    let mut sizes = lanes.map(|(own, others)| own + others);
    sizes.sort_by(f64::total_cmp);
    let (sizes, count) = (&sizes[..LANES - 1], (LANES - 1) as f64);
    let usual = sizes.iter().sum::<f64>() / count;
    let variance =
        variance + sizes.iter().map(|size| (size / usual - 1.0).powi(2)).sum::<f64>() / (count - 1.0) / 4.0;
    lanes.iter().all(|(own, others)| own > others)
        && lanes.iter().filter(|(_, others)| *others > 0.0).count() >= LANES - 1
        && mean >= CERTAINTY * (variance / LANES as f64).sqrt()
}

pub fn describe(symptom: Symptom, figures: &Figures) -> Verdict {
    let Figures { packets, bytes, node_bytes, uplinks, .. } = *figures;
    let share = 100.0 * bytes as f64 / node_bytes.max(1) as f64;
    let load = format!("it carried {share:.0}% of the bytes on the node's {uplinks} uplinks");
    // One flow cannot be spread by any hash.
    let has_several_flows = figures.lanes.iter().filter(|(own, _)| *own >= packets as f64 / 10.0).count() > 1;
    let latency = Span(figures.latency.mean().unwrap_or(0.0) as u64).rounded();
    match symptom {
        _ if packets < LEAST_REPORTS => Verdict::TooFewReports,
        Symptom::Skew if is_heavy_in_every_lane(&figures.lanes) => {
            Verdict::Real(format!("{load} ({packets} reports)"))
        }
        Symptom::Collision if has_several_flows => {
            Verdict::Real(format!("{load}, and packets spent {latency} there on average ({packets} reports)"))
        }
        _ => Verdict::Chance,
    }
}
