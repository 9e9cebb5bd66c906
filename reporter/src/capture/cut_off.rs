//! A snap length cuts whole reports off datagrams that the kernel has joined. This finds which gaps in a sender's
//! sequence those are, since the network did not lose them.

use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_model::Timestamp;
use hopscope_wire::Sequences;
use hopscope_wire::int::{ReportVersion, SHORTEST, Source};

/// Of each table.
const MAX_KEYS: usize = 1 << 16;

/// A UDP payload that a capture holds the front of.
#[derive(Clone, Copy)]
pub struct Snapped {
    pub stated_len: usize,
    pub kept: usize,
    /// It is `kept` if no second datagram shows.
    pub segment_len: usize,
}

/// Numbers that are missing from a sender's sequence.
#[derive(Clone, Copy, Debug, Default)]
pub struct CutGaps {
    /// Those that the capture has cut off.
    certain: u64,
    /// Those that it may have cut off, where too little is left to tell.
    possible: u64,
}

impl CutGaps {
    /// Of all that are `missing`, those that were lost and those that may have been.
    pub fn divide(self, missing: u64) -> (u64, u64) {
        let rest = missing.saturating_sub(self.certain);
        (rest.saturating_sub(self.possible), rest.min(self.possible))
    }
}

#[derive(Default)]
struct Sender {
    index: usize,
    /// Reports that are known to be cut off, and those of them that a gap has shown.
    cut: u64,
    in_gaps: u64,
    /// The stated length of its last payload and the most reports that it can hide, if their number is not known.
    doubt: Option<(usize, u64)>,
}

#[derive(Default)]
pub struct CutOff {
    senders: HashMap<IpAddr, Sender>,
    sequences: Sequences,
    /// By sender and stream, the sender's `cut` at the stream's last report. Only what was cut since explains a gap.
    cut_before: HashMap<(usize, u32), u64>,
    /// By stated length, the gaps that followed payloads in doubt. `None` once one had no gap, and so hid nothing.
    by_len: HashMap<(IpAddr, usize), Option<u64>>,
    pub snap_len: u32,
}

impl CutOff {
    /// `datagrams` are those that show in one UDP payload.
    pub fn see(
        &mut self,
        time: Timestamp,
        address: IpAddr,
        datagrams: &[(Source, &[u8])],
        snapped: Option<Snapped>,
    ) {
        let Some(&(first, _)) = datagrams.first() else { return };
        let index = self.senders.len();
        if index == MAX_KEYS && !self.senders.contains_key(&address) {
            return;
        }
        let sender = self.senders.entry(address).or_insert_with(|| Sender { index, ..Sender::default() });
        let mut numbered = 0;
        self.sequences.tick(time);
        for &(source, datagram) in datagrams.iter().filter(|(it, _)| it.version == first.version) {
            numbered += 1;
            let missing = self.sequences.missing_before(sender.index, source);
            self.sequences.note(sender.index, source, datagram);
            let Some(stream) = self.sequences.stream_of(sender.index, source) else { continue };
            let cut_before = self.cut_before.insert((sender.index, stream), sender.cut).unwrap_or(0);
            let Some(gap) = missing.map(u64::from) else { continue };
            let known = gap.min(sender.cut - cut_before.max(sender.in_gaps));
            sender.in_gaps += known;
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
            sender.cut += stated_len.div_ceil(segment_len).saturating_sub(numbered) as u64;
        } else {
            // A datagram of half the length that was kept would have shown the next one whole.
            let most = stated_len.div_ceil(SHORTEST.max(kept / 2)).saturating_sub(1);
            sender.doubt = Some((stated_len, most as u64));
        }
    }

    pub fn in_gaps(&self) -> std::collections::HashMap<IpAddr, CutGaps> {
        let certain = |sender: &Sender| CutGaps { certain: sender.in_gaps, possible: 0 };
        let mut gaps: std::collections::HashMap<IpAddr, CutGaps> =
            self.senders.iter().map(|(address, sender)| (*address, certain(sender))).collect();
        for ((address, _), sum) in &self.by_len {
            gaps.entry(*address).or_default().possible += sum.unwrap_or(0);
        }
        gaps
    }

    /// With those at the end of a sequence, which leave no gap.
    pub fn certain(&self) -> u64 {
        self.senders.values().map(|sender| sender.cut).sum()
    }

    pub fn possible(&self) -> u64 {
        self.by_len.values().flatten().sum()
    }
}
