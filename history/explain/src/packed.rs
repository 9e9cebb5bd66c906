//! Rows of words, each stored as the bytes in which it differs from the row before. A flow takes about 10 bytes.
//!
//! A row is a 16-bit mask of the words that differ. Each of those has a mask of its bytes that differ, and then their XOR.

use hopscope_model::FlowKey;

pub const VALUES: usize = 4;
const WORDS: usize = 6 + VALUES;

/// A flow, and what is known of it.
pub type Row = (FlowKey, [u64; VALUES]);

pub fn pack(rows: impl Iterator<Item = Row>, out: &mut Vec<u8>) {
    let mut before = [0; WORDS];
    for (flow, values) in rows {
        let (mask_at, mut mask) = (out.len(), 0u16);
        out.extend([0, 0]);
        for (at, word) in <[u64; 6]>::from(flow).into_iter().chain(values).enumerate() {
            let difference = word ^ std::mem::replace(&mut before[at], word);
            if difference != 0 {
                let bytes = difference.to_le_bytes();
                mask |= 1 << at;
                out.push(bytes.iter().rev().fold(0, |bits, byte| bits << 1 | u8::from(*byte != 0)));
                out.extend(bytes.into_iter().filter(|byte| *byte != 0));
            }
        }
        out[mask_at..][..2].copy_from_slice(&mask.to_le_bytes());
    }
}

/// Stops at a row that is cut short.
pub fn unpack(bytes: &[u8]) -> impl Iterator<Item = Row> {
    let (mut bytes, mut words) = (bytes.iter().copied(), [0u64; WORDS]);
    std::iter::from_fn(move || {
        for word in set_bits(u16::from_le_bytes([bytes.next()?, bytes.next()?])) {
            for byte in set_bits(bytes.next()?.into()) {
                *words.get_mut(word)? ^= u64::from(bytes.next()?) << (8 * byte);
            }
        }
        Some((FlowKey::from(*words.first_chunk::<6>()?), *words.last_chunk()?))
    })
}

fn set_bits(mut bits: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// For `#[serde(with)]`: bytes as Base64.
pub mod bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// For `#[serde(with)]`: flows, packed.
pub mod keys {
    use hopscope_model::FlowKey;
    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(flows: &[FlowKey], serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        super::pack(flows.iter().map(|flow| (*flow, Default::default())), &mut bytes);
        super::bytes::serialize(&bytes, serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<FlowKey>, D::Error> {
        Ok(super::unpack(&super::bytes::deserialize(deserializer)?).map(|(flow, _)| flow).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_read_back_and_any_bytes_can_be_read() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut word = || random.u64(..).checked_shr(random.u32(..100)).unwrap_or(0);
            let mut row = || (FlowKey::from([(); 6].map(|()| word())), [(); VALUES].map(|()| word()));
            let (rows, mut bytes) = ([(); 20].map(|()| row()), Vec::new());
            pack(rows.into_iter(), &mut bytes);
            assert_eq!(Vec::from_iter(unpack(&bytes)), rows);
            bytes.pop();
            assert_eq!(Vec::from_iter(unpack(&bytes)), rows[..19]);
            random.shuffle(&mut bytes);
            assert!(unpack(&bytes).count() <= bytes.len() / 2);
        }
    }
}
