//! Takes packets in, and writes them out.
//!
//! A packet is in exactly one place: among the RoCEv2 requests that wait to be judged, in its flow's open block, the
//! closed blocks, the blocks being written, or a file. The spool has a copy of the closed blocks, which only the next run reads.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_model::ledger::ArchiveLedger;
use hopscope_model::{FlowKey, Packet, Span, Timestamp};
use hopscope_wire::detail::{Numbering, PacketStamps};
use hopscope_wire::roce::Psn;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::analysis::Analysis;
use super::block::{BLOCK_ROWS, Block, Summary, joined};
use super::file::{self, Reader};
use super::queue_pairs::{HOLD, QueuePairs};
use super::spool::Spool;
use crate::file_index::{self, FileIndex, IndexedFile, Usage};
use crate::{ArchiveError, WatchConfig};

/// A file is begun once this many packets wait, or the oldest has waited this long.
const FILE_ROWS: u64 = 1 << 18;
const FILE_PERIOD: Duration = Duration::from_secs(10);
/// A packet that has waited this long goes into the spool.
const SAVE_PERIOD: Duration = Duration::from_secs(1);
/// At this many, about 100 MiB, intake waits for the disk.
const MAX_HELD: u64 = 4 * FILE_ROWS;
/// A flow that has been silent for this long gives up its place when another needs it.
const IDLE: Span = Span::from_secs(10);

/// Where packets go besides Parquet.
pub trait PacketSink: Send + Sync {
    fn send(&self, packets: &[Packet]);
    fn flush(&self);
    fn ledger(&self) -> ArchiveLedger;
}

pub struct FlowState {
    analysis: Analysis,
    pub open: Block,
}

#[derive(Default)]
pub struct State {
    pub flows: HashMap<FlowKey, FlowState>,
    queue_pairs: QueuePairs,
    /// When to stop waiting for more packets, and judge those that are held.
    idle_at: Option<Instant>,
    /// The first of them may be being written.
    pub closed: Vec<Arc<Block>>,
    /// How many of `closed`, from the first on, are in the spool.
    spooled: usize,
    /// When the oldest packet came that is not on disk or on its way there.
    unsaved_since: Option<Timestamp>,
    pub file_index: FileIndex<Vec<Summary>>,
    counts: ArchiveLedger,
    last_evicted: Timestamp,
    /// A flush waits until this many packets have been dealt with.
    flush_to: u64,
    is_stopping: bool,
    error: Option<String>,
}

pub struct PacketStore {
    folder: PathBuf,
    max_flows: usize,
    sink: Option<Arc<dyn PacketSink>>,
    pub(super) state: Mutex<State>,
    changed: Condvar,
}

impl FlowState {
    fn new(flow: FlowKey) -> Self {
        Self { analysis: Analysis::default(), open: Block::new(flow) }
    }

    fn push(&mut self, packet: &Packet, closed: &mut Vec<Arc<Block>>) {
        self.open.push(packet);
        if self.open.rows() == BLOCK_ROWS {
            let next =
                Block { flow: packet.flow, columns: std::array::from_fn(|_| Vec::with_capacity(BLOCK_ROWS)) };
            closed.push(Arc::new(std::mem::replace(&mut self.open, next)));
        }
    }
}

impl State {
    fn in_blocks(&self) -> u64 {
        self.counts.packets_held - self.queue_pairs.held() as u64
    }

    /// Puts into blocks the RoCEv2 requests that have waited for long enough by `now`, and adds them to `released`.
    fn release(&mut self, now: Timestamp, released: &mut Vec<Packet>) {
        while let Some(packet) = self.queue_pairs.release(now) {
            self.flows
                .entry(packet.flow)
                .or_insert_with(|| FlowState::new(packet.flow))
                .push(&packet, &mut self.closed);
            released.push(packet);
        }
    }

    /// For when the blocks are being saved.
    fn take_unsaved_since(&mut self) -> Option<Timestamp> {
        let still = (self.queue_pairs.held() > 0).then(|| Timestamp::now() - HOLD);
        std::mem::replace(&mut self.unsaved_since, still)
    }

    fn processed(&self) -> u64 {
        self.counts.packets_received - self.counts.packets_held
    }

    fn close_all(&mut self) {
        let open = self.flows.values_mut().map(|entry| &mut entry.open).filter(|block| block.rows() > 0);
        self.closed.extend(open.map(|block| Arc::new(std::mem::replace(block, Block::new(block.flow)))));
    }

    fn admits(&mut self, flow: FlowKey, now: Timestamp, max_flows: usize) -> bool {
        if self.flows.len() >= max_flows && now.distance_to(self.last_evicted).0 >= IDLE.0 / 10 {
            self.last_evicted = now;
            let idle =
                self.flows.extract_if(|_, entry| now.distance_to(entry.analysis.last_received()) >= IDLE);
            self.closed.extend(idle.map(|(_, entry)| Arc::new(entry.open)).filter(|block| block.rows() > 0));
        }
        self.flows.len() < max_flows || self.flows.contains_key(&flow)
    }
}

impl PacketStore {
    pub(crate) fn open(
        folder: PathBuf,
        config: &WatchConfig,
        sink: Option<Arc<dyn PacketSink>>,
    ) -> Result<Self, ArchiveError> {
        let summaries = |path: &_| Ok(Reader::open(path)?.summaries()?);
        let file_index = FileIndex::open(&folder, "parquet", (config.max_mib, config.max_age), summaries)?;
        let state = Mutex::new(State { file_index, ..State::default() });
        Ok(Self { folder, max_flows: config.max_flows, sink, state, changed: Condvar::new() })
    }

    /// Takes packets with the times of their reports. Waits while the disk is too far behind.
    pub fn add(&self, packets: &[(FlowKey, Timestamp, PacketStamps)]) {
        let (mut guard, mut for_sink) = (self.state.lock(), Vec::new());
        self.changed
            .wait_while(&mut guard, |state| state.counts.packets_held >= MAX_HELD && !state.is_stopping);
        let state = &mut *guard;
        let held_before = state.counts.packets_held;
        state.counts.packets_received += packets.len() as u64;
        for run in packets.chunk_by(|one, next| one.0 == next.0) {
            let flow = run[0].0;
            if !state.admits(flow, run[0].1, self.max_flows) {
                state.counts.packets_untracked += run.len() as u64;
                continue;
            }
            state.release(run[0].1, &mut for_sink);
            let entry = state.flows.entry(flow).or_insert_with(|| FlowState::new(flow));
            state.counts.packets_held += run.len() as u64;
            for (_, received, stamps) in run {
                let packet = entry.analysis.next(flow, *received, stamps);
                if let Some(Numbering::Psn { number, takes }) = stamps.numbering {
                    state.queue_pairs.hold(packet, Psn::new(number), takes, stamps);
                    continue;
                }
                entry.push(&packet, &mut state.closed);
                if self.sink.is_some() {
                    for_sink.push(packet);
                }
            }
        }
        // A replay that is held up has not fallen silent, and the packets that explain a gap are yet to come.
        let is_live = packets.last().is_some_and(|(_, time, _)| Timestamp::now().distance_to(*time) < HOLD);
        state.idle_at = Some(Instant::now() + if is_live { HOLD.into() } else { FILE_PERIOD });
        let is_first_unsaved = state.unsaved_since.is_none() && state.counts.packets_held > held_before;
        if is_first_unsaved {
            state.unsaved_since = Some(Timestamp::now());
        }
        if is_first_unsaved || state.in_blocks() >= FILE_ROWS {
            self.changed.notify_all();
        }
        drop(guard);
        self.sink.iter().for_each(|sink| sink.send(&for_sink));
    }

    pub(crate) fn write_until_stopped(&self, mut spool: Spool) {
        let (mut state, mut last_file, mut last_save) = (self.state.lock(), Instant::now(), Instant::now());
        loop {
            let (unsaved_since, outdated) = (state.unsaved_since, state.file_index.take_outdated());
            MutexGuard::unlocked(&mut state, || {
                spool.mark(unsaved_since);
                file_index::remove(outdated);
            });
            let is_urgent = state.is_stopping || state.processed() < state.flush_to;
            let is_idle = state.idle_at.is_some_and(|at| Instant::now() >= at);
            if state.queue_pairs.held() > 0 && (is_urgent || is_idle) {
                let mut released = Vec::new();
                state.release(Timestamp::NEVER, &mut released);
                MutexGuard::unlocked(&mut state, || self.sink.iter().for_each(|sink| sink.send(&released)));
                continue;
            }
            let is_due = state.in_blocks() >= FILE_ROWS || last_file.elapsed() >= FILE_PERIOD;
            if state.unsaved_since != unsaved_since {
                continue;
            } else if state.in_blocks() > 0 && (is_urgent || is_due) {
                (last_file, last_save) = (Instant::now(), Instant::now());
                self.write_file(&mut state, &mut spool);
            } else if state.is_stopping {
                return;
            } else if unsaved_since.is_some() && last_save.elapsed() >= SAVE_PERIOD {
                last_save = Instant::now();
                Self::write_part(&mut state, &mut spool);
            } else {
                let (was_empty, waited) =
                    (state.counts.packets_held == 0, unsaved_since.map(|_| last_save.elapsed()));
                self.changed.wait_for(&mut state, SAVE_PERIOD.saturating_sub(waited.unwrap_or_default()));
                if was_empty {
                    (last_file, last_save) = (Instant::now(), Instant::now());
                }
            }
        }
    }

    /// A failure loses nothing yet: the packets are still held, and are tried again.
    fn write_part(state: &mut MutexGuard<'_, State>, spool: &mut Spool) {
        state.close_all();
        let (blocks, since) = (state.closed[state.spooled..].to_vec(), state.take_unsaved_since());
        match MutexGuard::unlocked(state, || spool.save(&blocks)) {
            Ok(()) => state.spooled += blocks.len(),
            Err(error) => {
                state.unsaved_since = since;
                state.error = Some(format!("packets cannot be saved: {error}"));
            }
        }
    }

    fn write_file(&self, state: &mut MutexGuard<'_, State>, spool: &mut Spool) {
        state.close_all();
        state.spooled = 0;
        state.take_unsaved_since();
        let blocks = state.closed.clone();
        let written = MutexGuard::unlocked(state, || {
            let (path, blocks) =
                (self.folder.join(format!("{}.parquet", spool.name())), joined(blocks.clone()));
            let written = IndexedFile::write(path, |out| {
                let summaries: Vec<_> = blocks.iter().map(|block| block.summary()).collect();
                file::write(out, blocks.iter().map(|block| &**block).zip(&summaries))?;
                Ok(summaries)
            });
            spool.clear();
            written
        });
        let rows: u64 = state.closed.drain(..blocks.len()).map(|block| block.rows() as u64).sum();
        state.counts.packets_held -= rows;
        state.error = written.as_ref().err().map(|error| format!("packets are being lost: {error}"));
        match written {
            Ok(file) => {
                state.counts.packets_written += rows;
                state.file_index.add(file);
            }
            Err(error) => {
                state.counts.packets_failed += rows;
                tracing::error!("lost {rows} packets: {error}");
            }
        }
        self.changed.notify_all();
    }

    pub(crate) fn flush(&self) {
        let mut state = self.state.lock();
        let target = state.counts.packets_received;
        state.flush_to = target;
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| state.processed() < target);
        drop(state);
        self.sink.iter().for_each(|sink| sink.flush());
    }

    pub(crate) fn stop(&self) {
        self.state.lock().is_stopping = true;
        self.changed.notify_all();
    }

    /// For a store that only reads: the parts whose file it does not have.
    pub(crate) fn add_spooled(&self, spool: PathBuf) -> Result<(), ArchiveError> {
        let parts = Self::open(spool, &WatchConfig::default(), None)?.state.into_inner().file_index.files;
        let files = &mut self.state.lock().file_index.files;
        let is_unfiled = |part: &Arc<IndexedFile<_>>| {
            Spool::file_of(&part.path)
                .is_some_and(|name| !files.iter().any(|file| file.path.ends_with(&name)))
        };
        let unfiled = Vec::from_iter(parts.into_iter().filter(is_unfiled));
        files.extend(unfiled);
        Ok(())
    }

    pub(crate) fn usage(&self) -> Usage {
        self.state.lock().file_index.usage()
    }

    pub(crate) fn unreadable(&self) -> Vec<PathBuf> {
        self.state.lock().file_index.unreadable()
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.state.lock().error.clone()
    }

    pub(crate) fn ledger(&self) -> ArchiveLedger {
        let (mut ledger, state) =
            (self.sink.as_ref().map(|it| it.ledger()).unwrap_or_default(), self.state.lock());
        ledger.absorb(&state.counts);
        ArchiveLedger {
            packet_bytes: state.file_index.bytes,
            files_retired: state.file_index.retired,
            ..ledger
        }
    }
}
