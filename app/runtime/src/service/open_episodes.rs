//! Ends the congestion that a killed run left open, which would otherwise stand in every sink for good.

use std::collections::HashSet;

use hopscope_journal::{JournalReader, ReadError};
use hopscope_model::{Body, Event, EventQuery, EventType, FlowFilter, MAX_PAGE, QueueKey, Reason, Timestamp};

/// An `end` for each `start` from `since` on that has none. Its peak and duration reach as far as the journal shows.
pub fn endings(journal: &JournalReader, since: Option<Timestamp>) -> Result<Vec<Event>, ReadError> {
    let filter = FlowFilter { since, ..FlowFilter::default() };
    let query = EventQuery { filter, types: vec![EventType::Congestion], ..EventQuery::default() };
    let (mut seen, mut endings, mut cursor) = (HashSet::new(), Vec::new(), None);
    loop {
        let page = journal.page(&query, MAX_PAGE, cursor.as_deref())?;
        for event in page.items {
            let Body::Congestion { queue, peak, flows, blame, .. } = event.body else { continue };
            if seen.insert(queue) && event.reason == Reason::Start {
                let depths = journal.page(&depths_since(queue, event.time), MAX_PAGE, None)?.items;
                let last_seen = depths.iter().map(|depth| depth.time).fold(event.time, Ord::max);
                let peak = depths
                    .iter()
                    .filter_map(|depth| depth.body.reading())
                    .fold(peak, |peak, depth| peak.max(depth.value as u32));
                let body =
                    Body::Congestion { queue, peak, duration: last_seen.since(event.time), flows, blame };
                endings.push(Event::new(endings.len() as u64, last_seen, Reason::End, body));
            }
        }
        cursor = page.next;
        if cursor.is_none() {
            return Ok(endings);
        }
    }
}

fn depths_since(queue: QueueKey, since: Timestamp) -> EventQuery {
    EventQuery {
        filter: FlowFilter {
            node: Some(queue.link().node_id()),
            since: Some(since),
            ..FlowFilter::default()
        },
        types: vec![EventType::QueueOccupancy],
        egress_port: queue.link().egress_port(),
        queue_id: Some(queue.queue_id()),
        ..EventQuery::default()
    }
}
