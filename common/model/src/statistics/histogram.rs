//! A log-linear histogram of 32-bit values. Each value below 32 has a bucket of its own, and each further
//! power of two is cut into 16, so the middle of a bucket is within 3.2% of every value in it.

use std::ops::RangeInclusive;

use super::varint::{put, take};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// Ascending, and with no count of zero.
    buckets: Vec<(u16, u64)>,
    min: u32,
    max: u32,
    sum: u128,
}

impl Histogram {
    pub const BUCKETS: u16 = 464;

    /// A float's exponent and the top of its mantissa are the bucket, with no branch and no counting of zeros.
    #[inline(always)]
    pub fn bucket_of(value: u32) -> u16 {
        // Halved, and with a low bit cleared so that rounding cannot reach those bits, it suits any vector unit.
        let float = (((value & !(value >> 8)) >> 1) as i32) as f32;
        let of_large = (float.to_bits() >> 19).wrapping_sub(129 << 4);
        std::hint::select_unpredictable(value >> 5 == 0, value, of_large) as u16
    }

    /// The values that fall in a bucket.
    pub fn bounds(bucket: u16) -> RangeInclusive<u32> {
        let shift = (bucket >> 4).saturating_sub(1);
        let least = u32::from(bucket - (shift << 4)) << shift;
        least..=least + ((1 << shift) - 1)
    }

    /// `None` unless the buckets exist and ascend, and the extremes are in order. Counts of zero are left out.
    pub fn from_parts(
        buckets: impl IntoIterator<Item = (u16, u64)>,
        extremes: RangeInclusive<u32>,
        sum: u128,
    ) -> Option<Self> {
        let buckets: Vec<_> = buckets.into_iter().filter(|(_, count)| *count > 0).collect();
        let Some((last, _)) = buckets.last() else { return Some(Self::default()) };
        let is_sound = *last < Self::BUCKETS && buckets.is_sorted_by(|one, next| one.0 < next.0);
        let (min, max) = extremes.into_inner();
        (is_sound && min <= max).then_some(Self { buckets, min, max, sum })
    }

    pub fn add(&mut self, value: u32) {
        self.add_many(value, 1);
    }

    pub fn add_many(&mut self, value: u32, count: u64) {
        if count > 0 {
            self.widen(value, value, u128::from(value) * u128::from(count));
            self.add_to(0, Self::bucket_of(value), count);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if !other.is_empty() {
            self.widen(other.min, other.max, other.sum);
            other.iter().fold(0, |from, (bucket, count)| self.add_to(from, bucket, count));
        }
    }

    fn widen(&mut self, min: u32, max: u32, sum: u128) {
        self.min = if self.is_empty() { min } else { self.min.min(min) };
        (self.max, self.sum) = (self.max.max(max), self.sum.saturating_add(sum));
    }

    /// The bucket's place is at or after `from`, and is returned.
    fn add_to(&mut self, from: usize, bucket: u16, count: u64) -> usize {
        let at = from + self.buckets[from..].iter().take_while(|(known, _)| *known < bucket).count();
        match self.buckets.get_mut(at) {
            Some((known, sum)) if *known == bucket => *sum = sum.saturating_add(count),
            _ => self.buckets.insert(at, (bucket, count)),
        }
        at
    }

    /// Takes away the upper half of the buckets. The two parts are only good for being merged again.
    pub fn split_off_half(&mut self) -> Self {
        let buckets = self.buckets.split_off(self.buckets.len().div_ceil(2));
        if buckets.is_empty() { Self::default() } else { Self { buckets, sum: 0, ..*self } }
    }

    /// The buckets that hold anything, ascending, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (u16, u64)> {
        self.buckets.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.iter().fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    pub fn min(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.min)
    }

    pub fn max(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.max)
    }

    pub fn sum(&self) -> u128 {
        self.sum
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.is_empty()).then(|| self.sum as f64 / self.count() as f64)
    }

    /// The least value that has `share` of all values at or below it: the nearest rank.
    pub fn quantile(&self, share: f64) -> Option<u32> {
        let count = self.count();
        // Rounding must not push a product such as 0.07 × 100 past its whole number.
        let rank = ((share * count as f64 * (1.0 - 4.0 * f64::EPSILON)).ceil() as u64).max(1);
        if rank >= count {
            return self.max();
        }
        let mut seen = 0_u64;
        let (bucket, _) = self.iter().find(|(_, count)| {
            seen = seen.saturating_add(*count);
            seen >= rank
        })?;
        let (least, most) = self.occupied(bucket);
        Some(least.midpoint(most))
    }

    /// Adds each value to the count of the first bound that it does not pass, or else to the count after those.
    pub fn add_to_classes(&self, bounds: &[u32], counts: &mut [u64]) {
        for (bucket, count) in self.iter() {
            // By the bucket's least, since coarse clocks give many values that are exactly on a bound.
            let (least, _) = self.occupied(bucket);
            let sum = &mut counts[bounds.partition_point(|bound| *bound < least)];
            *sum = sum.saturating_add(count);
        }
    }

    /// How many values are no more than `limit`. Those of the bucket that it cuts are taken as evenly spread.
    pub fn count_up_to(&self, limit: u32) -> u64 {
        let part = |(bucket, count): (u16, u64)| {
            let (least, most) = self.occupied(bucket);
            let below = (u64::from(limit.min(most)) + 1).saturating_sub(least.into());
            (u128::from(count) * u128::from(below) / (u128::from(most - least) + 1)) as u64
        };
        self.iter().map(part).fold(0, u64::saturating_add)
    }

    fn occupied(&self, bucket: u16) -> (u32, u32) {
        let (least, most) = Self::bounds(bucket).into_inner();
        (least.clamp(self.min, self.max), most.clamp(self.min, self.max))
    }

    /// `docs/reference/wire-formats.md` has the layout.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put(out, self.buckets.len() as u64);
        if self.is_empty() {
            return;
        }
        put(out, self.min);
        put(out, self.max - self.min);
        put(out, self.sum);
        let mut next = Self::bucket_of(self.min);
        for (bucket, count) in self.iter() {
            // Most buckets follow the one before, and then cost only their count.
            put(out, u128::from(count) << 1 | u128::from(bucket != next));
            if bucket != next {
                put(out, bucket.wrapping_sub(next));
            }
            next = bucket + 1;
        }
    }

    /// Takes one from the front of `bytes`. `None` if they are damaged.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let len = take::<u16>(bytes).filter(|len| *len <= Self::BUCKETS)?;
        if len == 0 {
            return Some(Self::default());
        }
        let (min, width, sum): (u32, _, _) = (take(bytes)?, take(bytes)?, take(bytes)?);
        let (mut buckets, mut next) = (Vec::with_capacity(len.into()), Self::bucket_of(min));
        for _ in 0..len {
            let word: u128 = take(bytes)?;
            let bucket = next.wrapping_add(if word & 1 == 1 { take(bytes)? } else { 0 });
            buckets.push((bucket, u64::try_from(word >> 1).ok()?));
            next = bucket.wrapping_add(1);
        }
        Self::from_parts(buckets, min..=min.checked_add(width)?, sum)
    }
}

impl FromIterator<u32> for Histogram {
    fn from_iter<I: IntoIterator<Item = u32>>(values: I) -> Self {
        let mut histogram = Self::default();
        values.into_iter().for_each(|value| histogram.add(value));
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buckets_tile_the_values_and_their_middles_are_within_4_percent() {
        let mut next = 0;
        for bucket in 0..Histogram::BUCKETS {
            let (least, most) = Histogram::bounds(bucket).into_inner();
            assert_eq!(u64::from(least), next);
            for value in [least, most] {
                assert_eq!(Histogram::bucket_of(value), bucket);
                assert!(f64::from(least.midpoint(most).abs_diff(value)) <= 0.032 * f64::from(value));
            }
            next = u64::from(most) + 1;
        }
        assert_eq!(next, 1 << 32);
    }

    #[test]
    fn merged_split_and_encoded_it_answers_as_the_sorted_values_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (shift, spread) = (random.u32(..24), random.u32(1..9));
            let mut values: Vec<_> =
                (0..random.usize(1..1200)).map(|_| random.u32(..) >> shift >> random.u32(..spread)).collect();
            let mut merged = Histogram::default();
            for chunk in values.chunks(400) {
                let mut lower: Histogram = chunk.iter().copied().collect();
                for part in [lower.split_off_half(), lower] {
                    let mut bytes = Vec::new();
                    part.encode(&mut bytes);
                    merged.merge(&Histogram::decode(&mut &bytes[..]).unwrap());
                    let at = random.usize(..bytes.len());
                    bytes[at] = random.u8(..);
                    Histogram::decode(&mut &bytes[..]).map(|it| (it.quantile(0.5), it.count_up_to(9)));
                }
            }
            assert_eq!(merged, values.iter().copied().collect());
            values.sort_unstable();
            assert_eq!((merged.min(), merged.max()), (values.first().copied(), values.last().copied()));
            assert_eq!(merged.sum(), values.iter().map(|value| u128::from(*value)).sum());
            for thousandths in [1, 70, 500, 990, 999, 1000] {
                let exact = values[(values.len() * thousandths).div_ceil(1000) - 1];
                let found = merged.quantile(thousandths as f64 / 1000.0).unwrap();
                assert!(f64::from(found.abs_diff(exact)) <= 0.032 * f64::from(exact), "{found} {exact}");
                let limit = *Histogram::bounds(Histogram::bucket_of(exact)).end();
                assert_eq!(merged.count_up_to(limit), values.partition_point(|it| *it <= limit) as u64);
            }
        }
    }
}
