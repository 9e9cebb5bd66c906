//! Benchmark traffic. Values are drawn, not simulated, so that a report costs little to make and the share
//! of reports that cross a threshold is known.

mod encoding;
mod kind;
mod route;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU32;

use fastrand::Rng;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::{TCP, UDP};
use hopscope_wire::int::encode::{Report, StackHop};

use crate::fat_tree::topology::MAX_ROUTE_LEN;
use crate::random::mix;
use crate::reports::address_of;
use encoding::Encoding;
pub use kind::WorkloadKind;
use route::{Route, Step};

const REPORT_INTERVAL: Span = Span::from_micros(1);
const REPORTS_PER_CROSSING: u32 = 1000;
const REPORTS_PER_REPLACEMENT: u64 = 100;
const MOST_REPORTS_OF_A_MOUSE: u8 = 10;
const LINK_DELAY_NS: u32 = 500;

// Each metric rests on one of two levels. Its jitter is below the default threshold and its step, less the
// jitter, is above it, so exactly one report crosses for each change of level.
const LATENCY_STEP_NS: u32 = 70_000;
const OCCUPANCY_STEP: u32 = 400;
const UTILIZATION_STEP: u32 = 25;

const SERVICES: [(u8, u16); 8] =
    [(TCP, 443), (TCP, 443), (TCP, 8080), (TCP, 5432), (TCP, 6379), (TCP, 9092), (UDP, 443), (UDP, 53)];

/// All else about a flow is computed from its serial number, which keeps a million of them in 8 MB.
#[derive(Clone, Copy)]
struct Flow {
    serial: u32,
    reroutes: u8,
    is_delayed: bool,
    /// Counted only for a mouse.
    reports: u8,
}

impl Flow {
    fn new(serial: u32) -> Self {
        Self { serial, reroutes: 0, is_delayed: false, reports: 0 }
    }
}

#[derive(Clone, Copy)]
struct PortLevels {
    occupancy: u32,
    utilization: u32,
    is_queued: bool,
    is_busy: bool,
}

/// The metric that one report moves to its other level.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Crossing {
    HopLatency,
    Occupancy,
    Utilization,
    Path,
}

/// One that has crossed the network.
#[derive(Clone, Copy)]
struct Packet {
    id: u16,
    src: SocketAddrV4,
    dst: SocketAddrV4,
    protocol: u8,
    hops: [StackHop; MAX_ROUTE_LEN],
    len: usize,
    /// The hops that have been reported.
    told: usize,
}

/// An endless, repeatable stream of reports, a million to each second of report time.
pub struct Workload {
    kind: WorkloadKind,
    start: Timestamp,
    rng: Rng,
    salt: u64,
    reports: u64,
    flows: Vec<Flow>,
    next_serial: u32,
    /// ln(flows + 1).
    zipf_scale: f64,
    ports: Vec<PortLevels>,
    /// By node ID, for Report 1.0 and 2.0.
    sequences: [[u32; 2]; 512],
    /// Some of whose postcards are yet to come.
    packet: Option<Packet>,
}

impl Workload {
    pub fn new(kind: WorkloadKind, seed: u64, start: Timestamp) -> Self {
        Self::with_flows(kind, seed, start, kind.default_flows())
    }

    /// Churn replaces 10,000 flows a second however many there are.
    pub fn with_flows(kind: WorkloadKind, seed: u64, start: Timestamp, flows: NonZeroU32) -> Self {
        let mut rng = Rng::with_seed(seed);
        let ports = (0..Route::ports(kind.is_leaf_spine()))
            .map(|_| PortLevels {
                occupancy: rng.u32(0..60),
                utilization: rng.u32(15..50),
                is_queued: false,
                is_busy: false,
            })
            .collect();
        Self {
            kind,
            start,
            salt: rng.u64(..),
            rng,
            reports: 0,
            flows: (0..flows.get()).map(Flow::new).collect(),
            next_serial: flows.get(),
            zipf_scale: f64::from(flows.get()).ln_1p(),
            ports,
            sequences: [[0; 2]; _],
            packet: None,
        }
    }

    /// Appends one UDP payload, and returns its time and the address of the switch that sends it.
    pub fn next_report(&mut self, payload: &mut Vec<u8>) -> (Timestamp, Ipv4Addr) {
        let time = self.start + REPORT_INTERVAL.times(self.reports);
        let packet = self.packet.take().unwrap_or_else(|| self.next_packet(time));
        self.reports += 1;

        let Packet { id, src, dst, protocol, len, told, .. } = packet;
        let encoding = self.kind.encoding(packet.hops[len - 1].node_id);
        let is_by_hop = matches!(encoding, Encoding::Postcards | Encoding::Sflow);
        let hops = &packet.hops[..if is_by_hop { told + 1 } else { len }];
        let StackHop { node_id, ingress_ts, .. } = hops[hops.len() - 1];
        let next = &mut self.sequences[node_id as usize][usize::from(encoding == Encoding::Report2)];
        let sequence = std::mem::replace(next, next.wrapping_add(1));
        let report = Report { node_id, sequence, ingress_ts, src, dst, protocol, hops, dropped: None };
        encoding.append(&report, (time, id), payload);
        if hops.len() < len {
            self.packet = Some(Packet { told: hops.len(), ..packet });
        }
        (time, address_of(node_id))
    }

    fn next_packet(&mut self, time: Timestamp) -> Packet {
        let slot = self.next_slot();
        let crossing = self.next_crossing();
        let flow = &mut self.flows[slot];
        flow.is_delayed ^= crossing == Some(Crossing::HopLatency);
        flow.reroutes = flow.reroutes.wrapping_add((crossing == Some(Crossing::Path)).into());
        let flow = *flow;

        let traits = mix(self.salt ^ u64::from(flow.serial)).to_le_bytes();
        let choice = traits[3].wrapping_add(flow.reroutes);
        let route = match self.kind {
            WorkloadKind::Spray => Route::in_leaf_spine(traits, self.rng.u8(..)),
            kind if kind.is_leaf_spine() => Route::in_leaf_spine(traits, choice),
            _ => Route::in_fat_tree(traits, choice),
        };
        let steps = route.steps();
        if let Some(crossing) = crossing {
            let levels = &mut self.ports[steps[self.rng.usize(..steps.len())].port_index];
            levels.is_queued ^= crossing == Crossing::Occupancy;
            levels.is_busy ^= crossing == Crossing::Utilization;
        }
        let delayed_hop = flow.is_delayed.then_some(usize::from(traits[4]) % steps.len());
        let hops = self.hops(steps, delayed_hop, time);

        // An odd multiplier permutes the low 28 bits, so 268 million flows in a row have distinct 5-tuples.
        let identity = flow.serial.wrapping_add(self.salt as u32).wrapping_mul(0x9e37_79b1);
        let guest =
            |host: Ipv4Addr, shift: u32| Ipv4Addr::from_bits(host.to_bits() + 2 + (identity >> shift & 0x7f));
        let (protocol, service) = SERVICES[usize::from(traits[5]) % SERVICES.len()];
        Packet {
            id: self.reports as u16,
            src: SocketAddrV4::new(guest(route.src, 14), 0xc000 | identity as u16),
            dst: SocketAddrV4::new(guest(route.dst, 21), service),
            protocol,
            hops,
            len: steps.len(),
            told: 0,
        }
    }

    fn next_slot(&mut self) -> usize {
        let count = self.flows.len();
        match self.kind {
            WorkloadKind::Mice => {
                let slot = self.rng.usize(..count);
                let Flow { serial, reports, .. } = self.flows[slot];
                if u64::from(reports)
                    > mix(!self.salt ^ u64::from(serial)) % u64::from(MOST_REPORTS_OF_A_MOUSE)
                {
                    self.replace(slot);
                }
                self.flows[slot].reports += 1;
                slot
            }
            // Left to Zipf, the smallest flows would not show for a minute.
            WorkloadKind::Churn if self.reports < count as u64 => self.reports as usize,
            WorkloadKind::Churn if self.reports.is_multiple_of(REPORTS_PER_REPLACEMENT) => {
                let slot = self.rng.usize(..count);
                self.replace(slot);
                slot
            }
            // Rank r gets a share of ln(1 + 1/r), which is Zipf's 1/r to within 5% from rank 10 on.
            WorkloadKind::Churn => ((self.rng.f64() * self.zipf_scale).exp() as usize).clamp(1, count) - 1,
            _ => self.rng.usize(..count),
        }
    }

    fn replace(&mut self, slot: usize) {
        self.flows[slot] = Flow::new(self.next_serial);
        self.next_serial = self.next_serial.wrapping_add(1);
    }

    fn next_crossing(&mut self) -> Option<Crossing> {
        match self.rng.u32(..10 * REPORTS_PER_CROSSING) {
            0..4 => Some(Crossing::HopLatency),
            4..7 => Some(Crossing::Occupancy),
            7..9 => Some(Crossing::Utilization),
            9 => Some(Crossing::Path),
            _ => None,
        }
    }

    /// Worked backward from the packet's leaving the sink at `time`.
    fn hops(&mut self, steps: &[Step], delayed_hop: Option<usize>, time: Timestamp) -> [StackHop; 5] {
        let mut hops = [StackHop::default(); MAX_ROUTE_LEN];
        let mut egress_ts = time.0 as u32;
        for (at, (hop, step)) in hops.iter_mut().zip(steps).enumerate().rev() {
            let levels = self.ports[step.port_index];
            let noise = self.rng.u32(..);
            // Squaring makes short queues common and long ones rare: 0 to 127 cells.
            let backlog = (noise & 0xff).pow(2) >> 9;
            let latency = 800
                + 24 * backlog
                + (noise >> 8 & 0xff)
                + LATENCY_STEP_NS * u32::from(delayed_hop == Some(at));
            let ingress_ts = egress_ts.wrapping_sub(latency);
            egress_ts = ingress_ts.wrapping_sub(LINK_DELAY_NS);
            *hop = StackHop {
                node_id: step.node_id,
                ingress_port: step.ingress_port,
                egress_port: step.egress_port,
                latency,
                queue_id: 0,
                queue_occupancy: levels.occupancy + backlog + OCCUPANCY_STEP * u32::from(levels.is_queued),
                ingress_ts,
                tx_utilization: levels.utilization
                    + (noise >> 16 & 7)
                    + UTILIZATION_STEP * u32::from(levels.is_busy),
            };
        }
        hops
    }
}
