//! The order of a queue's reports. They go by different sinks, and so can overtake each other.

use std::num::NonZeroU32;

use hopscope_model::{Span, Timestamp};

/// Reports that arrive further apart are taken in the order of arrival, so a clock that is reset is soon followed.
const HORIZON: Span = Span::from_secs(2);
/// Within the horizon, a 32-bit clock of nanoseconds cannot wrap so far as to seem this little behind.
const MOST_TICKS_BEHIND: u32 = 1 << 30;
/// Further back than this, it is the receiver's clock that has stepped.
const MOST_TIME_BEHIND: Span = Span::from_secs(1);

/// When a report saw a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observed {
    pub arrived: Timestamp,
    /// The low bits of the switch's own timestamp, in any unit.
    pub clock: Option<NonZeroU32>,
}

impl Observed {
    /// By the switch's clock where that tells the two apart, and otherwise by the times of arrival.
    pub fn is_before(self, other: Self) -> bool {
        match self.clock.zip(other.clock) {
            Some((own, others)) if own != others => {
                others.get().wrapping_sub(own.get()) < MOST_TICKS_BEHIND
                    && self.arrived.distance_to(other.arrived) < HORIZON
            }
            _ => self.arrived < other.arrived && other.arrived.since(self.arrived) < MOST_TIME_BEHIND,
        }
    }
}
