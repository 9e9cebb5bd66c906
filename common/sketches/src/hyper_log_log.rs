//! HyperLogLog over a power of two of registers. It sees every packet: a distinct count cannot be sampled.

use crate::Estimate;
use crate::statistics::Z_99;

/// One more than a run of zeros, in bits that do not choose the register.
#[inline(always)]
pub fn rank(hash: u64) -> u8 {
    (hash >> 16 | 1 << 48).trailing_zeros() as u8 + 1
}

/// For registers that stay in cache, and that hardly any packet raises.
#[inline(always)]
pub fn add_seldom_new<const N: usize>(registers: &mut [u8; N], hash: u64) {
    let register = &mut registers[hash as usize % N];
    if rank(hash) > *register {
        std::hint::cold_path();
        *register = rank(hash);
    }
}

/// Returns whether the register rose. It has no branch, so that the cache misses of many packets overlap.
#[inline(always)]
pub fn add<const N: usize>(registers: &mut [u8; N], hash: u64) -> bool {
    let (register, rank) = (&mut registers[hash as usize % N], rank(hash));
    let before = *register;
    *register = before.max(rank);
    rank > before
}

/// By Ertl's estimator, which needs no other for small counts.
pub fn count(registers: &[u8]) -> Estimate<f64> {
    let len = registers.len() as f64;
    let empty = registers.iter().filter(|register| **register == 0).count();
    if empty == registers.len() {
        return Estimate::default();
    }
    let filled = registers.iter().filter(|register| **register != 0);
    let harmonic: f64 = filled.map(|register| 1.0 / (1_u64 << (*register).min(63)) as f64).sum();
    let value = len * len / (2.0 * std::f64::consts::LN_2) / (len * sigma(empty as f64 / len) + harmonic);
    Estimate { value, error: value * Z_99 * 1.04 / len.sqrt() }
}

/// Stands in for the empty registers, which are this share of all.
fn sigma(mut share: f64) -> f64 {
    let (mut sum, mut weight) = (share, 1.0);
    while share * weight > 1e-12 {
        share *= share;
        sum += share * weight;
        weight *= 2.0;
    }
    sum
}
