//! What reporters put in slots and entries: a key, a common header and a payload.
//! `docs/reference/wire-formats.md` has the layout.

mod key;
#[cfg(test)]
mod tests;

use std::num::{NonZeroU32, NonZeroU64};

use hopscope_detect::{FlowSample, Fragment, SetLatency};
use hopscope_model::drop_reasons::{DropCause, DropCodes};
use hopscope_model::{FlowKey, LinkKey, MAX_HOPS, PathHop, QueueKey, SetId, Timestamp, hole_at};
use key::{KEY_NONE, PORT_KEY_LEN, flow_key_len, parse_port_key, put_flow_key, put_port_key};
pub use key::{MAX_KEY_LEN, encode_flow_key, parse_flow_key};

use crate::bytes::{Writer, array, be16, be32, be64};
use crate::detail::{CountLine, Counted, PacketStamps};
use crate::dta::Origin;
use crate::memory::SizeClass;
use crate::sets;

const HEADER_LEN: usize = 20;
/// The most bytes of rows in one record.
pub const MAX_STATISTICS_LEN: usize = SizeClass::Large.body_len() - PORT_KEY_LEN - HEADER_LEN;

/// Sketches must all meet, and so must statistics. They go to the collector that owns this key.
pub const TRAFFIC_KEY: &[u8] = b"traffic";

const PATH: u8 = 1;
const EXPIRED: u8 = 2;
const DROP: u8 = 3;
const QUEUE: u8 = 4;
const QUEUE_SILENT: u8 = 5;
const LINK: u8 = 6;
const CULPRIT_BYTES: u8 = 8;
const CULPRIT_GROUP: u8 = 16;
const PACKET: u8 = 9;
const SPREAD: u8 = 10;
const SET_LATENCY: u8 = 11;
const SET_PART: u8 = 12;
const DEAD_LINK: u8 = 13;
const STATISTICS: u8 = 40;
const COUNTS: u8 = 20;
const CROSSING: u8 = 48;
/// What a spread flow's record has before its hops.
const SPREAD_LEN: usize = 12;

const REFRESH: u8 = 0x01;
const KEEPS_TIME: u8 = 0x02;
const HAS_LATENCIES: u8 = 0x04;
const HAS_PORTS: u8 = 0x08;
const HAS_HOLES: u8 = 0x10;
const HAS_FLOW: u8 = 0x20;
const IS_ORDERED: u8 = 0x40;
const HAS_CLOCK: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub origin: Origin,
    /// Counts the origin's records, skipping zero, and so orders the versions of a key.
    pub stamp: u32,
    /// When the report was received. Zero from a reporter that has no wall clock.
    pub time: Timestamp,
    /// The values are to be exported whether or not they changed.
    pub refresh: bool,
    /// The reporter says when a key is due for a refresh and when it has fallen silent.
    pub keeps_time: bool,
    /// The reporter's records reach each list in the order of their stamps, so one out of order is a repeat.
    pub is_ordered: bool,
    pub content: Content<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Path {
        flow: FlowKey,
        sample: FlowSample<'a>,
    },
    /// Carries the last path, so that it lands in the store where the flow lived.
    Expired {
        flow: FlowKey,
        sample: FlowSample<'a>,
    },
    /// A report of a flow that is in a set of paths. Without `set`, the collector is to learn that.
    Spread {
        flow: FlowKey,
        sample: FlowSample<'a>,
        set: Option<SetId>,
        fragment: Fragment,
    },
    /// One switch has sampled a packet of the flow.
    Crossing {
        flow: FlowKey,
        hop: PathHop,
    },
    SetLatency {
        flow: FlowKey,
        latency: SetLatency,
    },
    /// For every collector. [`sets`] reads its payload, and the next one's.
    SetPart {
        payload: &'a [u8],
    },
    DeadLink {
        link: LinkKey,
        payload: &'a [u8],
    },
    Drop {
        flow: FlowKey,
        queue: QueueKey,
        cause: DropCause,
    },
    Queue {
        queue: QueueKey,
        sample: QueueSample,
    },
    /// A congested queue has stopped appearing in this reporter's reports.
    QueueSilent {
        queue: QueueKey,
        peak: u32,
    },
    Link {
        link: LinkKey,
        utilization: u32,
    },
    /// A flow or a group of flows that helped to fill a queue.
    CulpritBytes {
        queue: QueueKey,
        line: CountLine,
    },
    /// One packet of a watched flow.
    Packet {
        flow: FlowKey,
        stamps: PacketStamps,
    },
    /// Encoded rows of the interval that holds the record's time.
    Statistics {
        rows: &'a [u8],
    },
    /// A period's [`hopscope_model::Counts::numbers`], big-endian.
    FlowCounts {
        flow: FlowKey,
        numbers: &'a [[u8; 8]],
    },
    /// The same of a queue or port.
    PortCounts {
        queue: QueueKey,
        numbers: &'a [[u8; 8]],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSample {
    pub occupancy: Option<u32>,
    pub congestion: Option<u32>,
    /// The highest occupancy of the episode so far, filtered reports included. Zero outside one.
    pub peak: u32,
    /// The flow whose packet saw this.
    pub flow: Option<FlowKey>,
    /// How many units of occupancy make a cell, from 1 to 65,536.
    pub cell_size: u32,
    /// The low bits of the switch's own timestamp.
    pub clock: Option<NonZeroU32>,
}

impl Content<'_> {
    /// The bytes that choose its collector: the flow's key, or the port's with queue 0.
    pub fn spread_key<'a>(&self, buffer: &'a mut [u8; MAX_KEY_LEN]) -> &'a [u8] {
        let link = match self {
            Self::Path { flow, .. }
            | Self::Expired { flow, .. }
            | Self::Spread { flow, .. }
            | Self::Crossing { flow, .. }
            | Self::SetLatency { flow, .. }
            | Self::Drop { flow, .. }
            | Self::FlowCounts { flow, .. } => {
                return encode_flow_key(flow, buffer);
            }
            // One collector must see all of a queue pair's numbers.
            Self::Packet { flow, .. } => return encode_flow_key(&flow.queue_pair(), buffer),
            Self::Queue { queue, .. }
            | Self::QueueSilent { queue, .. }
            | Self::PortCounts { queue, .. }
            | Self::CulpritBytes { queue, .. } => queue.link(),
            Self::Statistics { .. } => return TRAFFIC_KEY,
            Self::Link { link, .. } | Self::DeadLink { link, .. } => *link,
            Self::SetPart { .. } => return &[],
        };
        put_port_key(&mut Writer(buffer), link.queue(0));
        &buffer[..PORT_KEY_LEN]
    }
}

/// A record's lengths and flags, worked out once for however many times it is written.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub key_len: usize,
    pub len: usize,
    kind: u8,
    flags: u8,
    hop_count: u8,
    hole_at: u8,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub fn shape(&self) -> Shape {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let common = flag(self.refresh, REFRESH)
            | flag(self.keeps_time, KEEPS_TIME)
            | flag(self.is_ordered, IS_ORDERED);
        let shape = |kind, flags, key_len, payload_len| Shape {
            key_len,
            len: key_len + HEADER_LEN + payload_len,
            kind,
            flags: common | flags,
            hop_count: 0,
            hole_at: 0,
        };
        match &self.content {
            Content::Path { flow, sample }
            | Content::Expired { flow, sample }
            | Content::Spread { flow, sample, .. } => {
                let has_latencies = sample.hops.iter().any(|hop| hop.latency().is_some());
                let has_ports = sample.hops.iter().any(|hop| hop.egress_port().is_some());
                let flags = flag(has_latencies, HAS_LATENCIES)
                    | flag(has_ports, HAS_PORTS)
                    | flag(sample.has_holes, HAS_HOLES);
                let hop_len = 4 + usize::from(flag(has_latencies, 4) + flag(has_ports, 2));
                let (kind, lead) = match self.content {
                    Content::Path { .. } => (PATH, 0),
                    Content::Expired { .. } => (EXPIRED, 0),
                    _ => (SPREAD, SPREAD_LEN),
                };
                let shape = shape(kind, flags, flow_key_len(flow), lead + hop_len * sample.hops.len());
                let hole_at = if sample.has_holes { hole_at(sample.hops).unwrap_or(0) } else { 0 };
                Shape { hop_count: sample.hops.len() as u8, hole_at: hole_at as u8, ..shape }
            }
            Content::Crossing { flow, .. } => shape(CROSSING, 0, flow_key_len(flow), 12),
            Content::SetLatency { flow, .. } => shape(SET_LATENCY, 0, flow_key_len(flow), sets::LATENCY_LEN),
            Content::SetPart { payload } | Content::DeadLink { payload, .. } => {
                let kind = if matches!(self.content, Content::SetPart { .. }) { SET_PART } else { DEAD_LINK };
                // In the byte that only a path needs otherwise.
                Shape { hop_count: payload.len() as u8, ..shape(kind, 0, PORT_KEY_LEN, payload.len()) }
            }
            Content::Drop { flow, .. } => shape(DROP, 0, flow_key_len(flow), PORT_KEY_LEN + 4),
            Content::Queue { sample, .. } => {
                let flow_len = sample.flow.as_ref().map_or(0, flow_key_len);
                let clock_len = sample.clock.map_or(0, |_| 4);
                let flags = flag(flow_len > 0, HAS_FLOW) | flag(clock_len > 0, HAS_CLOCK);
                // In the two bytes that only a path needs otherwise.
                let [hop_count, hole_at] = ((sample.cell_size - 1) as u16).to_be_bytes();
                Shape { hop_count, hole_at, ..shape(QUEUE, flags, PORT_KEY_LEN, 12 + flow_len + clock_len) }
            }
            Content::QueueSilent { .. } => shape(QUEUE_SILENT, 0, PORT_KEY_LEN, 4),
            Content::Link { .. } => shape(LINK, 0, PORT_KEY_LEN, 4),
            Content::CulpritBytes { line, .. } => {
                let kind =
                    if matches!(line.counted, Counted::Flow(_)) { CULPRIT_BYTES } else { CULPRIT_GROUP };
                shape(kind, 0, PORT_KEY_LEN, line.encoded_len())
            }
            Content::Packet { flow, .. } => shape(PACKET, 0, flow_key_len(flow), PacketStamps::LEN),
            Content::Statistics { rows } => {
                Shape { hop_count: rows.len() as u8, ..shape(STATISTICS, 0, PORT_KEY_LEN, rows.len()) }
            }
            Content::FlowCounts { flow, numbers } => Shape {
                hop_count: numbers.len() as u8,
                ..shape(COUNTS, 0, flow_key_len(flow), 8 * numbers.len())
            },
            Content::PortCounts { numbers, .. } => {
                Shape { hop_count: numbers.len() as u8, ..shape(COUNTS, 0, PORT_KEY_LEN, 8 * numbers.len()) }
            }
        }
    }

    /// Fills `body`, which holds at least `shape.len` bytes, padding with zeros.
    #[inline(always)]
    pub fn emit(&self, shape: Shape, body: &mut [u8]) {
        body.fill(0);
        let writer = &mut Writer(body);
        match &self.content {
            Content::Path { flow, .. }
            | Content::Expired { flow, .. }
            | Content::Spread { flow, .. }
            | Content::Crossing { flow, .. }
            | Content::SetLatency { flow, .. }
            | Content::Drop { flow, .. }
            | Content::FlowCounts { flow, .. }
            | Content::Packet { flow, .. } => put_flow_key(writer, flow),
            Content::Queue { queue, .. }
            | Content::QueueSilent { queue, .. }
            | Content::PortCounts { queue, .. }
            | Content::CulpritBytes { queue, .. } => put_port_key(writer, *queue),
            Content::Link { link, .. } | Content::DeadLink { link, .. } => {
                put_port_key(writer, link.queue(0))
            }
            Content::Statistics { .. } | Content::SetPart { .. } => {
                writer.put([KEY_NONE, 0, 0, 0, 0, 0, 0, 0])
            }
        }
        let first = u32::from_be_bytes([shape.kind, shape.flags, shape.hop_count, shape.hole_at]);
        let header =
            [first, self.origin.to_bits(), self.stamp, (self.time.0 >> 32) as u32, self.time.0 as u32];
        writer.column(header.len()).copy_from_slice(&header.map(u32::to_be_bytes));

        let word = |value: Option<u32>| value.unwrap_or(u32::MAX).to_be_bytes();
        match &self.content {
            Content::Path { sample, .. }
            | Content::Expired { sample, .. }
            | Content::Spread { sample, .. } => {
                if let Content::Spread { set, fragment, .. } = self.content {
                    writer.put(set.map_or(0, |id| id.0.get()).to_be_bytes());
                    writer.put([fragment.map_or(0, |has_moved| 1 + u8::from(has_moved)), 0, 0, 0]);
                }
                let column_len = |flag: u8| if shape.flags & flag == 0 { 0 } else { sample.hops.len() };
                let nodes = writer.column(sample.hops.len());
                let (latencies, ports) =
                    (writer.column(column_len(HAS_LATENCIES)), writer.column(column_len(HAS_PORTS)));
                for (at, (hop, node)) in sample.hops.iter().zip(nodes).enumerate() {
                    *node = hop.node_id.to_be_bytes();
                    if let Some(latency) = latencies.get_mut(at) {
                        *latency = word(hop.latency());
                    }
                    if let Some(port) = ports.get_mut(at) {
                        *port = hop.egress_port().unwrap_or(u16::MAX).to_be_bytes();
                    }
                }
            }
            Content::Crossing { hop, .. } => {
                let port = u32::from(hop.egress_port().unwrap_or(u16::MAX)) << 16;
                [hop.node_id, hop.latency, port].into_iter().for_each(|word| writer.put(word.to_be_bytes()))
            }
            Content::SetLatency { latency, .. } => sets::put_latency(writer, latency),
            Content::SetPart { payload } | Content::DeadLink { payload, .. } => {
                writer.column::<1>(payload.len()).as_flattened_mut().copy_from_slice(payload)
            }
            Content::Drop { queue, cause: DropCause { codes, code }, .. } => {
                put_port_key(writer, *queue);
                writer.put([*code as u8, *codes as u8, (code >> 8) as u8, 0]);
            }
            Content::Queue { sample, .. } => {
                [sample.occupancy, sample.congestion, Some(sample.peak)]
                    .into_iter()
                    .for_each(|value| writer.put(word(value)));
                if let Some(flow) = &sample.flow {
                    put_flow_key(writer, flow);
                }
                if let Some(clock) = sample.clock {
                    writer.put(clock.get().to_be_bytes());
                }
            }
            Content::CulpritBytes { line, .. } => line.emit(writer),
            Content::Packet { stamps, .. } => stamps.emit(writer),
            Content::Statistics { rows } => {
                writer.column::<1>(rows.len()).as_flattened_mut().copy_from_slice(rows)
            }
            Content::FlowCounts { numbers, .. } | Content::PortCounts { numbers, .. } => {
                writer.column(numbers.len()).copy_from_slice(numbers)
            }
            Content::QueueSilent { peak: value, .. } | Content::Link { utilization: value, .. } => {
                writer.put(value.to_be_bytes())
            }
        }
    }

    /// Just the time of a body, by which lists are merged.
    #[inline]
    pub fn time_of(body: &[u8]) -> Option<Timestamp> {
        let key_len = parse_flow_key(body).as_ref().map_or(PORT_KEY_LEN, flow_key_len);
        be64(body, key_len + 12).map(Timestamp)
    }

    /// `None` if the body is not a record. A path is read into `hops`.
    #[inline]
    pub fn parse(body: &'a [u8], hops: &'a mut [PathHop; MAX_HOPS]) -> Option<Self> {
        let flow = parse_flow_key(body);
        let header = body.get(flow.as_ref().map_or(PORT_KEY_LEN, flow_key_len)..)?;
        let [kind, flags, hop_count, hole_at] = array(header, 0)?;
        let payload = header.get(HEADER_LEN..)?;
        let known = |at| be32(payload, at).map(|word| Some(word).filter(|word| *word != u32::MAX));
        let content = match kind {
            PATH | EXPIRED | SPREAD => {
                let (lead, payload) =
                    payload.split_at_checked(if kind == SPREAD { SPREAD_LEN } else { 0 })?;
                let hops = hops.get_mut(..usize::from(hop_count)).filter(|hops| !hops.is_empty())?;
                let latencies_at = 4 * hops.len();
                let ports_at = if flags & HAS_LATENCIES == 0 { latencies_at } else { 2 * latencies_at };
                for (at, hop) in hops.iter_mut().enumerate() {
                    let latency = if flags & HAS_LATENCIES == 0 {
                        None
                    } else {
                        Some(be32(payload, latencies_at + 4 * at)?)
                    };
                    let port =
                        if flags & HAS_PORTS == 0 { None } else { Some(be16(payload, ports_at + 2 * at)?) };
                    *hop = PathHop::new(be32(payload, 4 * at)?, port, latency);
                }
                if flags & HAS_HOLES != 0 {
                    // A reporter that cannot say where has most likely run out of room at the end.
                    let before = &mut hops[usize::from(hole_at.wrapping_sub(1).min(hop_count - 1))];
                    *before = before.before_hole(true);
                }
                let (flow, sample) = (flow?, FlowSample { hops, has_holes: flags & HAS_HOLES != 0 });
                match kind {
                    PATH => Content::Path { flow, sample },
                    EXPIRED => Content::Expired { flow, sample },
                    _ => {
                        let (set, fragment) = (
                            NonZeroU64::new(be64(lead, 0)?).map(SetId),
                            (lead[8] > 0).then_some(lead[8] > 1),
                        );
                        Content::Spread { flow, sample, set, fragment }
                    }
                }
            }
            CROSSING => Content::Crossing {
                flow: flow?,
                hop: PathHop::from_words(be32(payload, 0)?, be16(payload, 8)?, be32(payload, 4)?),
            },
            SET_LATENCY => Content::SetLatency { flow: flow?, latency: sets::parse_latency(payload)? },
            SET_PART if body[0] == KEY_NONE => Content::SetPart { payload: payload.get(..hop_count.into())? },
            DEAD_LINK => Content::DeadLink {
                link: parse_port_key(body)?.link(),
                payload: payload.get(..hop_count.into())?,
            },
            DROP => Content::Drop {
                flow: flow?,
                queue: parse_port_key(payload)?,
                cause: array(payload, PORT_KEY_LEN).map(|[low, codes, high]| DropCause {
                    codes: DropCodes::from_byte(codes),
                    code: u16::from_be_bytes([high, low]),
                })?,
            },
            QUEUE => {
                let flow =
                    if flags & HAS_FLOW == 0 { None } else { Some(parse_flow_key(payload.get(12..)?)?) };
                let clock_at = 12 + flow.as_ref().map_or(0, flow_key_len);
                let sample = QueueSample {
                    occupancy: known(0)?,
                    congestion: known(4)?,
                    peak: be32(payload, 8)?,
                    flow,
                    cell_size: u32::from(u16::from_be_bytes([hop_count, hole_at])) + 1,
                    clock: if flags & HAS_CLOCK == 0 {
                        None
                    } else {
                        NonZeroU32::new(be32(payload, clock_at)?)
                    },
                };
                Content::Queue { queue: parse_port_key(body)?, sample }
            }
            QUEUE_SILENT => Content::QueueSilent { queue: parse_port_key(body)?, peak: be32(payload, 0)? },
            LINK => Content::Link { link: parse_port_key(body)?.link(), utilization: be32(payload, 0)? },
            CULPRIT_BYTES | CULPRIT_GROUP => Content::CulpritBytes {
                queue: parse_port_key(body)?,
                line: CountLine::parse(payload, kind == CULPRIT_GROUP)?,
            },
            PACKET => Content::Packet { flow: flow?, stamps: PacketStamps::parse(payload)? },
            STATISTICS if body[0] == KEY_NONE => {
                Content::Statistics { rows: payload.get(..hop_count.into())? }
            }
            COUNTS => match (flow, payload.as_chunks().0.get(..hop_count.into())?) {
                (Some(flow), numbers) => Content::FlowCounts { flow, numbers },
                (None, numbers) => Content::PortCounts { queue: parse_port_key(body)?, numbers },
            },
            _ => return None,
        };
        Some(Self {
            origin: Origin::from_bits(be32(header, 4)?),
            stamp: be32(header, 8)?,
            time: Timestamp(be64(header, 12)?),
            refresh: flags & REFRESH != 0,
            keeps_time: flags & KEEPS_TIME != 0,
            is_ordered: flags & IS_ORDERED != 0,
            content,
        })
    }
}
