//! Gives events their IDs and hands them on in bounded batches.

use hopscope_events::ledger::{Tally, tally};
use hopscope_events::{Body, Event, EventType, Reason, Timestamp};

const MAX_BATCH: usize = 2048;

/// May block, which holds up the drain and so everything before it.
pub type EventSink = Box<dyn FnMut(Vec<Event>) + Send>;

pub struct Outlet {
    sink: EventSink,
    batch: Vec<Event>,
    serial: u64,
    counts: [u64; EventType::ALL.len()],
    /// Slots are read in the order of their addresses, which says nothing of their times.
    pub sorts_by_time: bool,
}

impl Outlet {
    pub fn new(sink: EventSink) -> Self {
        Self { sink, batch: Vec::new(), serial: 0, counts: [0; _], sorts_by_time: false }
    }

    #[inline]
    pub fn emit(&mut self, time: Timestamp, reason: Reason, body: Body) {
        self.counts[body.event_type() as usize] += 1;
        self.batch.push(Event::new(self.serial, time, reason, body));
        self.serial += 1;
        if self.batch.len() == MAX_BATCH {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        if self.sorts_by_time {
            self.batch.sort_by_key(|event| event.time);
        }
        let next = Vec::with_capacity(self.batch.len());
        (self.sink)(std::mem::replace(&mut self.batch, next));
    }

    pub fn tally(&self) -> Tally {
        tally(EventType::ALL.iter().map(|kind| (kind.name(), self.counts[*kind as usize])))
    }
}
