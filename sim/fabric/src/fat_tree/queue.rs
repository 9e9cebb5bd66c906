//! An egress port: a first-in, first-out buffer in front of a gigabit link.

use std::collections::VecDeque;

use hopscope_model::Timestamp;

use crate::link::{BUFFER_CELLS, CELL_BYTES, Meter, time_on_wire};

pub struct Queue {
    /// When each frame's last bit leaves, which frees its cells.
    frames: VecDeque<(Timestamp, u32)>,
    cells: u32,
    meter: Meter,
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
        Self { frames: VecDeque::new(), cells: 0, meter: Meter::new(start) }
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
        let utilization = self.meter.add(first_bit, time_on_wire(bytes));
        Some(Admission { occupancy, first_bit, last_bit, utilization })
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
