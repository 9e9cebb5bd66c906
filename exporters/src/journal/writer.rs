//! The thread that writes the journal and enforces its limits.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hopscope_model::{Event, RetentionClock, Timestamp, prefetch};

use super::Store;
use super::damage::is_damage;
use super::encode::RowEncoder;
use super::nudge::Nudger;
use super::row::Row;
use crate::JournalConfig;
use crate::state::{Batch, Shared, SinkState, State, wait};

/// The least time between commits. An event after a quiet spell is written at once.
const COMMIT_INTERVAL: Duration = Duration::from_millis(20);

/// The longest that committed events wait to be put on the disk, which is what a power cut can take.
const SYNC_WITHIN: Duration = Duration::from_millis(500);

/// The same for a bookmark, since reporters and the translator keep essential reports until then.
const SYNC_BOOKMARK_WITHIN: Duration = Duration::from_millis(20);

/// This many queued events are worth a commit whatever the time.
pub const EAGER_EVENTS: u64 = 16_384;

/// This many events may be on their way to the journal. At the limit `submit` blocks, and a write that keeps
/// failing is given up.
pub const QUEUE_EVENTS: u64 = 1 << 17;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A repair copies the whole file, so one that did not help is not soon repeated.
const REPAIR_INTERVAL: Duration = Duration::from_secs(60);

/// In events.
const READ_AHEAD: usize = 12;

const TRANSACTION_BYTES: u64 = 1 << 20;

/// The longest that a row outlives `max_age`.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Writer {
    store: Store,
    config: JournalConfig,
    shared: Arc<Shared>,
    nudger: Nudger,
    next_commit: Instant,
    next_sweep: Instant,
    next_repair: Instant,
    sync_by: Option<Instant>,
    unsynced_bookmark: Option<String>,
    retention: RetentionClock,
}

impl Writer {
    pub fn new(store: Store, config: &JournalConfig, shared: Arc<Shared>) -> Self {
        let nudger = Nudger::resume(store.extent().horizon, store.extent().end);
        let ([next_commit, next_sweep, next_repair], retention) =
            ([Instant::now(); 3], RetentionClock::default());
        Self {
            store,
            config: config.clone(),
            shared,
            nudger,
            next_commit,
            next_sweep,
            next_repair,
            sync_by: None,
            unsynced_bookmark: None,
            retention,
        }
    }

    pub fn run(mut self) {
        loop {
            let (batches, closing) = self.await_work();
            if !batches.is_empty() {
                self.next_commit = Instant::now() + COMMIT_INTERVAL;
            }
            // Even with no events there is one commit, which saves the cursors.
            let mut rest = &batches[..];
            loop {
                let (group, later) = rest.split_at(group_len(rest));
                self.write(group);
                rest = later;
                if rest.is_empty() {
                    break;
                }
            }
            if closing {
                return self.sync();
            }
        }
    }

    fn sync(&mut self) {
        if self.sync_by.take().is_none() {
            return;
        }
        let outcome = self.store.sync();
        let state = &mut *self.shared.lock();
        match outcome {
            Ok(()) => {
                state.bookmark = self.unsynced_bookmark.take().or(state.bookmark.take());
                state.sync_error = None;
            }
            Err(error) => {
                let error = format!("{}: cannot put it on the disk: {error}", self.store.path().display());
                if state.sync_error.replace(error.clone()).is_none() {
                    tracing::error!("{error}");
                }
                self.sync_by = Some(Instant::now() + RETRY_INTERVAL);
            }
        }
    }

    fn sync_if_due(&mut self) {
        if self.sync_by.is_some_and(|due| due <= Instant::now()) {
            self.sync();
        }
    }

    /// A group with a bookmark is one transaction. Any other is cut into several of a bounded size.
    fn write(&mut self, group: &[Batch]) {
        let bookmark = group.iter().rev().find_map(|batch| batch.bookmark.as_deref());
        let limit = if bookmark.is_some() { u64::MAX } else { TRANSACTION_BYTES.min(self.max_bytes() / 8) };
        let mut events = group.iter().flat_map(|batch| &batch.events).peekable();
        loop {
            let rows = self.encode(&mut events, limit);
            self.commit(&rows, bookmark);
            self.sync_if_due();
            self.trim();
            if events.peek().is_none() {
                return;
            }
        }
    }

    fn await_work(&self) -> (Vec<Batch>, bool) {
        let mut state = self.shared.lock();
        loop {
            let now = Instant::now();
            let is_urgent =
                state.journal.events_queued >= EAGER_EVENTS || state.flushing > 0 || state.stopping;
            let commit = (!state.queue.is_empty()).then_some(if is_urgent { now } else { self.next_commit });
            let due = [commit, state.save_cursors_by, self.sync_by]
                .into_iter()
                .flatten()
                .fold(self.next_sweep, Instant::min);
            if due <= now || state.closing {
                return (std::mem::take(&mut state.queue), state.closing);
            }
            state = wait(&self.shared.work, state, Some(due - now));
        }
    }

    fn max_bytes(&self) -> u64 {
        self.config.max_mib << 20
    }

    /// Takes as many events as make one transaction.
    fn encode<'a>(&mut self, events: &mut impl Iterator<Item = &'a Event>, limit: u64) -> Vec<Row> {
        let (mut rows, mut position, mut bytes) = (Vec::new(), self.store.extent().end, 0);
        while bytes < limit {
            let Some(first) = events.next() else { break };
            let mut encoder = RowEncoder::new(position);
            for event in std::iter::once(first).chain(&mut *events) {
                // Another core wrote them, and each spans several cache lines.
                let ahead = std::ptr::from_ref(event).wrapping_add(READ_AHEAD).cast::<u8>();
                (0..size_of::<Event>()).step_by(64).for_each(|line| prefetch(ahead.wrapping_add(line)));
                encoder.push(event, self.nudger.place(event));
                if encoder.is_full() {
                    break;
                }
            }
            let row = encoder.finish(self.nudger.horizon());
            (position, bytes) = (row.end, bytes + row.data.len() as u64);
            rows.push(row);
        }
        rows
    }

    fn commit(&mut self, rows: &[Row], bookmark: Option<&str>) {
        let outcome = loop {
            let cursors: Vec<_> = {
                let mut state = self.shared.lock();
                state.save_cursors_by = None;
                state.sinks.iter().map(|sink| (sink.name, sink.cursor())).collect()
            };
            let now = SystemTime::now().into();
            let outcome = self.store.resume().and_then(|has_resumed| {
                Ok(self.repairing(|writer| writer.store.commit(rows, &cursors, bookmark, now))?
                    || has_resumed)
            });
            let outcome = outcome.map_err(|error| self.report(&mut self.shared.lock(), error));
            if outcome.is_ok() || !self.await_retry() {
                break outcome;
            }
            self.sync_if_due();
        };

        let count = rows.iter().map(|row| row.count as u64).sum::<u64>();
        let state = &mut *self.shared.lock();
        state.journal.events_queued -= count;
        match outcome {
            Ok(false) => return,
            Ok(true) => {
                // A sink that had nothing to do was not stalled.
                for sink in state.sinks.iter_mut().filter(|sink| sink.cursor() >= state.end) {
                    sink.progressed = Instant::now();
                }
                state.end = self.store.extent().end;
                state.journal.events_written += count;
                self.unsynced_bookmark = bookmark.map(str::to_owned).or(self.unsynced_bookmark.take());
                let due =
                    Instant::now() + if bookmark.is_some() { SYNC_BOOKMARK_WITHIN } else { SYNC_WITHIN };
                self.sync_by = Some(self.sync_by.map_or(due, |earlier| earlier.min(due)));
                if state.journal_error.take().is_some() {
                    tracing::info!("the journal can be written again");
                }
            }
            Err(error) if count > 0 => {
                state.journal.events_failed += count;
                state.journal_loss = error;
            }
            Err(_) => {}
        }
        self.shared.progress.notify_all();
    }

    /// Pauses after a failed write. `false` if its events can wait no longer.
    fn await_retry(&self) -> bool {
        let can_wait = |state: &State| {
            state.journal.events_queued < QUEUE_EVENTS && state.flushing == 0 && !state.stopping
        };
        let (mut state, began) = (self.shared.lock(), Instant::now());
        if !can_wait(&state) {
            return false;
        }
        state.journal.retries += 1;
        while let Some(left) = RETRY_INTERVAL.checked_sub(began.elapsed()).filter(|_| can_wait(&state)) {
            state = wait(&self.shared.work, state, Some(left));
        }
        true
    }

    /// If damage makes `attempt` fail, repairs the file and tries once more.
    fn repairing<T>(&mut self, attempt: impl Fn(&mut Self) -> rusqlite::Result<T>) -> Result<T, String> {
        let outcome = match attempt(self) {
            Err(error) if is_damage(&error) && self.next_repair <= Instant::now() => {
                let repaired = self.store.repair(&error.to_string());
                self.next_repair = Instant::now() + REPAIR_INTERVAL;
                self.shared.lock().journal.repairs = self.store.repairs;
                repaired?;
                attempt(self)
            }
            outcome => outcome,
        };
        outcome.map_err(|error| error.to_string())
    }

    /// Logs a failure when it begins, and not at each repetition.
    fn report(&self, state: &mut State, error: String) -> String {
        let error = format!("{}: {error}", self.store.path().display());
        if state.journal_error.replace(error.clone()).is_none() {
            tracing::error!("{error}");
        }
        error
    }

    /// Its error is kept apart from a commit's, which may well succeed meanwhile.
    fn trim(&mut self) {
        let is_sweep = self.next_sweep <= Instant::now();
        let outcome = self.repairing(Self::enforce_limits);
        let known = &mut self.shared.lock().retention_error;
        match outcome {
            Ok(()) if is_sweep => *known = None,
            Ok(()) => {}
            Err(error) => {
                let error = format!("{}: cannot retire old events: {error}", self.store.path().display());
                if known.replace(error.clone()).is_none() {
                    tracing::error!("{error}");
                }
            }
        }
    }

    fn enforce_limits(&mut self) -> rusqlite::Result<()> {
        let mut cutoff = Timestamp(0);
        if self.next_sweep <= Instant::now() {
            self.next_sweep = Instant::now() + SWEEP_INTERVAL.min(Duration::from(self.config.max_age) / 4);
            cutoff = self.retention.cutoff(self.config.max_age);
        }
        while self.store.lack_of_room().is_none() {
            let bytes = self.store.bytes()?;
            let spare = {
                let mut state = self.shared.lock();
                state.journal.bytes = bytes;
                awaited(&state).map(|(sink, _)| sink.cursor()).min().unwrap_or(u64::MAX)
            };
            // Freeing a little more than needed keeps a full journal from deleting at every commit.
            let slack = TRANSACTION_BYTES.min(self.max_bytes() / 16);
            let excess = if bytes > self.max_bytes() { bytes - self.max_bytes() + slack } else { 0 };
            if excess == 0 && cutoff == Timestamp(0) {
                return Ok(());
            }

            let retired = self.store.retire(excess, cutoff, spare)?;
            let mut state = self.shared.lock();
            state.start = self.store.extent().start;
            state.journal.events_retired += retired;
            if retired == 0 {
                if excess == 0 || spare == u64::MAX || state.stopping {
                    return Ok(());
                }
                // If the slowest sink has moved or stalled meanwhile, there is nothing to wait for.
                let slowest = awaited(&state).find(|(sink, _)| sink.cursor() == spare).map(|(_, left)| left);
                if slowest.is_some() {
                    drop(wait(&self.shared.progress, state, slowest));
                }
            }
        }
        Ok(())
    }
}

/// How many of the first batches are written together.
fn group_len(batches: &[Batch]) -> usize {
    let mut events = 0;
    let is_enough = |batch: &Batch| {
        events += batch.events.len() as u64;
        batch.bookmark.is_some() && events >= EAGER_EVENTS
    };
    batches.iter().position(is_enough).map_or(batches.len(), |last| last + 1)
}

/// The sinks that retention waits for, each with the time that it has left.
fn awaited(state: &State) -> impl Iterator<Item = (&SinkState, Duration)> {
    let behind = state.sinks.iter().filter(|sink| sink.cursor() < state.end);
    behind.filter_map(|sink| Some((sink, sink.time_left(state.hold?)?)))
}
