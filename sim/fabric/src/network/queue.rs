//! An egress port: a first-in, first-out buffer in front of a gigabit link.

use std::collections::VecDeque;

use hopscope_model::{Span, Timestamp};

pub const FULL_FRAME: u32 = 1500;
pub const CELL_BYTES: u32 = 80;
const BUFFER_CELLS: u32 = 4096;
const NANOS_PER_BYTE: u64 = 8;
const UTILIZATION_WINDOW: Span = Span::from_millis(100);

pub const fn time_on_wire(bytes: u32) -> Span {
    Span(bytes as u64 * NANOS_PER_BYTE)
}

pub struct Queue {
    /// When each frame's last bit leaves, which frees its cells.
    frames: VecDeque<(Timestamp, u32)>,
    cells: u32,
    window_start: Timestamp,
    busy_in_window: Span,
    utilization: u32,
}

/// What became of a frame that found room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    /// Cells ahead of it, the frame being sent included.
    pub occupancy: u32,
    pub first_bit: Timestamp,
    pub last_bit: Timestamp,
    /// Percent of the last whole window before `first_bit`.
    pub utilization: u32,
}

impl Queue {
    pub fn new(start: Timestamp) -> Self {
        Self {
            frames: VecDeque::new(),
            cells: 0,
            window_start: start,
            busy_in_window: Span(0),
            utilization: 0,
        }
    }

    /// `None` is a tail drop. Nothing overtakes, so a frame's departure is known as it arrives.
    pub fn offer(&mut self, now: Timestamp, bytes: u32) -> Option<Admission> {
        while let Some((_, cells)) = self.frames.pop_front_if(|(last_bit, _)| *last_bit <= now) {
            self.cells -= cells;
        }
        let (occupancy, cells) = (self.cells, bytes.div_ceil(CELL_BYTES));
        if occupancy + cells > BUFFER_CELLS {
            return None;
        }
        let first_bit = self.frames.back().map_or(now, |(last_bit, _)| *last_bit);
        let last_bit = first_bit + time_on_wire(bytes);
        self.frames.push_back((last_bit, cells));
        self.cells += cells;
        self.meter(first_bit, time_on_wire(bytes));
        Some(Admission { occupancy, first_bit, last_bit, utilization: self.utilization })
    }

    fn meter(&mut self, first_bit: Timestamp, busy: Span) {
        let windows_passed = first_bit.since(self.window_start).0 / UTILIZATION_WINDOW.0;
        if windows_passed > 0 {
            let was_busy = if windows_passed == 1 { self.busy_in_window.0 } else { 0 };
            self.utilization = ((100 * was_busy + UTILIZATION_WINDOW.0 / 2) / UTILIZATION_WINDOW.0) as u32;
            self.window_start = self.window_start + UTILIZATION_WINDOW.times(windows_passed);
            self.busy_in_window = Span(0);
        }
        self.busy_in_window.0 += busy.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_waits_its_turn_until_the_buffer_is_full() {
        let mut queue = Queue::new(Timestamp(0));
        // A full frame is 19 cells and 12 us, and 215 of them fit in 4,096 cells.
        for ahead in 0..215 {
            let admitted = queue.offer(Timestamp(0), 1500).unwrap();
            assert_eq!((admitted.occupancy, admitted.first_bit.0), (19 * ahead, 12_000 * u64::from(ahead)));
        }
        assert_eq!(queue.offer(Timestamp(11_999), 1500), None);
        assert_eq!(queue.offer(Timestamp(12_000), 1500).unwrap().occupancy, 19 * 214);
        let after_draining = queue.offer(Timestamp(3_000_000), 1500).unwrap();
        assert_eq!((after_draining.occupancy, after_draining.first_bit.0), (0, 3_000_000));
    }

    #[test]
    fn utilization_is_the_share_of_the_last_window_spent_sending() {
        let mut queue = Queue::new(Timestamp(0));
        let mut offer = |micros: u64| queue.offer(Timestamp(1000 * micros), 1500).unwrap().utilization;
        assert!((0..100_000).step_by(48).all(|micros| offer(micros) == 0));
        assert!((100_020..200_000).step_by(24).all(|micros| offer(micros) == 25));
        assert!((200_020..300_000).step_by(24).all(|micros| offer(micros) == 50));
        assert_eq!(offer(400_000), 0);
    }
}
