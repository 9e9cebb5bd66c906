//! Finds the slots that a NIC has written. The software translator names them in a list, and a slow scan makes
//! sure. Behind a translator that names none, every drain scans every slot.

use std::io;
use std::ops::Range;

use hopscope_model::ledger::CollectorLedger;
use hopscope_wire::memory::{WRITTEN_LIST, WrittenSlots};

use crate::KeyStore;
use crate::list::ListReader;
use crate::region::Pages;
use crate::slot_set::SlotSet;

/// Half a million slots between two drains. With more, a scan costs little beside reading them.
const WRITTEN_ENTRIES: usize = 1 << 13;
/// The slow scan takes this many drains.
const SCAN_STEPS: usize = 512;

pub struct Scan {
    pub written: ListReader,
    /// Each slot's check when it was last read.
    pub checks: [Vec<u32>; 3],
    /// Whether the list has named every write since the last drain.
    is_list_whole: bool,
    step: usize,
}

impl Scan {
    pub fn new(stores: &[KeyStore; 3], pages: Pages) -> io::Result<Self> {
        Ok(Self {
            written: ListReader::new(WRITTEN_LIST, WRITTEN_ENTRIES, pages)?,
            checks: stores.each_ref().map(|store| vec![0; store.slots()]),
            is_list_whole: false,
            step: 0,
        })
    }

    /// The last translator may have left writes unnamed, and the next may name none.
    pub fn change_translator(&mut self) {
        while self.written.advance(&mut CollectorLedger::default()) {}
        self.is_list_whole = false;
    }

    /// Adds the slots to read to `changed`, and returns how many it had to look at to find them.
    pub fn find(&mut self, stores: &[KeyStore; 3], changed: &mut [SlotSet; 3]) -> u64 {
        let mut counts = CollectorLedger::default();
        // The bound keeps a writer that never pauses from holding the drain here.
        while counts.entries_drained < WRITTEN_ENTRIES as u64 && self.written.advance(&mut counts) {
            WrittenSlots::named_in(self.written.body())
                .filter(|(class, slot)| *slot < stores[*class as usize].slots())
                .for_each(|(class, slot)| changed[class as usize].insert(slot));
        }
        let scans_all = !self.is_list_whole || counts.entries_overwritten > 0;
        self.is_list_whole |= counts.entries_drained > 0;
        self.step = (self.step + 1) % SCAN_STEPS;
        let share = |slots: usize| -> Range<usize> {
            if scans_all {
                0..slots
            } else {
                slots * self.step / SCAN_STEPS..slots * (self.step + 1) / SCAN_STEPS
            }
        };
        let mut scanned = 0;
        for ((store, checks), changed) in stores.iter().zip(&self.checks).zip(changed) {
            let slots = share(store.slots());
            scanned += slots.len() as u64;
            (slots.clone().zip(&checks[slots]))
                .filter(|(slot, known)| store.check_of(*slot) != **known)
                .for_each(|(slot, _)| changed.insert(slot));
        }
        scanned
    }
}

#[cfg(test)]
mod tests {
    use hopscope_wire::memory::{self, SizeClass};

    use super::*;

    const SLOTS: usize = 2 * SCAN_STEPS;

    struct Memory {
        stores: [KeyStore; 3],
        scan: Scan,
        head: u32,
    }

    impl Memory {
        fn new() -> Self {
            let stores = SizeClass::ALL.map(|class| KeyStore::new(class, SLOTS, Pages::Ordinary).unwrap());
            Self { scan: Scan::new(&stores, Pages::Ordinary).unwrap(), stores, head: 0 }
        }

        fn write(&self, slot: usize) {
            self.stores[0].region().write(slot * 64, &[7; 64]);
        }

        fn name(&mut self, slot: usize) {
            let (mut entry, mut cell) = (WrittenSlots::default(), [0; WRITTEN_LIST.cell_len()]);
            entry.push(SizeClass::Small, slot);
            memory::seal(&mut cell, self.head, entry.body());
            self.scan.written.region.write(self.head as usize % WRITTEN_ENTRIES * cell.len(), &cell);
            self.head += 1;
        }

        /// The slots found, which are then read, and whether it took a whole scan.
        fn drain(&mut self) -> (Vec<usize>, bool) {
            let (mut changed, mut found) = ([(); 3].map(|()| SlotSet::new(SLOTS)), Vec::new());
            let scanned = self.scan.find(&self.stores, &mut changed);
            changed[0].drain(|slot| found.push(slot));
            found.iter().for_each(|slot| self.scan.checks[0][*slot] = self.stores[0].check_of(*slot));
            (found, scanned == 3 * SLOTS as u64)
        }

        fn behind_a_translator_that_names_slots() -> Self {
            let mut memory = Self::new();
            memory.name(0);
            assert_eq!(memory.drain(), (vec![0], true));
            memory
        }
    }

    #[test]
    fn named_slots_are_found_at_once_and_others_by_the_slow_scan() {
        let mut memory = Memory::behind_a_translator_that_names_slots();
        [700, 900].into_iter().for_each(|slot| memory.write(slot));
        memory.name(700);
        memory.name(SLOTS);
        assert_eq!(memory.drain(), (vec![700], false));
        let later: Vec<_> = (0..2 * SCAN_STEPS).flat_map(|_| memory.drain().0).collect();
        assert_eq!(later, [900]);
    }

    #[test]
    fn a_list_that_overflows_brings_one_whole_scan() {
        let mut memory = Memory::behind_a_translator_that_names_slots();
        memory.write(700);
        memory.name(700);
        (0..WRITTEN_ENTRIES).for_each(|_| memory.name(5));
        assert_eq!(memory.drain(), (vec![5, 700], true));
        assert_eq!(memory.drain(), (vec![], false));
    }

    #[test]
    fn a_translator_that_names_no_slots_gets_whole_scans() {
        let mut memory = Memory::behind_a_translator_that_names_slots();
        memory.name(3);
        memory.scan.change_translator();
        for slot in [600, 800] {
            memory.write(slot);
            assert_eq!(memory.drain(), (vec![slot], true));
        }
    }
}
