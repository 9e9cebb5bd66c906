//! Random choices that are the same on every machine.

use std::ops::RangeInclusive;

use fastrand::Rng;
use hopscope_model::Span;

/// Turns a counter into bits that look random. It is the finaliser of SplitMix64.
#[inline]
pub fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn millis(rng: &mut Rng, range: RangeInclusive<u64>) -> Span {
    Span(rng.u64(range.start() * 1_000_000..=range.end() * 1_000_000))
}

pub fn log_uniform(rng: &mut Rng, low: f64, high: f64) -> u64 {
    (low * (high / low).powf(rng.f64())) as u64
}

/// Until the next arrival of a Poisson process.
pub fn wait(rng: &mut Rng, per_second: f64) -> Span {
    Span((-(1.0 - rng.f64()).ln() / per_second * 1e9) as u64)
}
