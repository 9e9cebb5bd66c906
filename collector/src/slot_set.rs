//! The slots of a store that need to be read.

pub struct SlotSet {
    bits: Vec<u64>,
    /// Spares an idle store the walk over its bits.
    is_empty: bool,
}

impl SlotSet {
    pub fn new(slots: usize) -> Self {
        Self { bits: vec![0; slots.div_ceil(64)], is_empty: true }
    }

    #[inline]
    pub fn insert(&mut self, slot: usize) {
        self.bits[slot / 64] |= 1 << (slot % 64);
        self.is_empty = false;
    }

    /// Empties the set, in ascending order.
    pub fn drain(&mut self, mut visit: impl FnMut(usize)) {
        if std::mem::replace(&mut self.is_empty, true) {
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
