//! Gives events their IDs and hands them on in bounded batches.

use hopscope_model::ledger::{Tally, tally};
use hopscope_model::{Body, Event, EventType, MAX_HOPS, Reason, Timestamp};

const MAX_BATCH: usize = 2048;
/// A path, its latency and those of its hops.
const MOST_OF_ONE_ENTRY: usize = 2 + MAX_HOPS;

/// May block, which holds up the drain and so everything before it.
pub type EventSink = Box<dyn FnMut(Vec<Event>) + Send>;

type BookmarkSink<B> = Box<dyn FnMut(Vec<Event>, &B) + Send>;

/// `B` is a bookmark that goes with each batch, and says how far the input had been read.
pub struct Emitter<B = ()> {
    sink: BookmarkSink<B>,
    pub bookmark: B,
    /// The bookmark has moved since the last batch.
    has_moved: bool,
    /// One entry's events stay in one batch, so that its bookmark is true of all or none of them.
    is_in_entry: bool,
    batch: Vec<Event>,
    pub serial: u64,
    counts: [u64; EventType::ALL.len()],
    /// Slots are read in the order of their addresses, which says nothing of their times.
    pub sorts_by_time: bool,
}

impl<B: Default> Emitter<B> {
    pub fn new(mut sink: EventSink) -> Self {
        let sink = Box::new(move |events: Vec<Event>, _: &B| {
            if !events.is_empty() {
                sink(events)
            }
        });
        let (bookmark, batch) = Default::default();
        Self {
            sink,
            bookmark,
            has_moved: false,
            is_in_entry: false,
            batch,
            serial: 0,
            counts: [0; _],
            sorts_by_time: false,
        }
    }

    /// This sink also gets empty batches, when only the bookmark has moved.
    pub fn redirect(&mut self, sink: BookmarkSink<B>) {
        self.sink = sink;
    }

    /// Returns the bookmark, for the caller to move past the entry.
    #[inline]
    pub fn begin_entry(&mut self) -> &mut B {
        (self.has_moved, self.is_in_entry) = (true, true);
        &mut self.bookmark
    }

    #[inline]
    pub fn end_entry(&mut self) {
        self.is_in_entry = false;
        self.flush_if_full();
    }

    #[inline]
    fn flush_if_full(&mut self) {
        if self.batch.len() >= MAX_BATCH && !self.is_in_entry {
            self.flush();
        }
    }

    #[inline]
    pub fn emit(&mut self, time: Timestamp, reason: Reason, body: Body) {
        self.counts[body.event_type() as usize] += 1;
        self.batch.push(Event::new(self.serial, time, reason, body));
        self.serial += 1;
        self.flush_if_full();
    }

    pub fn flush(&mut self) {
        if !std::mem::take(&mut self.has_moved) && self.batch.is_empty() {
            return;
        }
        if self.sorts_by_time {
            self.batch.sort_by_key(|event| event.time);
        }
        // Under load, growing a batch would copy most events once more.
        let is_busy = self.batch.len() >= MAX_BATCH / 8;
        let next = Vec::with_capacity(if is_busy { MAX_BATCH + MOST_OF_ONE_ENTRY } else { self.batch.len() });
        (self.sink)(std::mem::replace(&mut self.batch, next), &self.bookmark);
    }

    pub fn tally(&self) -> Tally {
        tally(EventType::ALL.iter().map(|kind| (kind.name(), self.counts[*kind as usize])))
    }
}
