//! Key-Write and Append into the memory of one collector.

use std::collections::VecDeque;
use std::net::SocketAddrV4;

use hopscope_events::ledger::TranslatorLedger;
use hopscope_events::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::{Descriptor, Region};
use hopscope_wire::memory::{self, SizeClass};
use hopscope_wire::roce::Psn;

use crate::TranslatorConfig;
use crate::queue_pair::QueuePair;

struct List {
    region: Region,
    /// The sequence number of the first entry in `batch`.
    head: u32,
    /// Sealed cells.
    batch: Vec<u8>,
    batch_limit: usize,
    flush_at: Timestamp,
}

struct BatchInFlight {
    psn: Psn,
    class: SizeClass,
    entries: u32,
}

pub struct Connection {
    pub queue_pair: QueuePair,
    stores: [Region; 3],
    lists: [List; 3],
    in_flight: VecDeque<BatchInFlight>,
    flush_after: Span,
}

fn cell_address(region: &Region, class: SizeClass, index: usize) -> u64 {
    region.address.wrapping_add((index * class.cell_len()) as u64)
}

impl Connection {
    pub fn new(config: &TranslatorConfig, descriptor: &Descriptor) -> Self {
        let list = |class: SizeClass| List {
            region: descriptor.lists[class as usize],
            head: descriptor.list_heads[class as usize],
            batch: Vec::new(),
            batch_limit: config.append_batch.min(descriptor.mtu as usize / class.cell_len()),
            flush_at: Timestamp::NEVER,
        };
        Self {
            queue_pair: QueuePair::new(config.roce_address, descriptor),
            stores: descriptor.stores,
            lists: SizeClass::ALL.map(list),
            in_flight: VecDeque::new(),
            flush_after: config.flush_after,
        }
    }

    #[inline(always)]
    pub fn key_write<const CELL_LEN: usize>(
        &mut self,
        copies: u8,
        key: &[u8],
        after: u32,
        body: &[u8],
        output: &mut PacketBatch,
    ) {
        let (class, mut cell) = (SizeClass::fitting(CELL_LEN - memory::CELL_HEADER_LEN), [0; CELL_LEN]);
        memory::fill(&mut cell, after, body);
        // Hashing first gives the stores above time to land before the check reads them.
        let store = &self.stores[class as usize];
        let slots = memory::slots_of(key, copies.into(), store.cells as usize);
        memory::close(&mut cell);
        for slot in slots.into_iter().take(copies.into()) {
            self.queue_pair.write(cell_address(store, class, slot), store.rkey, &cell, false, output);
        }
    }

    pub fn append(&mut self, now: Timestamp, class: SizeClass, body: &[u8], output: &mut PacketBatch) {
        let list = &mut self.lists[class as usize];
        let (start, entries) = (list.batch.len(), list.batch.len() / class.cell_len() + 1);
        let sequence = list.head.wrapping_add(entries as u32 - 1);
        list.batch.resize(start + class.cell_len(), 0);
        memory::seal(&mut list.batch[start..], sequence, body);
        list.flush_at = list.flush_at.min(now + self.flush_after);
        // One write cannot wrap around the ring.
        if entries == list.batch_limit || sequence.wrapping_add(1) & (list.region.cells - 1) == 0 {
            self.flush(class, output);
        }
    }

    fn flush(&mut self, class: SizeClass, output: &mut PacketBatch) {
        let list = &mut self.lists[class as usize];
        let address = cell_address(&list.region, class, (list.head & (list.region.cells - 1)) as usize);
        let psn = self.queue_pair.write(address, list.region.rkey, &list.batch, true, output);
        let entries = (list.batch.len() / class.cell_len()) as u32;
        self.in_flight.push_back(BatchInFlight { psn, class, entries });
        list.head = list.head.wrapping_add(entries);
        list.batch.clear();
        list.flush_at = Timestamp::NEVER;
    }

    pub fn flush_due(&mut self, now: Timestamp, output: &mut PacketBatch) {
        for class in SizeClass::ALL {
            let list = &self.lists[class as usize];
            // A deadline further off than one wait means that the clock stepped back.
            if !list.batch.is_empty() && (list.flush_at <= now || list.flush_at > now + self.flush_after) {
                self.flush(class, output);
            }
        }
    }

    pub fn tick(&mut self, now: Timestamp, output: &mut PacketBatch) {
        self.flush_due(now, output);
        if self.queue_pair.tick(now) {
            self.queue_pair.write(self.stores[0].address, self.stores[0].rkey, &[], true, output);
        }
    }

    pub fn appends_pending(&self) -> u64 {
        let batched =
            SizeClass::ALL.map(|class| (self.lists[class as usize].batch.len() / class.cell_len()) as u64);
        batched.into_iter().chain(self.in_flight.iter().map(|batch| batch.entries.into())).sum()
    }

    pub fn take_reply(
        &mut self,
        now: Timestamp,
        from: SocketAddrV4,
        payload: &[u8],
        counts: &mut TranslatorLedger,
        output: &mut PacketBatch,
    ) {
        let Some(confirmation) = self.queue_pair.take_reply(from, payload) else { return };
        while let Some(landed) =
            self.in_flight.pop_front_if(|batch| batch.psn.distance_from(confirmation.landed_before) < 0)
        {
            counts.appends_written += u64::from(landed.entries);
        }
        if confirmation.lost == 0 {
            return;
        }
        counts.rdma_lost += u64::from(confirmation.lost);
        counts.resynchronisations += 1;

        // The reader would wait at a hole in a ring, so later entries take the places of the lost ones.
        for BatchInFlight { class, entries, .. } in self.in_flight.drain(..) {
            let list = &mut self.lists[class as usize];
            list.head = list.head.wrapping_sub(entries);
            counts.appends_lost += u64::from(entries);
        }
        for class in SizeClass::ALL {
            for cell in std::mem::take(&mut self.lists[class as usize].batch).chunks(class.cell_len()) {
                self.append(now, class, &cell[memory::CELL_HEADER_LEN..], output);
            }
        }
    }
}
