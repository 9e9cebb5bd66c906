//! What InfluxDB and Kafka have in common: a cursor in the journal, threads, retries, counts and dead letters.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hopscope_inventory::SharedInventory;
use hopscope_journal::{Batch, Cursor};
use hopscope_model::ledger::{SinkCounts, SinkLedger};
use hopscope_model::{Span, Timestamp};
use parking_lot::{Condvar, Mutex};

use crate::ExportError;
use crate::dead_letter::{DeadLetter, DeadLetters, Refusals, only_refused};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// Longer than between two readings of the ledger.
const RECENT_REFUSAL: Duration = Duration::from_secs(5);

/// The exporters are stopping.
pub struct Stopped;

pub struct Sink {
    pub name: &'static str,
    pub address: String,
    pub collector: String,
    pub cursor: Cursor,
    pub inventory: SharedInventory,
    dead_letters: Arc<DeadLetters>,
    /// Held while the cursor is moved or asked, so that the counts of both add up.
    state: Mutex<State>,
    thread_ended: Condvar,
}

#[derive(Default)]
struct State {
    counts: SinkCounts,
    /// Why it is failing now.
    error: Option<String>,
    /// Why it last refused events.
    refusal: String,
    /// The earliest of the events that it refused lately, and when it last refused any.
    refused_since: Option<(Timestamp, Instant)>,
    has_read_events: bool,
    threads: usize,
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), ExportError> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(ExportError::Thread)
}

impl Sink {
    pub fn new(
        name: &'static str,
        address: &str,
        collector: &str,
        cursor: Cursor,
        inventory: SharedInventory,
        dead_letters: Arc<DeadLetters>,
    ) -> Arc<Self> {
        let (address, collector, (state, thread_ended)) =
            (address.into(), collector.into(), Default::default());
        Arc::new(Self { name, address, collector, cursor, inventory, dead_letters, state, thread_ended })
    }

    /// Starts a thread that [`Self::join`] waits for.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) -> Result<(), Stopped> + Send + 'static,
    ) -> Result<(), ExportError> {
        // Counted under the lock, so the thread cannot count itself out first.
        let (sink, mut state) = (self.clone(), self.state.lock());
        spawn(name, move || {
            let (Ok(()) | Err(Stopped)) = work(&sink);
            sink.state.lock().threads -= 1;
            sink.thread_ended.notify_all();
        })?;
        state.threads += 1;
        Ok(())
    }

    /// A thread cannot be interrupted inside a request. If it is late, it ends on its own.
    pub fn join(&self, deadline: Instant) {
        self.thread_ended.wait_while_until(&mut self.state.lock(), |state| state.threads > 0, deadline);
    }

    /// Waits for the next batch.
    pub fn read(&self) -> Result<Batch, Stopped> {
        let batch = self.retry(|| self.cursor.read().map_err(|error| error.to_string()))?.ok_or(Stopped)?;
        self.state.lock().has_read_events = true;
        Ok(batch)
    }

    /// The server has stored the batch, except for `refusals`. For InfluxDB they are places in `points`, which has
    /// a line for each event and then others.
    pub fn ack(&self, batch: &Batch, refusals: &Refusals, points: &str) -> Result<(), Stopped> {
        // Before the cursor passes them, so that neither a crash nor a full disk can leave them nowhere.
        if let Some(reason) = refusals.values().next() {
            let mut letter = DeadLetter::new(self.name, &self.collector, reason);
            letter.events =
                only_refused(batch.entries(), refusals, 0).map(|it| serde_json::json!(it.event)).collect();
            letter.points = only_refused(points.lines(), refusals, 0).map(str::to_owned).collect();
            letter.other_points = letter.points.split_off(letter.events.len().min(letter.points.len()));
            self.retry(|| self.keep(letter.clone()))?;
        }
        let refused = refusals.range(..batch.count() as usize).count() as u64;
        let mut state = self.state.lock();
        self.cursor.ack(batch);
        state.counts.events_delivered += batch.count() - refused;
        state.counts.events_refused += refused;
        if let Some(reason) = refusals.values().next().filter(|_| refused > 0) {
            state.refusal.clone_from(reason);
            let recent = state.refused_since.filter(|(_, last)| last.elapsed() < RECENT_REFUSAL);
            let times = only_refused(batch.entries(), refusals, 0).map(|it| it.event.time);
            state.refused_since = times.chain(recent.map(|(since, _)| since)).min().zip(Some(Instant::now()));
        }
        if state.error.take().is_some() {
            drop(state);
            tracing::info!("{} takes events again", self.name);
        }
        Ok(())
    }

    /// Stores a dead letter, and counts it and the files that had to make room for it.
    pub fn keep(&self, letter: DeadLetter) -> Result<(), String> {
        let (name, reason) = (self.name, letter.reason.clone());
        let kept = (self.dead_letters.keep(letter))
            .map_err(|error| format!("cannot set aside what it did not take ({reason}): {error}"))?;
        if kept.is_new {
            let file = kept.file.display();
            tracing::warn!(
                "{name} did not take everything: {reason}; `hopscope resend` sends what is kept in {file}"
            );
        }
        for file in &kept.discarded {
            tracing::warn!("{} was removed to make room, and what it held is not sent again", file.display());
        }
        let counts = &mut self.state.lock().counts;
        counts.batches_set_aside += 1;
        counts.batches_discarded += kept.discarded.len() as u64;
        Ok(())
    }

    /// Shows the error in the ledger, and logs it if it begins an outage.
    fn fail(&self, error: String) {
        let mut state = self.state.lock();
        state.counts.retries += 1;
        if state.error.replace(error.clone()).is_none() {
            drop(state);
            tracing::warn!("{} at {}: {error}; events wait in the journal", self.name, self.address);
        }
    }

    /// Shows whether the server would take events, until there are some to show it with.
    pub fn show_readiness(&self, readiness: Result<(), String>) {
        let mut state = self.state.lock();
        match readiness {
            _ if state.has_read_events => {}
            Ok(()) => state.error = None,
            Err(error) => {
                drop(state);
                self.fail(error);
            }
        }
    }

    /// Tries until it succeeds, pausing twice as long after each failure. It is no library's, as a stop must end
    /// the pause.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, String>) -> Result<T, Stopped> {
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
        if self.cursor.wait_closed(length) { Err(Stopped) } else { Ok(()) }
    }

    pub fn ledger(&self) -> SinkLedger {
        let state = self.state.lock();
        let lag = self.cursor.lag();
        let counts =
            SinkCounts { events_missed: lag.missed, events_pending: lag.pending, ..state.counts.clone() };
        SinkLedger {
            counts,
            error: state.error.clone(),
            refused_since: state.refused_since.map(|(since, _)| since),
        }
    }

    /// Fails unless the server has taken every event before position `end`, having had `timeout` to do so.
    pub fn check_delivered(&self, end: u64, timeout: Duration) -> Result<(), ExportError> {
        let state = self.state.lock();
        let (sink, address, lag) = (self.name, self.address.clone(), self.cursor.lag());
        if lag.position < end {
            let timeout = Span(timeout.as_nanos().try_into().unwrap_or(u64::MAX));
            let reason = state.error.clone().unwrap_or_else(|| "no answer".into());
            Err(ExportError::Stalled { sink, address, timeout, pending: lag.pending, reason })
        } else if let count @ 1.. = state.counts.events_refused {
            Err(ExportError::Refused { sink, address, count, reason: state.refusal.clone() })
        } else if lag.missed > 0 {
            Err(ExportError::Missed { sink, address, count: lag.missed })
        } else {
            Ok(())
        }
    }
}
