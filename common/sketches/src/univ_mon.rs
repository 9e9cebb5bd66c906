//! UnivMon: Count Sketches over ever smaller random shares of the flows, which together estimate any sum
//! over flow sizes.
//!
//! A flow is counted in one level only. Each level resolves the flows above some size, and a resolved flow
//! stands for as many as the inverse of its chance of having been resolved.

use hopscope_model::prefetch;

use crate::count_sketch::CountSketch;
use crate::image::Sections;
use crate::packet::{BATCH, Hashable};
use crate::sampler::shift_for;
use crate::statistics::Z_99;
use crate::{Estimate, SizeClass};

/// Each has a quarter of the flows of the one before.
const LEVELS: usize = 9;
/// Sampled updates cannot size a small flow. The levels from this one on, with a 64th of the flows, are
/// therefore sampled only when their own load is high.
const FIRST_EXACT_LEVEL: usize = 3;
const EXACT_LEVEL_BUDGET: u64 = 4;
/// In bytes. The processor does not read ahead across pages by itself.
const READ_AHEAD: usize = 2048;
/// A flow is resolved at this many times a level's noise, and this many times the weight of an update.
const ABOVE_NOISE: u64 = 4;
const ABOVE_SAMPLING: u64 = 16;
/// The share of flows that collisions and sampling may put in a neighbouring size class.
const MISPLACED: f64 = 0.1;
/// The bits by which that may bias the entropy of the traffic that is known only from a sample.
const BIAS: f64 = 0.1;

pub struct UnivMon {
    levels: [CountSketch; LEVELS],
    /// The hashes of a batch that belong to the exact levels, while their counters are being fetched.
    deep: Vec<u64>,
}

struct Resolved {
    packets: f64,
    chance: f64,
    /// Of `packets`.
    variance: f64,
}

impl Resolved {
    /// What its being in the sample by chance adds to the variance of a sum, for a term of 1.
    fn luck(&self) -> f64 {
        (1.0 - self.chance) / self.chance.powi(2)
    }
}

/// The flows that the levels resolve.
pub(crate) struct FlowSample {
    thresholds: [u64; LEVELS],
    flows: Vec<Resolved>,
}

#[inline(always)]
fn level_of(hash: u64) -> usize {
    (hash | 1 << (2 * (LEVELS - 1))).trailing_zeros() as usize / 2
}

fn share_of(level: usize) -> f64 {
    0.25_f64.powi(level as i32) * if level == LEVELS - 1 { 1.0 } else { 0.75 }
}

impl UnivMon {
    pub fn new(seed: u64) -> Self {
        let mut seeds = fastrand::Rng::with_seed(seed);
        Self { levels: std::array::from_fn(|_| CountSketch::new(seeds.u64(..))), deep: Vec::new() }
    }

    /// Updates one counter in 2 to the power of `shift`, but for the levels that size small flows.
    pub fn sample(&mut self, shift: u32) {
        self.levels[0].sample(shift);
    }

    /// Samples those levels too where a flood has landed in one. `budget` is in packets since the last call.
    pub(crate) fn relieve_exact_levels(&mut self, budget: u64) {
        for level in &mut self.levels[FIRST_EXACT_LEVEL..] {
            let packets = std::mem::take(&mut level.load);
            level.sample(shift_for(packets, budget.saturating_mul(EXACT_LEVEL_BUDGET)));
        }
    }

    #[inline(never)]
    pub fn add<P: Hashable>(&mut self, packets: &[P]) {
        for batch in packets.chunks(BATCH) {
            let mut note_if_deep = |packet: &P| {
                let hash = packet.hash();
                if hash.is_multiple_of(1 << (2 * FIRST_EXACT_LEVEL)) {
                    self.note_deep(hash);
                }
            };
            let (fours, rest) = batch.as_chunks::<4>();
            for four in fours {
                prefetch(four.as_ptr().cast::<u8>().wrapping_add(READ_AHEAD));
                four.iter().for_each(&mut note_if_deep);
            }
            rest.iter().for_each(note_if_deep);
            if let Some(shallow) = self.levels.first_chunk_mut::<FIRST_EXACT_LEVEL>() {
                CountSketch::add_among(shallow, batch, level_of);
            }
            self.deep.drain(..).for_each(|hash| self.levels[level_of(hash)].add_one(hash));
        }
    }

    pub(crate) fn add_many(&mut self, hash: u64, packets: u64) {
        self.levels[level_of(hash)].add_many(hash, packets);
    }

    #[cold]
    fn note_deep(&mut self, hash: u64) {
        self.levels[level_of(hash)].prefetch_rows(hash);
        self.deep.push(hash);
    }

    pub fn packets(&self, hash: u64) -> u64 {
        self.levels[level_of(hash)].packets(hash)
    }

    pub(crate) fn change_since(&self, earlier: &Self) -> impl Fn(u64) -> Estimate<i64> {
        let levels: Vec<_> =
            self.levels.iter().zip(&earlier.levels).map(|(now, then)| now.change_since(then)).collect();
        move |hash| levels[level_of(hash)](hash)
    }

    pub(crate) fn flow_sample(&self) -> FlowSample {
        let noises = self.levels.each_ref().map(CountSketch::noise);
        let thresholds = std::array::from_fn(|level| {
            let unsure_weight = (1 << self.levels[level].sampler.coarsest) - 1;
            noises[level].saturating_mul(ABOVE_NOISE).max(ABOVE_SAMPLING * unsure_weight).max(1)
        });
        let mut sample = FlowSample { thresholds, flows: Vec::new() };
        for ((level, threshold), noise) in self.levels.iter().zip(thresholds).zip(noises) {
            for found in level.found().into_iter().filter(|found| found.packets >= threshold) {
                let packets = found.packets as f64;
                sample.flows.push(Resolved {
                    packets,
                    chance: sample.coverage(found.packets) * found.survival,
                    variance: packets * level.sampler.variance_per_packet() + (noise as f64).powi(2),
                });
            }
        }
        sample
    }

    pub(crate) fn sections(&mut self, sections: &mut impl Sections) {
        self.levels.iter_mut().for_each(|level| level.sections(sections));
    }
}

impl FlowSample {
    /// The share of the flows of this size that fall in a level that resolves them.
    fn coverage(&self, packets: u64) -> f64 {
        (0..LEVELS).filter(|level| self.thresholds[*level] <= packets).map(share_of).sum::<f64>().min(1.0)
    }

    fn sum(&self, term: impl Fn(&Resolved) -> f64) -> f64 {
        self.flows.iter().map(term).sum()
    }

    /// Of the packets' spread over flows, in bits.
    pub fn entropy(&self, packets: u64) -> Estimate<f64> {
        if packets == 0 {
            return Estimate::default();
        }
        let total = packets as f64;
        // The total is known, so what the sample gets wrong of it is put down to flows of its least sure size.
        let doubt =
            |flow: &Resolved| flow.luck() * flow.packets.powi(2) + flow.variance / flow.chance.powi(2);
        let total_variance = self.sum(doubt);
        let pivot =
            self.sum(|flow| doubt(flow) * flow.packets.log2()) / total_variance.max(f64::MIN_POSITIVE);
        let lever = |flow: &Resolved| flow.packets.log2() - pivot;
        let mean_log_size = pivot + self.sum(|flow| flow.packets * lever(flow) / flow.chance) / total;

        let variance = self.sum(|flow| {
            flow.luck() * (flow.packets * lever(flow)).powi(2)
                + flow.variance * ((lever(flow) + std::f64::consts::LOG2_E) / flow.chance).powi(2)
        });
        // What chance does not explain may belong to flows of any size that some level misses.
        let missing = (total - self.sum(|flow| flow.packets / flow.chance)).abs();
        let unexplained = (missing - total_variance.sqrt()).max(0.0);
        let reach = pivot.max((self.thresholds.into_iter().max().unwrap_or(1) as f64).log2() - pivot);
        let bias = BIAS * self.sum(|flow| flow.packets * (1.0 - flow.chance) / flow.chance);
        let rounded = |bits: f64| (bits * 1000.0).round() / 1000.0;
        Estimate {
            value: rounded((total.log2() - mean_log_size).clamp(0.0, total.log2())),
            error: rounded((Z_99 * variance.sqrt() + unexplained * reach + bias) / total + 0.001),
        }
    }

    /// From 1 packet up to the largest flow, each class twice as wide as the last.
    pub fn sizes(&self) -> Vec<SizeClass> {
        let class_of = |flow: &Resolved| (flow.packets as u64).ilog2();
        let Some(last) = self.flows.iter().map(class_of).max() else { return Vec::new() };
        let within = |class, term: &dyn Fn(&Resolved) -> f64| {
            self.sum(|flow| if class_of(flow) == class { term(flow) } else { 0.0 })
        };
        let class = |class: u32| {
            let (flows, coverage) = (within(class, &|flow| 1.0 / flow.chance), self.coverage(1 << class));
            // A sample that has none of a class does not show that there are none.
            let unseen = if coverage > 0.0 { 3.0 * (1.0 - coverage) / coverage } else { f64::MAX };
            let error = Z_99 * within(class, &Resolved::luck).sqrt() + unseen + MISPLACED * flows;
            SizeClass {
                min_packets: 1 << class,
                max_packets: u64::MAX >> (63 - class),
                flows: flows.round() as u64,
                flows_error: error.round().min(u32::MAX.into()) as u64,
            }
        };
        (0..=last).map(class).collect()
    }
}
