//! The Kafka sink. One thread hands events to librdkafka, which retries without limit and in order.
//! If librdkafka gives up all the same, a new producer repeats every parcel that was not settled.

pub mod packets;
mod receipts;
mod topics;
mod traffic;

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_events::Event;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ThreadedProducer};

use self::receipts::{Receipt, Receipts};
use self::topics::Topics;
pub use self::traffic::traffic_sink;
use crate::feed::{Appetite, Feed, Parcel, Stopped};
use crate::{ExportError, KafkaConfig};

type Producer = ThreadedProducer<Receipts>;

/// The window stays below librdkafka's own queue of 100,000 messages.
pub const APPETITE: Appetite = Appetite { parcel: 2048, linger: Duration::ZERO, window: 50_000 };

/// How long a parcel may go unconfirmed before the ledger shows an error.
const SILENCE: Duration = Duration::from_secs(1);

const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(10);

fn client_config(brokers: &str, config: &KafkaConfig) -> ClientConfig {
    let mut client = ClientConfig::new();
    client
        .set("bootstrap.servers", brokers)
        .set("client.id", "hopscope")
        .set("reconnect.backoff.max.ms", "2000");
    client.extend(config.access_properties().chain(config.properties.clone()));
    client
}

fn producer_config(client: &ClientConfig) -> ClientConfig {
    let mut producer = client.clone();
    producer.set("enable.idempotence", "true").set("acks", "all");
    for (names, value) in [
        (&["message.timeout.ms", "delivery.timeout.ms"][..], "0"),
        (&["compression.type", "compression.codec"], "lz4"),
        // As Java clients partition, so that streams keyed alike can be joined.
        (&["partitioner"], "murmur2_random"),
    ] {
        if names.iter().all(|name| client.get(name).is_none()) {
            producer.set(names[0], value);
        }
    }
    producer
}

pub fn try_settings(config: &KafkaConfig) -> Result<(), String> {
    let mut settings = producer_config(&client_config("", config));
    settings.remove("bootstrap.servers").create::<BaseProducer>().map(drop).map_err(without_value)
}

/// The whole error would repeat a property's value, which may be a password.
fn without_value(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, reason, ..) => reason,
        error => error.to_string(),
    }
}

pub fn start(
    feed: &Arc<Feed>,
    brokers: &str,
    config: &KafkaConfig,
    collector: &str,
) -> Result<(), ExportError> {
    let client = client_config(brokers, config);
    let sink = Sink {
        settings: producer_config(&client),
        topics: Topics::new(config, client),
        feed: feed.clone(),
        collector: collector.to_owned(),
    };
    // Only here does librdkafka find properties that contradict each other.
    let producer =
        sink.new_producer().map_err(|error| ExportError::Setting(format!("kafka.properties: {error}")))?;
    feed.spawn("kafka", move |_| sink.run(producer))
}

struct Sink {
    settings: ClientConfig,
    topics: Topics,
    feed: Arc<Feed>,
    collector: String,
}

impl Sink {
    fn new_producer(&self) -> Result<Producer, String> {
        self.settings.create_with_context(Receipts::new(self.feed.clone())).map_err(without_value)
    }

    fn run(&self, mut producer: Producer) -> Result<(), Stopped> {
        let mut repeats = Vec::new();
        loop {
            let denied = self.feed.persist(|| self.topics.ensure(&producer))?;
            if repeats.is_empty() {
                self.feed.clear_error();
            }
            let reason = self.produce(&producer, repeats, &denied).inspect_err(|Stopped| {
                // Whatever is confirmed now need not be repeated at the next start.
                let _ = producer.flush(Duration::from_millis(200));
            })?;
            repeats = producer.context().abandon();
            drop(producer);
            self.feed.fail(reason);
            self.feed.pause(SILENCE)?;
            producer = self.feed.persist(|| self.new_producer())?;
        }
    }

    /// Returns why the producer can no longer be used.
    fn produce(
        &self,
        producer: &Producer,
        repeats: Vec<Arc<Parcel>>,
        denied: &[String],
    ) -> Result<String, Stopped> {
        let receipts = producer.context();
        let repeats: Vec<_> = repeats.into_iter().map(|parcel| receipts.expect(parcel)).collect();
        let mut watch = Instant::now() + SILENCE;
        for receipt in repeats {
            self.send(producer, &receipt, &mut watch)?;
        }
        loop {
            if let Some(reason) = receipts.breakdown() {
                return Ok(reason);
            }
            if let Some(parcel) = self.feed.take(receipts.are_outstanding().then_some(watch))? {
                self.send(producer, &receipts.expect(Arc::new(parcel)), &mut watch)?;
            }
            if watch <= Instant::now() && receipts.is_silent(SILENCE) {
                // librdkafka would wait half a minute for a deleted topic to come back by itself.
                let absent = self.topics.absent(producer).unwrap_or_default();
                if let Some(name) = absent.into_iter().find(|name| !denied.contains(name)) {
                    return Ok(format!("topic {name} has been deleted, and will be created again"));
                }
            }
            self.report_silence(receipts, &mut watch);
        }
    }

    fn report_silence(&self, receipts: &Receipts, watch: &mut Instant) {
        if *watch <= Instant::now() {
            *watch = Instant::now() + SILENCE;
            receipts.report_silence(SILENCE);
        }
    }

    fn send(&self, producer: &Producer, receipt: &Arc<Receipt>, watch: &mut Instant) -> Result<(), Stopped> {
        let receipts = producer.context();
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for event in receipt.parcel.entries().map(|entry| &entry.event) {
            key.clear();
            value.clear();
            let written =
                write_key(&mut key, event).and_then(|()| Ok(serde_json::to_writer(&mut value, event)?));
            if let Err(error) = written {
                receipts.refuse(receipt, error.to_string());
                continue;
            }
            let topic = self.topics.of(event.body.event_type());
            let headers = OwnedHeaders::new_with_capacity(1)
                .insert(Header { key: "collector", value: Some(&self.collector) });
            let mut record =
                BaseRecord::with_opaque_to(topic, receipt.clone()).key(&key).payload(&value).headers(headers);
            while let Err((error, returned)) = producer.send(record) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                    receipts.fail(receipt, topic, &error);
                    break;
                }
                self.feed.pause(QUEUE_FULL_PAUSE)?;
                self.report_silence(receipts, watch);
                record = returned;
            }
        }
        Ok(())
    }
}

/// Equal keys share a partition, which keeps the events of a flow, queue or link in order.
fn write_key(key: &mut Vec<u8>, event: &Event) -> std::io::Result<()> {
    let body = &event.body;
    if let Some(flow) = body.flow() {
        return write!(key, "{flow}");
    }
    if let Some(link) = body.link() {
        write!(key, "node {}", link.node_id())?;
        link.egress_port().map_or(Ok(()), |port| write!(key, " port {port}"))?;
    }
    body.queue().map_or(Ok(()), |queue| write!(key, " queue {}", queue.queue_id()))
}
