//! RoCEv2: the reliable-connection packets over IPv4 that DTA needs, and the headers of users' packets.

mod icrc;
mod reported;

pub use hopscope_model::ROCE_PORT;
pub use icrc::{IcrcPath, icrc};
pub use reported::{Bth, MAX_STEP_BACK, Role, SAME_PACKET_WITHIN};

use crate::bytes::{Writer, array, be32, be64};

pub const BTH_LEN: usize = 12;
pub const ICRC_LEN: usize = 4;
const RETH_LEN: usize = 16;
/// What a write's UDP payload holds besides its data.
pub const WRITE_OVERHEAD: usize = BTH_LEN + RETH_LEN + ICRC_LEN;

const WRITE_ONLY: u8 = 0x0a;
const WRITE_ONLY_WITH_IMMEDIATE: u8 = 0x0b;
const ACKNOWLEDGE: u8 = 0x11;
const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
const FETCH_ADD: u8 = 0x14;
/// MigReq. A queue pair without an alternate path is in the state "migrated", and a ConnectX takes a slow path for
/// packets that say otherwise.
const MIGRATED: u8 = 0x40;

/// The acknowledgement's syndrome byte.
pub mod syndrome {
    /// With no credit count.
    pub const ACK: u8 = 0x1f;
    /// With a wait of 0.64 ms.
    pub const RECEIVER_NOT_READY: u8 = 0x2c;
    pub const SEQUENCE_ERROR: u8 = 0x60;
    pub const INVALID_REQUEST: u8 = 0x61;
    pub const ACCESS_ERROR: u8 = 0x62;

    pub fn is_ack(syndrome: u8) -> bool {
        syndrome >> 5 == 0
    }

    /// Whether the queue pair is now in its error state.
    pub fn is_fatal(syndrome: u8) -> bool {
        syndrome > SEQUENCE_ERROR
    }
}

/// A packet sequence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    const MASK: u32 = 0xff_ffff;

    #[inline]
    pub fn new(number: u32) -> Self {
        Self(number & Self::MASK)
    }

    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }

    #[inline]
    pub fn next(self) -> Self {
        Self::new(self.0 + 1)
    }

    #[inline]
    pub fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }

    #[inline]
    pub fn plus(self, count: usize) -> Self {
        Self::new(self.0.wrapping_add(count as u32))
    }

    /// Negative when `self` is the earlier.
    #[inline]
    pub fn distance_from(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    Write {
        address: u64,
        rkey: u32,
        immediate: Option<u32>,
        data: &'a [u8],
    },
    FetchAdd {
        address: u64,
        rkey: u32,
        amount: u64,
    },
    /// `original` answers a fetch-and-add.
    Acknowledge {
        syndrome: u8,
        message_count: u32,
        original: Option<u64>,
    },
    /// Another reliable-connection opcode, or lengths that disagree.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub queue_pair: u32,
    pub psn: Psn,
    pub ack_requested: bool,
    pub operation: Operation<'a>,
}

impl<'a> Packet<'a> {
    /// Reads a UDP payload without checking its ICRC. `None` unless it is of the reliable service.
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let (bth, rest) = payload.split_last_chunk::<ICRC_LEN>()?.0.split_first_chunk::<BTH_LEN>()?;
        let [opcode, flags] = array(bth, 0)?;
        if opcode >> 5 != 0 || flags & 0xf != 0 {
            return None;
        }
        let operation = Self::parse_operation(opcode, usize::from(flags >> 4 & 3), rest);
        Some(Self {
            queue_pair: be32(bth, 4)? & 0xff_ffff,
            psn: Psn::new(be32(bth, 8)?),
            ack_requested: bth[8] & 0x80 != 0,
            operation: operation.unwrap_or(Operation::Invalid),
        })
    }

    #[inline(always)]
    fn parse_operation(opcode: u8, padding: usize, rest: &'a [u8]) -> Option<Operation<'a>> {
        match opcode {
            WRITE_ONLY | WRITE_ONLY_WITH_IMMEDIATE => {
                let immediate = if opcode == WRITE_ONLY { None } else { Some(be32(rest, RETH_LEN)?) };
                let padded = rest.get(RETH_LEN + immediate.map_or(0, |_| 4)..)?;
                let data = padded
                    .get(..be32(rest, 12)? as usize)
                    .filter(|data| data.len() + padding == padded.len())?;
                Some(Operation::Write { address: be64(rest, 0)?, rkey: be32(rest, 8)?, immediate, data })
            }
            FETCH_ADD if rest.len() == 28 => Some(Operation::FetchAdd {
                address: be64(rest, 0)?,
                rkey: be32(rest, 8)?,
                amount: be64(rest, 12)?,
            }),
            ACKNOWLEDGE | ATOMIC_ACKNOWLEDGE => {
                let original = if opcode == ACKNOWLEDGE { None } else { Some(be64(rest, 4)?) };
                Some(Operation::Acknowledge {
                    syndrome: *rest.first()?,
                    message_count: be32(rest, 0)? & 0xff_ffff,
                    original,
                })
            }
            _ => None,
        }
    }

    /// The address and the data, if the payload is the write with these numbers and has no padding, no
    /// immediate data and no wish for a reply.
    #[inline(always)]
    pub fn plain_write(payload: &'a [u8], queue_pair: u32, psn: Psn, rkey: u32) -> Option<(u64, &'a [u8])> {
        let (headers, data) =
            payload.split_last_chunk::<ICRC_LEN>()?.0.split_first_chunk::<{ BTH_LEN + RETH_LEN }>()?;
        let pair = |high: u32, low: u32| Some(u64::from(high) << 32 | u64::from(low));
        let is_plain = [headers[0], headers[1] | MIGRATED] == [WRITE_ONLY, MIGRATED]
            && be64(headers, 4) == pair(queue_pair, psn.0)
            && be64(headers, BTH_LEN + 8) == pair(rkey, data.len() as u32);
        Some((be64(headers, BTH_LEN)?, data)).filter(|_| is_plain)
    }

    /// The remote key and address that a payload has if it is a write. Unchecked, so only for prefetching.
    #[inline(always)]
    pub fn guess_target(payload: &[u8]) -> Option<(u32, u64)> {
        be32(payload, BTH_LEN + 8).zip(be64(payload, BTH_LEN))
    }

    /// Sets the flag in a payload that has yet to be signed.
    pub fn request_ack(payload: &mut [u8]) {
        payload[8] |= 0x80;
    }

    /// The length of the UDP payload, ICRC included.
    #[inline(always)]
    pub fn encoded_len(&self) -> usize {
        BTH_LEN
            + ICRC_LEN
            + match self.operation {
                Operation::Write { immediate, data, .. } => {
                    RETH_LEN + immediate.map_or(0, |_| 4) + data.len().next_multiple_of(4)
                }
                Operation::FetchAdd { .. } => 28,
                Operation::Acknowledge { original, .. } => 4 + original.map_or(0, |_| 8),
                Operation::Invalid => 0,
            }
    }

    /// Adds the packet to a batch, for [`IcrcPath::sign`] to finish.
    #[inline(always)]
    pub fn append_to(&self, batch: &mut crate::PacketBatch) {
        self.emit(batch.push(self.encoded_len()));
    }

    /// Fills a payload of [`Self::encoded_len`], all but its ICRC.
    #[inline(always)]
    pub fn emit(&self, payload: &mut [u8]) {
        let (opcode, padding) = match self.operation {
            Operation::Write { immediate, data, .. } => {
                (immediate.map_or(WRITE_ONLY, |_| WRITE_ONLY_WITH_IMMEDIATE), data.len().wrapping_neg() % 4)
            }
            Operation::FetchAdd { .. } => (FETCH_ADD, 0),
            Operation::Acknowledge { original, .. } => {
                (original.map_or(ACKNOWLEDGE, |_| ATOMIC_ACKNOWLEDGE), 0)
            }
            Operation::Invalid => (0x1f, 0),
        };
        let mut writer = Writer(payload);
        // The default partition key follows.
        writer.put([opcode, MIGRATED | (padding as u8) << 4, 0xff, 0xff]);
        writer.put((self.queue_pair & 0xff_ffff).to_be_bytes());
        writer.put((u32::from(self.ack_requested) << 31 | self.psn.0).to_be_bytes());
        match self.operation {
            Operation::Write { address, rkey, immediate, data } => {
                writer.put(address.to_be_bytes());
                writer.put(rkey.to_be_bytes());
                writer.put((data.len() as u32).to_be_bytes());
                if let Some(immediate) = immediate {
                    writer.put(immediate.to_be_bytes());
                }
                writer.0[..data.len()].copy_from_slice(data);
                // Covers any padding; what is not padding is the ICRC's place.
                writer.0[data.len()..][..4].fill(0);
            }
            Operation::FetchAdd { address, rkey, amount } => {
                writer.put(address.to_be_bytes());
                writer.put(rkey.to_be_bytes());
                writer.put(amount.to_be_bytes());
                writer.put([0; 8]);
            }
            Operation::Acknowledge { syndrome, message_count, original } => {
                writer.put((u32::from(syndrome) << 24 | message_count & 0xff_ffff).to_be_bytes());
                if let Some(original) = original {
                    writer.put(original.to_be_bytes());
                }
            }
            Operation::Invalid => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_compare_across_their_wrap() {
        let last = Psn::new(0xff_ffff);
        assert_eq!((last.next(), last.next().previous()), (Psn::new(0), last));
        assert_eq!((Psn::new(2).distance_from(last), last.distance_from(Psn::new(2))), (3, -3));
    }
}
