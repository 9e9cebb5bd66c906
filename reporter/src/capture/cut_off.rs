//! A snap length cuts whole reports off datagrams that the kernel has joined. This finds which gaps in a sender's
//! sequence those are, since the network did not lose them.

use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_wire::int::{ReportVersion, Source};

/// Of each table.
const MAX_KEYS: usize = 1 << 16;
/// Of any datagram, and of any record of IPFIX.
const SHORTEST: usize = 24;

/// A UDP payload that a capture holds the front of.
#[derive(Clone, Copy)]
pub struct Snapped {
    pub stated_len: usize,
    pub kept: usize,
    /// It is `kept` if no second datagram shows.
    pub segment_len: usize,
}

#[derive(Default)]
struct Sender {
    /// Reports that are known to be cut off, before and after a gap has shown them.
    awaited: u64,
    in_gaps: u64,
    /// The stated length of its last payload and the most reports that it can hide, if their number is not known.
    doubt: Option<(usize, u64)>,
}

#[derive(Default)]
pub struct CutOff {
    senders: HashMap<IpAddr, Sender>,
    /// The last number of each stream, by its sender, version, node and pipe.
    heads: HashMap<(IpAddr, u8, Option<u32>, u8), Source>,
    /// By stated length, the gaps that followed payloads in doubt. `None` once one had no gap, and so hid nothing.
    by_len: HashMap<(IpAddr, usize), Option<u64>>,
    pub snap_len: u32,
}

impl CutOff {
    /// `sources` are those of the datagrams that show in one UDP payload.
    pub fn see(&mut self, address: IpAddr, sources: &[Source], snapped: Option<Snapped>) {
        let Some(first) = sources.first() else { return };
        if self.senders.len() == MAX_KEYS && !self.senders.contains_key(&address) {
            return;
        }
        let (sender, mut numbered) = (self.senders.entry(address).or_default(), 0);
        for source in sources.iter().filter(|it| it.version == first.version) {
            numbered += 1;
            let key = (address, source.version as u8, source.node_id, source.hw_id);
            let has_room = self.heads.len() < MAX_KEYS || self.heads.contains_key(&key);
            let Some(last) = has_room.then(|| self.heads.insert(key, *source)).flatten() else { continue };
            let Some(gap) = gap_between(&last, source) else { continue };
            let known = gap.min(sender.awaited);
            (sender.awaited, sender.in_gaps) = (sender.awaited - known, sender.in_gaps + known);
            if let Some((len, most)) = sender.doubt.take()
                && (self.by_len.len() < MAX_KEYS || self.by_len.contains_key(&(address, len)))
            {
                let sum = self.by_len.entry((address, len)).or_insert(Some(0));
                *sum = sum.filter(|_| gap > 0).map(|sum| sum + most.min(gap - known));
            }
        }
        let Some(Snapped { stated_len, kept, segment_len }) = snapped else { return };
        if matches!(first.version, ReportVersion::IfaExport | ReportVersion::MirrorOnDrop) {
            // Its numbers may count records.
            sender.doubt = Some((stated_len, (stated_len / SHORTEST) as u64));
        } else if segment_len < kept {
            sender.awaited += stated_len.div_ceil(segment_len).saturating_sub(numbered) as u64;
        } else {
            // A datagram of half the length that was kept would have shown the next one whole.
            let most = stated_len.div_ceil(SHORTEST.max(kept / 2)).saturating_sub(1);
            sender.doubt = Some((stated_len, most as u64));
        }
    }

    /// For each sender, how many of the numbers that are missing from its sequence were cut off.
    pub fn in_gaps(&self) -> std::collections::HashMap<IpAddr, u64> {
        let mut counts = std::collections::HashMap::<IpAddr, u64>::new();
        let known = self.senders.iter().map(|(address, sender)| (*address, sender.in_gaps));
        let likely = self.by_len.iter().map(|((address, _), sum)| (*address, sum.unwrap_or(0)));
        known.chain(likely).for_each(|(address, count)| *counts.entry(address).or_default() += count);
        counts
    }

    /// With those at the end of a sequence, which leave no gap.
    pub fn total(&self) -> u64 {
        self.in_gaps().into_values().chain(self.senders.values().map(|sender| sender.awaited)).sum()
    }
}

/// `None` for a repeat, a step back or a restart.
fn gap_between(last: &Source, next: &Source) -> Option<u64> {
    let mask = u32::MAX >> (32 - next.version.sequence_bits());
    let gap = (next.sequence.wrapping_sub(last.sequence) & mask).checked_sub(1)?;
    (gap < mask >> 6).then_some(if gap > u32::from(last.further_records) { u64::from(gap) } else { 0 })
}
