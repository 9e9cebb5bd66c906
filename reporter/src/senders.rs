//! The switches that send reports: their settings, their counts and the gaps in their sequences.

use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_model::Timestamp;
use hopscope_model::ledger::SenderLedger;
use hopscope_wire::int::{Format, RECHECK_EVERY, ReportError, ReportVersion, Source, TimeUnit};
use hopscope_wire::{RefusalCounts, Sequences};

use crate::Formats;

/// Senders past this many are served alike, but counted together and not checked for gaps.
const MAX_SENDERS: usize = 4096;
const OTHERS: usize = 0;
const RECENT_BITS: u32 = 11;

/// A sender's place in [`Formats`], with what every report needs to know of that format.
#[derive(Clone, Copy, Default)]
pub struct SenderFormat {
    pub index: u32,
    /// Zero if the unit is to be asked of [`crate::TimeUnits`].
    pub nanoseconds_per_unit: u32,
    /// What a depth is multiplied by.
    pub cell_size: u32,
    short_cuts: ShortCuts,
}

/// A whole word, so that a [`SenderFormat`] is copied in one piece.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
enum ShortCuts {
    /// The format has no plain hops, or the time unit is not known.
    #[default]
    None,
    ForHops,
    All,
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
            short_cuts: match unit {
                Some(_) if format.is_plain() => ShortCuts::All,
                Some(_) if format.has_plain_hops() => ShortCuts::ForHops,
                _ => ShortCuts::None,
            },
            cell_size: format.cell_size.unwrap_or(1),
            ..self
        }
    }

    /// This and the next are as in [`Format`], once the time unit is known.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.short_cuts == ShortCuts::All
    }

    #[inline(always)]
    pub fn has_plain_hops(&self) -> bool {
        self.short_cuts != ShortCuts::None
    }

    #[inline(always)]
    pub fn is_scaled(&self) -> bool {
        self.nanoseconds_per_unit | self.cell_size != 1
    }

    pub fn unit(self) -> Option<TimeUnit> {
        TimeUnit::ALL.into_iter().find(|unit| unit.nanoseconds() == self.nanoseconds_per_unit)
    }
}

pub struct Sender {
    address: Option<IpAddr>,
    node_id: Option<u32>,
    format: SenderFormat,
    has_learned_unit: bool,
    pub received: u64,
    pub rejected: RefusalCounts<ReportError>,
    pub last_seen: Timestamp,
}

pub struct Senders {
    senders: Vec<Sender>,
    by_address: HashMap<u128, usize>,
    /// In front of the map, which is slower.
    recent: Box<[(u128, usize, SenderFormat); 1 << RECENT_BITS]>,
    pub sequences: Sequences,
    /// The numbered datagrams of senders past the limit.
    unchecked: u64,
    last_recheck: Timestamp,
}

#[inline(always)]
fn key_and_place(address: IpAddr) -> (u128, usize) {
    let key = match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    (key, ((key as u32).wrapping_mul(0x9e37_79b1) >> (32 - RECENT_BITS)) as usize)
}

impl Senders {
    pub fn new() -> Self {
        let others = Sender::new(None, SenderFormat::default());
        Self {
            recent: Box::new([(0, OTHERS, others.format); _]),
            senders: vec![others],
            by_address: HashMap::new(),
            sequences: Sequences::default(),
            unchecked: 0,
            last_recheck: Timestamp(0),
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

    /// `source` is that of `datagram`.
    #[inline(always)]
    pub fn note_sequence(&mut self, index: usize, source: Source, datagram: &[u8]) {
        if self.sequences.take_if_next(index, source) {
            return;
        }
        if index == OTHERS {
            self.unchecked += 1;
        } else {
            // In the other formats it only tells streams apart.
            self.senders[index].note_node(source.node_id.filter(|_| source.version <= ReportVersion::V2_0));
            self.sequences.note(index, source, datagram);
        }
    }

    /// For a datagram of another protocol, which makes no sender known.
    pub fn note_unread(&mut self, address: IpAddr, datagram: &[u8]) {
        if let Some(&index) = self.by_address.get(&key_and_place(address).0) {
            self.sequences.note_unread(index, address, datagram);
        }
    }

    /// Counts as lost what has been missing for long enough, and has the learned units checked.
    pub fn tick(&mut self, now: Timestamp) {
        self.sequences.tick(now);
        if now.distance_to(self.last_recheck) >= RECHECK_EVERY {
            self.last_recheck = now;
            self.recheck_units();
        }
    }

    pub fn unchecked(&self) -> u64 {
        self.unchecked + self.sequences.unchecked()
    }

    pub fn reordered(&self) -> u64 {
        (0..self.senders.len()).map(|index| self.sequences.reordered(index)).sum()
    }

    pub fn ledger(&self) -> Vec<SenderLedger> {
        let line = |(index, sender): (usize, &Sender)| SenderLedger {
            address: sender.address,
            node_id: sender.node_id,
            reports_received: sender.received,
            reports_lost_upstream: self.sequences.lost(index),
            rejected: sender.rejected.tally(),
            last_seen: sender.last_seen,
        };
        self.senders.iter().enumerate().filter(|(_, sender)| sender.received > 0).map(line).collect()
    }
}

impl Sender {
    /// The first one stays.
    #[inline]
    pub fn note_node(&mut self, node_id: Option<u32>) {
        self.node_id = self.node_id.or(self.address.and(node_id));
    }

    fn new(address: Option<IpAddr>, format: SenderFormat) -> Self {
        let (rejected, last_seen) = Default::default();
        Self { address, node_id: None, format, has_learned_unit: false, received: 0, rejected, last_seen }
    }
}
