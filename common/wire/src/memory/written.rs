//! The list in which a translator names the slots that it wrote, which a NIC does not tell its host.

use super::{SizeClass, Wake};

pub const WRITTEN_LIST: SizeClass = SizeClass::Large;

/// The body of one entry: a word for each slot, as in [`Wake::Slot`], and all ones after the last.
pub struct WrittenSlots {
    words: [[u8; 4]; WRITTEN_LIST.body_len() / 4],
    count: usize,
}

impl Default for WrittenSlots {
    fn default() -> Self {
        Self { words: [[u8::MAX; 4]; _], count: 0 }
    }
}

impl WrittenSlots {
    /// Returns whether the entry is now full.
    #[inline]
    pub fn push(&mut self, class: SizeClass, slot: usize) -> bool {
        self.words[self.count] = Wake::Slot(class, slot).to_bits().to_be_bytes();
        self.count += 1;
        self.count == self.words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn body(&self) -> &[u8] {
        self.words.as_flattened()
    }

    pub fn named_in(body: &[u8]) -> impl Iterator<Item = (SizeClass, usize)> {
        body.as_chunks().0.iter().map_while(|word| match Wake::from_bits(u32::from_be_bytes(*word)) {
            Wake::Slot(class, slot) => Some((class, slot)),
            Wake::Lists => None,
        })
    }
}
