//! Decides which table a report is counted in, and when counts are sent.

use hopscope_model::statistics::{INTERVAL, interval_of};
use hopscope_model::{Span, Timestamp};

use super::packing;
use super::table::{Table, Ways};
use crate::outbox::Outbox;

/// Counts are sent this often within their interval, so that a question about just now has an answer.
const SEND_EVERY: Span = Span::from_secs(1);
/// On a large network that stretches, by this much for each record that they took last time.
const WAIT_PER_RECORD: Span = Span::from_millis(2);
/// They are also sent when no report has come for this long.
const LULL: Span = Span::from_millis(500);
/// A large table goes out over many ticks, so that intake does not wait for it.
const RECORDS_PER_TICK: u64 = 128;
const REPORTS_PER_SIZE_CHECK: u64 = 128;

#[derive(Default)]
pub struct Schedule {
    open: Table,
    /// Being sent.
    closed: Table,
    reports: u64,
    reports_at_tick: u64,
    last_active: Timestamp,
    last_closed: Timestamp,
    /// [`Outbox::statistics`] at that time.
    sent_before: u64,
    /// The last interval that was told of as having no reports.
    announced: Timestamp,
    /// Set while the collector is far behind, so that counts do not push changes out of the reporter's buffer.
    pub is_held: bool,
    pub rows_discarded: u64,
}

impl Schedule {
    #[inline(always)]
    pub fn table_for(&mut self, time: Timestamp, outbox: &mut Outbox) -> &mut Table {
        self.reports += 1;
        if time.0.wrapping_sub(self.open.start.0) >= INTERVAL.0
            || self.reports.is_multiple_of(REPORTS_PER_SIZE_CHECK)
        {
            self.turn_if_needed(time, outbox);
        }
        self.open.until = time;
        &mut self.open
    }

    #[cold]
    #[inline(never)]
    fn turn_if_needed(&mut self, time: Timestamp, outbox: &mut Outbox) {
        let start = interval_of(time);
        if start == self.open.start && !self.open.is_full() {
            return;
        }
        // Reports a little out of order go back and forth between the two tables.
        if self.closed.start != start || self.open.start == start || self.closed.is_full() {
            if self.is_held {
                self.rows_discarded += std::mem::take(&mut self.closed).rows() as u64;
            }
            packing::send(&mut self.closed, u64::MAX, outbox);
        }
        self.swap(time, start, outbox);
    }

    fn swap(&mut self, now: Timestamp, start: Timestamp, outbox: &Outbox) {
        std::mem::swap(&mut self.open, &mut self.closed);
        (self.open.start, self.last_closed, self.sent_before) = (start, now, outbox.statistics);
    }

    /// As far as the counts that have yet to be sent show it.
    pub fn ways_from(&self, key: u64) -> Ways {
        let (open, closed) = (self.open.ways_from(key), self.closed.ways_from(key));
        Ways { ends: open.ends || closed.ends, leads_on: open.leads_on || closed.leads_on }
    }

    pub fn tick(&mut self, now: Timestamp, outbox: &mut Outbox) {
        if std::mem::replace(&mut self.reports_at_tick, self.reports) != self.reports {
            self.last_active = now;
        }
        if self.is_held || self.reports == 0 {
            return;
        }
        let wait = SEND_EVERY.max(WAIT_PER_RECORD.times(outbox.statistics - self.sent_before));
        let is_lull = now.distance_to(self.last_active) >= LULL;
        if self.closed.rows() == 0
            && self.open.rows() > 0
            && (is_lull || now.distance_to(self.last_closed) >= wait)
        {
            self.swap(now, self.open.start, outbox);
        }
        packing::send(&mut self.closed, RECORDS_PER_TICK, outbox);

        let start = interval_of(now);
        if is_lull && now.since(start) >= SEND_EVERY && ![self.open.start, self.announced].contains(&start) {
            self.announced = start;
            outbox.append_statistics(start, &[]);
        }
    }

    pub fn flush(&mut self, outbox: &mut Outbox) {
        [&mut self.closed, &mut self.open]
            .into_iter()
            .for_each(|table| packing::send(table, u64::MAX, outbox));
    }
}
