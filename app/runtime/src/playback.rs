//! Reads a capture for a command, showing progress and saying what was wrong with it.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_model::Timestamp;
use hopscope_reporter::capture::{Capture, CapturedReport, Classifier, Frame};
use hopscope_wire::Batcher;
use hopscope_wire::int::TimeUnit;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::clocks::{Clocks, log_time_units};
use crate::downstream::Downstream;
use crate::findings::log_findings;
use crate::lookahead::Lookahead;
use crate::pipeline::Pipeline;
use crate::stages::{self, Part};
use crate::upstream::Upstream;
use hopscope_settings::Config;

/// Shorter work shows no progress.
const QUIET_START: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(5);
const REPORTS_TO_JUDGE_CLOCKS_BY: u64 = 2000;

/// Each sender's unit if it is stated, and what its clocks do.
type SenderClocks = BTreeMap<IpAddr, (Option<TimeUnit>, Clocks)>;

pub struct Playback {
    /// Of the files, for messages.
    pub name: String,
    capture: Capture,
    reports: u64,
    next_notice: Instant,
    bar: Option<ProgressBar>,
    prints_lines: bool,
    /// [`Self::feed`] runs the pipeline on other threads, some way behind the reading.
    pub(crate) is_staged: bool,
}

impl Playback {
    /// Without `ports`, the report ports are found from the traffic.
    /// `prints_lines` says that the command prints as it reads, which a bar on the same terminal would garble.
    pub fn open(
        paths: &[impl AsRef<Path>],
        ports: &[u16],
        config: &Config,
        prints_lines: bool,
    ) -> Result<Self> {
        // What a mapped file raises if it shrinks at the very moment of being read.
        signal_hook::flag::register_conditional_shutdown(
            signal_hook::consts::SIGBUS,
            2,
            Arc::new(AtomicBool::new(true)),
        )?;
        let capture = Capture::open(paths, ports, &config.reporter)?;
        let name = match paths {
            [path] => path.as_ref().display().to_string(),
            _ => format!("{} files", paths.len()),
        };
        Ok(Self {
            name,
            capture,
            reports: 0,
            next_notice: Instant::now() + QUIET_START,
            bar: None,
            prints_lines,
            // What the collector orders frozen must reach the recorder at the same report in every replay.
            is_staged: config.reporter.cores() > 1 && config.recorder.enabled != Some(true),
        })
    }

    pub fn can_be_read_twice(&self) -> bool {
        self.capture.frames().progress().1.is_some()
    }

    /// Visits some more reports. `false` once the file has ended.
    #[inline]
    pub fn read_more(&mut self, mut visit: impl FnMut(CapturedReport<'_>)) -> Result<bool> {
        let has_more = self.capture.read_more(|report| {
            self.reports += 1;
            visit(report);
        })?;
        self.show_progress_if_due();
        Ok(has_more)
    }

    /// The same, visiting every frame with the telemetry that it holds.
    #[inline]
    pub fn read_frames(
        &mut self,
        mut visit: impl FnMut(&Frame<'_>, Option<CapturedReport<'_>>),
    ) -> Result<bool> {
        let has_more = self.capture.read_frames(|frame, report| {
            self.reports += u64::from(report.is_some());
            visit(frame, report);
        })?;
        self.show_progress_if_due();
        Ok(has_more)
    }

    pub fn add_report_port(&mut self, port: u16) {
        self.capture.add_report_port(port);
    }

    /// Runs the rest of the file through a pipeline. `between` is called after each part, and last of all, with the
    /// pipeline's wire dump.
    pub fn feed(
        mut self,
        pipeline: &mut Pipeline,
        mut retime: impl FnMut(Timestamp) -> Timestamp,
        mut between: impl FnMut(Option<&mut Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let mut clocks = SenderClocks::new();
        self.examine_clocks(&mut clocks);
        let mut lookahead = Lookahead::new(&mut pipeline.reporter, !self.can_be_read_twice());
        let is_staged = self.is_staged && pipeline.wire_dump.is_none();
        if is_staged && self.capture.frames().lender().is_some() {
            // Finding the reports in a mapped file costs less than fetching them into a second core's cache.
            stages::run_on_two(pipeline, |upstream| {
                self.feed_parts(upstream, &mut lookahead, &mut clocks, &mut retime, &mut between)
            })?;
        } else if is_staged {
            stages::run_on_three(pipeline, &mut lookahead, |conveyor| {
                while self.read_part(&mut retime, |part| drop(conveyor.send(part)))? {
                    between(None)?;
                    self.examine_clocks(&mut clocks);
                }
                Ok(())
            })?;
        } else {
            self.feed_parts(pipeline.upstream(), &mut lookahead, &mut clocks, &mut retime, &mut between)?;
        }
        lookahead.finish(&mut pipeline.upstream());
        log_findings(&mut pipeline.reporter);
        warn_of_misreading(&clocks);
        pipeline.finish();
        pipeline.reporter.intake.frames_skipped = self.capture.frames_skipped();
        pipeline.reporter.intake.copies_skipped = self.capture.classifier().copies_skipped();
        pipeline.reporter.intake.copies_unawaited = self.capture.classifier().copies_unawaited();
        pipeline.reporter.intake.reports_cut_off = self.capture.classifier().reports_cut_off();
        pipeline.reporter.gaps_cut_off = self.capture.classifier().gaps_cut_off();
        self.finish();
        between(pipeline.wire_dump.as_mut())
    }

    /// Runs the reporter on this thread, until the file ends.
    fn feed_parts(
        &mut self,
        mut upstream: Upstream<'_, impl Downstream>,
        lookahead: &mut Lookahead,
        clocks: &mut SenderClocks,
        mut retime: impl FnMut(Timestamp) -> Timestamp,
        mut between: impl FnMut(Option<&mut Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let has_more = self.feed_part(&mut upstream, lookahead, &mut retime);
            upstream.downstream.send();
            if !has_more? {
                return Ok(());
            }
            log_time_units(&mut upstream.reporter.time_units);
            between(upstream.downstream.wire_dump())?;
            self.examine_clocks(clocks);
        }
    }

    /// `false` once the file has ended.
    #[inline(never)]
    fn feed_part(
        &mut self,
        upstream: &mut Upstream<'_, impl Downstream>,
        lookahead: &mut Lookahead,
        mut retime: impl FnMut(Timestamp) -> Timestamp,
    ) -> Result<bool> {
        lookahead.borrow_from(self.capture.frames().lender());
        self.read_frames(
            #[inline(always)]
            |frame, report| match report {
                Some(report) => {
                    lookahead.feed(upstream, CapturedReport { time: retime(report.time), ..report })
                }
                None => {
                    frame.pause().iter().for_each(|pause| upstream.receive_pause(retime(frame.time), pause))
                }
            },
        )
    }

    /// The same for a reporter on another thread.
    #[inline(never)]
    fn read_part(
        &mut self,
        mut retime: impl FnMut(Timestamp) -> Timestamp,
        send: impl FnOnce(Part),
    ) -> Result<bool> {
        let (mut batcher, mut pauses, mut count) = (Batcher::default(), Vec::new(), 0);
        batcher.borrow_from(self.capture.frames().lender());
        let has_more = self.read_frames(
            #[inline(always)]
            |frame, report| match report {
                Some(report) => {
                    batcher.push(CapturedReport { time: retime(report.time), ..report }.into());
                    count += 1;
                }
                None => pauses.extend(frame.pause().map(|pause| (count, retime(frame.time), pause))),
            },
        );
        send(Part { batches: batcher.take(), pauses });
        has_more
    }

    /// [`Self::feed`] on the capture's own clock.
    pub fn play(self, pipeline: &mut Pipeline) -> Result<()> {
        self.feed(pipeline, |time| time, |_| Ok(()))
    }

    /// Call it before each read: a pipe gives its reports a few at a time.
    fn examine_clocks(&mut self, senders: &mut SenderClocks) {
        let limit = REPORTS_TO_JUDGE_CLOCKS_BY.saturating_sub(self.reports);
        if limit > 0 {
            self.capture.peek(limit as usize, |captured, format| {
                let (_, clocks) =
                    senders.entry(captured.sender).or_insert_with(|| (format.time_unit, Clocks::default()));
                captured.parse(format, |report| {
                    report.iter().for_each(|it| clocks.see(captured.time, &it.hops(), format))
                });
            });
        }
    }

    /// Takes the progress bar away, and says what was wrong with the file itself.
    pub fn warn_of_file(&self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
        self.capture.frames().warnings().for_each(|warning| tracing::warn!("{warning}"));
        if let count @ 1.. = self.classifier().copies_unawaited() {
            tracing::warn!(
                "{}: packets came too fast to wait for the copies of {count} of them, so a late copy counts twice; capture on one interface",
                self.name
            );
        }
    }

    pub fn classifier(&self) -> &Classifier {
        self.capture.classifier()
    }

    pub fn finish(self) {
        self.warn_of_file();
        for (obstacle, count) in
            self.classifier().obstacles().filter(|(it, _)| it.is_serious() || self.reports == 0)
        {
            tracing::warn!("{}: {}", self.name, obstacle.describe(count));
        }
        if self.reports == 0 {
            let (path, frames) = (&self.name, self.capture.frames_skipped());
            tracing::warn!(
                "none of the {frames} packets in {path} is a telemetry report, or carries INT or IOAM; `hopscope doctor` says more"
            );
        }
    }

    fn show_progress_if_due(&mut self) {
        if Instant::now() < self.next_notice {
            return;
        }
        let (read, size) = self.capture.frames().progress();
        let shares_terminal = self.prints_lines && std::io::stdout().is_terminal();
        match size {
            Some(size) if std::io::stderr().is_terminal() && !shares_terminal => {
                let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
                let new_bar = || {
                    ProgressBar::new(size).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                };
                self.bar.get_or_insert_with(new_bar).set_position(read);
                self.next_notice = Instant::now() + Duration::from_millis(100);
            }
            _ => {
                let share = size.map_or(String::new(), |size| format!(" ({}%)", 100 * read / size.max(1)));
                tracing::info!("read {}{share} of {}: {} reports", HumanBytes(read), self.name, self.reports);
                self.next_notice = Instant::now() + LOG_EVERY;
            }
        }
    }
}

/// Numbers read in the wrong unit or from the wrong place look as good as right ones.
fn warn_of_misreading(senders: &SenderClocks) {
    if let Some((sender, _)) = senders.iter().find(|(_, (_, clocks))| clocks.is_contradicted()) {
        tracing::warn!("the latencies of {sender} contradict its timestamps: `hopscope doctor` says more");
    }
    let wrong = senders.iter().find_map(|(sender, (set, clocks))| {
        let (unit, set) = clocks.unit().zip(*set).filter(|(unit, set)| unit != set)?;
        Some((sender, unit.name(), set.name()))
    });
    if let Some((sender, unit, set)) = wrong {
        tracing::warn!(
            "the clocks of {sender} count {unit} but are read as {set}, so its latencies are wrong: \
             give --time-unit {unit}, or the settings that `hopscope doctor` prints"
        );
    }
}
