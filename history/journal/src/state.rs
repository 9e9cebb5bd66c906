//! What those who append, the journal's thread and the cursors share.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hopscope_model::Event;
use hopscope_model::ledger::JournalLedger;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// This many events may be on their way to the journal. At the limit `append` blocks, and a write that keeps
/// failing is given up.
pub const QUEUE_EVENTS: u64 = 1 << 17;

/// The same for events of list entries while the journal fails. The translator sends no more essential reports than
/// its buffer holds until they are stored, and this is room for the events of its default buffer.
const QUEUE_BOOKMARKED_EVENTS: u64 = 1 << 21;

/// Locked once a batch, never once an event, and never across I/O.
#[derive(Default)]
pub struct Shared {
    state: Mutex<State>,
    /// Wakes the journal's thread.
    pub work: Condvar,
    /// Wakes those who wait for the journal or a cursor to move.
    pub progress: Condvar,
}

pub struct Append {
    pub events: Vec<Event>,
    pub bookmark: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub queue: Vec<Append>,
    /// That of the last append to reach the disk.
    pub bookmark: Option<String>,
    /// That of the last append.
    pub newest_bookmark: Option<String>,
    /// The position of the oldest event kept.
    pub start: u64,
    /// The position that the next event will get.
    pub end: u64,
    pub ledger: JournalLedger,
    /// Why commits are failing now.
    pub write_error: Option<String>,
    /// Why what was committed cannot be put on the disk now.
    pub sync_error: Option<String>,
    /// Why the limits cannot be enforced now.
    pub retention_error: Option<String>,
    /// Why the journal last lost events, kept after it has recovered.
    pub loss_reason: String,
    pub cursors: Vec<CursorState>,
    /// When the cursors should be saved, if no commit has saved them by then.
    pub save_cursors_by: Option<Instant>,
    /// Retention keeps what a cursor has yet to pass, until that has been stalled this long.
    pub hold: Option<Duration>,
    /// The index has yet to read the events from here on.
    pub unindexed: Option<u64>,
    /// Callers waiting in `flush`, for whom nobody lingers to gather a larger batch.
    pub flushing: usize,
    pub is_closing: bool,
}

pub struct CursorState {
    pub name: &'static str,
    /// The position up to which its consumer has read.
    pub read_to: u64,
    /// The first position and the size of each batch that was read and is not yet acknowledged.
    pub unacked: BTreeMap<u64, u64>,
    pub missed: u64,
    /// When it last made progress, or last had nothing to do.
    pub progressed: Instant,
    pub is_closed: bool,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state in a way that concerns every thread.
    pub fn announce(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.work.notify_one();
        self.progress.notify_all();
    }
}

impl State {
    pub fn queue_limit(&self, has_bookmark: bool) -> u64 {
        if has_bookmark && self.write_error.is_some() { QUEUE_BOOKMARKED_EVENTS } else { QUEUE_EVENTS }
    }

    /// The events that were written or given up.
    pub fn handled(&self) -> u64 {
        self.ledger.events_written + self.ledger.events_failed
    }

    /// The position of each cursor before `end`, and how much longer it may go without progress.
    pub fn cursors_before(
        &self,
        end: u64,
        timeout: Duration,
    ) -> impl Iterator<Item = (u64, Option<Duration>)> {
        let behind = self.cursors.iter().filter(move |cursor| cursor.position() < end);
        behind.map(move |cursor| (cursor.position(), timeout.checked_sub(cursor.progressed.elapsed())))
    }
}

impl CursorState {
    /// Where it resumes after a restart. Batches are acknowledged in any order; this passes none that is not.
    pub fn position(&self) -> u64 {
        self.unacked.keys().next().copied().unwrap_or(self.read_to)
    }
}
