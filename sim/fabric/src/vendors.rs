//! Switches that send IFA, Mirror-on-Drop or sFlow in place of INT.

use hopscope_model::{Span, Timestamp, agent_node_id};
use hopscope_wire::int::encode::Dropped;
use hopscope_wire::vendor::encode::{Export, SflowDatagram};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::FabricConfig;
use crate::link::CELL_BYTES;
use crate::reports::{Headers, Passage, Sampler, TAIL_DROP, address_of, append_headers};
use crate::truth::CableEnd;

const LINK_SPEED: u32 = 1_000_000_000;
const POLLING_INTERVAL: Span = Span::from_secs(2);
/// An agent leaves out the drops that follow a notice this closely.
const NOTICE_GAP: Span = Span::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReportFormat {
    #[default]
    Int,
    Ifa,
    Sflow,
    MirrorOnDrop,
}

impl ReportFormat {
    /// The ID by which a collector knows one of the fabric's nodes. sFlow has none but the agent's address.
    pub fn node_id(self, node_id: u32) -> u32 {
        if self == Self::Sflow { agent_node_id(address_of(node_id).into()) } else { node_id }
    }
}

#[derive(Clone, Default)]
struct Port {
    samples: u32,
    polls: u32,
    next_poll: Timestamp,
    octets: u64,
    pauses: u32,
}

#[derive(Clone, Default)]
struct Agent {
    datagrams: u32,
    notices: u32,
    unreported: u32,
    next_notice: Timestamp,
    ports: Vec<Port>,
}

pub struct Vendors {
    format: ReportFormat,
    start: Timestamp,
    rate: u32,
    sampler: Sampler,
    /// By node ID.
    agents: Vec<Agent>,
    frame: Vec<u8>,
}

fn grown_to<T: Clone + Default>(all: &mut Vec<T>, at: usize) -> &mut T {
    all.resize(all.len().max(at + 1), T::default());
    &mut all[at]
}

fn next(count: &mut u32) -> u32 {
    *count = count.wrapping_add(1);
    *count
}

fn front_of<'a>(headers: &Headers<'_>, passage: &Passage<'_>, frame: &'a mut Vec<u8>) -> &'a [u8] {
    frame.clear();
    append_headers(headers, passage.hops.len() as u8, frame);
    frame.extend(headers.payload);
    frame
}

impl Vendors {
    /// `None` for INT.
    pub fn new(config: &FabricConfig, start: Timestamp) -> Option<Self> {
        let &FabricConfig { format, sampling: rate, seed, .. } = config;
        let (sampler, agents, frame) = (Sampler::new(rate, seed), Vec::new(), Vec::new());
        (format != ReportFormat::Int).then_some(Self { format, start, rate, sampler, agents, frame })
    }

    pub fn count_pause(&mut self, port: CableEnd) {
        let agent = grown_to(&mut self.agents, port.node_id as usize);
        next(&mut grown_to(&mut agent.ports, port.egress_port.into()).pauses);
    }

    /// Appends a datagram, if the switch sends one.
    pub fn append(
        &mut self,
        now: Timestamp,
        headers: &Headers<'_>,
        passage: &Passage<'_>,
        out: &mut Vec<u8>,
    ) {
        const DISCARD_ROUTE: u8 = 0x1a;
        const EGRESS_CONGESTION: u8 = 3;
        let export = Export { time: now, node_id: passage.node_id, sequence: 0 };
        match (self.format, passage.dropped) {
            (ReportFormat::Sflow, _) => self.append_sflow(now, headers, passage, out),
            (_, Some(drop)) => {
                let is_by_mmu = drop.reason == TAIL_DROP;
                let drop =
                    Dropped { reason: if is_by_mmu { EGRESS_CONGESTION } else { DISCARD_ROUTE }, ..drop };
                export.append_drop(drop, is_by_mmu, front_of(headers, passage, &mut self.frame), out)
            }
            (ReportFormat::Ifa, None) => export.append_ifa(
                headers.protocol,
                passage.hops,
                front_of(headers, passage, &mut self.frame),
                out,
            ),
            _ => {}
        }
    }

    /// A port is polled when a frame leaves it, so one that is idle is not.
    fn append_sflow(
        &mut self,
        now: Timestamp,
        headers: &Headers<'_>,
        passage: &Passage<'_>,
        out: &mut Vec<u8>,
    ) {
        const NO_BUFFER_SPACE: u32 = 259;
        const DST_NET_UNKNOWN: u32 = 6;
        let agent = grown_to(&mut self.agents, passage.node_id as usize);
        let uptime = (now.since(self.start).0 / 1_000_000) as u32;
        let begin = |sequence, out| SflowDatagram::begin(address_of(passage.node_id), sequence, uptime, out);
        if let Some(drop) = passage.dropped {
            if now < agent.next_notice {
                next(&mut agent.unreported);
                return;
            }
            agent.next_notice = now + NOTICE_GAP;
            let reason = if drop.reason == TAIL_DROP { NO_BUFFER_SPACE } else { DST_NET_UNKNOWN };
            let (sequence, frame) = (next(&mut agent.notices), front_of(headers, passage, &mut self.frame));
            let mut datagram = begin(next(&mut agent.datagrams), out);
            return datagram.add_discard(sequence, agent.unreported, drop, reason, (frame, headers.len));
        }
        let Some(hop) = passage.hops.last() else { return };
        let port = grown_to(&mut agent.ports, hop.egress_port.into());
        port.octets += u64::from(headers.len);
        let (is_sampled, is_polled) = (self.sampler.picks(), now >= port.next_poll);
        if !is_sampled && !is_polled {
            return;
        }
        let mut datagram = begin(next(&mut agent.datagrams), out);
        if is_sampled {
            let frame = (front_of(headers, passage, &mut self.frame), headers.len);
            datagram.add_flow(next(&mut port.samples), self.rate, hop, CELL_BYTES, frame);
        }
        if is_polled {
            port.next_poll = now + POLLING_INTERVAL;
            datagram.add_counters(
                next(&mut port.polls),
                hop.egress_port,
                LINK_SPEED,
                port.octets,
                port.pauses,
            );
        }
    }
}
