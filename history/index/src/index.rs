//! The handle of a running index, and the thread that keeps it up with the journal.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hopscope_explain::Builder;
use hopscope_journal::Journal;
use hopscope_journal::readers::{open_beside_writer, open_untouched};
use hopscope_model::Timestamp;
use hopscope_model::ledger::{Gap, IndexLedger};
use hopscope_model::statistics::Batch;

use crate::indexer::{Counts, Failure, Indexer, RetentionClocks, Setup};
use crate::kind::Kind;
use crate::shared::{Periods, Shared, State};
use crate::stats::memory_of;
use crate::tables::{self, FILE_NAME};
use crate::{HistoryConfig, IndexError, IndexReader};

/// Between two looks at the journal, unless a query asks for one.
const REST: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A rebuild that did not help is not soon repeated.
const REBUILD_INTERVAL: Duration = Duration::from_secs(60);
/// For the journal to write what is queued, which usually takes 20 ms.
const WAIT_FOR_JOURNAL: Duration = Duration::from_secs(2);
/// For the reads under way, each of a few rows.
const WAIT_FOR_READERS: Duration = Duration::from_secs(1);
/// What a stop cannot index in this time waits for the next start.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_AMENDMENTS: usize = 256;
/// Of the statistics that they hold.
const MAX_AMENDMENT_BYTES: usize = 256 << 20;

pub struct IndexSettings<'a> {
    pub config: &'a HistoryConfig,
    pub periods: Periods,
    /// The events follow the wall clock, so an incident is over when no more come.
    pub is_live: bool,
    pub is_temporary: bool,
}

/// Dropping it indexes what it can of the journal's last events.
pub struct Index {
    shared: Arc<Shared>,
    journal: Arc<Journal>,
    is_live: bool,
    worker: Option<JoinHandle<()>>,
}

impl Index {
    /// Before anything is added to the journal, which holds the folder's lock. It needs no room on the disk.
    pub fn start(
        folder: &Path,
        journal: &Arc<Journal>,
        settings: IndexSettings<'_>,
    ) -> Result<Self, IndexError> {
        let IndexSettings { config, periods, is_live, is_temporary } = settings;
        let path = std::path::absolute(folder.join(FILE_NAME))
            .map_err(|error| IndexError::unusable(folder, error))?;
        let setup = Setup::new(path.clone(), folder, journal.reader(), config, is_temporary);
        let shared = Arc::new(Shared::new(path.clone(), tables::open_empty, config, periods));
        let mut worker = Worker {
            journal_end: Some(journal.end()),
            setup,
            shared: shared.clone(),
            journal: journal.clone(),
            indexer: None,
            clocks: RetentionClocks::default(),
            is_live,
            next_rebuild: Instant::now(),
        };
        match worker.open() {
            Err(failure @ Failure::Newer(_)) => return Err(failure.at(path)),
            Err(failure) => worker.fail(failure),
            Ok(indexer) => worker.indexer = Some(indexer),
        }
        let worker = thread::Builder::new().name("index".into()).spawn(|| worker.run());
        let worker = Some(worker.map_err(|error| IndexError::unusable(path, error))?);
        Ok(Self { shared, journal: journal.clone(), is_live, worker })
    }

    pub fn reader(&self) -> IndexReader {
        IndexReader::new(self.shared.clone())
    }

    /// The gaps that the process has on record. The index keeps them for longer.
    pub fn record_gaps(&self, gaps: Vec<Gap>) {
        self.shared.lock().gaps = gaps;
    }

    pub fn expect(&self, periods: Periods) {
        self.shared.lock().periods = periods;
    }

    /// Has statistics searched for incidents.
    pub fn judge(&self, batches: Vec<Batch>) {
        let bytes = batches.iter().map(memory_of).sum();
        self.amend(bytes, move |builder| batches.iter().for_each(|batch| builder.observe_statistics(batch)));
    }

    /// For incidents that the journal's events do not show. `amendment` holds `bytes` of memory. If too many others
    /// have yet to be applied, a replay waits. Live intake must not, and goes without.
    pub fn amend(&self, bytes: usize, amendment: impl FnOnce(&mut Builder) + Send + 'static) {
        let is_full = |state: &State| {
            state.amendments.len() >= MAX_AMENDMENTS
                || (!state.amendments.is_empty() && state.amendment_bytes + bytes > MAX_AMENDMENT_BYTES)
        };
        let mut state = self.shared.lock();
        if state.amendments.len() >= MAX_AMENDMENTS / 2
            || state.amendment_bytes + bytes >= MAX_AMENDMENT_BYTES / 2
        {
            state.tickets += 1;
            self.shared.asked.notify_one();
        }
        self.shared.answered.wait_while(&mut state, |it| is_full(it) && !it.is_failing && !self.is_live);
        if is_full(&state) {
            state.ledger.statistics_unjudged += 1;
        } else {
            state.amendment_bytes += bytes;
            state.amendments.push(Box::new(amendment));
        }
    }

    /// Waits until every event in the journal is indexed.
    pub fn catch_up(&self) {
        self.shared.await_current(Duration::MAX);
    }

    /// At the end of a capture: waits until every event is indexed, and shows the incidents as over.
    pub fn finish(&self) -> Result<(), IndexError> {
        let path = self.shared.readers.path();
        self.journal.flush().map_err(|error| IndexError::unusable(path, error))?;
        self.shared.lock().has_input_ended = true;
        self.shared.await_current(Duration::MAX);
        let state = self.shared.lock();
        let missed = state.ledger.events_missed;
        let problem = state.error.clone().or((missed > 0).then(|| format!("it missed {missed} events")));
        problem.map_or(Ok(()), |problem| Err(IndexError::unusable(path, problem)))
    }

    /// Counts since the start.
    pub fn ledger(&self) -> IndexLedger {
        let (end, state) = (self.journal.end(), self.shared.lock());
        IndexLedger { events_pending: end.saturating_sub(state.position), ..state.ledger.clone() }
    }

    /// Why it is failing now, and what was found damaged since the start.
    pub fn warnings(&self) -> Vec<String> {
        self.failure().into_iter().chain(self.shared.lock().rebuilt.clone()).collect()
    }

    pub fn failure(&self) -> Option<String> {
        self.shared.lock().error.as_ref().map(|error| format!("the index is failing: {error}"))
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        self.shared.lock().stop_by = Some(Instant::now() + STOP_TIMEOUT);
        self.shared.asked.notify_one();
        if self.worker.take().is_some_and(|worker| worker.join().is_err()) {
            tracing::error!("the index thread panicked");
        }
    }
}

struct Worker {
    setup: Setup,
    shared: Arc<Shared>,
    journal: Arc<Journal>,
    /// As at the start, until the index has been opened once.
    journal_end: Option<u64>,
    indexer: Option<Indexer>,
    clocks: RetentionClocks,
    is_live: bool,
    next_rebuild: Instant,
}

impl Worker {
    fn run(mut self) {
        loop {
            let stop_by = self.shared.lock().stop_by;
            let pause = self.step().unwrap_or_else(|failure| {
                self.fail(failure);
                Some(RETRY_INTERVAL)
            });
            if stop_by.is_some_and(|limit| pause.is_some() || limit <= Instant::now()) {
                *self.shared.readers.lock_exclusive() = open_untouched;
                self.shared.lock().is_failing = true;
                self.shared.answered.notify_all();
                return;
            }
            if let Some(pause) = pause {
                // However many queries ask, most of the time is not spent on commits.
                thread::sleep(pause.min(REST * 10));
                let mut state = self.shared.lock();
                self.shared.asked.wait_while_for(
                    &mut state,
                    |it| it.served == it.tickets && it.stop_by.is_none(),
                    REST,
                );
            }
        }
    }

    fn open(&mut self) -> Result<Indexer, Failure> {
        let is_lost = !self.setup.path.exists() && self.setup.indexed_since.is_some();
        let indexer = Indexer::open(&self.setup, self.journal_end.unwrap_or(self.journal.end()))?;
        *self.shared.readers.lock_exclusive() = open_beside_writer;
        self.journal_end = None;
        self.setup.indexed_since.get_or_insert_with(Timestamp::now);
        self.journal.keep_from(Some(indexer.progress.position));
        let state = &mut *self.shared.lock();
        (state.position, state.backlog) =
            (indexer.progress.position, self.journal.end().saturating_sub(indexer.progress.position));
        if is_lost {
            let cause = state.damage.take().unwrap_or("it was removed".into());
            let text = format!(
                "the index was damaged ({cause}), and is rebuilt from the journal; the gaps say what it lacks"
            );
            tracing::error!("{text}");
            (state.rebuilt, state.ledger.rebuilds) = (Some(text), state.ledger.rebuilds + 1);
        }
        Ok(indexer)
    }

    /// Makes one transaction. Returns how long to pause, if it has reached the journal's end.
    fn step(&mut self) -> Result<Option<Duration>, Failure> {
        let damage = self.shared.lock().damage.clone();
        if let Some(cause) = damage.as_ref().filter(|_| self.next_rebuild > Instant::now()) {
            return Err(Failure::Damage(cause.clone()));
        } else if damage.is_some() {
            let mut opener = self.shared.readers.lock_exclusive();
            (*opener, self.indexer) = (tables::open_empty, None);
            self.setup.set_aside().map_err(Failure::other)?;
            self.setup.indexed_since.get_or_insert_default();
        }
        let mut indexer = self.indexer.take().map_or_else(|| self.open(), Ok)?;
        if damage.is_some() {
            self.next_rebuild = Instant::now() + REBUILD_INTERVAL;
        }

        let state = self.shared.lock();
        let (ticket, periods, gaps) = (state.tickets, state.periods, state.gaps.clone());
        let (is_awaited, has_input_ended) =
            (ticket > state.served || state.stop_by.is_some(), state.has_input_ended);
        let now = Timestamp::now();
        drop(state);
        let end = if is_awaited { self.journal.await_written(WAIT_FOR_JOURNAL) } else { self.journal.end() };
        // Only now, so that none is applied after the events that followed it.
        let amendments = self.shared.lock().take_amendments();
        let amended = amendments.len() as u64;
        amendments.into_iter().for_each(|amend| amend(&mut indexer.builder));
        let now = if has_input_ended { Some(Timestamp::NEVER) } else { self.is_live.then_some(now) };
        let mut counts = Counts::default();
        loop {
            let more = indexer.advance((end, now), periods.lifetime(), &gaps, Some(&mut self.clocks));
            // A failure takes the builder with it, and unlike events the amendments cannot be read again.
            let more = more.inspect_err(|_| self.shared.lock().ledger.statistics_unjudged += amended)?;
            counts = Counts { indexed: counts.indexed + more.indexed, missed: counts.missed + more.missed };
            // A replay's statistics would otherwise run further ahead of its events than the builder can hold.
            if self.is_live || amended == 0 || indexer.progress.position >= end {
                break;
            }
        }
        let position = indexer.progress.position;
        self.journal.keep_from(Some(position));
        self.shared.readers.bound_log(&indexer.db, WAIT_FOR_READERS);
        let bytes = Kind::ALL.into_iter().map(|kind| Ok(tables::account(&indexer.db, kind)?.0));
        let bytes = bytes.sum::<rusqlite::Result<_>>()?;

        let state = &mut *self.shared.lock();
        state.ledger.events_indexed += counts.indexed;
        state.ledger.events_missed += counts.missed;
        state.ledger.places_unjudged += indexer.builder.take_unjudged();
        state.ledger.incidents_closed_early += indexer.builder.take_closed_early();
        (state.position, state.backlog, state.ledger.bytes) = (position, end.saturating_sub(position), bytes);
        (state.is_failing, state.error) = (false, None);
        state.serve(ticket, end);
        self.shared.answered.notify_all();
        let indexer = self.indexer.insert(indexer);
        Ok((position >= end).then_some(3 * indexer.commit_time))
    }

    fn fail(&mut self, failure: Failure) {
        self.indexer = None;
        if let Failure::Damage(cause) = &failure {
            self.shared.lock().damage.get_or_insert(cause.clone());
            if self.next_rebuild <= Instant::now() {
                return;
            }
        }
        // An index that cannot be written must not make the journal outgrow its limits.
        self.journal.keep_from(None);
        // On a full disk, what is there can still be read.
        if self.journal_end.is_some() && tables::is_current(&self.setup.path) {
            *self.shared.readers.lock_exclusive() = open_untouched;
        }
        // A disk that fails both is for the journal to report.
        let error =
            self.journal.error().is_none().then(|| format!("{}: {failure}", self.setup.path.display()));
        let state = &mut *self.shared.lock();
        if let (None, Some(error)) = (&state.error, &error) {
            tracing::error!("{error}");
        }
        (state.is_failing, state.error) = (true, error);
        self.shared.answered.notify_all();
    }
}
