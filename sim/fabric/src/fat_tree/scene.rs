//! One staged incident as it plays: what is broken, and the record of what that did to frames.

use std::cmp::Reverse;
use std::ops::Range;

use hopscope_model::{Span, Timestamp};

use super::QUEUE_ID;
use super::connection::Connection;
use super::queue::Admission;
use super::topology::{Port, Route, Switch};
use crate::truth::{CableEnd, Culprit, Incident, IncidentKind};

/// From a cable's failing until routes avoid it.
const CONVERGENCE: Span = Span::from_millis(150);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Nothing is broken: the senders are the fault.
    Overload(Port),
    CableDown(Port),
    Slow(Switch, Span),
}

pub struct Scene {
    fault: Fault,
    period: Range<Timestamp>,
    record: Incident,
}

impl Scene {
    pub fn new(kind: IncidentKind, fault: Fault, period: Range<Timestamp>) -> Self {
        let (switch, port, far_end) = match fault {
            Fault::Overload(port) => (port.switch(), Some(port), None),
            Fault::CableDown(port) => (port.switch(), Some(port), port.peer()),
            Fault::Slow(switch, _) => (switch, None, None),
        };
        let record = Incident {
            egress_port: port.map(Port::number),
            queue_id: matches!(fault, Fault::Overload(_)).then_some(QUEUE_ID),
            far_end: far_end
                .map(|end| CableEnd { node_id: end.switch().node_id(), egress_port: end.number() }),
            ..Incident::new(kind, &period, switch.node_id())
        };
        Self { fault, period, record }
    }

    pub fn period(&self) -> &Range<Timestamp> {
        &self.period
    }

    /// What has happened so far.
    pub fn record(&self) -> Incident {
        let mut record = self.record.clone();
        record.culprits.sort_by_key(|culprit| Reverse(culprit.bytes));
        record.victims.retain(|flow| record.culprits.iter().all(|culprit| culprit.flow != *flow));
        record
    }

    /// Only the flows of a failed cable move, as under resilient hashing.
    pub fn route(&mut self, now: Timestamp, connection: &Connection) -> Route {
        let usual = connection.route();
        match self.fault {
            Fault::CableDown(port)
                if (self.period.start + CONVERGENCE..self.period.end).contains(&now)
                    && usual.uses_cable_at(port) =>
            {
                self.note_victim(connection);
                connection.route_avoiding(port)
            }
            _ => usual,
        }
    }

    pub fn extra_delay(&mut self, arrival: Timestamp, at: Switch, connection: &Connection) -> Span {
        match self.fault {
            Fault::Slow(switch, delay) if switch == at && self.period.contains(&arrival) => {
                self.note_victim(connection);
                delay
            }
            _ => Span(0),
        }
    }

    pub fn loses_to_dead_cable(&mut self, now: Timestamp, egress: Port, connection: &Connection) -> bool {
        let is_lost = self.period.contains(&now)
            && matches!(self.fault, Fault::CableDown(port) if port == egress || port.peer() == Some(egress));
        if is_lost {
            self.record.drops += 1;
            self.note_victim(connection);
        }
        is_lost
    }

    /// `culprit_bytes` is the frame's length if it was sent to cause this incident.
    pub fn note_offer(
        &mut self,
        now: Timestamp,
        egress: Port,
        connection: &Connection,
        culprit_bytes: Option<u32>,
        admission: Option<Admission>,
    ) {
        if !matches!(self.fault, Fault::Overload(port) if port == egress) {
            return;
        }
        match culprit_bytes {
            Some(bytes) => {
                self.note_culprit(connection, bytes);
                self.record.end = self.record.end.max(admission.map_or(now, |admitted| admitted.last_bit));
            }
            None if (self.record.start..self.record.end).contains(&now) => self.note_victim(connection),
            None => return,
        }
        self.record.peak = self.record.peak.max(admission.map(|admitted| admitted.occupancy));
        self.record.drops += u64::from(admission.is_none());
    }

    fn note_culprit(&mut self, connection: &Connection, bytes: u32) {
        let flow = connection.flow();
        match self.record.culprits.iter_mut().find(|culprit| culprit.flow == flow) {
            Some(culprit) => culprit.bytes += u64::from(bytes),
            None => self.record.culprits.push(Culprit { flow, bytes: bytes.into() }),
        }
    }

    fn note_victim(&mut self, connection: &Connection) {
        let flow = connection.flow();
        if !self.record.victims.contains(&flow) {
            self.record.victims.push(flow);
        }
    }
}
