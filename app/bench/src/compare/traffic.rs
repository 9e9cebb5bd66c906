//! What both sides are fed, a batch at a time.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::Result;
use hopscope_baseline::{Frames, MAX_FRAME_LEN};
use hopscope_fabric::{Workload, WorkloadKind};
use hopscope_model::Timestamp;
use hopscope_reporter::DEFAULT_REPORT_PORT;

use super::synthetic::{Shape, Synthetic};
use crate::START;
use hopscope_runtime::Playback;
use hopscope_settings::Config;

/// More than a processor's caches hold, so that the reports come from memory.
const BATCH_BYTES: usize = 64 << 20;
const NS_PER_REPORT: u64 = 1000;
const REPORTS_PER_REPLACEMENT: u64 = 100;

/// Appends one UDP payload, and returns its time and sender.
type Generator = Box<dyn FnMut(&mut Vec<u8>) -> (Timestamp, Ipv4Addr)>;

enum Source {
    Generated(Generator),
    Capture { playback: Box<Playback>, too_long: u64, data_packets: u64 },
    Ended,
}

pub struct Traffic {
    pub name: String,
    /// Reports to play before any is measured.
    pub warm_up: u64,
    pub reports: u64,
    /// The most flows that live at once, where that is known.
    pub most_flows: Option<u64>,
    source: Source,
}

impl Traffic {
    pub fn capture(path: &Path, playback: Playback) -> Self {
        let source = Source::Capture { playback: Box::new(playback), too_long: 0, data_packets: 0 };
        Self { name: path.display().to_string(), warm_up: 0, reports: u64::MAX, most_flows: None, source }
    }

    pub fn workload(
        kind: WorkloadKind,
        flows: NonZeroU32,
        warm_up: Option<u64>,
        reports: u64,
        config: &Config,
    ) -> Result<Self> {
        let reports_to_expiry = config.detect.expiry().0 / NS_PER_REPORT;
        let count = u64::from(flows.get());
        let (steady_after, most_flows) = match kind {
            // A mouse sends 5.5 reports on average.
            WorkloadKind::Mice => (reports_to_expiry.min(60_000_000), count + reports_to_expiry / 5),
            WorkloadKind::Churn => (
                count + reports_to_expiry.min(60_000_000),
                count + reports_to_expiry / REPORTS_PER_REPLACEMENT,
            ),
            // Drawn at random, so that one flow in 20,000 is still unseen.
            _ => ((10 * count).max(200_000), count),
        };
        let mut workload = Workload::with_flows(kind, config.fabric.seed, START, flows);
        Ok(Self {
            name: kind.to_string(),
            warm_up: warm_up.unwrap_or(steady_after),
            reports,
            most_flows: Some(most_flows),
            source: Source::Generated(Box::new(move |payload| workload.next_report(payload))),
        })
    }

    pub fn synthetic(shape: Shape, reports: u64, config: &Config) -> Self {
        let mut synthetic = Synthetic::new(shape, config.fabric.seed, START);
        Self {
            name: "sweep".to_owned(),
            warm_up: u64::from(shape.flows).max(reports / 10),
            reports,
            most_flows: Some(shape.flows.into()),
            source: Source::Generated(Box::new(move |payload| synthetic.next_report(payload))),
        }
    }

    /// Replaces `frames` with the next reports: from a generator, `most` or fewer. At the end of a capture it
    /// leaves them as they were, and returns `false`.
    pub fn fill(&mut self, frames: &mut Frames, most: u64) -> Result<bool> {
        match &mut self.source {
            Source::Generated(next_report) => {
                let mut payload = Vec::new();
                frames.clear();
                while (frames.len() as u64) < most && frames.bytes().len() < BATCH_BYTES {
                    payload.clear();
                    let (time, sender) = next_report(&mut payload);
                    push(frames, time, sender.into(), &payload);
                }
                Ok(true)
            }
            Source::Capture { playback, too_long, data_packets } => {
                let (mut next, mut has_more) = (Frames::default(), true);
                while has_more && next.bytes().len() < BATCH_BYTES {
                    has_more = playback.read_more(|report| match report.link {
                        Some(_) => *data_packets += 1,
                        None => {
                            *too_long +=
                                u64::from(!push(&mut next, report.time, report.sender, report.payload))
                        }
                    })?;
                }
                if !has_more {
                    self.end_capture();
                }
                let has_reports = !next.is_empty();
                if has_reports {
                    *frames = next;
                }
                Ok(has_reports)
            }
            Source::Ended => Ok(false),
        }
    }

    fn end_capture(&mut self) {
        if let Source::Capture { playback, too_long, data_packets } =
            std::mem::replace(&mut self.source, Source::Ended)
        {
            playback.finish();
            if data_packets > 0 {
                tracing::warn!(
                    "neither side was given the {data_packets} data packets: XDP reads only reports"
                );
            }
            if too_long > 0 {
                tracing::warn!("neither side was given the {too_long} frames of over {MAX_FRAME_LEN} bytes");
            }
        }
    }
}

/// Every report goes to one port, whichever it was captured on.
pub fn push(frames: &mut Frames, time: Timestamp, sender: IpAddr, payload: &[u8]) -> bool {
    frames.push(time, sender, DEFAULT_REPORT_PORT, payload)
}
