//! Queries of a declared list.

use std::io;
use std::sync::Arc;

use hopscope_wire::memory::{self, MAX_CELL_LEN};

use super::ListConfig;
use crate::Region;
use crate::region::Pages;

pub struct DeclaredList {
    pub config: ListConfig,
    pub(crate) region: Arc<Region>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Entries {
    /// With their sequence numbers, oldest first.
    pub items: Vec<(u32, Vec<u8>)>,
    /// Where the next read goes on.
    pub next: u32,
    /// Overwritten before this read came to them.
    pub missed: u32,
}

impl DeclaredList {
    pub(crate) fn new(config: &ListConfig, pages: Pages) -> io::Result<Self> {
        let region =
            Region::with_pages(config.entries as usize * memory::entry_cell_len(config.entry_bytes), pages)?;
        Ok(Self { config: config.clone(), region: Arc::new(region) })
    }

    /// What lies where this sequence number belongs, unless that is empty or half written.
    fn cell(&self, sequence: u32) -> Option<(u32, Vec<u8>)> {
        let cell = &mut [0; MAX_CELL_LEN][..memory::entry_cell_len(self.config.entry_bytes)];
        self.region.read((sequence % self.config.entries) as usize * cell.len(), cell);
        memory::open(cell).map(|(found, body)| (found, body[..self.config.entry_bytes.into()].to_vec()))
    }

    /// The sequence number of the next entry. The ring is a run of newer entries and then older ones, so a
    /// binary search finds it.
    pub fn head(&self) -> u32 {
        let Some((first, _)) = self.cell(0) else {
            return self.cell(u32::MAX).map_or(0, |(last, _)| last.wrapping_add(1));
        };
        let (mut newer, mut older) = (0, self.config.entries);
        while older - newer > 1 {
            let middle = newer.midpoint(older);
            let is_newer = self.cell(middle).is_some_and(|(found, _)| found.wrapping_sub(first) as i32 > 0);
            *(if is_newer { &mut newer } else { &mut older }) = middle;
        }
        first.wrapping_add(older)
    }

    /// Reads from a sequence number on, or from the oldest entry. `None` if that number is yet to come.
    pub fn read(&self, from: Option<u32>, limit: usize) -> Option<Entries> {
        let head = self.head();
        let is_full = self.cell(u32::MAX).is_some() || head >= self.config.entries;
        let kept = if is_full { self.config.entries } else { head };
        let behind = from.map_or(Some(kept), |from| u32::try_from(head.wrapping_sub(from) as i32).ok())?;
        let next = head.wrapping_sub(behind.min(kept));
        let mut entries = Entries { items: Vec::new(), next, missed: behind.saturating_sub(kept) };
        while entries.next != head && entries.items.len() < limit {
            match self.cell(entries.next).filter(|(found, _)| *found == entries.next) {
                Some(entry) => entries.items.push(entry),
                None => entries.missed += 1,
            }
            entries.next = entries.next.wrapping_add(1);
        }
        Some(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_each_entry_once_or_is_told_that_it_missed_it() {
        let list =
            DeclaredList::new(&ListConfig { entries: 16, ..ListConfig::default() }, Pages::Ordinary).unwrap();
        let (mut random, mut head, mut cursor) = (fastrand::Rng::with_seed(2), 0_u32, 0);
        for burst in [0, 3].into_iter().chain((0..300).map(|_| random.u32(..40))) {
            for _ in 0..burst {
                let mut cell = [0; 16];
                memory::seal(&mut cell, head, &head.to_be_bytes());
                list.region.write(head as usize % 16 * 16, &cell);
                head += 1;
            }
            let oldest = head.saturating_sub(16);
            let first = cursor.max(oldest);
            let items: Vec<_> =
                (first..head).take(10).map(|number| (number, number.to_be_bytes().into())).collect();
            let expected = Entries { next: first + items.len() as u32, missed: first - cursor, items };
            assert_eq!(list.read(Some(cursor), 10).as_ref(), Some(&expected));
            assert_eq!(list.read(None, 0).map(|entries| entries.next), Some(oldest));
            assert_eq!(list.read(Some(head + 1), 10), None);
            cursor = expected.next;
        }
    }
}
