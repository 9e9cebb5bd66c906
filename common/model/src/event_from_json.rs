//! An event's JSON form read back, for commands that ask a running appliance.

use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::{
    Body, Culprits, Event, EventId, EventType, FlowKey, LinkKey, Path, PathHop, Reading, Span, Timestamp,
};

impl<'de> Deserialize<'de> for FlowKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            src_ip: IpAddr,
            dst_ip: IpAddr,
            protocol: u8,
            src_port: u16,
            dst_port: u16,
            vlan: Option<u16>,
            vni: Option<u32>,
        }
        let it = Fields::deserialize(deserializer)?;
        let flow = Self::new(it.src_ip, it.dst_ip, it.protocol, it.src_port, it.dst_port);
        let flow = flow.ok_or_else(|| de::Error::custom("a flow's addresses are of two families"))?;
        Ok(flow.with_vlan(it.vlan.unwrap_or(0)).with_vni(it.vni))
    }
}

impl FromStr for EventId {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let bits = u128::from_str_radix(text.trim(), 16).ok().filter(|_| text.trim().len() == 32);
        let bits = bits.ok_or_else(|| format!("`{text}` is not an event's id of 32 hexadecimal digits"))?;
        Ok(Self { digest: (bits >> 64) as u64, serial: bits as u64 })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    id: String,
    time: Timestamp,
    r#type: String,
    reason: String,
    flow: Option<FlowKey>,
    node_id: Option<u32>,
    egress_port: Option<u16>,
    queue_id: Option<u8>,
    path: Option<Vec<u32>>,
    egress_ports: Vec<Option<u16>>,
    hole_at: Option<usize>,
    previous_path: Option<Vec<u32>>,
    previous_egress_ports: Vec<Option<u16>>,
    previous_hole_at: Option<usize>,
    hop: u8,
    value: Option<u64>,
    previous: Option<u64>,
    peak: u32,
    duration: u64,
    flows: Vec<FlowKey>,
    culprits: Culprits,
    drop_code: Option<u8>,
    drop_reason: String,
}

fn path(nodes: Vec<u32>, ports: &[Option<u16>], hole_at: Option<usize>) -> Path {
    let hop = |(at, node)| {
        PathHop::new(node, ports.get::<usize>(at).copied().flatten(), None)
            .before_hole(hole_at == Some(at + 1))
    };
    nodes.into_iter().enumerate().map(hop).collect()
}

impl Fields {
    fn into_event(self) -> Option<Event> {
        let (flow, link) = (self.flow, self.node_id.map(|node| LinkKey::new(node, self.egress_port)));
        let queue = link.zip(self.queue_id).map(|(link, id)| link.queue(id));
        let reading = self.value.map(|value| Reading { value, previous: self.previous });
        let body = match self.r#type.parse().ok()? {
            EventType::FlowPath => Body::FlowPath {
                flow: flow?,
                path: path(self.path?, &self.egress_ports, self.hole_at),
                previous: (self.previous_path)
                    .map(|nodes| path(nodes, &self.previous_egress_ports, self.previous_hole_at).into()),
            },
            EventType::FlowLatency => Body::FlowLatency { flow: flow?, reading: reading? },
            EventType::HopLatency => {
                Body::HopLatency { flow: flow?, node_id: self.node_id?, hop: self.hop, reading: reading? }
            }
            EventType::QueueOccupancy => Body::QueueOccupancy { queue: queue?, reading: reading? },
            EventType::QueueCongestion => Body::QueueCongestion { queue: queue?, reading: reading? },
            EventType::LinkUtilization => Body::LinkUtilization { link: link?, reading: reading? },
            EventType::Congestion => Body::Congestion {
                queue: queue?,
                peak: self.peak,
                duration: Span(self.duration),
                flows: self.flows,
                culprits: self.culprits,
            },
            EventType::Drop => Body::Drop {
                flow: flow?,
                link: link?,
                queue_id: self.queue_id.unwrap_or(u8::MAX),
                code: self.drop_code.unwrap_or(u8::MAX),
                name: self.drop_reason,
            },
        };
        Some(Event { id: self.id.parse().ok()?, time: self.time, reason: self.reason.parse().ok()?, body })
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let event = Fields::deserialize(deserializer)?.into_event();
        event.ok_or_else(|| de::Error::custom("not an event of a known type"))
    }
}
