//! A capture on several threads: one runs the reporter, one the other roles, and perhaps a third reads.
//!
//! Each stage is given what it would be given on one thread, in the same order, so the events are the same.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::{self, Scope};

use anyhow::Result;
use hopscope_model::Timestamp;
use hopscope_wire::pfc::Pause;
use hopscope_wire::{ReportBatch, Train};

use crate::clocks::log_time_units;
use crate::downstream::{Downstream, Step};
use crate::lookahead::Lookahead;
use crate::meter::log_thread_time;
use crate::pipeline::Pipeline;
use crate::upstream::Upstream;

const PARTS_AHEAD: usize = 4;
/// With the next, enough for the collector to catch up after a burst of refreshes.
const SCRIPTS_AHEAD: usize = 32;
const SCRIPT_BYTES: usize = 128 << 10;

/// The sending end of a bounded queue whose items come back, to be used again or freed off the busiest thread.
pub struct Conveyor<T> {
    full: SyncSender<T>,
    used: Receiver<T>,
}

struct Arrivals<T> {
    full: Receiver<T>,
    used: Sender<T>,
}

fn conveyor<T>(room: usize) -> (Conveyor<T>, Arrivals<T>) {
    let ((send_full, full), (send_used, used)) = (sync_channel(room), channel());
    (Conveyor { full: send_full, used }, Arrivals { full, used: send_used })
}

impl<T> Conveyor<T> {
    /// Waits for room. Returns an earlier item, if one has come back.
    pub fn send(&self, item: T) -> Option<T> {
        // Only a panic ends the other thread early, and the scope passes that on.
        self.full.send(item).ok()?;
        self.used.try_recv().ok()
    }
}

impl<T> Arrivals<T> {
    fn for_each(self, mut work: impl FnMut(&mut T)) {
        for mut item in self.full {
            work(&mut item);
            _ = self.used.send(item);
        }
    }
}

/// What one read of a capture gave.
pub struct Part {
    pub batches: Vec<ReportBatch>,
    /// Each after so many of the reports.
    pub pauses: Vec<(usize, Timestamp, Pause)>,
}

enum Line {
    Dta { len: usize, packet_len: usize },
    Run(Step),
}

/// What the reporter's thread has asked of the other roles.
#[derive(Default)]
struct Script {
    lines: Vec<(Timestamp, Line)>,
    bytes: Vec<u8>,
}

impl Script {
    fn play(&mut self, roles: &mut impl Downstream) {
        let mut rest = &self.bytes[..];
        for (now, line) in self.lines.drain(..) {
            match line {
                Line::Dta { len, packet_len } => {
                    roles.receive(now, Train { bytes: rest.split_off(..len).unwrap_or_default(), packet_len })
                }
                Line::Run(step) => roles.run(now, step),
            }
        }
        self.bytes.clear();
    }
}

pub struct Relay {
    script: Script,
    conveyor: Conveyor<Script>,
}

impl Downstream for Relay {
    fn receive(&mut self, now: Timestamp, Train { bytes, packet_len }: Train<'_>) {
        self.script.bytes.extend_from_slice(bytes);
        self.script.lines.push((now, Line::Dta { len: bytes.len(), packet_len }));
    }

    fn run(&mut self, now: Timestamp, step: Step) {
        self.script.lines.push((now, Line::Run(step)));
        if self.script.bytes.len() + size_of_val(&self.script.lines[..]) >= SCRIPT_BYTES {
            self.send();
        }
    }

    fn send(&mut self) {
        self.script = self.conveyor.send(std::mem::take(&mut self.script)).unwrap_or_default();
    }
}

fn filter(part: &Part, lookahead: &mut Lookahead, upstream: &mut Upstream<'_, Relay>) {
    let (mut pauses, mut count) = (&part.pauses[..], 0);
    for batch in &part.batches {
        lookahead.borrow_from(batch.lender.clone());
        for report in batch.reports() {
            while let [(before, time, pause), later @ ..] = pauses
                && *before == count
            {
                upstream.receive_pause(*time, pause);
                pauses = later;
            }
            lookahead.feed(upstream, report.into());
            count += 1;
        }
    }
    pauses.iter().for_each(|(_, time, pause)| upstream.receive_pause(*time, pause));
    log_time_units(&mut upstream.reporter.time_units);
    // A pipe may be live, with somebody waiting for its events.
    upstream.downstream.send();
}

fn spawn<'a>(scope: &'a Scope<'a, '_>, name: &'static str, work: impl FnOnce() + Send + 'a) -> Result<()> {
    thread::Builder::new().name(name.into()).spawn_scoped(scope, move || {
        work();
        log_thread_time(name);
    })?;
    Ok(())
}

/// Returns once `feed` has, and the pipeline has taken all that it sent.
pub fn run_on_two(
    pipeline: &mut Pipeline,
    feed: impl FnOnce(Upstream<'_, Relay>) -> Result<()>,
) -> Result<()> {
    let Upstream { reporter, progress, downstream: mut roles } = pipeline.upstream();
    thread::scope(|scope| {
        let (conveyor, scripts) = conveyor(SCRIPTS_AHEAD);
        spawn(scope, "collector", move || scripts.for_each(|script: &mut Script| script.play(&mut roles)))?;
        feed(Upstream { reporter, progress, downstream: Relay { script: Script::default(), conveyor } })
    })
}

/// The same with the reporter on a thread of its own, beside `read`.
pub fn run_on_three(
    pipeline: &mut Pipeline,
    lookahead: &mut Lookahead,
    read: impl FnOnce(Conveyor<Part>) -> Result<()>,
) -> Result<()> {
    run_on_two(pipeline, |mut upstream| {
        thread::scope(|scope| {
            let (to_reporter, parts) = conveyor(PARTS_AHEAD);
            spawn(scope, "reporter", move || parts.for_each(|part| filter(part, lookahead, &mut upstream)))?;
            read(to_reporter)
        })
    })
}
