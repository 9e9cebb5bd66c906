//! One look at what the journal has gained since a position. The route repeats it until there is something.

use hopscope_journal::{JournalReader, ReadError};
use hopscope_model::{Event, EventQuery, MAX_PAGE};
use serde::Serialize;

/// A reader further behind than this is moved up, which also bounds the work of one look.
const MAX_BACKLOG: u64 = 250_000;

#[derive(Debug, Default, Serialize)]
pub struct News {
    /// Newest first, as in every list.
    pub items: Vec<Event>,
    #[serde(serialize_with = "as_text")]
    pub next: u64,
    /// Events, matching or not, that were passed over unread.
    pub skipped: u64,
}

fn as_text<S: serde::Serializer>(position: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(position)
}

/// The first `limit` matching events from `position` on. With no position, only where to begin.
pub fn look(
    journal: &JournalReader,
    query: &EventQuery,
    limit: usize,
    position: Option<u64>,
) -> Result<News, ReadError> {
    let end = journal.end()?;
    let position = position.unwrap_or(end);
    let backlog = end.checked_sub(position).ok_or_else(|| ReadError::BadCursor(position.to_string()))?;
    let skipped = backlog.saturating_sub(MAX_BACKLOG);
    let mut news = News { items: Vec::new(), next: position + skipped, skipped };
    while news.next < end && news.items.len() < limit {
        let mut stretch = journal.read_from(news.next, MAX_PAGE)?;
        let room = limit - news.items.len();
        let last = stretch.events.iter().enumerate().filter(|(_, event)| query.matches(event)).nth(room - 1);
        if let Some((index, _)) = last {
            // Only the journal knows an event's position, as damage may have left gaps.
            stretch = journal.read_from(news.next, index + 1)?;
        }
        news.items.extend(stretch.events.into_iter().filter(|event| query.matches(event)).take(room));
        news.next = stretch.next;
        news.skipped += stretch.missed;
    }
    news.items.reverse();
    Ok(news)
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

    fn oldest_first(news: &News) -> impl Iterator<Item = u64> {
        news.items.iter().rev().map(|event| event.body.reading().unwrap().value)
    }

    #[test]
    fn following_the_cursor_gives_each_matching_event_once() {
        let (journal, _folder) = journal_of(5000);
        let query = EventQuery { reasons: vec![Reason::Change], ..EventQuery::default() };
        let (mut seen, mut position) = (Vec::new(), 0);
        for expected in [700, 700, 267, 0] {
            let news = look(&journal.reader(), &query, 700, Some(position)).unwrap();
            assert_eq!((news.items.len(), news.skipped), (expected, 0));
            seen.extend(oldest_first(&news));
            position = news.next;
        }
        assert_eq!(seen, (0..5000).step_by(3).collect::<Vec<_>>());
        assert_eq!(look(&journal.reader(), &query, 1, None).unwrap().next, 5000);
        assert!(matches!(look(&journal.reader(), &query, 1, Some(5001)), Err(ReadError::BadCursor(_))));
    }

    #[test]
    fn a_reader_far_behind_is_moved_up_and_told() {
        let (journal, _folder) = journal_of(MAX_BACKLOG + 7);
        let news = look(&journal.reader(), &EventQuery::default(), 2, Some(0)).unwrap();
        assert_eq!((oldest_first(&news).collect(), news.skipped, news.next), (vec![7, 8], 7, 9));
    }
}
