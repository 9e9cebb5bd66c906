//! Distinct destinations by source: rows of small HyperLogLogs that sources share, and the sources whose
//! destinations drew the rarest hashes.

use std::collections::HashSet;

use hopscope_model::FlowKey;
use hopscope_wire::dta::Merge;

use crate::hash::FlowHash;
use crate::image::Sections;
use crate::packet::{BATCH, Gathered, Packet};
use crate::sampler::MAX_SHIFT;
use crate::statistics::{Z_99, quantiles};
use crate::top_keys::TopKeys;
use crate::{Estimate, Superspreader, hyper_log_log};

const WIDTH: usize = 1 << 10;
const REGISTERS: usize = 128;
/// One destination in four has it, so a source with 20 is hardly ever overlooked.
const TELLING_RANK: u8 = 3;

pub struct Spreaders {
    /// Two rows.
    buckets: Box<[[u8; REGISTERS]; 2 * WIDTH]>,
    sources: TopKeys,
    /// Pairs of this rank or less are passed over.
    floor: u8,
    highest_floor: u8,
}

#[inline(always)]
fn places(source: u64) -> [usize; 2] {
    [source as usize % WIDTH, WIDTH + (source >> 32) as usize % WIDTH]
}

impl Spreaders {
    pub fn new() -> Self {
        Self { buckets: Box::new([[0; _]; _]), sources: TopKeys::new(0), floor: 0, highest_floor: 0 }
    }

    /// Under load it passes over the pairs with the commonest hashes. Unlike a random choice of packets, that
    /// leaves a fair sample of the destinations.
    pub fn sample(&mut self, shift: u32) {
        self.floor = (shift.min(MAX_SHIFT) / 2) as u8;
    }

    /// `pair_rank` gives the HyperLogLog rank of the hash of a packet's addresses.
    #[inline(never)]
    pub fn add<P: Packet>(&mut self, packets: &[P], pair_rank: impl Fn(&P) -> u8) {
        self.highest_floor = self.highest_floor.max(if packets.is_empty() { 0 } else { self.floor });
        for batch in packets.chunks(BATCH) {
            let mut chosen = Gathered::new();
            for (at, packet) in batch.iter().enumerate() {
                chosen.push_if(pair_rank(packet) > self.floor, at as u16);
            }
            let mut telling = Gathered::new();
            for at in chosen.iter() {
                let FlowHash { source, pair, .. } = FlowHash::of(&batch[usize::from(at)].flow());
                let [first, second] = places(source);
                let rose = hyper_log_log::add(&mut self.buckets[first], pair)
                    | hyper_log_log::add(&mut self.buckets[second], pair);
                telling.push_if(rose & (hyper_log_log::rank(pair) >= TELLING_RANK), at);
            }
            for flow in telling.iter().map(|at| batch[usize::from(at)].flow()) {
                let FlowHash { source, pair, .. } = FlowHash::of(&flow);
                self.sources.offer(
                    &flow,
                    source,
                    u32::from(hyper_log_log::rank(pair)) << 16 | (pair >> 48) as u32,
                );
            }
        }
    }

    /// From the pairs that no reporter passed over.
    fn count(&self, bucket: &[u8; REGISTERS]) -> Estimate<f64> {
        let sample = hyper_log_log::count(&bucket.map(|rank| rank.saturating_sub(self.highest_floor)));
        let weight = f64::from(1 << self.highest_floor);
        let luck = Z_99 * (sample.value * (1.0 - 1.0 / weight)).sqrt();
        Estimate { value: weight * sample.value, error: weight * sample.error.hypot(luck) }
    }

    /// Those that stand clear of the sources that share their buckets, largest first.
    pub fn above(&self, threshold: u64) -> Vec<Superspreader> {
        let counts: Vec<_> = self.buckets.iter().map(|bucket| self.count(bucket)).collect();
        let [usual, high] = quantiles(counts.iter().map(|count| count.value as u64), [0.5, 0.95]);
        let mut seen = HashSet::new();
        let estimate = |flow: FlowKey| {
            let source = FlowHash::of(&flow).source;
            let [first, second] = places(source).map(|place| counts[place]);
            let Estimate { value, error } = if first.value < second.value { first } else { second };
            let destinations = (value.round() as u64).saturating_sub(usual);
            let destinations_error = (error.ceil() as u64).saturating_add(high - usual);
            let is_clear = destinations >= threshold && destinations > destinations_error;
            let (src_ip, vlan, vni) = (flow.src_ip(), flow.vlan(), flow.vni());
            (is_clear && seen.insert(source)).then_some(Superspreader {
                src_ip,
                src_name: None,
                vlan,
                vni,
                destinations,
                destinations_error,
            })
        };
        let mut spreaders: Vec<_> = self.sources.flows().filter_map(estimate).collect();
        spreaders.sort_by_key(|spreader| std::cmp::Reverse(spreader.destinations));
        spreaders
    }

    pub fn sections(&mut self, sections: &mut impl Sections) {
        sections.bytes(Merge::Max(1), std::slice::from_mut(&mut self.highest_floor));
        self.highest_floor = self.highest_floor.min(MAX_SHIFT as u8);
        sections.bytes(Merge::Max(1), self.buckets.as_flattened_mut());
        self.sources.sections(sections);
    }
}
