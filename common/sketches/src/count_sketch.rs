//! A Count Sketch of packets by flow, with the hashes of the largest flows. Its errors cancel, so two of
//! them can be subtracted.

use std::collections::BTreeMap;

use hopscope_model::prefetch;
use hopscope_wire::dta::Merge;

use crate::Estimate;
use crate::hash::rehash;
use crate::image::Sections;
use crate::packet::{BATCH, Hashable, Hashed};
use crate::sampler::{ROWS, Sampler};
use crate::statistics::{Z_99, coarse_rank, quantiles};

const WIDTH: usize = 1 << 12;
const SLOTS: usize = 1 << 11;
/// A slot is a rank above this many bits of a flow's hash, which are all that the rows go by.
const ID_BITS: u32 = 53;
const ID: u64 = (1 << ID_BITS) - 1;

type Counters = [u64; ROWS * WIDTH];

pub struct CountSketch {
    pub(crate) sampler: Sampler,
    /// The packets that it was offered since this was last taken.
    pub(crate) load: u64,
    /// Row after row, in two's complement.
    counters: Box<Counters>,
    /// Each flow competes for two.
    slots: Box<[u64; SLOTS]>,
}

/// A flow that a sketch remembers.
pub(crate) struct Found {
    pub packets: u64,
    /// The chance that a flow of its rank kept a slot.
    pub survival: f64,
}

#[inline(always)]
fn place_and_sign(id: u64, row: usize) -> (usize, i64) {
    let bits = rehash(id, row);
    (row * WIDTH + bits % WIDTH, (bits >> 31 & 2) as i64 - 1)
}

#[inline(always)]
fn update(counters: &mut Counters, id: u64, row: usize, weight: u64) {
    let (place, sign) = place_and_sign(id, row);
    counters[place] = counters[place].wrapping_add_signed(sign * weight as i64);
}

#[inline(always)]
fn slot_for(id: u64, packets: i64) -> u64 {
    if packets > 0 { u64::from(coarse_rank(packets as u64)) << ID_BITS | id } else { 0 }
}

fn median(mut readings: [i64; ROWS]) -> i64 {
    readings.sort_unstable();
    readings[ROWS / 2]
}

impl CountSketch {
    pub fn new(seed: u64) -> Self {
        let (counters, slots) = (Box::new([0; _]), Box::new([0; _]));
        Self { sampler: Sampler::new(seed), load: 0, counters, slots }
    }

    /// Updates one counter in 2 to the power of `shift`.
    pub fn sample(&mut self, shift: u32) {
        self.sampler.set_shift(shift);
    }

    pub fn add(&mut self, packets: &[impl Hashable]) {
        self.load += packets.len() as u64;
        packets.chunks(BATCH).for_each(|batch| Self::add_among(std::array::from_mut(self), batch, |_| 0));
    }

    /// Adds each packet of a batch to the sketch that `choose` names for its hash, if there is such a one.
    /// They are all sampled as the first is.
    #[inline(always)]
    pub(crate) fn add_among<const N: usize>(
        sketches: &mut [Self; N],
        batch: &[impl Hashable],
        choose: impl Fn(u64) -> usize,
    ) {
        let weight = sketches[0].sampler.weight();
        if weight == 1 {
            for hash in batch.iter().map(Hashable::hash) {
                if let Some(sketch) = sketches.get_mut(choose(hash)) {
                    (0..ROWS).for_each(|row| update(&mut sketch.counters, hash & ID, row, 1));
                    sketch.rank(hash & ID);
                }
            }
            return;
        }
        let mut sampler = None;
        let mut counters = sketches.each_mut().map(|sketch| {
            sampler.get_or_insert(&mut sketch.sampler);
            &mut *sketch.counters
        });
        let Some(sampler) = sampler else { return };
        let to_rank = sampler.pick(batch, |packet, row| {
            let hash = packet.hash();
            if let Some(counters) = counters.get_mut(choose(hash)) {
                update(counters, hash & ID, row, weight);
            }
        });
        let coarsest = sampler.coarsest;
        sketches.iter_mut().for_each(|sketch| sketch.sampler.coarsest = coarsest);
        for hash in to_rank.iter().map(|at| batch[usize::from(at)].hash()) {
            if let Some(sketch) = sketches.get_mut(choose(hash)) {
                sketch.rank(hash & ID);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_rows(&self, hash: u64) {
        (0..ROWS)
            .for_each(|row| prefetch(self.counters.as_ptr().wrapping_add(place_and_sign(hash & ID, row).0)));
    }

    #[inline(always)]
    pub(crate) fn add_one(&mut self, hash: u64) {
        self.load += 1;
        Self::add_among(std::array::from_mut(self), &[Hashed(hash)], |_| 0);
    }

    /// Adds many packets of one flow to every row, whatever the sampling.
    pub(crate) fn add_many(&mut self, hash: u64, packets: u64) {
        (0..ROWS).for_each(|row| update(&mut self.counters, hash & ID, row, packets));
        self.rank(hash & ID);
    }

    #[inline(always)]
    fn rank(&mut self, id: u64) {
        // Among a million mice, many share three counters with large flows, but hardly any four.
        let two_least =
            |[least, next]: [i64; 2], reading: i64| [least.min(reading), next.min(least.max(reading))];
        let slot = slot_for(id, self.readings(id).into_iter().fold([i64::MAX; 2], two_least)[1]);
        let bits = rehash(id, ROWS);
        for place in [bits % SLOTS, (bits >> 16) % SLOTS] {
            self.slots[place] = self.slots[place].max(slot);
        }
    }

    #[inline(always)]
    fn readings(&self, id: u64) -> [i64; ROWS] {
        let mut readings = [0; ROWS];
        for (row, reading) in readings.iter_mut().enumerate() {
            let (place, sign) = place_and_sign(id, row);
            *reading = (self.counters[place] as i64).wrapping_mul(sign);
        }
        readings
    }

    pub fn packets(&self, hash: u64) -> u64 {
        median(self.readings(hash & ID)).max(0) as u64
    }

    /// How far other flows move three counters in four, at most.
    pub(crate) fn noise(&self) -> u64 {
        quantiles(self.counters[..WIDTH].iter().map(|counter| (*counter as i64).unsigned_abs()), [0.75])[0]
    }

    pub(crate) fn found(&self) -> Vec<Found> {
        let mut slots = self.slots.to_vec();
        slots.sort_unstable_by(|first, second| second.cmp(first));
        let mut survivals = BTreeMap::new();
        for (higher, slot) in slots.into_iter().take_while(|slot| *slot != 0).enumerate() {
            survivals.entry(slot & ID).or_insert(1.0 - (higher as f64 / SLOTS as f64).powi(2));
        }
        survivals.into_iter().map(|(id, survival)| Found { packets: self.packets(id), survival }).collect()
    }

    /// Estimates how many more packets a flow has here than in `earlier`.
    pub(crate) fn change_since(&self, earlier: &Self) -> impl Fn(u64) -> Estimate<i64> {
        let differences = self.counters[..WIDTH].iter().zip(earlier.counters.iter());
        let differences = differences.map(|(now, then)| (now.wrapping_sub(*then) as i64).unsigned_abs());
        // The median of five goes beyond this a quarter of a percent of the time.
        let [noise] = quantiles(differences, [0.9]);
        move |hash| {
            let (now, then) = (self.readings(hash & ID), earlier.readings(hash & ID));
            let variance = |sketch: &Self| sketch.packets(hash) as f64 * sketch.sampler.variance_per_packet();
            Estimate {
                value: median(std::array::from_fn(|row| now[row].wrapping_sub(then[row]))),
                error: (noise as f64 + Z_99 * (variance(self) + variance(earlier)).sqrt()).ceil() as i64,
            }
        }
    }

    pub(crate) fn sections(&mut self, sections: &mut impl Sections) {
        sections.sampler(&mut self.sampler);
        sections.words(Merge::Sum, &mut self.counters[..]);
        sections.words(Merge::Max(8), &mut self.slots[..]);
    }
}
