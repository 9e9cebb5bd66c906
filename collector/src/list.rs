//! Reads a ring whose head only the translator knows.

use std::io;
use std::sync::Arc;

use hopscope_model::FlowKey;
use hopscope_model::ledger::CollectorLedger;
use hopscope_wire::memory::{self, CELL_HEADER_LEN, MAX_CELL_LEN, SizeClass};
use hopscope_wire::record::parse_flow_key;

use crate::Region;
use crate::region::Pages;

pub struct ListReader {
    pub region: Arc<Region>,
    class: SizeClass,
    entries: u32,
    /// The sequence number of the next entry to read.
    tail: u32,
    cell: [u8; MAX_CELL_LEN],
}

impl ListReader {
    pub fn new(class: SizeClass, entries: usize, pages: Pages) -> io::Result<Self> {
        let region = Arc::new(Region::with_pages(entries * class.cell_len(), pages)?);
        Ok(Self { region, class, entries: entries as u32, tail: 0, cell: [0; MAX_CELL_LEN] })
    }

    pub fn tail(&self) -> u32 {
        self.tail
    }

    /// Copies the next entry for [`Self::body`], if there is one.
    pub fn advance(&mut self, counts: &mut CollectorLedger) -> bool {
        let cell = &mut self.cell[..self.class.cell_len()];
        loop {
            self.region.read((self.tail & (self.entries - 1)) as usize * cell.len(), cell);
            let Some((sequence, _)) = memory::open(cell) else {
                counts.slots_torn += u64::from(cell.iter().any(|byte| *byte != 0));
                return false;
            };
            let ahead = sequence.wrapping_sub(self.tail);
            if ahead == 0 {
                self.tail = self.tail.wrapping_add(1);
                counts.entries_drained += 1;
                return true;
            }
            if !(self.entries..1 << 31).contains(&ahead) {
                return false;
            }
            // The writer has lapped the reader. The oldest entry that can be left is the one after this.
            let lost = ahead - self.entries + 1;
            counts.entries_overwritten += u64::from(lost);
            self.tail = self.tail.wrapping_add(lost);
        }
    }

    /// The flows of the entries that seem to come next. They are not checked, and so are only for prefetching.
    pub fn guess_next_flows<const N: usize>(&self) -> [Option<FlowKey>; N] {
        let (mut flows, mut front) = ([None; N], [0; SizeClass::Small.cell_len()]);
        for (ahead, flow) in (0..).zip(&mut flows) {
            let sequence = self.tail.wrapping_add(ahead);
            self.region.read((sequence & (self.entries - 1)) as usize * self.class.cell_len(), &mut front);
            let (header, body) = front.split_at(CELL_HEADER_LEN);
            if !header.ends_with(&sequence.to_be_bytes()) {
                break;
            }
            *flow = parse_flow_key(body);
        }
        flows
    }

    pub fn body(&self) -> &[u8] {
        &self.cell[CELL_HEADER_LEN..self.class.cell_len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_read_once_in_order_or_counted_as_overwritten() {
        let (mut random, mut counts) = (fastrand::Rng::with_seed(5), CollectorLedger::default());
        let mut list = ListReader::new(SizeClass::Small, 16, Pages::Ordinary).unwrap();
        // Near the wrap of the sequence numbers.
        list.tail = u32::MAX - 200;
        let (mut head, mut written, mut overwritten) = (list.tail, 0, 0);
        for _ in 0..500 {
            let burst = random.u32(..50);
            for _ in 0..burst {
                let mut cell = [0; 64];
                memory::seal(&mut cell, head, &head.to_be_bytes());
                list.region.write(head as usize % 16 * 64, &cell);
                head = head.wrapping_add(1);
            }
            for age in (1..=burst.min(16)).rev() {
                assert!(list.advance(&mut counts));
                assert_eq!(list.body()[..4], head.wrapping_sub(age).to_be_bytes());
            }
            assert!(!list.advance(&mut counts));
            written += u64::from(burst);
            overwritten += u64::from(burst.saturating_sub(16));
        }
        assert_eq!(
            (counts.entries_overwritten, counts.entries_drained),
            (overwritten, written - overwritten)
        );
    }

    #[test]
    fn a_half_written_entry_waits_until_it_is_whole() {
        let (mut list, mut counts) =
            (ListReader::new(SizeClass::Small, 16, Pages::Ordinary).unwrap(), CollectorLedger::default());
        let mut cell = [0; 64];
        memory::seal(&mut cell, 0, &[7; 56]);
        list.region.write(0, &cell[..32]);
        assert!(!list.advance(&mut counts));
        list.region.write(32, &cell[32..]);
        assert!(list.advance(&mut counts));
        assert_eq!((list.body(), counts.slots_torn), (&[7; 56][..], 1));
    }
}
