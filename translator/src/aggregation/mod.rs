//! Key-Increment and Sketch-Merge. Both add up in the translator first, and then write only as fast as the
//! collector confirms, so that events never queue behind them.

mod counters;
mod merger;

use hopscope_model::Timestamp;
use hopscope_model::ledger::TranslatorLedger;
use hopscope_wire::PacketBatch;
use hopscope_wire::dta::{Aggregation, DtaError};

use crate::TranslatorConfig;
use crate::connection::Connection;
use counters::Counters;
use merger::Merger;

pub struct Aggregator {
    counters: Counters,
    merger: Merger,
}

impl Aggregator {
    pub fn new(config: &TranslatorConfig) -> Self {
        Self { counters: Counters::new(config), merger: Merger::new(config) }
    }

    pub fn take(
        &mut self,
        now: Timestamp,
        packet: &[u8],
        connection: Option<&Connection>,
    ) -> Result<(), DtaError> {
        let (origin, report) = Aggregation::parse(packet)?;
        let memory = connection.map(|connection| connection.descriptor.aggregates);
        match report {
            Aggregation::KeyIncrement(_) if memory.is_some_and(|memory| !Counters::suits(&memory)) => {
                Err(DtaError::UnknownTarget)
            }
            Aggregation::KeyIncrement(increment) => self.counters.add(now, &increment),
            Aggregation::Join { start, shape, remaining } => {
                self.merger.join(now, origin, start, shape, remaining)
            }
            Aggregation::Column { start, number, merge, cells } => {
                self.merger.merge(origin, start, number, merge, cells)
            }
            Aggregation::End { start, columns_sent } => self.merger.end(origin, start, columns_sent),
        }
    }

    /// Writes what is due.
    pub fn advance(
        &mut self,
        now: Timestamp,
        connection: Option<&mut Connection>,
        counts: &mut TranslatorLedger,
        output: &mut PacketBatch,
    ) {
        self.merger.close_overdue(now);
        let Some((memory, connection)) = connection.map(|it| (it.descriptor.aggregates, it)) else {
            // They would be taken for a later epoch's, and inflate its rates.
            if self.merger.discard_closed(counts) {
                self.counters.discard_ports();
            }
            return;
        };
        if Counters::suits(&memory) {
            self.counters.write(now, &memory, &mut connection.queue_pair, counts, output);
        }
        // The collector reads the ports' counters when it finds an epoch's label.
        let may_label = !self.counters.has_ports() || !Counters::suits(&memory);
        self.merger.write(now, may_label, memory.sketches, connection, counts, output);
    }

    /// For a new queue pair.
    pub fn start_over(&mut self) {
        self.counters.start_over();
        self.merger.start_over();
    }

    /// Keys whose sums have yet to be written.
    pub fn cached(&self) -> usize {
        self.counters.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.counters.len() == 0 && self.merger.is_empty()
    }
}
