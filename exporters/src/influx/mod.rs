//! The InfluxDB sink. Each connection takes a parcel, writes it until it is stored, and takes the next.

pub mod client;
mod first_writes;
mod gap_points;
mod ledger_points;
mod line;
pub mod packets;
mod points;
mod traffic_points;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use hopscope_events::Timestamp;
use hopscope_events::ledger::{Gap, Ledger};

use self::client::{Answer, Client};
use self::line::Lines;
pub use self::traffic_points::traffic_sink;
use crate::InfluxConfig;
use crate::error::ExportError;
use crate::feed::{Appetite, Feed, Refused, Stopped};

/// InfluxDB synchronises its disk at each request, so a trickle of events is gathered first.
const LINGER: Duration = Duration::from_millis(200);

/// Well below the 25 MB at which InfluxDB may hang up without saying why.
const MAX_BODY: usize = 8 << 20;

const WAITING_LEDGERS: usize = 4;

/// Takes ledgers to be written, each with all the gaps so far. Dropping it ends the thread that writes them.
pub type LedgerInbox = SyncSender<(Timestamp, Ledger, Vec<Gap>)>;

pub fn appetite(config: &InfluxConfig) -> Appetite {
    // The number of connections already bounds what is unsettled.
    Appetite { parcel: config.batch, linger: LINGER, window: u64::MAX }
}

pub fn start(
    feed: &Arc<Feed>,
    url: &str,
    config: &InfluxConfig,
    collector: &str,
) -> Result<LedgerInbox, ExportError> {
    let client = Arc::new(Client::new(url, config));
    for _ in 0..config.connections {
        let (client, lines) = (client.clone(), Lines::new(collector));
        feed.spawn("influx", move |feed| deliver(feed, &client, lines))?;
    }

    let (inbox, ledgers): (LedgerInbox, _) = sync_channel(WAITING_LEDGERS);
    let mut lines = Lines::new(collector);
    feed.spawn("influx-ledger", move |_| {
        let mut answered = HashSet::<Gap>::new();
        for (time, ledger, gaps) in ledgers {
            lines.clear();
            gaps.iter()
                .filter(|gap| !answered.contains(*gap))
                .for_each(|gap| gap_points::write(&mut lines, gap));
            ledger_points::write(&mut lines, time, &ledger);
            let answer = client.write(lines.text());
            if answer.is_ok() {
                answered = HashSet::from_iter(gaps);
            }
            if let Ok(Answer::Refused { reason, .. }) | Err(reason) = answer {
                tracing::debug!("influx did not take the ledger: {reason}");
            }
        }
        Ok(())
    })?;
    Ok(inbox)
}

fn deliver(feed: &Feed, client: &Client, mut lines: Lines) -> Result<(), Stopped> {
    while let Some(parcel) = feed.take(None)? {
        lines.clear();
        parcel.entries().for_each(|entry| points::write_event(&mut lines, entry));
        let mut refused = Refused::default();
        send(feed, client, lines.text(), &mut refused)?;

        // Sent apart, so that the server's count of refused points above is a count of events.
        lines.clear();
        parcel.rows.iter().for_each(|row| points::write_topology(&mut lines, row));
        let mut refused_topology = Refused::default();
        send(feed, client, lines.text(), &mut refused_topology)?;
        if refused_topology.count > 0 && refused.count == 0 {
            tracing::warn!("influx refused points of the topology: {}", refused_topology.reason);
        }
        feed.settle(&parcel, refused);
    }
    Ok(())
}

fn send(feed: &Feed, client: &Client, text: &str, refused: &mut Refused) -> Result<(), Stopped> {
    if text.is_empty() {
        return Ok(());
    }
    let answer = if text.len() > MAX_BODY { Answer::TooLarge } else { feed.persist(|| client.write(text))? };
    match answer {
        Answer::Stored => {}
        Answer::Refused { points, reason } => {
            let sent = text.lines().count() as u64;
            refused.add(points.map_or(sent, |points| points.min(sent)), reason);
        }
        Answer::TooLarge => match halve(text) {
            Some((first, second)) => {
                send(feed, client, first, refused)?;
                send(feed, client, second, refused)?;
            }
            None => refused.add(1, "HTTP 413: a single point is too large".into()),
        },
    }
    Ok(())
}

/// Splits between lines, unless there is only one.
fn halve(text: &str) -> Option<(&str, &str)> {
    let half = text.lines().count() / 2;
    let (newline, _) = text.match_indices('\n').nth(half.checked_sub(1)?)?;
    Some(text.split_at(newline + 1))
}
