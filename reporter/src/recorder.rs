//! The flight recorder: the latest reports, in the very batches in which they were received.
//!
//! A recording shares those batches too, so that freezing copies no report.

use std::collections::VecDeque;
use std::sync::Arc;

use hopscope_model::Timestamp;
use hopscope_wire::int::{strip_datagram, strip_packet};
use hopscope_wire::orders::{Freeze, RecordedReport, Recording, Strip};
use hopscope_wire::{Batcher, ReportBatch};

use crate::Formats;

/// Past this, further orders are ignored until some are done.
const MAX_PENDING: usize = 64;

pub struct Recorder {
    /// Each with the bytes that had been kept before it.
    ring: VecDeque<(u64, Arc<ReportBatch>)>,
    /// Since the start.
    bytes_kept: u64,
    most_bytes: u64,
    /// For reports that come one at a time.
    loose: Batcher,
    /// Each with the collector that ordered it.
    pending: Vec<(usize, Freeze)>,
    pub done: Vec<(usize, Recording)>,
    strip: Option<Strip>,
    /// `bytes_kept` when [`Self::needs_orders`] last said so.
    last_asked: u64,
}

fn stripper(formats: Formats) -> Strip {
    Arc::new(move |sender, link, bytes| match link {
        Some(link) => strip_packet(link, bytes, formats.of(sender)),
        None => strip_datagram(bytes, formats.of(sender)),
    })
}

impl Recorder {
    pub fn new(mib: usize, strip_by: Option<Formats>) -> Self {
        let (ring, loose, pending, done) = Default::default();
        let (most_bytes, strip) = ((mib as u64) << 20, strip_by.map(stripper));
        Self { ring, bytes_kept: 0, most_bytes, loose, pending, done, strip, last_asked: 0 }
    }

    pub fn record(&mut self, report: RecordedReport<'_>) {
        self.loose.push(report.cut_to_fit());
        if let Some(batch) = self.loose.full.pop() {
            self.add(Arc::new(batch));
        }
    }

    pub fn keep(&mut self, batch: &Arc<ReportBatch>) {
        self.gather_loose();
        self.add(batch.clone());
    }

    fn gather_loose(&mut self) {
        self.loose.take().into_iter().for_each(|batch| self.add(Arc::new(batch)));
    }

    fn add(&mut self, batch: Arc<ReportBatch>) {
        // At a low rate a batch is mostly empty, and there is time for a copy.
        let (used, held) = batch.memory();
        let batch = if 3 * used < 2 * held { Arc::new(ReportBatch::clone(&batch)) } else { batch };
        let bytes = batch.memory().1 as u64;
        self.ring.push_back((self.bytes_kept, batch));
        self.bytes_kept += bytes;
        if !self.pending.is_empty() && self.bytes() > self.most_bytes {
            // At a high rate the period does not fit, and half of the ring is kept for what came before.
            let middle =
                self.ring.partition_point(|(before, _)| self.bytes_kept - before > self.most_bytes / 2);
            let time = self.ring.get(middle).and_then(|(_, batch)| Some(batch.reports().next()?.time));
            self.freeze_if(|freeze| Some(freeze.time) <= time);
        }
        while self.bytes() > self.most_bytes {
            self.ring.pop_front();
        }
    }

    pub fn bytes(&self) -> u64 {
        self.ring.front().map_or(0, |(before, _)| self.bytes_kept - before)
    }

    /// True each time that a quarter of the ring has been overwritten.
    pub fn needs_orders(&mut self) -> bool {
        let is_due = self.bytes_kept - self.last_asked >= self.most_bytes / 4;
        self.last_asked = if is_due { self.bytes_kept } else { self.last_asked };
        is_due
    }

    pub fn order(&mut self, collector: usize, freeze: Freeze) {
        if self.pending.len() < MAX_PENDING {
            self.pending.push((collector, freeze));
        }
    }

    pub fn tick(&mut self, now: Timestamp) {
        if self.pending.iter().any(|(_, freeze)| now >= freeze.until) {
            self.gather_loose();
            self.freeze_if(|freeze| now >= freeze.until);
        }
    }

    fn freeze_if(&mut self, is_due: impl Fn(&Freeze) -> bool) {
        for (collector, freeze) in self.pending.extract_if(.., |(_, freeze)| is_due(freeze)) {
            let is_within = |report: RecordedReport<'_>| (freeze.since..=freeze.until).contains(&report.time);
            let within = self.ring.iter().filter(|(_, batch)| batch.reports().any(is_within));
            let recording =
                Recording::of_batches(freeze.id, within.map(|it| it.1.clone()), self.strip.clone());
            if recording.bytes() > 0 {
                self.done.push((collector, recording));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RING: u64 = 2 << 20;

    fn report(time: u64) -> RecordedReport<'static> {
        RecordedReport {
            time: Timestamp(time),
            sender: [192, 0, 2, 1].into(),
            link: None,
            payload: &[7; 256],
        }
    }

    fn times_in(recording: &Recording) -> Vec<u64> {
        let chunks: Vec<_> = recording.chunks().collect();
        assert!(chunks.iter().all(|chunk| chunk.len() <= 256 << 10));
        chunks.iter().flat_map(|it| RecordedReport::all_in(it)).map(|it| it.time.0).collect()
    }

    #[test]
    fn orders_are_needed_well_before_half_of_the_ring_is_overwritten() {
        let (mut recorder, mut since_asked, mut asked) = (Recorder::new(2, None), 0, 0);
        for time in 0..100_000 {
            recorder.record(report(time));
            (since_asked, asked) =
                if recorder.needs_orders() { (0, asked + 1) } else { (since_asked + 256, asked) };
            assert!(since_asked <= RING / 4 + 256);
        }
        assert!((48..80).contains(&asked), "{asked}");
    }

    #[test]
    fn a_period_that_does_not_fit_is_cut_on_both_sides_of_its_cause() {
        let (mut recorder, cause) = (Recorder::new(2, None), 50_000);
        for time in 0..100_000 {
            recorder.record(report(time));
            if time == cause {
                let time = Timestamp(time);
                recorder.order(0, Freeze { id: 9, time, since: Timestamp(0), until: Timestamp::NEVER });
            }
        }
        let [(0, recording)] = &recorder.done[..] else { panic!("not one recording") };
        let times = times_in(recording);
        assert_eq!((recording.freeze, &times), (9, &Vec::from_iter(times[0]..times[0] + times.len() as u64)));
        assert!(times[0] < cause - 2000 && times[times.len() - 1] > cause + 2000, "from {}", times[0]);
    }

    #[test]
    fn full_batches_are_shared_and_a_mix_of_all_sizes_stays_in_order_and_within_the_ring() {
        let (mut recorder, mut batcher, mut time) = (Recorder::new(2, None), Batcher::default(), 0);
        for count in [256, 1, 0, 40, 1, 256, 256, 0].repeat(50) {
            recorder.record(report(time));
            (time + 1..=time + count).for_each(|time| batcher.push(report(time)));
            time += count + 1;
            for batch in batcher.take().into_iter().map(Arc::new) {
                recorder.keep(&batch);
                assert_eq!(Arc::strong_count(&batch), if count == 256 { 2 } else { 1 });
            }
            assert!(recorder.ring.iter().map(|(_, batch)| batch.memory().1 as u64).sum::<u64>() <= RING);
        }
        let end = Timestamp(time);
        recorder.order(0, Freeze { id: 9, time: end, since: Timestamp(0), until: end });
        recorder.tick(end);
        let times = times_in(&recorder.done[0].1);
        assert_eq!(times, Vec::from_iter(times[0]..time));
        assert!(times.len() > 4500, "{}", times.len());
    }
}
