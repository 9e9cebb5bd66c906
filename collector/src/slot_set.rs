//! The slots of a store that need to be read.

/// Insertions gathered before their bits are set, so that those cache misses overlap.
const RECENT: usize = 256;

pub struct SlotSet {
    bits: Vec<u64>,
    recent: Vec<u32>,
    /// Spares an idle store the walk over its bits.
    has_bits: bool,
}

impl SlotSet {
    pub fn new(slots: usize) -> Self {
        Self { bits: vec![0; slots.div_ceil(64)], recent: Vec::with_capacity(RECENT), has_bits: false }
    }

    #[inline]
    pub fn insert(&mut self, slot: usize) {
        self.recent.push(slot as u32);
        if self.recent.len() == RECENT {
            self.set_recent_bits();
        }
    }

    fn set_recent_bits(&mut self) {
        self.has_bits |= !self.recent.is_empty();
        self.recent.drain(..).for_each(|slot| self.bits[slot as usize / 64] |= 1 << (slot % 64));
    }

    /// Empties the set, in ascending order.
    pub fn drain(&mut self, mut visit: impl FnMut(usize)) {
        self.set_recent_bits();
        if !std::mem::take(&mut self.has_bits) {
            return;
        }
        for (index, word) in self.bits.iter_mut().enumerate() {
            while *word != 0 {
                visit(64 * index + word.trailing_zeros() as usize);
                *word &= *word - 1;
            }
        }
    }
}
