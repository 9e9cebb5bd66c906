//! [`Walk::step`] for every hop of a stack, with one shuffle to read a hop in any layout and one test of all its words.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use hopscope_model::{MAX_HOPS, PathHop, Timestamp};
use hopscope_wire::int::{Fields, UsualHops};

use super::{Walk, scaled};
use crate::quiet_ports::{Entry, QuietPorts};
use crate::senders::SenderFormat;
use crate::statistics::Pass;

/// Makes the words of an [`Entry`] out of a hop's first 16 bytes, and the 8 that end with its last field of interest.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Plan {
    /// For each byte, where in its half it comes from. With the top bit set, it is zero.
    shuffle: [u8; 32],
    /// All ones for what the layout lacks.
    absent: [u8; 32],
    /// Which of the first four words the hop is known to have.
    front: [i32; 4],
}

impl Plan {
    const fn new(fields: Fields) -> Self {
        let mut plan = Self { shuffle: [0x80; _], absent: [0; _], front: [0; _] };
        let has = [true, fields.has(Fields::PORTS), fields.has(Fields::LATENCY), fields.has(Fields::QUEUE)];
        let (mut at, mut field, mut words) = ([None; 4], 0, 0);
        while field < 4 {
            if has[field] {
                (at[field], plan.front[words]) = (Some(4 * words as u8), -1);
                words += 1;
            }
            field += 1;
        }
        let [node, ports, latency, queue] = at;
        let has_utilization = fields.has(Fields::UTILIZATION);
        let congestion = if has_utilization { 0 } else { 4 };
        // The key is the egress port, a byte of zero, the queue's ID, and the node.
        plan.take(0..2, ports, 3);
        plan.take(3..4, queue, 0);
        plan.take(4..8, node, 3);
        plan.take(8..12, latency, 3);
        plan.take(12..16, queue, 3);
        plan.take(16..20, if has_utilization { Some(4) } else { None }, 3);
        plan.take(20..24, if fields.has(Fields::CONGESTION) { Some(congestion) } else { None }, 3);
        plan
    }

    /// Fills some bytes from a word, going backward from one of its bytes.
    const fn take(&mut self, bytes: std::ops::Range<usize>, word: Option<u8>, from: u8) {
        let mut byte = bytes.start;
        while byte < bytes.end {
            match word {
                Some(word) => self.shuffle[byte] = word + from - (byte - bytes.start) as u8,
                None => self.absent[byte] = u8::MAX,
            }
            byte += 1;
        }
    }
}

static PLANS: [Plan; Fields::COUNT] = {
    let (mut plans, mut bits) = ([Plan::new(Fields(0)); _], 0);
    while bits < Fields::COUNT {
        plans[bits] = Plan::new(Fields(bits as u8));
        bits += 1;
    }
    plans
};

/// Shows that the processor has the instructions.
#[derive(Clone, Copy)]
pub struct Vectors(());

impl Vectors {
    pub fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2");
        has_all.then_some(Self(()))
    }

    #[inline(always)]
    pub fn walk(
        self,
        hops: &UsualHops<'_>,
        Walk { time, format, quiet, path, passes, .. }: Walk<'_>,
    ) -> Option<usize> {
        let walk = if format.is_scaled() { walk::<true> } else { walk::<false> };
        // SAFETY: there is a `Vectors`.
        Some(unsafe { walk(hops, time, format, quiet, path, passes) }).filter(|count| *count > 0)
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn load<T>(value: &T, half: usize) -> __m256i {
    assert!(32 * (half + 1) <= size_of::<T>());
    // SAFETY: it is within the value, and the callers' types have no padding there.
    unsafe { _mm256_loadu_si256(std::ptr::from_ref(value).cast::<__m256i>().add(half)) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn is_within(words: __m256i, entry: &Entry) -> bool {
    let above_least = _mm256_sub_epi32(words, load(entry, 0));
    let is_inside = _mm256_cmpeq_epi32(_mm256_min_epu32(above_least, load(entry, 1)), above_least);
    // The last two lanes are no ranges.
    _mm256_movemask_ps(_mm256_castsi256_ps(is_inside)) & 0x3f == 0x3f
}

/// Returns the number of hops, or zero. It calls nothing, so the loop has the registers to itself.
#[inline(never)]
#[target_feature(enable = "avx2,bmi2")]
fn walk<const IS_SCALED: bool>(
    hops: &UsualHops<'_>,
    time: Timestamp,
    format: &SenderFormat,
    quiet: &QuietPorts,
    path: &mut [PathHop; MAX_HOPS],
    passes: &mut [Pass; MAX_HOPS],
) -> usize {
    let Some((mut stack, stride, fields, tail_at)) = hops.in_parts() else { return 0 };
    let plan = &PLANS[usize::from(fields.0) % Fields::COUNT];
    let (shuffle, absent) = (load(plan, 0), load(plan, 1));
    let front = _mm_setr_epi32(plan.front[0], plan.front[1], plan.front[2], plan.front[3]);
    let without_queue_id = _mm_setr_epi32(-1, -1, -1, 0xff_ffff);
    let to_path_hop = _mm_setr_epi8(4, 5, 6, 7, 0, 1, -1, -1, 8, 9, 10, 11, -1, -1, -1, -1);
    let mut count = 0;
    // A hop is stored as 16 bytes, so the last place in `path` cannot be.
    while count < MAX_HOPS - 1
        && let Some(start) = stack.len().checked_sub(stride)
    {
        let hop;
        (stack, hop) = stack.split_at(start);
        // SAFETY: `in_parts` promises that each hop has its fields, which are all that the mask reads, and the tail.
        let (first, tail) = unsafe {
            (
                _mm_maskload_epi32(hop.as_ptr().cast(), front),
                hop.as_ptr().add(tail_at).cast::<i64>().read_unaligned(),
            )
        };
        let bytes = _mm256_blend_epi32::<0xf0>(_mm256_castsi128_si256(first), _mm256_set1_epi64x(tail));
        let mut words = _mm256_or_si256(_mm256_shuffle_epi8(bytes, shuffle), absent);
        let (key, mut latency) =
            (_mm256_extract_epi64::<0>(words) as u64, _mm256_extract_epi32::<2>(words) as u32);
        if key as u16 == u16::MAX {
            std::hint::cold_path();
            if hops.has_wide_ports() {
                return 0;
            }
        }
        if UsualHops::is_doubtful(latency) {
            let Some(plain) = hops.plain_latency(hop, latency) else { return 0 };
            (latency, words) = (plain, _mm256_insert_epi32::<2>(words, plain as i32));
        }
        if IS_SCALED {
            let Some([latency, queue]) = scaled([latency, _mm256_extract_epi32::<3>(words) as u32], format)
            else {
                return 0;
            };
            words = _mm256_insert_epi64::<1>(words, (u64::from(queue) << 32 | u64::from(latency)) as i64);
        }
        let Some(mut entry) = quiet.candidate(key, false) else { return 0 };
        if !is_within(words, entry) {
            std::hint::cold_path();
            let Some(other) = quiet.candidate(key, true) else { return 0 };
            if !is_within(words, other) {
                return 0;
            }
            entry = other;
        }
        if !entry.is_current(time) {
            return 0;
        }
        let words = _mm256_castsi256_si128(words);
        let unreported = _mm_cmpeq_epi32(words, _mm_set1_epi32(-1));
        // SAFETY: a `Pass` begins with the key, the latency and the depth. `path` is plain words, and has another hop.
        unsafe {
            let pass = _mm_or_si128(_mm_and_si128(words, without_queue_id), unreported);
            _mm_storeu_si128(passes.as_mut_ptr().add(count).cast(), pass);
            _mm_storeu_si128(path.as_mut_ptr().add(count).cast(), _mm_shuffle_epi8(words, to_path_hop));
        }
        passes[count].row = entry.row.get();
        count += 1;
    }
    if stack.is_empty() { count } else { 0 }
}
