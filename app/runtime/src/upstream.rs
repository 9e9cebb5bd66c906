//! The first half of a pipeline: the reporter, and the clock that its reports drive.

use std::sync::Arc;

use hopscope_archive::Archive;
use hopscope_model::{Span, Timestamp};
use hopscope_reporter::Reporter;
use hopscope_reporter::capture::CapturedReport;
use hopscope_settings::with_learned_units;
use hopscope_wire::ReportBatch;
use hopscope_wire::pfc::Pause;

use crate::downstream::{Downstream, Step};

pub const TICK: Span = Span::from_millis(1);
/// Past this, all that came before is finished on the old time before the clock moves.
const LONG_PAUSE: Span = Span::from_millis(50);
/// Few enough that the packets between the roles stay in the first-level cache.
const REPORTS_PER_PUMP: u32 = 64;

/// Every report writes to it, so it shares no cache line with what another thread uses.
#[derive(Default)]
#[repr(align(128))]
pub struct Progress {
    /// The time of the last report or tick.
    pub now: Timestamp,
    pub last_tick: Timestamp,
    reports_since_pump: u32,
    pub attached: Option<Attached>,
}

/// What the control connection carries between separate roles.
pub struct Attached {
    pub archive: Arc<Archive>,
    pub orders_known: u64,
    pub reading: serde_json::Value,
}

pub struct Upstream<'a, D> {
    pub reporter: &'a mut Reporter,
    pub progress: &'a mut Progress,
    pub downstream: D,
}

impl<D: Downstream> Upstream<'_, D> {
    #[inline(always)]
    pub fn receive(&mut self, captured: CapturedReport<'_>) {
        self.take(captured);
        if !self.reporter.has_declined {
            self.reporter.taps.record(captured.into());
        }
    }

    pub fn receive_batch(&mut self, batch: &Arc<ReportBatch>) {
        self.reporter.taps.keep(batch);
        for report in batch.reports() {
            self.take(report.into());
        }
    }

    #[inline(always)]
    fn take(&mut self, captured: CapturedReport<'_>) {
        self.advance(captured.time);
        self.reporter.receive_captured(captured);
        self.progress.reports_since_pump += 1;
        if self.progress.reports_since_pump == REPORTS_PER_PUMP {
            self.pump();
        }
    }

    #[cold]
    pub fn receive_pause(&mut self, time: Timestamp, pause: &Pause) {
        // The clock must not pass reports that are held back.
        if !self.reporter.has_declined {
            self.advance(time);
        }
        self.reporter.receive_pause(time, pause);
    }

    #[inline(always)]
    pub fn advance(&mut self, now: Timestamp) {
        // Reports a little out of order do not turn the clock back.
        if now.since(self.progress.last_tick) >= TICK || self.progress.last_tick.since(now) >= LONG_PAUSE {
            self.tick(now);
        }
        self.progress.now = now;
    }

    #[inline(never)]
    fn tick(&mut self, now: Timestamp) {
        if now.distance_to(self.progress.now) >= LONG_PAUSE {
            self.settle();
        }
        (self.progress.now, self.progress.last_tick) = (now, now);
        self.follow_orders(now);
        self.tick_reporter();
        self.downstream.run(now, Step::Tick);
    }

    pub fn follow_orders(&mut self, now: Timestamp) {
        let Some(Attached { archive, orders_known, reading }) = &mut self.progress.attached else { return };
        if let Some(orders) = archive.orders_since(orders_known) {
            self.reporter.taps.apply_orders(0, orders);
        }
        for (_, recording) in self.reporter.taps.take_recordings(now) {
            archive
                .submit_recording(recording, with_learned_units(reading.clone(), &self.reporter.time_units));
        }
    }

    pub fn tick_reporter(&mut self) {
        while self.reporter.tick(self.progress.now) {
            self.pump();
        }
        self.pump();
    }

    pub fn settle(&mut self) {
        self.pump();
        self.downstream.run(self.progress.now, Step::Settle);
    }

    #[inline(never)]
    pub fn pump(&mut self) {
        let now = self.progress.now;
        self.progress.reports_since_pump = 0;
        for batch in self.reporter.output().iter_mut().filter(|batch| !batch.is_empty()) {
            batch.trains().for_each(|train| self.downstream.receive(now, train));
            batch.clear();
        }
        self.downstream.run(now, Step::Carry);
    }
}
