//! What the error bounds share.

/// Standard deviations that hold 99% of a normal distribution.
pub const Z_99: f64 = 2.576;

/// The values below which these shares of `values` lie.
pub fn quantiles<const N: usize>(values: impl Iterator<Item = u64>, shares: [f64; N]) -> [u64; N] {
    let mut values: Vec<_> = values.collect();
    let last = values.len() - 1;
    shares.map(|share| *values.select_nth_unstable((share * last as f64) as usize).1)
}

/// Orders sizes in steps of about a tenth, so that a growing flow seldom has to be ranked again.
#[inline(always)]
pub fn coarse_rank(size: u64) -> u32 {
    (size as i64 as f32).to_bits() >> 20
}
