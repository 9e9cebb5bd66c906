//! One staged incident as it plays: what is broken, and the record of what that did to frames.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use hopscope_model::{FlowKey, Span, Timestamp};

use super::port::Class;
use super::topology::Port;
use crate::truth::{Culprit, Incident, IncidentKind, Pauses};

pub struct Scene {
    pub port: Port,
    pub period: Range<Timestamp>,
    /// The queue that the senders fill, if they fill one.
    class: Option<Class>,
    /// From a cable's failing until routes avoid it.
    pub convergence: Span,
    /// It closes when its period and each of its flows has ended.
    pub unfinished: usize,
    pub record: Incident,
    /// The flows that it touched: in which order and when they came, and their bytes if they were sent to cause it.
    flows: HashMap<FlowKey, (usize, Timestamp, u64)>,
}

impl Scene {
    pub fn new(kind: IncidentKind, port: Port, class: Option<Class>, period: Range<Timestamp>) -> Self {
        let is_cable = matches!(kind, IncidentKind::LinkFailure | IncidentKind::SlowLink);
        let record = Incident {
            egress_port: Some(port.place().egress_port),
            queue_id: class.map(Class::queue_id),
            far_end: is_cable.then(|| port.peer().place()),
            marked: (class == Some(Class::Lossless)).then_some(0),
            ..Incident::new(kind, &period, port.place().node_id)
        };
        Self { port, period, class, convergence: Span(0), unfinished: 1, record, flows: HashMap::new() }
    }

    /// What has happened so far.
    pub fn record(&self) -> Incident {
        let (mut record, mut flows) = (self.record.clone(), Vec::from_iter(&self.flows));
        flows.sort_by_key(|&(_, &(order, _, bytes))| (Reverse(bytes), order));
        for (&flow, &(_, first_seen, bytes)) in flows {
            if bytes > 0 {
                record.culprits.push(Culprit { flow, bytes });
            } else if first_seen <= record.end {
                record.victims.push(flow);
            }
        }
        record
    }

    /// Whether a frame that leaves by `port` passes the place of the incident.
    pub fn is_at(&self, now: Timestamp, port: Port, class: Class) -> bool {
        (port == self.port || self.record.far_end.is_some() && port.peer() == self.port)
            && self.period.start <= now
            && self.class.map_or(now < self.period.end, |filled| filled == class)
    }

    pub fn is_playing(&self, now: Timestamp, kind: IncidentKind) -> bool {
        self.record.kind == kind && self.period.contains(&now)
    }

    /// `culprit_bytes` is 0 unless the frame was sent to cause this incident.
    pub fn note_flow(&mut self, now: Timestamp, flow: FlowKey, culprit_bytes: u32) {
        let order = self.flows.len();
        self.flows.entry(flow).or_insert((order, now, 0)).2 += u64::from(culprit_bytes);
    }

    pub fn note_occupancy(&mut self, cells: u32) {
        if self.class.is_some() {
            self.record.peak = self.record.peak.max(Some(cells));
        }
    }

    pub fn note_pause(&mut self, port: Port) {
        let port = port.place();
        match self.record.paused.iter_mut().find(|paused| paused.port == port) {
            Some(paused) => paused.pauses += 1,
            None => self.record.paused.push(Pauses { port, pauses: 1 }),
        }
    }
}
