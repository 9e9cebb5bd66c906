//! The one JSON form of an event, used on standard output, in Kafka and over HTTP.

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Body, Event, EventId, PathHop, SCHEMA_VERSION, hole_at};

struct Column<'a, T>(&'a [PathHop], fn(&PathHop) -> T);

impl<T: Serialize> Serialize for Column<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}

pub(crate) fn path_entries<M: SerializeMap>(
    map: &mut M,
    [nodes, ports, hole]: [&str; 3],
    path: &[PathHop],
) -> Result<(), M::Error> {
    map.serialize_entry(nodes, &Column(path, |hop| hop.node_id))?;
    if path.iter().any(|hop| hop.egress_port().is_some()) {
        map.serialize_entry(ports, &Column(path, PathHop::egress_port))?;
    }
    entry_if_known(map, hole, hole_at(path))
}

fn entry_if_known<M: SerializeMap>(
    map: &mut M,
    key: &str,
    value: Option<impl Serialize>,
) -> Result<(), M::Error> {
    value.map_or(Ok(()), |value| map.serialize_entry(key, &value))
}

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let body = &self.body;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("schema", &SCHEMA_VERSION)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("time", &self.time)?;
        map.serialize_entry("type", body.event_type().name())?;
        map.serialize_entry("reason", self.reason.name())?;
        entry_if_known(&mut map, "flow", body.flow())?;
        entry_if_known(&mut map, "node_id", body.node_id())?;
        entry_if_known(&mut map, "egress_port", body.link().and_then(|link| link.egress_port()))?;
        entry_if_known(&mut map, "queue_id", body.queue().map(|queue| queue.queue_id()))?;
        match body {
            Body::FlowPath { path, previous, .. } => {
                path_entries(&mut map, ["path", "egress_ports", "hole_at"], path)?;
                if let Some(previous) = previous {
                    path_entries(
                        &mut map,
                        ["previous_path", "previous_egress_ports", "previous_hole_at"],
                        previous,
                    )?;
                }
            }
            Body::HopLatency { hop, .. } => map.serialize_entry("hop", hop)?,
            Body::Congestion { peak, duration, flows, culprits, .. } => {
                map.serialize_entry("peak", peak)?;
                map.serialize_entry("duration", &duration.0)?;
                map.serialize_entry("flows", flows)?;
                entry_if_known(&mut map, "culprits", Some(culprits).filter(|it| !it.0.is_empty()))?;
            }
            Body::Drop { name, .. } => {
                entry_if_known(&mut map, "drop_code", body.drop_code())?;
                map.serialize_entry("drop_reason", name)?;
            }
            _ => {}
        }
        if let Some(reading) = body.reading() {
            map.serialize_entry("value", &reading.value)?;
            entry_if_known(&mut map, "previous", reading.previous)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn a_hop_latency_event_has_the_published_fields() {
        let flow = FlowKey::v4([192, 0, 2, 1].into(), [192, 0, 2, 9].into(), 17, 4000, 80);
        let event = Event {
            id: EventId { digest: 0xab, serial: 7 },
            time: Timestamp(1_767_607_200_000_001_250),
            reason: Reason::Change,
            body: Body::HopLatency {
                flow,
                node_id: 3,
                hop: 2,
                reading: Reading { value: 1900, previous: Some(1000) },
            },
        };
        let expected = serde_json::json!({
            "schema": 1, "id": "00000000000000ab0000000000000007", "time": "2026-01-05T10:00:00.000001250Z",
            "type": "hop_latency", "reason": "change",
            "flow": {"src_ip": "192.0.2.1", "dst_ip": "192.0.2.9", "protocol": 17, "src_port": 4000, "dst_port": 80},
            "node_id": 3, "hop": 2, "value": 1900, "previous": 1000,
        });
        assert_eq!(serde_json::to_value(&event).unwrap(), expected);
    }
}
