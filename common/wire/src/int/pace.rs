//! Learns what a sender's clock counts from its pace against the times of arrival.

use std::fmt;
use std::num::NonZeroU32;

use hopscope_model::{Span, Timestamp};

use super::TimeUnit;

/// Once a unit is settled, one report in this long is looked at, in case the device is replaced.
pub const RECHECK_EVERY: Span = Span::from_millis(250);
/// While it is being learned. Reading every report twice would not end a stretch much sooner.
const LOOK_EVERY: Span = Span::from_micros(500);
/// It doubles with each stretch that fits no unit, until the reports' delays no longer hide the pace.
const SHORTEST_STRETCH: Span = Span::from_millis(20);
const MOST_MISFITS: u8 = 8;
/// Stretches in a row. One alone could be a stall of the receiver.
const TO_SETTLE: u8 = 2;
const TO_OVERTURN: u8 = 5;
/// For a sender whose clocks are never read twice: so long, and so many reports.
const TIMEOUT: (Span, u32) = (Span::from_secs(10), 64);
const MAX_NODES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    /// The nodes behind one sender each have their own clock.
    pub node_id: u32,
    pub ticks: NonZeroU32,
    /// How many of the low bits count; at most 32.
    pub bits: u8,
}

/// The unit in which a sender is read, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettledUnit {
    Learned(TimeUnit),
    /// This and the next are read as nanoseconds.
    NoClock,
    NoPace,
}

impl SettledUnit {
    pub fn unit(self) -> TimeUnit {
        if let Self::Learned(unit) = self { unit } else { TimeUnit::Ns }
    }

    pub fn is_assumed(self) -> bool {
        !matches!(self, Self::Learned(_))
    }
}

impl fmt::Display for SettledUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self {
            Self::Learned(unit) => return write!(f, "its clock counts {}", unit.name()),
            Self::NoClock => "it sends no timestamps",
            Self::NoPace => "its timestamps do not show what they count",
        };
        write!(f, "{cause}, so its latencies are taken for ns; --time-unit or its time_unit states the unit")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Counts(TimeUnit),
    Still,
    /// Far too fast for microseconds, but not at the pace of nanoseconds: a capture sent at another speed, say.
    Fast,
}

#[derive(Default)]
pub struct UnitLearner {
    settled: Option<SettledUnit>,
    first_reading: Option<Timestamp>,
    last_look: Timestamp,
    looks: u32,
    /// Where a stretch may begin: the first reading of each node since the last stretch ended.
    starts: Vec<(Timestamp, ClockReading)>,
    streak: Option<(Pace, u8)>,
    misfits: u8,
}

impl UnitLearner {
    pub fn settled(&self) -> Option<SettledUnit> {
        self.settled
    }

    pub fn last_look(&self) -> Timestamp {
        self.last_look
    }

    /// Its first reports had no timestamps, but those of other flows may.
    pub fn may_yet_show_a_clock(&self) -> bool {
        self.settled == Some(SettledUnit::NoClock) && self.looks < TIMEOUT.1
    }

    /// Whether a report of this time is worth reading a clock from.
    pub fn is_due(&self, time: Timestamp) -> bool {
        let period = if self.settled.is_none() { LOOK_EVERY } else { RECHECK_EVERY };
        self.looks == 0 || self.may_yet_show_a_clock() || time.distance_to(self.last_look) >= period
    }

    pub fn observe(&mut self, time: Timestamp, reading: Option<ClockReading>) {
        (self.last_look, self.looks) = (time, self.looks.saturating_add(1));
        match (reading, self.first_reading) {
            (None, None) => self.settled = Some(SettledUnit::NoClock),
            (Some(_), None) => (self.settled, self.first_reading, self.looks) = (None, Some(time), 1),
            _ => {}
        }
        if let Some(reading) = reading {
            self.follow(time, reading);
        }
        let has_waited = self.first_reading.is_some_and(|first| time.distance_to(first) >= TIMEOUT.0);
        if self.misfits == MOST_MISFITS || has_waited && self.looks >= TIMEOUT.1 {
            self.settled.get_or_insert(SettledUnit::NoPace);
        }
    }

    /// For the end of a capture, where one stretch is the best evidence that there will be.
    pub fn conclude(&mut self) {
        self.settled.get_or_insert(match self.streak {
            Some((Pace::Counts(unit), _)) if self.misfits == 0 => SettledUnit::Learned(unit),
            _ => SettledUnit::NoPace,
        });
    }

    fn follow(&mut self, time: Timestamp, reading: ClockReading) {
        let is_full = self.starts.len() == MAX_NODES;
        let start = self.starts.iter().find(|(_, start)| start.node_id == reading.node_id).copied();
        match start {
            None if !is_full => return self.starts.push((time, reading)),
            None if time.distance_to(self.starts[0].0) < TIMEOUT.0 => return,
            None => {}
            Some((then, _)) if time.distance_to(then) < SHORTEST_STRETCH.times(1 << self.misfits) => return,
            Some((then, _)) if time < then => self.streak = None,
            Some((then, start)) => self.count(pace(time.since(then), start, reading)),
        }
        // Stretches that overlap would count one stall twice.
        self.starts.clear();
        self.starts.push((time, reading));
    }

    fn count(&mut self, pace: Option<Pace>) {
        let earlier = self.streak.take();
        let length =
            earlier.filter(|(same, _)| Some(*same) == pace).map_or(1, |(_, it)| it.saturating_add(1));
        self.streak = pace.map(|pace| (pace, length));
        if self.settled.is_none()
            && (matches!(pace, None | Some(Pace::Fast)) || earlier.is_some() && length == 1)
        {
            self.misfits += 1;
        }
        self.settled = match (pace, self.settled) {
            (Some(Pace::Still), None) if length >= TO_SETTLE => Some(SettledUnit::NoPace),
            // One more, since delays alone can make a clock of nanoseconds look so.
            (Some(Pace::Fast), None) if length > TO_SETTLE => Some(SettledUnit::NoPace),
            (Some(Pace::Counts(unit)), None) if length >= TO_SETTLE => Some(SettledUnit::Learned(unit)),
            (Some(Pace::Counts(unit)), _) if length >= TO_OVERTURN => Some(SettledUnit::Learned(unit)),
            (_, settled) => settled,
        };
    }
}

fn pace(passed: Span, start: ClockReading, end: ClockReading) -> Option<Pace> {
    let range = 1_u64 << end.bits.min(32);
    let ticks = u64::from(end.ticks.get().wrapping_sub(start.ticks.get())) % range;
    if ticks == 0 {
        return Some(Pace::Still);
    }
    let mut fitting = TimeUnit::ALL.into_iter().filter(|unit| {
        let expected = passed.0 / u64::from(unit.nanoseconds());
        let ahead = ticks.wrapping_sub(expected) % range;
        // A narrow clock that has wrapped would fit by chance too often.
        (end.bits >= 32 || expected < range) && ahead.min(range - ahead) <= (expected / 8).min(range / 64)
    });
    match (fitting.next(), fitting.next()) {
        (Some(unit), None) => Some(Pace::Counts(unit)),
        (None, _) if (passed.0 / 10..range / 2).contains(&ticks) => Some(Pace::Fast),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(node_id: u32, ticks: u64) -> Option<ClockReading> {
        NonZeroU32::new(ticks as u32).map(|ticks| ClockReading { node_id, ticks, bits: 32 })
    }

    #[test]
    fn a_running_clock_is_never_read_in_another_unit_whatever_the_rate_the_delays_and_the_nodes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (unit, mut learner) = (random.choice(TimeUnit::ALL).unwrap(), UnitLearner::default());
            let gap = random.choice([1_000_000, 30_000_000, 1_000_000_000, 20_000_000_000_u64]).unwrap();
            let delay = random.choice([1, 1_000_000, 30_000_000]).unwrap();
            let offsets = Vec::from_iter((0..random.usize(1..30)).map(|_| random.u64(..1 << 48)));
            let mut now = 1 << 60;
            for _ in 0..3000 {
                now += random.u64(..2 * gap);
                let (node, arrived) = (random.usize(..offsets.len()), Timestamp(now + random.u64(..delay)));
                if learner.is_due(arrived) {
                    let ticks = offsets[node] + now / u64::from(unit.nanoseconds());
                    learner.observe(arrived, reading(node as u32, ticks));
                }
                assert!(learner.settled().is_none_or(|it| it.unit() == unit), "{unit:?} {gap} {delay}");
            }
            let settled = learner.settled().unwrap();
            assert!(!settled.is_assumed() || delay > 1_000_000, "{unit:?} {gap} {delay}");
        }
    }

    #[test]
    fn a_clock_that_tells_nothing_is_given_up_on_and_followed_once_it_runs() {
        let mut random = fastrand::Rng::with_seed(2);
        let useless: [&mut dyn FnMut(u64) -> Option<ClockReading>; 4] = [
            &mut |_| reading(1, 7),
            &mut |_| reading(1, random.u64(..)),
            &mut |step| reading(step as u32, 7),
            &mut |step| reading(1, 7).filter(|_| step == 0),
        ];
        for clock in useless {
            let (mut learner, at) = (UnitLearner::default(), |step: u64| Timestamp(step * 10_000_000));
            (0..1100).for_each(|step| learner.observe(at(step), clock(step)));
            assert_eq!(learner.settled(), Some(SettledUnit::NoPace));
            (1100..6000).for_each(|step| learner.observe(at(step), reading(1, at(step).0 / 1000)));
            assert_eq!(learner.settled(), Some(SettledUnit::Learned(TimeUnit::Us)));
        }
    }

    #[test]
    fn a_capture_that_is_sent_at_another_speed_is_soon_taken_for_nanoseconds() {
        let mut learner = UnitLearner::default();
        (0..8).for_each(|step| {
            learner.observe(Timestamp(step * 20_000_000), reading(1, 1 + step * 50_000_000))
        });
        assert_eq!(learner.settled(), Some(SettledUnit::NoPace));
    }

    #[test]
    fn one_stall_of_the_receiver_does_not_pass_for_a_slow_clock() {
        let mut learner = UnitLearner::default();
        for (arrived, ticks) in [(0, 1), (50_000_000, 50_001)] {
            (1..=3).for_each(|node| learner.observe(Timestamp(arrived), reading(node, ticks)));
        }
        assert_eq!(learner.settled(), None);
    }
}
