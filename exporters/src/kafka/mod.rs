//! The Kafka sink. One thread takes a batch, delivers it, and takes the next.

mod delivery_reports;
mod message;
pub mod packets;
mod publisher;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use hopscope_journal::Batching;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, ThreadedProducer};

use self::delivery_reports::DeliveryContext;
pub use self::message::{EVENT_TOPICS, Message, MessageBatch, TRAFFIC};
pub use self::publisher::Publisher;
use crate::sink::{Sink, Stopped};
use crate::{ExportError, KafkaConfig};

type Producer = ThreadedProducer<DeliveryContext>;

/// A batch stays below librdkafka's own queue of 100,000 messages.
pub const BATCHING: Batching = Batching { events: 50_000, linger: Duration::ZERO };

/// A dead letter synchronises the disk, so a trickle of refusals is gathered.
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

pub fn start(sink: &Arc<Sink>, config: &KafkaConfig) -> Result<(), ExportError> {
    try_settings(config).map_err(|error| ExportError::Setting(format!("kafka.properties: {error}")))?;
    let publisher = Publisher::new(&sink.address, config, &EVENT_TOPICS, Some(&sink.collector));
    sink.spawn("kafka", move |sink| deliver(sink, publisher))
}

fn deliver(sink: &Sink, mut publisher: Publisher) -> Result<(), Stopped> {
    sink.retry(|| publisher.connect())?;
    sink.show_readiness(Ok(()));
    loop {
        let (batch, names) = (sink.read()?, sink.inventory.current());
        let mut messages: MessageBatch =
            batch.entries().map(|entry| Message::of_event(&entry.event, &*names)).collect();
        sink.retry(|| publisher.deliver(&mut messages, || sink.cursor.note_progress()))?;
        sink.ack(&batch, &messages.refusals, "")?;
        if !messages.refusals.is_empty() {
            sink.pause(PAUSE_AFTER_REFUSAL)?;
        }
    }
}
