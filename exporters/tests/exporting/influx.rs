//! Against a real InfluxDB, read back by query.

use std::time::SystemTime;

use hopscope_exporters::ExportError;
use hopscope_model::ledger::{Ledger, ReporterLedger, SenderLedger, tally};
use hopscope_model::*;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::events::{NOON, event, flow, of_sets, samples, tied};
use crate::support::proxy::Proxy;
use crate::support::{Setup, TIMEOUT, eventually, service, sink};

struct Database {
    url: String,
    name: String,
}

fn prepare() -> Option<(Setup, Database)> {
    let url = service("HOPSCOPE_TEST_INFLUX")?;
    let setup = Setup::influx(&url);
    let name = setup.influx.database.clone();
    Some((setup, Database { url, name }))
}

impl Database {
    /// An object for each row, with its tags and the columns that are not null.
    fn rows(&self, query: &str) -> Vec<Value> {
        let request = ureq::get(format!("{}/query", self.url)).config().proxy(None).build();
        let mut reply =
            request.query_pairs([("db", &*self.name), ("epoch", "ns"), ("q", query)]).call().unwrap();
        let reply: Value = serde_json::from_reader(reply.body_mut().as_reader()).unwrap();
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let mut rows = Vec::new();
        for series in list(&reply["results"][0]["series"]) {
            for values in list(&series["values"]) {
                let mut row = series["tags"].as_object().cloned().unwrap_or_default();
                let columns =
                    list(&series["columns"]).into_iter().map(|name| name.as_str().unwrap().to_owned());
                row.extend(columns.zip(list(&values)).filter(|(_, value)| !value.is_null()));
                rows.push(row.into());
            }
        }
        rows
    }

    fn total(&self, query: &str, column: &str) -> u64 {
        self.rows(query).iter().map(|row| row[column].as_u64().unwrap()).sum()
    }

    fn events(&self) -> u64 {
        let types: Vec<_> = EventType::ALL.iter().map(|event_type| event_type.name()).collect();
        self.total(&format!("SELECT count(time_ns) FROM \"{}\"", types.join("\",\"")), "count")
    }
}

#[test]
fn every_type_reads_back() {
    let Some((setup, database)) = prepare() else { return };
    let dir = tempdir().unwrap();
    let exporters = setup.start(dir.path());
    exporters.submit(samples());
    exporters.flush(TIMEOUT).unwrap();

    assert_eq!(database.events(), 16);
    let expected = json!({
        "time": NOON + 1, "time_ns": NOON, "id": samples()[10].id, "collector": "test", "reason": "new",
        "flow": "udp 10.0.0.1:4000 > 192.0.2.9:80", "src_ip": "10.0.0.1", "dst_ip": "192.0.2.9",
        "protocol": 17, "src_port": 4000, "dst_port": 80, "node_id": "3", "hop": 2, "value": 1900,
    });
    assert_eq!(database.rows("SELECT * FROM hop_latency WHERE src_ip = '10.0.0.1'"), [expected]);
    let edges = [
        json!({"time": 0, "id": "1-2", "source": "1", "target": "2", "sum": 2}),
        json!({"time": 0, "id": "2-3", "source": "2", "target": "3", "sum": 2}),
    ];
    assert_eq!(database.rows("SELECT sum(paths) FROM path_edge GROUP BY id, source, target"), edges);
}

#[test]
fn a_set_has_a_point_for_each_member() {
    let Some((setup, database)) = prepare() else { return };
    let dir = tempdir().unwrap();
    let exporters = setup.start(dir.path());
    exporters.submit(of_sets());
    exporters.flush(TIMEOUT).unwrap();

    assert_eq!(database.events(), 4);
    let set = "0000000000000001";
    let members = [
        json!({"time": NOON, "path_set": set, "path": "1,7,2", "share": 0.75, "latency": 900}),
        json!({"time": NOON, "path_set": set, "path": "1,8,2", "share": 0}),
    ];
    assert_eq!(database.rows("SELECT path_set, path, share, latency FROM path_member"), members);
    assert_eq!(database.rows("SELECT path_set FROM flow_path")[0]["path_set"], set);
    assert_eq!(database.total("SELECT flow_count FROM dead_link WHERE egress_port = '7'", "flow_count"), 40);
    assert_eq!(database.total("SELECT sum(paths) FROM path_edge WHERE id = '1-8'", "sum"), 1);
}

#[test]
fn ties_survive_an_outage_and_a_restart_without_loss_or_duplicates() {
    let Some((mut setup, database)) = prepare() else { return };
    let (dir, proxy) = (tempdir().unwrap(), Proxy::to_http(&database.url));
    setup.influx.url = Some(format!("http://{}", proxy.address));
    let exporters = setup.start(dir.path());
    exporters.submit(tied(0..3000, 100));
    exporters.flush(TIMEOUT).unwrap();

    proxy.cut();
    exporters.submit(tied(3000..6000, 100));
    eventually(|| sink(&exporters, "influx").error.is_some());
    proxy.restore();
    exporters.flush(TIMEOUT).unwrap();
    assert_eq!(database.events(), 6000);

    proxy.cut();
    exporters.submit(tied(6000..9000, 100));
    drop(exporters);
    let exporters = setup.start(dir.path());
    exporters.submit(tied(9000..12_000, 100));
    proxy.restore();
    exporters.flush(TIMEOUT).unwrap();
    assert_eq!((database.events(), sink(&exporters, "influx").counts.events_delivered), (12_000, 6000));
    drop(exporters);

    // As after a crash that lost the cursor.
    let journal = crate::support::database(dir.path());
    journal.execute("DELETE FROM cursors", []).unwrap();
    let exporters = setup.start(dir.path());
    exporters.flush(TIMEOUT).unwrap();
    assert_eq!((database.events(), sink(&exporters, "influx").counts.events_delivered), (12_000, 12_000));
}

#[test]
fn names_stay_text() {
    let Some((mut setup, mut database)) = prepare() else { return };
    database.name += r#" "x"; DROP DATABASE y &db=z#é%20"#;
    setup.influx.database = database.name.clone();
    let collector = "a b,c=\"d\" é\nforged value=1i\\";
    let names = [("q\"uote, =", "q\"uote, ="), ("\\", "%5C"), ("a\r\nb", "a%0D%0Ab"), ("", "")];

    let dir = tempdir().unwrap();
    let exporters = setup.try_start(dir.path(), collector).unwrap();
    let link = LinkKey::new(1, None);
    let drop = |name: &str| Body::Drop { flow: flow(0), link, queue_id: 0, code: 1, name: name.into() };
    exporters.submit(
        (0..).zip(names).map(|(at, (name, _))| event(at, NOON, Reason::Dropped, drop(name))).collect(),
    );
    exporters.flush(TIMEOUT).unwrap();

    let rows = database.rows("SELECT * FROM \"drop\"");
    let stored: Vec<_> = rows.iter().map(|row| row["drop_reason"].as_str().unwrap_or("")).collect();
    assert_eq!(stored, names.map(|(_, stored)| stored));
    assert_eq!(rows[0]["collector"], "a b,c=\"d\" é%0Aforged value=1i%5C");
    assert_eq!(database.rows("SHOW MEASUREMENTS").len(), 1);
}

#[test]
fn points_older_than_the_retention_are_refused_and_the_rest_stored() {
    let Some((mut setup, database)) = prepare() else { return };
    setup.influx.retention = Some(Span::from_secs(7200));
    let dir = tempdir().unwrap();
    let exporters = setup.start(dir.path());
    let mut events = samples();
    events[..5].iter_mut().for_each(|event| event.time = Timestamp(1_000_000));
    events[5..].iter_mut().for_each(|event| event.time = SystemTime::now().into());
    exporters.submit(events.clone());
    let outcome = exporters.flush(TIMEOUT);
    let is_explained = |reason: &str| reason.contains("retention");
    assert!(
        matches!(&outcome, Err(ExportError::Refused { count: 5, reason, .. }) if is_explained(reason)),
        "{outcome:?}"
    );
    assert_eq!((database.events(), sink(&exporters, "influx").counts.events_delivered), (11, 11));

    let file = dir.path().join("refused").read_dir().unwrap().next().unwrap().unwrap().path();
    let batch: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert_eq!((&batch["sink"], &batch["refused"]), (&"influx".into(), &5.into()));
    assert!(is_explained(batch["reason"].as_str().unwrap()));
    assert_eq!(batch["events"], serde_json::to_value(&events[..5]).unwrap());
}

#[test]
fn the_ledger_is_recorded() {
    let Some((setup, database)) = prepare() else { return };
    let dir = tempdir().unwrap();
    let exporters = setup.start(dir.path());
    let sender = SenderLedger {
        address: "192.0.2.7".parse().ok(),
        node_id: None,
        reports_received: 5,
        reports_lost_upstream: 0,
        rejected: tally([]),
        last_seen: Timestamp(NOON - 30),
    };
    let mut ledger = Ledger {
        senders: vec![sender.clone(), sender],
        reporter: Some(ReporterLedger { rejected: tally([("short", 2), ("odd", 1)]), ..Default::default() }),
        sinks: exporters.ledger(),
        ..Ledger::default()
    };
    ledger.sinks.get_mut("influx").unwrap().error = Some("said \"no\"\nthen \\".into());
    exporters.record_ledger(Timestamp(NOON), &ledger, Vec::new());
    eventually(|| !database.rows("SELECT * FROM ledger_sender").is_empty());

    assert_eq!(database.total("SELECT rejected FROM ledger WHERE stage = 'reporter'", "rejected"), 3);
    assert_eq!(database.total("SELECT value FROM ledger_tally WHERE label = 'short'", "value"), 2);
    assert_eq!(
        database.rows("SELECT error FROM ledger WHERE stage = 'influx'")[0]["error"],
        "said \"no\" then \\"
    );
    let senders = database.rows("SELECT reports_received, silent_ns FROM ledger_sender");
    assert_eq!(senders, [json!({"time": NOON, "reports_received": 10, "silent_ns": 30})]);
}

/// The seven events of a new flow over five of 300 switches with 16 ports each. A hundred flows
/// share each timestamp, and one in ten is 50 ms behind.
fn new_flow(number: u64, random: &mut fastrand::Rng) -> impl Iterator<Item = Event> + use<> {
    let time = NOON + number / 100 * 100_000 - if number.is_multiple_of(10) { 50_000_000 } else { 0 };
    let (flow, reading) = (flow(number), Reading { value: 1000, previous: None });
    let (mut path, mut node_id) = (Path::new(), random.u32(..300));
    let mut bodies = vec![Body::FlowLatency { flow, reading }];
    for hop in 0..5 {
        let port = random.u16(..16);
        path.push(PathHop::new(node_id, Some(port), None));
        bodies.push(Body::HopLatency { flow, node_id, hop, egress_port: None, reading });
        node_id = (node_id + 1 + u32::from(port)) % 300;
    }
    bodies.push(Body::FlowPath { flow, path, previous: None, sets: Default::default() });
    (number * 7..).zip(bodies).map(move |(serial, body)| event(serial, time, Reason::New, body))
}

/// `HOPSCOPE_TEST_FLOWS=1000000` runs this at full size.
#[test]
fn series_follow_the_network_and_not_the_flows() {
    let Some((setup, database)) = prepare() else { return };
    let flows: u64 = std::env::var("HOPSCOPE_TEST_FLOWS").map_or(20_000, |flows| flows.parse().unwrap());
    let (dir, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let exporters = setup.start(dir.path());
    exporters.journal.hold_for_cursors(TIMEOUT);
    (0..flows).for_each(|number| exporters.submit(new_flow(number, &mut random).collect()));
    exporters.flush(TIMEOUT).unwrap();

    let (series, points) = (database.total("SHOW SERIES EXACT CARDINALITY", "count"), database.events());
    println!("{flows} flows: {series} series, {points} points of events");
    // The two flow measurements, each node's two and each link's one, and a late twin of each.
    assert!((300..=2 * (2 + 2 * 300 + 300 * 16)).contains(&series), "{series}");
    assert_eq!(points, flows * 7);
    assert_eq!(database.total("SELECT sum(paths) FROM path_edge", "sum"), flows * 4);
    assert_eq!(database.total("SELECT sum(paths) FROM path_node", "sum"), flows * 5);
    let wanted = flow(flows / 2);
    let found =
        database.rows(&format!("SELECT flow, path FROM flow_path WHERE src_ip = '{}'", wanted.src_ip()));
    assert!(found.len() == 1 && found[0]["flow"] == wanted.to_string(), "{found:?}");
}
