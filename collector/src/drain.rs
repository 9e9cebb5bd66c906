//! Takes records out of the lists and stores, in an order that keeps each key's history straight.

use std::io;

use hashbrown::HashMap;
use hopscope_model::ledger::CollectorLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::dta::Origin;
use hopscope_wire::memory::{MAX_CELL_LEN, SizeClass};
use hopscope_wire::record::{Content, Record, parse_flow_key};

use crate::detector::{Detector, Refused, statistics};
use crate::list::ListReader;
use crate::scan::Scan;
use crate::slot_set::SlotSet;
use crate::{Bookmark, CollectorConfig, KeyStore, ResponderKind};

/// An Append that a slot has waited for this long is taken as lost.
const APPEND_TIMEOUT: Span = Span::from_secs(1);
/// The same where Appends are sent again, and counted from the last that came. A slot used too early would
/// make them all outdated.
const ESSENTIAL_APPEND_TIMEOUT: Span = Span::from_secs(60);
/// Each boot of a reporter is an origin. At this many, all are forgotten, which costs slots one wait.
const MAX_ORIGINS: usize = 16_384;
const SLOT_BATCH: usize = 32;
const ENTRY_BATCH: usize = 16;

pub struct Drain {
    pub lists: [ListReader; 3],
    pub stores: [KeyStore; 3],
    /// The slots to read in the next sweep.
    pub changed: [SlotSet; 3],
    /// Unless the built-in responder says which slots it wrote.
    pub scan: Option<Scan>,
    progress: AppendProgress,
    entries_per_drain: usize,
}

/// How far each origin's Appends of flows have been drained.
#[derive(Default)]
struct AppendProgress(HashMap<Origin, OriginProgress>);

#[derive(Default)]
struct OriginProgress {
    drained: Option<u32>,
    /// A stamp that a slot is waiting for, and since when.
    awaited: Option<(u32, Timestamp)>,
}

impl AppendProgress {
    fn of(&mut self, origin: Origin) -> &mut OriginProgress {
        if self.0.len() >= MAX_ORIGINS {
            self.0.clear();
        }
        self.0.entry(origin).or_default()
    }

    fn releases(&mut self, slot: &Record<'_>, after: u32, now: Timestamp, bookmark: &Bookmark) -> bool {
        let progress = self.of(slot.origin);
        // What an earlier run has drained will not come again.
        progress.drained =
            progress.drained.or_else(|| bookmark.stamp(slot.origin, SizeClass::Large as usize));
        progress.releases(after, now, if slot.is_ordered { ESSENTIAL_APPEND_TIMEOUT } else { APPEND_TIMEOUT })
    }

    /// `false` if the slot has to wait for the Append that it names.
    fn take_slot(
        &mut self,
        now: Timestamp,
        after: u32,
        body: &[u8],
        detector: &mut Detector,
        counts: &mut CollectorLedger,
    ) -> bool {
        match Record::parse(body, &mut Default::default()) {
            Some(record) if after != 0 && !self.releases(&record, after, now, &detector.emitter.bookmark) => {
                return false;
            }
            // Its flow has expired by now, and an Append said so. It must not come back to life.
            Some(record) if after != 0 && now.since(record.time) >= detector.rules().expiry => {
                counts.records_superseded += 1
            }
            Some(record) => detector.apply(now, record, counts),
            None => detector.refuse(Refused::NotARecord),
        }
        counts.slots_drained += 1;
        true
    }
}

impl OriginProgress {
    fn has_passed(&self, stamp: u32) -> bool {
        self.drained.is_some_and(|drained| drained.wrapping_sub(stamp) as i32 >= 0)
    }

    /// Whether a slot may be used that was written after the Append with this stamp.
    fn releases(&mut self, after: u32, now: Timestamp, timeout: Span) -> bool {
        match self.awaited {
            _ if self.has_passed(after) => {}
            Some((stamp, since)) if !self.has_passed(stamp) => {
                if now.distance_to(since) >= timeout {
                    self.drained = Some(stamp);
                } else if now == since && after.wrapping_sub(stamp) as i32 > 0 {
                    self.awaited = Some((after, now));
                }
            }
            _ => self.awaited = Some((after, now)),
        }
        self.has_passed(after)
    }
}

impl Drain {
    pub fn new(config: &CollectorConfig) -> io::Result<Self> {
        let slots = |class: SizeClass| (config.store_mib << 20) / class.cell_len();
        let list = |class| ListReader::new(class, config.list_entries, config.pages());
        let store = |class| KeyStore::new(class, slots(class), config.pages());
        let [small, medium, large] = SizeClass::ALL;
        let stores = [store(small)?, store(medium)?, store(large)?];
        let is_behind_nic = config.full_scan || config.responder == ResponderKind::Verbs;
        Ok(Self {
            scan: is_behind_nic.then(|| Scan::new(&stores, config.pages())).transpose()?,
            lists: [list(small)?, list(medium)?, list(large)?],
            stores,
            changed: SizeClass::ALL.map(|class| SlotSet::new(slots(class))),
            progress: AppendProgress::default(),
            entries_per_drain: SizeClass::ALL.len() * config.list_entries,
        })
    }

    /// Reads the lists together, always taking the oldest of their next entries.
    pub fn drain_lists(&mut self, now: Timestamp, detector: &mut Detector, counts: &mut CollectorLedger) {
        if detector.statistics.note_stored() {
            detector.begin_entry(statistics::LIST, self.lists[statistics::LIST].tail());
            detector.emitter.end_entry();
        }
        let next_time = |list: &mut ListReader, counts: &mut CollectorLedger| {
            list.advance(counts).then(|| Record::time_of(list.body()).unwrap_or_default())
        };
        let mut times = self.lists.each_mut().map(|list| next_time(list, counts));
        let mut hops = Default::default();
        // The bound keeps a writer that never pauses from holding the drain here.
        let mut allowance = self.entries_per_drain;
        while let Some((_, oldest)) = (0..times.len()).filter_map(|list| Some((times[list]?, list))).min() {
            let list = &mut self.lists[oldest];
            if list.tail().is_multiple_of(ENTRY_BATCH as u32) {
                // With many flows, each lookup would otherwise wait for memory twice.
                detector.flows.prefetch::<ENTRY_BATCH>(list.guess_next_flows());
            }
            let record = Record::parse(list.body(), &mut hops);
            let is_repeat = record.as_ref().is_some_and(|it| detector.is_repeat(oldest, list.tail(), it));
            detector.begin_entry(oldest, list.tail());
            match record {
                Some(_) if is_repeat => counts.records_superseded += 1,
                Some(record) => {
                    if matches!(
                        record.content,
                        Content::Path { .. } | Content::Expired { .. } | Content::Spread { .. }
                    ) {
                        let progress = self.progress.of(record.origin);
                        progress.drained = Some(record.stamp);
                        progress.awaited.take_if(|_| record.is_ordered);
                    }
                    detector.apply(now, record, counts);
                }
                None => detector.refuse(Refused::NotARecord),
            }
            detector.emitter.end_entry();
            allowance = allowance.saturating_sub(1);
            times[oldest] = if allowance > 0 { next_time(list, counts) } else { None };
        }
    }

    /// Reads one slot ahead of the sweep, which comes by later all the same. The lists must have been drained.
    pub fn drain_slot(
        &mut self,
        now: Timestamp,
        class: SizeClass,
        slot: usize,
        detector: &mut Detector,
        counts: &mut CollectorLedger,
    ) {
        let (store, mut cell) = (&self.stores[class as usize], [0; MAX_CELL_LEN]);
        if slot < store.slots()
            && let Some((after, body)) = store.read(slot, &mut cell)
        {
            self.progress.take_slot(now, after, body, detector, counts);
        }
    }

    /// Reads the slots that have changed. The lists must have been drained just before.
    pub fn drain_keys(&mut self, now: Timestamp, detector: &mut Detector, counts: &mut CollectorLedger) {
        let (mut slots, mut cells) = (Vec::new(), [[0; MAX_CELL_LEN]; SLOT_BATCH]);
        if let Some(scan) = &mut self.scan {
            counts.slots_scanned += scan.find(&self.stores, &mut self.changed);
        }
        for (class, (store, changed)) in self.stores.iter().zip(&mut self.changed).enumerate() {
            let mut checks = self.scan.as_mut().map(|scan| &mut scan.checks[class]);
            slots.clear();
            changed.drain(|slot| slots.push(slot as u32));

            // Slots are fetched a batch ahead, and a batch's flows together, so that the cache misses overlap.
            let mut ahead = slots.iter().skip(SLOT_BATCH);
            for batch in slots.chunks(SLOT_BATCH) {
                let mut contents = [None; SLOT_BATCH];
                for ((slot, cell), content) in batch.iter().zip(&mut cells).zip(&mut contents) {
                    // Before the copy, so that a write in between shows as a change.
                    let slot = *slot as usize;
                    checks.iter_mut().for_each(|checks| checks[slot] = store.check_of(slot));
                    *content = store.read(slot, cell);
                }
                detector.flows.prefetch::<SLOT_BATCH>(contents.map(|content| parse_flow_key(content?.1)));

                for (slot, content) in batch.iter().map(|slot| *slot as usize).zip(contents) {
                    ahead.next().inspect(|slot| store.prefetch(**slot as usize));
                    match content {
                        Some((after, body))
                            if self.progress.take_slot(now, after, body, detector, counts) => {}
                        Some(_) => changed.insert(slot),
                        None => {
                            counts.slots_torn += 1;
                            // The rest of the write may not change the check, which the scan goes by.
                            checks.iter_mut().for_each(|checks| checks[slot] = !checks[slot]);
                        }
                    }
                }
            }
        }
    }
}
