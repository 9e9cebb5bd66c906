use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hopscope_model::statistics::{Batch, Histogram, NodePair, PairStats, QueueStats};
use hopscope_model::{Filters, LinkKey, When};
use rusqlite::Connection;

use super::ranges::Ranges;
use super::series::Detail;
use super::slice::Encoded;
use super::upkeep::Upkeep;
use super::*;
use crate::HistoryConfig;

/// A midnight.
const START: u64 = 1_767_571_200;
const NOW: Timestamp = Timestamp(2_000_000_000_000_000_000);

fn open(folder: &Path, config: &HistoryConfig) -> StatsStore {
    let store = StatsStore::open(folder, config, true).unwrap();
    store.wait_for_room();
    store
}

/// Of one queue, at a second after `START`.
fn batch(second: u64, node: u32, latencies: &[u32]) -> Batch {
    let mut batch = Batch::new(time(START + second));
    let (packets, hop_latency) = (latencies.len() as u64, Histogram::from_iter(latencies.iter().copied()));
    batch.pairs.insert(
        NodePair { first: node, last: 9 },
        PairStats { packets, drops: 0, path_latency: hop_latency.clone() },
    );
    batch.queues.insert(
        LinkKey::new(node, Some(1)).queue(0),
        QueueStats { packets, hop_latency, ..QueueStats::default() },
    );
    batch
}

fn steady(folder: &Path, config: &HistoryConfig, seconds: u64) -> StatsStore {
    let store = open(folder, config);
    store.submit((0..seconds).step_by(10).map(|second| batch(second, 1, &[1000])).collect(), None);
    store.flush().unwrap();
    store
}

fn during(by: By, since: u64, until: u64) -> Question {
    let [since, until] = [since, until].map(|second| Some(When::At(time(START + second))));
    Question::new(by, Filters { since, until, ..Filters::default() }, 1000)
}

fn packets(answer: &Answer) -> u64 {
    answer.items.iter().map(|row| row.figures.packets).sum()
}

fn covered(answer: &Answer) -> [u64; 3] {
    let Period { since, until, resolution, .. } = answer.period;
    [seconds(since) - START, seconds(until) - START, seconds(Timestamp(resolution))]
}

fn sql(folder: &Path, statement: &str) {
    Connection::open(folder.join(FILE_NAME)).unwrap().execute_batch(statement).unwrap();
}

#[test]
fn a_series_reads_back_as_it_was_and_damage_is_no_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut histogram = || {
            let (mut histogram, [range, size]) = (Histogram::default(), [random.u32(..32), random.u32(..64)]);
            for _ in 0..random.usize(..60) {
                histogram.add_many(random.u32(..) >> range, random.u64(..) >> size >> random.u32(..4));
            }
            histogram
        };
        let (hop_latency, depth) = (histogram(), histogram());
        let (packets, next_node) =
            (random.u64(..) >> random.u32(..64), [None, Some(0), Some(u32::MAX)][random.usize(..3)]);
        let stats = QueueStats {
            packets,
            bytes: u64::MAX,
            hop_latency,
            depth,
            next_node,
            is_last: true,
            ..QueueStats::default()
        };
        let series = Series { stats, minutes: Vec::new() };
        let mut bytes = series.encode(0..5);
        assert_eq!(Series::decode(&bytes, 0..5, Detail::Minutes), Some(series));
        assert_eq!(Series::decode(&bytes[..bytes.len() - 1], 0..5, Detail::Minutes), None);
        for _ in 0..20 {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            Series::round_trip(&bytes).inspect(|[first, second]| assert_eq!(first.stats, second.stats));
        }
    }
}

#[test]
fn ranges_are_a_set() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let (mut ranges, mut members) = (Ranges::default(), [false; 60]);
        for _ in 0..8 {
            let start = random.usize(..50);
            let end = start + random.usize(..10);
            ranges.insert(start as u64..end as u64);
            members[start..end].fill(true);
        }
        assert!(ranges.runs().flatten().eq((0..60).filter(|at| members[*at as usize])));
        assert!(ranges.holes(7..40).flatten().eq((7..40).filter(|at| !members[*at as usize])));
    }
}

/// Batches come in parts, late, and again for the same times as after a step back of the clock.
#[test]
fn any_period_agrees_with_the_packets_themselves() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let (mut store, mut all) = (open(folder.path(), &HistoryConfig::default()), Vec::new());
    let mut clock = 0;
    for step in 0..1500 {
        clock = if step == 900 { clock - 4000 } else { clock + random.u64(..40) };
        let second = if random.u8(..50) == 0 { random.u64(..=clock) } else { clock };
        let (node, scale) = (random.u32(1..4), random.u32(8..16));
        let latencies = Vec::from_iter((0..random.usize(1..9)).map(|_| random.u32(..1 << scale)));
        store.submit(vec![batch(second, node, &latencies)], None);
        all.extend(latencies.into_iter().map(|latency| (second, node, latency)));
        if step % 23 == 0 {
            store.flush().unwrap();
        } else if step % 400 == 0 {
            drop(store);
            store = open(folder.path(), &HistoryConfig::default());
        }
    }
    store.flush().unwrap();
    let mut resolutions = BTreeMap::new();
    for _ in 0..40 {
        let since = 10 * random.u64(..clock / 10);
        let until = since + 10 + 10 * (random.u64(..3000) >> random.u32(..6));
        let by = [By::Queue, By::Node, By::Pair][random.usize(..3)];
        let answer = store.reader().answer(&during(by, since, until), NOW).unwrap();
        let within = || all.iter().filter(|(second, ..)| (since..until).contains(second));
        assert_eq!(
            (&covered(&answer)[..2], packets(&answer)),
            (&[since, until][..], within().count() as u64)
        );
        let intervals = std::collections::BTreeSet::from_iter(within().map(|(second, ..)| second / 10));
        assert_eq!(answer.period.observed, time(10 * intervals.len() as u64).0);
        for row in &answer.items {
            let node = row.place.node_id.or(row.place.src_node_id);
            let mut exact = Vec::from_iter(within().filter(|it| Some(it.1) == node).map(|it| it.2));
            exact.sort_unstable();
            let Percentiles { p50, p99, p999, max } = row.figures.latency().unwrap();
            assert_eq!(Some(&max), exact.last());
            for (found, thousandths) in [(p50, 500), (p99, 990), (p999, 999)] {
                let exact = exact[(exact.len() * thousandths).div_ceil(1000) - 1];
                assert!(f64::from(found.abs_diff(exact)) <= 0.04 * f64::from(exact), "{found} {exact}");
            }
        }
        let map = store.reader().heat_map(&during(by, since, until), Metric::Latency, NOW).unwrap();
        for (column, counts) in (0..).zip(&map.counts) {
            let (begin, step) = (seconds(map.period.since) - START, seconds(Timestamp(map.step)));
            let period = begin + column * step..until.min(begin + (column + 1) * step);
            assert_eq!(
                counts.iter().sum::<u64>(),
                all.iter().filter(|it| period.contains(&it.0)).count() as u64
            );
        }
        *resolutions.entry(covered(&answer)[2]).or_insert(0) += 1;
    }
    assert!(resolutions.keys().eq(&[10, 300, 3600]), "{resolutions:?}");
    assert!(store.ledger().is_balanced());
}

#[test]
fn coarse_slices_widen_the_period_and_still_know_their_minutes() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), &HistoryConfig::default());
    // Two slow packets in 120 spoil a minute, and one does not.
    let slow = |second: u64| usize::from(second.is_multiple_of(600)) + usize::from(second % 300 == 20);
    let latencies = |second| [vec![50_000; 20 - slow(second)], vec![900_000; slow(second)]].concat();
    store
        .submit((0..8 * 3600).step_by(10).map(|second| batch(second, 1, &latencies(second))).collect(), None);
    store.flush().unwrap();
    let question = Question { slo: Some(Span::from_micros(60)), ..during(By::Port, 3910, 7800) };
    let ask = || {
        let answer = store.reader().answer(&question, NOW).unwrap();
        let slo = answer.items[0].figures.slo.as_ref().unwrap();
        let missed = ((1.0 - slo.packet_share) * packets(&answer) as f64).round() as u64;
        (covered(&answer), slo.minutes, slo.minutes - slo.minutes_within, missed)
    };
    assert_eq!(ask(), ([3910, 7800, 300], 65, 6, 19));
    sql(folder.path(), "DELETE FROM slices WHERE level = 1 AND rolled_up");
    assert_eq!(ask(), ([3900, 7800, 300], 65, 6, 19));
    sql(folder.path(), "DELETE FROM slices WHERE level = 2 AND rolled_up");
    assert_eq!(ask(), ([3600, 10_800, 3600], 120, 12, 36));
    assert_eq!(store.reader().heat_map(&question, Metric::Latency, NOW).unwrap().counts.len(), 2);
}

#[test]
fn a_full_resolution_evicts_no_other_and_the_file_keeps_to_the_limits() {
    let folder = tempfile::tempdir().unwrap();
    let config = HistoryConfig { stats_10s_max_mib: 1, ..HistoryConfig::default() };
    let (store, mut random) = (open(folder.path(), &config), fastrand::Rng::with_seed(4));
    let (model, mut sent) = (simulated::fat_tree(time(START), &mut random), 0);
    for second in (0..3000).step_by(10) {
        sent += model.queues.values().map(|stats| stats.packets).sum::<u64>();
        store.submit(vec![Batch { start: time(START + second), ..model.clone() }], None);
        if second % 100 == 90 {
            store.flush().unwrap();
        }
    }
    let reader = store.reader();
    let reach = reader.reach(&config).unwrap();
    assert!(reach[0].bytes <= 1 << 20 && reach[0].oldest > Some(time(START + 1000)), "{reach:?}");
    assert_eq!([reach[1].oldest, reach[2].oldest], [Some(time(START)); 2]);
    assert_eq!(packets(&reader.answer(&during(By::Node, 0, 3000), NOW).unwrap()), sent);
    assert!(reader.retired_position().unwrap() > 0 && store.ledger().slices_retired > 100);
    drop(store);
    let (bytes, counted) =
        (fs::metadata(folder.path().join(FILE_NAME)).unwrap().len(), reach[0].bytes + reach[1].bytes);
    assert!(bytes < counted * 5 / 4, "{bytes} {counted}");
    let kept = (START + 3000 - seconds(reach[0].oldest.unwrap())) / 10;
    assert!(
        reach[0].bytes / kept * 8640 < 100 << 20,
        "a day takes {} MiB",
        (reach[0].bytes / kept * 8640) >> 20
    );
}

#[test]
fn quiet_windows_are_rolled_up_and_each_resolution_has_its_own_age() {
    let (mut db, day) = (file::empty().unwrap(), Span::from_secs(DAY));
    let levels = |db: &Connection| {
        db.query_row("SELECT group_concat(level, '' ORDER BY level) FROM slices", [], |row| {
            row.get::<_, String>(0)
        })
        .unwrap()
    };
    let long_ago = Timestamp::now() - day.times(2);
    for second in [0, 0, 10] {
        Encoded::of_batch(batch(second, 1, &[7]), 1).add(&db, long_ago).unwrap();
    }
    let mut upkeep =
        Upkeep::new(&HistoryConfig { stats_10s_max_age: day.times(3), ..HistoryConfig::default() });
    for (after, expected) in [(5, "000"), (20, "11"), (100, "112"), (1000, "1123")] {
        upkeep.run(&mut db, long_ago + Span::from_secs(after)).unwrap();
        assert_eq!(levels(&db), expected);
    }
    Upkeep::new(&HistoryConfig::default()).run(&mut db, Timestamp::now()).unwrap();
    assert_eq!(levels(&db), "23");
}

#[test]
fn a_roll_up_that_fails_half_way_doubles_nothing() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(folder.path(), &HistoryConfig::default()));
    let mut db = Connection::open(folder.path().join(FILE_NAME)).unwrap();
    (0..60).for_each(|at| Encoded::of_batch(batch(10 * at, 1, &[7]), 1).add(&db, NOW).unwrap());
    let count =
        || packets(&StatsReader::open(folder.path()).answer(&during(By::Port, 0, 3600), NOW).unwrap());
    let mut upkeep = Upkeep::new(&HistoryConfig::default());
    // The coarse slice is written by then, and its sources are being marked.
    let fail = format!(
        "WHEN NEW.rolled_up AND NEW.start = {} BEGIN SELECT RAISE(ABORT, 'killed'); END",
        START + 450
    );
    db.execute_batch(&format!("CREATE TEMP TRIGGER kill BEFORE INSERT ON slices {fail}")).unwrap();
    assert!(upkeep.run(&mut db, NOW + Span::from_secs(60)).is_err());
    assert_eq!(count(), 60);
    db.execute_batch("DROP TRIGGER kill").unwrap();
    upkeep.run(&mut db, NOW + Span::from_secs(60)).unwrap();
    assert_eq!(count(), 60);
}

#[test]
fn another_resolution_stands_in_for_a_damaged_slice_or_the_answer_says_what_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let store = steady(folder.path(), &HistoryConfig::default(), 3600);
    let ask = || store.reader().answer(&during(By::Port, 0, 3600), NOW).unwrap();
    let ids = |level, second| {
        format!("SELECT id + 1 FROM slices WHERE level = {level} AND start = {}", START + second)
    };
    sql(folder.path(), &format!("UPDATE blocks SET data = x'00' WHERE id IN ({})", ids(2, 300)));
    assert_eq!((packets(&ask()), ask().period.damaged, ask().period.unobserved.len()), (360, 1, 0));
    sql(folder.path(), &format!("DELETE FROM blocks WHERE id IN ({})", ids(1, 310)));
    let answer = ask();
    assert_eq!((packets(&answer), answer.period.unobserved[0].since), (359, time(START + 310)));
    assert_eq!((store.ledger().slices_damaged, store.warnings().len()), (2, 1));
}

#[test]
fn a_damaged_file_is_repaired_whichever_page_is_hit() {
    let model = tempfile::tempdir().unwrap();
    drop(steady(model.path(), &HistoryConfig::default(), 3000));
    let bytes = fs::read(model.path().join(FILE_NAME)).unwrap();
    // Pages 1 and 2 are the roots of the two tables, without which nothing can be found.
    for page in (0..bytes.len() / file::PAGE_BYTES).filter(|page| ![1, 2].contains(page)) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE_NAME);
        fs::write(&path, &bytes).unwrap();
        let offset = (page * file::PAGE_BYTES) as u64;
        fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .write_all_at(&[0xa5; file::PAGE_BYTES], offset)
            .unwrap();
        let store = open(folder.path(), &HistoryConfig::default());
        let ask = || store.reader().answer(&during(By::Port, 0, 3600), NOW);
        let _may_find_it = ask();
        store.submit(vec![batch(3500, 1, &[1000])], None);
        store.flush().unwrap();
        let answer = ask().unwrap();
        assert_eq!(time(10 * packets(&answer)).0, answer.period.observed, "page {page}");
        assert!(
            packets(&answer) == 301 || packets(&answer) > 200 && !store.warnings().is_empty(),
            "page {page}"
        );
    }
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    sql(folder.path(), "PRAGMA user_version = 2");
    assert!(matches!(
        StatsStore::open(folder.path(), &HistoryConfig::default(), true),
        Err(StatsError::NewerFormat(2))
    ));
    assert!(matches!(StatsReader::open(folder.path()).end(), Err(StatsError::NewerFormat(2))));
}

#[test]
fn what_cannot_be_written_waits_and_is_counted_at_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("later");
    let store = open(&missing, &HistoryConfig::default());
    store.submit(vec![batch(0, 1, &[5])], Some("one".into()));
    assert!(matches!(store.flush(), Err(StatsError::Unwritten { count: 1, .. })));
    assert_eq!((store.bookmark(), store.warnings().len()), (None, 1));
    fs::create_dir(&missing).unwrap();
    store.flush().unwrap();
    assert_eq!(
        (store.bookmark().as_deref(), store.warnings().len(), store.ledger().batches_written),
        (Some("one"), 0, 1)
    );
    drop(store);
    assert_eq!(open(&missing, &HistoryConfig::default()).bookmark().as_deref(), Some("one"));
}

#[test]
fn a_cursor_sees_an_interval_again_when_it_gains() {
    let folder = tempfile::tempdir().unwrap();
    let store = steady(folder.path(), &HistoryConfig::default(), 100);
    let reader = store.reader();
    let changes = reader.changed_after(0, 100).unwrap();
    assert!(changes.iter().map(|(_, start)| seconds(*start) - START).eq((0..100).step_by(10)));
    assert_eq!(changes[9].0, reader.end().unwrap());
    store.submit(vec![batch(10, 1, &[3000])], None);
    store.flush().unwrap();
    assert!(
        reader.changed_after(changes[9].0, 100).unwrap().iter().map(|change| change.1).eq([time(START + 10)])
    );
    assert_eq!(reader.interval(time(START + 10)).unwrap(), batch(10, 1, &[1000, 3000]));
}

#[test]
fn a_comparison_and_an_open_period_go_by_what_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let store = steady(folder.path(), &HistoryConfig::default(), 1000);
    store.submit(vec![batch(100, 2, &[5]), batch(900, 1, &[5])], None);
    store.flush().unwrap();
    let (all, now) = (Question::new(By::Node, Filters::default(), 10), time(START + 1005));
    assert_eq!(covered(&store.reader().answer(&all, NOW).unwrap())[..2], [0, 1000]);
    let compared = |seconds| {
        store
            .reader()
            .answer(&Question { against: Some(Span::from_secs(seconds)), ..all.clone() }, now)
            .unwrap()
    };
    let counts =
        |row: &Row| (row.place.node_id, row.figures.packets, row.against.as_ref().map(|it| it.packets));
    assert_eq!(
        Vec::from_iter(compared(500).items.iter().map(counts)),
        [(Some(1), 51, Some(50)), (Some(2), 0, Some(1))]
    );
    assert!(compared(5000).items.iter().all(|row| row.against.is_none()));
}

#[test]
fn an_uplink_that_carries_nothing_counts_against_its_node() {
    let folder = tempfile::tempdir().unwrap();
    let (store, mut random) = (open(folder.path(), &HistoryConfig::default()), fastrand::Rng::with_seed(5));
    let mut batches = [0, 7200].map(|second| simulated::fat_tree(time(START + second), &mut random));
    let uplink = |node| LinkKey::new(node, Some(3)).queue(0);
    batches[1].queues.remove(&uplink(101));
    batches.iter_mut().for_each(|batch| _ = batch.queues.remove(&uplink(203)));
    store.submit(batches.into(), None);
    store.flush().unwrap();
    let answer = store.reader().answer(&during(By::Uplinks, 7200, 7210), NOW).unwrap();
    let idle = |row: &Row| {
        let idle = row.figures.uplinks.iter().flatten().find(|uplink| uplink.packets == 0)?;
        Some((row.place.node_id?, row.figures.imbalance?, idle.egress_port, idle.next_node_id))
    };
    assert_eq!(
        Vec::from_iter(answer.items.iter().map_while(idle)),
        [(101, 2.0, Some(3), 201), (203, 2.0, None, 301)]
    );
    assert!(answer.items.len() == 16 && answer.items[2].figures.imbalance < Some(1.1));
}
