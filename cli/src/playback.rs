//! Reads a capture for a command, showing progress and saying what was wrong with it.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_events::Timestamp;
use hopscope_reporter::capture::{Capture, CapturedReport};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::args::CaptureOptions;
use crate::config::Config;
use crate::pipeline::Pipeline;

/// Shorter work shows no progress.
const QUIET_START: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(5);

pub struct Playback {
    path: PathBuf,
    capture: Capture,
    reports: u64,
    next_notice: Instant,
    bar: Option<ProgressBar>,
    prints_lines: bool,
}

impl Playback {
    /// `prints_lines` says that the command prints as it reads, which a bar on the same terminal would garble.
    pub fn open(path: &Path, options: &CaptureOptions, config: &Config, prints_lines: bool) -> Result<Self> {
        // What a mapped file raises if it shrinks at the very moment of being read.
        signal_hook::flag::register_conditional_shutdown(
            signal_hook::consts::SIGBUS,
            2,
            Arc::new(AtomicBool::new(true)),
        )?;
        let capture = Capture::open(path, &options.ports, &config.reporter)?;
        Ok(Self {
            path: path.to_owned(),
            capture,
            reports: 0,
            next_notice: Instant::now() + QUIET_START,
            bar: None,
            prints_lines,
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
        if Instant::now() >= self.next_notice {
            self.show_progress();
        }
        Ok(has_more)
    }

    /// Runs the rest of the file through a pipeline. `between` is called after each part, and last of all.
    pub fn feed(
        mut self,
        pipeline: &mut Pipeline,
        mut retime: impl FnMut(Timestamp) -> Timestamp,
        mut between: impl FnMut(&mut Pipeline) -> Result<()>,
    ) -> Result<()> {
        while self.read_more(|report| pipeline.receive(retime(report.time), report.sender, report.payload))? {
            between(pipeline)?;
        }
        pipeline.finish();
        pipeline.reporter.intake.frames_skipped = self.capture.frames_skipped();
        self.finish();
        between(pipeline)
    }

    pub fn finish(self) {
        self.bar.inspect(ProgressBar::finish_and_clear);
        if let Some(warning) = self.capture.frames().warning() {
            tracing::warn!("{warning}");
        }
        if self.reports == 0 {
            let (path, frames) = (self.path.display(), self.capture.frames_skipped());
            tracing::warn!(
                "none of the {frames} packets in {path} is a telemetry report; --report-port PORT says why those to a port are not"
            );
        }
    }

    #[cold]
    fn show_progress(&mut self) {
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
                tracing::info!(
                    "read {}{share} of {}: {} reports",
                    HumanBytes(read),
                    self.path.display(),
                    self.reports
                );
                self.next_notice = Instant::now() + LOG_EVERY;
            }
        }
    }
}
