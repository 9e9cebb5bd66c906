//! Essential reports, kept until they are safe and written again to a collector that has lost them.
//!
//! An entry of hopscope's own lists is safe once its events are in the journal. Anything else lives only
//! in the collector's memory, and is safe once it has landed.

use std::collections::{BTreeMap, VecDeque};

use hopscope_model::Timestamp;
use hopscope_model::ledger::TranslatorLedger;
use hopscope_wire::PacketBatch;
use hopscope_wire::control::Descriptor;
use hopscope_wire::dta::{Header, MAX_REPORT_LEN, Primitive, Serial, Target};

use crate::connection::Connection;

struct Kept {
    header: Header,
    serial: Option<Serial>,
    /// Once written: an entry's sequence number, or the count of writes that covers a Key-Write.
    place: u32,
    body_len: u8,
    body: [u8; MAX_REPORT_LEN],
}

/// Reports that are written, and become safe, in order.
#[derive(Default)]
struct Line {
    reports: VecDeque<Kept>,
    written: usize,
}

pub struct Essentials {
    /// One for each list, and one under `None` for all Key-Writes.
    lines: BTreeMap<Option<Target>, Line>,
    count: usize,
    limit: usize,
    /// The memory that they were written to.
    memory: Option<u64>,
    /// By the collector's last word.
    stored: [u32; 3],
    /// Reports that their reporters may now forget. The caller takes them.
    pub settled: Vec<Serial>,
}

fn is_before(place: u32, limit: u32) -> bool {
    limit.wrapping_sub(place) as i32 > 0
}

impl Essentials {
    pub fn new(limit: usize) -> Self {
        Self { lines: BTreeMap::new(), count: 0, limit, memory: None, stored: [0; 3], settled: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn appends(&self) -> u64 {
        self.lines.iter().filter(|(list, _)| list.is_some()).map(|(_, line)| line.reports.len() as u64).sum()
    }

    pub fn has_room(&self) -> bool {
        self.count < self.limit
    }

    pub fn keep(&mut self, header: Header, serial: Option<Serial>, body: &[u8]) {
        let mut kept = Kept { header, serial, place: 0, body_len: body.len() as u8, body: [0; _] };
        kept.body[..body.len()].copy_from_slice(body);
        let list = (header.primitive == Primitive::Append).then_some(header.target);
        self.lines.entry(list).or_default().reports.push_back(kept);
        self.count += 1;
    }

    pub fn hear_stored(&mut self, stored: [u32; 3]) {
        self.stored = stored;
    }

    /// Works out, for a new connection, what has to be written again.
    pub fn start_over(&mut self, connection: &Connection, counts: &mut TranslatorLedger) {
        let Descriptor { memory, earlier, .. } = connection.descriptor;
        let is_same_memory = Some(memory) == self.memory;
        let journalled = earlier.filter(|earlier| !is_same_memory && Some(earlier.memory) == self.memory);
        for (list, line) in &mut self.lines {
            if let (Some(Target::Class(class)), Some(journalled)) = (list, journalled) {
                self.count -= line.settle(journalled.tails[*class as usize], &mut self.settled, counts);
            }
            let head = list
                .and_then(|list| connection.lists.get(&list))
                .filter(|_| is_same_memory)
                .map(|list| list.head);
            let written = line.reports.iter().take(line.written);
            let landed =
                written.take_while(|kept| head.is_some_and(|head| is_before(kept.place, head))).count();
            counts.essential_rewritten += (line.written - landed) as u64;
            line.written = landed;

            // The collector may have come back with other declarations.
            line.reports.retain(|kept| {
                let suits = connection.check(&kept.header, &kept.body[..kept.body_len.into()]).is_ok();
                if !suits {
                    self.count -= 1;
                    self.settled.extend(kept.serial);
                    kept.count_lost(counts);
                }
                suits
            });
        }
        if !is_same_memory {
            self.stored = connection.descriptor.list_heads;
        }
        self.memory = Some(memory);
    }

    /// Forgets what is safe, and writes what waits.
    pub fn advance(
        &mut self,
        now: Timestamp,
        connection: &mut Connection,
        counts: &mut TranslatorLedger,
        output: &mut PacketBatch,
    ) {
        for (target, line) in self.lines.iter_mut().filter(|(_, line)| !line.reports.is_empty()) {
            let list = target.and_then(|target| connection.lists.get(&target));
            let (safe, room) = match (target, list) {
                // A NIC would overwrite entries that have yet to be drained.
                (Some(Target::Class(class)), Some(list)) => {
                    let safe = self.stored[*class as usize];
                    (safe, list.cells().saturating_sub(list.head.wrapping_sub(safe)) as usize)
                }
                (_, Some(list)) => (list.confirmed, usize::MAX),
                _ => (connection.queue_pair.confirmed as u32, usize::MAX),
            };
            let mut head = list.map(|list| list.head);
            self.count -= line.settle(safe, &mut self.settled, counts);
            for kept in line.reports.range_mut(line.written..).take(room) {
                connection.write(now, &kept.header, &kept.body[..kept.body_len.into()], output);
                kept.place = head.unwrap_or((connection.queue_pair.produced as u32).wrapping_sub(1));
                head = head.map(|head| head.wrapping_add(1));
                line.written += 1;
            }
        }
    }

    /// For a translator that stops.
    pub fn abandon(&mut self, counts: &mut TranslatorLedger) {
        let lines = std::mem::take(&mut self.lines).into_values();
        lines.flat_map(|line| line.reports).for_each(|kept| kept.count_lost(counts));
        self.count = 0;
    }
}

impl Kept {
    fn count_lost(&self, counts: &mut TranslatorLedger) {
        counts.essential_abandoned += 1;
        counts.appends_lost += u64::from(self.header.primitive == Primitive::Append);
    }
}

impl Line {
    /// Forgets the written reports before `limit`, and returns how many they were.
    fn settle(&mut self, limit: u32, settled: &mut Vec<Serial>, counts: &mut TranslatorLedger) -> usize {
        let count =
            self.reports.iter().take(self.written).take_while(|kept| is_before(kept.place, limit)).count();
        for kept in self.reports.range(..count) {
            settled.extend(kept.serial);
            counts.appends_written += u64::from(kept.header.primitive == Primitive::Append);
        }
        self.reports.drain(..count);
        self.written -= count;
        count
    }
}
