//! The cells of the stores and lists that users declare for data of their own.

use serde::{Deserialize, Serialize};

use super::{CELL_HEADER_LEN, MAX_CELL_LEN, open, seal};

const CHECKSUM_LEN: usize = 4;

/// A slot is an ordinary cell whose body is the key and the value, or else a checksum and the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotLayout {
    pub key_bytes: u8,
    pub value_bytes: u8,
    pub checksum_only: bool,
}

/// The cell of a list whose entries have this length.
pub fn entry_cell_len(entry_bytes: u8) -> usize {
    (CELL_HEADER_LEN + usize::from(entry_bytes)).next_power_of_two()
}

/// It covers the value too, so that a half-written slot matches no key.
fn checksum(key: &[u8], value: &[u8]) -> [u8; CHECKSUM_LEN] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(key);
    crc.update(value);
    crc.finalize().to_be_bytes()
}

impl SlotLayout {
    pub fn is_sound(self) -> bool {
        let (key, value) = (usize::from(self.key_bytes), usize::from(self.value_bytes));
        key > 0 && key.is_multiple_of(4) && value > 0 && CELL_HEADER_LEN + key + value <= MAX_CELL_LEN
    }

    pub fn cell_len(self) -> usize {
        (self.value_at() + usize::from(self.value_bytes)).next_power_of_two()
    }

    fn value_at(self) -> usize {
        if self.checksum_only { CHECKSUM_LEN } else { CELL_HEADER_LEN + usize::from(self.key_bytes) }
    }

    /// `body` is a key and at most a whole value, which is padded with zeros.
    pub fn seal(self, cell: &mut [u8], body: &[u8]) {
        if !self.checksum_only {
            return seal(cell, 0, body);
        }
        let (key, value) = body.split_at(self.key_bytes.into());
        let (check, room) = cell.split_at_mut(CHECKSUM_LEN);
        room.fill(0);
        room[..value.len()].copy_from_slice(value);
        check.copy_from_slice(&checksum(key, &room[..self.value_bytes.into()]));
    }

    /// The value in a copied cell, if that is whole and holds this key.
    pub fn value_of<'a>(self, key: &[u8], cell: &'a [u8]) -> Option<&'a [u8]> {
        let value = &cell[self.value_at()..][..self.value_bytes.into()];
        let is_match = if self.checksum_only {
            cell.starts_with(&checksum(key, value))
        } else {
            open(cell).is_some_and(|(_, body)| body.starts_with(key))
        };
        is_match.then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_gives_its_value_only_for_its_key_and_only_while_whole() {
        for (checksum_only, cell_len) in [(true, 8), (false, 16)] {
            let layout = SlotLayout { key_bytes: 4, value_bytes: 4, checksum_only };
            let mut cell = vec![0xee; layout.cell_len()];
            layout.seal(&mut cell, b"key1abc");
            assert_eq!((cell.len(), layout.value_of(b"key1", &cell)), (cell_len, Some(&b"abc\0"[..])));
            assert_eq!(layout.value_of(b"key2", &cell), None);
            cell[cell_len - 1] = 1;
            assert_eq!(layout.value_of(b"key1", &cell), None);
        }
    }
}
