//! A network of 1,000 switches, for the console. It is cheap because its traffic is light: only the port of an
//! incident has a queue, and a frame is reported as it is sent.

mod topology;

use std::net::SocketAddrV4;

use fastrand::Rng;
use hopscope_inventory::{Entry, Subject};
use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_wire::frame::{TCP, UDP};
use hopscope_wire::int::encode::{Dropped, StackHop};

use crate::event_queue::EventQueue;
use crate::fabric::{FabricConfig, Network};
use crate::fat_tree::queue::Queue;
use crate::link::{FORWARDING_DELAY, FULL_FRAME, time_on_wire};
use crate::random::{millis, pick};
use crate::reports::{Headers, NO_ROUTE, Output, Passage, TAIL_DROP};
use crate::truth::{CableEnd, Culprit, Incident, IncidentKind};
use topology::{Host, Route, Step};

const FLOWS: usize = 8000;
/// The flows that cross the place of an incident send often from this long before it until as long after.
const MARGIN: Span = Span::from_secs(1);
const PAUSE: Span = Span::from_secs(3);
const CONVERGENCE: Span = Span::from_millis(50);
const SLOWNESS: Span = Span::from_micros(800);

#[derive(Clone, Copy)]
struct Flow {
    route: Route,
    protocol: u8,
    ports: (u16, u16),
}

enum Action {
    /// A frame, and more until that time with up to that gap.
    Send(Flow, Timestamp, Span),
    NextIncident,
}

pub struct Clos {
    rng: Rng,
    pending: EventQueue<Action>,
    flows: Vec<Flow>,
    /// The one that is playing or comes next, and its port's queue.
    scene: Option<(Incident, Queue)>,
    staged: usize,
    now: Timestamp,
    frames_sent: u16,
}

impl Flow {
    fn ends(&self) -> [SocketAddrV4; 2] {
        [(self.route.src, self.ports.0), (self.route.dst, self.ports.1)]
            .map(|(host, port)| SocketAddrV4::new(host.address(), port))
    }

    fn key(&self) -> FlowKey {
        let [src, dst] = self.ends();
        FlowKey::v4(*src.ip(), *dst.ip(), self.protocol, src.port(), dst.port())
    }
}

fn is_at(incident: &Incident, Step { egress, .. }: Step) -> bool {
    egress.node_id == incident.node_id && incident.egress_port.is_none_or(|port| port == egress.egress_port)
        || incident.far_end == Some(egress)
}

impl Network for Clos {
    fn advance(&mut self, until: Timestamp, output: &mut Output<'_>) {
        while let Some((time, action)) = self.pending.take_due(until) {
            self.now = time;
            match action {
                Action::Send(flow, end, gap) => {
                    self.send(flow, output);
                    let next = time + Span(self.rng.u64(gap.0 / 2..=gap.0));
                    if next < end {
                        self.pending.add(next, Action::Send(flow, end, gap));
                    }
                }
                Action::NextIncident => {
                    self.scene.take().into_iter().for_each(|(incident, _)| output.details.finish(incident));
                    self.stage();
                }
            }
        }
    }

    fn unfinished_incidents(&self) -> Vec<Incident> {
        self.scene.iter().map(|(incident, _)| incident.clone()).filter(|it| it.start <= self.now).collect()
    }

    fn node_names(&self) -> Vec<(u32, String)> {
        topology::node_names()
    }

    fn port_names(&self) -> Vec<(u32, u16, String)> {
        Vec::new()
    }

    fn labels(&self) -> Vec<(Subject, Entry)> {
        topology::pods()
    }

    fn incidents_per_round(&self) -> usize {
        IncidentKind::FAT_TREE.len()
    }
}

impl Clos {
    pub fn new(config: &FabricConfig, start: Timestamp) -> Self {
        let (mut rng, mut pending) = (Rng::with_seed(config.seed), EventQueue::new());
        let flows = Vec::from_iter((0..FLOWS).map(|at| {
            let (dst, ports) =
                (Host::random(&mut rng), (32_768 + at as u16, pick(&mut rng, &[443, 5432, 9092])));
            let flow = Flow { route: Route::random(&mut rng, dst), protocol: TCP, ports };
            let action = Action::Send(flow, Timestamp::NEVER, Span::from_secs(4));
            pending.add(start + millis(&mut rng, 0..=3000), action);
            flow
        }));
        if config.incidents {
            pending.add(start, Action::NextIncident);
        }
        Self { rng, pending, flows, scene: None, staged: 0, now: start, frames_sent: 0 }
    }

    fn stage(&mut self) {
        let kind = IncidentKind::FAT_TREE[self.staged % IncidentKind::FAT_TREE.len()];
        self.staged += 1;
        let mut chosen = pick(&mut self.rng, &self.flows);
        while !chosen.route.crosses_a_core() {
            chosen = pick(&mut self.rng, &self.flows);
        }
        // The hop at which it happens, how long it lasts, and how many flows burst at that hop's port.
        let (hop, length, culprits) = match kind {
            IncidentKind::Incast => (4, Span::from_millis(2), 8),
            IncidentKind::TailDrops => (4, Span::from_millis(20), 2),
            IncidentKind::LinkFailure => (1, Span::from_secs(4), 0),
            _ => (3, Span::from_secs(4), 0),
        };
        let (steps, start) = (Vec::from_iter(chosen.route.steps()), self.now + PAUSE + MARGIN);
        let (place, end) = (steps[hop].egress, start + length);
        let mut incident = Incident::new(kind, &(start..end), place.node_id);
        incident.egress_port = (kind != IncidentKind::SlowSwitch).then_some(place.egress_port);
        incident.queue_id = (culprits > 0).then_some(0);
        incident.far_end = (kind == IncidentKind::LinkFailure)
            .then(|| CableEnd { egress_port: steps[2].ingress_port, ..steps[2].egress });

        let gap = Span::from_millis(if culprits > 0 { 2 } else { 100 });
        for flow in self.flows.iter().filter(|it| it.route.steps().any(|step| is_at(&incident, step))) {
            self.pending.add(start - MARGIN, Action::Send(*flow, end + MARGIN, gap));
        }
        for at in 0..culprits {
            let route = Route::random(&mut self.rng, chosen.route.dst);
            let flow = Flow { route, protocol: UDP, ports: (20_000 + at, 5001) };
            // Together they offer twice what the port carries.
            let gap = Span(time_on_wire(FULL_FRAME).0 * u64::from(culprits) * 2 / 3);
            self.pending.add(start, Action::Send(flow, end, gap));
            incident.culprits.push(Culprit { flow: flow.key(), bytes: 0 });
        }
        self.pending.add(end + MARGIN, Action::NextIncident);
        self.scene = Some((incident, Queue::new(start)));
    }

    fn send(&mut self, flow: Flow, output: &mut Output<'_>) {
        let (now, mut route, key) = (self.now, flow.route, flow.key());
        let mut scene = self.scene.as_mut().filter(|(it, _)| route.steps().any(|step| is_at(it, step)));
        let is_playing = scene.as_ref().is_some_and(|(it, _)| (it.start..it.end).contains(&now));
        if let Some((incident, _)) = scene.as_mut().filter(|_| is_playing) {
            match incident.culprits.iter_mut().find(|culprit| culprit.flow == key) {
                Some(culprit) => culprit.bytes += u64::from(FULL_FRAME),
                None if !incident.victims.contains(&key) => incident.victims.push(key),
                None => {}
            }
            if incident.kind == IncidentKind::LinkFailure && now >= incident.start + CONVERGENCE {
                route = route.over_another_core();
            }
        }

        let ([src, dst], mut hops, mut dropped) = (flow.ends(), Vec::with_capacity(5), None);
        self.frames_sent = self.frames_sent.wrapping_add(1);
        let (protocol, id) = (flow.protocol, self.frames_sent);
        let headers = Headers { src, dst, protocol, len: FULL_FRAME, id, ecn: 0, payload: &[] };
        let (mut steps, mut elapsed) = (route.steps().peekable(), Span(0));
        while let Some(step @ Step { ingress_port, egress: CableEnd { node_id, egress_port } }) = steps.next()
        {
            let (mut latency, mut queue_occupancy) = (FORWARDING_DELAY.0 + self.rng.u64(..200), 0);
            let discard = |reason| Some(Dropped { ingress_port, egress_port, queue_id: 0, reason });
            if let Some((incident, queue)) = scene.as_mut().filter(|(it, _)| is_at(it, step)) {
                match incident.kind {
                    IncidentKind::LinkFailure if is_playing => dropped = discard(NO_ROUTE),
                    IncidentKind::SlowSwitch if is_playing => latency += SLOWNESS.0,
                    IncidentKind::LinkFailure | IncidentKind::SlowSwitch => {}
                    _ => match queue.offer(now, FULL_FRAME) {
                        Some(admitted) => {
                            (latency, queue_occupancy) =
                                (latency + admitted.first_bit.since(now).0, admitted.occupancy);
                            incident.peak = incident.peak.max(Some(queue_occupancy));
                        }
                        None => dropped = discard(TAIL_DROP),
                    },
                }
                incident.drops += u64::from(dropped.is_some());
            }
            let arrived = now + elapsed;
            elapsed.0 += latency;
            hops.extend(dropped.is_none().then_some(StackHop {
                node_id,
                ingress_port,
                egress_port,
                latency: latency as u32,
                queue_id: 0,
                queue_occupancy,
                ingress_ts: arrived.0 as u32,
                tx_utilization: if queue_occupancy > 0 { 100 } else { 0 },
            }));
            if output.postcards || dropped.is_some() || steps.peek().is_none() {
                output.report(now, &headers, &Passage { node_id, arrived, hops: &hops, dropped });
            }
            if dropped.is_some() {
                break;
            }
        }
    }
}
