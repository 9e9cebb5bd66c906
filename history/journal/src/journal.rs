//! The handle through which events are stored.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hopscope_model::Event;
use hopscope_model::ledger::JournalLedger;

use crate::state::{Append, QUEUE_EVENTS, Shared, State};
use crate::store::Store;
use crate::writer::{EAGER_EVENTS, Writer};
use crate::{Batching, Cursor, JournalConfig, JournalError, JournalReader};

/// Dropping it writes what is queued, and saves the cursors.
pub struct Journal {
    shared: Arc<Shared>,
    reader: JournalReader,
    /// Where the last run left the cursors and the oldest event.
    saved_cursors: BTreeMap<String, u64>,
    saved_start: u64,
    is_temporary: bool,
    writer: Option<JoinHandle<()>>,
}

impl Journal {
    pub fn open(data_dir: &Path, config: &JournalConfig) -> Result<Self, JournalError> {
        let store = Store::open(data_dir, config.is_temporary)?;
        let shared = Arc::<Shared>::default();
        *shared.lock() = State {
            start: store.extent.start,
            end: store.extent.end,
            unindexed: config.is_indexed.then_some(0),
            bookmark: store.bookmark(),
            write_error: (store.disk_full())
                .map(|cause| format!("{}: {cause}", store.path.display()))
                .inspect(|error| tracing::error!("{error}; events wait until there is room")),
            ledger: JournalLedger { repairs: store.repairs, ..JournalLedger::default() },
            ..State::default()
        };
        let (reader, saved_cursors, saved_start) =
            (store.reader.clone(), store.cursors(), store.extent.start);
        let writer = Writer::new(store, config, shared.clone());
        let writer = thread::Builder::new().name("journal".into()).spawn(|| writer.run());
        Ok(Self {
            shared,
            reader,
            saved_cursors,
            saved_start,
            is_temporary: config.is_temporary,
            writer: Some(writer.map_err(JournalError::Thread)?),
        })
    }

    /// The bookmark is stored in one transaction with the events, in place of the last.
    /// Blocks while the queue is full.
    pub fn append(&self, events: Vec<Event>, bookmark: Option<String>) {
        if events.is_empty() && bookmark.is_none() {
            return;
        }
        let mut state = self.shared.lock();
        // A bookmark that has not moved means that no essential report is among the events.
        if bookmark.is_some()
            && std::mem::replace(&mut state.newest_bookmark, bookmark.clone()) == bookmark
            && let Some(error) =
                state.write_error.clone().filter(|_| state.ledger.events_queued >= QUEUE_EVENTS)
        {
            state.ledger.events_failed += events.len() as u64;
            state.loss_reason = error;
            return;
        }
        let is_full = |state: &mut State| state.ledger.events_queued >= state.queue_limit(bookmark.is_some());
        self.shared.progress.wait_while(&mut state, is_full);
        state.ledger.events_queued += events.len() as u64;
        // Otherwise the journal's thread already has a deadline, and waking it would only cost time.
        let wake = state.queue.is_empty() || state.ledger.events_queued >= EAGER_EVENTS;
        match state.queue.last_mut() {
            // Merged, since the queue is bounded by its events alone.
            Some(last) if events.is_empty() => last.bookmark = bookmark,
            _ => state.queue.push(Append { events, bookmark }),
        }
        drop(state);
        if wake {
            self.shared.work.notify_one();
        }
    }

    /// Waits until all that was appended can be read. Fails if any event since the start was not written.
    pub fn flush(&self) -> Result<(), JournalError> {
        self.flush_cursors(Duration::ZERO).map(drop)
    }

    /// Also waits for each cursor to reach the end, which it returns, unless that makes no progress for `timeout`.
    pub fn flush_cursors(&self, timeout: Duration) -> Result<u64, JournalError> {
        let began = Instant::now();
        self.shared.announce(|state| state.flushing += 1);
        let mut state = self.shared.lock();
        let appended = state.handled() + state.ledger.events_queued;
        self.shared.progress.wait_while(&mut state, |state| state.handled() < appended);

        let end = state.end;
        let time_left = |(_, left): (u64, Option<Duration>)| left.max(timeout.checked_sub(began.elapsed()));
        while let Some(limit) = state.cursors_before(end, timeout).filter_map(time_left).min() {
            self.shared.progress.wait_for(&mut state, limit);
        }
        state.flushing -= 1;
        match state.ledger.events_failed {
            0 => Ok(end),
            count => Err(JournalError::Unwritten { count, reason: state.loss_reason.clone() }),
        }
    }

    /// Unlike a flush, it hurries nothing and makes no failing write give up. Returns the end.
    pub fn await_written(&self, timeout: Duration) -> u64 {
        let mut state = self.shared.lock();
        let appended = state.handled() + state.ledger.events_queued;
        let is_under_way = |state: &mut State| state.handled() < appended && state.write_error.is_none();
        self.shared.progress.wait_while_for(&mut state, is_under_way, timeout);
        state.end
    }

    /// Where the index has got to. The journal outgrows its limits a little, rather than remove what follows.
    pub fn keep_from(&self, position: Option<u64>) {
        self.shared.lock().unindexed = position;
        self.shared.progress.notify_all();
    }

    /// Once for each name. It resumes where the last run left it, or else begins with the oldest event.
    pub fn cursor(&self, name: &'static str, batching: Batching) -> Cursor {
        let position = self.saved_cursors.get(name).copied().unwrap_or(self.saved_start);
        Cursor::new(self.shared.clone(), self.reader(), name, position, batching)
    }

    /// Whether an earlier run had a cursor of this name.
    pub fn had_cursor(&self, name: &str) -> bool {
        self.saved_cursors.contains_key(name)
    }

    pub fn is_temporary(&self) -> bool {
        self.is_temporary
    }

    /// For replays: rather than retire events that a cursor or the index has yet to pass, make `append` wait.
    /// A cursor that has made no progress for `timeout` is not waited for.
    pub fn hold_for_cursors(&self, timeout: Duration) {
        self.shared.announce(|state| state.hold = Some(timeout));
    }

    pub fn reader(&self) -> JournalReader {
        self.reader.clone()
    }

    /// The position that the next event will get.
    pub fn end(&self) -> u64 {
        self.shared.lock().end
    }

    /// The last one that reached the disk, in this run or an earlier one.
    pub fn bookmark(&self) -> Option<String> {
        self.shared.lock().bookmark.clone()
    }

    /// Counts since the start.
    pub fn ledger(&self) -> JournalLedger {
        self.shared.lock().ledger.clone()
    }

    /// Why the journal is failing now.
    pub fn error(&self) -> Option<String> {
        let state = self.shared.lock();
        [&state.write_error, &state.sync_error, &state.retention_error].into_iter().find_map(Clone::clone)
    }

    /// What was found damaged since the start.
    pub fn damage(&self) -> Option<String> {
        self.reader.damage().get()
    }

    /// For damage that shows only from outside the file.
    pub fn report_damage(&self, what: String) {
        self.reader.damage().announce(what);
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.reader.readers().close_idle();
        self.shared.announce(|state| state.is_closing = true);
        if self.writer.take().is_some_and(|writer| writer.join().is_err()) {
            tracing::error!("the journal thread panicked");
        }
    }
}
