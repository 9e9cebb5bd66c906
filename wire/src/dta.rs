//! Direct Telemetry Access: one report in each UDP datagram. `docs/formats.md` has the layout.

use serde::{Deserialize, Serialize};

use crate::bytes::{Writer, be32};
use crate::memory::{MAX_COPIES, SizeClass};

pub const DTA_PORT: u16 = 40040;

/// Opcodes below 0x80 are those of the published prototype, whose header differs.
const KEY_WRITE: u8 = 0x81;
const APPEND: u8 = 0x82;
const VERSION: u8 = 1;
const BASE_LEN: usize = 12;
const KEY_WRITE_LEN: usize = BASE_LEN + 8;

crate::refusals! {
    /// Why a translator refused a DTA report.
    DtaError {
        Truncated = "truncated": "the datagram ends inside its DTA header",
        UnknownOpcode = "unknown_opcode": "the DTA opcode is not Key-Write or Append",
        UnknownVersion = "unknown_version": "the DTA version is not 1",
        UnknownTarget = "unknown_target": "the collector has no such store or list",
        BadCopies = "bad_copies": "a Key-Write asks for fewer than 1 or more than 4 copies",
        BadKey = "bad_key": "a Key-Write's key is not whole words within its body",
        Oversize = "oversize": "the body does not fit the target's slots or entries",
        SenderNotAllowed = "sender_not_allowed": "the sender is not in translator.allowed_senders",
        NoCollector = "no_collector": "the translator is not connected to a collector",
    }
}

/// A reporter, and which of its boots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub reporter: u16,
    pub epoch: u16,
}

impl Origin {
    #[inline]
    pub fn to_bits(self) -> u32 {
        u32::from(self.reporter) << 16 | u32::from(self.epoch)
    }

    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        Self { reporter: (bits >> 16) as u16, epoch: bits as u16 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    KeyWrite {
        copies: u8,
        /// The key is the first bytes of the body.
        key_len: u8,
        /// The stamp of the reporter's last Append of a flow, or zero.
        after: u32,
    },
    Append,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub primitive: Primitive,
    /// Each size class has one store and one list.
    pub target: SizeClass,
    pub origin: Origin,
    /// Counts per origin and [`Self::lane`].
    pub sequence: u32,
}

/// Reports of one lane have one length and stay in order. Lanes may overtake each other.
pub const LANES: usize = 2 * SizeClass::ALL.len();

impl Header {
    #[inline]
    pub fn lane(&self) -> usize {
        self.target as usize + if self.primitive == Primitive::Append { SizeClass::ALL.len() } else { 0 }
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        if self.primitive == Primitive::Append { BASE_LEN } else { KEY_WRITE_LEN }
    }

    /// Writes the header at the front of `packet` and returns the rest, for the body.
    #[inline(always)]
    pub fn emit<'a>(&self, packet: &'a mut [u8]) -> &'a mut [u8] {
        let mut writer = Writer(packet);
        writer.put([
            if self.primitive == Primitive::Append { APPEND } else { KEY_WRITE },
            VERSION,
            0,
            self.target as u8,
        ]);
        writer.put(self.origin.to_bits().to_be_bytes());
        writer.put(self.sequence.to_be_bytes());
        if let Primitive::KeyWrite { copies, key_len, after } = self.primitive {
            writer.put([copies, key_len, 0, 0]);
            writer.put(after.to_be_bytes());
        }
        writer.0
    }

    /// The header and the body, which is known to fit the target.
    #[inline]
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), DtaError> {
        let word = |at| be32(packet, at).ok_or(DtaError::Truncated);
        let [opcode, version, _flags, target] = word(0)?.to_be_bytes();
        let primitive = match (opcode, version) {
            (APPEND, VERSION) => Primitive::Append,
            (KEY_WRITE, VERSION) => {
                let [copies, key_len, ..] = word(BASE_LEN)?.to_be_bytes();
                Primitive::KeyWrite { copies, key_len, after: word(BASE_LEN + 4)? }
            }
            (APPEND | KEY_WRITE, _) => return Err(DtaError::UnknownVersion),
            _ => return Err(DtaError::UnknownOpcode),
        };
        let target = *SizeClass::ALL.get(usize::from(target)).ok_or(DtaError::UnknownTarget)?;
        let header = Self { primitive, target, origin: Origin::from_bits(word(4)?), sequence: word(8)? };
        let body = &packet[header.encoded_len()..];
        match primitive {
            _ if body.len() > target.body_len() => Err(DtaError::Oversize),
            Primitive::KeyWrite { copies, .. } if !(1..=MAX_COPIES).contains(&usize::from(copies)) => {
                Err(DtaError::BadCopies)
            }
            Primitive::KeyWrite { key_len, .. }
                if key_len == 0 || key_len % 4 != 0 || usize::from(key_len) > body.len() =>
            {
                Err(DtaError::BadKey)
            }
            _ => Ok((header, body)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKET: [u8; 24] =
        [0x81, 1, 0, 1, 0, 7, 0xab, 0xcd, 0, 0, 1, 0, 2, 4, 0, 0, 0, 0, 0, 9, 1, 2, 3, 4];

    #[test]
    fn a_key_write_has_the_published_bytes() {
        let header = Header {
            primitive: Primitive::KeyWrite { copies: 2, key_len: 4, after: 9 },
            target: SizeClass::Medium,
            origin: Origin { reporter: 7, epoch: 0xabcd },
            sequence: 256,
        };
        assert_eq!(Header::parse(&PACKET), Ok((header, &[1, 2, 3, 4][..])));
        let mut written = [0; 24];
        header.emit(&mut written).copy_from_slice(&[1, 2, 3, 4]);
        assert_eq!(written, PACKET);
    }

    #[test]
    fn each_fault_is_refused_by_name() {
        use DtaError::*;
        for (at, byte, error) in [
            (0, 1, UnknownOpcode),
            (1, 2, UnknownVersion),
            (3, 3, UnknownTarget),
            (12, 0, BadCopies),
            (12, 5, BadCopies),
            (13, 8, BadKey),
        ] {
            let mut packet = PACKET;
            packet[at] = byte;
            assert_eq!(Header::parse(&packet), Err(error));
        }
        assert!((0..20).all(|len| Header::parse(&PACKET[..len]) == Err(Truncated)));
        assert_eq!(Header::parse(&[&PACKET[..], &[0; 117]].concat()), Err(Oversize));
    }
}
