//! What the links and switches of both networks have in common.

use hopscope_model::{Span, Timestamp};

pub const FULL_FRAME: u32 = 1500;
pub const CELL_BYTES: u32 = 80;
/// The buffer of a queue that may drop.
pub const BUFFER_CELLS: u32 = 4096;
pub const CABLE_DELAY: Span = Span(200);
/// From a frame's last bit coming in until it is offered to a queue.
pub const FORWARDING_DELAY: Span = Span(800);
const NANOS_PER_BYTE: u64 = 8;
const UTILIZATION_WINDOW: Span = Span::from_millis(100);

/// At a gigabit a second.
pub const fn time_on_wire(bytes: u32) -> Span {
    Span(bytes as u64 * NANOS_PER_BYTE)
}

/// Measures a port's utilisation.
pub struct Meter {
    window_start: Timestamp,
    busy_in_window: Span,
    utilization: u32,
}

impl Meter {
    pub fn new(start: Timestamp) -> Self {
        Self { window_start: start, busy_in_window: Span(0), utilization: 0 }
    }

    /// Adds a frame, and returns the percentage of the last whole window before it that was spent sending.
    pub fn add(&mut self, first_bit: Timestamp, busy: Span) -> u32 {
        let windows_passed = first_bit.since(self.window_start).0 / UTILIZATION_WINDOW.0;
        if windows_passed > 0 {
            let was_busy = if windows_passed == 1 { self.busy_in_window.0 } else { 0 };
            self.utilization = ((100 * was_busy + UTILIZATION_WINDOW.0 / 2) / UTILIZATION_WINDOW.0) as u32;
            self.window_start = self.window_start + UTILIZATION_WINDOW.times(windows_passed);
            self.busy_in_window = Span(0);
        }
        self.busy_in_window.0 += busy.0;
        self.utilization
    }
}
