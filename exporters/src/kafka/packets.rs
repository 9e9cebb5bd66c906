//! The topic `PREFIX.packets`, keyed by flow.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use super::topics::Topics;
use super::{client_config, producer_config};
use crate::packets::Deliver;
use crate::{ExportError, KafkaConfig};

const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
struct Confirmed(AtomicU64);

impl ClientContext for Confirmed {}

impl ProducerContext for Confirmed {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(outcome.is_ok().into(), SeqCst);
    }
}

pub fn deliverer(brokers: &str, config: &KafkaConfig) -> Result<Deliver, ExportError> {
    let client = client_config(brokers, config);
    let mut settings = producer_config(&client);
    settings.remove("delivery.timeout.ms").set("message.timeout.ms", PATIENCE.as_millis().to_string());
    let producer: BaseProducer<Confirmed> = (settings.create_with_context(Confirmed::default()))
        .map_err(|error| ExportError::Setting(format!("kafka.properties: {error}")))?;
    let (topic, topics, mut has_topic) =
        (format!("{}.packets", config.topic_prefix), Topics::new(config, client), false);
    Ok(Box::new(move |packets| {
        // Whether it existed, or the broker will not let us make it, shows at the first message.
        has_topic = has_topic || topics.create(&[&topic]).is_ok();
        let mut reason = "the broker did not confirm them".to_owned();
        for packet in packets {
            let (key, value) = (packet.flow.to_string(), serde_json::to_vec(packet).unwrap_or_default());
            if let Err((error, _)) = producer.send(BaseRecord::to(&topic).key(&key).payload(&value)) {
                reason = error.to_string();
            }
        }
        let _ = producer.flush(2 * PATIENCE);
        let confirmed = producer.context().0.swap(0, SeqCst);
        if confirmed >= packets.len() as u64 { Ok(()) } else { Err((confirmed, reason)) }
    }))
}
