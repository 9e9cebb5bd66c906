//! Storage, queries and limits.

use std::fs;
use std::path::Path;

use hopscope_journal::{Journal, JournalConfig, JournalError, ReadError};
use hopscope_model::*;
use tempfile::tempdir;

use crate::events::{NOON, event, of_sets, samples, tied};
use crate::support::{database, eventually, read_all};
use crate::{journal_of, open, open_one_mib};

fn try_start(data_dir: &Path) -> Option<JournalError> {
    Journal::open(data_dir, &JournalConfig::default()).err()
}

/// The fixture is never regenerated. Its row is dated 2262, so that no age limit retires it.
#[test]
fn format_1_is_still_read_and_written() {
    let old = tempdir().unwrap();
    fs::write(old.path().join("journal.sqlite"), include_bytes!("../fixtures/format-1.sqlite")).unwrap();
    assert_eq!(read_all(&open(old.path()).reader()), (samples(), 0));

    let row = |data_dir: &Path| -> (Vec<u8>, String) {
        let columns = "SELECT data, json_array(end_position, count, kinds, earliest, latest, horizon, checksum) FROM batches";
        database(data_dir).query_one(columns, [], |row| row.try_into()).unwrap()
    };
    assert_eq!(row(journal_of(samples()).path()), row(old.path()));

    assert_eq!(database(old.path()).pragma_query_value(None, "user_version", |row| row.get(0)), Ok(3));
    assert_eq!(read_all(&open(old.path()).reader()), (samples(), 0));
}

/// The fixture is never regenerated. It is the first one, migrated and then given an event with culprits.
#[test]
fn format_2_holds_culprits_after_the_rows_of_format_1() {
    let mut blamed = samples().into_iter().find(|it| matches!(it.body, Body::Congestion { .. })).unwrap();
    if let Body::Congestion { flows, blame, .. } = &mut blamed.body {
        blame.culprits = Culprits::rank(flows.iter().copied().zip([700, 200]).collect(), 1000);
        assert!(!blame.culprits.0.is_empty());
    }
    let (migrated, kept) = (tempdir().unwrap(), tempdir().unwrap());
    fs::write(migrated.path().join("journal.sqlite"), include_bytes!("../fixtures/format-1.sqlite")).unwrap();
    open(migrated.path()).append(vec![blamed.clone()], None);
    fs::write(kept.path().join("journal.sqlite"), include_bytes!("../fixtures/format-2.sqlite")).unwrap();
    let expected = ([samples(), vec![blamed]].concat(), 0);
    for journal in [migrated, kept] {
        assert_eq!(read_all(&open(journal.path()).reader()), expected);
    }
}

#[test]
fn blame_keeps_its_groups_and_evidence() {
    let flow = FlowKey::v6("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap(), 6, 1, 2);
    let groups = [(Grouping::Destination, flow.dst_ip()), (Grouping::SourcePrefix, [10, 0, 0, 7].into())];
    let blame = Blame::judge(Evidence {
        basis: Basis::Standing,
        since: Timestamp(7),
        reports: 1000,
        bytes: 100_000,
        largest_packet: 50,
        sampling: Some(2),
        flows: vec![FlowCount { flow, bytes: 20_000 }],
        groups: groups
            .map(|(by, address)| GroupCount { group: Group::new(by, address), bytes: 80_000 })
            .into(),
    });
    assert_eq!((blame.culprits.0.len(), blame.culprit_groups.len()), (1, 2));
    let (queue, reading) = (LinkKey::new(1, None).queue(2), Reading { value: 9, previous: Some(8) });
    let so_far = CongestionSoFar { peak: 9, duration: 5, flows: vec![flow], blame: blame.clone() };
    let events = vec![
        event(
            1,
            1,
            Reason::Refresh,
            Body::QueueOccupancy { queue, reading, congestion: Some(so_far.into()) },
        ),
        event(
            2,
            2,
            Reason::End,
            Body::Congestion { queue, peak: 9, duration: Span(6), flows: vec![], blame },
        ),
    ];
    assert_eq!(read_all(&open(journal_of(events.clone()).path()).reader()), (events, 0));
}

#[test]
fn format_3_holds_sets_of_paths_and_dead_links() {
    assert_eq!(read_all(&open(journal_of(of_sets()).path()).reader()), (of_sets(), 0));
}

#[test]
fn extreme_values_survive() {
    let queue = LinkKey::new(u32::MAX, Some(u16::MAX - 1)).queue(255);
    let reading = Reading { value: u64::MAX, previous: Some(u64::MAX) };
    let events: Vec<_> = [u64::MAX, 0, u64::MAX, 1 << 63, u64::MAX]
        .map(|extreme| {
            event(
                extreme,
                extreme,
                Reason::Expired,
                Body::QueueOccupancy { queue, reading, congestion: None },
            )
        })
        .into();
    let dir = journal_of(events.clone());
    assert_eq!(read_all(&open(dir.path()).reader()), (events, 0));
}

#[test]
fn pages_equal_a_plain_filter_while_events_are_added() {
    let dir = tempdir().unwrap();
    let journal = open(dir.path());
    let (mut random, samples, mut all) = (fastrand::Rng::with_seed(2), samples(), Vec::new());
    let mut add = |all: &mut Vec<Event>, count: usize| {
        // A few kinds at a time, so that the summaries of rows differ.
        let kinds = [random.usize(..16), random.usize(..16)];
        let first = all.len();
        for serial in (first as u64..).take(count) {
            let sample = samples[kinds[random.usize(..2)]].clone();
            all.push(event(serial, NOON + serial - random.u64(..500), sample.reason, sample.body));
        }
        journal.append(all[first..].to_vec(), None);
        journal.flush().unwrap();
    };
    for count in [1, 3000, 7, 1024, 1, 1500].into_iter().chain([40; 30]) {
        add(&mut all, count);
    }

    let since = FlowFilter { since: Some(Timestamp(NOON + 3900)), ..FlowFilter::default() };
    let by_port = FlowFilter { dst_port: Some(80), ..FlowFilter::default() };
    for query in [
        EventQuery::default(),
        EventQuery { types: vec![EventType::Congestion, EventType::Drop], ..EventQuery::default() },
        EventQuery { reasons: vec![Reason::New], filter: by_port, ..EventQuery::default() },
        EventQuery { filter: since, ..EventQuery::default() },
    ] {
        let expected: Vec<_> = all.iter().rev().filter(|event| query.matches(event)).cloned().collect();
        let (mut found, mut cursor) = (Vec::new(), None);
        loop {
            let page = journal.reader().page(&query, 97, cursor.as_deref()).unwrap();
            assert!(page.items.len() == 97 || page.next.is_none());
            found.extend(page.items);
            add(&mut all, 5);
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
        assert!(!expected.is_empty() && found == expected, "{query:?}");
    }

    for cursor in ["", "abc", "-1", "99999999", "99999999999999999999999"] {
        let outcome = journal.reader().page(&EventQuery::default(), 1, Some(cursor));
        assert!(matches!(outcome, Err(ReadError::BadCursor(_))), "{cursor}");
    }
}

#[test]
fn a_long_search_comes_back_with_a_cursor_and_summaries_spare_it() {
    let dir = tempdir().unwrap();
    let journal = open(dir.path());
    journal.append(samples(), None);
    (0..21).for_each(|_| journal.append(tied(0..100_000, 10), None));
    journal.flush().unwrap();
    let reader = journal.reader();

    let by_queue = EventQuery { queue_id: Some(7), ..EventQuery::default() };
    let first = reader.page(&by_queue, 100, None).unwrap();
    assert!(first.items.is_empty() && first.next.is_some());
    assert_eq!(reader.page(&by_queue, 100, first.next.as_deref()).unwrap().items.len(), 8);

    let by_type = EventQuery { types: vec![EventType::Drop], ..EventQuery::default() };
    assert_eq!(reader.page(&by_type, 100, None).unwrap().items.len(), 2);
}

#[test]
fn the_size_limit_retires_the_oldest() {
    let dir = tempdir().unwrap();
    let events = tied(0..200_000, 1000);
    open_one_mib(dir.path()).append(events.clone(), None);

    let (kept, missed) = read_all(&open(dir.path()).reader());
    assert!(kept.len() > 15_000 && kept == events[missed as usize..]);
    assert!(fs::metadata(dir.path().join("journal.sqlite")).unwrap().len() < 3 << 19);
}

#[test]
fn the_age_limit_empties_an_idle_journal_and_positions_go_on() {
    let dir = tempdir().unwrap();
    let config = JournalConfig { max_age: Span::from_secs(1), ..JournalConfig::default() };
    let journal = Journal::open(dir.path(), &config).unwrap();
    journal.append(samples(), None);
    eventually(|| journal.ledger().events_retired == 16);
    drop(journal);

    // The events' own times are long past, and must not count.
    open(dir.path()).append(samples(), None);
    assert_eq!(read_all(&open(dir.path()).reader()), (samples(), 16));
}

#[test]
fn local_trouble_stops_a_start() {
    let dir = tempdir().unwrap();
    let running = open(dir.path());
    assert!(matches!(try_start(dir.path()), Some(JournalError::InUse { .. })));
    assert!(matches!(try_start(&dir.path().join("journal.lock")), Some(JournalError::Unusable { .. })));
    drop(running);

    database(dir.path()).pragma_update(None, "user_version", 4).unwrap();
    assert!(matches!(try_start(dir.path()), Some(JournalError::NewerFormat { found: 4, .. })));
}

#[test]
fn a_drop_keeps_a_code_of_any_width() {
    let flow = FlowKey::v4([192, 0, 2, 1].into(), [192, 0, 2, 9].into(), 6, 1, 2);
    let drop = |(at, (code, name)): (u64, (u16, &str))| {
        let body = Body::Drop { flow, link: LinkKey::new(1, None), queue_id: 0, code, name: name.into() };
        event(at, NOON, Reason::Dropped, body)
    };
    let codes = [(255, "unknown"), (255, ""), (259, "no_buffer_space"), (u16::MAX, ""), (3, "")];
    let events = Vec::from_iter((0..).zip(codes).map(drop));
    assert_eq!(read_all(&open(journal_of(events.clone()).path()).reader()), (events, 0));
}
