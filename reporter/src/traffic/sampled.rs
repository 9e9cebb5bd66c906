//! Estimates each flow's packets from sFlow, in which every switch on the way samples the same packets.
//!
//! Only the switches nearest to the source count, as the hop limit shows. Switches that bridge are equally near,
//! so a flow's count is their mean.

use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_model::{Span, Timestamp};
use hopscope_sketches::FlowHash;
use hopscope_wire::vendor::SampledPacket;
use smallvec::SmallVec;

use crate::samples::Recent;

/// A source is taken to have moved once its nearest switch has been silent for this long.
const NEAREST_FOR: Span = Span::from_secs(60);
/// The switches' counts start again this often, or at this many flows.
const ROUND: Span = Span::from_secs(10);
const MAX_FLOWS: usize = 1 << 18;
const MAX_OBSERVERS: usize = 32;
/// Until one switch has sampled a flow this often, another may well have missed it.
const THIN: u64 = 8;
/// Counts that differ by no more than this many standard errors are of the same packets.
const CHANCE: u64 = 4;
/// A share follows about this many of the latest samples.
const SHARE_MEMORY: f64 = 1024.0;

/// A node, and whether it samples at egress.
pub type Observer = (u32, bool);

/// What one observer has seen of a flow in this round.
struct Count {
    observer: Observer,
    packets: u32,
    /// To the flow, with its samples.
    added: u32,
}

/// The part of its flows' earlier samples that an observer took itself: a third if three in a row sample them.
#[derive(Clone, Copy)]
struct Share {
    mean: f64,
    samples: f64,
}

impl Share {
    const WHOLE: Self = Self { mean: 1.0, samples: 1.0 };

    fn learn(&mut self, part: f64) {
        self.samples = SHARE_MEMORY.min(self.samples + 1.0);
        self.mean += (part - self.mean) / self.samples;
    }
}

#[derive(Default)]
pub struct SampledFlows {
    /// With how many routers from the source it is.
    nearest: Recent<IpAddr, (Observer, u8)>,
    /// By the flow's hash.
    packets: HashMap<u64, SmallVec<[Count; 1]>>,
    shares: Recent<Observer, Share>,
    round_began: Timestamp,
}

impl SampledFlows {
    /// How many packets the sample adds to its flow.
    pub fn count(&mut self, time: Timestamp, observer: Observer, packet: &SampledPacket, rate: u32) -> u64 {
        // Hosts start at 64, 128 or 255.
        let (source, routers) = (packet.flow.src_ip(), packet.hop_limit.max(1).wrapping_neg() % 64);
        match self.nearest.get(&source).filter(|(heard, _)| time.distance_to(*heard) < NEAREST_FOR) {
            Some(&(_, (nearest, fewest))) if routers > fewest && nearest != observer => return 0,
            Some(&(_, (_, fewest))) if routers > fewest => {}
            _ => self.nearest.insert(time, source, (observer, routers)),
        }
        if time.distance_to(self.round_began) >= ROUND || self.packets.len() == MAX_FLOWS {
            self.round_began = time;
            self.packets.clear();
        }
        let counts = self.packets.entry(FlowHash::of(&packet.flow).flow).or_default();
        if counts.len() < MAX_OBSERVERS && counts.iter().all(|it| it.observer != observer) {
            counts.push(Count { observer, packets: 0, added: 0 });
        }
        let Some(at) = counts.iter().position(|it| it.observer == observer) else { return 0 };
        let is_thin = most_of(counts) < THIN * u64::from(rate);
        let mut share = 1.0;
        if is_thin {
            let mut known = self.shares.get(&observer).map_or(Share::WHOLE, |(_, known)| *known);
            let earlier = counts.iter().map(|it| u64::from(it.packets)).sum::<u64>();
            if earlier > 0 {
                known.learn(f64::from(counts[at].packets) / earlier as f64);
                self.shares.insert(time, observer, known);
            }
            share = known.mean;
        }
        counts[at].packets = counts[at].packets.saturating_add(rate);
        let estimate = if is_thin { by_share(counts, share) } else { by_agreement(counts, rate) };
        let added = estimate.saturating_sub(counts.iter().map(|it| u64::from(it.added)).sum::<u64>());
        counts[at].added = counts[at].added.saturating_add(u32::try_from(added).unwrap_or(u32::MAX));
        added
    }
}

fn most_of(counts: &[Count]) -> u64 {
    counts.iter().map(|it| u64::from(it.packets)).max().unwrap_or(0)
}

/// Some of the flow's switches may not have sampled it yet, so it is taken to have as many as other flows do.
fn by_share(counts: &[Count], share: f64) -> u64 {
    let all = counts.iter().map(|it| u64::from(it.packets)).sum::<u64>();
    ((all as f64 * share).ceil() as u64).min(all.div_ceil(counts.len() as u64))
}

/// The mean of the switches that saw all of the flow. The one that saw most of it was merely lucky.
fn by_agreement(counts: &[Count], rate: u32) -> u64 {
    let most = most_of(counts);
    let least = most.saturating_sub(CHANCE * (most * u64::from(rate - 1)).isqrt());
    let agreeing = counts.iter().map(|it| u64::from(it.packets)).filter(|packets| *packets >= least);
    agreeing.clone().sum::<u64>() / agreeing.count() as u64
}
