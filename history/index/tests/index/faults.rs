use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::channel;

use hopscope_explain::{History, Lookup, Memory, RecordKind};
use hopscope_index::{HistoryConfig, Index, IndexError, IndexSettings};
use hopscope_model::ledger::Ledger;
use hopscope_model::{Event, FlowFilter, Reason, Span};

use crate::support::{PERIODS, START, Site, all, drop_at, open_journal, story};

#[test]
fn events_that_left_the_journal_unread_are_counted_and_dated() {
    let (folder, events, config) =
        (tempfile::tempdir().unwrap(), story(6, 300, 100), HistoryConfig::default());
    Site::open(folder.path(), &config).add(&events[..1000]);
    let journal = open_journal(folder.path(), false);
    events[1000..].chunks(2000).for_each(|batch| journal.append(batch.to_vec(), None));
    drop(journal);

    let site = Site::open(folder.path(), &config);
    assert!(site.index.finish().unwrap_err().to_string().contains("missed"));
    let (reader, missed) = (site.index.reader(), site.index.ledger().events_missed);
    let [gap] = &reader.gaps(None, None).unwrap()[..] else { panic!("not one gap") };
    assert_eq!(
        (gap.start, gap.end, gap.count),
        (events[999].time, events[1000 + missed as usize].time, Some(missed))
    );
    let is_partial =
        |time| reader.past(Vec::new()).paths_at(&FlowFilter::default(), time, 1).unwrap().is_partial;
    assert_eq!([START, gap.start + Span(1), gap.end + Span(1)].map(is_partial), [false, true, false]);
}

#[test]
fn statistics_that_find_a_live_index_behind_are_a_loss() {
    lose_three(0, 256);
    lose_three(100 << 20, 2);
}

fn lose_three(bytes_each: usize, room: usize) {
    let (folder, config) = (tempfile::tempdir().unwrap(), HistoryConfig::default());
    let journal = open_journal(folder.path(), true);
    let settings = IndexSettings { config: &config, periods: PERIODS, is_live: true, is_temporary: true };
    let index = Index::start(folder.path(), &journal, settings).unwrap();
    let ((hold, held), (release, released)) = (channel(), channel());
    index.amend(0, move |_| {
        hold.send(()).unwrap();
        released.recv().unwrap()
    });
    held.recv().unwrap();
    (0..room + 3).for_each(|_| index.amend(bytes_each, |_| {}));
    release.send(()).unwrap();
    let losses = Ledger { index: Some(index.ledger()), ..Ledger::default() }.losses();
    let lost = losses.iter().filter(|it| it.count > 0).map(|it| (it.stage.as_str(), it.cause, it.count));
    assert_eq!(Vec::from_iter(lost), [("index", "statistics_unjudged", 3)]);
}

#[test]
fn no_event_overtakes_the_statistics_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let Site { index, journal } = Site::open(folder.path(), &HistoryConfig::default());
    let add_drop = |node| {
        journal.append(vec![Event::new(node as u64, START, Reason::Dropped, drop_at(node, 1))], None);
        journal.flush().unwrap();
    };
    // Each stops the index in a step, once that has chosen its events, and tells what the builder holds.
    let pause = || {
        let ((tell, told), (release, released)) = (channel(), channel());
        index.amend(0, move |builder| {
            tell.send(String::from_utf8(builder.save()).unwrap()).unwrap();
            released.recv().unwrap()
        });
        move || (told.recv().unwrap(), release)
    };
    let (mut held, mut release) = pause()();
    for node in [777_001, 777_002] {
        let next = pause();
        add_drop(node);
        release.send(()).unwrap();
        (held, release) = next();
    }
    release.send(()).unwrap();
    assert!(held.contains("777001") && !held.contains("777002"), "{held}");
}

#[test]
fn a_damaged_index_is_rebuilt_from_the_journal_and_from_what_can_be_read_of_it() {
    let (folder, events, config) =
        (tempfile::tempdir().unwrap(), story(7, 300, 100), HistoryConfig::default());
    let (path, expected) =
        (folder.path().join("index.sqlite"), all(&mut Memory::of(&events), RecordKind::Episode));
    let site = Site::open(folder.path(), &config);
    site.add(&events);
    site.await_retirement();
    let horizon = site.journal.reader().oldest().unwrap();
    drop(site);
    // One letter of the oldest episode, which SQLite does not notice.
    let (lost, bytes) = (expected.last().unwrap(), fs::read(&path).unwrap());
    let file = fs::File::options().write(true).open(&path).unwrap();
    for (at, _) in bytes.windows(lost.data.len()).enumerate().filter(|(_, it)| *it == lost.data.as_bytes()) {
        file.write_all_at(b"X", at as u64 + 3).unwrap();
    }

    let site = Site::open(folder.path(), &config);
    let lookup = Lookup { kind: RecordKind::Episode, limit: 9999, ..Lookup::default() };
    assert!(matches!(site.add(&[]).records(&lookup), Err(IndexError::Damaged(_))));
    let mut past = site.add(&[]);
    let found = past.records(&lookup).unwrap();
    assert!(lost.end < horizon && found.is_partial);
    assert_eq!(found.items, expected[..expected.len() - 1]);
    assert!(
        past.paths_at(&FlowFilter::default(), START + Span::from_secs(20), 999).unwrap().items.len() > 200
    );
    let gaps = Vec::from_iter(
        site.index.reader().gaps(None, None).unwrap().into_iter().map(|gap| (gap.stage, gap.end)),
    );
    assert_eq!((gaps.len(), site.index.ledger().rebuilds), (2, 1));
    assert!(gaps.contains(&("index".into(), horizon)));
    assert!(gaps.iter().any(|(stage, end)| stage == "findings" && *end > horizon));
}

#[test]
fn damage_anywhere_is_survived() {
    let (folder, events, config) = (tempfile::tempdir().unwrap(), story(8, 40, 30), HistoryConfig::default());
    let (path, mut random) = (folder.path().join("index.sqlite"), fastrand::Rng::with_seed(9));
    let expected = all(&mut Site::open(folder.path(), &config).add(&events), RecordKind::Incident);
    let (whole, mut rebuilds) = (fs::read(&path).unwrap(), 0);
    for page in (0..whole.len()).step_by(4096) {
        let mut bytes = whole.clone();
        random.fill(&mut bytes[page..page + 4096]);
        fs::write(&path, bytes).unwrap();
        let site = Site::open(folder.path(), &config);
        let ask = || {
            let _ = site.index.finish();
            let mut past = site.index.reader().past(Vec::new());
            past.flows_at(&FlowFilter::default(), START + Span::from_secs(290), 0, 99)?;
            past.records(&Lookup { limit: 9999, ..Lookup::default() })
        };
        assert_eq!(ask().or_else(|_| ask()).unwrap().items, expected, "at {page}");
        rebuilds += site.index.ledger().rebuilds;
    }
    assert!(rebuilds >= 10, "{rebuilds}");
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let (folder, config) = (tempfile::tempdir().unwrap(), &HistoryConfig::default());
    rusqlite::Connection::open(folder.path().join("index.sqlite"))
        .unwrap()
        .pragma_update(None, "user_version", 3)
        .unwrap();
    let settings = IndexSettings { config, periods: PERIODS, is_live: true, is_temporary: true };
    let outcome = Index::start(folder.path(), &open_journal(folder.path(), true), settings);
    assert!(matches!(outcome, Err(IndexError::NewerFormat { found: 3, .. })));
    assert!(!folder.path().join("index.sqlite.damaged").exists());
}
