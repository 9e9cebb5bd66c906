//! The thread that writes the journal and enforces its limits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_model::{Event, RetentionClock, Timestamp, prefetch};

use crate::JournalConfig;
use crate::damage::is_damage;
use crate::encode::RowEncoder;
use crate::row::Row;
use crate::state::{Append, Shared, State};
use crate::store::Store;
use crate::tables::INDEX_CURSOR;
use crate::time_offset::OffsetAllocator;

/// The least time between commits. An event after a quiet period is written at once.
const COMMIT_INTERVAL: Duration = Duration::from_millis(20);

/// The longest that committed events wait to be put on the disk, which is what a power cut can take.
const SYNC_WITHIN: Duration = Duration::from_millis(500);

/// The same for a bookmark, since reporters and the translator keep essential reports until then.
const SYNC_BOOKMARK_WITHIN: Duration = Duration::from_millis(20);

/// This many queued events are worth a commit whatever the time.
pub const EAGER_EVENTS: u64 = 16_384;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A repair copies the whole file, so one that did not help is not soon repeated.
const REPAIR_INTERVAL: Duration = Duration::from_secs(60);

/// In events.
const READ_AHEAD: usize = 12;

const TRANSACTION_BYTES: u64 = 1 << 20;

/// The longest that a row outlives `max_age`.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// How far the journal outgrows `max_mib` for the sake of events that are not yet indexed.
const ROOM_FOR_INDEX: u64 = 64 << 20;

pub struct Writer {
    store: Store,
    config: JournalConfig,
    shared: Arc<Shared>,
    offsets: OffsetAllocator,
    next_commit: Instant,
    next_sweep: Instant,
    next_repair: Instant,
    sync_by: Option<Instant>,
    unsynced_bookmark: Option<String>,
    retention: RetentionClock,
    /// The size past which events go though they are not yet indexed.
    ceiling: u64,
}

impl Writer {
    pub fn new(store: Store, config: &JournalConfig, shared: Arc<Shared>) -> Self {
        Self {
            offsets: OffsetAllocator::resume(store.extent.watermark, store.extent.end),
            ceiling: (config.max_mib << 20).max(store.bytes().unwrap_or(0)) + ROOM_FOR_INDEX,
            store,
            config: config.clone(),
            shared,
            next_commit: Instant::now(),
            next_sweep: Instant::now(),
            next_repair: Instant::now(),
            sync_by: None,
            unsynced_bookmark: None,
            retention: RetentionClock::default(),
        }
    }

    pub fn run(mut self) {
        loop {
            let (mut appends, closing) = self.await_work();
            if !appends.is_empty() {
                self.next_commit = Instant::now() + COMMIT_INTERVAL;
            }
            // Even with no events there is one commit, which saves the cursors.
            loop {
                let len = group_len(&appends);
                self.write(&appends[..len]);
                // Freed at once, since the queue has already let in as many more.
                appends.drain(..len);
                if appends.is_empty() {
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
                self.report(&mut state.sync_error, format!("cannot put it on the disk: {error}"));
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
    fn write(&mut self, group: &[Append]) {
        let bookmark = group.iter().rev().find_map(|append| append.bookmark.as_deref());
        let limit = if bookmark.is_some() { u64::MAX } else { TRANSACTION_BYTES.min(self.max_bytes() / 8) };
        let mut events = group.iter().flat_map(|append| &append.events).peekable();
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

    fn await_work(&self) -> (Vec<Append>, bool) {
        let mut state = self.shared.lock();
        loop {
            let now = Instant::now();
            let is_urgent =
                state.ledger.events_queued >= EAGER_EVENTS || state.flushing > 0 || state.is_closing;
            let commit = (!state.queue.is_empty()).then_some(if is_urgent { now } else { self.next_commit });
            let due = [commit, state.save_cursors_by, self.sync_by]
                .into_iter()
                .flatten()
                .fold(self.next_sweep, Instant::min);
            if due <= now || state.is_closing {
                return (std::mem::take(&mut state.queue), state.is_closing);
            }
            self.shared.work.wait_until(&mut state, due);
        }
    }

    fn max_bytes(&self) -> u64 {
        self.config.max_mib << 20
    }

    /// Takes as many events as make one transaction.
    fn encode<'a>(&mut self, events: &mut impl Iterator<Item = &'a Event>, limit: u64) -> Vec<Row> {
        let (mut rows, mut position, mut bytes) = (Vec::new(), self.store.extent.end, 0);
        while bytes < limit {
            let Some(first) = events.next() else { break };
            let mut encoder = RowEncoder::new(position);
            for event in std::iter::once(first).chain(&mut *events) {
                // Another core wrote them, and each spans several cache lines.
                let ahead = std::ptr::from_ref(event).wrapping_add(READ_AHEAD).cast::<u8>();
                (0..size_of::<Event>()).step_by(64).for_each(|line| prefetch(ahead.wrapping_add(line)));
                encoder.push(event, self.offsets.allocate(event));
                if encoder.is_full() {
                    break;
                }
            }
            let row = encoder.finish(self.offsets.watermark());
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
                let sinks = state.cursors.iter().map(|cursor| (cursor.name, cursor.position()));
                sinks
                    .chain(state.unindexed.filter(|_| !rows.is_empty()).map(|at| (INDEX_CURSOR, at)))
                    .collect()
            };
            let now = Timestamp::now();
            let outcome = self.store.resume().and_then(|has_resumed| {
                Ok(self.repairing(|writer| writer.store.commit(rows, &cursors, bookmark, now))?
                    || has_resumed)
            });
            let outcome = outcome.map_err(|error| self.report(&mut self.shared.lock().write_error, error));
            if outcome.is_ok() || !self.await_retry(bookmark.is_some()) {
                break outcome;
            }
            self.sync_if_due();
        };

        let count = rows.iter().map(|row| row.count as u64).sum::<u64>();
        let state = &mut *self.shared.lock();
        state.ledger.events_queued -= count;
        match outcome {
            Ok(false) => return,
            Ok(true) => {
                // A consumer that had nothing to do was not stalled.
                for cursor in state.cursors.iter_mut().filter(|cursor| cursor.position() >= state.end) {
                    cursor.progressed = Instant::now();
                }
                state.end = self.store.extent.end;
                state.ledger.events_written += count;
                self.unsynced_bookmark = bookmark.map(str::to_owned).or(self.unsynced_bookmark.take());
                let due =
                    Instant::now() + if bookmark.is_some() { SYNC_BOOKMARK_WITHIN } else { SYNC_WITHIN };
                self.sync_by = Some(self.sync_by.map_or(due, |earlier| earlier.min(due)));
                if state.write_error.take().is_some() {
                    tracing::info!("the journal can be written again");
                }
            }
            Err(error) if count > 0 => {
                state.ledger.events_failed += count;
                state.loss_reason = error;
            }
            Err(_) => {}
        }
        self.shared.progress.notify_all();
    }

    /// Pauses after a failed write. `false` if its events can wait no longer.
    fn await_retry(&self, has_bookmark: bool) -> bool {
        let can_wait = |state: &State| {
            state.ledger.events_queued < state.queue_limit(has_bookmark)
                && state.flushing == 0
                && !state.is_closing
        };
        let mut state = self.shared.lock();
        if !can_wait(&state) {
            return false;
        }
        state.ledger.retries += 1;
        // The failure may have raised the limit for an `append` that waits.
        self.shared.progress.notify_all();
        self.shared.work.wait_while_for(&mut state, |state| can_wait(state), RETRY_INTERVAL);
        true
    }

    /// If damage makes `attempt` fail, repairs the file and tries once more.
    fn repairing<T>(&mut self, attempt: impl Fn(&mut Self) -> rusqlite::Result<T>) -> Result<T, String> {
        let outcome = match attempt(self) {
            Err(error) if is_damage(&error) && self.next_repair <= Instant::now() => {
                let repaired = self.store.repair(&error.to_string());
                self.next_repair = Instant::now() + REPAIR_INTERVAL;
                self.shared.lock().ledger.repairs = self.store.repairs;
                repaired?;
                attempt(self)
            }
            outcome => outcome,
        };
        outcome.map_err(|error| error.to_string())
    }

    /// Logs a failure when it begins, and not at each repetition.
    fn report(&self, known: &mut Option<String>, error: String) -> String {
        let error = format!("{}: {error}", self.store.path.display());
        if known.replace(error.clone()).is_none() {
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
            Err(error) => drop(self.report(known, format!("cannot retire old events: {error}"))),
        }
    }

    fn enforce_limits(&mut self) -> rusqlite::Result<()> {
        let mut cutoff = Timestamp(0);
        if self.next_sweep <= Instant::now() {
            self.next_sweep = Instant::now() + SWEEP_INTERVAL.min(Duration::from(self.config.max_age) / 4);
            cutoff = self.retention.cutoff(self.config.max_age);
        }
        while self.store.disk_full().is_none() {
            let bytes = self.store.bytes()?;
            let (keep_from, unindexed, may_wait) = {
                let mut state = self.shared.lock();
                state.ledger.bytes = bytes;
                let keep_from = awaited(&state).map(|(position, _)| position).min().unwrap_or(u64::MAX);
                (keep_from, state.unindexed.unwrap_or(u64::MAX), state.hold.is_some())
            };
            // Freeing a little more than needed keeps a full journal from deleting at every commit.
            let slack = TRANSACTION_BYTES.min(self.max_bytes() / 16);
            let excess = if bytes > self.max_bytes() { bytes - self.max_bytes() + slack } else { 0 };
            if excess == 0 && cutoff == Timestamp(0) {
                return Ok(());
            }

            let mut retired = self.store.retire(excess, cutoff, keep_from.min(unindexed))?;
            if retired == 0 && bytes > self.ceiling && !may_wait {
                retired = self.store.retire(bytes - self.ceiling + slack, Timestamp(0), keep_from)?;
            }
            let mut state = self.shared.lock();
            state.start = self.store.extent.start;
            state.ledger.events_retired += retired;
            if retired == 0 {
                let is_for_index = unindexed < keep_from;
                let must_wait =
                    if is_for_index { may_wait && bytes > self.ceiling } else { keep_from < u64::MAX };
                if excess == 0 || !must_wait || state.is_closing {
                    return Ok(());
                }
                if is_for_index {
                    self.shared
                        .progress
                        .wait_while(&mut state, |it| it.unindexed == Some(unindexed) && !it.is_closing);
                    continue;
                }
                // If the slowest cursor has moved or stalled meanwhile, there is nothing to wait for.
                let slowest = awaited(&state).find(|(position, _)| *position == keep_from);
                if let Some((_, left)) = slowest {
                    self.shared.progress.wait_for(&mut state, left);
                }
            }
        }
        Ok(())
    }
}

/// How many of the first appends are written together.
fn group_len(appends: &[Append]) -> usize {
    let mut events = 0;
    let is_enough = |append: &Append| {
        events += append.events.len() as u64;
        append.bookmark.is_some() && events >= EAGER_EVENTS
    };
    appends.iter().position(is_enough).map_or(appends.len(), |last| last + 1)
}

/// The positions of the cursors that retention waits for, each with the time that it has left.
fn awaited(state: &State) -> impl Iterator<Item = (u64, Duration)> {
    let behind = state.hold.into_iter().flat_map(|timeout| state.cursors_before(state.end, timeout));
    behind.filter_map(|(position, left)| Some((position, left?)))
}
