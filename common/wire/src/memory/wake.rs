//! The immediate data of a write that wakes the collector.

use super::SizeClass;

const SLOT_BITS: u32 = 30;

/// The lists are drained either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Lists,
    /// Named, so that it is read without waiting for the next drain of the stores.
    Slot(SizeClass, usize),
}

impl Wake {
    pub fn to_bits(self) -> u32 {
        match self {
            Self::Lists => u32::MAX,
            Self::Slot(class, slot) => (class as u32) << SLOT_BITS | slot as u32,
        }
    }

    pub fn from_bits(bits: u32) -> Self {
        let slot = (bits % (1 << SLOT_BITS)) as usize;
        SizeClass::ALL.get((bits >> SLOT_BITS) as usize).map_or(Self::Lists, |class| Self::Slot(*class, slot))
    }
}
