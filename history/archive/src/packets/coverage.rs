//! Tells from a flow's sequence numbers whether every packet is reported. No report says so.
//!
//! Loss leaves a few gaps in long runs. Sampling leaves gaps everywhere, and a filter leaves most packets out.

/// The counts are halved at this many packets, so that the verdict follows a change at the switches.
const MEMORY: i64 = 1 << 15;

#[derive(Default)]
pub struct Coverage {
    seen: i64,
    gaps: i64,
    missing: i64,
}

impl Coverage {
    /// A packet that was not seen before, with how many gaps and missing numbers there now are more, or fewer.
    pub fn add(&mut self, gaps: i64, missing: i64) {
        let shift = u32::from(self.seen >= MEMORY);
        self.seen = (self.seen + 1) >> shift;
        self.gaps = (self.gaps + gaps).max(0) >> shift;
        self.missing = self.missing.saturating_add(missing).max(0) >> shift;
    }

    pub fn is_whole(&self) -> bool {
        2 * self.gaps < self.seen.max(1)
            && self.gaps <= 3 + self.seen / 10
            && self.missing <= 8 + self.seen / 4
    }
}
