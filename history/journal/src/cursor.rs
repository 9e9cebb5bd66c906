//! A consumer's place in the journal: it reads batches, and acknowledges each once it has dealt with it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::state::{CursorState, Shared};
use crate::{Entry, JournalReader, ReadError};

/// With no commit to carry them, cursors are saved after this long. A crash repeats what came after.
const SAVE_DELAY: Duration = Duration::from_secs(1);

pub struct Batching {
    /// A batch is whole rows, and is full once it has this many events.
    pub events: usize,
    /// The least time between batches that are not full.
    pub linger: Duration,
}

pub struct Batch {
    position: u64,
    pub rows: Vec<Vec<Entry>>,
}

impl Batch {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.rows.iter().flatten()
    }

    pub fn count(&self) -> u64 {
        self.rows.iter().map(|row| row.len() as u64).sum()
    }
}

pub struct Lag {
    /// Every event before it is acknowledged or missed.
    pub position: u64,
    /// Events that are kept and not yet acknowledged.
    pub pending: u64,
    /// Events that were retired or damaged before they were read.
    pub missed: u64,
}

/// Several threads may share one. What is not acknowledged is read again after a restart.
pub struct Cursor {
    shared: Arc<Shared>,
    index: usize,
    reader: JournalReader,
    batching: Batching,
    /// When the next short batch may go. Held while reading, so that threads take turns.
    turn: Mutex<Instant>,
}

impl Cursor {
    pub(crate) fn new(
        shared: Arc<Shared>,
        reader: JournalReader,
        name: &'static str,
        read_to: u64,
        batching: Batching,
    ) -> Self {
        let (unacked, progressed, mut state) = (BTreeMap::new(), Instant::now(), shared.lock());
        let index = state.cursors.len();
        state.cursors.push(CursorState { name, read_to, unacked, missed: 0, progressed, is_closed: false });
        drop(state);
        Self { shared, index, reader, batching, turn: Mutex::new(progressed) }
    }

    /// Waits for the next batch. `None` once the cursor is closed.
    pub fn read(&self) -> Result<Option<Batch>, ReadError> {
        let mut turn = self.turn.lock();
        while let Some(position) = self.await_events(*turn) {
            let found = self.reader.rows_from(position, u64::MAX, self.batching.events)?;
            *turn = Instant::now() + self.batching.linger;
            let rows = found.rows.into_iter().map(|(first, mut entries)| {
                entries.drain(..entries.len().min(position.saturating_sub(first) as usize));
                entries
            });
            let batch = Batch { position, rows: rows.collect() };

            let count = batch.count();
            let cursor = &mut self.shared.lock().cursors[self.index];
            cursor.read_to = found.next;
            cursor.missed += (found.next - position).saturating_sub(count);
            if count > 0 {
                cursor.unacked.insert(position, count);
                return Ok(Some(batch));
            }
            cursor.progressed = Instant::now();
            *turn = cursor.progressed;
            self.shared.progress.notify_all();
        }
        Ok(None)
    }

    fn await_events(&self, turn: Instant) -> Option<u64> {
        let mut state = self.shared.lock();
        while !state.cursors[self.index].is_closed {
            let position = state.cursors[self.index].read_to;
            let unread = state.end.saturating_sub(position);
            if unread == 0 {
                self.shared.progress.wait(&mut state);
            } else if turn <= Instant::now() || unread >= self.batching.events as u64 || state.flushing > 0 {
                return Some(position);
            } else {
                self.shared.progress.wait_until(&mut state, turn);
            }
        }
        None
    }

    pub fn ack(&self, batch: &Batch) {
        let mut state = self.shared.lock();
        if state.save_cursors_by.is_none() {
            state.save_cursors_by = Some(Instant::now() + SAVE_DELAY);
            self.shared.work.notify_one();
        }
        let cursor = &mut state.cursors[self.index];
        cursor.unacked.remove(&batch.position);
        cursor.progressed = Instant::now();
        self.shared.progress.notify_all();
    }

    /// Part of a batch is dealt with, so the consumer is not stalled.
    pub fn note_progress(&self) {
        self.shared.lock().cursors[self.index].progressed = Instant::now();
    }

    /// Counts retired events as missed at once, though a dead consumer has not yet read up to the gap.
    pub fn lag(&self) -> Lag {
        let state = self.shared.lock();
        let cursor = &state.cursors[self.index];
        let unread = state.end.saturating_sub(cursor.read_to.max(state.start));
        Lag {
            position: cursor.position(),
            pending: unread + cursor.unacked.values().sum::<u64>(),
            missed: cursor.missed + state.start.saturating_sub(cursor.read_to),
        }
    }

    /// Ends every `read` and `wait_closed`. Batches can still be acknowledged.
    pub fn close(&self) {
        self.shared.announce(|state| state.cursors[self.index].is_closed = true);
    }

    /// Returns whether it was closed within `timeout`.
    pub fn wait_closed(&self, timeout: Duration) -> bool {
        let mut state = self.shared.lock();
        self.shared.progress.wait_while_for(
            &mut state,
            |state| !state.cursors[self.index].is_closed,
            timeout,
        );
        state.cursors[self.index].is_closed
    }
}
