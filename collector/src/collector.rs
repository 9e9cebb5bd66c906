//! The collector's core: memory, its responder and its drain, on one clock.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use hopscope_detect::Rules;
use hopscope_model::ledger::{CollectorLedger, Ledger};
use hopscope_model::{ClockStep, Event, OngoingCongestion, Timestamp};
use hopscope_wire::control::{self, Descriptor, ListPositions, Requester};
use hopscope_wire::memory::{self, SizeClass, Wake};
use hopscope_wire::{PacketBatch, Train};

use crate::detector::statistics::StatisticsSink;
use crate::detector::{Detector, PacketSink};
use crate::drain::Drain;
use crate::random::Random;
use crate::responder::Responder;
use crate::scan::Scan;
use crate::{Bookmark, CollectorConfig, Declared, FlowScan, KeyStore, Region, Traffic};

const CLASSES: usize = SizeClass::ALL.len();

#[derive(Debug, thiserror::Error)]
pub enum CollectorError {
    #[error(
        "cannot map the memory that collector.store_mib, list_entries, counter_slots, stores and lists ask for: {0}"
    )]
    Memory(#[from] io::Error),
    #[error("collector.responder is verbs, but {0}")]
    Rdma(String),
    #[error("the kernel gives no random numbers: {0}")]
    Random(getrandom::Error),
}

pub struct Collector {
    config: CollectorConfig,
    responder: Responder,
    drain: Drain,
    detector: Detector,
    declared: Arc<Declared>,
    traffic: Arc<Traffic>,
    /// The stores, the lists, the declared stores, the declared lists, those of `traffic`, and the list of written slots.
    regions: Vec<control::Region>,
    requester: Option<Requester>,
    /// From the bookmark of the last run.
    earlier: Option<ListPositions>,
    random: Random,
    /// Written since the lists were last drained.
    unread_entries: usize,
    wakes: Vec<u32>,
    no_replies: PacketBatch,
    lists_drained: Timestamp,
    keys_drained: Timestamp,
    counts: CollectorLedger,
}

impl Collector {
    /// Without a `seed`, nobody can foresee the remote keys and sequence numbers. `sink` gets the events, and may block.
    pub fn new(
        config: &CollectorConfig,
        rules: Rules,
        seed: impl Into<Option<u64>>,
        sink: impl FnMut(Vec<Event>) + Send + 'static,
    ) -> Result<Self, CollectorError> {
        let (mut responder, mut random) = (Responder::open(config)?, Random::new(seed.into()));
        // Small enough for any JSON reader to keep exact.
        let run = random.draw(53)?;
        let (drain, declared) = (Drain::new(config)?, Declared::new(config, run)?);
        let traffic = Traffic::new(config)?;
        let cell_lens = SizeClass::ALL.map(SizeClass::cell_len);
        let regions = (drain.stores.iter().map(KeyStore::region).zip(cell_lens))
            .chain(drain.lists.iter().map(|list| &list.region).zip(cell_lens))
            .chain(declared.stores.iter().map(|store| (&store.region, store.config.layout().cell_len())))
            .chain(
                declared
                    .lists
                    .iter()
                    .map(|list| (&list.region, memory::entry_cell_len(list.config.entry_bytes))),
            )
            .chain(traffic.regions())
            .chain(drain.scan.iter().map(|scan| (&scan.written.region, memory::WRITTEN_LIST.cell_len())))
            .map(|(region, cell_len)| {
                let (address, rkey) = responder.register(region, &mut random)?;
                Ok(control::Region { address, rkey, cells: (region.size() / cell_len) as u32 })
            })
            .collect::<Result<_, CollectorError>>()?;
        let mut detector = Detector::new(rules, config.max_flows, Box::new(sink));
        detector.emitter.bookmark.lists.memory = run;
        Ok(Self {
            config: config.clone(),
            responder,
            drain,
            detector,
            declared: Arc::new(declared),
            traffic: Arc::new(traffic),
            regions,
            requester: None,
            earlier: None,
            random,
            unread_entries: 0,
            wakes: Vec::new(),
            no_replies: PacketBatch::default(),
            lists_drained: Timestamp(0),
            keys_drained: Timestamp(0),
            counts: CollectorLedger::default(),
        })
    }

    /// Goes on from the last run's bookmark. `sink` replaces the first one, and has to store each batch
    /// together with its bookmark.
    pub fn resume(
        &mut self,
        earlier: Option<Bookmark>,
        sink: impl FnMut(Vec<Event>, &Bookmark) + Send + 'static,
    ) {
        let emitter = &mut self.detector.emitter;
        if let Some(mut bookmark) = earlier {
            self.earlier = Some(std::mem::replace(&mut bookmark.lists, emitter.bookmark.lists));
            emitter.bookmark = bookmark;
        }
        emitter.redirect(Box::new(sink));
    }

    /// What has arrived is drained under the old rules.
    pub fn adopt(&mut self, now: Timestamp, rules: Rules) {
        self.drain_all(now);
        self.detector.adopt(rules);
    }

    /// Each run hears of a quiet flow in the same words, and only the serial keeps those events' IDs apart.
    pub fn number_events_from(&mut self, serial: u64) {
        self.detector.emitter.serial = serial;
    }

    pub fn send_packets_to(&mut self, sink: PacketSink) {
        self.detector.packets.sink = Some(sink);
    }

    pub fn send_statistics_to(&mut self, sink: impl StatisticsSink + 'static) {
        self.detector.statistics.send_to(Box::new(sink));
    }

    /// What to tell the translator, given the last bookmark that was stored.
    pub fn stored_by(&self, bookmark: Option<&Bookmark>) -> [u32; CLASSES] {
        bookmark
            .filter(|bookmark| bookmark.lists.memory == self.declared.run)
            .map_or([0; _], |bookmark| bookmark.lists.tails)
    }

    /// Opens a queue pair for a translator, in place of any other.
    pub fn connect(&mut self, now: Timestamp, requester: Requester) -> Result<Descriptor, CollectorError> {
        let first_psn = self.random.draw(24)? as u32;
        let endpoint = self.responder.connect(requester, first_psn, self.config.mtu, &mut self.random)?;
        self.requester = Some(requester);
        // Only now can nothing more land, so that the lists' tails are their heads.
        self.drain_lists(now);
        self.drain.scan.iter_mut().for_each(Scan::change_translator);
        let (stores, lists) = self.regions[2 * CLASSES..].split_at(self.declared.stores.len());
        let (lists, aggregates) = lists.split_at(self.declared.lists.len());
        let declared_stores = self.declared.stores.iter().zip(stores).map(|(store, &region)| {
            control::DeclaredStore { id: store.config.id, layout: store.config.layout(), region }
        });
        let declared_lists =
            self.declared.lists.iter().zip(lists).map(|(list, &region)| control::DeclaredList {
                id: list.config.id,
                entry_bytes: list.config.entry_bytes,
                head: list.head(),
                region,
            });
        Ok(Descriptor {
            address: endpoint.address,
            queue_pair: endpoint.queue_pair,
            first_psn,
            mtu: endpoint.mtu,
            stores: std::array::from_fn(|class| self.regions[class]),
            lists: std::array::from_fn(|class| self.regions[CLASSES + class]),
            list_heads: self.drain.lists.each_ref().map(|list| list.tail()),
            receives: self.config.receives,
            memory: self.declared.run,
            earlier: self.earlier,
            declared_stores: declared_stores.collect(),
            declared_lists: declared_lists.collect(),
            aggregates: control::Aggregates {
                counters: std::array::from_fn(|store| aggregates[store]),
                sketches: aggregates[3],
                atomics: self.responder.atomics(),
            },
            written: (self.drain.scan.as_ref())
                .map(|scan| control::WrittenList { head: scan.written.tail(), region: aggregates[4] }),
        })
    }

    /// Replaces a queue pair that is in its error state. The translator needs the new descriptor.
    pub fn reset_if_in_error(&mut self, now: Timestamp) -> Result<Option<Descriptor>, CollectorError> {
        let Some(requester) = self.requester.filter(|_| self.responder.is_in_error()) else {
            return Ok(None);
        };
        self.counts.queue_pair_resets += 1;
        self.connect(now, requester).map(Some)
    }

    /// [`Self::respond`], and then whatever draining cannot wait.
    pub fn receive(&mut self, now: Timestamp, from: SocketAddrV4, packets: Train<'_>) {
        self.respond(from, packets);
        if self.has_immediate() {
            self.drain_urgently(now);
        }
    }

    /// The built-in responder's work. Its acknowledgements are in [`Self::replies`].
    #[inline]
    pub fn respond(&mut self, from: SocketAddrV4, packets: Train<'_>) {
        let Responder::BuiltIn(responder) = &mut self.responder else { return };
        let notes_slots = self.drain.scan.is_none();
        responder.receive(from, packets, |region, offset, len| {
            let class = if region < CLASSES { region } else { region - CLASSES };
            let Some(class) = SizeClass::ALL.get(class) else { return };
            let shift = class.cell_len().trailing_zeros();
            let cells = offset >> shift..((offset + len - 1) >> shift) + 1;
            match self.drain.changed.get_mut(region) {
                Some(changed) if notes_slots => cells.for_each(|slot| changed.insert(slot)),
                Some(_) => {}
                None => self.unread_entries += cells.count(),
            }
        });
    }

    /// Whether a write has woken the drain. The built-in responder, unlike a NIC, also sees the lists fill.
    #[inline]
    pub fn has_immediate(&mut self) -> bool {
        self.responder.take_immediates(&mut self.wakes);
        !self.wakes.is_empty() || self.unread_entries >= self.config.list_entries / 2
    }

    pub fn drain_urgently(&mut self, now: Timestamp) {
        self.drain_lists(now);
        self.counts.wakeups += self.wakes.len() as u64;
        for wake in self.wakes.drain(..) {
            if let Wake::Slot(class, slot) = Wake::from_bits(wake) {
                self.drain.drain_slot(now, class, slot, &mut self.detector, &mut self.counts);
            }
        }
        self.detector.emitter.flush();
    }

    /// With an RDMA device, what becomes readable when [`Self::has_immediate`] is worth asking.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        if let Responder::Verbs(responder) = &self.responder { Some(responder.alarm()) } else { None }
    }

    /// The translator that is connected.
    pub fn requester(&self) -> Option<Requester> {
        self.requester
    }

    /// For port 4791 of the requester. Each train must leave as one send. The caller clears what it has sent.
    pub fn replies(&mut self) -> &mut PacketBatch {
        if let Responder::BuiltIn(responder) = &mut self.responder {
            responder.replies()
        } else {
            &mut self.no_replies
        }
    }

    /// Keeps a step of the clock from passing for the silence of every flow.
    pub fn follow_clock(&mut self, step: ClockStep) {
        self.detector.follow_clock(step);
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
        now.distance_to(self.lists_drained) >= self.config.drain_lists_every || self.are_keys_due(now)
    }

    fn are_keys_due(&self, now: Timestamp) -> bool {
        // A slot must be read well before its flow can expire.
        let period = self.config.drain_keys_every.min(self.detector.rules().sweep_period());
        now.distance_to(self.keys_drained) >= period
    }

    fn drain_lists(&mut self, now: Timestamp) {
        (self.lists_drained, self.unread_entries) = (now, 0);
        self.drain.drain_lists(now, &mut self.detector, &mut self.counts);
        self.detector.packets.flush();
        self.detector.emitter.flush();
    }

    /// Drains the lists and the keys, whether or not they are due.
    pub fn drain_all(&mut self, now: Timestamp) {
        self.drain_lists(now);
        self.keys_drained = now;
        self.detector.emitter.sorts_by_time = true;
        self.drain.drain_keys(now, &mut self.detector, &mut self.counts);
        self.detector.emitter.flush();
        self.detector.emitter.sorts_by_time = false;
        self.detector.end_abandoned(now, &mut self.counts);
        self.detector.statistics.flush();
        self.detector.emitter.flush();
    }

    /// Exports the sets of paths as they stand, for the end of a capture.
    pub fn flush_sets(&mut self, now: Timestamp) {
        self.detector.flush_sets(now);
    }

    /// Ends the congestion that goes on. Call it last, before an orderly stop.
    pub fn end_congestion(&mut self) {
        self.detector.ports.end_every_episode(&mut self.detector.emitter);
        self.detector.emitter.flush();
    }

    /// Takes one step of a search of the live flows, and returns whether there are more.
    pub fn scan_flows(&self, scan: &mut FlowScan) -> bool {
        self.detector.flows.scan(scan)
    }

    /// See [`Rules::cell_size`]. Of the queues that it has heard of.
    pub fn largest_cell_size(&self) -> u32 {
        self.detector.ports.largest_cell_size.max(1)
    }

    pub fn ongoing_congestion(&self) -> Vec<OngoingCongestion> {
        self.detector.ports.ongoing_congestion()
    }

    /// Of the congestion that goes on.
    pub fn oldest_episode_start(&self) -> Option<Timestamp> {
        self.detector.ports.oldest_episode_start()
    }

    pub fn store(&self, class: SizeClass) -> &KeyStore {
        &self.drain.stores[class as usize]
    }

    pub fn list(&self, class: SizeClass) -> &Arc<Region> {
        &self.drain.lists[class as usize].region
    }

    pub fn declared(&self) -> &Arc<Declared> {
        &self.declared
    }

    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    /// A device keeps its counts to itself, so there is no responder stage then.
    pub fn ledger(&self) -> Ledger {
        let responder =
            if let Responder::BuiltIn(responder) = &self.responder { Some(responder.ledger()) } else { None };
        let mut collector = self.detector.ledger(&self.counts);
        self.traffic.add_counts_to(&mut collector);
        Ledger { responder, collector: Some(collector), ..Ledger::default() }
    }
}
