//! Finds the telemetry in a pcap or pcapng file, or on a network interface.

mod classifier;
mod format;
mod frames;
mod interface;
mod window;

use std::path::Path;

use hopscope_wire::int::Format;

pub use classifier::{CapturedReport, Classifier};
pub use frames::{CaptureError, Frame, FrameReader};
pub use interface::Interface;

use crate::ReporterConfig;

pub struct Capture {
    frames: FrameReader,
    classifier: Classifier,
    frames_skipped: u64,
}

impl Capture {
    /// `-` is standard input. With `only_ports` empty, the report ports are found from the traffic.
    pub fn open(path: &Path, only_ports: &[u16], config: &ReporterConfig) -> Result<Self, CaptureError> {
        let (frames, mut classifier) = (FrameReader::open(path)?, Classifier::new(only_ports, config));
        // Looking ahead lets malformed reports that precede the first good one be counted as reports.
        let mut has_telemetry = false;
        frames.peek(|frame| has_telemetry |= classifier.sort(&frame).is_some());
        if !has_telemetry {
            classifier.suspect_customary_ports();
        }
        Ok(Self { frames, classifier, frames_skipped: 0 })
    }

    pub fn add_report_port(&mut self, port: u16) {
        self.classifier.add_report_port(port);
    }

    /// Visits the first `limit` reports of those at hand, without consuming them.
    pub fn peek(&mut self, mut limit: usize, mut visit: impl FnMut(CapturedReport<'_>, &Format)) {
        self.frames.peek(|frame| {
            if limit > 0
                && let Some(report) = self.classifier.sort(&frame)
            {
                limit -= 1;
                visit(report, self.classifier.formats.of(report.sender));
            }
        });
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
        self.frames.read_more(|frame| {
            let report = self.classifier.sort(&frame);
            self.frames_skipped += u64::from(report.is_none());
            visit(&frame, report);
        })
    }

    pub fn frames(&self) -> &FrameReader {
        &self.frames
    }

    /// Frames that held no telemetry.
    pub fn frames_skipped(&self) -> u64 {
        self.frames_skipped
    }
}
