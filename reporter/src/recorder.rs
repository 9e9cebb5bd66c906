//! The flight recorder: the latest reports as they came, in a ring of chunks.
//!
//! A recording shares the ring's chunks, so that freezing copies one chunk at most.

use std::collections::VecDeque;
use std::sync::Arc;

use hopscope_model::Timestamp;
use hopscope_wire::int::{strip_datagram, strip_packet};
use hopscope_wire::orders::{Freeze, RecordedReport, Recording, Strip};

use crate::Formats;

const CHUNK_BYTES: usize = 256 << 10;
/// Past this, further orders are ignored until some are done.
const MAX_PENDING: usize = 64;

#[derive(Clone)]
struct Chunk<Bytes> {
    bytes: Bytes,
    earliest: Timestamp,
    latest: Timestamp,
}

pub struct Recorder {
    full: VecDeque<Chunk<Arc<Vec<u8>>>>,
    most_full: usize,
    open: Chunk<Vec<u8>>,
    /// Each with the collector that ordered it.
    pending: Vec<(usize, Freeze)>,
    pub done: Vec<(usize, Recording)>,
    strip: Option<Strip>,
    /// The chunks filled since [`Self::needs_orders`] last said so.
    turns: usize,
}

fn stripper(formats: Formats) -> Strip {
    Arc::new(move |sender, link, bytes| match link {
        Some(link) => strip_packet(link, bytes, formats.of(sender)),
        None => strip_datagram(bytes, formats.of(sender)),
    })
}

impl Chunk<Vec<u8>> {
    fn new(mut bytes: Vec<u8>) -> Self {
        bytes.clear();
        bytes.reserve_exact(CHUNK_BYTES);
        Self { bytes, earliest: Timestamp::NEVER, latest: Timestamp(0) }
    }

    fn close(self) -> Chunk<Arc<Vec<u8>>> {
        Chunk { bytes: Arc::new(self.bytes), earliest: self.earliest, latest: self.latest }
    }
}

impl Recorder {
    pub fn new(mib: usize, strip_by: Option<Formats>) -> Self {
        let (full, pending, done) = Default::default();
        let (most_full, strip) = ((mib << 20) / CHUNK_BYTES - 1, strip_by.map(stripper));
        Self { full, most_full, open: Chunk::new(Vec::new()), pending, done, strip, turns: 0 }
    }

    #[inline]
    pub fn record(&mut self, report: RecordedReport<'_>) {
        // The largest packet that IP allows fits. A longer frame cannot be telemetry to its end.
        let payload = &report.payload[..report.payload.len().min(CHUNK_BYTES / 2)];
        if self.open.bytes.len() + RecordedReport::HEADER_LEN + payload.len() > CHUNK_BYTES {
            self.turn();
        }
        RecordedReport { payload, ..report }.append_to(&mut self.open.bytes);
        self.open.earliest = self.open.earliest.min(report.time);
        self.open.latest = self.open.latest.max(report.time);
    }

    #[cold]
    fn turn(&mut self) {
        self.turns += 1;
        // At a high rate the period does not fit, and half of the ring is kept for what came before.
        let middle = self.full.len().checked_sub(self.most_full / 2).and_then(|at| self.full.get(at));
        if let Some(middle) = middle.map(|chunk| chunk.earliest).filter(|_| self.full.len() >= self.most_full)
        {
            self.freeze_if(|freeze| freeze.time <= middle);
        }
        let oldest = if self.full.len() >= self.most_full { self.full.pop_front() } else { None };
        let reused = oldest.and_then(|chunk| Arc::into_inner(chunk.bytes)).unwrap_or_default();
        self.full.push_back(std::mem::replace(&mut self.open, Chunk::new(reused)).close());
    }

    /// True each time that a quarter of the ring has been overwritten.
    pub fn needs_orders(&mut self) -> bool {
        let is_due = self.turns > self.most_full / 4;
        self.turns = if is_due { 0 } else { self.turns };
        is_due
    }

    pub fn order(&mut self, collector: usize, freeze: Freeze) {
        if self.pending.len() < MAX_PENDING {
            self.pending.push((collector, freeze));
        }
    }

    pub fn tick(&mut self, now: Timestamp) {
        self.freeze_if(|freeze| now >= freeze.until);
    }

    fn freeze_if(&mut self, is_due: impl Fn(&Freeze) -> bool) {
        for (collector, freeze) in self.pending.extract_if(.., |(_, freeze)| is_due(freeze)) {
            let all = self.full.iter().cloned().chain([self.open.clone().close()]);
            let within = all.filter(|chunk| chunk.latest >= freeze.since && chunk.earliest <= freeze.until);
            let chunks: Vec<_> = within.map(|chunk| chunk.bytes).collect();
            if !chunks.is_empty() {
                self.done.push((collector, Recording::new(freeze.id, chunks, self.strip.clone())));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_are_needed_well_before_half_of_the_ring_is_overwritten() {
        let (mut recorder, mut since_asked, mut asked) = (Recorder::new(2, None), 0, 0);
        for time in (0..100_000).map(Timestamp) {
            recorder.record(RecordedReport {
                time,
                sender: [192, 0, 2, 1].into(),
                link: None,
                payload: &[7; 228],
            });
            (since_asked, asked) =
                if recorder.needs_orders() { (0, asked + 1) } else { (since_asked + 256, asked) };
            assert!(since_asked <= (2 << 20) / 4 + 256);
        }
        assert_eq!(asked, 100_000 * 256 / (512 << 10));
    }

    #[test]
    fn a_period_that_does_not_fit_is_cut_on_both_sides_of_its_cause() {
        let mut recorder = Recorder::new(2, None);
        let (sender, cause) = ([192, 0, 2, 1].into(), 50_000);
        for time in (0..100_000).map(Timestamp) {
            recorder.record(RecordedReport { time, sender, link: None, payload: &[7; 228] });
            if time.0 == cause {
                recorder.order(0, Freeze { id: 9, time, since: Timestamp(0), until: Timestamp::NEVER });
            }
        }
        let [(0, recording)] = &recorder.done[..] else { panic!("not one recording") };
        assert_eq!(recording.freeze, 9);
        let chunks: Vec<_> = recording.chunks().collect();
        let times: Vec<_> =
            chunks.iter().flat_map(|it| RecordedReport::all_in(it)).map(|it| it.time.0).collect();
        assert_eq!(times, (times[0]..times[0] + (2 << 20) / 256).collect::<Vec<_>>());
        assert!(times[0] < cause - 2000 && times[times.len() - 1] > cause + 2000, "from {}", times[0]);
    }
}
