//! Reads what the journal has gained since a position. The route repeats it until there is something.

use hopscope_journal::{JournalReader, ReadError};
use hopscope_model::{Event, EventQuery, MAX_PAGE, Nameable, Named, Names};
use schemars::JsonSchema;
use serde::Serialize;

/// A reader further behind than this is moved up, which also bounds the work of one poll.
const MAX_BACKLOG: u64 = 250_000;

#[derive(Default, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct LiveEvents {
    /// Newest first.
    pub items: Vec<Named<Event>>,
    /// The cursor for the next request.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub next: u64,
    /// Events, matching or not, that were passed over because they had been retired or the reader was more than
    /// 250,000 behind.
    pub skipped: u64,
}

fn as_text<S: serde::Serializer>(position: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(position)
}

/// The first `limit` matching events from `position` on. With no position, only where to begin.
pub fn poll(
    journal: &JournalReader,
    query: &EventQuery,
    limit: usize,
    position: Option<u64>,
    names: &dyn Names,
) -> Result<LiveEvents, ReadError> {
    let end = journal.end()?;
    let position = position.unwrap_or(end);
    let backlog = end.checked_sub(position).ok_or_else(|| ReadError::BadCursor(position.to_string()))?;
    let skipped = backlog.saturating_sub(MAX_BACKLOG);
    let mut found = LiveEvents { items: Vec::new(), next: position + skipped, skipped };
    while found.next < end && found.items.len() < limit {
        let mut batch = journal.read_from(found.next, MAX_PAGE)?;
        let room = limit - found.items.len();
        let last = batch.events.iter().enumerate().filter(|(_, event)| query.matches(event)).nth(room - 1);
        if let Some((index, _)) = last {
            // Only the journal knows an event's position, as damage may have left gaps.
            batch = journal.read_from(found.next, index + 1)?;
        }
        found.items.extend(
            batch
                .events
                .into_iter()
                .filter(|event| query.matches(event))
                .take(room)
                .map(|event| event.named(names)),
        );
        found.next = batch.next;
        found.skipped += batch.missed;
    }
    found.items.reverse();
    Ok(found)
}

#[cfg(test)]
mod tests {
    use hopscope_journal::Journal;
    use hopscope_model::{Body, LinkKey, Reading, Reason, Timestamp};

    use super::*;

    /// Event `n` has the value `n`, and every third is a change.
    fn journal_of(count: u64) -> (Journal, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(folder.path(), &Default::default()).unwrap();
        let event = |value| {
            let (link, reading) = (LinkKey::new(1, Some(1)), Reading { value, previous: None });
            let reason = if value % 3 == 0 { Reason::Change } else { Reason::Refresh };
            Event::new(value, Timestamp(value), reason, Body::LinkUtilization { link, reading })
        };
        journal.append((0..count).map(event).collect(), None);
        journal.flush().unwrap();
        (journal, folder)
    }

    fn oldest_first(found: &LiveEvents) -> impl Iterator<Item = u64> {
        found.items.iter().rev().map(|event| event.item.body.reading().unwrap().value)
    }

    #[test]
    fn following_the_cursor_gives_each_matching_event_once() {
        let (journal, _folder) = journal_of(5000);
        let query = EventQuery { reasons: vec![Reason::Change], ..EventQuery::default() };
        let (mut seen, mut position) = (Vec::new(), 0);
        for expected in [700, 700, 267, 0] {
            let found = poll(&journal.reader(), &query, 700, Some(position), &()).unwrap();
            assert_eq!((found.items.len(), found.skipped), (expected, 0));
            seen.extend(oldest_first(&found));
            position = found.next;
        }
        assert_eq!(seen, (0..5000).step_by(3).collect::<Vec<_>>());
        assert_eq!(poll(&journal.reader(), &query, 1, None, &()).unwrap().next, 5000);
        assert!(matches!(poll(&journal.reader(), &query, 1, Some(5001), &()), Err(ReadError::BadCursor(_))));
    }

    #[test]
    fn a_reader_far_behind_is_moved_up_and_told() {
        let (journal, _folder) = journal_of(MAX_BACKLOG + 7);
        let found = poll(&journal.reader(), &EventQuery::default(), 2, Some(0), &()).unwrap();
        assert_eq!((oldest_first(&found).collect(), found.skipped, found.next), (vec![7, 8], 7, 9));
    }
}
