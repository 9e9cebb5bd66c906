//! Counts the reports that are missing from the sequences of all senders. The caller numbers its senders from 0.

mod stream;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::IpAddr;

use hopscope_model::Timestamp;

use crate::int::{self, Format, ReportVersion, Source};
use crate::vendor::ipfix;
use stream::{Finding, REORDERING_TIMEOUT, Stream};

/// Of streams after each sender's first. A stream is one pipe of one node.
const MAX_STREAMS: usize = 65_536;
/// In the place of a sender, for a key that holds for all of them.
const ANY_SENDER: usize = 0x7f_ffff;

#[derive(Clone, Copy, Default)]
struct Account {
    /// The key and the place of the stream that it used last, which saves most reports a lookup.
    recent: Option<(u64, u32)>,
    lost: u64,
    /// The gaps in its sequences, whether or not they were filled later. It wraps.
    gaps: u16,
    reordered: u64,
}

#[derive(Default)]
struct Counts {
    accounts: Vec<Account>,
    late: u64,
    unchecked: u64,
}

#[derive(Default)]
pub struct Sequences {
    counts: Counts,
    streams: Vec<Stream>,
    /// Several keys lead to one stream if a switch has several addresses, or names itself only in some reports.
    by_key: HashMap<u64, u32>,
    further_keys: usize,
    /// Where a new key looks for its stream: by the node alone, and for Report 0.5 by the sender alone. With
    /// whether the stream's reports name their node.
    related: HashMap<u64, (u32, bool)>,
    /// The streams in which reports are awaited.
    waiting: Vec<u32>,
    now: Timestamp,
    last_look: Timestamp,
}

#[inline(always)]
fn key_of(sender: usize, source: Source) -> u64 {
    (sender as u64) << 41
        | (source.version as u64) << 38
        | u64::from(source.hw_id) << 32
        | u64::from(source.node_id.unwrap_or(u32::MAX))
}

impl Counts {
    fn note(&mut self, sender: usize, finding: Finding) {
        let account = &mut self.accounts[sender];
        match finding {
            Finding::Skipped => account.gaps = account.gaps.wrapping_add(1),
            Finding::Lost { sender, count } => self.accounts[sender as usize].lost += u64::from(count),
            Finding::Late => self.late += 1,
            Finding::Reordered(count) => account.reordered += u64::from(count),
            Finding::Unchecked => self.unchecked += 1,
        }
    }
}

impl Sequences {
    /// The usual case of [`Self::note`]. Changes nothing if it answers `false`.
    #[inline(always)]
    pub fn take_if_next(&mut self, sender: usize, source: Source) -> bool {
        if source.further_records == 0
            && let Some(Account { recent: Some((key, at)), .. }) = self.counts.accounts.get(sender)
            && *key == key_of(sender, source)
            && let Some(Stream { front, .. }) = self.streams.get_mut(*at as usize)
            && source.sequence.wrapping_sub(front.head) << (32 - source.version.sequence_bits())
                == 1 << (32 - source.version.sequence_bits())
        {
            (front.head, front.seen) = (source.sequence, front.seen + 1);
            return true;
        }
        false
    }

    /// `source` is that of `datagram`.
    #[inline(never)]
    pub fn note(&mut self, sender: usize, source: Source, datagram: &[u8]) {
        if self.counts.accounts.len() <= sender {
            self.counts.accounts.resize(sender + 1, Account::default());
        }
        let key = key_of(sender, source);
        let Some(at) = self.place_of(sender, key).or_else(|| self.admit(sender, source, datagram)) else {
            return;
        };
        self.counts.accounts[sender].recent = Some((key, at));
        if self.take_if_next(sender, source) {
            return;
        }
        let stream = &mut self.streams[at as usize];
        let was_waiting = stream.awaits_any();
        let arrival = (source.sequence, sender as u32, self.now);
        let is_report = || int::begins_report(datagram);
        // Of a message that was cut short, the count is only the most that it can be.
        let is_cut = source.further_records > 0 && ipfix::most_records_if_cut(datagram).is_some();
        let further = if is_cut { 0 } else { source.further_records };
        stream.take(arrival, further, is_report, |finding| self.counts.note(sender, finding));
        if is_cut {
            stream.pass_unread(source.sequence.wrapping_add(1), source.further_records);
        }
        if !was_waiting && stream.awaits_any() {
            self.waiting.push(at);
        }
        if self.waiting.len() > 2 * self.streams.len() {
            self.waiting.sort_unstable();
            self.waiting.dedup();
        }
    }

    /// For a datagram of another protocol. One counter numbers all the IPFIX of a domain, read or not.
    pub fn note_unread(&mut self, sender: usize, address: IpAddr, datagram: &[u8]) {
        let Some(room) = ipfix::most_numbers(datagram) else { return };
        let place = [ReportVersion::IfaExport, ReportVersion::MirrorOnDrop].into_iter().find_map(|version| {
            let source = ipfix::source(version, address, datagram, 1)?;
            Some((self.place_of(sender, key_of(sender, source))?, source.sequence))
        });
        if let Some((at, number)) = place {
            self.streams[at as usize].pass_unread(number, room);
        }
    }

    fn place_of(&self, sender: usize, key: u64) -> Option<u32> {
        match self.counts.accounts.get(sender)?.recent? {
            (recent, at) if recent == key => Some(at),
            _ => self.by_key.get(&key).copied(),
        }
    }

    /// The stream that the number goes on with, if another key has one, and otherwise a new one.
    #[cold]
    fn admit(&mut self, sender: usize, source: Source, datagram: &[u8]) -> Option<u32> {
        let is_further = self.counts.accounts[sender].recent.is_some();
        if !int::begins_report(datagram) {
            return None;
        }
        if is_further && self.further_keys == MAX_STREAMS {
            self.counts.unchecked += 1;
            return None;
        }
        self.further_keys += usize::from(is_further);
        let (is_named, mut node_id) = (source.node_id.is_some(), source.node_id);
        if !is_named {
            int::parse_datagram(datagram, &Format::default(), |report| {
                node_id = report.ok().and_then(|report| report.hops().last()?.node_id);
            });
        }
        // Both are IPFIX, and may share their domain's counter.
        let version = match source.version {
            ReportVersion::MirrorOnDrop => ReportVersion::IfaExport,
            version => version,
        };
        let of_node = node_id.map(|_| key_of(ANY_SENDER, Source { version, node_id, ..source }));
        let of_sender = (source.version == ReportVersion::V0_5)
            .then(|| key_of(sender, Source { node_id: None, ..source }));
        let find = |key: Option<u64>| {
            let (at, is_named) = *self.related.get(&key?)?;
            self.streams[at as usize].expects(source.sequence).then_some((at, is_named))
        };
        let shared = find(of_node).or(find(of_sender).filter(|(_, other)| !(is_named && *other)));
        let at = shared.map_or(self.streams.len() as u32, |(at, _)| at);
        if shared.is_none() {
            self.streams.push(Stream::new(source.sequence, source.version.sequence_bits(), self.now));
        }
        for key in of_node.into_iter().chain(of_sender) {
            self.related.entry(key).or_insert((at, is_named));
        }
        self.by_key.insert(key_of(sender, source), at);
        Some(at)
    }

    /// The sender's count of gaps, with any that ends at this report, which is yet to be noted.
    pub fn gaps_up_to(&self, sender: usize, source: Source) -> u16 {
        let mut gaps = self.counts.accounts.get(sender).map_or(0, |account| account.gaps);
        let stream = self.place_of(sender, key_of(sender, source)).map(|at| &self.streams[at as usize]);
        if let Some(stream) = stream.filter(|it| source.sequence.wrapping_sub(it.front.head) > 1) {
            let count = |finding| gaps = gaps.wrapping_add(matches!(finding, Finding::Skipped).into());
            stream.clone().take((source.sequence, 0, self.now), source.further_records, || true, count);
        }
        gaps
    }

    /// For a report that is yet to be noted, the numbers that are missing just before it. `None` for a first report,
    /// a late one, a repeat and a restart.
    pub fn missing_before(&self, sender: usize, source: Source) -> Option<u32> {
        self.streams[self.stream_of(sender, source)? as usize].missing_before(source.sequence)
    }

    /// A number that tells the report's stream from all others, once a report of it has been noted.
    pub fn stream_of(&self, sender: usize, source: Source) -> Option<u32> {
        self.place_of(sender, key_of(sender, source))
    }

    /// Counts as lost what has been missing for long enough.
    #[inline]
    pub fn tick(&mut self, now: Timestamp) {
        self.now = now;
        if now.distance_to(self.last_look) >= REORDERING_TIMEOUT {
            self.last_look = now;
            self.settle(Some(now));
        }
    }

    /// Counts as lost all that is missing, since nothing more will come.
    pub fn close_gaps(&mut self) {
        self.settle(None);
    }

    fn settle(&mut self, now: Option<Timestamp>) {
        self.waiting.retain(|at| {
            let (stream, mut owner) = (&mut self.streams[*at as usize], 0);
            stream.settle(now, |finding| {
                if let Finding::Lost { sender, .. } = finding {
                    owner = sender as usize;
                }
                self.counts.note(owner, finding)
            });
            stream.awaits_any()
        });
    }

    pub fn lost(&self, sender: usize) -> u64 {
        self.counts.accounts.get(sender).map_or(0, |account| account.lost)
    }

    /// The reports that came out of order, but before they were counted as lost.
    pub fn reordered(&self, sender: usize) -> u64 {
        self.counts.accounts.get(sender).map_or(0, |account| account.reordered)
    }

    /// The reports of all senders that came after they were counted as lost.
    pub fn late(&self) -> u64 {
        self.counts.late
    }

    /// How often a number or a jump could not be judged, for want of room for its stream or its counter.
    pub fn unchecked(&self) -> u64 {
        self.counts.unchecked
    }
}
