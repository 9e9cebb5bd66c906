//! The two collectors, each with a journal of its own and an account of what it has cost.

use std::fs::DirEntry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hopscope_baseline::{Frames, Replay};
use hopscope_journal::Journal;
use hopscope_model::{Event, MAX_PAGE, Timestamp};
use hopscope_wire::frame::{Link, UdpDatagram};
use hopscope_wire::orders::RecordedReport;
use hopscope_wire::{Batcher, ReportBatch};
use nix::time::ClockId;

use hopscope_runtime::Pipeline;
use hopscope_runtime::meter::thread_time;
use hopscope_runtime::{Builder, Engine, History, Runtime};
use hopscope_settings::Config;

pub trait Playable {
    fn play(&mut self, frames: &Frames) -> Result<()>;
    /// Lets time pass.
    fn advance(&mut self, now: Timestamp) -> Result<()>;
}

impl Playable for Replay {
    fn play(&mut self, frames: &Frames) -> Result<()> {
        Ok(Replay::play(self, frames)?)
    }

    fn advance(&mut self, now: Timestamp) -> Result<()> {
        Ok(Replay::advance(self, now)?)
    }
}

impl Playable for Pipeline {
    fn play(&mut self, frames: &Frames) -> Result<()> {
        received(frames).iter().for_each(|batch| self.receive_batch(batch));
        Ok(())
    }

    fn advance(&mut self, now: Timestamp) -> Result<()> {
        Pipeline::advance(self, now);
        Ok(())
    }
}

/// As a socket or AF_XDP hands them to the pipeline.
pub fn received(frames: &Frames) -> Vec<Arc<ReportBatch>> {
    let mut batcher = Batcher::default();
    for_each_datagram(frames, |time, UdpDatagram { source, payload, .. }| {
        batcher.push(RecordedReport { time, sender: source, link: None, payload })
    });
    batcher.take().into_iter().map(Arc::new).collect()
}

#[inline(always)]
pub fn for_each_datagram(frames: &Frames, mut visit: impl FnMut(Timestamp, UdpDatagram<'_>)) {
    for (time, frame) in frames.iter() {
        if let Some(datagram) = UdpDatagram::parse(Link::Ethernet, frame) {
            visit(time, datagram);
        }
    }
}

/// CPU time, user and kernel.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub this_thread: Duration,
    pub journal: Duration,
}

pub struct Side<C> {
    journal: Arc<Journal>,
    pub runtime: Runtime<C>,
    pub cost: Cost,
    /// How much the process's own memory has grown in this side's turns, in bytes.
    pub memory: i64,
    events_read: u64,
}

impl<C: Engine> Side<C> {
    pub fn new(config: &Config) -> Result<Self> {
        // A small journal would retire events before they are compared.
        let (config, before) = (Config { journal: Default::default(), ..config.clone() }, own_memory());
        let runtime = Builder::offline(&config).history(History::Temporary).build()?;
        let (journal, memory) = (runtime.storage()?.journal.clone(), own_memory() - before);
        Ok(Self { journal, runtime, cost: Cost::default(), memory, events_read: 0 })
    }
}

impl<C> Side<C> {
    /// Does some work, waits until its events are in the journal and the index, and charges for it all.
    /// The sides take turns, so the process's other threads are then this side's journal and index.
    pub fn take_turn(&mut self, work: impl FnOnce(&mut C) -> Result<()>) -> Result<()> {
        let (memory, others) = (own_memory(), other_threads_time());
        self.cost.this_thread += time_thread(|| {
            work(&mut self.runtime.engine)?;
            self.runtime.storage()?.catch_up()
        })?;
        await_other_threads();
        self.cost.journal += other_threads_time().saturating_sub(others);
        self.memory += own_memory() - memory;
        Ok(())
    }

    pub fn events_written(&self) -> u64 {
        self.journal.ledger().events_written
    }

    pub fn events_read(&self) -> u64 {
        self.events_read
    }

    /// The next events in the journal; none at its end.
    pub fn read_events(&mut self) -> Result<Vec<Event>> {
        let stretch = self.journal.reader().read_from(self.events_read, MAX_PAGE)?;
        ensure!(
            stretch.missed == 0,
            "the journal retired {} events before they were compared",
            stretch.missed
        );
        self.events_read = stretch.next;
        Ok(stretch.events)
    }
}

fn other_threads_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID
        .now()
        .map_or(Duration::ZERO, Duration::from)
        .saturating_sub(thread_time())
}

/// A journal tidies up after its commit, which must not be charged to the side whose turn is next.
fn await_other_threads() {
    let is_busy = |task: &DirEntry| {
        let status = std::fs::read_to_string(task.path().join("status")).unwrap_or_default();
        status.contains("State:\tR") || status.contains("State:\tD")
    };
    let busy =
        || std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten().filter(is_busy).count();
    let deadline = Instant::now() + Duration::from_secs(5);
    while busy() > 1 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// The CPU time that this thread takes for it.
pub fn time_thread(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let before = thread_time();
    work()?;
    Ok(thread_time() - before)
}

/// Resident bytes, without files and without the kernel's maps.
fn own_memory() -> i64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    1024 * kib.unwrap_or(0_i64)
}
