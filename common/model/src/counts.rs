//! The signs of trouble in a RoCEv2 fabric, counted over one period: ECN marks, NAKs, retransmissions, congestion
//! notifications and PFC pauses.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{EventType, FlowKey, LinkKey, QueueKey, Span};

/// A flow's counts name at most this many of the queues that marked it.
pub const MAX_MARKING_QUEUES: usize = 4;
/// Of pauses that a switch counted over all priorities. Their quanta are not known either, and are zero.
pub const UNKNOWN_PRIORITY: u8 = 8;

/// The periods of one key do not overlap, so their counts add up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts {
    /// The period ends at the event's time.
    pub duration: Span,
    pub of: Counted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counted {
    Flow { flow: FlowKey, counts: FlowCounts, marks: Vec<Marks> },
    Marks(Marks),
    Pauses { port: PausePort, priority: u8, pauses: u64, quanta: u64 },
}

/// Of reported packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct FlowCounts {
    pub packets: u64,
    pub ecn_marked: u64,
    pub retransmissions: u64,
    pub naks: u64,
    pub sequence_naks: u64,
    pub cnps: u64,
    pub unmatched_naks: u64,
    pub unmatched_cnps: u64,
}

/// The packets that one queue marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Marks {
    /// The switch.
    pub node_id: u32,
    /// The port of that switch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    /// The queue of that port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
    /// How many it marked.
    pub ecn_marked: u64,
}

/// What is known of where a pause frame was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PausePort {
    /// This port had to stop sending.
    Received(LinkKey),
    /// This port stopped its neighbour.
    Sent(LinkKey),
    /// So did this one, whose frame was seen with no report around it.
    SentBy(Mac),
}

/// Whether a port sent pause frames or received them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Direction {
    Received,
    Sent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Mac(pub [u8; 6]);

impl FlowCounts {
    /// With the names that they have in events. The order is stored, and must not change.
    pub fn named(&self) -> [(&'static str, u64); 8] {
        [
            ("packets", self.packets),
            ("ecn_marked", self.ecn_marked),
            ("retransmissions", self.retransmissions),
            ("naks", self.naks),
            ("sequence_naks", self.sequence_naks),
            ("cnps", self.cnps),
            ("unmatched_naks", self.unmatched_naks),
            ("unmatched_cnps", self.unmatched_cnps),
        ]
    }

    pub fn plus(self, other: Self) -> Self {
        Self::of(std::array::from_fn(|at| self.named()[at].1.saturating_add(other.named()[at].1)))
    }

    /// In the order of [`Self::named`].
    pub(crate) fn of(numbers: [u64; 8]) -> Self {
        let [packets, ecn_marked, retransmissions, naks, sequence_naks, cnps, unmatched_naks, unmatched_cnps] =
            numbers;
        Self {
            packets,
            ecn_marked,
            retransmissions,
            naks,
            sequence_naks,
            cnps,
            unmatched_naks,
            unmatched_cnps,
        }
    }
}

impl Marks {
    /// A queue of all ones was not reported.
    pub fn new(queue: QueueKey, ecn_marked: u64) -> Self {
        let (link, queue_id) = (queue.link(), Some(queue.queue_id()).filter(|id| *id != u8::MAX));
        Self { node_id: link.node_id(), egress_port: link.egress_port(), queue_id, ecn_marked }
    }

    pub fn queue(&self) -> QueueKey {
        LinkKey::new(self.node_id, self.egress_port).queue(self.queue_id.unwrap_or(u8::MAX))
    }
}

impl PausePort {
    pub fn link(self) -> Option<LinkKey> {
        if let Self::Received(link) | Self::Sent(link) = self { Some(link) } else { None }
    }

    pub fn mac(self) -> Option<Mac> {
        if let Self::SentBy(mac) = self { Some(mac) } else { None }
    }

    pub fn direction(self) -> Direction {
        if matches!(self, Self::Received(_)) { Direction::Received } else { Direction::Sent }
    }
}

impl Direction {
    pub fn name(self) -> &'static str {
        if self == Self::Sent { "sent" } else { "received" }
    }
}

impl Counts {
    pub fn event_type(&self) -> EventType {
        match self.of {
            Counted::Flow { .. } => EventType::Roce,
            Counted::Marks(_) => EventType::EcnMarks,
            Counted::Pauses { .. } => EventType::PfcPause,
        }
    }

    pub fn flow(&self) -> Option<&FlowKey> {
        if let Counted::Flow { flow, .. } = &self.of { Some(flow) } else { None }
    }

    pub fn link(&self) -> Option<LinkKey> {
        match &self.of {
            Counted::Flow { .. } => None,
            Counted::Marks(marks) => Some(marks.queue().link()),
            Counted::Pauses { port, .. } => port.link(),
        }
    }

    pub fn queue(&self) -> Option<QueueKey> {
        if let Counted::Marks(marks) = &self.of { marks.queue_id.map(|_| marks.queue()) } else { None }
    }

    /// A flow's counts name the nodes that marked it.
    pub fn names_node(&self, node_id: u32) -> bool {
        match &self.of {
            Counted::Flow { marks, .. } => marks.iter().any(|it| it.node_id == node_id),
            _ => self.link().is_some_and(|link| link.node_id() == node_id),
        }
    }

    /// All but the flow. DTA records, the journal and event IDs hold these numbers, so they must not change.
    pub fn numbers(&self) -> Vec<u64> {
        let of_marks = |marks: &Marks| [marks.queue().word(), marks.ecn_marked];
        let (kind, rest) = match &self.of {
            Counted::Flow { counts, marks, .. } => (
                0,
                counts
                    .named()
                    .map(|(_, count)| count)
                    .into_iter()
                    .chain(marks.iter().flat_map(of_marks))
                    .collect(),
            ),
            Counted::Marks(marks) => (1, of_marks(marks).to_vec()),
            &Counted::Pauses { port, priority, pauses, quanta } => {
                let (kind, place) = match port {
                    PausePort::Received(link) => (2, link.queue(0).word()),
                    PausePort::Sent(link) => (3, link.queue(0).word()),
                    PausePort::SentBy(mac) => (4, mac.number()),
                };
                (kind, vec![place, priority.into(), pauses, quanta])
            }
        };
        [vec![kind, self.duration.0], rest].concat()
    }

    /// `None` unless they are what [`Self::numbers`] gives.
    pub fn from_numbers(flow: Option<FlowKey>, numbers: &[u64]) -> Option<Self> {
        let queue =
            |word: u64| LinkKey::new((word >> 32) as u32, Some((word >> 16) as u16)).queue(word as u8);
        let (&[kind, duration], rest) = numbers.split_first_chunk()?;
        let of = match (kind, flow, rest) {
            (0, Some(flow), _) => {
                let (counts, marks) = rest.split_first_chunk()?;
                let (marks, []) = marks.as_chunks() else { return None };
                let marks = marks.iter().map(|&[word, count]| Marks::new(queue(word), count)).collect();
                Counted::Flow { flow, counts: FlowCounts::of(*counts), marks }
            }
            (1, None, &[word, count]) => Counted::Marks(Marks::new(queue(word), count)),
            (2..=4, None, &[place, priority, pauses, quanta])
                if priority < 8 || (priority, quanta) == (UNKNOWN_PRIORITY.into(), 0) =>
            {
                let port = match kind {
                    2 => PausePort::Received(queue(place).link()),
                    3 => PausePort::Sent(queue(place).link()),
                    _ => PausePort::SentBy(Mac(*place.to_be_bytes().last_chunk()?)),
                };
                Counted::Pauses { port, priority: priority as u8, pauses, quanta }
            }
            _ => return None,
        };
        Some(Self { duration: Span(duration), of })
    }
}

impl Mac {
    fn number(self) -> u64 {
        self.0.into_iter().fold(0, |number, byte| number << 8 | u64::from(byte))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> Self {
        mac.to_string()
    }
}

impl TryFrom<String> for Mac {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let bytes: Option<Vec<u8>> = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a MAC address"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Body, Event, Reason, Timestamp};

    #[test]
    fn whatever_numbers_are_accepted_read_back_as_numbers_and_as_json() {
        let (mut random, mut kinds) = (fastrand::Rng::with_seed(1), [0; 5]);
        let flow = FlowKey::v4([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), 17, 9, 4791).with_qp(5);
        for _ in 0..20_000 {
            let (len, flow) = (random.usize(..16), random.bool().then_some(flow));
            let numbers: Vec<_> =
                (0..len).map(|_| [random.u64(..6), random.u64(..), u64::MAX][random.usize(..3)]).collect();
            let Some(counts) = Counts::from_numbers(flow, &numbers) else { continue };
            kinds[numbers[0] as usize] += 1;
            assert_eq!(Counts::from_numbers(flow, &counts.numbers()).as_ref(), Some(&counts));
            let event = Event::new(1, Timestamp(2), Reason::New, Body::Counts(counts.into()));
            assert_eq!(
                serde_json::from_str::<Event>(&serde_json::to_string(&event).unwrap()).unwrap(),
                event
            );
        }
        assert!(!kinds.contains(&0), "{kinds:?}");
    }
}
