//! Finds loss in a stream of sequence numbers that wrap.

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
    /// The last number, if it was far from the rest: a straggler, or the first after a restart.
    stray: Option<u32>,
}

impl SequenceTracker {
    /// The usual case of [`Self::advance`]. Changes nothing if it answers `false`.
    #[inline(always)]
    pub fn take_if_next(&mut self, number: u32, bits: u32) -> bool {
        let is_next =
            self.highest.is_none_or(|highest| number.wrapping_sub(highest) & u32::MAX >> (32 - bits) == 1);
        if is_next {
            (self.highest, self.missing, self.stray) = (Some(number), self.missing << 1, None);
        }
        is_next
    }

    #[inline]
    pub fn advance(&mut self, number: u32, bits: u32) -> Step {
        let is_next = self.take_if_next(number, bits);
        let Some(highest) = self.highest.filter(|_| !is_next) else { return Step::Plain };
        let mask = u32::MAX >> (32 - bits);

        let (ahead, behind) = (number.wrapping_sub(highest) & mask, highest.wrapping_sub(number) & mask);
        // A longer jump is taken for a restart: up to a million, but only a small part of a short range.
        let longest_gap = (mask >> 6).min(1 << 20);
        let stray = self.stray.take();
        if behind < u64::BITS {
            let was_missing = self.missing >> behind & 1 != 0;
            self.missing &= !(1 << behind);
            return if was_missing { Step::Late } else { Step::Plain };
        } else if ahead <= longest_gap {
            let skipped = !u64::MAX.unbounded_shl(ahead) & !1;
            (self.highest, self.missing) = (Some(number), self.missing.unbounded_shl(ahead) | skipped);
            return Step::Missing(ahead - 1);
        } else if stray.is_some_and(|stray| number.wrapping_sub(stray) & mask < u64::BITS) {
            (self.highest, self.missing) = (Some(number), 0);
        } else {
            self.stray = Some(number);
        }
        Step::Plain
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
        assert_eq!(steps(32, [200, 1, 201, 202]), [Plain; 4]);
        assert_eq!(steps(22, [3_500_001, 0, 1, 2]), [Plain; 4]);
        assert_eq!(steps(32, [9_000, 0, 1, 201]), [Plain, Plain, Plain, Missing(199)]);
    }
}
