//! The InfluxDB sink. Each connection takes a batch, writes it until it is stored, and takes the next.

mod client;
pub mod database;
mod first_writes;
mod http;
mod ledger_points;
mod line;
mod names;
pub mod packets;
mod points;
pub mod reply;
pub mod resend;
mod series;
mod statistics;
mod statistics_points;
mod traffic_points;

use std::collections::HashSet;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Once};
use std::time::Duration;

use hopscope_journal::Batching;
use hopscope_model::Timestamp;
use hopscope_model::ledger::{Gap, Ledger};

pub use self::client::Client;
use self::database::Version;
use self::line::Lines;
pub use self::series::Series;
pub use self::statistics::StatisticsExport;
pub use self::traffic_points::traffic_points;
use crate::InfluxConfig;
use crate::error::ExportError;
use crate::sink::{Sink, Stopped};

pub const MAX_CONNECTIONS: usize = 64;

/// Version 3 answers when it flushes its log, once a second, so it takes this many times the connections.
/// Its `no_sync` would answer sooner, but for points that a crash can still lose.
const VERSION_3_FACTOR: usize = 8;

/// InfluxDB synchronises its disk at each request, so a trickle of events is gathered first.
const LINGER: Duration = Duration::from_millis(200);

const WAITING_LEDGERS: usize = 4;

/// Takes ledgers to be written, each with all the gaps so far. Dropping it ends the thread that writes them.
pub type LedgerSender = SyncSender<(Timestamp, Ledger, Vec<Gap>)>;

pub fn batching(config: &InfluxConfig) -> Batching {
    Batching { events: config.batch, linger: LINGER }
}

struct Writer {
    sink: Arc<Sink>,
    client: Client,
    /// Each connection has a copy.
    blank: Lines,
    connections: usize,
    more_connections: Once,
    retention_check: Once,
}

pub fn start(
    sink: &Arc<Sink>,
    config: &InfluxConfig,
    series: &Arc<Series>,
) -> Result<LedgerSender, ExportError> {
    let writer = Arc::new(Writer {
        sink: sink.clone(),
        client: Client::new(&sink.address, config),
        blank: Lines::bounded(&sink.collector, series.clone()),
        connections: config.connections,
        more_connections: Once::new(),
        retention_check: Once::new(),
    });
    writer.connect(config.connections)?;

    let (sender, ledgers): (LedgerSender, _) = sync_channel(WAITING_LEDGERS);
    sink.spawn("influx-ledger", move |sink| {
        let (mut lines, mut written) = (writer.blank.clone(), HashSet::<Gap>::new());
        for (time, ledger, gaps) in ledgers {
            lines.clear();
            for gap in gaps.iter().filter(|gap| !written.contains(*gap)) {
                ledger_points::write_gap(&mut lines, gap);
            }
            ledger_points::write(&mut lines, time, &ledger);
            match writer.client.write(lines.finish()) {
                Ok(refusals) => {
                    written = HashSet::from_iter(gaps);
                    sink.show_readiness(Ok(()));
                    writer.check_retention();
                    refusals
                        .values()
                        .next()
                        .inspect(|why| tracing::debug!("influx refused the ledger: {why}"));
                }
                Err(error) => sink.show_readiness(Err(error)),
            }
        }
        Ok(())
    })?;
    Ok(sender)
}

impl Writer {
    fn connect(self: &Arc<Self>, connections: usize) -> Result<(), ExportError> {
        (0..connections)
            .map(|_| self.clone())
            .try_for_each(|writer| self.sink.spawn("influx", move |_| writer.deliver()))
    }

    fn deliver(self: &Arc<Self>) -> Result<(), Stopped> {
        let mut lines = self.blank.clone();
        loop {
            let (batch, names) = (self.sink.read()?, self.sink.inventory.current());
            lines.clear();
            batch.entries().for_each(|entry| points::write_event(&mut lines, entry, &*names));
            batch.rows.iter().for_each(|row| points::write_topology(&mut lines, row, &*names));
            let text = lines.finish();
            let refusals = self.sink.retry(|| {
                if self.client.version()? == Version::Three {
                    self.more_connections.call_once(|| self.connect_more());
                }
                self.client.write(text)
            })?;
            self.check_retention();
            self.sink.ack(&batch, &refusals, text)?;
        }
    }

    fn connect_more(self: &Arc<Self>) {
        let all = MAX_CONNECTIONS.min(self.connections * VERSION_3_FACTOR);
        if let Err(error) = self.connect(all - self.connections) {
            tracing::warn!("influx has fewer than {all} connections: {error}");
        }
    }

    /// After a write, when the database is sure to exist.
    fn check_retention(&self) {
        let Ok(version) = self.client.version() else { return };
        self.retention_check.call_once(|| {
            self.client.database.retention_mismatch(version).inspect(|mismatch| tracing::warn!("{mismatch}"));
        });
    }
}
