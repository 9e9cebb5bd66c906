//! The packets that wait for the window or for their acknowledgement, oldest first.

use std::collections::VecDeque;
use std::ops::Range;

#[derive(Default)]
pub struct SendQueue {
    bytes: Vec<u8>,
    /// How many bytes have been cut off the front of `bytes`.
    cut: usize,
    /// Counted from the first byte ever pushed.
    packets: VecDeque<Range<usize>>,
}

impl SendQueue {
    #[inline]
    pub fn push(&mut self, len: usize) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.resize(start + len, 0);
        self.packets.push_back(self.cut + start..self.cut + start + len);
        &mut self.bytes[start..]
    }

    pub fn get(&self, place: usize) -> &[u8] {
        let range = &self.packets[place];
        &self.bytes[range.start - self.cut..range.end - self.cut]
    }

    pub fn forget(&mut self, count: usize) {
        self.packets.drain(..count);
        let unused = self.packets.front().map_or(self.bytes.len(), |first| first.start - self.cut);
        // Waiting for half bounds the moves to one for each byte.
        if unused >= self.bytes.len() / 2 {
            self.bytes.drain(..unused);
            self.cut += unused;
        }
    }
}
