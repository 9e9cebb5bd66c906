//! A sink's view of the journal: it takes parcels of events, and settles each once the server has answered.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::journal::Entry;
use crate::set_aside::{Refusals, RefusedBatch};
use crate::state::{Shared, lock, wait};
use crate::{ExportError, JournalReader};

/// With no commit to carry them, cursors are saved after this long. A crash repeats what came after.
const CURSOR_DELAY: Duration = Duration::from_secs(1);

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// How a sink wants its events.
pub struct Appetite {
    /// A parcel is whole rows, and is closed once it has this many events.
    pub parcel: usize,
    /// The least time between parcels that are not full.
    pub linger: Duration,
}

pub struct Parcel {
    pub positions: Range<u64>,
    pub rows: Vec<Vec<Entry>>,
}

impl Parcel {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.rows.iter().flatten()
    }

    pub fn count(&self) -> u64 {
        self.rows.iter().map(|row| row.len() as u64).sum()
    }
}

/// The exporters are stopping.
pub struct Stopped;

pub struct Feed {
    shared: Arc<Shared>,
    sink: usize,
    reader: JournalReader,
    appetite: Appetite,
    /// When the next short parcel may go. Held while taking, so that a sink's threads take turns.
    turn: Mutex<Instant>,
}

impl Feed {
    pub fn new(shared: &Arc<Shared>, sink: usize, reader: &JournalReader, appetite: Appetite) -> Arc<Self> {
        let turn = Mutex::new(Instant::now());
        Arc::new(Self { shared: shared.clone(), sink, reader: reader.clone(), appetite, turn })
    }

    /// Starts a thread that a stop waits for, within its grace.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) -> Result<(), Stopped> + Send + 'static,
    ) -> Result<(), ExportError> {
        let feed = self.clone();
        // Counted under the lock, so the thread cannot count itself out first.
        let mut state = self.shared.lock();
        let run = move || {
            let (Ok(()) | Err(Stopped)) = work(&feed);
            feed.shared.announce(|state| state.sink_threads -= 1);
        };
        thread::Builder::new().name(name.into()).spawn(run).map_err(ExportError::Thread)?;
        state.sink_threads += 1;
        Ok(())
    }

    /// Waits for the next parcel.
    pub fn take(&self) -> Result<Parcel, Stopped> {
        let mut turn = lock(&self.turn);
        loop {
            let position = self.await_events(*turn)?;
            let read = || self.reader.rows_from(position, self.appetite.parcel);
            let found =
                self.persist(|| read().map_err(|error| format!("cannot read the journal: {error}")))?;
            *turn = Instant::now() + self.appetite.linger;
            let rows = found.rows.into_iter().map(|(first, mut entries)| {
                entries.drain(..entries.len().min(position.saturating_sub(first) as usize));
                entries
            });
            let parcel = Parcel { positions: position..found.next, rows: rows.collect() };

            let count = parcel.count();
            let mut state = self.shared.lock();
            let sink = &mut state.sinks[self.sink];
            sink.taken = found.next;
            sink.counts.events_missed += (found.next - position).saturating_sub(count);
            if count > 0 {
                sink.unsettled.insert(position, count);
                return Ok(parcel);
            }
            sink.progressed = Instant::now();
            *turn = sink.progressed;
            self.shared.progress.notify_all();
        }
    }

    fn await_events(&self, turn: Instant) -> Result<u64, Stopped> {
        let mut state = self.shared.lock();
        while !state.stopping {
            let (sink, now) = (&state.sinks[self.sink], Instant::now());
            let unread = state.end.saturating_sub(sink.taken);
            if unread > 0 && (turn <= now || unread >= self.appetite.parcel as u64 || state.flushing > 0) {
                return Ok(sink.taken);
            }
            state = wait(&self.shared.progress, state, (unread > 0).then(|| turn - now));
        }
        Err(Stopped)
    }

    /// The server has stored the parcel, except for `refusals`. For InfluxDB they are places in `points`, which has
    /// a line for each event and then others.
    pub fn settle(&self, parcel: &Parcel, refusals: &Refusals, points: &str) -> Result<(), Stopped> {
        // Before the cursor passes them, so that neither a crash nor a full disk can leave them nowhere.
        if let Some(reason) = refusals.values().next() {
            let batch = self.refused_batch(parcel, refusals, points, reason);
            self.persist(|| self.shared.keep_refused(batch.clone()))?;
        }
        let mut state = self.shared.lock();
        if state.save_cursors_by.is_none() {
            state.save_cursors_by = Some(Instant::now() + CURSOR_DELAY);
            self.shared.work.notify_one();
        }
        let sink = &mut state.sinks[self.sink];
        let count = sink.unsettled.remove(&parcel.positions.start).unwrap_or(0);
        let lost = refusals.range(..count as usize).count() as u64;
        sink.counts.events_delivered += count - lost;
        sink.counts.events_refused += lost;
        sink.progressed = Instant::now();
        let (name, recovered) = (sink.name, sink.error.take().is_some());
        if let Some(reason) = refusals.values().next().filter(|_| lost > 0) {
            sink.refusal.clone_from(reason);
        }
        drop(state);
        self.shared.progress.notify_all();
        if recovered {
            tracing::info!("{name} takes events again");
        }
        Ok(())
    }

    fn refused_batch(
        &self,
        parcel: &Parcel,
        refusals: &Refusals,
        points: &str,
        reason: &str,
    ) -> RefusedBatch {
        let name = self.shared.lock().sinks[self.sink].name;
        let mut batch = RefusedBatch::new(name, &self.shared.set_aside.collector, reason);
        let entries = parcel.entries().enumerate().filter(|(at, _)| refusals.contains_key(at));
        batch.events = entries.map(|(_, entry)| serde_json::json!(entry.event)).collect();
        let points = points.lines().enumerate().filter(|(at, _)| refusals.contains_key(at));
        batch.points = points.map(|(_, line)| line.to_owned()).collect();
        batch.other_points = batch.points.split_off(batch.events.len().min(batch.points.len()));
        batch
    }

    /// The server has confirmed part of a parcel.
    pub fn note_progress(&self) {
        self.shared.lock().sinks[self.sink].progressed = Instant::now();
    }

    /// Shows the error in the ledger, and logs it if it begins an outage.
    pub fn fail(&self, error: String) {
        let mut state = self.shared.lock();
        let sink = &mut state.sinks[self.sink];
        sink.counts.retries += 1;
        if sink.error.replace(error.clone()).is_none() {
            let (name, address) = (sink.name, sink.address.clone());
            drop(state);
            tracing::warn!("{name} at {address}: {error}; events wait in the journal");
        }
    }

    /// Shows whether the server would take events, until there are some to show it with.
    pub fn show_readiness(&self, readiness: Result<(), String>) {
        let mut state = self.shared.lock();
        let sink = &mut state.sinks[self.sink];
        if sink.unsettled.is_empty() && sink.counts.events_delivered + sink.counts.events_refused == 0 {
            match readiness {
                Ok(()) => sink.error = None,
                Err(error) => {
                    drop(state);
                    self.fail(error);
                }
            }
        }
    }

    /// Tries until it succeeds, pausing twice as long after each failure.
    pub fn persist<T>(&self, mut attempt: impl FnMut() -> Result<T, String>) -> Result<T, Stopped> {
        let mut backoff = FIRST_BACKOFF;
        loop {
            match attempt() {
                Ok(outcome) => return Ok(outcome),
                Err(error) => self.fail(error),
            }
            self.pause(backoff)?;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    pub fn pause(&self, length: Duration) -> Result<(), Stopped> {
        let began = Instant::now();
        let mut state = self.shared.lock();
        while !state.stopping {
            let Some(left) = length.checked_sub(began.elapsed()) else { return Ok(()) };
            state = wait(&self.shared.progress, state, Some(left));
        }
        Err(Stopped)
    }
}
