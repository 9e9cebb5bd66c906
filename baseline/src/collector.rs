//! The collector's half in user space: it loads the program, empties its ring and reads its counts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use hopscope_detect::Emitter;
use hopscope_model::ledger::{BaselineLedger, tally};
use hopscope_model::{Event, Timestamp};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, RingBuffer, RingBufferBuilder};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;

use crate::error::{Attempt, XdpError};
use crate::forwarding::spare_forwarded_traffic;
use crate::kernel::{Loaded, interface_index};
use crate::records::Records;
use crate::shared::{self, Counters, Format, REFUSALS, SenderPrefix, read};
use crate::silences::Silences;
use crate::{LiveFlows, Setup};

const PROGRAM: &str = "hopscope";
/// One poll ends after this many, so that a flood cannot keep its caller from anything else.
const RECORDS_PER_POLL: usize = 4096;
const QUESTION_RUNS_PER_POLL: usize = 64;
/// A smaller change in the time of day is the noise of reading two clocks, and would only reorder events.
const CLOCK_STEP_NS: u64 = 1_000_000;
const LOOPBACK_INDEX: u32 = 1;
// `enum train_policy`.
const COUNT_TRAINS: u32 = 1;
const READ_TRAINS: u32 = 2;

pub struct XdpCollector {
    link: Option<Link>,
    listen: SocketAddr,
    /// Never locked: the mutex only lets threads share the collector.
    ring: Mutex<RingBuffer<'static>>,
    pub(crate) records: Arc<Mutex<Records>>,
    pub(crate) kernel: Loaded,
}

impl XdpCollector {
    /// For live traffic. `sink` gets the events. While it blocks the ring fills, and then events are lost.
    pub fn new(setup: &Setup, sink: impl FnMut(Vec<Event>) + Send + 'static) -> Result<Self, XdpError> {
        Self::load(setup, false, Box::new(sink))
    }

    pub(crate) fn load(
        setup: &Setup,
        is_replay: bool,
        sink: Box<dyn FnMut(Vec<Event>) + Send>,
    ) -> Result<Self, XdpError> {
        let settings = setup.settings(is_replay)?;
        let sizes = [
            ("flows", setup.config.max_flows),
            ("ring", setup.config.ring_mib << 20),
            ("sender_formats", setup.senders.len().max(1) as u32),
        ];
        let kernel = Loaded::new(shared::COLLECTOR, bytes_of(&settings), &sizes)?;
        for (prefix, format) in &setup.senders {
            let (prefix, format) = (SenderPrefix::from(*prefix), Format::from(*format));
            let formats = kernel.map("sender_formats");
            formats
                .update(bytes_of(&prefix), bytes_of(&format), MapFlags::ANY)
                .to("set a sender's format")?;
        }

        let records = Records {
            emitter: Emitter::new(sink),
            silences: Silences::new(&settings),
            time_units: Default::default(),
            clock_offset: 0,
        };
        let (records, map, mut ring) =
            (Arc::new(Mutex::new(records)), kernel.map("ring"), RingBufferBuilder::new());
        let reader = records.clone();
        let take = move |record: &[u8]| {
            reader.lock().take(record);
            0
        };
        ring.add(&map, take).to("map the ring")?;
        let ring = Mutex::new(ring.build().to("map the ring")?);
        Ok(Self { link: None, listen: setup.listen, ring, records, kernel })
    }

    /// Playable from this interface until [`Self::detach`], or until the process ends.
    pub fn attach(&mut self, interface: &str) -> Result<(), XdpError> {
        spare_forwarded_traffic(&self.kernel, self.listen, interface)?;
        self.link = Some(self.kernel.attach(PROGRAM, interface)?);
        if self.kernel.is_behind_driver(PROGRAM, interface)? {
            let is_loopback = interface_index(interface)? == LOOPBACK_INDEX;
            let policy = if is_loopback { READ_TRAINS } else { COUNT_TRAINS };
            let map = self.kernel.map("train_policy");
            map.update(bytes_of(&0_u32), bytes_of(&policy), MapFlags::ANY).to("have trains looked for")?;
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.link = None;
    }

    /// Runs the program on a frame as if it had arrived. Returns whether the frame would go on to the host.
    pub fn passes(&self, frame: &[u8]) -> Result<bool, XdpError> {
        let mut after = vec![0; frame.len()];
        let verdict = self.kernel.run(PROGRAM, frame, Some(&mut after))?;
        Ok(verdict == libbpf_sys::XDP_PASS && after == frame)
    }

    /// Hands on the events so far, those of silence included. Returns whether more may be waiting.
    pub fn poll(&mut self) -> Result<bool, XdpError> {
        let now =
            Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).to("read the clock")?).as_nanos() as u64;
        let offset = Timestamp::now().0.wrapping_sub(now);
        let mut records = self.records.lock();
        if records.clock_offset.abs_diff(offset) >= CLOCK_STEP_NS {
            records.clock_offset = offset;
        }
        drop(records);
        self.poll_at(now)
    }

    pub(crate) fn poll_at(&mut self, now: u64) -> Result<bool, XdpError> {
        let mut has_more = self.read_ring();
        for run in 1..=QUESTION_RUNS_PER_POLL {
            let questions = self.records.lock().silences.take_due(now);
            if questions.is_empty() {
                break;
            }
            let mut answers = questions.clone();
            self.kernel.run("hopscope_answer", cast_slice(&questions), Some(cast_slice_mut(&mut answers)))?;
            let mut records = self.records.lock();
            answers.into_iter().for_each(|answer| records.silences.answered(answer, now));
            drop(records);
            has_more = self.read_ring() || run == QUESTION_RUNS_PER_POLL;
        }
        let mut records = self.records.lock();
        for (sender, clock) in records.time_units.for_kernel.drain(..) {
            let clocks = self.kernel.map("sender_clocks");
            clocks.update(&sender, bytes_of(&clock), MapFlags::ANY).to("set a sender's time unit")?;
        }
        records.emitter.flush();
        Ok(has_more)
    }

    fn read_ring(&mut self) -> bool {
        self.ring.get_mut().consume_raw_n(RECORDS_PER_POLL) == RECORDS_PER_POLL as i32
    }

    pub fn ledger(&self) -> Result<BaselineLedger, XdpError> {
        let workspaces = self.kernel.map("workspaces");
        let mut counters: Vec<Counters> = Vec::new();
        for key in 0..workspaces.max_entries() {
            let processors =
                workspaces.lookup_percpu(bytes_of(&key), MapFlags::ANY).to("read the counters")?;
            counters.extend(processors.iter().flatten().map(|workspace| read::<Counters>(workspace)));
        }
        let sum = |count: &dyn Fn(&Counters) -> u64| counters.iter().map(count).sum::<u64>();
        let records = self.records.lock();
        Ok(BaselineLedger {
            frames_passed: sum(&|own| own.frames_passed),
            reports_received: sum(&|own| own.outcomes.iter().sum()),
            reports_decoded: sum(&|own| own.outcomes[0]),
            reports_without_path: sum(&|own| own.reports_without_path),
            latencies_out_of_range: sum(&|own| own.latencies_out_of_range),
            latencies_withheld: sum(&|own| own.latencies_withheld),
            reports_unread: sum(&|own| own.reports_unread),
            time_units_assumed: records.time_units.assumed_count(),
            flows_untracked: sum(&|own| own.flows_untracked),
            ports_untracked: sum(&|own| own.ports_untracked),
            updates_contended: sum(&|own| own.updates_contended),
            events_lost: sum(&|own| own.events_lost),
            flows: records.silences.flow_count(),
            rejected: tally((1..).zip(REFUSALS).map(|(code, name)| (name, sum(&|own| own.outcomes[code])))),
            events: records.emitter.tally(),
        })
    }

    pub fn live_flows(&self) -> Result<LiveFlows, XdpError> {
        let table = MapHandle::try_from(&self.kernel.map("flows")).to("open the flow table")?;
        Ok(LiveFlows { table, clock_offset: self.records.lock().clock_offset })
    }

    /// What the kernel holds for the tables and the ring, in bytes.
    pub fn kernel_memory(&self) -> u64 {
        self.kernel.memory(|map| map.name() != "feed")
    }
}
