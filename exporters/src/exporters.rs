//! Starts and stops the sinks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_index::stats::StatsStore;
use hopscope_inventory::SharedInventory;
use hopscope_journal::Journal;
use hopscope_model::Timestamp;
use hopscope_model::ledger::{Gap, Ledger, SinkLedger};

use crate::dead_letter::DeadLetters;
use crate::sink::Sink;
use crate::{ExportError, InfluxConfig, KafkaConfig, influx, kafka};

/// How long a stop waits for deliveries under way. Those that take longer are repeated at the next start.
const STOP_GRACE: Duration = Duration::from_millis(500);

/// The default of `collector.name`, which two collectors can share without anybody having chosen that.
const UNNAMED: &str = "hopscope";

/// Dropping it does not wait for the sinks to catch up: [`Self::flush`] does.
pub struct Exporters {
    journal: Arc<Journal>,
    pub(crate) influx: Option<(Arc<Sink>, Arc<influx::Series>)>,
    pub(crate) kafka: Option<Arc<Sink>>,
    ledger_sender: Option<influx::LedgerSender>,
    statistics: Option<(Arc<StatsStore>, Arc<influx::StatisticsExport>)>,
}

impl Exporters {
    /// Fails only on local trouble, never because a sink is down.
    pub fn start(
        journal: &Arc<Journal>,
        data_dir: &Path,
        collector: &str,
        influx: &InfluxConfig,
        kafka: &KafkaConfig,
        inventory: &SharedInventory,
    ) -> Result<Self, ExportError> {
        let dead_letters = Arc::new(DeadLetters::new(data_dir));
        let sink = |name, address, batching| {
            Sink::new(
                name,
                address,
                collector,
                journal.cursor(name, batching),
                inventory.clone(),
                dead_letters.clone(),
            )
        };
        // An early return drops this, and so stops the threads already started.
        let mut exporters = Self {
            journal: journal.clone(),
            influx: None,
            kafka: None,
            ledger_sender: None,
            statistics: None,
        };
        if let Some(url) = &influx.url {
            // A journal that has been exported keeps its series, or what it sends again would be there twice.
            let needs_id = collector == UNNAMED && !journal.is_temporary() && !journal.had_cursor("influx");
            let series = Arc::new(influx::Series::open(data_dir, influx, needs_id)?);
            let (sink, series) =
                exporters.influx.insert((sink("influx", url, influx::batching(influx)), series));
            exporters.ledger_sender = Some(influx::start(sink, influx, series)?);
        }
        if let Some(brokers) = &kafka.brokers {
            kafka::start(exporters.kafka.insert(sink("kafka", brokers, kafka::BATCHING)), kafka)?;
        }
        Ok(exporters)
    }

    /// Has InfluxDB, if there is one, follow the stored statistics.
    pub fn follow(
        &mut self,
        store: &Arc<StatsStore>,
        data_dir: &Path,
        config: &InfluxConfig,
    ) -> Result<(), ExportError> {
        if let Some(sink) = &self.influx {
            let export = influx::StatisticsExport::start(sink, config, store.reader(), data_dir)?;
            self.statistics = Some((store.clone(), export));
        }
        Ok(())
    }

    fn sinks(&self) -> impl Iterator<Item = &Arc<Sink>> {
        self.influx.iter().map(|(sink, _)| sink).chain(&self.kafka)
    }

    /// Counts since the start. The sinks are named `influx` and `kafka`.
    pub fn ledger(&self) -> BTreeMap<String, SinkLedger> {
        let mut sinks = BTreeMap::from_iter(self.sinks().map(|sink| (sink.name.to_owned(), sink.ledger())));
        if let Some((sink, (_, series))) = sinks.get_mut("influx").zip(self.influx.as_ref()) {
            (sink.counts.series, sink.counts.points_overflowed) = series.counts();
            self.statistics.iter().for_each(|(_, export)| export.add_to(sink));
        }
        sinks
    }

    /// Writes the ledger to InfluxDB, if that is configured and keeping up, and the gaps that it lacks.
    /// Never blocks.
    pub fn record_ledger(&self, time: Timestamp, ledger: &Ledger, gaps: Vec<Gap>) {
        if let Some(sender) = &self.ledger_sender
            && sender.try_send((time, ledger.clone(), gaps)).is_err()
        {
            tracing::debug!("influx is behind: skipped a ledger");
        }
    }

    /// Waits until all that was appended is in the journal and confirmed by every sink.
    ///
    /// Gives up on a sink that makes no progress for `timeout`, but still waits for the others.
    /// Also fails if any event since the start was unwritten, refused or missed.
    pub fn flush(&self, timeout: Duration) -> Result<(), ExportError> {
        let end = self.journal.flush_cursors(timeout)?;
        let delivered = self.sinks().try_for_each(|sink| sink.check_delivered(end, timeout));
        let is_stalled = matches!(delivered, Err(ExportError::Stalled { sink: "influx", .. }));
        let statistics =
            self.statistics.as_ref().filter(|_| !is_stalled).map_or(Ok(()), |(store, export)| {
                // The store's owner reports what it could not write.
                let _ = store.flush();
                export.flush(timeout)
            });
        delivered.and(statistics)
    }
}

impl Drop for Exporters {
    fn drop(&mut self) {
        self.ledger_sender = None;
        self.sinks().for_each(|sink| sink.cursor.close());
        let deadline = Instant::now() + STOP_GRACE;
        self.sinks().for_each(|sink| sink.join(deadline));
    }
}
