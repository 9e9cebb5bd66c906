//! A journal that is damaged, or cannot be written.

use std::fs;
use std::path::Path;
use std::time::Duration;

use hopscope_journal::{Batching, Cursor, Journal, JournalError, JournalReader};
use hopscope_model::{Event, EventQuery};
use tempfile::tempdir;

use crate::events::{samples, tied};
use crate::support::{database, eventually, read_all};
use crate::{journal_of, open, open_one_mib};

const PAGE: usize = 8192;
const FAIL: &str =
    "CREATE TRIGGER fail BEFORE INSERT ON batches BEGIN SELECT RAISE(ABORT, 'disk is full'); END";

/// Oldest first.
fn query_all(reader: &JournalReader) -> Vec<Event> {
    let (mut events, mut cursor) = (Vec::new(), None);
    loop {
        let page = reader.page(&EventQuery::default(), 1000, cursor.as_deref()).unwrap();
        events.extend(page.items);
        let Some(next) = page.next else { return events.into_iter().rev().collect() };
        cursor = Some(next);
    }
}

/// Acknowledges all that a cursor has yet to pass.
fn consume(journal: &Journal) -> (Vec<Event>, Cursor) {
    journal.flush().unwrap();
    let cursor = journal.cursor("test", Batching { events: usize::MAX, linger: Duration::ZERO });
    let batch = cursor.read().unwrap().unwrap();
    cursor.ack(&batch);
    (batch.entries().map(|entry| entry.event.clone()).collect(), cursor)
}

/// Rows large enough to spill into pages of their own, and enough small ones to fill several.
fn journal_of_many_pages() -> (Vec<Event>, Vec<u8>) {
    let (dir, events) = (tempdir().unwrap(), tied(0..6048, 100));
    let journal = open(dir.path());
    for batch in [&events[..2048]].into_iter().chain(events[2048..].chunks(100)) {
        journal.append(batch.to_vec(), None);
        journal.flush().unwrap();
    }
    drop(journal);
    (events, fs::read(dir.path().join("journal.sqlite")).unwrap())
}

/// Starts on a damaged file, and checks all that must hold whatever the damage. Returns the events left.
fn survivors(events: &[Event], damaged: &[u8], what: &str) -> usize {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("journal.sqlite"), damaged).unwrap();
    let journal = open_one_mib(dir.path());
    let (kept, _) = read_all(&journal.reader());
    assert!(kept.iter().all(|event| *event == events[event.id.serial as usize]), "{what}");
    assert!(query_all(&journal.reader()) == kept, "{what}");
    assert!(kept.len() == events.len() || journal.damage().is_some(), "{what}");

    // Enough that retention has to get past the damage.
    let later = tied(10_000..80_000, 100);
    for batch in later.chunks(10_000) {
        journal.append(batch.to_vec(), None);
        journal.flush().expect(what);
    }
    eventually(|| journal.ledger().events_retired >= events.len() as u64);
    let newest = journal.reader().page(&EventQuery::default(), 1, None).unwrap().items;
    assert_eq!((journal.error(), newest.first()), (None, later.last()), "{what}");
    kept.len()
}

#[test]
fn a_destroyed_page_costs_only_its_own_events() {
    let (events, intact) = journal_of_many_pages();
    for page in 0..intact.len() / PAGE {
        let mut damaged = intact.clone();
        damaged[page * PAGE..][..PAGE].fill(0xa5);
        let lost = events.len() - survivors(&events, &damaged, &format!("page {page}"));
        match page {
            // The header, the cursors and the extent.
            0 | 2 | 3 => assert_eq!(lost, 0, "page {page}"),
            // The root of the rows.
            1 => {}
            _ => assert!(lost <= 2048 + 400, "page {page} cost {lost}"),
        }
    }
}

#[test]
fn a_file_that_is_cut_short_keeps_its_older_events() {
    let (events, intact) = journal_of_many_pages();
    assert!(survivors(&events, &intact[..intact.len() * 3 / 4], "cut short") > events.len() / 2);
    assert_eq!(survivors(&events, &intact[..50], "cut in the header"), 0);
}

#[test]
fn a_damaged_field_of_the_header_costs_nothing() {
    let (events, intact) = journal_of_many_pages();
    // The magic, the page size, the versions, the page count, the free list, the schema's format, and ours.
    for at in [0, 16, 18, 19, 28, 35, 39, 47, 60] {
        let mut damaged = intact.clone();
        damaged[at] ^= 0x55;
        assert_eq!(survivors(&events, &damaged, &format!("byte {at}")), events.len(), "byte {at}");
    }
}

#[test]
fn damage_to_the_oldest_rows_of_an_old_journal_spares_the_others() {
    let dir = journal_of(Vec::new());
    let far = "UPDATE extent SET start_position = 1000000000, end_position = 1000000000";
    database(dir.path()).execute_batch(far).unwrap();
    let events = tied(0..3072, 100);
    open(dir.path()).append(events.clone(), None);
    let damage = "UPDATE batches SET checksum = 0 WHERE end_position = 1000001024; DELETE FROM extent";
    database(dir.path()).execute_batch(damage).unwrap();
    assert!(query_all(&open(dir.path()).reader()) == events[1024..]);
}

#[test]
fn a_repair_keeps_the_cursors_and_the_bookmark() {
    let dir = tempdir().unwrap();
    let journal = open(dir.path());
    journal.append(tied(0..100, 10), Some("here".into()));
    assert_eq!(consume(&journal).0, tied(0..100, 10));
    drop(journal);
    database(dir.path()).execute_batch("UPDATE extent SET end_position = 7").unwrap();

    let journal = open(dir.path());
    journal.append(tied(100..200, 10), None);
    assert_eq!((consume(&journal).0, journal.bookmark()), (tied(100..200, 10), Some("here".into())));
    assert_eq!((journal.ledger().repairs, read_all(&journal.reader())), (1, (tied(0..200, 10), 0)));
    assert!(dir.path().join("journal.sqlite.damaged").exists());
}

#[test]
fn damaged_rows_are_skipped_and_counted() {
    let events = tied(0..5120, 100);
    let dir = journal_of(events.clone());
    database(dir.path())
        .execute_batch(
            "UPDATE batches SET data = unhex(substr(hex(data), 1, 6) || 'FF' || substr(hex(data), 9))
             WHERE end_position = 2048;
             UPDATE batches SET count = 'many', kinds = x'00' WHERE end_position = 5120;",
        )
        .unwrap();
    let intact = [&events[..1024], &events[2048..4096]].concat();

    let journal = open(dir.path());
    let (consumed, cursor) = consume(&journal);
    assert_eq!((&consumed, cursor.lag().missed, cursor.lag().pending), (&intact, 2048, 0));
    assert_eq!(journal.reader().page(&EventQuery::default(), 1, None).unwrap().items, intact[3071..]);
    assert_eq!(read_all(&journal.reader()), (intact, 2048));
}

fn failing(data_dir: &Path) -> Journal {
    let journal = open(data_dir);
    database(data_dir).execute_batch(FAIL).unwrap();
    journal
}

#[test]
fn a_failed_write_waits_with_its_bookmark_until_it_succeeds() {
    let dir = tempdir().unwrap();
    let journal = failing(dir.path());
    journal.append(samples(), Some("after the samples".into()));
    eventually(|| journal.ledger().retries > 1);
    assert!(journal.error().unwrap().contains("disk is full"));
    assert_eq!(journal.bookmark(), None);

    database(dir.path()).execute_batch("DROP TRIGGER fail").unwrap();
    eventually(|| journal.bookmark().is_some());
    assert_eq!((journal.error(), read_all(&journal.reader())), (None, (samples(), 0)));
}

#[test]
fn past_the_queue_limit_the_oldest_are_given_up_and_counted() {
    let (dir, events) = (tempdir().unwrap(), tied(0..300_000, 100));
    let journal = failing(dir.path());
    events.chunks(1000).for_each(|batch| journal.append(batch.to_vec(), None));
    database(dir.path()).execute_batch("DROP TRIGGER fail").unwrap();
    eventually(|| journal.ledger().events_queued == 0);
    let failed = journal.ledger().events_failed as usize;
    assert!((160_000..250_000).contains(&failed), "{failed}");
    assert!(read_all(&journal.reader()).0 == events[failed..]);
}

#[test]
fn a_flush_does_not_wait_for_a_journal_that_fails() {
    let dir = tempdir().unwrap();
    let journal = failing(dir.path());
    journal.append(tied(0..5, 1), None);
    assert!(matches!(journal.flush(), Err(JournalError::Unwritten { count: 5, .. })));
}

#[test]
fn a_failure_to_retire_is_reported_though_commits_succeed() {
    let dir = tempdir().unwrap();
    let journal = open_one_mib(dir.path());
    database(dir.path()).execute_batch(&FAIL.replace("INSERT", "DELETE")).unwrap();
    journal.append(tied(0..100_000, 100), None);
    eventually(|| journal.error().is_some());
    journal.append(tied(100_000..100_001, 1), None);
    eventually(|| journal.ledger().events_written == 100_001);
    assert!(journal.error().unwrap().contains("cannot retire old events"));

    database(dir.path()).execute_batch("DROP TRIGGER fail").unwrap();
    eventually(|| journal.error().is_none() && journal.ledger().events_retired > 0);
}
