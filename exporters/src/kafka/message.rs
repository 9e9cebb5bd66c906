//! Messages that are delivered together, and what has become of each. The topics' names are public: add, never change.

use std::collections::HashSet;

use hopscope_model::{Body, Event, EventType, Nameable, Names};

use crate::dead_letter::Refusals;

pub const EVENT_TOPICS: [&str; 5] = ["flows", "queues", "links", "congestion", "drops"];
pub const PACKETS: &str = "packets";
pub const TRAFFIC: &str = "traffic";

pub struct Message {
    /// Without the prefix.
    pub topic: &'static str,
    /// Equal keys share a partition, which keeps the events of a flow, queue or link in order.
    pub key: String,
    pub value: Vec<u8>,
}

impl Message {
    pub fn of_event(event: &Event, names: &dyn Names) -> Self {
        let [flows, queues, links, congestion, drops] = EVENT_TOPICS;
        let topic = match event.body.event_type() {
            EventType::FlowPath
            | EventType::FlowLatency
            | EventType::HopLatency
            | EventType::PathSet
            | EventType::Roce => flows,
            EventType::QueueOccupancy | EventType::QueueCongestion | EventType::EcnMarks => queues,
            EventType::LinkUtilization | EventType::DeadLink | EventType::PfcPause => links,
            EventType::Congestion => congestion,
            EventType::Drop => drops,
        };
        Self { topic, key: key_of(event), value: serde_json::to_vec(&event.named(names)).unwrap_or_default() }
    }

    /// One key keeps a collector's lines in order.
    pub fn of_traffic(collector: &str, line: &serde_json::Value) -> Self {
        Self { topic: TRAFFIC, key: collector.to_owned(), value: line.to_string().into_bytes() }
    }

    pub fn size(&self) -> usize {
        self.key.len() + self.value.len()
    }
}

fn key_of(event: &Event) -> String {
    let body = &event.body;
    match (body.flow(), body.link()) {
        (Some(flow), _) => flow.to_string(),
        (None, Some(link)) => {
            let port = link.egress_port().map_or(String::new(), |port| format!(" port {port}"));
            let queue = body.queue().map_or(String::new(), |queue| format!(" queue {}", queue.queue_id()));
            format!("node {}{port}{queue}", link.node_id())
        }
        (None, None) => match body {
            Body::PathSet(set) => format!("set {}", set.id),
            _ => String::new(),
        },
    }
}

pub struct MessageBatch {
    pub(super) messages: Vec<Message>,
    pub(super) is_confirmed: Vec<bool>,
    pub refusals: Refusals,
    /// Those before it are confirmed, refused or under way.
    pub(super) next: usize,
}

impl FromIterator<Message> for MessageBatch {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        let messages = Vec::from_iter(messages);
        Self { is_confirmed: vec![false; messages.len()], messages, refusals: Refusals::new(), next: 0 }
    }
}

impl MessageBatch {
    /// Whether it is neither confirmed nor refused.
    pub fn is_pending(&self, at: usize) -> bool {
        !self.is_confirmed[at] && !self.refusals.contains_key(&at)
    }

    pub fn confirmed(&self) -> u64 {
        self.is_confirmed.iter().filter(|is_confirmed| **is_confirmed).count() as u64
    }

    /// A message that overtook a pending one of its key is sent again too, so that each key ends with its newest.
    pub(super) fn rewind(&mut self) {
        let mut pending_keys = HashSet::new();
        for (at, message) in self.messages.iter().enumerate().take(self.next) {
            if self.is_pending(at) {
                pending_keys.insert((message.topic, &message.key));
            } else if pending_keys.contains(&(message.topic, &message.key)) {
                self.is_confirmed[at] = false;
            }
        }
        self.next = 0;
    }
}
