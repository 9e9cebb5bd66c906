//! Finds loss in a stream of sequence numbers that wrap.

/// A longer jump is taken for a sender that restarted from another number.
const LONGEST_GAP: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The next number, a repeat, or a restart. Some senders never count at all.
    Plain,
    Missing(u32),
    /// One that was reported missing.
    Late,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SequenceTracker {
    highest: Option<u32>,
    /// Bit n is set while the number n below the highest is missing.
    missing: u64,
}

impl SequenceTracker {
    /// For a stream known to count from zero, so that loss at its very start shows too.
    pub fn from_zero() -> Self {
        Self { highest: Some(u32::MAX), missing: 0 }
    }

    #[inline]
    pub fn advance(&mut self, number: u32, bits: u32) -> Step {
        let mask = u32::MAX >> (32 - bits);
        let highest = self.highest.unwrap_or(number.wrapping_sub(1));
        let (ahead, behind) = (number.wrapping_sub(highest) & mask, highest.wrapping_sub(number) & mask);
        if ahead == 1 {
            *self = Self { highest: Some(number), missing: self.missing << 1 };
            Step::Plain
        } else if behind < u64::BITS {
            let was_missing = self.missing >> behind & 1 != 0;
            self.missing &= !(1 << behind);
            if was_missing { Step::Late } else { Step::Plain }
        } else if ahead <= LONGEST_GAP {
            let skipped = !u64::MAX.unbounded_shl(ahead) & !1;
            *self = Self { highest: Some(number), missing: self.missing.unbounded_shl(ahead) | skipped };
            Step::Missing(ahead - 1)
        } else {
            *self = Self { highest: Some(number), missing: 0 };
            Step::Plain
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Step::*;
    use super::*;

    fn steps<const N: usize>(bits: u32, numbers: [u32; N]) -> [Step; N] {
        let mut tracker = SequenceTracker::default();
        numbers.map(|number| tracker.advance(number, bits))
    }

    #[test]
    fn tells_gaps_from_wraps_reordering_repeats_and_restarts() {
        assert_eq!(steps(22, [0x3f_fffe, 0x3f_ffff, 0, 3]), [Plain, Plain, Plain, Missing(2)]);
        assert_eq!(steps(32, [1, 4, 5, 2, 2, 4, 6]), [Plain, Missing(2), Plain, Late, Plain, Plain, Plain]);
        assert_eq!(steps(32, [0, 0, 0]), [Plain; 3]);
        assert_eq!(steps(32, [9_000, 0, 1, 201]), [Plain, Plain, Plain, Missing(199)]);
    }
}
