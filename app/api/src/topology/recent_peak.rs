//! The highest value of the recent past. A microburst is over long before anyone polls.

use hopscope_model::Timestamp;

const STEPS: u64 = 10;
pub const WINDOW_SECONDS: u64 = STEPS;

/// For the map.
pub type ScreenPeak = RecentPeak<1>;
/// Covers 63 to 70 seconds, and so any scrape interval up to a minute.
pub type ScrapePeak = RecentPeak<7>;

#[derive(Clone, Default)]
pub struct RecentPeak<const STEP_SECONDS: u64> {
    /// A step since the epoch, and the peak within it.
    steps: [(u64, u64); STEPS as usize],
}

impl<const STEP_SECONDS: u64> RecentPeak<STEP_SECONDS> {
    fn step_of(time: Timestamp) -> u64 {
        time.0 / 1_000_000_000 / STEP_SECONDS
    }

    pub fn note(&mut self, now: Timestamp, value: u64) {
        let step = Self::step_of(now);
        let slot = &mut self.steps[(step % STEPS) as usize];
        *slot = (step, if slot.0 == step { slot.1.max(value) } else { value });
    }

    pub fn get(&self, now: Timestamp) -> Option<u64> {
        let recent = self.steps.iter().filter(|(step, _)| Self::step_of(now).abs_diff(*step) < STEPS);
        recent.map(|(_, peak)| *peak).max()
    }
}
