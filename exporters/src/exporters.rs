//! The handle through which the collector exports.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hopscope_model::ledger::{Gap, JournalLedger, Ledger, SinkLedger};
use hopscope_model::{Event, Span, Timestamp};

use crate::feed::Feed;
use crate::journal::{EAGER_EVENTS, QUEUE_EVENTS, Store, Writer};
use crate::set_aside::SetAside;
use crate::state::{Batch, Shared, SinkState, State, wait};
use crate::{ExportError, InfluxConfig, JournalConfig, JournalReader, KafkaConfig, influx, kafka};

/// How long a stop waits for deliveries under way. Those that take longer are repeated at the next start.
const STOP_GRACE: Duration = Duration::from_millis(500);

/// Dropping it writes what is queued to the journal. It does not wait for the sinks: [`Self::flush`] does.
pub struct Exporters {
    pub(crate) shared: Arc<Shared>,
    pub(crate) series: Option<Arc<influx::Series>>,
    reader: JournalReader,
    ledger_inbox: Option<influx::LedgerInbox>,
    writer: Option<JoinHandle<()>>,
}

impl Exporters {
    /// Fails only on local trouble, never because a sink is down.
    pub fn start(
        data_dir: &Path,
        collector_name: &str,
        journal: &JournalConfig,
        influx: &InfluxConfig,
        kafka: &KafkaConfig,
    ) -> Result<Self, ExportError> {
        journal.check().and(influx.check()).and(kafka.check()).map_err(ExportError::Setting)?;
        let store = Store::open(data_dir, journal.is_temporary)?;
        let sinks = [("influx", &influx.url), ("kafka", &kafka.brokers)]
            .into_iter()
            .filter_map(|(name, address)| Some(SinkState::new(name, address.as_ref()?, store.cursor(name))))
            .collect();
        let state = State {
            start: store.extent().start,
            end: store.extent().end,
            sinks,
            bookmark: store.bookmark(),
            journal_error: (store.lack_of_room())
                .map(|cause| format!("{}: {cause}", store.path().display()))
                .inspect(|error| tracing::error!("{error}; events wait until there is room")),
            journal: JournalLedger { repairs: store.repairs, ..JournalLedger::default() },
            ..State::default()
        };
        let shared = Arc::new(Shared::new(state, SetAside::new(data_dir, collector_name)));
        let reader = store.reader().clone();
        let writer = Writer::new(store, journal, shared.clone());
        let writer = thread::Builder::new().name("journal".into()).spawn(|| writer.run());
        let writer = Some(writer.map_err(ExportError::Thread)?);

        // From here on, an early return drops this and so stops the threads already started.
        let mut exporters = Self { shared, series: None, reader, ledger_inbox: None, writer };
        let feed = |sink, appetite| Feed::new(&exporters.shared, sink, &exporters.reader, appetite);
        if let Some(url) = &influx.url {
            let feed = feed(0, influx::appetite(influx));
            let series = exporters.series.insert(Arc::new(influx::Series::open(data_dir, influx)?));
            exporters.ledger_inbox = Some(influx::start(&feed, url, influx, collector_name, series)?);
        }
        if let Some(brokers) = &kafka.brokers {
            let feed = feed(usize::from(influx.url.is_some()), kafka::APPETITE);
            kafka::start(&feed, brokers, kafka, collector_name)?;
        }
        Ok(exporters)
    }

    /// Blocks while the queue to the journal is full.
    pub fn submit(&self, events: Vec<Event>) {
        self.submit_with(events, None);
    }

    /// The bookmark is stored in one transaction with the events, in place of the last.
    pub fn submit_with(&self, events: Vec<Event>, bookmark: Option<String>) {
        if events.is_empty() && bookmark.is_none() {
            return;
        }
        let mut state = self.shared.lock();
        while state.journal.events_queued >= QUEUE_EVENTS {
            state = wait(&self.shared.progress, state, None);
        }
        state.journal.events_queued += events.len() as u64;
        // Otherwise the journal thread already has a deadline, and waking it would only cost time.
        let wake = state.queue.is_empty() || state.journal.events_queued >= EAGER_EVENTS;
        match state.queue.last_mut() {
            // Merged, since the queue is bounded by its events alone.
            Some(last) if events.is_empty() => last.bookmark = bookmark,
            _ => state.queue.push(Batch { events, bookmark }),
        }
        drop(state);
        if wake {
            self.shared.work.notify_one();
        }
    }

    /// The last one that reached the disk, in this run or an earlier one.
    pub fn bookmark(&self) -> Option<String> {
        self.shared.lock().bookmark.clone()
    }

    /// For replays: rather than retire events that a sink has yet to get, make `submit` wait.
    /// A sink that has made no progress for `patience` is not waited for.
    pub fn hold_undelivered(&self, patience: Duration) {
        self.shared.announce(|state| state.hold = Some(patience));
    }

    /// Counts since the start. The sinks are named `influx` and `kafka`.
    pub fn ledger(&self) -> (JournalLedger, BTreeMap<String, SinkLedger>) {
        let state = self.shared.lock();
        let sinks = state.sinks.iter().map(|sink| (sink.name.to_owned(), sink.ledger(&state)));
        let (journal, mut sinks) = (state.journal.clone(), BTreeMap::from_iter(sinks));
        drop(state);
        if let Some((sink, series)) = sinks.get_mut("influx").zip(self.series.as_ref()) {
            (sink.counts.series, sink.counts.points_overflowed) = series.counts();
        }
        (journal, sinks)
    }

    /// Why the journal is failing now.
    pub fn journal_error(&self) -> Option<String> {
        let state = self.shared.lock();
        [&state.journal_error, &state.sync_error, &state.retention_error].into_iter().find_map(Clone::clone)
    }

    /// What was found damaged in the journal since the start.
    pub fn journal_damage(&self) -> Option<String> {
        self.reader.damage().get()
    }

    /// For damage that shows only from outside the file.
    pub fn report_journal_damage(&self, what: String) {
        self.reader.damage().announce(what);
    }

    /// The position that the next event will get.
    pub fn journal_end(&self) -> u64 {
        self.shared.lock().end
    }

    /// Writes the ledger to InfluxDB, if that is configured and keeping up, and the gaps that it lacks.
    /// Never blocks.
    pub fn record_ledger(&self, time: Timestamp, ledger: &Ledger, gaps: Vec<Gap>) {
        if self
            .ledger_inbox
            .as_ref()
            .is_some_and(|inbox| inbox.try_send((time, ledger.clone(), gaps)).is_err())
        {
            tracing::debug!("influx is behind: skipped a ledger");
        }
    }

    pub fn reader(&self) -> JournalReader {
        self.reader.clone()
    }

    /// Waits until all that was submitted is in the journal and confirmed by every sink.
    ///
    /// Gives up on a sink that makes no progress for `patience`, but still waits for the others.
    /// Also fails if any event since the start was unwritten, refused or missed.
    pub fn flush(&self, patience: Duration) -> Result<(), ExportError> {
        let began = Instant::now();
        self.shared.announce(|state| state.flushing += 1);
        let mut state = self.shared.lock();
        let handled = |state: &State| state.journal.events_written + state.journal.events_failed;
        let submitted = handled(&state) + state.journal.events_queued;
        while handled(&state) < submitted {
            state = wait(&self.shared.progress, state, None);
        }

        let end = state.end;
        let time_left =
            |sink: &SinkState| sink.time_left(patience).max(patience.checked_sub(began.elapsed()));
        while let Some(limit) =
            state.sinks.iter().filter(|sink| sink.cursor() < end).filter_map(time_left).min()
        {
            state = wait(&self.shared.progress, state, Some(limit));
        }
        state.flushing -= 1;

        if state.journal.events_failed > 0 {
            let (count, reason) = (state.journal.events_failed, state.journal_loss.clone());
            return Err(ExportError::Unwritten { count, reason });
        }
        state.sinks.iter().try_for_each(|sink| verdict(sink, &state, end, patience))
    }
}

fn verdict(sink: &SinkState, state: &State, end: u64, patience: Duration) -> Result<(), ExportError> {
    let SinkLedger { counts, error } = sink.ledger(state);
    let (name, address) = (sink.name, sink.address.clone());
    if sink.cursor() < end {
        Err(ExportError::Stalled {
            sink: name,
            address,
            patience: Span(patience.as_nanos().try_into().unwrap_or(u64::MAX)),
            pending: counts.events_pending,
            reason: error.unwrap_or_else(|| "no answer".into()),
        })
    } else if counts.events_refused > 0 {
        Err(ExportError::Refused {
            sink: name,
            address,
            count: counts.events_refused,
            reason: sink.refusal.clone(),
        })
    } else if counts.events_missed > 0 {
        Err(ExportError::Missed { sink: name, address, count: counts.events_missed })
    } else {
        Ok(())
    }
}

impl Drop for Exporters {
    fn drop(&mut self) {
        self.ledger_inbox = None;
        self.shared.announce(|state| state.stopping = true);
        // A sink's thread cannot be interrupted inside a request. If it is late, it ends on its own.
        let began = Instant::now();
        let mut state = self.shared.lock();
        while let Some(limit) = STOP_GRACE.checked_sub(began.elapsed()).filter(|_| state.sink_threads > 0) {
            state = wait(&self.shared.progress, state, Some(limit));
        }
        drop(state);
        // The last connection to close folds the write-ahead log into the file, which only the writer's can.
        self.reader.close_idle();
        self.shared.announce(|state| state.closing = true);
        if self.writer.take().is_some_and(|writer| writer.join().is_err()) {
            tracing::error!("the journal thread panicked");
        }
    }
}
