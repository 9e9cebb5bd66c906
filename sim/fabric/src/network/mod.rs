//! The simulated network: every frame crosses every queue on its route, and ends in one report.

mod attack;
mod connection;
mod event_queue;
mod incident;
mod queue;
mod scene;
mod scheduler;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::VecDeque;
use std::net::Ipv4Addr;

use fastrand::Rng;
use hopscope_model::{LinkKey, Span, Timestamp};
use hopscope_wire::frame::TCP;
use hopscope_wire::int::encode::{Dropped, Report, StackHop};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

pub use incident::{CableEnd, Culprit, Delivery, Enqueuing, Incident, IncidentKind};

use crate::topology::{HOSTS, MAX_ROUTE_LEN, PORTS, Port, Route, SWITCHES, Step, Switch};
use connection::Connection;
use event_queue::EventQueue;
use queue::{Queue, time_on_wire};
use scene::Scene;
use scheduler::IncidentScheduler;
use traffic::{Arrival, ELEPHANTS, HOST_PACE, Sender, Style, Traffic, millis};

/// Every port has one queue.
const QUEUE_ID: u8 = 0;
const NO_ROUTE: u8 = 29;
const TAIL_DROP: u8 = 71;

const CABLE_DELAY: Span = Span(200);
/// From a frame's last bit coming in until it is offered to a queue.
const FORWARDING_DELAY: Span = Span(800);
/// How long TCP is silent after a loss.
const RETRANSMISSION_TIMEOUT: Span = Span::from_millis(200);
/// Longer than any frame stays in the network.
const SETTLING: Span = Span::from_millis(10);
/// Over an hour's worth.
const MAX_UNTAKEN_INCIDENTS: usize = 1024;

/// The [simulated network](../internals/simulator.md), which `demo` and `fabric` run.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FabricConfig {
    /// Decides the flows, and the times and places of incidents. The benchmarks' workloads use it too.
    #[default = 1]
    pub seed: u64,
    /// Whether incidents are staged. Without them, the default thresholds find no congestion, drop or path change.
    #[default = true]
    pub incidents: bool,
    /// Whether a scan and a flood are staged. If it is not set, only `demo` has them, and only with `incidents`.
    pub attacks: Option<bool>,
}

struct Frame {
    connection: Connection,
    len: u32,
    is_culprit: bool,
    route: Route,
    /// When it came into the switch that holds it.
    arrived: Timestamp,
    /// When it came into the first.
    entered: Timestamp,
    stack: [StackHop; MAX_ROUTE_LEN],
    hops_done: usize,
}

enum Action {
    Arrive(Arrival),
    Send(Box<Sender>),
    Enqueue(Box<Frame>),
    LeaveSink(Box<Frame>),
    CloseScene,
    Attack,
}

#[derive(Clone, Copy, Default)]
struct HostLink {
    idle_at: Timestamp,
    next_paced_frame: Timestamp,
}

/// A seeded fat-tree whose switches send Telemetry Report 1.0.
pub struct Fabric {
    /// While set, every frame that reaches its sink is added.
    pub deliveries: Option<Vec<Delivery>>,
    /// While set, every frame that enters a queue is added.
    pub enqueuings: Option<Vec<Enqueuing>>,
    now: Timestamp,
    rng: Rng,
    pending: EventQueue<Action>,
    traffic: Traffic,
    hosts: [HostLink; HOSTS as usize],
    /// TCP connections that lost a frame, and when they resume.
    stalled: Vec<(Connection, Timestamp)>,
    queues: [Queue; PORTS],
    sequences: [u32; SWITCHES],
    scheduler: IncidentScheduler,
    /// The incident that is playing or comes next.
    scene: Option<Scene>,
    finished: VecDeque<Incident>,
    frames_sent: u64,
    payload: Vec<u8>,
}

impl Fabric {
    pub fn new(config: &FabricConfig, start: Timestamp) -> Self {
        let mut rng = Rng::with_seed(config.seed);
        let traffic = Traffic::new(&mut rng);
        let mut pending = EventQueue::new();
        for connection in &traffic.steady {
            // Staggered, so that the refreshes of these flows do not all fall due together.
            let sender = Box::new(Sender::steady(&mut rng, *connection, Timestamp::NEVER));
            pending.add(start + millis(&mut rng, 0..=1400), Action::Send(sender));
        }
        for arrival in [Arrival::Mouse, Arrival::FanIn] {
            pending.add(start, Action::Arrive(arrival));
        }
        for elephant in 0..ELEPHANTS {
            pending.add(start + Span::from_secs(3 * elephant), Action::Arrive(Arrival::Elephant));
        }
        if config.attacks == Some(true) {
            pending.add(start + attack::FIRST_ROUND, Action::Attack);
        }
        let mut fabric = Self {
            deliveries: None,
            enqueuings: None,
            now: start,
            scheduler: IncidentScheduler::new(rng.fork()),
            rng,
            pending,
            traffic,
            hosts: Default::default(),
            stalled: Vec::new(),
            queues: std::array::from_fn(|_| Queue::new(start)),
            sequences: [0; SWITCHES],
            scene: None,
            finished: VecDeque::new(),
            frames_sent: 0,
            payload: Vec::new(),
        };
        if config.incidents {
            fabric.stage_next_incident();
        }
        fabric
    }

    /// Runs up to and including `until`. `emit` gets each report's time, its sender's address and its UDP
    /// payload, in time order. How the time is cut into calls makes no difference.
    pub fn advance(&mut self, until: Timestamp, mut emit: impl FnMut(Timestamp, Ipv4Addr, &[u8])) {
        while let Some((time, action)) = self.pending.take_due(until) {
            self.now = time;
            if let Some(reporter) = self.act(action) {
                emit(time, reporter.address(), &self.payload);
            }
        }
    }

    /// Those that finished since the last call, oldest first. Only the newest 1,024 wait to be taken.
    pub fn take_incidents(&mut self) -> Vec<Incident> {
        self.finished.drain(..).collect()
    }

    /// The incident that has begun and not finished, as far as it has got, with its planned end.
    pub fn unfinished_incident(&self) -> Option<Incident> {
        self.scene.as_ref().filter(|scene| scene.period().start <= self.now).map(Scene::record)
    }

    /// Frames that hosts have sent. Each ends in one report, of delivery or of a drop.
    pub fn frames_sent(&self) -> u64 {
        self.frames_sent
    }

    /// Node IDs with names such as `edge-1`, `agg-3` and `core-2`.
    pub fn node_names() -> Vec<(u32, String)> {
        Switch::all().map(|switch| (switch.node_id(), switch.name())).collect()
    }

    /// Node IDs and ports with names such as `to agg-3` and `to host-12`.
    pub fn port_names() -> Vec<(u32, u16, String)> {
        Port::all().map(|port| (port.switch().node_id(), port.number(), port.name())).collect()
    }

    /// Returns the switch that wrote a report into `payload`, if one did.
    fn act(&mut self, action: Action) -> Option<Switch> {
        match action {
            Action::Enqueue(frame) => return self.enqueue(frame),
            Action::LeaveSink(frame) => {
                if let Some(deliveries) = &mut self.deliveries {
                    let (flow, hops) = (frame.connection.flow(), frame.hops_done);
                    deliveries.push(Delivery { flow, hops, entered: frame.entered, left: self.now });
                }
                return Some(self.report(&frame, frame.hops_done - 1, None));
            }
            Action::Send(sender) => self.send(sender),
            Action::Arrive(arrival) => {
                let (senders, next) = self.traffic.arrive(&mut self.rng, self.now, arrival);
                for sender in senders {
                    self.pending.add(self.now, Action::Send(Box::new(sender)));
                }
                self.pending.add(next, Action::Arrive(arrival));
            }
            Action::Attack => {
                for (start, sender) in attack::round(self.now) {
                    self.pending.add(start, Action::Send(Box::new(sender)));
                }
                self.pending.add(self.now + attack::ROUND, Action::Attack);
            }
            Action::CloseScene => {
                if self.finished.len() == MAX_UNTAKEN_INCIDENTS {
                    self.finished.pop_front();
                }
                self.finished.extend(self.scene.as_ref().map(Scene::record));
                self.stage_next_incident();
            }
        }
        None
    }

    fn stage_next_incident(&mut self) {
        let plan = self.scheduler.plan(self.now, &self.traffic.steady);
        for (start, sender) in plan.senders {
            self.pending.add(start, Action::Send(Box::new(sender)));
        }
        self.pending.add(plan.scene.period().end + SETTLING, Action::CloseScene);
        self.scene = Some(plan.scene);
    }

    fn send(&mut self, mut sender: Box<Sender>) {
        let (now, connection) = (self.now, sender.connection);
        if now >= sender.until {
            return;
        }
        self.stalled.retain(|(_, resumes)| *resumes > now);
        if let Some((_, resumes)) = self.stalled.iter().find(|(stalled, _)| *stalled == connection) {
            return self.pending.add(*resumes, Action::Send(sender));
        }
        let host = &mut self.hosts[usize::from(connection.src_host.0)];
        if sender.style == Style::Paced {
            if now < host.next_paced_frame {
                return self.pending.add(host.next_paced_frame, Action::Send(sender));
            }
            host.next_paced_frame = now + HOST_PACE;
        }

        let len = sender.frame_len(&mut self.rng);
        let last_bit = host.idle_at.max(now) + time_on_wire(len);
        host.idle_at = last_bit;
        let frame = Frame {
            connection,
            len,
            is_culprit: sender.style == Style::Culprit,
            route: self
                .scene
                .as_mut()
                .map_or_else(|| connection.route(), |scene| scene.route(now, &connection)),
            arrived: now,
            entered: last_bit + CABLE_DELAY,
            stack: Default::default(),
            hops_done: 0,
        };
        self.frames_sent += 1;
        self.pass_to_next_switch(Box::new(frame), last_bit);

        sender.frames_left -= 1;
        if sender.frames_left > 0 {
            self.pending.add(now + Span(self.rng.u64(sender.gap.clone())), Action::Send(sender));
        }
    }

    fn pass_to_next_switch(&mut self, mut frame: Box<Frame>, last_bit: Timestamp) {
        frame.arrived = last_bit + CABLE_DELAY;
        let switch = frame.route.steps()[frame.hops_done].ingress.switch();
        let extra =
            self.scene.as_mut().map(|scene| scene.extra_delay(frame.arrived, switch, &frame.connection));
        self.pending
            .add(frame.arrived + FORWARDING_DELAY + extra.unwrap_or_default(), Action::Enqueue(frame));
    }

    fn enqueue(&mut self, mut frame: Box<Frame>) -> Option<Switch> {
        let (now, Step { ingress, egress }) = (self.now, frame.route.steps()[frame.hops_done]);
        if self.scene.as_mut().is_some_and(|scene| scene.loses_to_dead_cable(now, egress, &frame.connection))
        {
            return Some(self.discard(&frame, NO_ROUTE));
        }
        let admission = self.queues[egress.index()].offer(now, frame.len);
        if let Some(scene) = &mut self.scene {
            scene.note_offer(
                now,
                egress,
                &frame.connection,
                frame.is_culprit.then_some(frame.len),
                admission,
            );
        }
        let Some(admitted) = admission else { return Some(self.discard(&frame, TAIL_DROP)) };

        if let Some(enqueuings) = &mut self.enqueuings {
            let queue = LinkKey::new(egress.switch().node_id(), Some(egress.number())).queue(QUEUE_ID);
            let (flow, occupancy) = (frame.connection.flow(), admitted.occupancy);
            enqueuings.push(Enqueuing { flow, time: now, queue, occupancy });
        }
        frame.stack[frame.hops_done] = StackHop {
            node_id: egress.switch().node_id(),
            ingress_port: ingress.number(),
            egress_port: egress.number(),
            latency: admitted.first_bit.since(frame.arrived).0 as u32,
            queue_id: QUEUE_ID,
            queue_occupancy: admitted.occupancy,
            ingress_ts: frame.arrived.0 as u32,
            tx_utilization: admitted.utilization,
        };
        frame.hops_done += 1;
        if frame.hops_done == frame.route.steps().len() {
            self.pending.add(admitted.first_bit, Action::LeaveSink(frame));
        } else {
            self.pass_to_next_switch(frame, admitted.last_bit);
        }
        None
    }

    fn discard(&mut self, frame: &Frame, reason: u8) -> Switch {
        if frame.connection.protocol == TCP {
            self.stalled.push((frame.connection, self.now + RETRANSMISSION_TIMEOUT));
        }
        self.report(frame, frame.hops_done, Some(reason))
    }

    /// Has the switch at `hop` of the frame's route write its report into `payload`.
    fn report(&mut self, frame: &Frame, hop: usize, drop_reason: Option<u8>) -> Switch {
        let Step { ingress, egress } = frame.route.steps()[hop];
        let switch = egress.switch();
        let sequence = self.sequences[switch.index()];
        self.sequences[switch.index()] = sequence.wrapping_add(1);
        let report = Report {
            node_id: switch.node_id(),
            sequence,
            ingress_ts: frame.arrived.0 as u32,
            src: frame.connection.src,
            dst: frame.connection.dst,
            protocol: frame.connection.protocol,
            hops: &frame.stack[..frame.hops_done],
            dropped: drop_reason.map(|reason| Dropped {
                ingress_port: ingress.number(),
                egress_port: egress.number(),
                queue_id: QUEUE_ID,
                reason,
            }),
        };
        self.payload.clear();
        report.append_cut_from(frame.len as usize, &mut self.payload);
        switch
    }
}
