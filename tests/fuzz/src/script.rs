//! An input as a series of steps, for the targets that keep state.

use hopscope_model::{Span, Timestamp};

/// Unlike a length, a separator survives the insertions and deletions that a fuzzer makes.
const SEPARATOR: &[u8] = b"\xfe|~|";
pub const START: Timestamp = Timestamp(1_767_607_200_000_000_000);

/// How the clock moves before a step, in milliseconds: around each of hopscope's timers, and back.
const PAUSES: [i64; 16] = [0, 0, 0, 0, 1, 3, 12, 25, 110, 300, 1100, 5100, 11_000, 61_000, -100, -5000];
/// Added to a step's kind, these let time pass before it.
pub const AFTER_12_MS: u8 = 6 << 4;
pub const AFTER_1_S: u8 = 10 << 4;
pub const AFTER_5_S: u8 = 11 << 4;

pub struct Step<'a> {
    /// From 0 to 15.
    pub kind: u8,
    pub now: Timestamp,
    pub bytes: &'a [u8],
}

/// The first byte of each step gives its pause and its kind.
pub fn steps(input: &[u8]) -> impl Iterator<Item = Step<'_>> {
    let (mut start, mut now) = (0, START);
    memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]).filter_map(move |end| {
        let (first, bytes) =
            input[std::mem::replace(&mut start, end + SEPARATOR.len())..end].split_first()?;
        now.0 = now.0.saturating_add_signed(PAUSES[usize::from(first >> 4)] * Span::from_millis(1).0 as i64);
        Some(Step { kind: first & 0xf, now, bytes })
    })
}

pub fn script<B: AsRef<[u8]>>(steps: impl IntoIterator<Item = (u8, B)>) -> Vec<u8> {
    Vec::from_iter(steps.into_iter().map(|(first, bytes)| [&[first], bytes.as_ref()].concat()))
        .join(SEPARATOR)
}

/// Takes bytes off the front, and zeros once there are none.
pub fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    std::array::from_fn(|_| bytes.split_off_first().copied().unwrap_or(0))
}

pub fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}
