//! The points of a refused batch of version 1. It holds a whole batch, of which InfluxDB may have most, and not
//! the times that its points were given. So InfluxDB is asked which events it lacks.

use std::collections::{BTreeMap, HashSet};

use hopscope_journal::{Entry, TimeOffset, offset_in_window};
use hopscope_model::Event;

use super::client::Client;
use super::line::Lines;
use super::points::write_event;

const IDS_IN_A_QUERY: usize = 100;
/// No point is this much later than its event.
const MAX_OFFSET: u64 = 1_000_000_000;

/// The IDs of the events that InfluxDB has.
pub fn stored_ids(client: &Client, events: &[Event]) -> Result<HashSet<String>, String> {
    let (mut by_measurement, mut stored) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for event in events {
        by_measurement.entry(event.body.event_type().name()).or_default().push(event);
    }
    for (measurement, events) in by_measurement {
        for events in events.chunks(IDS_IN_A_QUERY) {
            let times = || events.iter().map(|event| event.time.0);
            let (from, to) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
            let ids: Vec<_> = events.iter().map(|event| format!("\"id\" = '{}'", event.id)).collect();
            let statement = format!(
                "SELECT \"id\" FROM \"{measurement}\" WHERE time >= {from} AND time <= {} AND ({})",
                to.saturating_add(MAX_OFFSET),
                ids.join(" OR ")
            );
            let reply = match client.database.query(&statement) {
                Err(cause) if cause.contains("database not found") => return Ok(HashSet::new()),
                reply => reply?,
            };
            let rows = reply["results"][0]["series"][0]["values"].as_array().into_iter().flatten();
            stored.extend(rows.filter_map(|row| Some(row[1].as_str()?.to_owned())));
        }
    }
    Ok(stored)
}

/// As a late event, so that it takes no other's place.
pub fn point(collector: &str, event: Event) -> String {
    let mut lines = Lines::new(collector);
    let offset = TimeOffset { nanos: offset_in_window(event.time.0, event.id.serial), late: true };
    write_event(&mut lines, &Entry { event, offset }, &());
    lines.finish().trim_end().to_owned()
}
