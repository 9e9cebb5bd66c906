//! The topic `PREFIX.packets`, keyed by flow.

use std::time::Duration;

use hopscope_model::Packet;

use super::shipment::PACKETS;
use super::{Message, Publisher, Shipment};
use crate::KafkaConfig;
use crate::packets::Deliver;

const PATIENCE: Duration = Duration::from_secs(6);

pub fn deliverer(brokers: &str, config: &KafkaConfig) -> Deliver {
    let mut publisher = Publisher::new(brokers, config, &[PACKETS], None);
    let message = |packet: &Packet| Message {
        topic: PACKETS,
        key: packet.flow.to_string(),
        value: serde_json::to_vec(packet).unwrap_or_default(),
    };
    Box::new(move |packets| {
        let mut shipment: Shipment = packets.iter().map(message).collect();
        let failure = publisher.deliver_within(&mut shipment, PATIENCE).err();
        let reason = failure.or_else(|| shipment.refusals.values().next().cloned());
        reason.map_or(Ok(()), |reason| Err((shipment.confirmed(), reason)))
    })
}
