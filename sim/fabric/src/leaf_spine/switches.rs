//! What switches do: pick a port, queue, mark, pause, send and report.

use hopscope_model::{LinkKey, Timestamp};
use hopscope_wire::int::encode::{Dropped, StackHop};

use super::port::{Class, Frame};
use super::queue_pair::Content;
use super::topology::Port;
use super::{Action, LeafSpine};
use crate::link::{BUFFER_CELLS, CABLE_DELAY, FORWARDING_DELAY, time_on_wire};
use crate::reports::{Headers, NO_ROUTE, Output, Passage, TAIL_DROP};
use crate::truth::{CableEnd, Delivery, Enqueuing, IncidentKind};

/// Over these depths the chance of an ECN mark rises from nothing to `MARKING_PERCENT`. Beyond, all are marked.
const MARKING_CELLS: std::ops::Range<u32> = 600..2400;
const MARKING_PERCENT: u32 = 20;
/// PFC pauses a port's peer when the switch holds this many of its lossless cells, and resumes it at the second.
const XOFF_CELLS: u32 = 800;
const XON_CELLS: u32 = 600;
const SLOW_LINK_FACTOR: u64 = 10;

impl LeafSpine {
    pub(super) fn forward(&mut self, mut frame: Box<Frame>, output: &mut Output<'_>) {
        let (now, class, egress) = (self.now, frame.class, self.route(&frame));
        frame.occupancy = self.port(egress).cells(class);
        let is_full = class != Class::Lossless && frame.occupancy + frame.cells() > BUFFER_CELLS;
        let (mut drop_reason, flow) = (is_full.then_some(TAIL_DROP), &mut self.flows[frame.flow]);
        let is_data = matches!(frame.content, Content::Data(_));
        let marks = class == Class::Lossless
            && is_data
            && frame.occupancy > MARKING_CELLS.start
            && (frame.occupancy >= MARKING_CELLS.end
                || self.rng.u32(..100 * MARKING_CELLS.len() as u32)
                    < MARKING_PERCENT * (frame.occupancy - MARKING_CELLS.start));
        frame.is_marked |= marks;

        for (at, scene) in self.scenes.iter_mut().enumerate().filter(|(_, it)| it.is_at(now, egress, class)) {
            let is_culprit = is_data && flow.scene == Some(at);
            scene.note_flow(now, flow.key(frame.content), if is_culprit { frame.len } else { 0 });
            if scene.record.kind == IncidentKind::LinkFailure {
                drop_reason = Some(NO_ROUTE);
            }
            scene.record.marked = scene.record.marked.map(|marked| marked + u64::from(marks));
            match drop_reason {
                Some(_) => scene.record.drops += 1,
                None => scene.note_occupancy(frame.occupancy),
            }
        }
        if drop_reason.is_some() {
            flow.record.drops += u64::from(is_data);
            return self.report(&frame, egress, drop_reason, output);
        }

        if let Some(enqueuings) = &mut output.details.enqueuings {
            let CableEnd { node_id, egress_port } = egress.place();
            let queue = LinkKey::new(node_id, Some(egress_port)).queue(class.queue_id());
            enqueuings.push(Enqueuing {
                flow: flow.key(frame.content),
                time: now,
                queue,
                occupancy: frame.occupancy,
            });
        }
        if let Port::ToLeaf { spine, .. } = egress {
            flow.spines_crossed |= u64::from(is_data) << spine;
        }
        if class == Class::Lossless {
            let ingress = self.port(frame.ingress);
            ingress.held += frame.cells();
            if ingress.held >= XOFF_CELLS {
                self.pause(frame.ingress.peer(), Timestamp::NEVER, output);
            }
        }
        self.port(egress).push(frame);
        self.serve(egress, output);
    }

    fn route(&mut self, frame: &Frame) -> Port {
        let (now, last_leaf) = (self.now, frame.dst.leaf());
        let leaf = match frame.ingress {
            Port::ToHost(src) if src.leaf() != last_leaf => src.leaf(),
            Port::ToLeaf { spine, .. } => return Port::ToLeaf { leaf: last_leaf, spine },
            _ => return Port::ToHost(frame.dst),
        };
        let (flow, mut avoid) = (&mut self.flows[frame.flow], None);
        for scene in self.scenes.iter_mut().filter(|scene| scene.is_playing(now, IncidentKind::LinkFailure)) {
            if let Port::ToSpine { leaf: cut_off, spine } = scene.port
                && [leaf, last_leaf].contains(&cut_off)
                && scene.period.start + scene.convergence <= now
            {
                avoid = Some(spine);
                if flow.may_cross(spine, frame.content, self.script.topology.spines) {
                    scene.note_flow(now, flow.key(frame.content), 0);
                }
            }
        }
        Port::ToSpine {
            leaf,
            spine: flow.spine(&mut self.rng, now, frame.content, self.script.topology.spines, avoid),
        }
    }

    /// A PFC frame holds back a port's lossless queue until this time.
    pub(super) fn pause(&mut self, port: Port, until: Timestamp, output: &mut Output<'_>) {
        let now = self.now;
        if std::mem::replace(&mut self.port(port).paused_until, until) == until {
            return;
        }
        if !matches!(port, Port::Nic(_)) {
            output.report_pause(now, port.place(), Class::Lossless.queue_id(), until.since(now));
            let scenes = self.scenes.iter_mut().filter(|scene| scene.period.start <= now && now < until);
            scenes.for_each(|scene| scene.note_pause(port));
        }
        self.set_alarm(port);
    }

    pub(super) fn wake(&mut self, port: Port, output: &mut Output<'_>) {
        let now = self.now;
        if self.port(port).wakes_at <= now {
            self.port(port).wakes_at = Timestamp::NEVER;
            self.serve(port, output);
        }
    }

    /// Sends a frame if one can go, and arranges to come back for the next.
    pub(super) fn serve(&mut self, port: Port, output: &mut Output<'_>) {
        let now = self.now;
        if let Some(frame) = self.port(port).pop(now) {
            self.transmit(port, frame, output);
        }
        self.set_alarm(port);
    }

    fn set_alarm(&mut self, port: Port) {
        let (now, state) = (self.now, self.port(port));
        let due = state.next_departure().max(now);
        if due < state.wakes_at {
            state.wakes_at = due;
            self.pending.add(due, Action::Wake(port));
        }
    }

    fn transmit(&mut self, egress: Port, mut frame: Box<Frame>, output: &mut Output<'_>) {
        let (now, mut duration) = (self.now, time_on_wire(frame.len));
        for (at, scene) in
            self.scenes.iter_mut().enumerate().filter(|(_, it)| it.is_at(now, egress, frame.class))
        {
            if scene.record.kind == IncidentKind::SlowLink {
                duration = duration.times(SLOW_LINK_FACTOR);
            } else if self.flows[frame.flow].scene == Some(at) {
                scene.record.end = scene.record.end.max(now + duration);
            }
        }
        let state = self.port(egress);
        state.busy_until = now + duration;
        let tx_utilization = state.meter.add(now, duration);

        if !matches!(egress, Port::Nic(_)) {
            let CableEnd { node_id, egress_port } = egress.place();
            frame.stack[frame.hops_done] = StackHop {
                node_id,
                ingress_port: frame.ingress.place().egress_port,
                egress_port,
                latency: now.since(frame.arrived).0 as u32,
                queue_id: frame.class.queue_id(),
                queue_occupancy: frame.occupancy,
                ingress_ts: frame.arrived.0 as u32,
                tx_utilization,
            };
            frame.hops_done += 1;
            if frame.class == Class::Lossless {
                self.free_cells(frame.ingress, frame.cells(), output);
            }
            let is_sink = matches!(egress, Port::ToHost(_));
            if let Some(deliveries) = output.details.deliveries.as_mut().filter(|_| is_sink) {
                let flow = self.flows[frame.flow].key(frame.content);
                deliveries.push(Delivery { flow, hops: frame.hops_done, entered: frame.entered, left: now });
            }
            if is_sink || output.postcards {
                self.report(&frame, egress, None, output);
            }
        }
        (frame.ingress, frame.arrived) = (egress.peer(), now + duration + CABLE_DELAY);
        frame.entered = frame.entered.min(frame.arrived);
        self.pending.add(frame.arrived + FORWARDING_DELAY, Action::Arrive(frame));
    }

    fn free_cells(&mut self, ingress: Port, cells: u32, output: &mut Output<'_>) {
        self.port(ingress).held -= cells;
        if self.port(ingress).held <= XON_CELLS && self.port(ingress.peer()).paused_until == Timestamp::NEVER
        {
            self.pause(ingress.peer(), self.now, output);
        }
    }

    fn report(&self, frame: &Frame, egress: Port, drop_reason: Option<u8>, output: &mut Output<'_>) {
        const CAPABLE: u8 = 2;
        const CONGESTED: u8 = 3;
        let (flow, CableEnd { node_id, egress_port }) = (&self.flows[frame.flow], egress.place());
        let ((src, dst), roce) = (flow.ends(frame.content), &mut [0; _]);
        let ecn = match frame.content {
            _ if frame.is_marked => CONGESTED,
            Content::Data(_) if frame.class == Class::Lossless => CAPABLE,
            _ => 0,
        };
        let payload = flow.queue_pair.as_ref().map_or(&[][..], |it| it.headers(frame.content, roce));
        let dropped = drop_reason.map(|reason| Dropped {
            ingress_port: frame.ingress.place().egress_port,
            egress_port,
            queue_id: frame.class.queue_id(),
            reason,
        });
        output.report(
            self.now,
            &Headers { src, dst, protocol: flow.protocol, len: frame.len, id: frame.id, ecn, payload },
            &Passage { node_id, arrived: frame.arrived, hops: &frame.stack[..frame.hops_done], dropped },
        );
    }
}
