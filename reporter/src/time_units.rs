//! The time units of the senders that have none stated.

use std::net::IpAddr;
use std::num::NonZeroU32;

use hashbrown::HashMap;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::int::{self, ClockReading, Format, Hop, Report, SettledUnit, TimeUnit, UnitLearner};

use crate::capture::CapturedReport;

/// The latencies of further senders are withheld, until senders that have fallen silent make room.
const MAX_CLOCKS: usize = 65_536;
const FORGET_AFTER: Span = Span::from_secs(60);
/// Of those that have not been taken.
const MAX_FINDINGS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Known(TimeUnit),
    Unknown,
    /// Unknown, and the caller looks ahead: it should keep the report until [`TimeUnits::awaits_any`] is false.
    Awaited,
}

#[derive(Default)]
struct Clock {
    learner: UnitLearner,
    is_awaited: bool,
    /// A sender without them needs no unit, and so no warning.
    has_latencies: bool,
    told: Option<SettledUnit>,
}

#[derive(Default)]
pub struct TimeUnits {
    /// Data packets share the key `None`: their sources are hosts, and the clocks are the switches'.
    clocks: HashMap<Option<IpAddr>, Clock>,
    pub looks_ahead: bool,
    awaited: usize,
    last_forgetting: Timestamp,
    findings: Vec<(Option<IpAddr>, SettledUnit)>,
}

/// What a datagram or a data packet shows of its sender's clock.
#[derive(Default)]
struct Sample {
    reading: Option<ClockReading>,
    has_latencies: bool,
    has_path: bool,
}

impl Sample {
    fn of(captured: &CapturedReport<'_>, format: &Format) -> Self {
        let (mut sample, bits) = (Self::default(), format.clock_width().map_or(32, |bits| bits.min(32)));
        let reading = |node_id: Option<u32>, ticks: Option<NonZeroU32>| {
            Some(ClockReading { node_id: node_id.unwrap_or(u32::MAX), ticks: ticks?, bits })
        };
        let (mut is_decoded, mut is_ioam) = (false, false);
        let source = captured.parse(format, |report: Result<Report<'_>, _>| {
            let Some(report) = report.ok().filter(|report| !report.is_ifa()) else { return };
            let (hops, of_hop) = (report.hops(), |hop: &Hop| reading(hop.node_id, hop.departure()));
            // The last hop is the least delayed on its way here.
            sample.reading = sample.reading.or_else(|| hops.iter().rev().find_map(of_hop));
            sample.has_latencies |= report.has_sound_latencies()
                && (0..hops.len())
                    .any(|at| format.latency(&hops[at], hops.get(at + 1), TimeUnit::Ns).is_some());
            sample.has_path |= report.has_whole_path();
            (is_decoded, is_ioam) = (true, report.is_ioam());
        });
        if is_ioam {
            // It has no clock to learn from, and RFC 9197 leaves no doubt to warn of.
            return Self { has_path: true, ..Self::default() };
        }
        if let Some(source) = source.filter(|_| is_decoded && sample.reading.is_none()) {
            let in_header = reading(source.node_id, int::header_clock(source.version, captured.payload));
            sample.reading = in_header.map(|reading| ClockReading { bits: 32, ..reading });
        }
        sample
    }
}

impl TimeUnits {
    /// Learns from a report, and says in which unit it is to be read. It may be given a report more than once.
    pub fn observe(&mut self, captured: &CapturedReport<'_>, format: &Format) -> Verdict {
        if let Some(unit) = format.time_unit {
            return Verdict::Known(unit);
        }
        if captured.vendor().is_some() {
            // These formats fix their own unit, and say nothing of that of the sender's INT.
            return Verdict::Unknown;
        }
        let (key, time) = (captured.link.is_none().then_some(captured.sender), captured.time);
        if let Some(clock) = self.clocks.get(&key).filter(|clock| !clock.learner.is_due(time)) {
            return clock.verdict();
        }
        let sample = Sample::of(captured, format);
        let is_telling = sample.reading.is_some() || sample.has_latencies || sample.has_path;
        let is_new = !self.clocks.contains_key(&key);
        if is_new && !(is_telling && self.make_room(time)) {
            return Verdict::Unknown;
        }
        let clock = self.clocks.entry(key).or_default();
        let was_learning = !is_new && clock.learner.settled().is_none();
        clock.learner.observe(time, sample.reading);
        clock.has_latencies |= sample.has_latencies;
        clock.tell(key, &mut self.findings);

        let settled = clock.learner.settled();
        let is_awaited = settled.is_none() && if was_learning { clock.is_awaited } else { self.looks_ahead };
        self.awaited = self.awaited + usize::from(is_awaited) - usize::from(clock.is_awaited);
        clock.is_awaited = is_awaited;
        clock.verdict()
    }

    fn make_room(&mut self, now: Timestamp) -> bool {
        if self.clocks.len() == MAX_CLOCKS && now.distance_to(self.last_forgetting) >= FORGET_AFTER {
            self.last_forgetting = now;
            self.clocks
                .retain(|_, it| it.is_awaited || now.distance_to(it.learner.last_look()) < FORGET_AFTER);
        }
        self.clocks.len() < MAX_CLOCKS
    }

    /// Whether each of its reports should still be observed.
    pub fn is_provisional(&self, sender: IpAddr) -> bool {
        self.clocks.get(&Some(sender)).is_some_and(|clock| clock.learner.may_yet_show_a_clock())
    }

    pub fn awaits_any(&self) -> bool {
        self.awaited > 0
    }

    /// For a caller that can look no further ahead. The senders go on as live ones do.
    pub fn stop_waiting(&mut self) {
        self.clocks.values_mut().for_each(|clock| clock.is_awaited = false);
        self.awaited = 0;
    }

    /// Settles every unit on the evidence so far, since no more will come.
    pub fn conclude(&mut self) {
        self.looks_ahead = false;
        self.stop_waiting();
        for (key, clock) in &mut self.clocks {
            clock.learner.conclude();
            clock.tell(*key, &mut self.findings);
        }
    }

    /// What a user should be told since the last call. The sender of data packets is `None`.
    pub fn take_findings(&mut self) -> Vec<(Option<IpAddr>, SettledUnit)> {
        std::mem::take(&mut self.findings)
    }

    /// The senders of reports that were found to count something other than nanoseconds, in order.
    pub fn learned(&self) -> Vec<(IpAddr, TimeUnit)> {
        let units = self.clocks.iter().filter_map(|(key, it)| Some(((*key)?, it.learner.settled()?.unit())));
        let mut units = Vec::from_iter(units.filter(|(_, unit)| *unit != TimeUnit::Ns));
        units.sort_by_key(|(sender, _)| *sender);
        units
    }

    pub fn assumed_count(&self) -> u64 {
        self.clocks.values().filter(|clock| clock.told.is_some_and(SettledUnit::is_assumed)).count() as u64
    }
}

impl Clock {
    fn verdict(&self) -> Verdict {
        match self.learner.settled() {
            Some(settled) => Verdict::Known(settled.unit()),
            None if self.is_awaited => Verdict::Awaited,
            None => Verdict::Unknown,
        }
    }

    fn tell(&mut self, key: Option<IpAddr>, findings: &mut Vec<(Option<IpAddr>, SettledUnit)>) {
        let settled = self.learner.settled().filter(|_| self.has_latencies);
        let earlier = std::mem::replace(&mut self.told, settled);
        let is_expected = earlier.is_none() && settled == Some(SettledUnit::Learned(TimeUnit::Ns));
        if settled != earlier && !is_expected && findings.len() < MAX_FINDINGS {
            findings.extend(settled.map(|settled| (key, settled)));
        }
    }
}
