//! Tells a congested queue that stands from one that fills and drains.

use hopscope_model::{Span, Timestamp};

/// Longer than a switch takes to drain a full queue, so whatever filled it has left.
const TURNOVER: Span = Span::from_millis(10);
/// A queue is still once it has reached no new high or low for this many packets, or for [`TURNOVER`].
const STILL_PACKETS: u64 = 32;
/// Beside this many times as many packets at a still queue, those that filled it do not matter.
const DWARFED: u64 = 20;
/// A queue that falls and rises this often and gets no deeper only jitters. The first needs [`TURNOVER`] too.
const SURGES: (u32, u32) = (16, 256);

/// What one packet met.
#[derive(Clone, Copy)]
pub struct Step {
    pub time: Timestamp,
    pub depth: u32,
    pub has_deepened: bool,
    /// The depth is well below that to which the queue last grew.
    pub has_fallen: bool,
    pub is_high: bool,
}

pub struct Stillness {
    began: Timestamp,
    first_depth: u32,
    /// The lowest depth since the queue last deepened.
    trough: u32,
    moved: Timestamp,
    /// Packets since then that are not yet in `still`.
    unmoved: u64,
    is_still: bool,
    still: u64,
    /// Those of `still` that met `congestion_high` or more.
    still_and_high: u64,
    /// Rises after a fall, since the peak last grew by more than jitter, to `marked_peak`.
    surges: u32,
    marked_peak: u32,
    has_fallen: bool,
}

impl Stillness {
    pub fn new(time: Timestamp, depth: u32) -> Self {
        Self {
            began: time,
            first_depth: depth,
            trough: depth,
            moved: time,
            unmoved: 0,
            is_still: false,
            still: 0,
            still_and_high: 0,
            surges: 0,
            marked_peak: depth,
            has_fallen: false,
        }
    }

    /// Returns whether the queue is on its first rise, and so has not begun to stand.
    pub fn note(&mut self, step: Step, jitter: u32) -> bool {
        let Step { time, depth, has_deepened, has_fallen, is_high } = step;
        if has_deepened || depth < self.trough {
            (self.trough, self.moved, self.unmoved, self.is_still) = (depth, time, 0, false);
        } else {
            self.unmoved += 1;
            self.is_still |= self.unmoved >= STILL_PACKETS || time.since(self.moved) >= TURNOVER;
            if self.is_still {
                self.still += self.unmoved;
                self.still_and_high += std::mem::take(&mut self.unmoved) * u64::from(is_high);
            }
        }
        self.has_fallen |= has_fallen;
        if !has_deepened {
            return false;
        }
        self.surges += u32::from(std::mem::take(&mut self.has_fallen));
        if depth > self.marked_peak.saturating_add(jitter) {
            (self.marked_peak, self.surges) = (depth, 0);
        }
        self.still == 0
            && self.surges == 0
            && depth >= self.marked_peak
            && self.marked_peak > self.first_depth
    }

    /// `growth` is the number of packets that filled the queue.
    pub fn shows_standing(&self, time: Timestamp, growth: u64) -> bool {
        let has_turned_over = time.since(self.began) >= TURNOVER;
        self.still > DWARFED * growth
            || self.surges >= SURGES.1
            || has_turned_over && (self.still_and_high > growth || self.surges >= SURGES.0)
    }
}
