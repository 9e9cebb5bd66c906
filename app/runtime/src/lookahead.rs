//! Holds a capture's reports back while a sender's time unit is learned, so that none of its latencies is lost.

use hopscope_model::{Span, Timestamp};
use hopscope_reporter::Reporter;
use hopscope_reporter::capture::CapturedReport;
use hopscope_wire::{Batcher, Lender, ReportBatch};

use crate::downstream::Downstream;
use crate::upstream::Upstream;

const MAX_HELD_BYTES: usize = 32 << 20;
/// Later reports are copied, or a file that has few could stay mapped as a whole.
const MAX_LENDERS: usize = 10;
/// A pipe may be live, with somebody waiting for its events.
const LONGEST_HOLD_OF_PIPE: Span = Span::from_secs(10);

#[derive(Default)]
pub struct Lookahead {
    held: Batcher,
    held_bytes: usize,
    held_since: Option<Timestamp>,
    is_pipe: bool,
}

impl Lookahead {
    pub fn new(reporter: &mut Reporter, is_pipe: bool) -> Self {
        reporter.time_units.looks_ahead = true;
        Self { is_pipe, ..Self::default() }
    }

    /// Says where the next reports lie.
    pub fn borrow_from(&mut self, lender: Option<Lender>) {
        self.held.borrow_from(lender.filter(|_| self.held.full.len() < MAX_LENDERS));
    }

    #[inline(always)]
    pub fn feed(&mut self, upstream: &mut Upstream<'_, impl Downstream>, report: CapturedReport<'_>) {
        if !upstream.reporter.has_declined {
            upstream.receive(report);
        }
        if upstream.reporter.has_declined {
            self.hold(upstream, report);
        }
    }

    #[cold]
    fn hold(&mut self, upstream: &mut Upstream<'_, impl Downstream>, report: CapturedReport<'_>) {
        self.held.push(report.into());
        self.held_bytes += size_of_val(&report) + report.payload.len();
        let waited = report.time.distance_to(*self.held_since.get_or_insert(report.time));
        upstream.reporter.preview(&report);
        if !upstream.reporter.time_units.awaits_any()
            || self.held_bytes >= MAX_HELD_BYTES
            || self.is_pipe && waited >= LONGEST_HOLD_OF_PIPE
        {
            self.release(upstream);
        }
    }

    fn release(&mut self, upstream: &mut Upstream<'_, impl Downstream>) {
        (self.held_bytes, self.held_since, upstream.reporter.has_declined) = (0, None, false);
        upstream.reporter.time_units.stop_waiting();
        let looks_ahead = std::mem::take(&mut upstream.reporter.time_units.looks_ahead);
        self.held.take().iter().flat_map(ReportBatch::reports).for_each(|it| upstream.receive(it.into()));
        upstream.reporter.time_units.looks_ahead = looks_ahead;
    }

    pub fn finish(mut self, upstream: &mut Upstream<'_, impl Downstream>) {
        upstream.reporter.time_units.conclude();
        self.release(upstream);
    }
}
