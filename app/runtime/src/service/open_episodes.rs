//! Ends the congestion that a killed run left open, which would otherwise stand in every sink for good.

use std::collections::HashSet;

use hopscope_journal::{JournalReader, ReadError};
use hopscope_model::{
    Body, CongestionSoFar, Event, EventQuery, EventType, FlowFilter, MAX_PAGE, QueueKey, Reason, Timestamp,
};

/// Of one queue's depths, in search of the last refresh.
const MAX_PAGES: usize = 100;

/// An `end` for each `start` from `since` on that has none. Its peak, duration, flows and blame reach as far as the journal shows.
pub fn endings(journal: &JournalReader, since: Option<Timestamp>) -> Result<Vec<Event>, ReadError> {
    let filter = FlowFilter { since, ..FlowFilter::default() };
    let query = EventQuery { filter, types: vec![EventType::Congestion], ..EventQuery::default() };
    let (mut seen, mut endings, mut cursor) = (HashSet::new(), Vec::new(), None);
    loop {
        let page = journal.page(&query, MAX_PAGE, cursor.as_deref())?;
        for event in page.items {
            let Body::Congestion { queue, peak, flows, blame, .. } = event.body else { continue };
            if seen.insert(queue) && event.reason == Reason::Start {
                let at_start = CongestionSoFar { peak, duration: 0, flows, blame };
                let (last_seen, CongestionSoFar { peak, flows, blame, .. }) =
                    last_known(journal, queue, event.time, at_start)?;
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

/// When the queue was last seen, and the newest account of its episode with the peak of the depths after it.
fn last_known(
    journal: &JournalReader,
    queue: QueueKey,
    start: Timestamp,
    at_start: CongestionSoFar,
) -> Result<(Timestamp, CongestionSoFar), ReadError> {
    let (query, mut cursor) = (depths_since(queue, start), None);
    let (mut last_seen, mut peak) = (start, at_start.peak);
    for _ in 0..MAX_PAGES {
        let page = journal.page(&query, MAX_PAGE, cursor.as_deref())?;
        for depth in page.items {
            let Body::QueueOccupancy { reading, congestion, .. } = depth.body else { continue };
            (last_seen, peak) = (last_seen.max(depth.time), peak.max(reading.value as u32));
            if let Some(so_far) = congestion {
                return Ok((last_seen, CongestionSoFar { peak: peak.max(so_far.peak), ..*so_far }));
            }
        }
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    Ok((last_seen, CongestionSoFar { peak, ..at_start }))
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
