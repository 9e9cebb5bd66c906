//! The payloads of the records that go into detail: who filled a queue, and a watched flow's packets.

use std::net::IpAddr;

use hopscope_model::{
    Basis, COUNTED_FLOWS, COUNTED_GROUPS, Evidence, FlowCount, FlowKey, Group, GroupCount, Grouping,
    Timestamp,
};

use crate::bytes::{Writer, array, be16, be32, be64};
use crate::int::reported;
use crate::record::{MAX_KEY_LEN, encode_flow_key, parse_flow_key};

/// Whose bytes a line counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    Flow(FlowKey),
    Group(Group),
}

/// One line of a reporter's count of what filled a queue. All but `counted` and `bytes` describe the whole count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CountLine {
    /// The lines of one count share this number, and replace those of the count before.
    pub count: u16,
    pub lines: u8,
    /// The reporter has seen the episode end.
    pub is_final: bool,
    pub basis: Basis,
    pub counted: Counted,
    pub bytes: u64,
    /// Of all flows, named or not.
    pub total: u64,
    /// Zero from a reporter that does not say.
    pub reports: u64,
    pub since: Timestamp,
    pub largest_packet: u16,
    pub sampling: Option<u32>,
}

impl CountLine {
    const HEAD_LEN: usize = 20;
    const GROUP_LEN: usize = 20;
    const TAIL_LEN: usize = 20;
    const IS_FINAL: u8 = 1;
    const IS_STANDING: u8 = 1;
    const HAS_SAMPLING: u8 = 2;

    /// At least one, so that the totals arrive even where every flow and group is too small to list.
    pub fn all_of(evidence: &Evidence, count: u16, is_final: bool) -> impl Iterator<Item = Self> {
        let Evidence { basis, since, reports, bytes: total, largest_packet, sampling, ref flows, ref groups } =
            *evidence;
        let lines = (flows.len() + groups.len()) as u8;
        let nobody = (lines == 0).then_some((Counted::Flow(FlowKey::default()), 0));
        let flows = flows.iter().map(|it| (Counted::Flow(it.flow), it.bytes));
        let groups = groups.iter().map(|it| (Counted::Group(it.group), it.bytes));
        flows.chain(groups).chain(nobody).map(move |(counted, bytes)| Self {
            count,
            lines,
            is_final,
            basis,
            counted,
            bytes,
            total,
            reports,
            since,
            largest_packet,
            sampling,
        })
    }

    /// The count that this line belongs to, with no lines yet.
    pub fn heading(&self) -> Evidence {
        let Self { basis, since, reports, total: bytes, largest_packet, sampling, .. } = *self;
        Evidence { basis, since, reports, bytes, largest_packet, sampling, ..Evidence::default() }
    }

    /// Returns `false` if the count has this line already, or as many as it can have.
    pub fn add_to(&self, Evidence { flows, groups, .. }: &mut Evidence) -> bool {
        let (bytes, most_groups) = (self.bytes, COUNTED_GROUPS * Grouping::ALL.len());
        match self.counted {
            _ if bytes == 0 => {}
            Counted::Flow(flow) if flows.len() < COUNTED_FLOWS && flows.iter().all(|it| it.flow != flow) => {
                flows.push(FlowCount { flow, bytes })
            }
            Counted::Group(group)
                if groups.len() < most_groups && groups.iter().all(|it| it.group != group) =>
            {
                groups.push(GroupCount { group, bytes })
            }
            _ => return false,
        }
        true
    }

    fn key_len(counted: &Counted) -> usize {
        match counted {
            Counted::Flow(flow) => encode_flow_key(flow, &mut [0; MAX_KEY_LEN]).len(),
            Counted::Group(_) => Self::GROUP_LEN,
        }
    }

    pub(crate) fn encoded_len(&self) -> usize {
        Self::HEAD_LEN + Self::key_len(&self.counted) + Self::TAIL_LEN + self.sampling.map_or(0, |_| 4)
    }

    pub(crate) fn emit(&self, writer: &mut Writer<'_>) {
        let standing = if self.basis == Basis::Standing { Self::IS_STANDING } else { 0 };
        writer.put(self.count.to_be_bytes());
        writer.put([if self.is_final { Self::IS_FINAL } else { 0 }, 0]);
        writer.put(self.bytes.to_be_bytes());
        writer.put(self.total.to_be_bytes());
        match &self.counted {
            Counted::Flow(flow) => {
                encode_flow_key(flow, &mut [0; MAX_KEY_LEN]).iter().for_each(|byte| writer.put([*byte]))
            }
            Counted::Group(Group { by, prefix }) => {
                let (version, address) = match prefix.addr() {
                    IpAddr::V4(address) => (4, address.to_ipv6_mapped()),
                    IpAddr::V6(address) => (6, address),
                };
                writer.put([*by as u8, version, 0, 0]);
                writer.put(address.octets());
            }
        }
        writer.put(self.reports.to_be_bytes());
        writer.put(self.since.0.to_be_bytes());
        writer.put(self.largest_packet.to_be_bytes());
        writer.put([self.lines, standing | self.sampling.map_or(0, |_| Self::HAS_SAMPLING)]);
        self.sampling.into_iter().for_each(|rate| writer.put(rate.to_be_bytes()));
    }

    pub(crate) fn parse(payload: &[u8], is_group: bool) -> Option<Self> {
        let key = payload.get(Self::HEAD_LEN..)?;
        let counted = if is_group {
            let [by, version] = array(key, 0)?;
            let address =
                if version == 4 { array::<4>(key, 16)?.into() } else { array::<16>(key, 4)?.into() };
            Counted::Group(Group::new(*Grouping::ALL.get(usize::from(by))?, address))
        } else {
            Counted::Flow(parse_flow_key(key)?)
        };
        let tail = key.get(Self::key_len(&counted)..)?;
        let [lines, flags] = array(tail, 18)?;
        Some(Self {
            count: be16(payload, 0)?,
            lines,
            is_final: payload.get(2)? & Self::IS_FINAL != 0,
            basis: if flags & Self::IS_STANDING == 0 { Basis::Filling } else { Basis::Standing },
            counted,
            bytes: be64(payload, 4)?,
            total: be64(payload, 12)?,
            reports: be64(tail, 0)?,
            since: Timestamp(be64(tail, 8)?),
            largest_packet: be16(tail, 16)?,
            sampling: if flags & Self::HAS_SAMPLING == 0 { None } else { Some(be32(tail, Self::TAIL_LEN)?) },
        })
    }
}

/// A number that the source gave a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// Counts packets, in this many bits.
    Packets { number: u32, bits: u8 },
    /// Counts bytes, as TCP does. `slack` is how many more the packet has if its IP length leaves INT out.
    Bytes { number: u32, len: u16, slack: u16 },
    /// Of a RoCEv2 request.
    Psn { number: u32, takes: Takes },
}

/// How many sequence numbers a RoCEv2 request takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    One,
    /// One for each packet of an answer of this many bytes, if the report reaches the length.
    Read(Option<u32>),
}

/// What the switches said of one packet of a watched flow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PacketStamps {
    /// When it entered the source, in that switch's ticks.
    pub source: Option<u64>,
    /// When it left the sink, in that switch's ticks.
    pub sink: Option<u64>,
    pub nanoseconds_per_tick: u32,
    /// Unless it is given, the narrowest of 32, 48 and 64 that holds the readings.
    pub clock_bits: Option<u8>,
    /// The source and the sink read one clock.
    pub has_shared_clock: bool,
    /// The sum of the hop latencies in nanoseconds, if all are known.
    pub residence: Option<u32>,
    /// As its IP header states it.
    pub len: u16,
    pub numbering: Option<Numbering>,
    /// Counts the gaps in the sequence of its sender's reports, and wraps.
    pub report_gaps: u16,
    /// The user has said so.
    pub is_every_packet_reported: bool,
}

/// Where another value gives the width of a packet count.
const COUNTS_BYTES: u8 = u8::MAX;
const ROCE_REQUEST: u8 = 254;
const ROCE_READ: u8 = 253;

impl PacketStamps {
    pub(crate) const LEN: usize = 40;

    #[inline]
    pub(crate) fn emit(&self, writer: &mut Writer<'_>) {
        let (kind, number, len, slack) = match self.numbering {
            None => (0, 0, 0, 0),
            Some(Numbering::Packets { number, bits }) => (bits, number, 0, 0),
            Some(Numbering::Bytes { number, len, slack }) => (COUNTS_BYTES, number, len, slack),
            Some(Numbering::Psn { number, takes: Takes::One }) => (ROCE_REQUEST, number, 0, 0),
            Some(Numbering::Psn { number, takes: Takes::Read(len) }) => {
                let len = len.unwrap_or(u32::MAX);
                (ROCE_READ, number, (len >> 16) as u16, len as u16)
            }
        };
        writer.put(self.source.unwrap_or(u64::MAX).to_be_bytes());
        writer.put(self.sink.unwrap_or(u64::MAX).to_be_bytes());
        writer.put(self.nanoseconds_per_tick.to_be_bytes());
        writer.put(self.residence.unwrap_or(u32::MAX).to_be_bytes());
        writer.put([
            self.clock_bits.unwrap_or(0),
            self.has_shared_clock.into(),
            kind,
            self.is_every_packet_reported.into(),
        ]);
        writer.put(number.to_be_bytes());
        [len, slack, self.len, self.report_gaps].into_iter().for_each(|half| writer.put(half.to_be_bytes()));
    }

    #[inline]
    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let payload = payload.get(..Self::LEN)?;
        let time = |at| be64(payload, at).filter(|time| *time != u64::MAX);
        let ([clock_bits, flags, kind, coverage], number) = (array(payload, 24)?, be32(payload, 28)?);
        Some(Self {
            source: time(0),
            sink: time(8),
            nanoseconds_per_tick: be32(payload, 16).filter(|unit| *unit > 0)?,
            residence: be32(payload, 20).filter(|sum| *sum != u32::MAX),
            clock_bits: Some(clock_bits).filter(|bits| (1..=64).contains(bits)),
            has_shared_clock: flags & 1 != 0,
            len: be16(payload, 36)?,
            report_gaps: be16(payload, 38)?,
            is_every_packet_reported: coverage & 1 != 0,
            numbering: match kind {
                ROCE_REQUEST => Some(Numbering::Psn { number, takes: Takes::One }),
                ROCE_READ => {
                    Some(Numbering::Psn { number, takes: Takes::Read(be32(payload, 32).and_then(reported)) })
                }
                bits @ 1..=32 => Some(Numbering::Packets { number, bits }),
                COUNTS_BYTES => {
                    Some(Numbering::Bytes { number, len: be16(payload, 32)?, slack: be16(payload, 34)? })
                }
                _ => None,
            },
        })
    }
}
