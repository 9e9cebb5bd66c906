//! NitroSketch's sampling: each row of a sketch is updated with probability p, by 1/p.

use fastrand::Rng;
use hopscope_model::prefetch;

use crate::packet::Gathered;

pub const ROWS: usize = 5;
/// p is never below one in 1,024.
pub const MAX_SHIFT: u32 = 10;

const DRAWS: usize = 1024;

pub struct Sampler {
    /// Rows to pass over, counted on through the rows of the packets to come.
    skip: usize,
    /// p is one in 2 to this power.
    shift: u32,
    /// Evenly spaced quantiles of the geometric distribution for p, which spare each draw a logarithm.
    skips: Box<[u16; DRAWS]>,
    /// The largest shift under which anything was counted.
    pub coarsest: u32,
    random: Rng,
    /// Rows, counted through the batch.
    picks: Vec<u16>,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self {
            skip: 0,
            shift: 0,
            skips: Box::new([0; _]),
            coarsest: 0,
            random: Rng::with_seed(seed),
            picks: Vec::new(),
        }
    }

    pub fn set_shift(&mut self, shift: u32) {
        if self.shift != shift.min(MAX_SHIFT) {
            self.shift = shift.min(MAX_SHIFT);
            let scale = -1.0 / (-0.5_f32.powi(self.shift as i32)).ln_1p();
            *self.skips = std::array::from_fn(|at| (-((at as f32 + 0.5) / DRAWS as f32).ln() * scale) as u16);
            self.skip = draw(&self.skips, &mut self.random);
        }
    }

    /// Of each update. At 1, every row of every packet is to be updated and nothing need be picked.
    #[inline(always)]
    pub fn weight(&self) -> u64 {
        1 << self.shift
    }

    /// Calls `update` for each row to update in a batch. The packets between them are never looked at.
    ///
    /// Returns the places of those picked for the first row. Ranking a flow reads every row, and a flow that is
    /// large enough to matter is picked there often enough.
    #[inline(always)]
    pub fn pick<P>(&mut self, batch: &[P], mut update: impl FnMut(&P, usize)) -> Gathered<u16> {
        let count = batch.len();
        self.coarsest = self.coarsest.max(if count == 0 { 0 } else { self.shift });
        // Copies stay in registers.
        let (mut next, mut random) = (self.skip, self.random.clone());
        self.picks.clear();
        while next < count * ROWS {
            self.picks.push(next as u16);
            prefetch(batch.as_ptr().wrapping_add(next / ROWS));
            next += 1 + draw(&self.skips, &mut random);
        }
        (self.skip, self.random) = (next - count * ROWS, random);

        let mut to_rank = Gathered::new();
        for (packet, row) in self.picks.iter().map(|pick| (pick / ROWS as u16, usize::from(*pick) % ROWS)) {
            update(&batch[usize::from(packet)], row);
            to_rank.push_if(row == 0, packet);
        }
        to_rank
    }

    /// The variance that sampling adds to an estimate from all the rows, for each packet counted.
    /// A median of five varies 1.44 times as much as their mean.
    pub fn variance_per_packet(&self) -> f64 {
        1.44 * f64::from((1 << self.coarsest) - 1) / ROWS as f64
    }
}

#[inline(always)]
fn draw(skips: &[u16; DRAWS], random: &mut Rng) -> usize {
    skips[random.u64(..) as usize % DRAWS].into()
}

/// The shift that brings `rate` down to `budget` or less.
pub fn shift_for(rate: u64, budget: u64) -> u32 {
    rate.div_ceil(budget.max(1)).min(1 << MAX_SHIFT).next_power_of_two().trailing_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_load() {
        let shifts = [0, 1000, 1001, 8000, 64_000, u64::MAX].map(|rate| shift_for(rate, 1000));
        assert_eq!(shifts, [0, 0, 1, 3, 6, MAX_SHIFT]);
    }

    #[test]
    fn every_row_gets_the_whole_weight_on_average() {
        for shift in [1, 3, 6] {
            let (mut sampler, mut sums) = (Sampler::new(1), [0_u64; ROWS]);
            sampler.set_shift(shift);
            for _ in 0..20_000 {
                sampler.pick(&[(); 100], |_, row| sums[row] += 1 << shift);
            }
            let allowed = 4.0 * (2e6 * f64::from((1 << shift) - 1)).sqrt();
            assert!(sums.iter().all(|sum| sum.abs_diff(2_000_000) as f64 <= allowed), "{shift}: {sums:?}");
        }
    }
}
