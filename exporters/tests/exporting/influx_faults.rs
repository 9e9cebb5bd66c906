//! Delivery when the server is down, slow or refusing.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hopscope_exporters::ExportError;
use tempfile::tempdir;

use crate::support::events::{samples, tied};
use crate::support::fake_influx::FakeInflux;
use crate::support::{SHORT_TIMEOUT, Setup, TIMEOUT, eventually, read_all, sink};

#[test]
fn a_journal_of_format_1_gives_the_points_that_it_gave() {
    let (dir, server) = (tempdir().unwrap(), FakeInflux::new(|_| 204));
    let journal = include_bytes!("../../../history/journal/tests/fixtures/format-1.sqlite");
    std::fs::write(dir.path().join("journal.sqlite"), journal).unwrap();
    Setup::influx(&server.url).start(dir.path()).flush(TIMEOUT).unwrap();
    assert_eq!(server.lines(), include_str!("../fixtures/format-1.points").lines().collect::<Vec<_>>());
}

/// The series of the last point that a run of this collector writes for the first of the samples.
fn series_of_a_run(folder: &std::path::Path, collector: &str) -> String {
    let server = FakeInflux::new(|_| 204);
    let exporters = Setup::influx(&server.url).try_start(folder, collector).unwrap();
    exporters.submit(samples()[..1].to_vec());
    exporters.flush(TIMEOUT).unwrap();
    let point = server.lines().into_iter().rfind(|line| line.starts_with("flow_path,")).unwrap();
    point.split(",reason=").next().unwrap().replace(",late=1", "")
}

#[test]
fn collectors_without_a_name_have_series_of_their_own_and_keep_them() {
    let (one, other) = (tempdir().unwrap(), tempdir().unwrap());
    let series = series_of_a_run(one.path(), "hopscope");
    assert!(series.starts_with("flow_path,collector=hopscope,collector_id="), "{series}");
    assert_ne!(series_of_a_run(other.path(), "hopscope"), series);
    assert_eq!(series_of_a_run(one.path(), "hopscope"), series);
}

#[test]
fn a_journal_that_has_been_exported_without_an_id_gets_none() {
    let dir = tempdir().unwrap();
    assert_eq!(series_of_a_run(dir.path(), "east"), "flow_path,collector=east");
    assert_eq!(series_of_a_run(dir.path(), "hopscope"), "flow_path,collector=hopscope");
}

#[test]
fn errors_are_shown_and_retried_with_the_token() {
    for failure in [301, 400, 401, 404, 429, 500, 503] {
        let status = Arc::new(AtomicU16::new(failure));
        let server = FakeInflux::new({
            let status = status.clone();
            move |_| status.load(SeqCst)
        });
        let (dir, mut setup) = (tempdir().unwrap(), Setup::influx(&server.url));
        setup.influx.token = Some("open sesame".into());
        let exporters = setup.start(dir.path());
        exporters.submit(tied(0..100, 10));
        eventually(|| sink(&exporters, "influx").counts.retries > 0);
        let complaint = exporters.flush(Duration::ZERO).unwrap_err().to_string();
        assert!(
            complaint.contains(&server.url) && complaint.contains(&format!("HTTP {failure}")),
            "{complaint}"
        );
        assert_eq!(sink(&exporters, "influx").counts.events_pending, 100);

        status.store(204, SeqCst);
        exporters.flush(TIMEOUT).unwrap();
        assert_eq!((sink(&exporters, "influx").error, server.lines().len()), (None, 100));
        let headers = &server.requests()[0].headers;
        assert_eq!([&headers["authorization"], &headers["content-encoding"]], ["Token open sesame", "gzip"]);
    }
}

#[test]
fn a_request_that_is_too_large_is_split_down_to_the_point_at_fault() {
    let too_large = |body: &str| body.len() > 5000 || body.contains("value=77i");
    let server = FakeInflux::new(move |request| if too_large(&request.body) { 413 } else { 204 });
    let dir = tempdir().unwrap();
    let exporters = Setup::influx(&server.url).start(dir.path());
    exporters.submit(tied(0..300, 10));
    assert!(matches!(exporters.flush(TIMEOUT), Err(ExportError::Refused { count: 1, .. })));
    assert_eq!(server.lines().into_iter().collect::<BTreeSet<_>>().len(), 299);
    assert_eq!(sink(&exporters, "influx").counts.events_delivered, 299);
}

#[test]
fn a_restart_repeats_an_unconfirmed_batch_though_later_ones_were_confirmed() {
    let attempted = Arc::new(Mutex::new(String::new()));
    let server = FakeInflux::new({
        let attempted = attempted.clone();
        move |request| match request.body.contains("value=1500i") {
            true => {
                attempted.lock().unwrap().clone_from(&request.body);
                503
            }
            false => 204,
        }
    });
    let (dir, mut setup) = (tempdir().unwrap(), Setup::influx(&server.url));
    setup.influx.batch = 1000;
    let exporters = setup.start(dir.path());
    exporters.submit(tied(0..4096, 10));
    eventually(
        || matches!(sink(&exporters, "influx").counts, counts if counts.events_delivered == 3072 && counts.retries > 0),
    );
    drop(exporters);

    let healthy = FakeInflux::new(|_| 204);
    Setup::influx(&healthy.url).start(dir.path()).flush(TIMEOUT).unwrap();
    let repeated = healthy.lines();
    assert_eq!(repeated.len(), 3072);
    assert_eq!(repeated[..1024], attempted.lock().unwrap().lines().collect::<Vec<_>>());
}

#[test]
fn a_dead_sink_neither_holds_up_a_stop_nor_loses_what_was_queued() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let (dir, mut setup) = (tempdir().unwrap(), Setup::influx(&format!("http://{address}")));
    setup.kafka.brokers = Some(address.to_string());
    let exporters = setup.start(dir.path());
    exporters.submit(samples());
    assert!(matches!(exporters.flush(SHORT_TIMEOUT), Err(ExportError::Stalled { pending: 16, .. })));
    exporters.submit(samples());
    drop(exporters);
    assert_eq!(read_all(&Setup::default().start(dir.path()).journal.reader()).0.len(), 32);
}

#[test]
fn what_retention_takes_from_a_stalled_sink_is_counted() {
    let status = Arc::new(AtomicU16::new(503));
    let server = FakeInflux::new({
        let status = status.clone();
        move |_| status.load(SeqCst)
    });
    let (dir, mut setup) = (tempdir().unwrap(), Setup::influx(&server.url));
    setup.journal.max_mib = 1;
    let exporters = setup.start(dir.path());
    exporters.journal.hold_for_cursors(SHORT_TIMEOUT);
    exporters.submit(tied(0..100_000, 1000));
    assert!(matches!(exporters.flush(SHORT_TIMEOUT), Err(ExportError::Stalled { .. })));
    let counts = sink(&exporters, "influx").counts;
    assert!(
        counts.events_missed > 0 && counts.events_missed + counts.events_pending == 100_000,
        "{counts:?}"
    );

    status.store(204, SeqCst);
    assert!(matches!(exporters.flush(TIMEOUT), Err(ExportError::Missed { .. })));
    let counts = sink(&exporters, "influx").counts;
    assert_eq!(counts.events_delivered, server.lines().len() as u64);
    assert_eq!(counts.events_delivered + counts.events_missed, 100_000);
}

#[test]
fn holding_loses_nothing_to_a_slow_sink() {
    let server = FakeInflux::new(|_| {
        std::thread::sleep(Duration::from_millis(20));
        204
    });
    let (dir, mut setup) = (tempdir().unwrap(), Setup::influx(&server.url));
    (setup.journal.max_mib, setup.influx.connections, setup.influx.gzip) = (1, 1, false);
    let exporters = setup.start(dir.path());
    exporters.journal.hold_for_cursors(TIMEOUT);
    exporters.submit(tied(0..200_000, 1000));
    exporters.submit(tied(200_000..200_001, 1000));
    assert!(sink(&exporters, "influx").counts.events_delivered > 0, "a full queue did not block");
    exporters.flush(TIMEOUT).unwrap();
    assert!(exporters.journal.ledger().events_retired > 100_000);
    assert_eq!(server.lines().len(), 200_001);
}
