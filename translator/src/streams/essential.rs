//! Puts essential streams back in order, drops repeats, and asks for what is missing.

use std::collections::BTreeMap;

use hopscope_model::ledger::TranslatorLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::dta::{DtaError, MAX_GAPS, Probe, Receipt, Serial, Stream};

use super::MAX_STREAMS;

/// How long a gap holds up a stream whose reporter has never probed: a switch cannot send again.
const UNPROBED_TIMEOUT: Span = Span::from_secs(1);
/// The same after a reporter's last probe.
const PROBED_TIMEOUT: Span = Span::from_secs(30);
const FORGET_AFTER: Span = Span::from_secs(600);
/// Keeps the answer to one receipt within a socket's buffer.
const MAX_ASKED: u64 = 512;
/// No reporter keeps more.
const MAX_KEPT: u32 = 1 << 24;

pub enum Arrival {
    /// The caller takes it now.
    Next,
    /// A repeat, or one that has to wait.
    NotNow,
}

/// Positions are sequence numbers that do not wrap.
struct Progress {
    next: u64,
    /// Until then `next` is only the earliest heard of: the stream may have begun before this process.
    is_start_known: bool,
    /// What is missing before this will never come.
    abandoned_before: u64,
    /// After the last report known to have been sent.
    end: u64,
    held: BTreeMap<u64, Box<[u8]>>,
    /// How many of those taken are not yet safe, and the first of them.
    unsettled: (usize, u32),
    probed: Option<Timestamp>,
    /// Since when something before this position has been missing.
    waiting: Option<(Timestamp, u64)>,
    heard: Timestamp,
}

pub struct EssentialStreams {
    streams: BTreeMap<Stream, Progress>,
    held: usize,
    held_limit: usize,
}

impl Progress {
    fn new(now: Timestamp, first: u32) -> Self {
        let next = 1 << 32 | u64::from(first);
        let (held, unsettled, probed, waiting) = Default::default();
        Self {
            next,
            is_start_known: first == 0,
            abandoned_before: 0,
            end: next,
            held,
            unsettled,
            probed,
            waiting,
            heard: now,
        }
    }

    fn position(&self, sequence: u32) -> u64 {
        self.next.saturating_add_signed((sequence.wrapping_sub(self.next as u32) as i32).into())
    }

    /// The next report in order, if it is held.
    fn release(&mut self, counts: &mut TranslatorLedger) -> Option<Box<[u8]>> {
        if !self.is_start_known {
            return None;
        }
        let first_held = self.held.first_key_value().map_or(u64::MAX, |(position, _)| *position);
        let skipped = first_held.min(self.abandoned_before).saturating_sub(self.next);
        counts.dta_lost += skipped;
        counts.essential_abandoned += skipped;
        self.next += skipped;
        let report = self.held.remove(&self.next)?;
        self.next += 1;
        Some(report)
    }

    fn gaps(&self, end: u64, mut allowance: u64) -> Vec<(u32, u32)> {
        let (mut gaps, mut from) = (Vec::new(), self.next);
        for held in self.held.range(..end).map(|(position, _)| *position).chain([end]) {
            let count = held.saturating_sub(from).min(allowance);
            gaps.extend((count > 0).then_some((from as u32, count as u32)));
            (from, allowance) = (held + 1, allowance - count);
            if allowance == 0 || gaps.len() == MAX_GAPS {
                break;
            }
        }
        gaps
    }
}

impl EssentialStreams {
    pub fn new(held_limit: usize) -> Self {
        Self { streams: BTreeMap::new(), held: 0, held_limit }
    }

    pub fn held(&self) -> usize {
        self.held
    }

    fn progress(
        streams: &mut BTreeMap<Stream, Progress>,
        now: Timestamp,
        Serial { stream, sequence }: Serial,
    ) -> Result<&mut Progress, DtaError> {
        if streams.len() >= MAX_STREAMS && !streams.contains_key(&stream) {
            return Err(DtaError::TooManyStreams);
        }
        let progress = streams.entry(stream).or_insert_with(|| Progress::new(now, sequence));
        progress.heard = now;
        Ok(progress)
    }

    /// `has_room` says whether the caller could take the report now.
    pub fn arrive(
        &mut self,
        now: Timestamp,
        serial: Serial,
        report: &[u8],
        has_room: bool,
        counts: &mut TranslatorLedger,
    ) -> Result<Arrival, DtaError> {
        let progress = Self::progress(&mut self.streams, now, serial)?;
        let position = progress.position(serial.sequence);
        if !progress.is_start_known {
            progress.next = progress.next.min(position);
        }
        progress.end = progress.end.max(position + 1);
        if position < progress.next || progress.held.contains_key(&position) {
            counts.dta_duplicates += 1;
        } else if position == progress.next && progress.is_start_known && has_room {
            progress.next += 1;
            return Ok(Arrival::Next);
        } else if self.held < self.held_limit {
            // One byte past the longest report is enough to have it refused in its turn.
            progress
                .held
                .insert(position, report[..report.len().min(hopscope_wire::dta::MAX_REPORT_LEN + 1)].into());
            self.held += 1;
        } else {
            // It is asked for again like a lost one.
            counts.essential_deferred += 1;
        }
        Ok(Arrival::NotNow)
    }

    /// The next held report of this stream that is now in order.
    pub fn release(&mut self, stream: Stream, counts: &mut TranslatorLedger) -> Option<Box<[u8]>> {
        let report = self.streams.get_mut(&stream)?.release(counts)?;
        self.held -= 1;
        Some(report)
    }

    /// Notes that a report was taken and is not yet safe.
    pub fn keep(&mut self, serial: Serial) {
        if let Some(Progress { unsettled: (count, first), .. }) = self.streams.get_mut(&serial.stream) {
            *first = if *count == 0 { serial.sequence } else { *first };
            *count += 1;
        }
    }

    pub fn settle(&mut self, serial: Serial) {
        if let Some(Progress { unsettled: (count, first), .. }) = self.streams.get_mut(&serial.stream) {
            (*count, *first) = (count.saturating_sub(1), serial.sequence.wrapping_add(1));
        }
    }

    pub fn hear_probe(&mut self, now: Timestamp, probe: &Probe) {
        if probe.next.wrapping_sub(probe.oldest) > MAX_KEPT {
            return;
        }
        let oldest = Serial { stream: probe.stream, sequence: probe.oldest };
        let Ok(progress) = Self::progress(&mut self.streams, now, oldest) else { return };
        let oldest = progress.position(probe.oldest);
        if !std::mem::replace(&mut progress.is_start_known, true) {
            progress.next = progress.next.min(oldest);
        }
        progress.abandoned_before = progress.abandoned_before.max(oldest);
        progress.end = progress.end.max(progress.position(probe.next));
        progress.probed = Some(now);
    }

    /// With `has_room` false it asks for nothing.
    pub fn receipt(&self, probe: &Probe, has_room: bool) -> Option<Receipt> {
        let progress = self.streams.get(&probe.stream)?;
        let settled = if progress.unsettled.0 == 0 { progress.next as u32 } else { progress.unsettled.1 };
        let gaps = progress.gaps(progress.position(probe.next), if has_room { MAX_ASKED } else { 0 });
        Some(Receipt { stream: probe.stream, settled, gaps })
    }

    /// Gives up on gaps that nobody will fill, and returns the streams that are behind.
    pub fn review(&mut self, now: Timestamp) -> Vec<Stream> {
        let mut behind = Vec::new();
        self.streams.retain(|stream, progress| {
            progress.waiting.take_if(|(_, end)| progress.next >= *end);
            if progress.next >= progress.end {
                return progress.unsettled.0 > 0 || now.distance_to(progress.heard) < FORGET_AFTER;
            }
            let (since, end) = *progress.waiting.get_or_insert((now, progress.end));
            let is_hopeless = match progress.probed {
                Some(probed) => now.since(probed.max(since)) >= PROBED_TIMEOUT,
                None => now.distance_to(since) >= UNPROBED_TIMEOUT,
            };
            if is_hopeless {
                (progress.is_start_known, progress.abandoned_before) =
                    (true, progress.abandoned_before.max(end));
            }
            behind.push(*stream);
            true
        });
        behind
    }
}
