//! Periodic work inside a polling loop.

use std::time::{Duration, Instant};

/// The longest that a role sleeps while nothing arrives.
pub const IDLE_WAIT: Duration = Duration::from_millis(5);

/// Due once in each period.
pub struct Interval {
    period: Duration,
    next: Instant,
}

impl Interval {
    pub fn new(period: Duration) -> Self {
        Self { period, next: Instant::now() }
    }

    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next;
        if is_due {
            self.next = now + self.period;
        }
        is_due
    }
}
