use hopscope_explain::{History, Incident, IncidentKind, Memory, Question, Severity, Sort, incidents};
use hopscope_index::{HistoryConfig, IndexReader};
use hopscope_model::{Body, Event, LinkKey, Reason, Span};

use crate::support::{PERIODS, START, Site, drop_at, story};

/// With one burst of drops that is a warning.
fn events() -> Vec<Event> {
    let mut events = story(11, 60, 30);
    let time = START + Span::from_secs(400);
    events.extend((0..150).map(|number| Event::new(1 << 20, time, Reason::Dropped, drop_at(7, number))));
    events
}

fn paged(
    history: &mut impl History<Error: std::fmt::Debug>,
    question: &Question,
    limit: usize,
) -> Vec<Incident> {
    let (mut question, mut all) = (question.clone(), Vec::new());
    loop {
        let page = incidents(history, &question, &(), limit).unwrap();
        all.extend(page.items);
        let Some(next) = page.next else { return all };
        question.after = Some(next.parse().unwrap());
    }
}

fn ids(incidents: &[Incident]) -> Vec<u64> {
    incidents.iter().map(|it| it.id.0).collect()
}

#[test]
fn pages_filter_and_sort_over_all_incidents() {
    let (folder, events) = (tempfile::tempdir().unwrap(), events());
    let site = Site::open(folder.path(), &HistoryConfig::default());
    let (mut past, all) = (site.add(&events), paged(&mut Memory::of(&events), &Question::default(), 1000));
    assert!(all.len() > 40);
    type Key = fn(&Incident) -> u64;
    let keys: [(&str, Key); 7] = [
        ("time", |_| 0),
        ("severity", |it| it.severity as u64),
        ("kind", |it| it.kind as u64),
        ("place", |it| u64::from(it.place.node_id) * 100 + u64::from(it.place.egress_port.unwrap())),
        ("duration", |it| it.duration.unwrap()),
        ("drops", |it| it.drops),
        ("flows", |it| it.flow_count as u64),
    ];
    for (name, key) in keys {
        let mut expected = all.clone();
        expected.sort_by_key(|it| (key(it), it.time, it.id));
        for direction in ["asc", "desc"] {
            let sort: Sort = format!("{name}:{direction}").parse().unwrap();
            assert_eq!(
                ids(&paged(&mut past, &Question { sort, ..Question::default() }, 7)),
                ids(&expected),
                "{sort:?}"
            );
            expected.reverse();
        }
    }
    let (kinds, severities) = (vec![IncidentKind::Drops], vec![Severity::Warning, Severity::Critical]);
    let drops = Vec::from_iter(all.iter().filter(|it| it.kind == IncidentKind::Drops).cloned());
    assert_eq!(ids(&paged(&mut past, &Question { kinds, ..Question::default() }, 3)), ids(&drops));
    assert_eq!(ids(&paged(&mut past, &Question { severities, ..Question::default() }, 3)), ids(&all[..1]));
}

#[test]
fn a_position_follows_every_change_over_a_merge_a_restart_and_a_rebuild() {
    let (folder, config) = (tempfile::tempdir().unwrap(), HistoryConfig::default());
    let mut site = Site::open(folder.path(), &config);
    let mut position = site.index.reader().incident_changes_end().unwrap();
    let mut step = |site: &Site, events: &[Event]| {
        site.add(events);
        let changes = site.index.reader().incident_changes(position, 100, &[], &()).unwrap();
        position = changes.next;
        changes.incidents
    };
    let (time, link) = (START, LinkKey::new(7, Some(1)));
    let Body::Drop { flow, name, .. } = drop_at(7, 0) else { panic!() };
    let overflow =
        [Event::new(0, time, Reason::Dropped, Body::Drop { flow, link, queue_id: 0, code: 71, name })];
    let first = step(&site, &overflow).pop().unwrap();
    assert!(step(&site, &[]).is_empty());
    let [grown] = &step(&site, &overflow)[..] else { panic!() };
    assert_eq!((grown.id, grown.drops), (first.id, 2));

    drop(site);
    site = Site::open(folder.path(), &config);
    let (queue, blame) = (link.queue(0), Default::default());
    let body = Body::Congestion { queue, peak: 2000, duration: Span(9), flows: vec![flow], blame };
    let [cause] = &step(&site, &[Event::new(1, time, Reason::End, body)])[..] else { panic!() };
    assert_eq!((cause.kind, cause.drops), (IncidentKind::Congestion, 2));
    assert_eq!(site.index.reader().incident(first.id, &()).unwrap().unwrap().id, cause.id);

    drop(site);
    std::fs::remove_file(folder.path().join("index.sqlite")).unwrap();
    let later = Event::new(2, time + Span::from_secs(99), Reason::Dropped, drop_at(8, 0));
    assert!(step(&Site::open(folder.path(), &config), &[later]).iter().any(|it| it.place.node_id == 8));
}

#[test]
fn format_1_is_read_in_place_and_migrated() {
    let (folder, config) = (tempfile::tempdir().unwrap(), HistoryConfig::default());
    let (path, site) = (folder.path().join("index.sqlite"), Site::open(folder.path(), &config));
    let question = Question { sort: "severity".parse().unwrap(), ..Question::default() };
    let expected = serde_json::json!(paged(&mut site.add(&events()), &question, 1000));
    drop(site);
    let db = rusqlite::Connection::open(&path).unwrap();
    for table in ["incidents", "drops", "episodes", "gaps"] {
        let columns = ["kind", "severity", "drop_count", "flow_count"]
            .map(|it| format!("ALTER TABLE {table} DROP {it};"));
        let key = format!("CREATE INDEX {table}_by_time ON {table} (class, start)");
        db.execute_batch(&format!("DROP INDEX {table}_by_time; {} {key}", columns.concat())).unwrap();
    }
    let saved: Vec<u8> = db.query_row("SELECT data FROM builder", [], |row| row.get(0)).unwrap();
    let mut saved: serde_json::Value = serde_json::from_slice(&saved).unwrap();
    saved[0] = 1.into();
    saved[1].as_object_mut().unwrap().remove("findings").unwrap();
    let saved = saved.to_string().into_bytes();
    db.execute("UPDATE builder SET data = ?, checksum = ?", (&saved, crc32fast::hash(&saved))).unwrap();
    db.execute_batch("DROP TABLE last_change; PRAGMA user_version = 1").unwrap();
    drop(db);

    let (before, journal) =
        (std::fs::read(&path).unwrap(), hopscope_journal::JournalReader::open_untouched(folder.path()));
    let reader =
        IndexReader::open_untouched(folder.path(), &journal.unwrap(), (&config, PERIODS), Vec::new())
            .unwrap();
    assert_eq!(serde_json::json!(paged(&mut reader.past(Vec::new()), &question, 9)), expected);
    assert!(std::fs::read(&path).unwrap() == before);
    let site = Site::open(folder.path(), &config);
    assert_eq!(serde_json::json!(paged(&mut site.add(&[]), &question, 9)), expected);
    assert_eq!(site.index.ledger().rebuilds, 0);
}
