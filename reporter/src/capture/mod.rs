//! Finds the telemetry in pcap and pcapng files, or on a network interface.

mod classifier;
mod copies;
mod cut_off;
mod format;
mod frames;
mod interface;
mod merge;
mod obstacles;
mod timeline;
mod window;

use std::cell::Cell;
use std::path::Path;

use hopscope_wire::int::Format;

pub use classifier::{CapturedReport, Classifier};
pub use cut_off::CutGaps;
pub use frames::{CaptureError, Frame};
pub use interface::Interface;
pub use merge::Frames;
pub use obstacles::{Cut, Obstacle};

use crate::ReporterConfig;

pub struct Capture {
    frames: Frames,
    classifier: Classifier,
    frames_skipped: u64,
}

impl Capture {
    /// The files are merged by time, and `-` is standard input. With `only_ports` empty, the report ports are found from
    /// the traffic.
    pub fn open(
        paths: &[impl AsRef<Path>],
        only_ports: &[u16],
        config: &ReporterConfig,
    ) -> Result<Self, CaptureError> {
        let mut capture = Self {
            frames: Frames::open(paths)?,
            classifier: Classifier::new(only_ports, config),
            frames_skipped: 0,
        };
        // Looking ahead lets malformed reports that precede the first good one be counted as reports.
        let mut has_telemetry = false;
        capture.look_ahead(usize::MAX, &mut |_| has_telemetry = true);
        if !has_telemetry {
            capture.classifier.suspect_customary_ports();
        }
        Ok(capture)
    }

    fn look_ahead(&mut self, limit: usize, visit: &mut dyn FnMut(CapturedReport<'_>)) {
        let left = Cell::new(limit);
        let mut take = |_: &Frame<'_>, report: Option<CapturedReport<'_>>| {
            if let Some(report) = report.filter(|_| left.get() > 0) {
                left.set(left.get() - 1);
                visit(report);
            }
        };
        self.classifier.look_ahead(|classifier| {
            self.frames.peek(|frame| {
                if left.get() > 0 {
                    classifier.sort(&frame, &mut take)
                }
            });
            classifier.finish(take);
        });
    }

    pub fn add_report_port(&mut self, port: u16) {
        self.classifier.add_report_port(port);
    }

    /// Visits the first `limit` reports of those at hand, without consuming them.
    pub fn peek(&mut self, limit: usize, mut visit: impl FnMut(CapturedReport<'_>, &Format)) {
        let formats = self.classifier.formats.clone();
        self.look_ahead(limit, &mut |report| visit(report, formats.of(report.sender)));
    }

    /// Visits the telemetry in the next few megabytes at most. `false` once the file has ended.
    #[inline]
    pub fn read_more(&mut self, mut visit: impl FnMut(CapturedReport<'_>)) -> Result<bool, CaptureError> {
        self.read_frames(
            #[inline(always)]
            |_, report| report.map_or((), &mut visit),
        )
    }

    /// The same, visiting every frame with the telemetry that it holds.
    #[inline]
    pub fn read_frames(
        &mut self,
        mut visit: impl FnMut(&Frame<'_>, Option<CapturedReport<'_>>),
    ) -> Result<bool, CaptureError> {
        let skipped = &mut self.frames_skipped;
        let has_more = self.frames.read_more(|frame| {
            self.classifier.sort(
                &frame,
                #[inline(always)]
                |frame, report| {
                    *skipped += u64::from(report.is_none());
                    visit(frame, report);
                },
            )
        })?;
        if !has_more {
            self.classifier.finish(visit);
        }
        Ok(has_more)
    }

    pub fn frames(&self) -> &Frames {
        &self.frames
    }

    pub fn classifier(&self) -> &Classifier {
        &self.classifier
    }

    /// Frames that held no telemetry.
    pub fn frames_skipped(&self) -> u64 {
        self.frames_skipped
    }
}
