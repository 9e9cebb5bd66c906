//! The collector's protocol core: memory, its responder and its drain, on one clock.

use std::io;
use std::net::SocketAddrV4;

use hopscope_events::detect::Rules;
use hopscope_events::ledger::{CollectorLedger, Ledger};
use hopscope_events::{Event, Timestamp};
use hopscope_wire::control::{self, Descriptor, Requester};
use hopscope_wire::memory::SizeClass;
use hopscope_wire::{PacketBatch, Train};

use crate::detector::Detector;
use crate::drain::Drain;
use crate::{CollectorConfig, FlowScan, KeyStore, QueuePairSettings, Responder};

const CLASSES: usize = SizeClass::ALL.len();
const RECEIVES_POSTED: u32 = 1024;

pub struct Collector {
    config: CollectorConfig,
    responder: Responder,
    drain: Drain,
    detector: Detector,
    /// The stores, then the lists.
    regions: [control::Region; 2 * CLASSES],
    random: fastrand::Rng,
    /// Written since the lists were last drained.
    unread_entries: usize,
    lists_drained: Timestamp,
    keys_drained: Timestamp,
    counts: CollectorLedger,
}

impl Collector {
    /// `seed` decides the remote keys and sequence numbers. `sink` gets the events, and may block.
    pub fn new(
        config: &CollectorConfig,
        rules: Rules,
        seed: u64,
        sink: impl FnMut(Vec<Event>) + Send + 'static,
    ) -> io::Result<Self> {
        let (drain, mut random) = (Drain::new(config)?, fastrand::Rng::with_seed(seed));
        let mut responder = Responder::new(config.roce_address);
        responder.post_receives(RECEIVES_POSTED);
        let regions = std::array::from_fn(|number| {
            let class = number % CLASSES;
            let region =
                if number < CLASSES { drain.stores[class].region() } else { &drain.lists[class].region };
            // The addresses are made up, so that the wire says nothing of this process's memory.
            let (address, rkey) = ((number as u64 + 1) << 40, random.u32(..) & !7 | number as u32);
            responder.register(region.clone(), address, rkey);
            control::Region {
                address,
                rkey,
                cells: (region.size() / SizeClass::ALL[class].cell_len()) as u32,
            }
        });
        Ok(Self {
            config: config.clone(),
            responder,
            drain,
            detector: Detector::new(rules, config.max_flows, Box::new(sink)),
            regions,
            random,
            unread_entries: 0,
            lists_drained: Timestamp(0),
            keys_drained: Timestamp(0),
            counts: CollectorLedger::default(),
        })
    }

    /// Opens a queue pair for a translator, in place of any other.
    pub fn connect(&mut self, now: Timestamp, requester: Requester) -> Descriptor {
        self.drain_lists(now);
        let (number, first_psn, mtu) =
            (self.random.u32(16..1 << 24), self.random.u32(..1 << 24), self.config.mtu);
        self.responder.connect(QueuePairSettings { number, requester, first_psn, mtu });
        Descriptor {
            address: self.config.roce_address,
            queue_pair: number,
            first_psn,
            mtu,
            stores: std::array::from_fn(|class| self.regions[class]),
            lists: std::array::from_fn(|class| self.regions[CLASSES + class]),
            list_heads: self.drain.lists.each_ref().map(|list| list.tail()),
        }
    }

    /// Takes RoCEv2 packets. Their acknowledgements are in [`Self::replies`].
    pub fn receive(&mut self, now: Timestamp, from: SocketAddrV4, packets: Train<'_>) {
        let notes_slots = !self.drain.scans_every_slot();
        self.responder.receive(from, packets, |region, offset, len| {
            let shift = SizeClass::ALL[region % CLASSES].cell_len().trailing_zeros();
            let cells = offset >> shift..((offset + len - 1) >> shift) + 1;
            match self.drain.changed.get_mut(region) {
                Some(changed) if notes_slots => cells.for_each(|slot| changed.insert(slot)),
                Some(_) => {}
                None => self.unread_entries += cells.count(),
            }
        });
        // Unlike a NIC, this responder can have the lists drained before they overflow.
        let was_woken = self.responder.post_receives(RECEIVES_POSTED) > 0;
        if was_woken || self.unread_entries >= self.config.list_entries / 2 {
            self.drain_lists(now);
        }
    }

    /// The translator that is connected.
    pub fn requester(&self) -> Option<Requester> {
        self.responder.requester()
    }

    /// See [`Responder::replies`].
    pub fn replies(&mut self) -> &mut PacketBatch {
        self.responder.replies()
    }

    /// Drains what is due.
    pub fn tick(&mut self, now: Timestamp) {
        if self.are_keys_due(now) {
            self.drain_all(now);
        } else if self.is_due(now) {
            self.drain_lists(now);
        }
    }

    /// Whether [`Self::tick`] would drain anything.
    pub fn is_due(&self, now: Timestamp) -> bool {
        now.0.abs_diff(self.lists_drained.0) >= self.config.drain_lists_every.0 || self.are_keys_due(now)
    }

    fn are_keys_due(&self, now: Timestamp) -> bool {
        // A slot must be read well before its flow can expire.
        let period = self.config.drain_keys_every.min(self.detector.rules().sweep_period());
        now.0.abs_diff(self.keys_drained.0) >= period.0
    }

    fn drain_lists(&mut self, now: Timestamp) {
        (self.lists_drained, self.unread_entries) = (now, 0);
        self.drain.drain_lists(now, &mut self.detector, &mut self.counts);
        self.detector.outlet.flush();
    }

    /// Drains the lists and the keys, whether or not they are due.
    pub fn drain_all(&mut self, now: Timestamp) {
        self.drain_lists(now);
        self.keys_drained = now;
        self.detector.outlet.sorts_by_time = true;
        self.drain.drain_keys(now, &mut self.detector, &mut self.counts);
        self.detector.outlet.flush();
        self.detector.outlet.sorts_by_time = false;
        self.detector.end_abandoned(now, &mut self.counts);
        self.detector.outlet.flush();
    }

    /// Takes one step of a search of the live flows, and returns whether there are more.
    pub fn scan_flows(&self, scan: &mut FlowScan) -> bool {
        self.detector.flows.scan(scan)
    }

    pub fn store(&self, class: SizeClass) -> &KeyStore {
        &self.drain.stores[class as usize]
    }

    pub fn ledger(&self) -> Ledger {
        let (responder, collector) =
            (Some(self.responder.ledger()), Some(self.detector.ledger(&self.counts)));
        Ledger { responder, collector, ..Ledger::default() }
    }
}
