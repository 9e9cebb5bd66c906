//! The payloads of the records that go into detail: who filled a queue, and a watched flow's packets.

use hopscope_model::FlowKey;

use crate::bytes::{Writer, array, be16, be32, be64};
use crate::record::{MAX_KEY_LEN, encode_flow_key, parse_flow_key};

/// One line of a reporter's count of the flows that filled a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowBytes {
    /// The lines of one count share this number, and replace those of the count before.
    pub count: u16,
    /// The reporter has seen the episode end.
    pub is_final: bool,
    pub bytes: u64,
    /// Of all flows, named or not.
    pub total: u64,
    pub flow: FlowKey,
}

impl FlowBytes {
    const FIXED_LEN: usize = 20;

    pub(crate) fn encoded_len(&self) -> usize {
        Self::FIXED_LEN + encode_flow_key(&self.flow, &mut [0; MAX_KEY_LEN]).len()
    }

    pub(crate) fn emit(&self, writer: &mut Writer<'_>) {
        writer.put(self.count.to_be_bytes());
        writer.put([self.is_final.into(), 0]);
        writer.put(self.bytes.to_be_bytes());
        writer.put(self.total.to_be_bytes());
        encode_flow_key(&self.flow, &mut [0; MAX_KEY_LEN]).iter().for_each(|byte| writer.put([*byte]));
    }

    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        Some(Self {
            count: be16(payload, 0)?,
            is_final: payload.get(2)? & 1 != 0,
            bytes: be64(payload, 4)?,
            total: be64(payload, 12)?,
            flow: parse_flow_key(payload.get(Self::FIXED_LEN..)?)?,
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
}

/// Where another value gives the width of a packet count.
const COUNTS_BYTES: u8 = u8::MAX;

impl PacketStamps {
    pub(crate) const LEN: usize = 40;

    #[inline]
    pub(crate) fn emit(&self, writer: &mut Writer<'_>) {
        let (kind, number, len, slack) = match self.numbering {
            None => (0, 0, 0, 0),
            Some(Numbering::Packets { number, bits }) => (bits, number, 0, 0),
            Some(Numbering::Bytes { number, len, slack }) => (COUNTS_BYTES, number, len, slack),
        };
        writer.put(self.source.unwrap_or(u64::MAX).to_be_bytes());
        writer.put(self.sink.unwrap_or(u64::MAX).to_be_bytes());
        writer.put(self.nanoseconds_per_tick.to_be_bytes());
        writer.put(self.residence.unwrap_or(u32::MAX).to_be_bytes());
        writer.put([self.clock_bits.unwrap_or(0), self.has_shared_clock.into(), kind, 0]);
        writer.put(number.to_be_bytes());
        [len, slack, self.len, 0].into_iter().for_each(|half| writer.put(half.to_be_bytes()));
    }

    #[inline]
    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let payload = payload.get(..Self::LEN)?;
        let time = |at| be64(payload, at).filter(|time| *time != u64::MAX);
        let ([clock_bits, flags, kind], number) = (array(payload, 24)?, be32(payload, 28)?);
        Some(Self {
            source: time(0),
            sink: time(8),
            nanoseconds_per_tick: be32(payload, 16).filter(|unit| *unit > 0)?,
            residence: be32(payload, 20).filter(|sum| *sum != u32::MAX),
            clock_bits: Some(clock_bits).filter(|bits| (1..=64).contains(bits)),
            has_shared_clock: flags & 1 != 0,
            len: be16(payload, 36)?,
            numbering: match kind {
                bits @ 1..=32 => Some(Numbering::Packets { number, bits }),
                COUNTS_BYTES => {
                    Some(Numbering::Bytes { number, len: be16(payload, 32)?, slack: be16(payload, 34)? })
                }
                _ => None,
            },
        })
    }
}
