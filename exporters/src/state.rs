//! What the submitters, the journal thread and the sinks share.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hopscope_model::Event;
use hopscope_model::ledger::{JournalLedger, SinkCounts, SinkLedger};

use crate::set_aside::{RefusedBatch, SetAside};

/// Locked once a batch, never once an event, and never across I/O.
pub struct Shared {
    state: Mutex<State>,
    /// Wakes the journal thread.
    pub work: Condvar,
    /// Wakes those who wait for the journal or a sink to move.
    pub progress: Condvar,
    pub set_aside: SetAside,
}

pub struct Batch {
    pub events: Vec<Event>,
    pub bookmark: Option<String>,
}

#[derive(Default)]
pub struct State {
    pub queue: Vec<Batch>,
    /// That of the last batch to reach the disk.
    pub bookmark: Option<String>,
    /// The position of the oldest event kept.
    pub start: u64,
    /// The position that the next event will get.
    pub end: u64,
    pub journal: JournalLedger,
    /// Why the journal is failing now.
    pub journal_error: Option<String>,
    /// Why what was committed cannot be put on the disk now.
    pub sync_error: Option<String>,
    /// Why its limits cannot be enforced now.
    pub retention_error: Option<String>,
    /// Why it last lost events, kept after it has recovered.
    pub journal_loss: String,
    pub sinks: Vec<SinkState>,
    /// When the cursors should be saved, if no commit has saved them by then.
    pub save_cursors_by: Option<Instant>,
    /// Retention spares what a sink has yet to get, until it has been stalled this long.
    pub hold: Option<Duration>,
    /// Callers waiting in `flush`, for whom nobody lingers to gather a larger batch.
    pub flushing: usize,
    /// Tells the sinks to stop.
    pub stopping: bool,
    /// Tells the journal thread to stop, once the sinks have left their last cursors.
    pub closing: bool,
    pub sink_threads: usize,
}

pub struct SinkState {
    pub name: &'static str,
    pub address: String,
    /// The position up to which the sink has read.
    pub taken: u64,
    /// The first position and the size of each parcel that was taken and is not yet settled.
    pub unsettled: BTreeMap<u64, u64>,
    pub counts: SinkCounts,
    /// Why the sink is failing now.
    pub error: Option<String>,
    /// Why it last refused events.
    pub refusal: String,
    /// When it last settled a parcel, or last had nothing to do.
    pub progressed: Instant,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// May return early, so callers check their condition again.
pub fn wait<'a>(
    signal: &Condvar,
    state: MutexGuard<'a, State>,
    limit: Option<Duration>,
) -> MutexGuard<'a, State> {
    match limit {
        Some(limit) => signal.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner).0,
        None => signal.wait(state).unwrap_or_else(PoisonError::into_inner),
    }
}

impl Shared {
    pub fn new(state: State, set_aside: SetAside) -> Self {
        Self { state: Mutex::new(state), work: Condvar::new(), progress: Condvar::new(), set_aside }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Sets a batch aside, and counts it and the files that had to make room for it.
    pub fn keep_refused(&self, batch: RefusedBatch) -> Result<(), String> {
        let (name, reason) = (batch.sink.clone(), batch.reason.clone());
        let kept = self.set_aside.keep(batch);
        let kept =
            kept.map_err(|error| format!("cannot set aside what it did not take ({reason}): {error}"))?;
        if let Some(sink) = self.lock().sinks.iter_mut().find(|sink| sink.name == name) {
            sink.counts.batches_set_aside += 1;
            sink.counts.batches_discarded += kept.discarded.len() as u64;
        }
        if kept.is_new {
            let file = kept.file.display();
            tracing::warn!(
                "{name} did not take everything: {reason}; `hopscope resend` sends what is kept in {file}"
            );
        }
        for file in kept.discarded {
            tracing::warn!("{} was removed to make room, and what it held is not sent again", file.display());
        }
        Ok(())
    }

    /// Changes the state in a way that concerns every thread.
    pub fn announce(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.work.notify_one();
        self.progress.notify_all();
    }
}

impl SinkState {
    pub fn new(name: &'static str, address: &str, cursor: u64) -> Self {
        Self {
            name,
            address: address.to_owned(),
            taken: cursor,
            unsettled: BTreeMap::new(),
            counts: SinkCounts::default(),
            error: None,
            refusal: String::new(),
            progressed: Instant::now(),
        }
    }

    /// Where the sink resumes after a restart. Parcels settle in any order; this passes none that has not.
    pub fn cursor(&self) -> u64 {
        self.unsettled.keys().next().copied().unwrap_or(self.taken)
    }

    /// How much longer the sink may go without progress, if at all.
    pub fn time_left(&self, patience: Duration) -> Option<Duration> {
        patience.checked_sub(self.progressed.elapsed())
    }

    /// Counts retired events as missed at once, though a dead sink has not yet read up to the gap.
    pub fn ledger(&self, state: &State) -> SinkLedger {
        let unread = state.end.saturating_sub(self.taken.max(state.start));
        let counts = SinkCounts {
            events_missed: self.counts.events_missed + state.start.saturating_sub(self.taken),
            events_pending: unread + self.unsettled.values().sum::<u64>(),
            ..self.counts.clone()
        };
        SinkLedger { counts, error: self.error.clone() }
    }
}
