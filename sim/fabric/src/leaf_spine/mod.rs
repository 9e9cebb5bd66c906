//! The leaf-spine network, which sprays RoCEv2 and pauses it with PFC.
//!
//! A pause can hold a frame for any time, so a port here sends frame by frame. The fat-tree's queues know each
//! departure as the frame arrives.

mod flow;
mod hosts;
mod job;
mod port;
mod queue_pair;
mod scene;
mod script;
mod switches;
#[cfg(test)]
mod tests;
pub mod topology;

use fastrand::Rng;
use hopscope_inventory::{Entry, Subject};
use hopscope_model::{Span, Timestamp};

pub use script::Script;

use crate::event_queue::EventQueue;
use crate::fabric::{FabricConfig, Network};
use crate::inventory::host_row;
use crate::random::{millis, wait};
use crate::reports::Output;
use crate::truth::{Incident, TrafficRecord};
use flow::{Balancing, Flow};
use job::{Collective, Job};
use port::{Frame, PortState};
use scene::Scene;
use script::{MTU, RANK_SLOT};
use topology::{Host, Port};

/// Longer than any frame stays in the network, and than any timer of a flow.
const SETTLING: Span = Span::from_millis(200);

enum Action {
    /// A flow's application writes.
    Write(usize),
    Send(usize),
    Timeout(usize),
    Retire(usize),
    /// A frame has crossed a cable, and come in by its `ingress`.
    Arrive(Box<Frame>),
    Wake(Port),
    ShortFlow,
    Collective,
    /// A scene's period has passed.
    Release(usize),
}

pub struct LeafSpine {
    script: Script,
    now: Timestamp,
    rng: Rng,
    pending: EventQueue<Action>,
    ports: Vec<PortState>,
    flows: Vec<Flow>,
    /// The places in `flows` of those that have retired.
    free: Vec<usize>,
    job: Job,
    /// The incidents that are playing or come next. They close together.
    scenes: Vec<Scene>,
    plans_made: usize,
    frames_sent: u64,
}

impl Network for LeafSpine {
    fn advance(&mut self, until: Timestamp, output: &mut Output<'_>) {
        while let Some((time, action)) = self.pending.take_due(until) {
            self.now = time;
            self.act(action, output);
        }
    }

    fn unfinished_incidents(&self) -> Vec<Incident> {
        self.scenes.iter().filter(|scene| scene.period.start <= self.now).map(Scene::record).collect()
    }

    fn unfinished_traffic(&self) -> Vec<TrafficRecord> {
        let live = self.flows.iter().filter(|flow| flow.record.frames > 0);
        live.map(|flow| TrafficRecord::Flow(flow.record())).collect()
    }

    fn labels(&self) -> Vec<(Subject, Entry)> {
        self.script.topology.hosts().map(|host| host_row(host.address(0), host.0, host.leaf())).collect()
    }

    fn incidents_per_round(&self) -> usize {
        self.script.incidents_per_round()
    }

    fn node_names(&self) -> Vec<(u32, String)> {
        let first_ports = self.script.topology.switch_ports().filter(|port| port.place().egress_port == 1);
        first_ports.map(|port| (port.place().node_id, port.owner_name())).collect()
    }

    fn port_names(&self) -> Vec<(u32, u16, String)> {
        let name = |port: Port| {
            (port.place().node_id, port.place().egress_port, format!("to {}", port.peer().owner_name()))
        };
        self.script.topology.switch_ports().map(name).collect()
    }
}

impl LeafSpine {
    pub fn new(script: Script, config: &FabricConfig, start: Timestamp) -> Self {
        let mut network = Self {
            script,
            now: start,
            rng: Rng::with_seed(config.seed),
            pending: EventQueue::new(),
            ports: script.topology.ports().map(|_| PortState::new(start)).collect(),
            flows: Vec::new(),
            free: Vec::new(),
            job: Job::new(script.job, Vec::new()),
            scenes: Vec::new(),
            plans_made: 0,
            frames_sent: 0,
        };
        for flow in script.steady_flows(&mut network.rng) {
            network.start_flow(flow, start);
        }
        if script.short_flows_per_second > 0.0 {
            network.pending.add(start, Action::ShortFlow);
        }
        if !script.job.is_empty() {
            network.connect_ranks();
            network.pending.add(start + millis(&mut network.rng, 0..=100), Action::Collective);
        }
        if config.incidents && !script.incidents.is_empty() {
            network.stage_next_incident();
        }
        network
    }

    fn act(&mut self, action: Action, output: &mut Output<'_>) {
        match action {
            Action::Arrive(frame) => match frame.ingress {
                Port::Nic(_) => self.receive(&frame, output),
                _ => self.forward(frame, output),
            },
            Action::Wake(port) => self.wake(port, output),
            Action::Write(flow) => self.write_again(flow),
            Action::Send(flow) => self.send(flow, output),
            Action::Timeout(flow) => self.time_out(flow),
            Action::Retire(id) => {
                if let Some(traffic) = &mut output.details.traffic {
                    traffic.push(TrafficRecord::Flow(self.flows[id].record()));
                }
                self.flows[id].record.frames = 0;
                self.free.push(id);
                if let Some(scene) = self.flows[id].scene {
                    self.release(scene, output);
                }
            }
            Action::ShortFlow => {
                let flow = self.script.short_flow(&mut self.rng);
                self.start_flow(flow, self.now);
                let next = self.now + wait(&mut self.rng, self.script.short_flows_per_second);
                self.pending.add(next, Action::ShortFlow);
            }
            Action::Collective => {
                for (flow, messages) in self.job.begin(self.now) {
                    self.write_messages(flow, messages);
                }
            }
            Action::Release(scene) => self.release(scene, output),
        }
    }

    fn port(&mut self, port: Port) -> &mut PortState {
        &mut self.ports[self.script.topology.index(port)]
    }

    fn start_flow(&mut self, mut flow: Flow, start: Timestamp) -> usize {
        (flow.record.start, flow.ready_at) = (start, start);
        // Staggered, so that flows that start together do not write in step.
        let first_write = flow.writes.as_ref().map(|writes| start + Span(self.rng.u64(..=*writes.gap.end())));
        let id = self.free.pop().unwrap_or(self.flows.len());
        match self.flows.get_mut(id) {
            Some(retired) => *retired = flow,
            None => self.flows.push(flow),
        }
        match first_write {
            Some(time) => self.pending.add(time, Action::Write(id)),
            None => self.resume(id),
        }
        id
    }

    fn connect_ranks(&mut self) {
        let (ranks, program) = (self.script.topology.leaves, self.script.job);
        let peers = if program.contains(&Collective::AllToAll) { ranks - 1 } else { 1 };
        let mut connect = |src: u16, dst: u16| {
            let hosts = (Host::on(src, RANK_SLOT), Host::on(dst, RANK_SLOT));
            let flow = Flow::roce(&mut self.rng, hosts, MTU, Balancing::Spray);
            self.start_flow(Flow { rank: Some(dst.into()), ..flow }, self.now)
        };
        let flows =
            (0..ranks).map(|src| (1..=peers).map(|step| connect(src, (src + step) % ranks)).collect());
        self.job = Job::new(program, flows.collect());
    }

    fn stage_next_incident(&mut self) {
        let kind = self.script.incidents[self.plans_made % self.script.incidents.len()];
        self.plans_made += 1;
        let start = self.now + script::rest(&mut self.rng);
        for (at, (mut scene, flows)) in self.script.plan(&mut self.rng, kind, start).into_iter().enumerate() {
            scene.unfinished += flows.len();
            self.pending.add(scene.period.end + SETTLING, Action::Release(at));
            self.scenes.push(scene);
            for flow in flows {
                self.start_flow(Flow { scene: Some(at), ..flow }, start);
            }
        }
    }

    fn release(&mut self, scene: usize, output: &mut Output<'_>) {
        self.scenes[scene].unfinished -= 1;
        if self.scenes.iter().all(|scene| scene.unfinished == 0) {
            self.scenes.drain(..).for_each(|scene| output.details.finish(scene.record()));
            self.stage_next_incident();
        }
    }
}
