//! Direct Telemetry Access: one report in each UDP datagram. `docs/reference/wire-formats.md` has the layout.

mod aggregation;
mod postcard;
mod prototype;
mod recovery;
mod spread;

pub use aggregation::{Aggregation, COLUMN_LEN, Column, KeyIncrement, Merge, SketchShape};
pub use postcard::Postcard;
pub use recovery::{MAX_GAPS, Probe, Receipt};
use serde::{Deserialize, Serialize};
pub use spread::Spread;

use crate::bytes::{Writer, be32};
use crate::memory::{MAX_COPIES, SizeClass};

pub const DTA_PORT: u16 = 40040;
pub const MAX_REPORT_LEN: usize = KEY_WRITE_LEN + SizeClass::Large.body_len();

/// Opcodes below 0x80 are those of the published prototype, whose header differs.
const KEY_WRITE: u8 = 0x81;
const APPEND: u8 = 0x82;
const DECLARED_KEY_WRITE: u8 = 0x83;
const DECLARED_APPEND: u8 = 0x84;
const POSTCARD: u8 = 0x85;
const VERSION: u8 = 1;
const BASE_LEN: usize = 12;
const KEY_WRITE_LEN: usize = BASE_LEN + 8;

crate::refusals! {
    /// Why a translator refused a DTA report.
    DtaError {
        Truncated = "truncated": "the datagram ends inside its DTA header",
        UnknownOpcode = "unknown_opcode": "the DTA opcode is not Key-Write, Append or Postcarding",
        UnknownVersion = "unknown_version": "the DTA version is not 1",
        UnknownTarget = "unknown_target": "the collector has no such store or list",
        BadCopies = "bad_copies": "a Key-Write asks for fewer than 1 or more than 4 copies",
        BadKey = "bad_key": "a Key-Write's key is not whole words within its body, or not as long as declared",
        Oversize = "oversize": "the body does not fit the target's slots or entries",
        SenderNotAllowed = "sender_not_allowed": "the sender is not in translator.allowed_senders",
        NoCollector = "no_collector": "the translator is not connected to a collector",
        BacklogFull = "backlog_full": "too many writes are waiting for the collector already",
        EssentialBufferFull = "essential_buffer_full": "the buffer is full, and the sender cannot send it again",
        BadColumn = "bad_column": "a sketch's column is out of order or of range, or its cells do not fill it",
        EpochMismatch = "epoch_mismatch": "a sketch's layout or traffic.epoch is not that of the other reporters",
        EpochClosed = "epoch_closed": "a sketch came after its epoch's deadline, or from a reporter that had not joined",
        TooManyStreams = "too_many_streams": "the translator follows too many reporters already",
        PostcardTableFull = "postcard_table_full": "the postcards of translator.postcard_flows flows are being joined already",
        TooManyHops = "too_many_hops": "the flow's postcards have come from 16 other nodes already",
    }
}

/// A reporter, and which of its boots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub reporter: u16,
    pub epoch: u16,
}

impl Origin {
    /// The reporter of the paths that a translator joins from postcards.
    pub const TRANSLATOR: u16 = u16::MAX;

    #[inline]
    pub fn to_bits(self) -> u32 {
        u32::from(self.reporter) << 16 | u32::from(self.epoch)
    }

    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        Self { reporter: (bits >> 16) as u16, epoch: bits as u16 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    /// Wakes the collector at once.
    pub const IMMEDIATE: Self = Self(0x80);
    /// Kept until the collector has it, and delivered once.
    pub const ESSENTIAL: Self = Self(0x40);

    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    #[inline]
    pub fn with(self, flag: Self, is_set: bool) -> Self {
        Self(if is_set { self.0 | flag.0 } else { self.0 })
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// Each size class has one store and one list for hopscope's own records.
    Class(SizeClass),
    /// The ID of a store or list that the user declared.
    Declared(u8),
}

/// The reports that share one run of sequence numbers. They stay in order; streams may overtake each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stream {
    pub origin: Origin,
    /// The first word of its reports, with no flag but the essential one.
    lane: u32,
}

impl Stream {
    const FLAGS: u32 = 0xff00;
    const ESSENTIAL: u32 = (Flags::ESSENTIAL.0 as u32) << 8;

    #[inline]
    fn new(origin: Origin, first_word: u32) -> Self {
        Self { origin, lane: first_word & (!Self::FLAGS | Self::ESSENTIAL) }
    }

    #[inline]
    pub fn is_essential(self) -> bool {
        self.lane & Self::ESSENTIAL != 0
    }
}

/// A report's place in its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial {
    pub stream: Stream,
    pub sequence: u32,
}

impl Serial {
    /// `None` for the prototype's reports, which name no reporter, and for what is no report.
    #[inline]
    pub fn of(packet: &[u8]) -> Option<Self> {
        let first = be32(packet, 0)?;
        let first = match first.to_be_bytes() {
            [KEY_WRITE..=DECLARED_APPEND | aggregation::AGGREGATION, VERSION, ..] => first,
            // The next postcard of its hop mends a lost one, so none is essential.
            [POSTCARD, VERSION, ..] => first & !Stream::FLAGS,
            _ => return None,
        };
        let stream = Stream::new(Origin::from_bits(be32(packet, 4)?), first);
        Some(Self { stream, sequence: be32(packet, 8)? })
    }
}

/// What a report asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub primitive: Primitive,
    pub target: Target,
    pub flags: Flags,
}

impl Header {
    #[inline]
    pub fn encoded_len(&self) -> usize {
        if self.primitive == Primitive::Append { BASE_LEN } else { KEY_WRITE_LEN }
    }

    /// Writes the header at the front of `packet` and returns the rest, for the body.
    #[inline(always)]
    pub fn emit<'a>(&self, origin: Origin, sequence: u32, packet: &'a mut [u8]) -> &'a mut [u8] {
        let (opcode, target) = match (self.primitive, self.target) {
            (Primitive::KeyWrite { .. }, Target::Class(class)) => (KEY_WRITE, class as u8),
            (Primitive::Append, Target::Class(class)) => (APPEND, class as u8),
            (Primitive::KeyWrite { .. }, Target::Declared(id)) => (DECLARED_KEY_WRITE, id),
            (Primitive::Append, Target::Declared(id)) => (DECLARED_APPEND, id),
        };
        let mut writer = Writer(packet);
        writer.put([opcode, VERSION, self.flags.0, target]);
        writer.put(origin.to_bits().to_be_bytes());
        writer.put(sequence.to_be_bytes());
        if let Primitive::KeyWrite { copies, key_len, after } = self.primitive {
            writer.put([copies, key_len, 0, 0]);
            writer.put(after.to_be_bytes());
        }
        writer.0
    }

    /// The header and the body, which is known to fit a size class if that is its target.
    #[inline(always)]
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), DtaError> {
        let (header, body) =
            if packet.first() >= Some(&0x80) { Self::split(packet)? } else { prototype::split(packet)? };
        let class = if let Target::Class(class) = header.target { class } else { SizeClass::Large };
        match header.primitive {
            _ if body.len() > class.body_len() => Err(DtaError::Oversize),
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

    #[inline(always)]
    fn split(packet: &[u8]) -> Result<(Self, &[u8]), DtaError> {
        let word = |at| be32(packet, at).ok_or(DtaError::Truncated);
        let [opcode, version, flags, target] = word(0)?.to_be_bytes();
        let primitive = match (opcode, version) {
            (APPEND | DECLARED_APPEND, VERSION) => Primitive::Append,
            (KEY_WRITE | DECLARED_KEY_WRITE, VERSION) => {
                let [copies, key_len, ..] = word(BASE_LEN)?.to_be_bytes();
                Primitive::KeyWrite { copies, key_len, after: word(BASE_LEN + 4)? }
            }
            (KEY_WRITE..=DECLARED_APPEND, _) => return Err(DtaError::UnknownVersion),
            _ => return Err(DtaError::UnknownOpcode),
        };
        let target = match opcode {
            KEY_WRITE | APPEND => {
                Target::Class(*SizeClass::ALL.get(usize::from(target)).ok_or(DtaError::UnknownTarget)?)
            }
            _ => Target::Declared(target),
        };
        let header = Self { primitive, target, flags: Flags(flags) };
        Ok((header, packet.get(header.encoded_len()..).ok_or(DtaError::Truncated)?))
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
            target: Target::Class(SizeClass::Medium),
            flags: Flags::default(),
        };
        assert_eq!(Header::parse(&PACKET), Ok((header, &[1, 2, 3, 4][..])));
        let mut written = [0; 24];
        header.emit(Origin { reporter: 7, epoch: 0xabcd }, 256, &mut written).copy_from_slice(&[1, 2, 3, 4]);
        assert_eq!(written, PACKET);
    }

    #[test]
    fn the_essential_flag_makes_a_stream_of_its_own_and_the_immediate_flag_does_not() {
        let [plain, immediate, essential] = [0, 0x80, 0x40].map(|flags| {
            let mut packet = PACKET;
            packet[2] = flags;
            Serial::of(&packet).unwrap().stream
        });
        assert!(plain == immediate && plain != essential);
        assert!(essential.is_essential() && !plain.is_essential());
    }

    #[test]
    fn each_fault_is_refused_by_name() {
        use DtaError::*;
        for (at, byte, error) in [
            (0, 0x7f, UnknownOpcode),
            (0, 0xff, UnknownOpcode),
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
