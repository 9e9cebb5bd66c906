//! What the headers of a user's RoCEv2 packet say, as far as a report holds them.

use hopscope_model::{FlowKey, Span};

use super::{ACKNOWLEDGE, ATOMIC_ACKNOWLEDGE, BTH_LEN, Psn, syndrome};
use crate::bytes::be32;

/// No sender goes further back to send again. A number that does is that of a new connection.
pub const MAX_STEP_BACK: i32 = 1 << 16;
/// The same number twice in a row within this time is one packet that was reported twice.
pub const SAME_PACKET_WITHIN: Span = Span::from_micros(100);

// The top three bits of an opcode.
const RELIABLE: u8 = 0;
const UNRELIABLE: u8 = 1;
const DATAGRAM: u8 = 3;
const EXTENDED: u8 = 5;
const CONGESTION_NOTIFICATION: u8 = 0x81;
/// Within the header that follows the BTH of a READ.
const READ_LEN_AT: usize = 12;

/// What a packet does, which decides what its sequence number means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A SEND, a WRITE or an atomic, which takes one number.
    Request,
    /// It takes a number for each packet of the answer. A report may end before the length.
    Read {
        len: Option<u32>,
    },
    /// This and the next two repeat a number of the other direction.
    ReadResponse,
    /// Also a NAK whose report ends before its syndrome.
    Ack,
    Nak {
        is_sequence_error: bool,
    },
    /// A congestion notification, which has no number.
    Cnp,
    /// Any number of senders share the queue pair, and each counts for itself.
    Datagram,
    Unknown,
}

/// The base transport header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bth {
    pub role: Role,
    /// The destination's. No header names the source's.
    pub qp: u32,
    pub psn: Psn,
}

impl Bth {
    /// `payload` is what follows the flow's UDP header and any telemetry. `None` unless the flow is RoCEv2 and the
    /// header is whole.
    #[inline]
    pub fn parse(flow: &FlowKey, payload: &[u8]) -> Option<Self> {
        let (header, rest) = payload.split_first_chunk::<BTH_LEN>().filter(|_| flow.is_roce())?;
        // There is no transport version but 0, and zeros alone are padding.
        if header[1] & 0xf != 0 || *header == [0; BTH_LEN] {
            return None;
        }
        let role = match (header[0] >> 5, header[0] & 0x1f) {
            (RELIABLE | UNRELIABLE | EXTENDED, 0x00..=0x0b) => Role::Request,
            (RELIABLE | EXTENDED, 0x13 | 0x14 | 0x16 | 0x17 | 0x1c | 0x1d) => Role::Request,
            (RELIABLE, 0x0c) => Role::Read { len: be32(rest, READ_LEN_AT) },
            (EXTENDED, 0x0c) => Role::Read { len: be32(rest, 4 + READ_LEN_AT) },
            (RELIABLE | EXTENDED, 0x0d..=0x10) => Role::ReadResponse,
            (RELIABLE | EXTENDED, ACKNOWLEDGE | ATOMIC_ACKNOWLEDGE) => match rest.first() {
                Some(&code) if !syndrome::is_ack(code) => {
                    Role::Nak { is_sequence_error: code == syndrome::SEQUENCE_ERROR }
                }
                _ => Role::Ack,
            },
            (DATAGRAM, _) => Role::Datagram,
            _ if header[0] == CONGESTION_NOTIFICATION => Role::Cnp,
            _ => Role::Unknown,
        };
        Some(Self { role, qp: be32(header, 4)? & 0xff_ffff, psn: Psn::new(be32(header, 8)?) })
    }
}
