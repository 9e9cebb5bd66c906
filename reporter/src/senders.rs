//! The switches that send reports: their settings, their counts and the gaps in their sequences.

use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_events::Timestamp;
use hopscope_events::ledger::SenderLedger;
use hopscope_wire::int::{ReportError, Source};
use hopscope_wire::{RefusalCounts, SequenceTracker, Step};

use crate::{ReporterConfig, SenderFormat};

/// Senders past this many are served alike, but counted together and not checked for gaps.
const MAX_SENDERS: usize = 4096;
/// A stream is one pipe of one node behind one sender.
const MAX_STREAMS: usize = 65_536;
const OTHERS: usize = 0;

pub struct Sender {
    address: Option<IpAddr>,
    format: SenderFormat,
    pub received: u64,
    pub rejected: RefusalCounts<ReportError>,
    pub last_seen: Timestamp,
    lost: u64,
    /// Most senders have one stream, which saves them a lookup.
    first_stream: Option<(u64, SequenceTracker)>,
}

pub struct Senders {
    senders: Vec<Sender>,
    by_address: HashMap<u128, usize>,
    /// In front of the map, which is slower.
    recent: Box<[(u128, usize, SenderFormat); 256]>,
    other_streams: HashMap<u64, SequenceTracker>,
    pub late: u64,
}

impl Senders {
    pub fn new(config: &ReporterConfig) -> Self {
        let others = Sender::new(None, SenderFormat { dialect: config.dialect, time_unit: config.time_unit });
        Self {
            recent: Box::new([(0, OTHERS, others.format); _]),
            senders: vec![others],
            by_address: HashMap::new(),
            other_streams: HashMap::new(),
            late: 0,
        }
    }

    #[inline]
    pub fn look_up(&mut self, address: IpAddr, config: &ReporterConfig) -> (usize, SenderFormat) {
        let key = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        let recent = &mut self.recent[((key as u32).wrapping_mul(0x9e37_79b1) >> 24) as usize];
        if recent.1 == OTHERS || recent.0 != key {
            match self.by_address.get(&key) {
                Some(&index) => *recent = (key, index, self.senders[index].format),
                None => return self.admit(key, address, config.format_of(address)),
            }
        }
        (recent.1, recent.2)
    }

    #[cold]
    fn admit(&mut self, key: u128, address: IpAddr, format: SenderFormat) -> (usize, SenderFormat) {
        if self.by_address.len() == MAX_SENDERS {
            return (OTHERS, format);
        }
        self.by_address.insert(key, self.senders.len());
        self.senders.push(Sender::new(Some(address), format));
        (self.senders.len() - 1, format)
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut Sender {
        &mut self.senders[index]
    }

    #[inline]
    pub fn note_sequence(&mut self, index: usize, source: Source) {
        let key = (index as u64) << 40
            | u64::from(source.hw_id) << 32
            | u64::from(source.node_id.unwrap_or(u32::MAX));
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
        match tracker.advance(source.sequence, source.version.sequence_bits()) {
            Step::Missing(count) => sender.lost += u64::from(count),
            Step::Late => self.late += 1,
            Step::Plain => {}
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
        Self { address, format, received: 0, rejected, last_seen, lost: 0, first_stream: None }
    }
}
