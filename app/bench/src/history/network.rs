//! Days of a network whose flows are known by a formula, with an incident now and then.
//!
//! Each flow is reported once in [`ROUND`], which is all that passes a reporter's filter of a flow that does not change.

use std::net::{Ipv4Addr, SocketAddrV4};

use hopscope_explain::IncidentKind;
use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_runtime::Pipeline;
use hopscope_wire::frame::UDP;
use hopscope_wire::int::encode::{Dropped, Report, StackHop};

use crate::START;

pub const ROUND: Span = Span::from_secs(1800);
pub const ROUNDS_A_DAY: u64 = 48;
/// Then another flow takes its place.
const ROUNDS_OF_A_FLOW: u64 = 12;
/// A round's reports come in this many bursts.
const BURSTS: u64 = 180;
const SINK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 5);
const USUAL_WAIT: u32 = 1000;

pub type Nodes = [u32; 5];

/// What must be found.
pub struct Staged {
    pub kind: IncidentKind,
    pub time: Timestamp,
    pub node_id: u32,
    pub victim: FlowKey,
    pub culprit: Option<FlowKey>,
    pub drops: u64,
}

pub struct Network {
    pub flows: u64,
    pub staged: Vec<Staged>,
    random: fastrand::Rng,
    sequence: u32,
    payload: Vec<u8>,
}

fn udp(src: u32, dst: u32, src_port: u16) -> FlowKey {
    FlowKey::v4(src.into(), dst.into(), UDP, src_port, 443)
}

/// Up from a leaf, over a core switch and down again, with a port for each next node.
fn hops_over(nodes: Nodes, time: Timestamp) -> [StackHop; 5] {
    std::array::from_fn(|at| StackHop {
        node_id: nodes[at],
        egress_port: nodes.get(at + 1).map_or(1, |next| *next as u16),
        latency: USUAL_WAIT + nodes[at],
        ingress_ts: time.0 as u32,
        ..StackHop::default()
    })
}

fn route(from: u64, to: u64, choice: u64) -> Nodes {
    [100 + from, 200 + from / 4 * 2 + choice % 2, 300 + choice % 4, 200 + to / 4 * 2 + choice % 2, 100 + to]
        .map(|node| node as u32)
}

impl Network {
    pub fn new(flows: u64, seed: u64) -> Self {
        Self {
            flows,
            staged: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            sequence: 0,
            payload: Vec::new(),
        }
    }

    fn time_of(&self, slot: u64, round: u64) -> Timestamp {
        START + ROUND.times(round) + Span(ROUND.0 / BURSTS * (slot * BURSTS / self.flows) + 1000 * slot)
    }

    /// The flow that has this place in this round, and its path. It goes from one of 16 leaves to one of 16 others.
    fn flow(slot: u64, round: u64) -> (FlowKey, Nodes) {
        let generation = (round + slot % ROUNDS_OF_A_FLOW) / ROUNDS_OF_A_FLOW;
        let choice = fastrand::Rng::with_seed(slot << 16 | generation).u64(..);
        let (src, dst) = (0x0a00_0000 | slot as u32, 0x0b00_0000 | (choice >> 44) as u32);
        (udp(src, dst, 1024 + generation as u16), route(slot % 16, 16 + (choice >> 8) % 16, choice))
    }

    /// The flow that was last reported in this place at `time`, which is past the first round.
    pub fn flow_at(&self, slot: u64, time: Timestamp) -> (FlowKey, Nodes) {
        Self::flow(slot, time.since(self.time_of(slot, 0)).0 / ROUND.0)
    }

    fn report(
        &mut self,
        pipeline: &mut Pipeline,
        time: Timestamp,
        flow: FlowKey,
        hops: &[StackHop],
        drop_at: Option<u32>,
    ) {
        let address = |ip, port| match ip {
            std::net::IpAddr::V4(ip) => SocketAddrV4::new(ip, port),
            _ => SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port),
        };
        self.sequence = self.sequence.wrapping_add(1);
        self.payload.clear();
        Report {
            node_id: drop_at.or(hops.last().map(|hop| hop.node_id)).unwrap_or_default(),
            sequence: self.sequence,
            ingress_ts: time.0 as u32,
            src: address(flow.src_ip(), flow.src_port()),
            dst: address(flow.dst_ip(), flow.dst_port()),
            protocol: UDP,
            hops,
            dropped: drop_at.map(|_| Dropped { ingress_port: 1, egress_port: 2, queue_id: 0, reason: 80 }),
        }
        .append_cut_from(1500, &mut self.payload);
        pipeline.receive(time, SINK.into(), &self.payload);
    }

    /// One report in ten has a hop that is slow. There are up to three incidents, fewer in a small network.
    pub fn run_round(&mut self, pipeline: &mut Pipeline, round: u64) {
        let slots_between_incidents = self.flows.div_ceil(3).max(2000);
        for slot in 0..self.flows {
            let ((flow, nodes), time) = (Self::flow(slot, round), self.time_of(slot, round));
            let mut hops = hops_over(nodes, time);
            if let Some(hop) = hops.get_mut(self.random.usize(..50)) {
                hop.latency += self.random.u32(60_000..200_000);
            }
            self.report(pipeline, time, flow, &hops, None);
            let is_last_of_burst = (slot + 1) * BURSTS / self.flows > slot * BURSTS / self.flows;
            let due = (round * self.flows + slot) / slots_between_incidents;
            if is_last_of_burst && due >= self.staged.len() as u64 {
                self.stage(pipeline, time + Span::from_secs(2));
            }
        }
    }

    fn stage(&mut self, pipeline: &mut Pipeline, time: Timestamp) {
        let number = self.staged.len() as u32;
        let flow = |port| udp(0x0c00_0000 | number, 0x0d00_0000 | number, port);
        let (leaf, at) = (u64::from(number % 16), |step: u64| time + Span::from_micros(10 * step));
        let nodes = route(leaf, 16 + leaf, 0);
        let mut staged = Staged {
            kind: IncidentKind::Drops,
            time,
            node_id: nodes[1],
            victim: flow(1),
            culprit: None,
            drops: 0,
        };
        match number % 3 {
            0 => {
                (staged.kind, staged.culprit) = (IncidentKind::Congestion, Some(flow(2)));
                for step in 0..=200 {
                    let (mut hops, depth) = (hops_over(nodes, at(step)), step as u32 % 200 * 15);
                    (hops[1].queue_occupancy, hops[1].latency) = (depth, USUAL_WAIT + 100 * depth);
                    self.report(pipeline, at(step), flow(if step % 50 == 0 { 1 } else { 2 }), &hops, None);
                }
            }
            1 => {
                // Now and then a flood, which must hide no other.
                staged.drops = if number % 144 == 1 { self.flows * 3 / 5 } else { 50 };
                for step in 0..staged.drops {
                    let before = hops_over(nodes, at(step));
                    self.report(pipeline, at(step), flow(1 + step as u16 % 10), &before[..1], Some(nodes[1]));
                }
            }
            _ => {
                staged.kind = IncidentKind::Reroute;
                // They share only the link from their aggregation switch to the core.
                for (step, (choice, to)) in
                    (0..).zip([0, 2].into_iter().flat_map(|it| (16..32).map(move |to| (it, to))))
                {
                    self.report(
                        pipeline,
                        at(step),
                        flow(to as u16 - 15),
                        &hops_over(route(leaf, to, choice), at(step)),
                        None,
                    );
                }
            }
        }
        self.staged.push(staged);
    }
}
