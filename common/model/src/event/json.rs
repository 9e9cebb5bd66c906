//! The JSON form of an event. Writing, reading, the JSON Schema, the OpenAPI description, the Python types and
//! the manual's table of fields all come from [`EventJson`].

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::json;

use crate::path_column::{PathColumn, Switch, path_of};
use crate::path_set::MemberJson;
use crate::{
    Blame, Body, CongestionSoFar, Counted, Counts, CulpritGroup, Culprits, DeadLink, Direction, Edge, Event,
    EventId, EventType, Evidence, FlowCounts, FlowKey, FlowSets, LinkKey, Mac, Marks, PathHop, PathSet,
    PausePort, QueueKey, Reading, Reason, SCHEMA_VERSION, SetId, Span, Timestamp, UNKNOWN_HOP,
    UNKNOWN_PRIORITY, hole_at, ordered_part,
};

/// An event is the same on standard output, in Kafka and over HTTP. What a switch did not report is absent.
/// Fields may be added, so ignore those that you do not know.
// It borrows from the event, so that writing one allocates nothing. Fields are written in this order.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Event", extend("allOf" = Vec::from_iter(EventType::ALL.iter().copied().map(rule_for))))]
pub(super) struct EventJson<'a> {
    /// The version of this form.
    #[serde(default)]
    #[schemars(extend("enum" = [SCHEMA_VERSION]))]
    schema: u32,
    /// Unique, and the same when the event is delivered again.
    id: EventId,
    /// When the report behind it was received, or its time in the capture.
    #[schemars(pattern(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{9}Z$"))]
    time: Timestamp,
    /// What it describes.
    r#type: EventType,
    /// Why it was exported.
    reason: Reason,
    /// The flow that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    flow: Option<FlowKey>,
    /// The switch at which it happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    node_id: Option<u32>,
    /// The port of that switch.
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_port: Option<u16>,
    /// The queue of that port.
    #[serde(skip_serializing_if = "Option::is_none")]
    queue_id: Option<u8>,
    /// Node IDs, source first. Empty if there are several `switches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<PathColumn<'a, u32>>,
    /// The egress port of each node of the path, or null where it was not reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_ports: Option<PathColumn<'a, Option<u16>>>,
    /// Switches are missing from the path after this many of its hops.
    #[serde(skip_serializing_if = "Option::is_none")]
    hole_at: Option<u8>,
    /// For a flow that is known only from samples: where it was sampled, in no order.
    #[serde(skip_serializing_if = "Option::is_none")]
    switches: Option<Vec<Switch>>,
    /// The `switches` before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_switches: Option<Vec<Switch>>,
    /// The `path` before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_path: Option<PathColumn<'a, u32>>,
    /// The `egress_ports` before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_egress_ports: Option<PathColumn<'a, Option<u16>>>,
    /// The `hole_at` before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_hole_at: Option<u8>,
    /// The ID of a set of paths. A flow that has one is spread over that set, and `path` is only that of one report.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_set: Option<SetId>,
    /// The `path_set` before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_path_set: Option<SetId>,
    /// The paths of the set.
    #[serde(skip_serializing_if = "Option::is_none")]
    members: Option<Vec<MemberJson<'a>>>,
    /// The reports on further paths, for which the set had no room.
    #[serde(skip_serializing_if = "Option::is_none")]
    unlisted_reports: Option<u64>,
    /// The switch to which the link leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_node_id: Option<u32>,
    /// When a report last crossed the link before its silence.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_seen: Option<Timestamp>,
    /// Other links that would explain the silence as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspects: Option<Cow<'a, [Edge]>>,
    /// The number of flows whose sets have the link.
    #[serde(skip_serializing_if = "Option::is_none")]
    flow_count: Option<u64>,
    /// The node's place on the path, from 0 at the source. A sample does not tell it.
    #[serde(skip_serializing_if = "Option::is_none")]
    hop: Option<u8>,
    /// The highest occupancy seen in the congestion, in the units of `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak: Option<u32>,
    /// Nanoseconds since the congestion began, or the length of the period that was counted, which ends at `time`.
    #[serde(skip_serializing_if = "Option::is_none")]
    duration: Option<u64>,
    /// The first flows seen in the congestion, or some of those that shared the dead link.
    #[serde(skip_serializing_if = "Option::is_none")]
    flows: Option<Cow<'a, [FlowKey]>>,
    /// The flows that filled the queue, largest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    culprits: Option<Cow<'a, Culprits>>,
    /// The hosts and prefixes whose flows filled the queue together, largest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    culprit_groups: Option<Cow<'a, [CulpritGroup]>>,
    /// What the shares rest on.
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<Cow<'a, Evidence>>,
    /// On a congested queue's `queue_occupancy`, once in each `detect.refresh`: the episode so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    congestion: Option<Cow<'a, CongestionSoFar>>,
    /// The device's own code for the cause of the drop.
    #[serde(skip_serializing_if = "Option::is_none")]
    drop_code: Option<u16>,
    /// The name of that code in its sender's table, `unknown` for none, or `code_N` for any other.
    #[serde(skip_serializing_if = "Option::is_none")]
    drop_reason: Option<Cow<'a, str>>,
    /// Nanoseconds for latencies, and otherwise the device's units. A queue's occupancy is in bytes if its
    /// sender has a `cell_size`.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<u64>,
    /// The value exported before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous: Option<u64>,
    /// The flow's packets that were reported in the period.
    #[serde(skip_serializing_if = "Option::is_none")]
    packets: Option<u64>,
    /// How many reported packets had ECN's mark of congestion. This and the next six are absent if none was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    ecn_marked: Option<u64>,
    /// The requests that the flow's sender sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    retransmissions: Option<u64>,
    /// The NAKs that answered the flow's packets, "receiver not ready" among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    naks: Option<u64>,
    /// Those of the NAKs that said that a packet was missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_naks: Option<u64>,
    /// The congestion notifications that told the flow's sender to slow down.
    #[serde(skip_serializing_if = "Option::is_none")]
    cnps: Option<u64>,
    /// The NAKs that this flow carried, for data of the other direction whose queue pair is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    unmatched_naks: Option<u64>,
    /// The congestion notifications that this flow carried, likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    unmatched_cnps: Option<u64>,
    /// The queues that are known to have marked the flow, at most four, the one with the most marks first.
    #[serde(skip_serializing_if = "Option::is_none")]
    marks: Option<Cow<'a, [Marks]>>,
    /// `received` if the port had to stop, and `sent` if it stopped its neighbour.
    #[serde(skip_serializing_if = "Option::is_none")]
    direction: Option<Direction>,
    /// The address that sent the pause frames, where no report names their port.
    #[serde(skip_serializing_if = "Option::is_none")]
    mac: Option<Mac>,
    /// The priority that was paused, from 0 to 7. sFlow's counters tell neither this nor `pause_quanta`.
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    /// The pause frames, without those that end a pause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pauses: Option<u64>,
    /// The sum of the pauses that they asked for, in units of 512 bit times. A later frame cuts a pause short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pause_quanta: Option<u64>,
    // For the schema. `Named` writes them.
    #[serde(flatten)]
    names: crate::EventNames,
}

/// The schema's rule for one type: the fields that it always has, and the reasons that it can have.
fn rule_for(event_type: EventType) -> serde_json::Value {
    use EventType::{DeadLink, PathSet, *};
    use Reason::*;
    let of_metric = &[New, Change, Refresh];
    let (required, reasons): (&[&str], &[Reason]) = match event_type {
        FlowPath => (&["flow", "path"], &[New, Change, Refresh, Expired]),
        FlowLatency => (&["flow", "value"], of_metric),
        HopLatency => (&["flow", "node_id", "value"], of_metric),
        QueueOccupancy | QueueCongestion => (&["node_id", "queue_id", "value"], of_metric),
        LinkUtilization => (&["node_id", "value"], of_metric),
        Congestion => (&["node_id", "queue_id", "peak", "duration", "flows"], &[Start, End]),
        EventType::Drop => (&["flow", "node_id", "drop_reason"], &[Dropped]),
        Roce => (&["flow", "duration", "packets"], &[New, Refresh]),
        EcnMarks => (&["node_id", "duration", "ecn_marked"], &[New, Refresh]),
        PfcPause => (&["direction", "duration", "pauses"], &[New, Refresh]),
        PathSet => (&["path_set", "members"], &[New, Change, Refresh, Expired]),
        DeadLink => (&["node_id", "last_seen", "flows", "flow_count"], &[Start, End]),
    };
    json!({
        "if": {"properties": {"type": {"enum": [event_type]}}},
        "then": {"required": required, "properties": {"reason": {"enum": reasons}}},
    })
}

impl<'a> From<&'a Event> for EventJson<'a> {
    #[inline]
    fn from(Event { id, time, reason, body }: &'a Event) -> Self {
        let mut json = Self {
            schema: SCHEMA_VERSION,
            id: *id,
            time: *time,
            r#type: body.event_type(),
            reason: *reason,
            flow: body.flow().copied(),
            node_id: body.node_id(),
            egress_port: body.link().and_then(LinkKey::egress_port),
            queue_id: body.queue().map(QueueKey::queue_id),
            drop_code: body.drop_code(),
            value: body.reading().map(|reading| reading.value),
            previous: body.reading().and_then(|reading| reading.previous),
            ..Self::default()
        };
        // No `..` here, so that a new field cannot be forgotten. Those named `_` were taken above.
        match body {
            Body::FlowPath { flow: _, path, previous, sets } => {
                (json.path_set, json.previous_path_set) = (sets.current, sets.previous);
                (json.path, json.egress_ports, json.hole_at) = columns_of(path);
                json.switches = Switch::all_of(path);
                if let Some(path) = previous {
                    json.previous_switches = Switch::all_of(path);
                    (json.previous_path, json.previous_egress_ports, json.previous_hole_at) =
                        columns_of(path);
                }
            }
            Body::HopLatency { flow: _, node_id: _, hop, egress_port: _, reading: _ } => {
                json.hop = Some(*hop).filter(|hop| *hop != UNKNOWN_HOP)
            }
            Body::Congestion {
                queue: _,
                peak,
                duration,
                flows,
                blame: Blame { culprits, culprit_groups, evidence },
            } => {
                (json.peak, json.duration, json.flows) = (Some(*peak), Some(duration.0), Some(flows.into()));
                json.culprits = (!culprits.0.is_empty()).then_some(Cow::Borrowed(culprits));
                json.culprit_groups = (!culprit_groups.is_empty()).then_some(culprit_groups.into());
                json.evidence = evidence.as_deref().map(Cow::Borrowed);
            }
            Body::QueueOccupancy { queue: _, reading: _, congestion } => {
                json.congestion = congestion.as_deref().map(Cow::Borrowed)
            }
            Body::Drop { flow: _, link: _, queue_id: _, code: _, name } => {
                json.drop_reason = Some(name.into())
            }
            Body::PathSet(set) => {
                (json.path_set, json.members) = (Some(set.id), Some(MemberJson::all_of(set)));
                json.unlisted_reports = Some(set.unlisted).filter(|reports| *reports > 0);
            }
            Body::DeadLink(dead) => {
                let DeadLink { edge, last_seen, suspects, flows, flow_count } = &**dead;
                (json.next_node_id, json.last_seen) = (edge.to, Some(*last_seen));
                (json.flows, json.flow_count) = (Some(flows.into()), Some(*flow_count));
                json.suspects = (!suspects.is_empty()).then(|| suspects.into());
            }
            Body::Counts(counts) => json.set_counts(counts),
            Body::FlowLatency { flow: _, reading: _ }
            | Body::QueueCongestion { queue: _, reading: _ }
            | Body::LinkUtilization { link: _, reading: _ } => {}
        }
        json
    }
}

/// A path's nodes, its egress ports and its hole.
type Columns<'a> = (Option<PathColumn<'a, u32>>, Option<PathColumn<'a, Option<u16>>>, Option<u8>);

fn columns_of(path: &[PathHop]) -> Columns<'_> {
    let path = ordered_part(path);
    (
        Some(PathColumn::nodes(path)),
        PathColumn::if_known(path, PathHop::egress_port),
        hole_at(path).map(|at| at as u8),
    )
}

impl<'a> EventJson<'a> {
    fn set_counts(&mut self, Counts { duration, of }: &'a Counts) {
        self.duration = Some(duration.0);
        match of {
            Counted::Flow { flow: _, counts, marks } => {
                let values = self.flow_counts().into_iter().zip(counts.named());
                values.for_each(|(field, (_, count))| *field = (count > 0).then_some(count));
                (self.packets, self.marks) =
                    (Some(counts.packets), (!marks.is_empty()).then(|| marks.into()));
            }
            Counted::Marks(marks) => self.ecn_marked = Some(marks.ecn_marked),
            &Counted::Pauses { port, priority, pauses, quanta } => {
                (self.direction, self.mac, self.pauses) = (Some(port.direction()), port.mac(), Some(pauses));
                (self.priority, self.pause_quanta) =
                    (priority != UNKNOWN_PRIORITY).then_some((priority, quanta)).unzip();
            }
        }
    }

    /// In the order of [`FlowCounts::named`].
    fn flow_counts(&mut self) -> [&mut Option<u64>; 8] {
        let Self {
            packets,
            ecn_marked,
            retransmissions,
            naks,
            sequence_naks,
            cnps,
            unmatched_naks,
            unmatched_cnps,
            ..
        } = self;
        [packets, ecn_marked, retransmissions, naks, sequence_naks, cnps, unmatched_naks, unmatched_cnps]
    }

    fn take_counts(&mut self, link: Option<LinkKey>) -> Option<Counts> {
        let of = match self.r#type {
            EventType::Roce => Counted::Flow {
                flow: self.flow?,
                counts: FlowCounts::of(self.flow_counts().map(|count| count.unwrap_or(0))),
                marks: self.marks.take().unwrap_or_default().into_owned(),
            },
            EventType::EcnMarks => {
                Counted::Marks(Marks::new(link?.queue(self.queue_id.unwrap_or(u8::MAX)), self.ecn_marked?))
            }
            _ => {
                let port = match (link, self.direction?) {
                    (Some(link), Direction::Received) => PausePort::Received(link),
                    (Some(link), Direction::Sent) => PausePort::Sent(link),
                    (None, _) => PausePort::SentBy(self.mac?),
                };
                let (priority, quanta) = match self.priority {
                    Some(priority) => ((priority < 8).then_some(priority)?, self.pause_quanta?),
                    None => (UNKNOWN_PRIORITY, 0),
                };
                Counted::Pauses { port, priority, pauses: self.pauses?, quanta }
            }
        };
        Some(Counts { duration: Span(self.duration?), of })
    }

    /// `None` if a field that its type needs is absent.
    fn into_event(mut self) -> Option<Event> {
        let (flow, link) = (self.flow, self.node_id.map(|node| LinkKey::new(node, self.egress_port)));
        let queue = link.zip(self.queue_id).map(|(link, id)| link.queue(id));
        let reading = self.value.map(|value| Reading { value, previous: self.previous });
        let body = match self.r#type {
            EventType::FlowPath => Body::FlowPath {
                flow: flow?,
                path: (self.switches.map(Switch::into_path)).unwrap_or(path_of(
                    self.path?,
                    self.egress_ports,
                    self.hole_at,
                )),
                previous: (self.previous_switches.map(Switch::into_path))
                    .or(self
                        .previous_path
                        .map(|it| path_of(it, self.previous_egress_ports, self.previous_hole_at)))
                    .map(Box::new),
                sets: FlowSets { current: self.path_set, previous: self.previous_path_set },
            },
            EventType::FlowLatency => Body::FlowLatency { flow: flow?, reading: reading? },
            EventType::HopLatency => Body::HopLatency {
                flow: flow?,
                node_id: self.node_id?,
                hop: self.hop.unwrap_or(UNKNOWN_HOP),
                egress_port: self.egress_port,
                reading: reading?,
            },
            EventType::QueueOccupancy => Body::QueueOccupancy {
                queue: queue?,
                reading: reading?,
                congestion: self.congestion.map(|it| it.into_owned().into()),
            },
            EventType::QueueCongestion => Body::QueueCongestion { queue: queue?, reading: reading? },
            EventType::LinkUtilization => Body::LinkUtilization { link: link?, reading: reading? },
            EventType::Congestion => Body::Congestion {
                queue: queue?,
                peak: self.peak?,
                duration: Span(self.duration?),
                flows: self.flows?.into_owned(),
                blame: Blame {
                    culprits: self.culprits.unwrap_or_default().into_owned(),
                    culprit_groups: self.culprit_groups.unwrap_or_default().into_owned(),
                    evidence: self.evidence.map(|it| it.into_owned().into()),
                },
            },
            EventType::Roce | EventType::EcnMarks | EventType::PfcPause => {
                Body::Counts(self.take_counts(link)?.into())
            }
            EventType::Drop => Body::Drop {
                flow: flow?,
                link: link?,
                queue_id: self.queue_id.unwrap_or(u8::MAX),
                code: self.drop_code.unwrap_or(crate::drop_reasons::NO_CODE),
                name: self.drop_reason?.into_owned(),
            },
            EventType::PathSet => Body::PathSet(Arc::new(PathSet {
                id: self.path_set?,
                members: self.members?.into_iter().map(MemberJson::into_member).collect(),
                unlisted: self.unlisted_reports.unwrap_or(0),
            })),
            EventType::DeadLink => Body::DeadLink(Box::new(DeadLink {
                edge: Edge { from: link?, to: self.next_node_id },
                last_seen: self.last_seen?,
                suspects: self.suspects.unwrap_or_default().into_owned(),
                flows: self.flows?.into_owned(),
                flow_count: self.flow_count?,
            })),
        };
        Some(Event { id: self.id, time: self.time, reason: self.reason, body })
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        EventJson::from(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let event = EventJson::deserialize(deserializer)?.into_event();
        event.ok_or_else(|| de::Error::custom("the event lacks a field that its type always has"))
    }
}

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for EventId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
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
                egress_port: None,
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
