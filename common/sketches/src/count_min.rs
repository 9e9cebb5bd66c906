//! A Count-Min sketch of packets and bytes by flow, with the flows that are largest in either.

use std::collections::HashSet;

use hopscope_model::{FlowKey, prefetch};
use hopscope_wire::dta::Merge;

use crate::hash::{FlowHash, rehash};
use crate::image::Sections;
use crate::packet::{BATCH, Packet};
use crate::sampler::{ROWS, Sampler};
use crate::statistics::{coarse_rank, quantiles};
use crate::top_keys::TopKeys;
use crate::{Estimate, HeavyHitter, Volume};

const WIDTH: usize = 1 << 14;
/// Wider than for any one flow, because those that are listed tend to be those that were sampled too often.
const Z_OF_CHOSEN: f64 = 3.5;
const PACKETS: usize = 0;
const BYTES: usize = 1;

pub struct CountMin {
    pub(crate) sampler: Sampler,
    cells: Cells,
    largest: [TopKeys; 2],
}

struct Cells {
    /// Row after row, of packets and bytes.
    sums: Box<[[u64; 2]]>,
    longest_packet: u64,
}

#[inline(always)]
fn place(hash: u64, row: usize) -> usize {
    row * WIDTH + rehash(hash, row) % WIDTH
}

impl Cells {
    #[inline(always)]
    fn prefetch_rows(&self, hash: u64) {
        (0..ROWS).for_each(|row| prefetch(self.sums.as_ptr().wrapping_add(place(hash, row))));
    }

    #[inline(always)]
    fn update(&mut self, hash: u64, row: usize, weight: u64, bytes: u32) {
        self.longest_packet = self.longest_packet.max(bytes.into());
        let cell = &mut self.sums[place(hash, row)];
        *cell = [cell[PACKETS].wrapping_add(weight), cell[BYTES].wrapping_add(weight * u64::from(bytes))];
    }
}

impl CountMin {
    pub fn new(seed: u64) -> Self {
        Self {
            sampler: Sampler::new(seed),
            cells: Cells { sums: vec![[0; 2]; ROWS * WIDTH].into(), longest_packet: 0 },
            largest: [ROWS, ROWS + 1].map(TopKeys::new),
        }
    }

    /// Updates one counter in 2 to the power of `shift`.
    pub fn sample(&mut self, shift: u32) {
        self.sampler.set_shift(shift);
    }

    #[inline(never)]
    pub fn add(&mut self, packets: &[impl Packet]) {
        let weight = self.sampler.weight();
        for batch in packets.chunks(BATCH) {
            if weight == 1 {
                for packet in batch {
                    let hash = packet.hash();
                    (0..ROWS).for_each(|row| self.cells.update(hash, row, 1, packet.bytes()));
                    self.rank(packet, hash);
                }
                continue;
            }
            let cells = &mut self.cells;
            let to_rank = self
                .sampler
                .pick(batch, |packet, row| cells.update(packet.hash(), row, weight, packet.bytes()));
            let to_rank = || to_rank.iter().map(|at| &batch[usize::from(at)]);
            to_rank().for_each(|packet| self.cells.prefetch_rows(packet.hash()));
            to_rank().for_each(|packet| self.rank(packet, packet.hash()));
        }
    }

    #[inline(always)]
    pub(crate) fn note_length(&mut self, bytes: u32) {
        self.cells.longest_packet = self.cells.longest_packet.max(bytes.into());
    }

    /// Adds many packets of one flow to every row, whatever the sampling.
    pub(crate) fn add_volume(&mut self, packet: &impl Packet, volume: Volume) {
        let hash = packet.hash();
        for row in 0..ROWS {
            let cell = &mut self.cells.sums[place(hash, row)];
            *cell = [cell[PACKETS].wrapping_add(volume.packets), cell[BYTES].wrapping_add(volume.bytes)];
        }
        self.rank(packet, hash);
    }

    #[inline(always)]
    fn rank(&mut self, packet: &impl Packet, hash: u64) {
        for unit in [PACKETS, BYTES] {
            let rank = coarse_rank(self.counters(hash, unit).into_iter().fold(u64::MAX, u64::min));
            if self.largest[unit].would_take(hash, rank) {
                self.largest[unit].offer(&packet.flow(), hash, rank);
            }
        }
    }

    #[inline(always)]
    fn counters(&self, hash: u64, unit: usize) -> [u64; ROWS] {
        let mut counters = [0; ROWS];
        (0..ROWS).for_each(|row| counters[row] = self.cells.sums[place(hash, row)][unit]);
        counters
    }

    /// Under sampling, roughly so.
    pub fn packets_at_most(&self, hash: u64) -> u64 {
        self.counters(hash, PACKETS).into_iter().min().unwrap_or(0)
    }

    pub(crate) fn candidates(&self) -> HashSet<FlowKey> {
        self.largest.iter().flat_map(TopKeys::flows).collect()
    }

    /// Every flow that it remembers, in no order. There were `distinct` in all.
    pub fn flows(&self, distinct: f64) -> Vec<HeavyHitter> {
        let [packets, bytes] = [PACKETS, BYTES].map(|unit| self.estimator(unit, distinct));
        let estimate = |flow| {
            let hash = FlowHash::of(&flow).flow;
            let (packets, bytes) = (packets(hash), bytes(hash));
            HeavyHitter {
                flow,
                names: Default::default(),
                packets: packets.value,
                bytes: bytes.value,
                packets_error: packets.error,
                bytes_error: bytes.error,
                total: None,
            }
        };
        self.candidates().into_iter().map(estimate).filter(|hitter| hitter.packets > 0).collect()
    }

    /// A row's counters show what other flows add to any one flow's, so the bound follows the traffic.
    fn estimator(&self, unit: usize, distinct: f64) -> impl Fn(u64) -> Estimate<u64> {
        let row = self.cells.sums[..WIDTH].iter().map(move |cell| cell[unit]);
        // The least of five lies below the first of these half the time, and below the third 99.7% of it.
        // The last is what the unluckiest of all flows gains, which may be why it is listed.
        let unluckiest = (1.0 - (0.01 / distinct.max(1.0)).powf(1.0 / ROWS as f64)).max(0.69);
        let [usual_least, usual, high_least, high, worst] =
            quantiles(row, [0.13, 0.5, 0.69, 0.95, unluckiest]);
        let heaviest_update = if unit == BYTES { self.cells.longest_packet as f64 } else { 1.0 };
        let variance = self.sampler.variance_per_packet() * heaviest_update;
        move |hash| {
            let mut counters = self.counters(hash, unit);
            counters.sort_unstable();
            let worst = if counters[0] / 3 > worst { 0 } else { worst };
            if self.sampler.coarsest == 0 {
                let error = usual_least.max(high_least.max(worst) - usual_least);
                return Estimate { value: counters[0].saturating_sub(usual_least), error };
            }
            // Sampling errs both ways, so the least would be too low. Rows far above it hold a larger flow too.
            let counters = counters.map(|count| count as f64);
            let reach = counters[0] + Z_OF_CHOSEN * (counters[1] * variance * ROWS as f64).sqrt();
            let near = || counters.into_iter().filter(|count| *count <= reach);
            let middle = near().sum::<f64>() / near().count() as f64;
            let error = Z_OF_CHOSEN * (middle * variance).sqrt() + (high.max(worst) - usual) as f64;
            Estimate { value: (middle as u64).saturating_sub(usual), error: error.ceil() as u64 }
        }
    }

    pub(crate) fn sections(&mut self, sections: &mut impl Sections) {
        sections.sampler(&mut self.sampler);
        sections.words(Merge::Max(8), std::slice::from_mut(&mut self.cells.longest_packet));
        sections.words(Merge::Sum, self.cells.sums.as_flattened_mut());
        self.largest.iter_mut().for_each(|keys| keys.sections(sections));
    }
}
