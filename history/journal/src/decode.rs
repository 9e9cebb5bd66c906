//! The bytes of a row back into events. Trusts nothing in them.

use std::num::NonZeroU64;
use std::sync::{Arc, LazyLock};

use hopscope_model::{
    Basis, Blame, Body, CongestionSoFar, Counts, Culprit, CulpritGroup, Culprits, DeadLink, Edge, Event,
    EventId, EventType, Evidence, FlowCount, FlowKey, FlowSets, Group, GroupCount, Grouping, LinkKey, Member,
    Path, PathHop, PathSet, QueueKey, Reading, Reason, SetId, Share, Span, Timestamp,
};

use crate::row::{
    CULPRITS_SHIFT, FLOW_IPV6, FLOW_QP, FLOW_VLAN, FLOW_VNI, HAS_CONGESTION, HAS_EVIDENCE, HAS_OFFSET,
    HAS_PREVIOUS, HAS_PREVIOUS_SET, HAS_SAMPLING, HAS_SET, HOP_HAS_PORT, REASON_FOLLOWS, ROW_EVENTS,
    SAME_FLOW, UNORDERED, all_kinds, kind, reason_code,
};
use crate::{Entry, TimeOffset};

static KINDS: LazyLock<[Option<(EventType, Reason)>; 64]> = LazyLock::new(|| {
    std::array::from_fn(|code| {
        all_kinds().find(|(event_type, reason)| usize::from(kind(*event_type, *reason)) == code)
    })
});

/// `None` unless `data` is exactly `count` events.
pub fn decode(data: &[u8], count: u64) -> Option<Vec<Entry>> {
    let count = usize::try_from(count).ok().filter(|count| (1..=ROW_EVENTS).contains(count))?;
    let mut decoder = Decoder::new(data);
    let mut entries = Vec::with_capacity(count);
    for _ in 0..count {
        entries.push(decoder.entry()?);
    }
    decoder.is_at_end().then_some(entries)
}

/// Reads what a [`crate::RowEncoder`] wrote.
pub struct Decoder<'a> {
    rest: &'a [u8],
    serial: u64,
    time: u64,
    flow: Option<FlowKey>,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub fn new(data: &'a [u8]) -> Self {
        Self { rest: data, serial: 0, time: 0, flow: None }
    }

    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let length: usize = self.number()?;
        self.rest.split_off(..length)
    }

    pub fn entry(&mut self) -> Option<Entry> {
        let first = self.byte()?;
        let (event_type, mut reason) = KINDS[usize::from(first & !(HAS_OFFSET | SAME_FLOW))]?;
        if first & REASON_FOLLOWS == REASON_FOLLOWS {
            let code = self.byte()?;
            reason = *Reason::ALL.iter().find(|reason| reason_code(**reason) == code)?;
        }
        let digest = u64::from_le_bytes(self.bytes()?);
        self.serial = self.difference(self.serial)?;
        self.time = self.difference(self.time)?;
        let offset: u64 = if first & HAS_OFFSET == 0 { 0 } else { self.number()? };
        let body = self.body(event_type, first & SAME_FLOW != 0)?;
        let id = EventId { digest, serial: self.serial };
        Some(Entry {
            event: Event { id, time: Timestamp(self.time), reason, body },
            offset: TimeOffset { nanos: offset >> 1, late: offset & 1 != 0 },
        })
    }

    fn body(&mut self, event_type: EventType, same_flow: bool) -> Option<Body> {
        Some(match event_type {
            EventType::FlowPath => {
                let (flow, path, flags) = (self.own_flow(same_flow)?, self.path()?, self.byte()?);
                let previous = if flags & HAS_PREVIOUS == 0 { None } else { Some(self.path()?.into()) };
                let mut set = |flag| if flags & flag == 0 { Some(None) } else { self.set_id().map(Some) };
                let sets = FlowSets { current: set(HAS_SET)?, previous: set(HAS_PREVIOUS_SET)? };
                Body::FlowPath { flow, path, previous, sets }
            }
            EventType::FlowLatency => {
                Body::FlowLatency { flow: self.own_flow(same_flow)?, reading: self.reading()? }
            }
            EventType::HopLatency => {
                let (flow, node_id, hop) = (self.own_flow(same_flow)?, self.number()?, self.byte()?);
                let egress_port = if hop & HOP_HAS_PORT == 0 { None } else { Some(self.number()?) };
                Body::HopLatency {
                    flow,
                    node_id,
                    hop: hop & !HOP_HAS_PORT,
                    egress_port,
                    reading: self.reading()?,
                }
            }
            EventType::QueueOccupancy => {
                let (queue, (reading, flags)) = (self.queue()?, self.flagged_reading()?);
                let congestion =
                    if flags & HAS_CONGESTION == 0 { None } else { Some(self.episode()?.into()) };
                Body::QueueOccupancy { queue, reading, congestion }
            }
            EventType::QueueCongestion => {
                Body::QueueCongestion { queue: self.queue()?, reading: self.reading()? }
            }
            EventType::LinkUtilization => {
                Body::LinkUtilization { link: self.link()?, reading: self.reading()? }
            }
            EventType::Congestion => {
                let (queue, CongestionSoFar { peak, duration, flows, blame }) =
                    (self.queue()?, self.episode()?);
                Body::Congestion { queue, peak, duration: Span(duration), flows, blame }
            }
            EventType::Roce | EventType::EcnMarks | EventType::PfcPause => {
                let flow = if event_type == EventType::Roce { Some(self.own_flow(same_flow)?) } else { None };
                let numbers: Vec<_> =
                    (0..self.number::<usize>()?).map(|_| self.number()).collect::<Option<_>>()?;
                Body::Counts(
                    Counts::from_numbers(flow, &numbers).filter(|it| it.event_type() == event_type)?.into(),
                )
            }
            EventType::Drop => {
                let (flow, link, queue_id) = (self.own_flow(same_flow)?, self.link()?, self.byte()?);
                let (code, name) = match (self.byte()?, self.text()?) {
                    (u8::MAX, name) if name.is_empty() => (self.number()?, self.text()?),
                    (code, name) => (code.into(), name),
                };
                Body::Drop { flow, link, queue_id, code, name }
            }
            EventType::PathSet => Body::PathSet(Arc::new(PathSet {
                id: self.set_id()?,
                unlisted: self.number()?,
                members: self.list(|it| {
                    Some(Member { path: it.path()?, reports: it.number()?, latency: it.optional()? })
                })?,
            })),
            EventType::DeadLink => Body::DeadLink(Box::new(DeadLink {
                edge: self.edge()?,
                last_seen: Timestamp(self.difference(self.time)?),
                suspects: self.list(Self::edge)?,
                flows: self.list(Self::flow)?,
                flow_count: self.number()?,
            })),
        })
    }

    fn set_id(&mut self) -> Option<SetId> {
        NonZeroU64::new(u64::from_le_bytes(self.bytes()?)).map(SetId)
    }

    fn edge(&mut self) -> Option<Edge> {
        Some(Edge { from: self.link()?, to: self.optional()? })
    }

    fn episode(&mut self) -> Option<CongestionSoFar> {
        let (peak, duration, counts): (_, _, usize) = (self.number()?, self.number()?, self.number()?);
        let flows = (0..counts % (1 << CULPRITS_SHIFT)).map(|_| self.flow()).collect::<Option<_>>()?;
        let culprit = |_| Some(Culprit { flow: self.flow()?, share: Share(self.number()?) });
        let culprits = (0..(counts & !HAS_EVIDENCE) >> CULPRITS_SHIFT).map(culprit).collect::<Option<_>>()?;
        let mut blame = Blame::from(Culprits(culprits));
        if counts & HAS_EVIDENCE != 0 {
            blame.culprit_groups =
                self.list(|it| Some(CulpritGroup { group: it.group()?, share: Share(it.number()?) }))?;
            let flags = self.byte()?;
            blame.evidence = Some(Box::new(Evidence {
                basis: if flags & !HAS_SAMPLING == 0 { Basis::Filling } else { Basis::Standing },
                sampling: if flags & HAS_SAMPLING == 0 { None } else { Some(self.number()?) },
                since: Timestamp(self.number()?),
                reports: self.number()?,
                bytes: self.number()?,
                largest_packet: self.number()?,
                flows: self.list(|it| Some(FlowCount { flow: it.flow()?, bytes: it.number()? }))?,
                groups: self.list(|it| Some(GroupCount { group: it.group()?, bytes: it.number()? }))?,
            }));
        }
        Some(CongestionSoFar { peak, duration, flows, blame })
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number::<usize>()?).map(|_| item(self)).collect()
    }

    fn group(&mut self) -> Option<Group> {
        let [by, is_ipv6] = self.bytes()?;
        let address = if is_ipv6 == 0 { self.bytes::<4>()?.into() } else { self.bytes::<16>()?.into() };
        Some(Group::new(*Grouping::ALL.get(usize::from(by))?, address))
    }

    fn own_flow(&mut self, same: bool) -> Option<FlowKey> {
        if !same {
            self.flow = self.flow();
        }
        self.flow
    }

    pub fn flow(&mut self) -> Option<FlowKey> {
        let [flags, protocol] = self.bytes()?;
        let addresses = if flags & FLOW_IPV6 == 0 {
            FlowKey::v4(self.bytes::<4>()?.into(), self.bytes::<4>()?.into(), 0, 0, 0)
        } else {
            FlowKey::v6(self.bytes::<16>()?.into(), self.bytes::<16>()?.into(), 0, 0, 0)
        };
        let (src_port, dst_port) = (u16::from_le_bytes(self.bytes()?), u16::from_le_bytes(self.bytes()?));
        let vlan = if flags & FLOW_VLAN == 0 { 0 } else { self.number()? };
        let vni = if flags & FLOW_VNI == 0 { None } else { Some(self.number()?) };
        let qp = if flags & FLOW_QP == 0 { 0 } else { self.number()? };
        Some(addresses.with_transport(protocol, src_port, dst_port).with_vlan(vlan).with_vni(vni).with_qp(qp))
    }

    pub fn path(&mut self) -> Option<Path> {
        let mut path = Path::new();
        for _ in 0..self.number::<usize>()? {
            let (node_id, port, latency) = (self.number()?, self.optional()?, self.optional()?);
            path.push(match latency {
                Some(UNORDERED) => PathHop::new(node_id, port, None).unordered(),
                _ => PathHop::new(node_id, port, latency).before_hole(latency == Some(u32::MAX)),
            });
        }
        Some(path)
    }

    fn link(&mut self) -> Option<LinkKey> {
        Some(LinkKey::new(self.number()?, self.optional()?))
    }

    fn queue(&mut self) -> Option<QueueKey> {
        Some(self.link()?.queue(self.byte()?))
    }

    fn reading(&mut self) -> Option<Reading> {
        Some(self.flagged_reading()?.0)
    }

    fn flagged_reading(&mut self) -> Option<(Reading, u8)> {
        let (value, flags) = (self.number()?, self.byte()?);
        let previous = if flags & HAS_PREVIOUS == 0 { None } else { Some(self.number()?) };
        Some((Reading { value, previous }, flags))
    }

    fn text(&mut self) -> Option<String> {
        Some(str::from_utf8(self.counted()?).ok()?.to_owned())
    }

    /// The outer `None` is damage, the inner one an absent value.
    fn optional<T: TryFrom<u64>>(&mut self) -> Option<Option<T>> {
        self.number::<u64>()?.checked_sub(1).map(T::try_from).transpose().ok()
    }

    pub fn difference(&mut self, base: u64) -> Option<u64> {
        let zigzag: u64 = self.number()?;
        Some(base.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg()))
    }

    #[inline]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut value = 0;
        for group in 0..10 {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << (7 * group);
            if byte < 0x80 {
                return value.try_into().ok();
            }
        }
        None
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    #[inline]
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The checksum keeps damage from getting this far, unless it was made to match.
    #[test]
    fn arbitrary_bytes_never_panic() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut accepted = 0;
        for _ in 0..300_000 {
            let mask = [0x01, 0x3f, 0xff][random.usize(..3)];
            let mut data: Vec<_> = (0..random.usize(1..60)).map(|_| random.u8(..) & mask).collect();
            data[0] = random.u8(..);
            accepted += u32::from(decode(&data, random.u64(..3)).is_some());
        }
        assert!((100..30_000).contains(&accepted), "{accepted}");
    }
}
