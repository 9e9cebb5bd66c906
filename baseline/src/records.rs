//! Turns what the kernel sends up into events. The kernel has already decided what they are.

use hopscope_detect::Emitter;
use hopscope_model::drop_reasons::{self, DropCodes};
use hopscope_model::{Body, FlowKey, Path, Reading, Reason, Span, Timestamp};

use crate::shared::{self, CongestionRecord, DropRecord, FlowRecord, HopEntry, PortRecord, Step, read};
use crate::silences::Silences;
use crate::time_units::TimeUnits;

// `enum record_kind`.
const FLOW: u8 = 0;
const LINK: u8 = 1;
const QUEUE: u8 = 2;
const CONGESTION: u8 = 3;
const CLOCK: u8 = 5;

pub struct Records {
    pub emitter: Emitter,
    pub silences: Silences,
    pub time_units: TimeUnits,
    /// What makes a time of the kernel's a time of day.
    pub clock_offset: u64,
}

/// From `enum reason`.
fn reason(code: impl Into<u32>) -> Option<Reason> {
    use Reason::*;
    [New, Change, Refresh, Expired, Start, End].get(code.into().checked_sub(1)? as usize).copied()
}

fn reading(reading: shared::Reading) -> Option<(Reason, Reading)> {
    let previous = Some(reading.previous).filter(|value| *value != u32::MAX).map(u64::from);
    Some((reason(reading.reason)?, Reading { value: reading.value.into(), previous }))
}

impl Records {
    pub fn time_of_day(&self, kernel_time: u64) -> Timestamp {
        Timestamp(kernel_time.wrapping_add(self.clock_offset))
    }

    pub fn take(&mut self, record: &[u8]) {
        match record.first().copied().unwrap_or_default() {
            FLOW => self.take_flow(&read(record)),
            LINK | QUEUE => self.take_port(&read(record)),
            CONGESTION => self.take_congestion(&read(record)),
            CLOCK => self.time_units.observe(&read(record)),
            _ => self.take_drop(&read(record)),
        }
    }

    fn take_flow(&mut self, record: &FlowRecord) {
        let (time, flow) = (self.time_of_day(record.time), FlowKey::from(record.flow));
        if record.is_admitted != 0 {
            self.silences.watch_flow(record.flow, record.time);
        }
        let hops = |count: u8| record.hops.iter().take(count.into());
        if let Some(reason) = reason(record.path_reason) {
            let path = |count, hole_at, step: fn(&HopEntry) -> Step| -> Path {
                (1..)
                    .zip(hops(count))
                    .map(|(number, hop)| step(hop).path_hop().before_hole(number == hole_at))
                    .collect()
            };
            let previous = (reason == Reason::Change)
                .then(|| path(record.previous_hop_count, record.previous_hole_at, |hop| hop.previous_step));
            let path = path(record.hop_count, record.hole_at, |hop| hop.step);
            self.emitter.emit(
                time,
                reason,
                Body::FlowPath { flow, path, previous: previous.map(Box::new), sets: Default::default() },
            );
        }
        if let Some(reason) = reason(record.latency_reason) {
            let previous = Some(record.previous_latency).filter(|value| *value != u64::MAX);
            let reading = Reading { value: record.latency, previous };
            self.emitter.emit(time, reason, Body::FlowLatency { flow, reading });
        }
        for (hop, entry) in (0..).zip(hops(record.hop_count)) {
            if let Some((reason, reading)) = reading(entry.latency) {
                self.emitter.emit(
                    time,
                    reason,
                    Body::HopLatency { flow, node_id: entry.step.node, hop, egress_port: None, reading },
                );
            }
        }
    }

    fn take_port(&mut self, record: &PortRecord) {
        let (time, queue) = (self.time_of_day(record.time), record.place.queue_key());
        if let Some((reason, reading)) = reading(record.readings[0]) {
            let body = match record.kind {
                LINK => Body::LinkUtilization { link: queue.link(), reading },
                _ => Body::QueueOccupancy { queue, reading, congestion: None },
            };
            self.emitter.emit(time, reason, body);
        }
        if let Some((reason, reading)) = reading(record.readings[1]) {
            self.emitter.emit(time, reason, Body::QueueCongestion { queue, reading });
        }
    }

    fn take_congestion(&mut self, record: &CongestionRecord) {
        let Some(reason) = reason(record.reason) else { return };
        if reason == Reason::Start {
            self.silences.watch_queue(record.place, record.time);
        }
        let body = Body::Congestion {
            blame: Default::default(),
            queue: record.place.queue_key(),
            peak: record.peak,
            duration: Span(record.last_seen.saturating_sub(record.started)),
            flows: record.flows.iter().take(record.flow_count.into()).map(|flow| (*flow).into()).collect(),
        };
        self.emitter.emit(self.time_of_day(record.time), reason, body);
    }

    fn take_drop(&mut self, record: &DropRecord) {
        let DropRecord { code, codes, place, flow, time, .. } = *record;
        let (flow, link, name) =
            (flow.into(), place.link(), drop_reasons::name(DropCodes::from_byte(codes), code));
        let body = Body::Drop { flow, link, queue_id: place.queue, code: code.into(), name };
        self.emitter.emit(self.time_of_day(time), Reason::Dropped, body);
    }
}
