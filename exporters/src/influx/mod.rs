//! The InfluxDB sink. Each connection takes a parcel, writes it until it is stored, and takes the next.

mod client;
pub mod database;
mod first_writes;
mod gap_points;
mod http;
mod ledger_points;
mod line;
pub mod packets;
mod points;
pub mod reply;
pub mod resend;
mod series;
mod traffic_points;

use std::collections::HashSet;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Once};
use std::time::Duration;

use hopscope_model::Timestamp;
use hopscope_model::ledger::{Gap, Ledger};

pub use self::client::Client;
use self::database::Version;
use self::line::Lines;
pub use self::series::Series;
pub use self::traffic_points::traffic_points;
use crate::InfluxConfig;
use crate::error::ExportError;
use crate::feed::{Appetite, Feed, Stopped};

pub const MAX_CONNECTIONS: usize = 64;

/// Version 3 answers when it flushes its log, once a second, so it takes this many times the connections.
/// Its `no_sync` would answer sooner, but for points that a crash can still lose.
const VERSION_3_FACTOR: usize = 8;

/// InfluxDB synchronises its disk at each request, so a trickle of events is gathered first.
const LINGER: Duration = Duration::from_millis(200);

const WAITING_LEDGERS: usize = 4;

/// Takes ledgers to be written, each with all the gaps so far. Dropping it ends the thread that writes them.
pub type LedgerInbox = SyncSender<(Timestamp, Ledger, Vec<Gap>)>;

pub fn appetite(config: &InfluxConfig) -> Appetite {
    Appetite { parcel: config.batch, linger: LINGER }
}

struct Sink {
    feed: Arc<Feed>,
    client: Client,
    /// Each connection has a copy.
    blank: Lines,
    connections: usize,
    more_connections: Once,
    retention_check: Once,
}

pub fn start(
    feed: &Arc<Feed>,
    url: &str,
    config: &InfluxConfig,
    collector: &str,
    series: &Arc<Series>,
) -> Result<LedgerInbox, ExportError> {
    let sink = Arc::new(Sink {
        feed: feed.clone(),
        client: Client::new(url, config),
        blank: Lines::bounded(collector, series.clone()),
        connections: config.connections,
        more_connections: Once::new(),
        retention_check: Once::new(),
    });
    sink.connect(config.connections)?;

    let (inbox, ledgers): (LedgerInbox, _) = sync_channel(WAITING_LEDGERS);
    feed.spawn("influx-ledger", move |_| {
        let (mut lines, mut answered) = (sink.blank.clone(), HashSet::<Gap>::new());
        for (time, ledger, gaps) in ledgers {
            lines.clear();
            gaps.iter()
                .filter(|gap| !answered.contains(*gap))
                .for_each(|gap| gap_points::write(&mut lines, gap));
            ledger_points::write(&mut lines, time, &ledger);
            match sink.client.write(lines.finish()) {
                Ok(refusals) => {
                    answered = HashSet::from_iter(gaps);
                    sink.feed.show_readiness(Ok(()));
                    sink.check_retention();
                    refusals
                        .values()
                        .take(1)
                        .for_each(|why| tracing::debug!("influx refused the ledger: {why}"));
                }
                Err(error) => sink.feed.show_readiness(Err(error)),
            }
        }
        Ok(())
    })?;
    Ok(inbox)
}

impl Sink {
    fn connect(self: &Arc<Self>, connections: usize) -> Result<(), ExportError> {
        (0..connections)
            .map(|_| self.clone())
            .try_for_each(|sink| self.feed.spawn("influx", move |_| sink.deliver()))
    }

    fn deliver(self: &Arc<Self>) -> Result<(), Stopped> {
        let mut lines = self.blank.clone();
        loop {
            let parcel = self.feed.take()?;
            lines.clear();
            parcel.entries().for_each(|entry| points::write_event(&mut lines, entry));
            parcel.rows.iter().for_each(|row| points::write_topology(&mut lines, row));
            let text = lines.finish();
            let refusals = self.feed.persist(|| {
                if self.client.version()? == Version::Three {
                    self.more_connections.call_once(|| self.connect_more());
                }
                self.client.write(text)
            })?;
            self.check_retention();
            self.feed.settle(&parcel, &refusals, text)?;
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
