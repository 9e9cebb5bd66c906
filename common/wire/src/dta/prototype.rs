//! The packets of the published DTA prototype, which go to declared stores and lists.

use super::{DtaError, Flags, Header, Primitive, Target};
use crate::bytes::be32;

const KEY_WRITE: u8 = 1;
const APPEND: u8 = 2;
/// Its Key-Write names no store.
const STORE: u8 = 0;
const WORD: usize = 4;

/// Its flags, immediate and retransmittable, lie where ours do.
#[inline(never)]
pub fn split(packet: &[u8]) -> Result<(Header, &[u8]), DtaError> {
    let (&[opcode, _sequence, flags], rest) = packet.split_first_chunk().ok_or(DtaError::Truncated)?;
    let (primitive, id, body) = match (opcode, rest) {
        (KEY_WRITE, [copies, body @ ..]) if body.len() >= 2 * WORD => {
            (Primitive::KeyWrite { copies: *copies, key_len: WORD as u8, after: 0 }, STORE, body)
        }
        (APPEND, _) if rest.len() >= 2 * WORD => {
            let list = be32(rest, 0).and_then(|list| u8::try_from(list).ok());
            (Primitive::Append, list.ok_or(DtaError::UnknownTarget)?, &rest[WORD..])
        }
        (KEY_WRITE | APPEND, _) => return Err(DtaError::Truncated),
        _ => return Err(DtaError::UnknownOpcode),
    };
    Ok((Header { primitive, target: Target::Declared(id), flags: Flags(flags) }, body))
}
