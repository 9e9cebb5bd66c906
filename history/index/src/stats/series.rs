//! What a slice holds for one queue or pair, and its stored form.

use std::ops::Range;

use hopscope_model::statistics::{Histogram, QueueStats};

use super::bits::{BitReader, BitWriter, length, unzigzag, zigzag};

/// After a smaller count, the next bucket is likely to be empty.
const DENSE: u64 = 4;

/// A pair has the form of a queue here, with its path latency in `hop_latency`. Lanes are not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Series {
    pub stats: QueueStats,
    /// Minutes since 1970, each with the 99th percentile of its latency, which no longer histogram can tell.
    pub minutes: Vec<(u64, u32)>,
}

/// How much of a series is read. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Counts,
    Latency,
    Depth,
    Minutes,
}

impl Series {
    pub fn merge(&mut self, other: &Self) {
        self.stats.merge(&other.stats);
        self.minutes.extend(&other.minutes);
    }

    /// `minutes` are those of the slice. Of a minute that came in parts, the slowest part is kept.
    pub fn encode(&self, minutes: Range<u64>) -> Vec<u8> {
        let (stats, mut out) = (&self.stats, BitWriter::default());
        let next_node = stats.next_node.map_or(0, |node| u64::from(node) + 1);
        [stats.packets, stats.bytes, stats.drops, next_node].into_iter().for_each(|it| out.wide(it));
        out.bits(u64::from(stats.is_first) | u64::from(stats.is_last) << 1, 2);
        encode_histogram(&stats.hop_latency, &mut out);
        encode_histogram(&stats.depth, &mut out);

        let mut worst = vec![None; minutes.clone().count()];
        for (minute, latency) in self.minutes.iter().filter(|(minute, _)| minutes.contains(minute)) {
            let known = &mut worst[(minute - minutes.start) as usize];
            *known = Some(u64::from(Histogram::bucket_of(*latency))).max(*known);
        }
        let mut previous = Histogram::bucket_of(stats.hop_latency.max().unwrap_or(0)).into();
        for bucket in worst {
            out.small(bucket.map_or(0, |bucket| 1 + zigzag(previous, bucket)), 1);
            previous = bucket.unwrap_or(previous);
        }
        out.finish()
    }

    /// `None` if the bytes are damaged.
    pub fn decode(bytes: &[u8], minutes: Range<u64>, detail: Detail) -> Option<Self> {
        let (mut series, mut bits) = (Self::default(), BitReader::new(bytes));
        let stats = &mut series.stats;
        (stats.packets, stats.bytes, stats.drops) = (bits.wide()?, bits.wide()?, bits.wide()?);
        stats.next_node = bits.wide()?.checked_sub(1).map(u32::try_from).transpose().ok()?;
        (stats.is_first, stats.is_last) = (bits.bits(1)? == 1, bits.bits(1)? == 1);
        if detail >= Detail::Latency {
            stats.hop_latency = decode_histogram(&mut bits)?;
        }
        if detail >= Detail::Depth {
            stats.depth = decode_histogram(&mut bits)?;
        }
        let (min, max) = stats.hop_latency.min().zip(stats.hop_latency.max()).unwrap_or_default();
        let mut bucket = Histogram::bucket_of(max);
        for minute in minutes.take_while(|_| detail == Detail::Minutes) {
            if let Some(code) = bits.small(1)?.checked_sub(1) {
                bucket =
                    unzigzag(bucket.into(), code).try_into().ok().filter(|it| *it < Histogram::BUCKETS)?;
                let (least, most) = Histogram::bounds(bucket).into_inner();
                series.minutes.push((minute, least.clamp(min, max).midpoint(most.clamp(min, max))));
            }
        }
        Some(series)
    }
}

/// Neighbouring buckets have like counts, so a count is stored as a difference, in as many bits as the last few took.
#[derive(Default)]
struct Predictor {
    previous: u64,
    usual_code: u64,
}

impl Predictor {
    /// Buckets are twice as wide from each power of two on.
    fn expected(&self, bucket: u16) -> u64 {
        self.previous << u32::from(bucket >= 32 && bucket.is_multiple_of(16))
    }

    fn order(&self) -> u32 {
        length(self.usual_code >> 1)
    }

    fn learn(&mut self, count: u64, code: u64) {
        (self.previous, self.usual_code) = (count, self.usual_code.midpoint(code));
    }
}

fn encode_histogram(histogram: &Histogram, out: &mut BitWriter) {
    out.small(histogram.iter().count() as u64, 3);
    let Some((min, max)) = histogram.min().zip(histogram.max()) else { return };
    let sum = histogram.sum();
    [min.into(), (max - min).into(), sum as u64].into_iter().for_each(|it| out.wide(it));
    out.small((sum >> 64) as u64, 0);
    let (mut next, mut predictor) = (Histogram::bucket_of(min), Predictor::default());
    for (bucket, count) in histogram.iter() {
        let mut put = |count, predictor: &mut Predictor| {
            let code = zigzag(predictor.expected(next), count);
            out.small(code, predictor.order());
            predictor.learn(count, code);
        };
        if predictor.previous >= DENSE && bucket == next {
            put(count, &mut predictor);
        } else {
            if predictor.previous >= DENSE {
                put(0, &mut predictor);
                next += 1;
            }
            out.small(bucket.wrapping_sub(next).into(), 0);
            out.small(count - 1, 0);
            predictor = Predictor { previous: count, usual_code: count };
        }
        next = bucket + 1;
    }
}

fn decode_histogram(bits: &mut BitReader) -> Option<Histogram> {
    let len = bits.small(3).filter(|len| *len <= Histogram::BUCKETS.into())? as usize;
    if len == 0 {
        return Some(Histogram::default());
    }
    let (min, width) = (u32::try_from(bits.wide()?).ok()?, u32::try_from(bits.wide()?).ok()?);
    let sum = u128::from(bits.wide()?) | u128::from(bits.small(0)?) << 64;
    let (mut next, mut predictor) = (Histogram::bucket_of(min), Predictor::default());
    let mut buckets = Vec::with_capacity(len);
    while buckets.len() < len {
        if predictor.previous >= DENSE {
            let code = bits.small(predictor.order())?;
            predictor.learn(unzigzag(predictor.expected(next), code), code);
        } else {
            next = next.wrapping_add(bits.small(0)?.try_into().ok()?);
            let count = bits.small(0)?.checked_add(1)?;
            predictor = Predictor { previous: count, usual_code: count };
        }
        if predictor.previous > 0 {
            buckets.push((next, predictor.previous));
        }
        next = next.wrapping_add(1);
    }
    Histogram::from_parts(buckets, min..=min.checked_add(width)?, sum)
}

/// For the fuzz target: whatever decodes must survive being stored again.
impl Series {
    pub fn round_trip(bytes: &[u8]) -> Option<[Self; 2]> {
        let first = Self::decode(bytes, 0..5, Detail::Minutes)?;
        let second = Self::decode(&first.encode(0..5), 0..5, Detail::Minutes).unwrap_or_default();
        Some([first, second])
    }
}
