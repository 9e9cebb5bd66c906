//! Events into the bytes of a row. Its integers are written here, as libraries copy each through a buffer first.

use std::net::IpAddr;

use hopscope_model::{
    Basis, Blame, Body, DeadLink, Edge, Event, Evidence, FlowKey, Group, LinkKey, Member, PathHop, QueueKey,
    Reading, Timestamp,
};

use crate::TimeOffset;
use crate::row::{
    CULPRITS_SHIFT, FLOW_IPV6, FLOW_QP, FLOW_VLAN, FLOW_VNI, HAS_CONGESTION, HAS_EVIDENCE, HAS_OFFSET,
    HAS_PREVIOUS, HAS_PREVIOUS_SET, HAS_SAMPLING, HAS_SET, HOP_HAS_PORT, REASON_FOLLOWS, ROW_BYTES,
    ROW_EVENTS, Row, SAME_FLOW, UNORDERED, kind, reason_code,
};

/// Serial, time and flow are written relative to the event before, within one row.
pub struct RowEncoder {
    row: Row,
    serial: u64,
    time: u64,
    flow: Option<FlowKey>,
}

impl RowEncoder {
    pub fn new(first: u64) -> Self {
        let row =
            Row { end: first, earliest: u64::MAX, data: Vec::with_capacity(ROW_BYTES / 2), ..Row::default() };
        Self { row, serial: 0, time: 0, flow: None }
    }

    pub fn is_full(&self) -> bool {
        self.row.count >= ROW_EVENTS || self.row.data.len() >= ROW_BYTES
    }

    /// The index packs its blocks with the same parts.
    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.row.data
    }

    /// Of an encoder that holds only such parts, and no event.
    pub fn clear(&mut self) {
        self.row.data.clear();
    }

    /// Behind their length.
    #[inline]
    pub fn counted(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.row.data.extend_from_slice(bytes);
    }

    pub fn finish(self, watermark: Timestamp) -> Row {
        Row { end: self.row.end + self.row.count as u64, watermark: watermark.0, ..self.row }
    }

    pub fn push(&mut self, event: &Event, offset: TimeOffset) {
        let kind = kind(event.body.event_type(), event.reason);
        self.row.count += 1;
        self.row.kinds |= 1 << kind;
        self.row.earliest = self.row.earliest.min(event.time.0);
        self.row.latest = self.row.latest.max(event.time.0);

        let flow = event.body.flow();
        let same_flow = flow.is_some() && flow == self.flow.as_ref();
        let has_offset = offset != TimeOffset::default();
        self.bytes([kind | if has_offset { HAS_OFFSET } else { 0 } | if same_flow { SAME_FLOW } else { 0 }]);
        if kind & REASON_FOLLOWS == REASON_FOLLOWS {
            self.bytes([reason_code(event.reason)]);
        }
        self.bytes(event.id.digest.to_le_bytes());
        self.difference(event.id.serial, self.serial);
        self.difference(event.time.0, self.time);
        (self.serial, self.time) = (event.id.serial, event.time.0);
        if has_offset {
            self.number(offset.nanos << 1 | u64::from(offset.late));
        }
        if let Some(flow) = flow.filter(|_| !same_flow) {
            self.flow(flow);
            self.flow = Some(*flow);
        }
        self.body(&event.body);
    }

    /// No `..` here: a new field must be stored, in a new version of the journal. The flow is written already.
    fn body(&mut self, body: &Body) {
        match body {
            Body::FlowPath { flow: _, path, previous, sets } => {
                self.path(path);
                self.bytes([previous.as_ref().map_or(0, |_| HAS_PREVIOUS)
                    | sets.current.map_or(0, |_| HAS_SET)
                    | sets.previous.map_or(0, |_| HAS_PREVIOUS_SET)]);
                if let Some(previous) = previous {
                    self.path(previous);
                }
                sets.current.iter().chain(&sets.previous).for_each(|id| self.bytes(id.0.get().to_le_bytes()));
            }
            Body::FlowLatency { flow: _, reading } => self.reading(reading),
            Body::HopLatency { flow: _, node_id, hop, egress_port, reading } => {
                self.number(*node_id);
                self.bytes([hop | egress_port.map_or(0, |_| HOP_HAS_PORT)]);
                egress_port.iter().for_each(|port| self.number(*port));
                self.reading(reading);
            }
            Body::QueueOccupancy { queue, reading, congestion } => {
                self.queue(*queue);
                self.flagged_reading(reading, if congestion.is_some() { HAS_CONGESTION } else { 0 });
                if let Some(so_far) = congestion {
                    self.episode(so_far.peak, so_far.duration, &so_far.flows, &so_far.blame);
                }
            }
            Body::QueueCongestion { queue, reading } => {
                self.queue(*queue);
                self.reading(reading);
            }
            Body::LinkUtilization { link, reading } => {
                self.link(*link);
                self.reading(reading);
            }
            Body::Congestion { queue, peak, duration, flows, blame } => {
                self.queue(*queue);
                self.episode(*peak, duration.0, flows, blame);
            }
            Body::Drop { flow: _, link, queue_id, code, name } => {
                self.queue(link.queue(*queue_id));
                match u8::try_from(*code) {
                    Ok(code) if code != u8::MAX || !name.is_empty() => self.bytes([code]),
                    _ => {
                        self.bytes([u8::MAX]);
                        self.counted(&[]);
                        self.number(u64::from(*code));
                    }
                }
                self.counted(name.as_bytes());
            }
            Body::Counts(counts) => {
                let numbers = counts.numbers();
                self.number(numbers.len() as u64);
                numbers.into_iter().for_each(|number| self.number(number));
            }
            Body::PathSet(set) => {
                self.bytes(set.id.0.get().to_le_bytes());
                self.number(set.unlisted);
                self.number(set.members.len() as u64);
                for Member { path, reports, latency } in &set.members {
                    self.path(path);
                    self.number(*reports);
                    self.number(latency.map_or(0, |latency| latency.saturating_add(1)));
                }
            }
            Body::DeadLink(dead) => {
                let DeadLink { edge, last_seen, suspects, flows, flow_count } = &**dead;
                self.edge(edge);
                self.difference(last_seen.0, self.time);
                self.number(suspects.len() as u64);
                suspects.iter().for_each(|edge| self.edge(edge));
                self.number(flows.len() as u64);
                flows.iter().for_each(|flow| self.flow(flow));
                self.number(*flow_count);
            }
        }
    }

    fn episode(&mut self, peak: u32, duration: u64, flows: &[FlowKey], blame: &Blame) {
        let Blame { culprits, culprit_groups, evidence } = blame;
        self.number(peak);
        self.number(duration);
        let flag = if evidence.is_some() { HAS_EVIDENCE } else { 0 };
        self.number((flag | culprits.0.len() << CULPRITS_SHIFT | flows.len()) as u64);
        flows.iter().for_each(|flow| self.flow(flow));
        for culprit in &culprits.0 {
            self.flow(&culprit.flow);
            self.number(culprit.share.0);
        }
        let Some(Evidence { basis, since, reports, bytes, largest_packet, sampling, flows, groups }) =
            evidence.as_deref()
        else {
            return;
        };
        self.number(culprit_groups.len() as u64);
        culprit_groups.iter().for_each(|it| self.group(it.group, it.share.0.into()));
        self.bytes([u8::from(*basis == Basis::Standing) | sampling.map_or(0, |_| HAS_SAMPLING)]);
        sampling.iter().for_each(|rate| self.number(*rate));
        for number in [since.0, *reports, *bytes, (*largest_packet).into(), flows.len() as u64] {
            self.number(number);
        }
        for count in flows {
            self.flow(&count.flow);
            self.number(count.bytes);
        }
        self.number(groups.len() as u64);
        groups.iter().for_each(|it| self.group(it.group, it.bytes));
    }

    fn group(&mut self, Group { by, prefix }: Group, amount: u64) {
        self.bytes([by as u8, prefix.addr().is_ipv6().into()]);
        self.address(prefix.addr());
        self.number(amount);
    }

    #[inline]
    fn address(&mut self, address: IpAddr) {
        match address {
            IpAddr::V4(address) => self.bytes(address.octets()),
            IpAddr::V6(address) => self.bytes(address.octets()),
        }
    }

    pub fn flow(&mut self, flow: &FlowKey) {
        let flags = if flow.is_ipv6() { FLOW_IPV6 } else { 0 }
            | flow.vlan().map_or(0, |_| FLOW_VLAN)
            | flow.vni().map_or(0, |_| FLOW_VNI)
            | flow.qp().map_or(0, |_| FLOW_QP);
        self.bytes([flags, flow.protocol()]);
        self.address(flow.src_ip());
        self.address(flow.dst_ip());
        self.bytes(flow.src_port().to_le_bytes());
        self.bytes(flow.dst_port().to_le_bytes());
        if let Some(vlan) = flow.vlan() {
            self.number(vlan);
        }
        if let Some(vni) = flow.vni() {
            self.number(vni);
        }
        if let Some(qp) = flow.qp() {
            self.number(qp);
        }
    }

    pub fn path(&mut self, path: &[PathHop]) {
        self.number(path.len() as u64);
        for hop in path {
            self.number(hop.node_id);
            self.optional(hop.egress_port().map(u32::from));
            // All ones is no latency, to this reader and to those that know nothing of holes.
            let mark = if hop.is_unordered() { UNORDERED } else { u32::MAX };
            self.optional(hop.latency().or(hop.is_before_hole().then_some(mark)));
        }
    }

    fn link(&mut self, link: LinkKey) {
        self.number(link.node_id());
        self.optional(link.egress_port().map(u32::from));
    }

    fn edge(&mut self, edge: &Edge) {
        self.link(edge.from);
        self.optional(edge.to);
    }

    fn queue(&mut self, queue: QueueKey) {
        self.link(queue.link());
        self.bytes([queue.queue_id()]);
    }

    #[inline]
    fn reading(&mut self, reading: &Reading) {
        self.flagged_reading(reading, 0);
    }

    #[inline]
    fn flagged_reading(&mut self, &Reading { value, previous }: &Reading, flags: u8) {
        self.number(value);
        self.bytes([flags | if previous.is_some() { HAS_PREVIOUS } else { 0 }]);
        if let Some(previous) = previous {
            self.number(previous);
        }
    }

    #[inline]
    fn optional(&mut self, value: Option<u32>) {
        self.number(value.map_or(0, |value| u64::from(value) + 1));
    }

    /// Zigzag, so that a small step back is as short as a small step forward.
    #[inline]
    pub fn difference(&mut self, value: u64, base: u64) {
        let step = value.wrapping_sub(base) as i64;
        self.number((step << 1 ^ step >> 63) as u64);
    }

    /// LEB128.
    #[inline]
    pub fn number(&mut self, value: impl Into<u64>) {
        let mut value = value.into();
        while value >= 0x80 {
            self.row.data.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.row.data.push(value as u8);
    }

    #[inline]
    pub fn bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        self.row.data.extend_from_slice(&bytes);
    }
}
