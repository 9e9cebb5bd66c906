//! The switches that send reports: their settings, their counts and the gaps in their sequences.

use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_model::ledger::SenderLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::int::{Format, RECHECK_EVERY, ReportError, Source, TimeUnit};
use hopscope_wire::{RefusalCounts, SequenceTracker, Step};

use crate::Formats;

/// Senders past this many are served alike, but counted together and not checked for gaps.
const MAX_SENDERS: usize = 4096;
/// A stream is one pipe of one node behind one sender.
const MAX_STREAMS: usize = 65_536;
const OTHERS: usize = 0;
/// A gap in a sequence counts as loss after one or two of these, unless it has been filled by then.
const REORDERING_TIMEOUT: Span = Span::from_millis(100);

/// A sender's place in [`Formats`], with what every report needs to know of that format.
#[derive(Clone, Copy, Default)]
pub struct SenderFormat {
    pub index: u32,
    /// Zero if the unit is to be asked of [`crate::TimeUnits`].
    pub nanoseconds_per_unit: u32,
    /// The format is plain and the time unit known, so its reports may take the short cuts.
    pub is_plain: bool,
}

impl SenderFormat {
    fn of(address: IpAddr, formats: &Formats) -> Self {
        let index = formats.index_of(address);
        let format = formats.get(index);
        Self { index: index as u32, ..Self::default() }.with_unit(format, format.time_unit)
    }

    pub fn with_unit(self, format: &Format, unit: Option<TimeUnit>) -> Self {
        Self {
            nanoseconds_per_unit: unit.map_or(0, TimeUnit::nanoseconds),
            is_plain: unit.is_some() && format.is_plain(),
            ..self
        }
    }

    pub fn unit(self) -> Option<TimeUnit> {
        TimeUnit::ALL.into_iter().find(|unit| unit.nanoseconds() == self.nanoseconds_per_unit)
    }
}

pub struct Sender {
    address: Option<IpAddr>,
    format: SenderFormat,
    has_learned_unit: bool,
    pub received: u64,
    pub rejected: RefusalCounts<ReportError>,
    pub last_seen: Timestamp,
    lost: u64,
    /// The gaps in its sequences, whether or not they were filled later. It wraps.
    gaps: u16,
    /// Reports that are missing but may yet come: since the last look, and since the one before.
    awaited: [u64; 2],
    /// Most senders have one stream, which saves them a lookup.
    first_stream: Option<(u64, SequenceTracker)>,
}

pub struct Senders {
    senders: Vec<Sender>,
    by_address: HashMap<u128, usize>,
    /// In front of the map, which is slower.
    recent: Box<[(u128, usize, SenderFormat); 256]>,
    other_streams: HashMap<u64, SequenceTracker>,
    last_look: Timestamp,
    last_recheck: Timestamp,
    pub late: u64,
    pub reordered: u64,
}

#[inline(always)]
fn key_and_place(address: IpAddr) -> (u128, usize) {
    let key = match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    (key, ((key as u32).wrapping_mul(0x9e37_79b1) >> 24) as usize)
}

#[inline(always)]
fn stream_key(index: usize, source: Source) -> u64 {
    (index as u64) << 40
        | (source.version as u64) << 38
        | u64::from(source.hw_id) << 32
        | u64::from(source.node_id.unwrap_or(u32::MAX))
}

impl Senders {
    pub fn new() -> Self {
        let others = Sender::new(None, SenderFormat::default());
        Self {
            recent: Box::new([(0, OTHERS, others.format); _]),
            senders: vec![others],
            by_address: HashMap::new(),
            other_streams: HashMap::new(),
            last_look: Timestamp(0),
            last_recheck: Timestamp(0),
            late: 0,
            reordered: 0,
        }
    }

    #[inline(always)]
    pub fn look_up(&mut self, address: IpAddr, formats: &Formats) -> (usize, SenderFormat) {
        let (key, place) = key_and_place(address);
        if self.recent[place].0 != key || self.recent[place].1 == OTHERS {
            self.recent[place] = self.find_or_admit(key, address, formats);
        }
        (self.recent[place].1, self.recent[place].2)
    }

    #[cold]
    fn find_or_admit(
        &mut self,
        key: u128,
        address: IpAddr,
        formats: &Formats,
    ) -> (u128, usize, SenderFormat) {
        if let Some(&index) = self.by_address.get(&key) {
            return (key, index, self.senders[index].format);
        }
        let format = SenderFormat::of(address, formats);
        if self.by_address.len() == MAX_SENDERS {
            return (key, OTHERS, format);
        }
        self.by_address.insert(key, self.senders.len());
        self.senders.push(Sender::new(Some(address), format));
        (key, self.senders.len() - 1, format)
    }

    /// Keeps a format with a learned unit until the next recheck.
    pub fn remember(&mut self, index: usize, format: SenderFormat) {
        let sender = &mut self.senders[index];
        if let Some(address) = sender.address {
            (sender.format, sender.has_learned_unit) = (format, true);
            let (key, place) = key_and_place(address);
            self.recent[place] = (key, index, format);
        }
    }

    /// Sends the next report of each sender with a learned unit past its learner.
    fn recheck_units(&mut self) {
        for sender in self.senders.iter_mut().filter(|sender| sender.has_learned_unit) {
            sender.format = SenderFormat { index: sender.format.index, ..SenderFormat::default() };
            sender.has_learned_unit = false;
            if let Some(address) = sender.address {
                self.recent[key_and_place(address).1].1 = OTHERS;
            }
        }
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut Sender {
        &mut self.senders[index]
    }

    #[inline(always)]
    pub fn note_sequence(&mut self, index: usize, source: Source) {
        let key = stream_key(index, source);
        let is_next = self.senders[index].first_stream.as_mut().is_some_and(|(first, tracker)| {
            *first == key && tracker.take_if_next(source.sequence, source.version.sequence_bits())
        });
        if !is_next {
            self.note_other_sequence(index, key, source.sequence, source.version.sequence_bits());
        }
    }

    #[inline(never)]
    fn note_other_sequence(&mut self, index: usize, key: u64, sequence: u32, bits: u32) {
        let sender = &mut self.senders[index];
        let tracker = match sender.first_stream.get_or_insert_with(|| (key, SequenceTracker::default())) {
            _ if index == OTHERS => return,
            (first, tracker) if *first == key => tracker,
            _ if self.other_streams.len() < MAX_STREAMS => self.other_streams.entry(key).or_default(),
            _ => match self.other_streams.get_mut(&key) {
                Some(tracker) => tracker,
                None => return,
            },
        };
        match tracker.advance(sequence, bits) {
            Step::Missing(count) => {
                sender.awaited[0] += u64::from(count);
                sender.gaps = sender.gaps.wrapping_add(1);
            }
            Step::Late => match sender.awaited.iter_mut().rfind(|count| **count > 0) {
                Some(count) => (*count, self.reordered) = (*count - 1, self.reordered + 1),
                None => self.late += 1,
            },
            Step::Plain => {}
        }
    }

    /// The sender's count of gaps, with any that ends at this report, which is yet to be noted.
    pub fn gaps_up_to(&self, index: usize, source: Source) -> u16 {
        let (sender, key) = (&self.senders[index], stream_key(index, source));
        let first = sender.first_stream.filter(|(first, _)| *first == key).map(|(_, tracker)| tracker);
        let mut tracker = first.or_else(|| self.other_streams.get(&key).copied()).unwrap_or_default();
        let step = tracker.advance(source.sequence, source.version.sequence_bits());
        sender.gaps.wrapping_add(matches!(step, Step::Missing(_)).into())
    }

    /// Counts as lost what has been missing for long enough, and has the learned units checked.
    pub fn tick(&mut self, now: Timestamp) {
        if now.distance_to(self.last_look) >= REORDERING_TIMEOUT {
            self.last_look = now;
            self.age_gaps();
        }
        if now.distance_to(self.last_recheck) >= RECHECK_EVERY {
            self.last_recheck = now;
            self.recheck_units();
        }
    }

    /// Counts as lost all that is missing, since nothing more will come.
    pub fn close_gaps(&mut self) {
        self.age_gaps();
        self.age_gaps();
    }

    fn age_gaps(&mut self) {
        for sender in &mut self.senders {
            sender.lost += sender.awaited[1];
            sender.awaited = [0, sender.awaited[0]];
        }
    }

    pub fn ledger(&self) -> Vec<SenderLedger> {
        let line = |sender: &Sender| SenderLedger {
            address: sender.address,
            reports_received: sender.received,
            reports_lost_upstream: sender.lost,
            rejected: sender.rejected.tally(),
            last_seen: sender.last_seen,
        };
        self.senders.iter().filter(|sender| sender.received > 0).map(line).collect()
    }
}

impl Sender {
    fn new(address: Option<IpAddr>, format: SenderFormat) -> Self {
        let (rejected, last_seen) = Default::default();
        Self {
            address,
            format,
            has_learned_unit: false,
            received: 0,
            rejected,
            last_seen,
            lost: 0,
            gaps: 0,
            awaited: [0; 2],
            first_stream: None,
        }
    }
}
