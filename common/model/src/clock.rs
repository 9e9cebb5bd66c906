//! Notices when the wall clock is stepped, so that a step is not taken for time that has passed.

use std::time::{Duration, Instant, SystemTime};

use crate::{Span, Timestamp};

/// A smaller difference from the steady clock is slewing, or too little to matter.
const LEAST_STEP: Span = Span::from_secs(1);
/// A report may wait this long in a socket and keep its own time, even after a step.
const LONGEST_WAIT: Span = Span::from_secs(5);

/// One moment, by the clock before the step and after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockStep {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl ClockStep {
    /// What the stepped clock calls a time of the old one.
    pub fn carry(self, time: Timestamp) -> Timestamp {
        time + self.to.since(self.from) - self.from.since(self.to)
    }
}

/// The wall clock, read between two readings of the steady one, since a thread can be held up at any point.
#[derive(Clone, Copy)]
struct Reading {
    before: Instant,
    wall: Timestamp,
    after: Instant,
}

impl Reading {
    fn now() -> Self {
        Self { before: Instant::now(), wall: SystemTime::now().into(), after: Instant::now() }
    }

    fn step_since(self, last: Self) -> Option<ClockStep> {
        let earliest = last.wall + span(self.before - last.after);
        let latest = last.wall + span(self.after - last.before);
        let is_expected = (earliest - LEAST_STEP..latest + LEAST_STEP).contains(&self.wall);
        (!is_expected).then_some(ClockStep { from: earliest, to: self.wall })
    }
}

fn span(duration: Duration) -> Span {
    Span(duration.as_nanos() as u64)
}

pub struct ClockWatch {
    last: Reading,
    /// A stamp that is older than this was made before a step.
    oldest_stamp: Span,
}

impl Default for ClockWatch {
    fn default() -> Self {
        Self { last: Reading::now(), oldest_stamp: Span(u64::MAX) }
    }
}

impl ClockWatch {
    /// The time, and the step if there was one since the last reading.
    pub fn read(&mut self) -> (Timestamp, Option<ClockStep>) {
        let last = std::mem::replace(&mut self.last, Reading::now());
        let step = self.last.step_since(last);
        if let Some(ClockStep { from, to }) = step {
            self.oldest_stamp = LONGEST_WAIT.max(Span(from.distance_to(to).0 / 2));
        }
        (self.last.wall, step)
    }

    /// The kernel's time of arrival, or the present time if a step lies between it and the last reading.
    #[inline]
    pub fn vet(&self, stamp: Timestamp) -> Timestamp {
        if stamp.distance_to(self.last.wall) < LEAST_STEP {
            return stamp;
        }
        let reading = Reading::now();
        match reading.step_since(self.last) {
            // Until `read` has told of the step, times are those of the old clock.
            Some(step) => step.from,
            None if (reading.wall - self.oldest_stamp..reading.wall + LEAST_STEP).contains(&stamp) => stamp,
            None => reading.wall,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_told_from_time_passing_and_from_a_thread_that_was_held_up() {
        let start = Instant::now();
        let at = |before, wall, after| Reading {
            before: start + Duration::from_secs(before),
            wall: Timestamp(0) + Span::from_secs(wall),
            after: start + Duration::from_secs(after),
        };
        let carried = |reading: Reading| {
            let step = reading.step_since(at(0, 1000, 0))?;
            Some(step.carry(Timestamp(0) + Span::from_secs(990)).0 / 1_000_000_000)
        };
        assert_eq!([at(60, 1060, 60), at(1, 1030, 30), at(1, 1001, 30)].map(carried), [None; 3]);
        assert_eq!([at(5, 1105, 5), at(5, 905, 5)].map(carried), [Some(1090), Some(890)]);
    }

    #[test]
    fn stamps_follow_the_old_clock_until_a_step_back_is_told_and_the_new_one_after() {
        let (hour, minute) = (Span::from_secs(3600), Span::from_secs(60));
        let mut watch = ClockWatch::default();
        let new = watch.last.wall;
        let old = new + hour;
        watch.last.wall = old;
        assert!(watch.vet(new).distance_to(old) < minute);
        assert!(watch.read().1.is_some());
        assert!(watch.vet(old).distance_to(new) < minute);
        assert_eq!(watch.vet(new - minute), new - minute);
    }
}
