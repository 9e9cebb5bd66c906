//! Tells a collector behind a NIC which slots were written, so that it need not scan its stores.

use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::WrittenList;
use hopscope_wire::memory::{SizeClass, WRITTEN_LIST, WrittenSlots};

use crate::list::List;
use crate::queue_pair::QueuePair;

pub struct Written {
    pub list: List,
    entry: WrittenSlots,
    /// When the first slot of the entry was written.
    since: Timestamp,
}

impl Written {
    pub fn new(WrittenList { head, region }: WrittenList) -> Self {
        let list = List::new(region, WRITTEN_LIST.cell_len(), head, 1);
        Self { list, entry: WrittenSlots::default(), since: Timestamp(0) }
    }

    /// Call it after the slot's write, which the queue pair then delivers first.
    #[inline]
    pub fn name(
        &mut self,
        now: Timestamp,
        (class, slot): (SizeClass, usize),
        queue_pair: &mut QueuePair,
        output: &mut PacketBatch,
    ) {
        if self.entry.is_empty() {
            self.since = now;
        }
        if self.entry.push(class, slot) {
            self.flush(queue_pair, output);
        }
    }

    pub fn has_waited(&self, now: Timestamp, wait: Span) -> bool {
        now.distance_to(self.since) >= wait
    }

    #[inline(never)]
    pub fn flush(&mut self, queue_pair: &mut QueuePair, output: &mut PacketBatch) {
        if !self.entry.is_empty() {
            self.list.push(std::mem::take(&mut self.entry).body(), false, Timestamp::NEVER);
            self.list.flush(false, queue_pair, output);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.entry.is_empty()
    }
}
