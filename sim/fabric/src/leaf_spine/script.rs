//! Each scenario's traffic, and what is staged in it. A script only starts senders and breaks hardware.

use std::ops::RangeInclusive;

use fastrand::Rng;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::{TCP, UDP};

use super::flow::{Balancing, Flow, Writes};
use super::job::Collective::{self, AllReduce, AllToAll};
use super::port::Class;
use super::queue_pair::{Content, MESSAGE_FRAMES};
use super::scene::Scene;
use super::topology::{HOSTS_PER_LEAF, Host, Port, Topology};
use crate::Scenario;
use crate::link::{FULL_FRAME, time_on_wire};
use crate::random::{log_uniform, millis, pick};
use crate::truth::IncidentKind::{self, *};

pub const MTU: u32 = 1024;
const JUMBO_MTU: u32 = 4096;
const JUMBO_FRAME: u32 = 9000;
/// How long a fault lasts that only its steadiness tells from chance.
const STEADY_MILLIS: RangeInclusive<u64> = 24_000..=26_000;
const SERVICES: [(u8, u16); 4] = [(TCP, 443), (TCP, 2049), (TCP, 4420), (TCP, 9000)];
const TRAINING: &[Collective] = &[AllReduce, AllToAll, AllToAll, AllToAll];
/// Each leaf's first host is a rank of the job.
pub const RANK_SLOT: u16 = 0;
const INCAST_SENDERS: usize = 64;
const WANDERING_QUEUES: usize = 2;
const WANDERING_SENDERS: usize = 4;

#[derive(Clone, Copy)]
pub struct Script {
    pub topology: Topology,
    /// Sprayed queue pairs that never close.
    pub queue_pairs: usize,
    /// TCP connections that never close.
    pub connections: usize,
    pub connection_balancing: Balancing,
    pub short_flows_per_second: f64,
    pub job: &'static [Collective],
    /// The parts of a link, in thousandths, that the streams of a standing queue offer: the first, and each other.
    pub stream_rates: (u64, u64),
    /// In turn, and then again.
    pub incidents: &'static [IncidentKind],
}

/// Incidents to come, each with the flows that it starts.
pub type Plan = Vec<(Scene, Vec<Flow>)>;

impl Script {
    /// `None` for the fat-tree.
    pub fn of(scenario: Scenario) -> Option<Self> {
        let quiet = Self {
            topology: Topology { leaves: 8, spines: 8 },
            queue_pairs: 40,
            connections: 0,
            connection_balancing: Balancing::Hash,
            short_flows_per_second: 0.0,
            job: &[],
            stream_rates: (1, 1),
            incidents: &[],
        };
        let (spray, tcp) = (Self { queue_pairs: 200, ..quiet }, Self { queue_pairs: 0, ..quiet });
        Some(match scenario {
            Scenario::FatTree | Scenario::Large => return None,
            Scenario::Ai => Self {
                queue_pairs: 30,
                connections: 10,
                short_flows_per_second: 10.0,
                job: TRAINING,
                incidents: &[
                    Incast,
                    LinkFailure,
                    WanderingQueue,
                    SlowHost,
                    StandingQueue,
                    Imbalance,
                    SlowLink,
                ],
                ..quiet
            },
            Scenario::Spray => spray,
            Scenario::Spray64 => Self { topology: Topology { leaves: 8, spines: 64 }, ..spray },
            Scenario::Flowlets => Self { connections: 100, connection_balancing: Balancing::Flowlet, ..tcp },
            Scenario::ShortFlows => Self { short_flows_per_second: 1000.0, ..tcp },
            Scenario::AllReduce => Self { job: &[AllReduce], ..tcp },
            Scenario::AllToAll => Self { job: &[AllToAll], ..tcp },
            Scenario::DeadLink => Self { incidents: &[LinkFailure], ..spray },
            Scenario::Incast => Self { incidents: &[Incast], ..quiet },
            Scenario::StandingQueue => Self { incidents: &[StandingQueue], ..quiet },
            Scenario::HeavyHitter => Self { stream_rates: (600, 10), incidents: &[StandingQueue], ..quiet },
            Scenario::WanderingQueue => Self { incidents: &[WanderingQueue], ..quiet },
            Scenario::Imbalance => Self { connections: 24, incidents: &[Imbalance], ..tcp },
            Scenario::SlowHost => Self { job: TRAINING, incidents: &[SlowHost], ..tcp },
            Scenario::SlowLink => Self { job: TRAINING, incidents: &[SlowLink], ..tcp },
        })
    }

    pub fn incidents_per_round(&self) -> usize {
        self.incidents.iter().map(|kind| if *kind == WanderingQueue { WANDERING_QUEUES } else { 1 }).sum()
    }

    fn any_host(&self, rng: &mut Rng) -> Host {
        Host(rng.u16(..self.topology.leaves * HOSTS_PER_LEAF))
    }

    /// Under other leaves than `leaf`, in random order.
    fn hosts_beyond(&self, rng: &mut Rng, leaf: u16) -> Vec<Host> {
        let mut hosts: Vec<_> = self.topology.hosts().filter(|host| host.leaf() != leaf).collect();
        rng.shuffle(&mut hosts);
        hosts
    }

    fn any_pair(&self, rng: &mut Rng) -> (Host, Host) {
        let (src, leaves) = (self.any_host(rng), self.topology.leaves);
        (src, Host::on((src.leaf() + rng.u16(1..leaves)) % leaves, rng.u16(..HOSTS_PER_LEAF)))
    }

    /// The flows that never close. They send from 20 to 1,200 frames a second.
    pub fn steady_flows(&self, rng: &mut Rng) -> Vec<Flow> {
        let mut flows = Vec::<Flow>::new();
        for count in 0..self.queue_pairs + self.connections {
            let (hosts, service) = (self.any_pair(rng), pick(rng, &SERVICES));
            let (mut flow, frames) = if count < self.queue_pairs {
                (Flow::roce(rng, hosts, MTU, Balancing::Spray), MESSAGE_FRAMES..=MESSAGE_FRAMES)
            } else {
                (
                    Flow {
                        balancing: self.connection_balancing,
                        ..Flow::new(rng, hosts, service, FULL_FRAME)
                    },
                    2..=30,
                )
            };
            // Only their numbers tell these queue pairs from the ones before.
            if let Some(&Flow { src_host, dst_host, src, dst, .. }) =
                flows.last().filter(|_| count < self.queue_pairs && count % 10 == 9)
            {
                flow = Flow { src_host, dst_host, src, dst, ..flow };
            }
            let gap = frames.start().midpoint(*frames.end()) * 1_000_000_000 / log_uniform(rng, 20.0, 1200.0);
            flow.writes = Some(Writes { frames, gap: gap / 2..=gap * 3 / 2, until: Timestamp::NEVER });
            flows.push(flow);
        }
        flows
    }

    pub fn short_flow(&self, rng: &mut Rng) -> Flow {
        let (hosts, service) = (self.any_pair(rng), pick(rng, &SERVICES));
        Flow { written: rng.u64(1..=10), pace: 0.01, ..Flow::new(rng, hosts, service, FULL_FRAME) }
    }

    pub fn plan(&self, rng: &mut Rng, kind: IncidentKind, start: Timestamp) -> Plan {
        let (leaf, spine) = (rng.u16(..self.topology.leaves), rng.u16(..self.topology.spines));
        let (uplink, host) = (Port::ToSpine { leaf, spine }, Host::on(leaf, rng.u16(..HOSTS_PER_LEAF)));
        let mut lasting = |range| start..start + millis(rng, range);
        match kind {
            LinkFailure => {
                let mut scene = Scene::new(kind, uplink, None, lasting(3500..=4500));
                // Half of the time the switches fail over at once, and next to nothing is dropped.
                if rng.bool() {
                    scene.convergence = millis(rng, 20..=150);
                }
                vec![(scene, Vec::new())]
            }
            SlowLink => vec![(Scene::new(kind, uplink, None, lasting(STEADY_MILLIS)), Vec::new())],
            SlowHost => {
                let port = Port::ToHost(Host::on(leaf, RANK_SLOT));
                vec![(Scene::new(kind, port, None, lasting(STEADY_MILLIS)), Vec::new())]
            }
            Imbalance => {
                let period = lasting(STEADY_MILLIS);
                let flows = self.colliding_flows(rng, leaf, spine, period.end);
                vec![(Scene::new(kind, uplink, None, period), flows)]
            }
            StandingQueue => {
                let period = lasting(3000..=4000);
                let flows = self.streams(rng, host, period.end);
                vec![(Scene::new(kind, Port::ToHost(host), Some(Class::Lossy), period), flows)]
            }
            Incast => {
                let messages = rng.u64(16..=32);
                vec![self.writes_to(rng, kind, host, start, (INCAST_SENDERS, MTU, messages))]
            }
            WanderingQueue => {
                let leaves = rng.choose_multiple(0..self.topology.leaves, WANDERING_QUEUES);
                let wander = |leaf| {
                    let (host, messages) = (Host::on(leaf, rng.u16(1..HOSTS_PER_LEAF)), rng.u64(2400..=3000));
                    self.writes_to(rng, kind, host, start, (WANDERING_SENDERS, JUMBO_MTU, messages))
                };
                leaves.into_iter().map(wander).collect()
            }
            TailDrops | SlowSwitch => unreachable!("no script has the fat-tree's own kinds"),
        }
    }

    /// Queue pairs that each write as fast as they are let.
    fn writes_to(
        &self,
        rng: &mut Rng,
        kind: IncidentKind,
        host: Host,
        start: Timestamp,
        (senders, mtu, messages): (usize, u32, u64),
    ) -> (Scene, Vec<Flow>) {
        let hosts = self.hosts_beyond(rng, host.leaf());
        let write = |src: &Host| Flow {
            written: messages * MESSAGE_FRAMES,
            ..Flow::roce(rng, (*src, host), mtu, Balancing::Spray)
        };
        let scene = Scene::new(kind, Port::ToHost(host), Some(Class::Lossless), start..start);
        (scene, hosts[..senders].iter().map(write).collect())
    }

    /// Together they offer 102% of the host's link.
    fn streams(&self, rng: &mut Rng, host: Host, until: Timestamp) -> Vec<Flow> {
        let (hosts, (first, other)) = (self.hosts_beyond(rng, host.leaf()), self.stream_rates);
        let stream = |(port, src): (u16, &Host)| {
            let rate = if port == 50_000 { first } else { other };
            let gap = time_on_wire(JUMBO_MTU).0 * 100_000 / 102 / rate;
            let mut flow = Flow::new(rng, (*src, host), (UDP, 5004), JUMBO_MTU);
            flow.src.set_port(port);
            flow.pace = flow.pace.max(rate as f64 / 750.0);
            Flow { writes: Some(Writes { frames: 1..=1, gap: gap / 2..=gap * 3 / 2, until }), ..flow }
        };
        (50_000..=50_000 + ((1000 - first) / other) as u16).zip(hosts.iter().cycle()).map(stream).collect()
    }

    /// Four, which hash onto one uplink and take 70% of it. No two share another link.
    fn colliding_flows(&self, rng: &mut Rng, leaf: u16, spine: u16, until: Timestamp) -> Vec<Flow> {
        let Topology { leaves, spines } = self.topology;
        let gap = time_on_wire(JUMBO_FRAME).0 * 1000 / 175;
        let collide = |turn| loop {
            let hosts = (Host::on(leaf, turn), Host::on((leaf + turn) % leaves, rng.u16(1..HOSTS_PER_LEAF)));
            let flow = Flow::new(rng, hosts, (TCP, 2049), JUMBO_FRAME);
            if flow.hashed_spine(Content::Data(0), spines) == spine {
                let writes = Writes { frames: 1..=1, gap: gap * 9 / 10..=gap * 11 / 10, until };
                break Flow { writes: Some(writes), ..flow };
            }
        };
        (1..=4).map(collide).collect()
    }
}

/// Before the first incident and between two: time for a collector to see the network healthy.
pub fn rest(rng: &mut Rng) -> Span {
    millis(rng, 3500..=4500)
}
