//! What is due to happen, earliest first.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use hopscope_model::Timestamp;

pub struct EventQueue<T> {
    entries: BinaryHeap<Entry<T>>,
    added: u64,
}

struct Entry<T> {
    time: Timestamp,
    /// Settles ties in the order of adding.
    serial: u64,
    item: T,
}

impl<T> EventQueue<T> {
    pub fn new() -> Self {
        Self { entries: BinaryHeap::new(), added: 0 }
    }

    pub fn add(&mut self, time: Timestamp, item: T) {
        self.entries.push(Entry { time, serial: self.added, item });
        self.added += 1;
    }

    pub fn take_due(&mut self, until: Timestamp) -> Option<(Timestamp, T)> {
        self.entries.peek().filter(|entry| entry.time <= until)?;
        self.entries.pop().map(|entry| (entry.time, entry.item))
    }

    #[cfg(test)]
    pub fn items(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|entry| &entry.item)
    }
}

/// Reversed, because the heap yields its greatest.
impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.time, other.serial).cmp(&(self.time, self.serial))
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl<T> Eq for Entry<T> {}
