//! The layout of collector memory: stores of slots and rings of entries, both made of cells.
//!
//! A cell is a check, an order word and a body. In a slot the order word names the Append that must be
//! drained first; in a list it is the entry's sequence number.

mod aggregates;
mod declared;
mod wake;
mod written;

pub use aggregates::{
    BANK_LEN, BANKS, BankLabel, CounterStore, LABEL_LEN, MAX_COLUMNS, queue_counter_key, queue_of_counter_key,
};
pub use declared::{SlotLayout, entry_cell_len};
use serde::{Deserialize, Serialize};
pub use wake::Wake;
pub use written::{WRITTEN_LIST, WrittenSlots};

use crate::bytes::be32;
use crate::crc::{crc32, crc32_each};
pub use crate::slot_hash::slots_of;

pub const MAX_COPIES: usize = 4;
pub const CELL_HEADER_LEN: usize = 8;
pub const MAX_CELL_LEN: usize = SizeClass::Large.cell_len();

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SizeClass {
    Small,
    Medium,
    Large,
}

impl SizeClass {
    pub const ALL: [Self; 3] = [Self::Small, Self::Medium, Self::Large];

    #[inline]
    pub const fn cell_len(self) -> usize {
        64 << self as usize
    }

    #[inline]
    pub const fn body_len(self) -> usize {
        self.cell_len() - CELL_HEADER_LEN
    }

    /// The smallest class that holds a body, or else the largest.
    #[inline]
    pub fn fitting(body_len: usize) -> Self {
        Self::ALL.into_iter().find(|class| body_len <= class.body_len()).unwrap_or(Self::Large)
    }
}

/// Makes a cell, padding the body with zeros.
#[inline]
pub fn seal(cell: &mut [u8], order: u32, body: &[u8]) {
    fill(cell, order, body);
    close(cell);
}

/// The first half of [`seal`]: all but the check.
#[inline(always)]
pub fn fill(cell: &mut [u8], order: u32, body: &[u8]) {
    let (header, room) = cell.split_at_mut(CELL_HEADER_LEN);
    header[4..].copy_from_slice(&order.to_be_bytes());
    if body.len() == room.len() {
        room.copy_from_slice(body);
    } else {
        room.fill(0);
        room[..body.len()].copy_from_slice(body);
    }
}

#[inline(always)]
pub fn close(cell: &mut [u8]) {
    let (check, checked) = cell.split_at_mut(4);
    check.copy_from_slice(&crc32(checked).to_be_bytes());
}

/// The order word and the body of a copied cell. `None` if it is empty or was caught half written.
#[inline]
pub fn open(cell: &[u8]) -> Option<(u32, &[u8])> {
    let order = be32(cell, 4)?;
    (be32(cell, 0)? == crc32(&cell[4..])).then(|| (order, &cell[CELL_HEADER_LEN..]))
}

/// Which of up to `N` cells [`open`] would accept, found in less time than one by one.
#[inline]
pub fn check_each<const CELL_LEN: usize, const N: usize>(
    cells: &[[u8; CELL_LEN]],
    are_whole: &mut [bool; N],
) {
    let crcs = &mut [0; N][..cells.len()];
    crc32_each(cells.as_flattened().get(4..).unwrap_or_default(), CELL_LEN, CELL_LEN - 4, crcs);
    for ((cell, crc), is_whole) in cells.iter().zip(crcs).zip(are_whole) {
        *is_whole = be32(cell, 0) == Some(*crc);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_opens_only_while_every_bit_is_as_sealed() {
        let mut cell = [0xaa; 64];
        seal(&mut cell, 7, b"body");
        let (order, body) = open(&cell).unwrap();
        assert_eq!((order, &body[..5], body.len()), (7, &b"body\0"[..], 56));
        for bit in 0..512 {
            let mut damaged = cell;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(open(&damaged), None);
        }
        assert!(SizeClass::ALL.iter().all(|class| open(&vec![0; class.cell_len()]).is_none()));
    }
}
