//! The topic `PREFIX.packets`, keyed by flow.

use std::time::Duration;

use hopscope_model::Packet;

use super::message::PACKETS;
use super::{Message, MessageBatch, Publisher};
use crate::KafkaConfig;
use crate::packets::Deliver;

const TIMEOUT: Duration = Duration::from_secs(6);

pub fn deliverer(brokers: &str, config: &KafkaConfig) -> Deliver {
    let mut publisher = Publisher::new(brokers, config, &[PACKETS], None);
    let message = |packet: &Packet| Message {
        topic: PACKETS,
        key: packet.flow.to_string(),
        value: serde_json::to_vec(packet).unwrap_or_default(),
    };
    Box::new(move |packets| {
        let mut batch: MessageBatch = packets.iter().map(message).collect();
        let failure = publisher.deliver_within(&mut batch, TIMEOUT).err();
        let reason = failure.or_else(|| batch.refusals.values().next().cloned());
        reason.map_or(Ok(()), |reason| Err((batch.confirmed(), reason)))
    })
}
