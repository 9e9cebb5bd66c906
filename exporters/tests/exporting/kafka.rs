//! Against a real broker, read back by kcat.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use hopscope_exporters::ExportError;
use hopscope_model::{Body, Event};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions};
use serde_json::Value;
use tempfile::tempdir;

use crate::support::events::{samples, tied};
use crate::support::fake_influx::FakeInflux;
use crate::support::proxy::Proxy;
use crate::support::{SHORT_TIMEOUT, Setup, TIMEOUT, eventually, service, sink, unique_name};

struct Topics {
    broker: String,
    prefix: String,
}

fn prepare() -> Option<(Setup, Topics)> {
    let topics = Topics { broker: service("HOPSCOPE_TEST_KAFKA")?, prefix: unique_name() };
    let mut setup = Setup::default();
    (setup.kafka.brokers, setup.kafka.topic_prefix) = (Some(topics.broker.clone()), topics.prefix.clone());
    Some((setup, topics))
}

impl Topics {
    /// The partition, key and value of each message.
    fn read(&self, topic: &str) -> Vec<[String; 3]> {
        let output = Command::new("kcat")
            .args(["-C", "-e", "-q", "-X", "fetch.wait.max.ms=20", "-f", "%p|%k|%s\n", "-b", &self.broker])
            .args(["-t", &format!("{}.{topic}", self.prefix)])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let split =
            |line: &str| line.splitn(3, '|').map(String::from).collect::<Vec<_>>().try_into().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().map(split).collect()
    }

    /// Checks that `tied(0..count, flows)` arrived, each flow's events in order, repeats aside.
    fn assert_in_order(&self, count: u64, flows: u64) {
        let (mut by_key, mut partitions) = (BTreeMap::<_, Vec<u64>>::new(), BTreeSet::new());
        let mut seen = BTreeSet::new();
        for [partition, key, value] in self.read("flows") {
            partitions.insert(partition.clone());
            let event: Value = serde_json::from_str(&value).unwrap();
            if seen.insert(value) {
                by_key.entry((key, partition)).or_default().push(event["value"].as_u64().unwrap());
            }
        }
        assert_eq!((seen.len() as u64, by_key.len() as u64, partitions.len()), (count, flows, 4));
        assert!(by_key.values().all(|values| values.is_sorted()));
    }
}

#[test]
fn each_kind_reaches_its_topic_under_its_key() {
    let Some((setup, topics)) = prepare() else { return };
    let dir = tempdir().unwrap();
    let exporters = setup.start(dir.path());
    let events = samples();
    exporters.submit(events.clone());
    exporters.flush(TIMEOUT).unwrap();

    let flows =
        ["tcp [2001:db8::1]:1 > [2001:db8::2]:65535 vlan 42 vni 0", "udp 10.0.0.1:4000 > 192.0.2.9:80"];
    let queues = ["node 4294967295 port 2 queue 7", "node 0 queue 7"];
    for (topic, samples, keys) in [
        ("flows", 0..3, flows),
        ("queues", 3..5, queues),
        ("links", 5..6, ["node 4294967295 port 2", "node 0"]),
        ("congestion", 6..7, queues),
        ("drops", 7..8, flows),
    ] {
        let message = |at: usize| (keys[at / 8].to_owned(), serde_json::to_string(&events[at]).unwrap());
        let mut expected: Vec<_> = samples.flat_map(|at| [at, at + 8]).map(message).collect();
        let mut found: Vec<_> = topics.read(topic).into_iter().map(|[_, key, value]| (key, value)).collect();
        expected.sort();
        found.sort();
        assert_eq!(found, expected, "{topic}");
    }
}

#[test]
fn delivery_resumes_in_order_after_an_outage_and_a_restart() {
    let Some((mut setup, topics)) = prepare() else { return };
    let (dir, proxy, influx) =
        (tempdir().unwrap(), Proxy::to_kafka(&topics.broker), FakeInflux::new(|_| 204));
    setup.kafka.brokers = Some(proxy.address.to_string());
    setup.influx.url = Some(influx.url.clone());
    let exporters = setup.start(dir.path());
    exporters.submit(tied(0..3000, 50));
    exporters.flush(TIMEOUT).unwrap();

    proxy.cut();
    exporters.submit(tied(3000..63_000, 50));
    eventually(|| sink(&exporters, "kafka").error.is_some());
    eventually(|| sink(&exporters, "influx").counts.events_delivered == 63_000);
    assert!(matches!(
        exporters.flush(SHORT_TIMEOUT),
        Err(ExportError::Stalled { sink: "kafka", pending: 60_000, .. })
    ));
    proxy.restore();
    exporters.flush(TIMEOUT).unwrap();
    assert_eq!(sink(&exporters, "kafka").error, None);

    proxy.cut();
    exporters.submit(tied(63_000..66_000, 50));
    eventually(|| sink(&exporters, "kafka").error.is_some());
    drop(exporters);
    let exporters = setup.start(dir.path());
    exporters.submit(tied(66_000..69_000, 50));
    eventually(|| sink(&exporters, "kafka").error.is_some());
    proxy.restore();
    exporters.flush(TIMEOUT).unwrap();
    assert_eq!(sink(&exporters, "kafka").counts.events_delivered, 6000);
    topics.assert_in_order(69_000, 50);
}

#[test]
fn what_librdkafka_gives_up_is_sent_again() {
    let Some((mut setup, topics)) = prepare() else { return };
    let (dir, proxy) = (tempdir().unwrap(), Proxy::to_kafka(&topics.broker));
    setup.kafka.brokers = Some(proxy.address.to_string());
    setup.kafka.properties.insert("message.timeout.ms".into(), "2000".into());
    let exporters = setup.start(dir.path());
    exporters.submit(tied(0..1000, 50));
    exporters.flush(TIMEOUT).unwrap();

    proxy.cut();
    exporters.submit(tied(1000..6000, 50));
    eventually(|| sink(&exporters, "kafka").error.is_some_and(|error| error.contains("MessageTimedOut")));
    proxy.restore();
    exporters.flush(TIMEOUT).unwrap();
    assert_eq!(sink(&exporters, "kafka").counts.events_delivered, 6000);
    topics.assert_in_order(6000, 50);
}

#[test]
fn an_oversized_event_is_refused_alone() {
    let Some((mut setup, topics)) = prepare() else { return };
    setup.kafka.properties.insert("queue.buffering.max.messages".into(), "2".into());
    let mut events = samples();
    let Event { body: Body::Drop { name, .. }, .. } = &mut events[7] else { panic!("not a drop") };
    *name = "x".repeat(2 << 20);
    let dir = tempdir().unwrap();
    let exporters = setup.start(dir.path());
    exporters.submit(events);
    assert!(matches!(exporters.flush(TIMEOUT), Err(ExportError::Refused { count: 1, .. })));
    assert_eq!((sink(&exporters, "kafka").counts.events_delivered, topics.read("drops").len()), (15, 1));
    assert_eq!(sink(&exporters, "kafka").counts.batches_set_aside, 1);
}

#[test]
fn properties_that_rule_out_idempotence_stop_the_start() {
    let (dir, mut setup) = (tempdir().unwrap(), Setup::default());
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    setup.kafka.brokers = Some(unused.local_addr().unwrap().to_string());
    setup.kafka.properties.insert("max.in.flight".into(), "100".into());
    let outcome = setup.try_start(dir.path(), "test");
    assert!(matches!(outcome, Err(ExportError::Setting(complaint)) if complaint.contains("max.in.flight")));
}

#[test]
fn a_deleted_topic_is_named_and_created_again() {
    let Some((mut setup, topics)) = prepare() else { return };
    // So long that librdkafka does not end the stall by itself.
    setup.kafka.properties.insert("topic.metadata.propagation.max.ms".into(), "3600000".into());
    let dir = tempdir().unwrap();
    let exporters = setup.start(dir.path());
    exporters.submit(tied(0..100, 5));
    exporters.flush(TIMEOUT).unwrap();

    let name = format!("{}.flows", setup.kafka.topic_prefix);
    let admin: AdminClient<_> =
        ClientConfig::new().set("bootstrap.servers", &topics.broker).create().unwrap();
    let _request = admin.delete_topics(&[&name], &AdminOptions::new());
    eventually(|| {
        let cluster = admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
        cluster.topics().iter().all(|topic| topic.name() != name)
    });
    exporters.submit(tied(100..200, 5));
    eventually(|| sink(&exporters, "kafka").error.is_some_and(|error| error.contains(&name)));
    exporters.flush(TIMEOUT).unwrap();
    assert_eq!(topics.read("flows").len(), 100);
}
