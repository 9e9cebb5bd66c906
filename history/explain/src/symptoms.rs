//! A flow's latency at a hop, and whether a queue explains it.

use std::collections::HashMap;

use hopscope_model::{Body, Event, FlowKey, LinkKey, Reason, Span, Timestamp};

use crate::case::Case;
use crate::episodes::Episode;
use crate::{History, Place};

/// A hop latency that shows queueing even with no earlier one to compare it with.
pub const LONG_WAIT: Span = Span::from_micros(50);

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub flow: FlowKey,
    pub time: Timestamp,
    pub place: Place,
    hop: u8,
    /// Set if the flow is sprayed. Its latency is compared within one port.
    member: Option<u16>,
    pub delay: u64,
    /// The lowest that the flow had there.
    pub lowest: u64,
    pub has_risen: bool,
    /// It is the flow's first there, so no earlier one leads to it.
    pub is_new: bool,
}

impl Wait {
    fn of(event: &Event) -> Option<Self> {
        let Body::HopLatency { flow, node_id, hop, egress_port: member, reading } = event.body else {
            return None;
        };
        Some(Self {
            flow,
            time: event.time,
            place: LinkKey::new(node_id, member).into(),
            hop,
            member,
            delay: reading.value,
            lowest: reading.value.min(reading.previous.unwrap_or(u64::MAX)),
            has_risen: event.reason == Reason::Change && reading.previous < Some(reading.value),
            is_new: event.reason == Reason::New,
        })
    }

    pub fn among<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<Self> {
        let (mut waits, mut lowest) =
            (Vec::from_iter(events.into_iter().filter_map(Self::of)), HashMap::new());
        for wait in &waits {
            let low = lowest.entry(wait.key()).or_insert(wait.lowest);
            *low = wait.lowest.min(*low);
        }
        waits.iter_mut().for_each(|wait| wait.lowest = lowest[&wait.key()]);
        waits
    }

    pub fn key(&self) -> (FlowKey, u32, Option<u16>) {
        (self.flow, self.place.node_id, self.member)
    }

    /// Takes account of more of the flow's latencies.
    pub fn compare_with(&mut self, events: &[Event]) {
        let same = events.iter().filter_map(Self::of).filter(|other| other.key() == self.key());
        self.lowest = same.map(|other| other.lowest).fold(self.lowest, Ord::min);
    }

    pub fn usual(&self) -> Option<u64> {
        Some(self.lowest).filter(|lowest| *lowest < self.delay)
    }

    pub fn impact(&self) -> u64 {
        self.delay - self.usual().unwrap_or(0)
    }

    pub fn is_far_above_usual(&self) -> bool {
        self.delay - self.lowest >= LONG_WAIT.0.max(self.lowest)
    }

    pub fn is_during(&self, slow_hop: &Case) -> bool {
        slow_hop.place.node_id == self.place.node_id && (slow_hop.start..=slow_hop.end()).contains(&self.time)
    }

    /// A full queue could have caused it.
    pub fn suggests_queue(&self) -> bool {
        self.has_risen || self.delay >= LONG_WAIT.0
    }

    pub fn belongs_to(&self, episode: &Episode) -> bool {
        let ((since, until), same_port) =
            (episode.period(), self.place.egress_port == episode.place.egress_port);
        if self.place.node_id != episode.place.node_id || !(since..=until).contains(&self.time) {
            return false;
        }
        if episode.members().any(|flow| *flow == self.flow) {
            return same_port || self.place.egress_port.is_none();
        }
        // Otherwise the flow used another of the port's queues, or the episode would list it.
        let is_outside = !(episode.start..episode.end()).contains(&self.time);
        same_port && (episode.is_truncated() && self.suggests_queue() || is_outside && self.has_risen)
    }
}

/// Finds the port by which each flow left its node at the time.
pub fn locate<H: History>(history: &mut H, waits: &mut [Wait]) -> Result<(), H::Error> {
    let mut unplaced = Vec::from_iter(waits.iter_mut().filter(|wait| wait.member.is_none()));
    if unplaced.is_empty() {
        return Ok(());
    }
    let paths = history.paths_of(&Vec::from_iter(unplaced.iter().map(|wait| (wait.flow, wait.time))))?;
    for (wait, path) in unplaced.iter_mut().zip(paths) {
        // In a set, the path is only that of one report.
        if let Some(Body::FlowPath { path, sets, .. }) = path.map(|event| event.body)
            && sets.current.is_none()
        {
            let hop = path.get(usize::from(wait.hop)).filter(|hop| hop.node_id == wait.place.node_id);
            wait.place.egress_port = hop.and_then(|hop| hop.egress_port());
        }
    }
    Ok(())
}
