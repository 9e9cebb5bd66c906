//! Ends the congestion that a killed run left open, which would otherwise stand in every sink for good.

use std::collections::HashSet;

use hopscope_journal::{JournalReader, ReadError};
use hopscope_model::{
    Body, CongestionSoFar, Event, EventQuery, EventType, FlowFilter, MAX_PAGE, QueueKey, Reason, Span,
    Timestamp,
};

/// Of one queue's depths, in search of the last refresh.
const MAX_PAGES: usize = 100;
/// A congested queue is refreshed within this time, with any usual refresh period.
const LAST_REFRESH: Span = Span::from_secs(120);

/// An `end` for each `start` from `since` on that has none. Its peak, duration, flows and blame reach as far as the journal shows.
pub fn endings(journal: &JournalReader, since: Option<Timestamp>) -> Result<Vec<Event>, ReadError> {
    let filter = FlowFilter { since, ..FlowFilter::default() };
    let query = EventQuery { filter, types: vec![EventType::Congestion], ..EventQuery::default() };
    let (mut seen, mut open) = (HashSet::new(), Vec::new());
    search(journal, &query, |event| {
        let Body::Congestion { queue, peak, flows, blame, .. } = event.body else { return };
        if seen.insert(queue) && event.reason == Reason::Start {
            open.push((queue, event.time, CongestionSoFar { peak, duration: 0, flows, blame }));
        }
    })?;
    // A start that has left the journal is still in the index. The queue's last refresh tells of it.
    if since < journal.oldest() && journal.start()? > 0 {
        let filter =
            FlowFilter { since: journal.newest().map(|it| it - LAST_REFRESH), ..FlowFilter::default() };
        let query = EventQuery { filter, types: vec![EventType::QueueOccupancy], ..EventQuery::default() };
        search(journal, &query, |event| {
            if let Body::QueueOccupancy { queue, congestion: Some(so_far), .. } = event.body
                && seen.insert(queue)
            {
                open.push((queue, event.time - Span(so_far.duration), *so_far));
            }
        })?;
    }
    let end = |(serial, (queue, start, so_far))| {
        let (last_seen, CongestionSoFar { peak, flows, blame, .. }) =
            last_known(journal, queue, start, so_far)?;
        let body = Body::Congestion { queue, peak, duration: last_seen.since(start), flows, blame };
        Ok(Event::new(serial, last_seen, Reason::End, body))
    };
    (0..).zip(open).map(end).collect()
}

/// The last written first.
fn search(
    journal: &JournalReader,
    query: &EventQuery,
    mut visit: impl FnMut(Event),
) -> Result<(), ReadError> {
    let mut cursor = None;
    loop {
        let page = journal.page(query, MAX_PAGE, cursor.as_deref())?;
        page.items.into_iter().for_each(&mut visit);
        cursor = page.next;
        if cursor.is_none() {
            return Ok(());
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
            node: Some(queue.link().node_id().into()),
            since: Some(since),
            ..FlowFilter::default()
        },
        types: vec![EventType::QueueOccupancy],
        egress_port: queue.link().egress_port(),
        queue_id: Some(queue.queue_id()),
        ..EventQuery::default()
    }
}
