//! The writing end of one ring: its head, and the batch that is being gathered.

use std::collections::VecDeque;

use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::Region;
use hopscope_wire::memory::{self, Wake};
use hopscope_wire::roce::Operation;

use crate::queue_pair::QueuePair;

struct Unconfirmed {
    /// It has landed when this many writes are confirmed.
    writes: u64,
    entries: u32,
    plain_entries: u64,
}

pub struct List {
    region: Region,
    cell_len: usize,
    /// The sequence number of the next entry.
    pub head: u32,
    /// Every entry before this one has landed.
    pub confirmed: u32,
    /// Sealed cells, which end at the head.
    batch: Vec<u8>,
    batch_limit: usize,
    flush_at: Timestamp,
    /// Plain entries are those that are not essential, which nothing else keeps track of.
    plain_in_batch: u64,
    unconfirmed: VecDeque<Unconfirmed>,
}

impl List {
    pub fn new(region: Region, cell_len: usize, head: u32, batch_limit: usize) -> Self {
        let (batch, unconfirmed, flush_at) = (Vec::new(), VecDeque::new(), Timestamp::NEVER);
        Self {
            region,
            cell_len,
            head,
            confirmed: head,
            batch,
            batch_limit,
            flush_at,
            plain_in_batch: 0,
            unconfirmed,
        }
    }

    pub fn cells(&self) -> u32 {
        self.region.cells
    }

    /// Returns whether the batch must now be flushed.
    pub fn push(&mut self, body: &[u8], is_essential: bool, flush_by: Timestamp) -> bool {
        let start = self.batch.len();
        self.batch.resize(start + self.cell_len, 0);
        memory::seal(&mut self.batch[start..], self.head, body);
        self.head = self.head.wrapping_add(1);
        self.plain_in_batch += u64::from(!is_essential);
        self.flush_at = self.flush_at.min(flush_by);
        // One write cannot wrap around the ring.
        self.batch.len() == self.batch_limit * self.cell_len || self.head & (self.region.cells - 1) == 0
    }

    pub fn is_due(&self, now: Timestamp, flush_after: Span) -> bool {
        // A deadline further off than one wait means that the clock stepped back.
        self.flush_at <= now || self.flush_at > now + flush_after
    }

    pub fn flush(&mut self, wake: bool, queue_pair: &mut QueuePair, output: &mut PacketBatch) {
        if self.batch.is_empty() {
            return;
        }
        let entries = (self.batch.len() / self.cell_len) as u32;
        let first = self.head.wrapping_sub(entries) & (self.region.cells - 1);
        let address = self.region.address.wrapping_add(u64::from(first) * self.cell_len as u64);
        let immediate = wake.then(|| Wake::Lists.to_bits());
        queue_pair.write(
            Operation::Write { address, rkey: self.region.rkey, immediate, data: &self.batch },
            true,
            output,
        );
        let plain_entries = std::mem::take(&mut self.plain_in_batch);
        self.unconfirmed.push_back(Unconfirmed { writes: queue_pair.produced, entries, plain_entries });
        self.batch.clear();
        self.flush_at = Timestamp::NEVER;
    }

    /// Returns how many more plain entries have landed.
    pub fn confirm(&mut self, writes: u64) -> u64 {
        let mut plain_entries = 0;
        while let Some(landed) = self.unconfirmed.pop_front_if(|batch| batch.writes <= writes) {
            self.confirmed = self.confirmed.wrapping_add(landed.entries);
            plain_entries += landed.plain_entries;
        }
        plain_entries
    }

    pub fn plain_pending(&self) -> u64 {
        self.plain_in_batch + self.unconfirmed.iter().map(|batch| batch.plain_entries).sum::<u64>()
    }
}
