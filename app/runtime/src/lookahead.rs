//! Holds a capture's reports back while a sender's time unit is learned, so that none of its latencies is lost.

use hopscope_model::{Span, Timestamp};
use hopscope_reporter::capture::CapturedReport;

use crate::pipeline::Pipeline;

const MAX_HELD_BYTES: usize = 32 << 20;
/// A pipe may be live, with somebody waiting for its events.
const LONGEST_HOLD_OF_PIPE: Span = Span::from_secs(10);

pub struct Lookahead {
    /// Each without its payload, and with that payload's length.
    held: Vec<(CapturedReport<'static>, usize)>,
    payloads: Vec<u8>,
    is_pipe: bool,
}

impl Lookahead {
    pub fn new(pipeline: &mut Pipeline, is_pipe: bool) -> Self {
        pipeline.reporter.time_units.looks_ahead = true;
        Self { held: Vec::new(), payloads: Vec::new(), is_pipe }
    }

    #[inline(always)]
    pub fn feed(&mut self, pipeline: &mut Pipeline, report: CapturedReport<'_>) {
        if !pipeline.reporter.has_declined {
            pipeline.receive_captured(report);
        }
        if pipeline.reporter.has_declined {
            self.hold(pipeline, report);
        }
    }

    #[cold]
    fn hold(&mut self, pipeline: &mut Pipeline, report: CapturedReport<'_>) {
        let CapturedReport { frame, time, sender, payload, link } = report;
        self.held.push((CapturedReport { frame, time, sender, payload: &[], link }, payload.len()));
        self.payloads.extend_from_slice(payload);
        pipeline.reporter.preview(&report);
        if !pipeline.reporter.time_units.awaits_any() || self.is_exhausted(time) {
            self.release(pipeline);
        }
    }

    fn is_exhausted(&self, now: Timestamp) -> bool {
        self.payloads.len() + size_of_val(&self.held[..]) >= MAX_HELD_BYTES
            || self.is_pipe && now.distance_to(self.held[0].0.time) >= LONGEST_HOLD_OF_PIPE
    }

    fn release(&mut self, pipeline: &mut Pipeline) {
        pipeline.reporter.has_declined = false;
        pipeline.reporter.time_units.stop_waiting();
        let looks_ahead = std::mem::take(&mut pipeline.reporter.time_units.looks_ahead);
        let mut rest = &std::mem::take(&mut self.payloads)[..];
        for (report, len) in std::mem::take(&mut self.held) {
            let payload;
            (payload, rest) = rest.split_at(len);
            pipeline.receive_captured(CapturedReport { payload, ..report });
        }
        pipeline.reporter.time_units.looks_ahead = looks_ahead;
    }

    pub fn finish(mut self, pipeline: &mut Pipeline) {
        pipeline.reporter.time_units.conclude();
        self.release(pipeline);
    }
}
