//! Key-Write and Append into the memory of one collector.

use std::collections::BTreeMap;

use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::{DeclaredStore, Descriptor, Region};
use hopscope_wire::dta::{DtaError, Flags, Header, Primitive, Target};
use hopscope_wire::memory::{self, MAX_CELL_LEN, SizeClass, Wake};
use hopscope_wire::roce::Operation;

use crate::TranslatorConfig;
use crate::list::List;
use crate::queue_pair::QueuePair;
use crate::written::Written;

pub struct Connection {
    pub queue_pair: QueuePair,
    pub descriptor: Descriptor,
    pub lists: BTreeMap<Target, List>,
    pub written: Option<Written>,
    flush_after: Span,
}

impl Connection {
    pub fn new(config: &TranslatorConfig, descriptor: &Descriptor, can_lose: bool) -> Self {
        let list = |region, cell_len, head| {
            List::new(region, cell_len, head, config.append_batch.min(descriptor.mtu as usize / cell_len))
        };
        let own = SizeClass::ALL.map(|class| {
            let (region, head) = (descriptor.lists[class as usize], descriptor.list_heads[class as usize]);
            (Target::Class(class), list(region, class.cell_len(), head))
        });
        let declared = descriptor.declared_lists.iter().map(|declared| {
            let cell_len = memory::entry_cell_len(declared.entry_bytes);
            (Target::Declared(declared.id), list(declared.region, cell_len, declared.head))
        });
        Self {
            queue_pair: QueuePair::new(config, descriptor, can_lose),
            descriptor: descriptor.clone(),
            lists: own.into_iter().chain(declared).collect(),
            written: descriptor.written.map(Written::new),
            flush_after: config.flush_after,
        }
    }

    fn declared_store(&self, id: u8) -> Result<DeclaredStore, DtaError> {
        let store = self.descriptor.declared_stores.iter().find(|store| store.id == id);
        store.copied().ok_or(DtaError::UnknownTarget)
    }

    /// Whether the report suits what this collector declared.
    #[inline(always)]
    pub fn check(&self, header: &Header, body: &[u8]) -> Result<(), DtaError> {
        let Target::Declared(id) = header.target else { return Ok(()) };
        let room = match header.primitive {
            Primitive::KeyWrite { key_len, .. } => {
                let layout = self.declared_store(id)?.layout;
                if key_len != layout.key_bytes {
                    return Err(DtaError::BadKey);
                }
                layout.key_bytes + layout.value_bytes
            }
            Primitive::Append => {
                let list = self.descriptor.declared_lists.iter().find(|list| list.id == id);
                list.ok_or(DtaError::UnknownTarget)?.entry_bytes
            }
        };
        if body.len() > room.into() { Err(DtaError::Oversize) } else { Ok(()) }
    }

    /// The report has passed [`Self::check`].
    #[inline(always)]
    pub fn write(&mut self, now: Timestamp, header: &Header, body: &[u8], output: &mut PacketBatch) {
        let wake = header.flags.has(Flags::IMMEDIATE) && self.descriptor.receives != 0;
        if wake {
            // What the collector wakes to must not overtake earlier entries.
            self.flush_lists(output);
        }
        let Primitive::KeyWrite { copies, key_len, after } = header.primitive else {
            let Some(list) = self.lists.get_mut(&header.target) else { return };
            if list.push(body, header.flags.has(Flags::ESSENTIAL), now + self.flush_after) || wake {
                list.flush(wake, &mut self.queue_pair, output);
            }
            return;
        };
        let write = KeyWrite { now, copies: copies.into(), key: &body[..key_len.into()], after, body, wake };
        // With the length a constant, each copy of the cell is a few moves.
        match header.target {
            Target::Class(SizeClass::Small) => self.key_write::<64>(write, output),
            Target::Class(SizeClass::Medium) => self.key_write::<128>(write, output),
            Target::Class(SizeClass::Large) => self.key_write::<256>(write, output),
            Target::Declared(id) => self.declared_key_write(id, write, output),
        }
    }

    #[inline(always)]
    fn key_write<const CELL_LEN: usize>(&mut self, write: KeyWrite<'_>, output: &mut PacketBatch) {
        let (class, mut cell) = (SizeClass::fitting(CELL_LEN - memory::CELL_HEADER_LEN), [0; CELL_LEN]);
        memory::fill(&mut cell, write.after, write.body);
        // Hashing first gives the stores above time to land before the check reads them.
        let store = self.descriptor.stores[class as usize];
        let slots = memory::slots_of(write.key, write.copies, store.cells as usize);
        memory::close(&mut cell);
        for slot in slots.into_iter().take(write.copies) {
            self.write_slot(store, slot, &cell, output);
            if let Some(written) = &mut self.written {
                written.name(write.now, (class, slot), &mut self.queue_pair, output);
            }
        }
        if write.wake {
            self.wake(Wake::Slot(class, slots[0]), output);
        }
    }

    /// Nothing drains a declared store, so there is nobody to wake.
    #[inline(never)]
    fn declared_key_write(&mut self, id: u8, write: KeyWrite<'_>, output: &mut PacketBatch) {
        let Ok(DeclaredStore { layout, region, .. }) = self.declared_store(id) else { return };
        let cell = &mut [0; MAX_CELL_LEN][..layout.cell_len()];
        layout.seal(cell, write.body);
        for slot in
            memory::slots_of(write.key, write.copies, region.cells as usize).into_iter().take(write.copies)
        {
            self.write_slot(region, slot, cell, output);
        }
    }

    #[inline(always)]
    fn write_slot(&mut self, store: Region, slot: usize, data: &[u8], output: &mut PacketBatch) {
        let address = store.address.wrapping_add((slot * data.len()) as u64);
        self.queue_pair.write(
            Operation::Write { address, rkey: store.rkey, immediate: None, data },
            false,
            output,
        );
    }

    #[cold]
    fn wake(&mut self, wake: Wake, output: &mut PacketBatch) {
        let (Region { address, rkey, .. }, immediate) = (self.descriptor.stores[0], Some(wake.to_bits()));
        self.queue_pair.write(Operation::Write { address, rkey, immediate, data: &[] }, true, output);
    }

    pub fn flush(&mut self, output: &mut PacketBatch) {
        self.flush_lists(output);
        self.written.iter_mut().for_each(|written| written.flush(&mut self.queue_pair, output));
    }

    #[inline(never)]
    fn flush_lists(&mut self, output: &mut PacketBatch) {
        self.lists.values_mut().for_each(|list| list.flush(false, &mut self.queue_pair, output));
    }

    pub fn tick(&mut self, now: Timestamp, output: &mut PacketBatch) {
        for list in self.lists.values_mut().filter(|list| list.is_due(now, self.flush_after)) {
            list.flush(false, &mut self.queue_pair, output);
        }
        if let Some(written) = self.written.as_mut().filter(|it| it.has_waited(now, self.flush_after)) {
            written.flush(&mut self.queue_pair, output);
        }
        self.queue_pair.tick(now);
    }

    pub fn plain_appends_pending(&self) -> u64 {
        self.lists.values().map(List::plain_pending).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.queue_pair.unconfirmed() == 0
            && self.written.as_ref().is_none_or(Written::is_idle)
            && self.lists.values().all(|list| list.confirmed == list.head)
    }
}

struct KeyWrite<'a> {
    now: Timestamp,
    copies: usize,
    key: &'a [u8],
    after: u32,
    body: &'a [u8],
    wake: bool,
}
