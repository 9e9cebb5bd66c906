//! DTA's Postcarding: one hop of a flow's path, for the translator to join with the others.

use hopscope_model::{FlowKey, PathHop, Timestamp};

use super::{BASE_LEN, DtaError, Origin, POSTCARD, VERSION};
use crate::bytes::{Writer, be16, be32, be64};
use crate::int::reported;
use crate::memory::MAX_COPIES;
use crate::record::{MAX_KEY_LEN, encode_flow_key, parse_flow_key};

const KEY_AT: usize = BASE_LEN + 32;
const IS_NEWS: u8 = 0x01;
const APPENDS: u8 = 0x02;
const IS_EXTRA: u8 = 0x04;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Postcard {
    pub flow: FlowKey,
    pub hop: PathHop,
    /// The packet's TTL at this hop, which stands for the hop's number.
    pub hop_limit: u8,
    /// The same in all postcards of one packet.
    pub fingerprint: u32,
    /// The low bits of the switch's clock in nanoseconds, as the packet came in.
    pub clock: Option<u32>,
    /// When the report was received. Zero from a reporter that has no wall clock.
    pub time: Timestamp,
    /// The hop differs from what was last sent, so this value must reach the collector.
    pub is_news: bool,
    /// It is sent only because its flow may be spread over paths, whose packets are then to be joined.
    pub is_extra: bool,
    /// The postcards of this node and flow that were held back since the last.
    pub skipped: u8,
    /// Changes of the path are Appended as well as written to its slots.
    pub appends: bool,
    pub copies: u8,
}

impl Postcard {
    /// As it is sent, with its key padded so that all have one length.
    pub const LEN: usize = KEY_AT + MAX_KEY_LEN;

    #[inline]
    pub fn is_one(packet: &[u8]) -> bool {
        packet.first() == Some(&POSTCARD)
    }

    /// `packet` has [`Self::LEN`] bytes.
    pub fn emit(&self, origin: Origin, sequence: u32, packet: &mut [u8]) {
        let flags = if self.is_news { IS_NEWS } else { 0 }
            | if self.appends { APPENDS } else { 0 }
            | if self.is_extra { IS_EXTRA } else { 0 };
        let mut writer = Writer(packet);
        let words = [
            u32::from_be_bytes([POSTCARD, VERSION, 0, 0]),
            origin.to_bits(),
            sequence,
            u32::from_be_bytes([self.copies, flags, self.hop_limit, self.skipped]),
            self.hop.node_id,
            u32::from(self.hop.egress_port().unwrap_or(u16::MAX)) << 16,
            self.hop.latency().unwrap_or(u32::MAX),
            self.fingerprint,
            self.clock.unwrap_or(u32::MAX),
        ];
        words.into_iter().for_each(|word| writer.put(word.to_be_bytes()));
        writer.put(self.time.0.to_be_bytes());
        let mut key = [0; MAX_KEY_LEN];
        encode_flow_key(&self.flow, &mut key);
        writer.put(key);
    }

    pub fn parse(packet: &[u8]) -> Result<Self, DtaError> {
        let (fixed, key) = packet.split_at_checked(KEY_AT).ok_or(DtaError::Truncated)?;
        let word = |index: usize| be32(fixed, BASE_LEN + 4 * index).unwrap_or(u32::MAX);
        let [copies, flags, hop_limit, skipped] = word(0).to_be_bytes();
        if fixed[1] != VERSION {
            return Err(DtaError::UnknownVersion);
        }
        if !(1..=MAX_COPIES).contains(&usize::from(copies)) {
            return Err(DtaError::BadCopies);
        }
        Ok(Self {
            flow: parse_flow_key(key).ok_or(DtaError::BadKey)?,
            hop: PathHop::new(word(1), be16(fixed, BASE_LEN + 8), Some(word(3))),
            hop_limit,
            fingerprint: word(4),
            clock: reported(word(5)),
            time: Timestamp(be64(fixed, BASE_LEN + 24).unwrap_or(0)),
            is_news: flags & IS_NEWS != 0,
            is_extra: flags & IS_EXTRA != 0,
            skipped,
            appends: flags & APPENDS != 0,
            copies,
        })
    }
}
