//! Distinct destinations by source: rows of small HyperLogLogs that sources share, and the sources whose
//! destinations drew the rarest hashes.

use std::collections::HashSet;

use hopscope_events::{FlowKey, prefetch};
use hopscope_wire::dta::Merge;

use crate::hash::FlowHash;
use crate::image::Sections;
use crate::statistics::quantiles;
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
}

#[inline(always)]
fn places(source: u64) -> [usize; 2] {
    [source as usize % WIDTH, WIDTH + (source >> 32) as usize % WIDTH]
}

impl Spreaders {
    pub fn new() -> Self {
        Self { buckets: Box::new([[0; _]; _]), sources: TopKeys::new(0) }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: FlowHash) {
        for place in places(hash.source) {
            prefetch(&raw const self.buckets[place][hash.pair as usize % REGISTERS]);
        }
    }

    #[inline(always)]
    pub fn add(&mut self, flow: &FlowKey, hash: FlowHash) {
        let [first, second] = places(hash.source);
        let rose = hyper_log_log::add(&mut self.buckets[first], hash.pair)
            | hyper_log_log::add(&mut self.buckets[second], hash.pair);
        let rank = hyper_log_log::rank(hash.pair);
        if u8::from(rose) * rank >= TELLING_RANK {
            self.sources.offer(flow, hash.source, u32::from(rank) << 16 | (hash.pair >> 48) as u32);
        }
    }

    /// Those that stand clear of the sources that share their buckets, largest first.
    pub fn above(&self, threshold: u64) -> Vec<Superspreader> {
        let counts: Vec<_> = self.buckets.iter().map(|bucket| hyper_log_log::count(bucket)).collect();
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
        sections.bytes(Merge::Max(1), self.buckets.as_flattened_mut());
        self.sources.sections(sections);
    }
}
