//! The fat-tree: every frame crosses every queue on its route, and ends in one report.

mod attack;
mod connection;
pub mod queue;
mod scene;
mod scheduler;
#[cfg(test)]
mod tests;
pub mod topology;
mod traffic;

use fastrand::Rng;
use hopscope_inventory::{Entry, Subject};
use hopscope_model::{LinkKey, Span, Timestamp};
use hopscope_wire::frame::TCP;
use hopscope_wire::int::encode::{Dropped, StackHop};

use crate::event_queue::EventQueue;
use crate::fabric::{FabricConfig, Network};
use crate::inventory::host_row;
use crate::link::{CABLE_DELAY, FORWARDING_DELAY, time_on_wire};
use crate::random::millis;
use crate::reports::{Headers, NO_ROUTE, Output, Passage, TAIL_DROP};
use crate::truth::{Delivery, Enqueuing, Incident, IncidentKind};
use connection::Connection;
use queue::Queue;
use scene::Scene;
use scheduler::IncidentScheduler;
use topology::{HOSTS, MAX_ROUTE_LEN, PORTS, Port, Route, Step, Switch};
use traffic::{Arrival, ELEPHANTS, HOST_PACE, Sender, Style, Traffic};

/// Every port has one queue.
const QUEUE_ID: u8 = 0;
/// How long TCP is silent after a loss.
const RETRANSMISSION_TIMEOUT: Span = Span::from_millis(200);
/// Longer than any frame stays in the network.
const SETTLING: Span = Span::from_millis(10);

#[derive(Clone)]
struct Frame {
    connection: Connection,
    len: u32,
    id: u16,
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
    Postcard(Box<Frame>),
    CloseScene,
    Attack,
}

#[derive(Clone, Copy, Default)]
struct HostLink {
    idle_at: Timestamp,
    next_paced_frame: Timestamp,
}

pub struct FatTree {
    now: Timestamp,
    rng: Rng,
    pending: EventQueue<Action>,
    traffic: Traffic,
    hosts: [HostLink; HOSTS as usize],
    /// TCP connections that lost a frame, and when they resume.
    stalled: Vec<(Connection, Timestamp)>,
    queues: [Queue; PORTS],
    scheduler: IncidentScheduler,
    /// The incident that is playing or comes next.
    scene: Option<Scene>,
    frames_sent: u64,
}

impl Network for FatTree {
    fn advance(&mut self, until: Timestamp, output: &mut Output<'_>) {
        while let Some((time, action)) = self.pending.take_due(until) {
            self.now = time;
            self.act(action, output);
        }
    }

    fn unfinished_incidents(&self) -> Vec<Incident> {
        self.scene.iter().filter(|scene| scene.period().start <= self.now).map(Scene::record).collect()
    }

    fn labels(&self) -> Vec<(Subject, Entry)> {
        let hosts = (0..topology::HOSTS).map(topology::Host);
        let hosts = hosts.map(|host| host_row(host.address(0), host.0.into(), (host.0 / 2).into()));
        let pods = Switch::all().filter_map(|switch| {
            Some((
                Subject::Node(switch.node_id()),
                Entry::new("", &[("pod", (switch.pod()? + 1).to_string())]),
            ))
        });
        hosts.chain(pods).collect()
    }

    fn incidents_per_round(&self) -> usize {
        IncidentKind::FAT_TREE.len()
    }

    fn node_names(&self) -> Vec<(u32, String)> {
        Switch::all().map(|switch| (switch.node_id(), switch.name())).collect()
    }

    fn port_names(&self) -> Vec<(u32, u16, String)> {
        Port::all().map(|port| (port.switch().node_id(), port.number(), port.name())).collect()
    }
}

impl FatTree {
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
            now: start,
            scheduler: IncidentScheduler::new(rng.fork()),
            rng,
            pending,
            traffic,
            hosts: Default::default(),
            stalled: Vec::new(),
            queues: std::array::from_fn(|_| Queue::new(start)),
            scene: None,
            frames_sent: 0,
        };
        if config.incidents {
            fabric.stage_next_incident();
        }
        fabric
    }

    fn act(&mut self, action: Action, output: &mut Output<'_>) {
        match action {
            Action::Enqueue(frame) => self.enqueue(frame, output),
            Action::Postcard(frame) => self.report(&frame, frame.hops_done - 1, None, output),
            Action::LeaveSink(frame) => {
                if let Some(deliveries) = &mut output.details.deliveries {
                    let (flow, hops) = (frame.connection.flow(), frame.hops_done);
                    deliveries.push(Delivery { flow, hops, entered: frame.entered, left: self.now });
                }
                self.report(&frame, frame.hops_done - 1, None, output);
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
                if let Some(scene) = &self.scene {
                    output.details.finish(scene.record());
                }
                self.stage_next_incident();
            }
        }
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
            id: self.frames_sent as u16,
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

    fn enqueue(&mut self, mut frame: Box<Frame>, output: &mut Output<'_>) {
        let (now, Step { ingress, egress }) = (self.now, frame.route.steps()[frame.hops_done]);
        if self.scene.as_mut().is_some_and(|scene| scene.loses_to_dead_cable(now, egress, &frame.connection))
        {
            return self.discard(&frame, NO_ROUTE, output);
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
        let Some(admitted) = admission else { return self.discard(&frame, TAIL_DROP, output) };

        if let Some(enqueuings) = &mut output.details.enqueuings {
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
            if output.postcards {
                self.pending.add(admitted.first_bit, Action::Postcard(frame.clone()));
            }
            self.pass_to_next_switch(frame, admitted.last_bit);
        }
    }

    fn discard(&mut self, frame: &Frame, reason: u8, output: &mut Output<'_>) {
        if frame.connection.protocol == TCP {
            self.stalled.push((frame.connection, self.now + RETRANSMISSION_TIMEOUT));
        }
        self.report(frame, frame.hops_done, Some(reason), output);
    }

    /// By the switch at `hop` of the frame's route.
    fn report(&self, frame: &Frame, hop: usize, drop_reason: Option<u8>, output: &mut Output<'_>) {
        let (Step { ingress, egress }, Connection { src, dst, protocol, .. }) =
            (frame.route.steps()[hop], frame.connection);
        let passage = Passage {
            node_id: egress.switch().node_id(),
            arrived: frame.arrived,
            hops: &frame.stack[..frame.hops_done],
            dropped: drop_reason.map(|reason| Dropped {
                ingress_port: ingress.number(),
                egress_port: egress.number(),
                queue_id: QUEUE_ID,
                reason,
            }),
        };
        let headers = Headers { src, dst, protocol, len: frame.len, id: frame.id, ecn: 0, payload: &[] };
        output.report(self.now, &headers, &passage);
    }
}
