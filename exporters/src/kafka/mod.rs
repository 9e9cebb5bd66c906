//! The Kafka sink. One thread takes a parcel, delivers it, and takes the next.

pub mod packets;
mod publisher;
mod receipts;
mod shipment;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, ThreadedProducer};

pub use self::publisher::Publisher;
use self::receipts::Receipts;
pub use self::shipment::{EVENT_TOPICS, Message, Shipment, TRAFFIC};
use crate::feed::{Appetite, Feed, Stopped};
use crate::{ExportError, KafkaConfig};

type Producer = ThreadedProducer<Receipts>;

/// A parcel stays below librdkafka's own queue of 100,000 messages.
pub const APPETITE: Appetite = Appetite { parcel: 50_000, linger: Duration::ZERO };

/// To set events aside synchronises the disk, so a trickle of them is gathered.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(200);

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
        // No batch may overtake one that is refused. A broker takes a producer's first batch whatever its
        // sequence number, so the guarantee alone is not enough.
        (&["enable.gapless.guarantee"], "true"),
        (&["max.in.flight", "max.in.flight.requests.per.connection"], "1"),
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
    // It would log that it knows no broker.
    settings.set_log_level(rdkafka::config::RDKafkaLogLevel::Emerg);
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
    try_settings(config).map_err(|error| ExportError::Setting(format!("kafka.properties: {error}")))?;
    let publisher = Publisher::new(brokers, config, &EVENT_TOPICS, Some(collector));
    feed.spawn("kafka", move |feed| deliver(feed, publisher))
}

fn deliver(feed: &Feed, mut publisher: Publisher) -> Result<(), Stopped> {
    feed.persist(|| publisher.connect())?;
    feed.show_readiness(Ok(()));
    loop {
        let parcel = feed.take()?;
        let mut shipment: Shipment = parcel.entries().map(|entry| Message::of_event(&entry.event)).collect();
        feed.persist(|| publisher.deliver(&mut shipment, || feed.note_progress()))?;
        feed.settle(&parcel, &shipment.refusals, "")?;
        if !shipment.refusals.is_empty() {
            feed.pause(PAUSE_AFTER_REFUSAL)?;
        }
    }
}
