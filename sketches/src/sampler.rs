//! NitroSketch's sampling: each row of a sketch is updated with probability p, by 1/p.

use std::sync::LazyLock;

use fastrand::Rng;
use hopscope_events::prefetch;

use crate::packet::{Hashable, Pick};

pub const ROWS: usize = 5;
/// p is never below one in 1,024.
pub const MAX_SHIFT: u32 = 10;

const DRAWS: usize = 1024;
/// Evenly spaced quantiles of the exponential distribution, which spare each draw a logarithm.
static EXPONENTIALS: LazyLock<[f32; DRAWS]> =
    LazyLock::new(|| std::array::from_fn(|at| -((at as f32 + 0.5) / DRAWS as f32).ln()));

pub struct Sampler {
    /// Rows to pass over, counted on through the rows of the packets to come.
    skip: usize,
    /// p is one in 2 to this power.
    shift: u32,
    /// Turns an exponential draw into a geometric one.
    scale: f32,
    /// The largest shift under which anything was counted.
    pub coarsest: u32,
    random: Rng,
    exponentials: &'static [f32; DRAWS],
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self {
            skip: 0,
            shift: 0,
            scale: 0.0,
            coarsest: 0,
            random: Rng::with_seed(seed),
            exponentials: &EXPONENTIALS,
        }
    }

    pub fn set_shift(&mut self, shift: u32) {
        if self.shift != shift.min(MAX_SHIFT) {
            self.shift = shift.min(MAX_SHIFT);
            self.scale = -1.0 / (-0.5_f32.powi(self.shift as i32)).ln_1p();
            self.skip = self.draw();
        }
    }

    /// Of each update. At 1, every row of every packet is to be updated and nothing need be picked.
    #[inline(always)]
    pub fn weight(&self) -> u64 {
        1 << self.shift
    }

    /// Replaces `picks` with the updates to make. The packets between them are never looked at.
    #[inline(always)]
    pub fn pick(&mut self, packets: &[impl Hashable], picks: &mut Vec<Pick>) {
        picks.clear();
        self.coarsest = self.coarsest.max(if packets.is_empty() { 0 } else { self.shift });
        let mut next = self.skip;
        while next < packets.len() * ROWS {
            picks.push(Pick { packet: next / ROWS, row: next % ROWS, hash: 0 });
            prefetch(&raw const packets[next / ROWS]);
            next += 1 + self.draw();
        }
        self.skip = next - packets.len() * ROWS;
        picks.iter_mut().for_each(|pick| pick.hash = packets[pick.packet].hash());
    }

    #[inline(always)]
    fn draw(&mut self) -> usize {
        (self.exponentials[self.random.u64(..) as usize % DRAWS] * self.scale) as u32 as usize
    }

    /// The variance that sampling adds to an estimate from all the rows, for each packet counted.
    /// A median of five varies 1.44 times as much as their mean.
    pub fn variance_per_packet(&self) -> f64 {
        1.44 * f64::from((1 << self.coarsest) - 1) / ROWS as f64
    }
}

/// The shift that brings `rate` down to `budget` or less.
pub fn shift_for(rate: u64, budget: u64) -> u32 {
    rate.div_ceil(budget.max(1)).min(1 << MAX_SHIFT).next_power_of_two().trailing_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::Hashed;

    #[test]
    fn the_rate_follows_the_load() {
        let shifts = [0, 1000, 1001, 8000, 64_000, u64::MAX].map(|rate| shift_for(rate, 1000));
        assert_eq!(shifts, [0, 0, 1, 3, 6, MAX_SHIFT]);
    }

    #[test]
    fn every_row_gets_the_whole_weight_on_average() {
        let (packets, mut picks) = ([Hashed(0); 100], Vec::new());
        for shift in [1, 3, 6] {
            let (mut sampler, mut sums) = (Sampler::new(1), [0_u64; ROWS]);
            sampler.set_shift(shift);
            for _ in 0..20_000 {
                sampler.pick(&packets, &mut picks);
                picks.iter().for_each(|pick| sums[pick.row] += sampler.weight());
            }
            let allowed = 4.0 * (2e6 * f64::from((1 << shift) - 1)).sqrt();
            assert!(sums.iter().all(|sum| sum.abs_diff(2_000_000) as f64 <= allowed), "{shift}: {sums:?}");
        }
    }
}
