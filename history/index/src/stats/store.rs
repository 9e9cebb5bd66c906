//! Takes batches without waiting, and has a thread of its own write them.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hopscope_journal::is_damage;
use hopscope_journal::readers::open_beside_writer;
use hopscope_model::Timestamp;
use hopscope_model::ledger::StatsStoreLedger;
use hopscope_model::statistics::Batch;
use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use super::reader::StatsReader;
use super::slice::Encoded;
use super::upkeep::Upkeep;
use super::{FILE_NAME, StatsError, file};
use crate::HistoryConfig;

/// Of batches that the writer has not taken yet.
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// Of encoded batches, while the file cannot be written.
const MAX_UNWRITTEN_BYTES: u64 = 64 << 20;
/// Batches that come within this time share a commit.
const COMMIT_EVERY: Duration = Duration::from_millis(100);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// A repair copies the whole file, and a disk that keeps damaging it must not be kept busy with that.
const REPAIR_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
struct State {
    queue: Vec<Batch>,
    queued_bytes: usize,
    queued_bookmark: Option<String>,
    bookmark: Option<String>,
    ledger: StatsStoreLedger,
    error: Option<String>,
    repair: Option<String>,
    flushes_wanted: u64,
    flushes_done: u64,
    waits_for_room: bool,
    is_closing: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct StatsStore {
    shared: Arc<Shared>,
    reader: StatsReader,
    writer: Option<JoinHandle<()>>,
}

impl StatsStore {
    /// The caller must hold the directory's lock. It also opens on a full disk, and writes once there is room.
    pub fn open(data_dir: &Path, config: &HistoryConfig, is_temporary: bool) -> Result<Self, StatsError> {
        let (shared, reader) = (Arc::<Shared>::default(), StatsReader::open(&std::path::absolute(data_dir)?));
        let mut writer = Writer {
            shared: shared.clone(),
            reader: reader.clone(),
            is_temporary,
            db: None,
            unwritten: VecDeque::new(),
            upkeep: Upkeep::new(config),
            upkeep_due: Instant::now(),
            repaired: None,
        };
        if let Err(newer @ StatsError::NewerFormat(_)) = writer.write_or_repair(false) {
            return Err(newer);
        }
        let writer = std::thread::Builder::new().name("stats".into()).spawn(move || writer.run())?;
        Ok(Self { shared, reader, writer: Some(writer) })
    }

    /// From now on a full queue holds the caller up, as a replay should be, and loses nothing.
    pub fn wait_for_room(&self) {
        self.shared.state.lock().waits_for_room = true;
    }

    /// The bookmark is committed with the batches. Those that find the queue full are counted as failed.
    pub fn submit(&self, batches: Vec<Batch>, bookmark: Option<String>) {
        let (bytes, count) = (batches.iter().map(memory_of).sum::<usize>(), batches.len() as u64);
        let is_full = |state: &State| state.queued_bytes > 0 && state.queued_bytes + bytes > MAX_QUEUED_BYTES;
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while(&mut state, |state| state.waits_for_room && is_full(state));
        state.ledger.batches_received += count;
        state.queued_bookmark = bookmark.or(state.queued_bookmark.take());
        if is_full(&state) {
            state.ledger.batches_failed += count;
        } else {
            state.ledger.batches_waiting += count;
            state.queued_bytes += bytes;
            state.queue.extend(batches);
        }
    }

    /// The last one whose batches are on the disk, or given up. It may be of an earlier run.
    pub fn bookmark(&self) -> Option<String> {
        self.shared.state.lock().bookmark.clone()
    }

    /// Waits until all that was submitted can be read. It fails if any batch since the start cannot.
    pub fn flush(&self) -> Result<(), StatsError> {
        let mut state = self.shared.state.lock();
        state.flushes_wanted += 1;
        let wanted = state.flushes_wanted;
        self.shared.changed.notify_all();
        self.shared.changed.wait_while(&mut state, |state| state.flushes_done < wanted);
        let stuck = if state.error.is_some() { state.ledger.batches_waiting } else { 0 };
        let reason = state.error.clone().unwrap_or_else(|| "too many were waiting".into());
        match state.ledger.batches_failed + stuck {
            0 => Ok(()),
            count => Err(StatsError::Unwritten { count, reason }),
        }
    }

    pub fn reader(&self) -> StatsReader {
        self.reader.clone()
    }

    pub fn ledger(&self) -> StatsStoreLedger {
        let slices_damaged = self.reader.0.damaged.lock().len() as u64;
        StatsStoreLedger { slices_damaged, ..self.shared.state.lock().ledger.clone() }
    }

    pub fn warnings(&self) -> Vec<String> {
        let (damaged, state) = (self.ledger().slices_damaged, self.shared.state.lock());
        let failing = state.error.as_ref().filter(|_| state.ledger.batches_waiting > 0);
        let failing = failing.map(|error| format!("statistics are not being stored: {error}"));
        let damage = (damaged > 0)
            .then(|| format!("{damaged} intervals in {FILE_NAME} are damaged; the rest is still read"));
        failing.into_iter().chain(state.repair.clone().or(damage)).collect()
    }
}

impl Drop for StatsStore {
    fn drop(&mut self) {
        self.shared.state.lock().is_closing = true;
        self.shared.changed.notify_all();
        self.writer.take().map(JoinHandle::join);
    }
}

pub fn memory_of(batch: &Batch) -> usize {
    let queues = batch.queues.values().flat_map(|stats| [&stats.hop_latency, &stats.depth]);
    let histograms = queues.chain(batch.pairs.values().map(|stats| &stats.path_latency));
    histograms.fold(size_of::<Batch>(), |bytes, histogram| bytes + 128 + 24 * histogram.iter().size_hint().0)
}

/// Batches that were taken from the queue together, with the bookmark that covers them.
struct Group {
    slices: Vec<Encoded>,
    bookmark: Option<String>,
}

impl Group {
    fn new(batches: Vec<Batch>, bookmark: Option<String>) -> Self {
        let mut intervals = BTreeMap::<_, (Batch, u64)>::new();
        for batch in batches {
            match intervals.get_mut(&batch.start) {
                Some((sum, count)) => {
                    sum.merge(&batch);
                    *count += 1;
                }
                None => _ = intervals.insert(batch.start, (batch, 1)),
            }
        }
        Self {
            slices: intervals.into_values().map(|(sum, count)| Encoded::of_batch(sum, count)).collect(),
            bookmark,
        }
    }

    /// Moves its batches out of those that wait, and gives their number.
    fn settle(self, state: &mut State) -> u64 {
        let batches = self.slices.iter().map(|it| it.slice.batches).sum();
        state.bookmark = self.bookmark.or(state.bookmark.take());
        state.ledger.batches_waiting -= batches;
        batches
    }
}

struct Writer {
    shared: Arc<Shared>,
    reader: StatsReader,
    is_temporary: bool,
    db: Option<Connection>,
    unwritten: VecDeque<Group>,
    upkeep: Upkeep,
    upkeep_due: Instant,
    repaired: Option<Instant>,
}

impl Writer {
    fn run(mut self) {
        let (shared, mut is_closing) = (self.shared.clone(), false);
        while !is_closing {
            let mut state = shared.state.lock();
            let is_behind = state.error.is_none() && self.upkeep_due <= Instant::now();
            if !is_behind && !state.is_closing && state.flushes_done == state.flushes_wanted {
                shared.changed.wait_for(&mut state, COMMIT_EVERY);
            }
            let (batches, bookmark) = (std::mem::take(&mut state.queue), state.queued_bookmark.take());
            let (flushes, is_flushing) = (state.flushes_wanted, state.flushes_done < state.flushes_wanted);
            (state.queued_bytes, is_closing) = (0, state.is_closing);
            // A replay must not outrun the roll-ups and the limits.
            let is_thorough = state.waits_for_room && (is_flushing || !batches.is_empty());
            drop(state);
            shared.changed.notify_all();

            if !batches.is_empty() || bookmark.is_some() {
                self.unwritten.push_back(Group::new(batches, bookmark));
            }
            let error = self.write_or_repair(is_thorough).err().map(|error| error.to_string());
            self.give_up_past(if is_closing { 0 } else { MAX_UNWRITTEN_BYTES });
            let mut state = shared.state.lock();
            if let Some(error) = error.as_ref().filter(|_| state.error.is_none()) {
                tracing::error!("{error}");
            }
            (state.error, state.flushes_done) = (error, flushes);
            shared.changed.notify_all();
        }
        self.reader.0.readers.close_idle();
    }

    fn give_up_past(&mut self, most: u64) {
        let bytes_of = |group: &Group| group.slices.iter().map(|it| it.slice.bytes).sum::<u64>() + 1024;
        let mut bytes: u64 = self.unwritten.iter().map(bytes_of).sum();
        while let Some(oldest) = self.unwritten.pop_front_if(|_| bytes > most) {
            bytes -= bytes_of(&oldest);
            let state = &mut *self.shared.state.lock();
            state.ledger.batches_failed += oldest.settle(state);
        }
    }

    fn write_or_repair(&mut self, is_thorough: bool) -> Result<(), StatsError> {
        let outcome = self.write(is_thorough);
        let is_damaged = matches!(&outcome, Err(StatsError::Sqlite(error)) if is_damage(error));
        if self.repaired.is_some_and(|last| last.elapsed() < REPAIR_EVERY) {
            return outcome;
        }
        let reader = self.reader.0.clone();
        if !(reader.needs_repair.swap(false, Ordering::Relaxed) || is_damaged) {
            return outcome;
        }
        let (path, exclusive, mut lost) =
            (reader.readers.path(), reader.readers.lock_exclusive(), Default::default());
        (self.db, self.repaired) = (None, Some(Instant::now()));
        let saved =
            file::repair(path, &mut lost).map_err(|error| std::io::Error::other(error.to_string()))?;
        drop(exclusive);
        let text = format!(
            "{FILE_NAME} was damaged; {saved} intervals were copied to a new file, and the old one is {}.damaged",
            path.display()
        );
        tracing::error!("{text}");
        reader.damaged.lock().extend(lost);
        let mut state = self.shared.state.lock();
        (state.repair, state.ledger.repairs) = (Some(text), state.ledger.repairs + 1);
        drop(state);
        self.write(is_thorough)
    }

    /// With `is_thorough` it leaves no upkeep for later.
    fn write(&mut self, is_thorough: bool) -> Result<(), StatsError> {
        let reader = &self.reader.0;
        let db = match &mut self.db {
            Some(db) => db,
            none => {
                let mut opener = reader.readers.lock_exclusive();
                let (db, bookmark) = file::connect(reader.readers.path(), self.is_temporary)?;
                *opener = open_beside_writer;
                let mut state = self.shared.state.lock();
                state.bookmark = state.bookmark.take().or(bookmark);
                none.insert(db)
            }
        };
        while let Some(group) = self.unwritten.front_mut() {
            let (transaction, now) = (db.transaction()?, Timestamp::now());
            group.slices.iter_mut().try_for_each(|slice| slice.add(&transaction, now))?;
            group
                .bookmark
                .iter()
                .try_for_each(|text| file::save_state(&transaction, file::BOOKMARK, text))?;
            transaction.commit()?;
            let state = &mut *self.shared.state.lock();
            state.ledger.batches_written += self.unwritten.pop_front().map_or(0, |group| group.settle(state));
        }
        while is_thorough || self.upkeep_due <= Instant::now() {
            self.upkeep_due = Instant::now() + UPKEEP_EVERY;
            let outcome = self.upkeep.run(db, Timestamp::now())?;
            reader.readers.bound_log(db, COMMIT_EVERY);
            reader.damaged.lock().extend(&outcome.lost);
            let ledger = &mut self.shared.state.lock().ledger;
            (ledger.slices_retired, ledger.bytes) = (ledger.slices_retired + outcome.retired, outcome.bytes);
            if outcome.has_more() {
                self.upkeep_due = Instant::now();
            }
            if !(is_thorough && outcome.has_more()) {
                break;
            }
        }
        Ok(())
    }
}
