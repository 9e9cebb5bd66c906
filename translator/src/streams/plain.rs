//! Counts what is missing from streams that nobody sends again.

use std::collections::{BTreeMap, VecDeque};

use hopscope_model::{Span, Timestamp};
use hopscope_wire::dta::{Probe, Serial, Stream};

use super::MAX_STREAMS;

/// A missing report may still be on its way for this long.
const REORDER_TIMEOUT: Span = Span::from_millis(250);
/// In one stream. Past it, the oldest gap is taken as lost at once.
const MAX_OPEN_GAPS: usize = 128;
/// A stream first heard of below this number is taken to have lost its start.
const YOUNG_STREAM: u32 = 64;
/// A longer jump is a restart.
const LONGEST_GAP: u32 = 1 << 20;

struct Gap {
    first: u32,
    count: u32,
    since: Timestamp,
}

#[derive(Default)]
struct Progress {
    next: Option<u32>,
    gaps: VecDeque<Gap>,
    /// The turn at which another stream last followed it.
    left: u64,
}

#[derive(Default)]
pub struct PlainStreams {
    /// Reports come in trains, so the last stream is kept out of the map.
    current: (Stream, Progress),
    others: BTreeMap<Stream, Progress>,
    turn: u64,
    pub lost: u64,
    pub forgotten: u64,
}

impl PlainStreams {
    #[inline(always)]
    pub fn note(&mut self, now: Timestamp, Serial { stream, sequence }: Serial) {
        if self.current.0 == stream && self.current.1.next == Some(sequence) {
            self.current.1.next = Some(sequence.wrapping_add(1));
        } else {
            self.reach(now, stream, sequence, 1);
        }
    }

    pub fn probe(&mut self, now: Timestamp, probe: &Probe) {
        self.reach(now, probe.stream, probe.next, 0);
    }

    /// Everything before `number` has been sent, and `arrived` reports from it on have come.
    #[inline(never)]
    fn reach(&mut self, now: Timestamp, stream: Stream, number: u32, arrived: u32) {
        if self.current.0 != stream {
            if self.others.len() >= MAX_STREAMS && !self.others.contains_key(&stream) {
                self.forget_idler_half();
            }
            self.turn += 1;
            self.current.1.left = self.turn;
            let next = (stream, self.others.remove(&stream).unwrap_or_default());
            self.others.extend([std::mem::replace(&mut self.current, next)]);
        }
        let Progress { next, gaps, .. } = &mut self.current.1;
        let expected = next.unwrap_or(if number < YOUNG_STREAM { 0 } else { number });
        let (ahead, behind) = (number.wrapping_sub(expected), expected.wrapping_sub(number));
        if (1..=LONGEST_GAP).contains(&behind) {
            let at = gaps.iter().rposition(|gap| number.wrapping_sub(gap.first) < gap.count);
            if let Some(at) = at.filter(|_| arrived > 0) {
                let gap = &mut gaps[at];
                let before = number.wrapping_sub(gap.first);
                let rest =
                    Gap { first: number.wrapping_add(1), count: gap.count - before - 1, since: gap.since };
                gap.count = before;
                gaps.insert(at + 1, rest);
                gaps.retain(|gap| gap.count > 0);
            }
        } else {
            if (1..=LONGEST_GAP).contains(&ahead) {
                gaps.push_back(Gap { first: expected, count: ahead, since: now });
            }
            *next = Some(number.wrapping_add(arrived));
        }
        if gaps.len() > MAX_OPEN_GAPS {
            self.lost += gaps.pop_front().map_or(0, |gap| u64::from(gap.count));
        }
    }

    /// Those are mostly of reporters that have restarted since.
    #[cold]
    fn forget_idler_half(&mut self) {
        let mut turns = Vec::from_iter(self.others.values().map(|progress| progress.left));
        let middle = *turns.select_nth_unstable(MAX_STREAMS / 2).1;
        self.others.retain(|_, progress| {
            if progress.left < middle {
                self.forgotten += 1;
                self.lost += progress.gaps.iter().map(|gap| u64::from(gap.count)).sum::<u64>();
            }
            progress.left >= middle
        });
    }

    /// Counts as lost what has been missing for too long.
    pub fn close_gaps(&mut self, now: Timestamp) {
        for progress in self.others.values_mut().chain([&mut self.current.1]) {
            while let Some(gap) =
                progress.gaps.pop_front_if(|gap| now.distance_to(gap.since) >= REORDER_TIMEOUT)
            {
                self.lost += u64::from(gap.count);
            }
        }
    }
}
