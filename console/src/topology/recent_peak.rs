//! The highest value of the last few seconds. A microburst is over long before anyone polls.

use hopscope_events::Timestamp;

pub const WINDOW_SECONDS: u64 = 10;

#[derive(Clone, Default)]
pub struct RecentPeak {
    /// A second since the epoch, and the peak within it.
    seconds: [(u64, u64); WINDOW_SECONDS as usize],
}

fn second_of(time: Timestamp) -> u64 {
    time.0 / 1_000_000_000
}

impl RecentPeak {
    pub fn note(&mut self, now: Timestamp, value: u64) {
        let second = second_of(now);
        let slot = &mut self.seconds[(second % WINDOW_SECONDS) as usize];
        *slot = (second, if slot.0 == second { slot.1.max(value) } else { value });
    }

    pub fn get(&self, now: Timestamp) -> Option<u64> {
        let recent =
            self.seconds.iter().filter(|(second, _)| second_of(now).abs_diff(*second) < WINDOW_SECONDS);
        recent.map(|(_, peak)| *peak).max()
    }
}
