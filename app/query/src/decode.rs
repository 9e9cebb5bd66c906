//! Decodes each report or packet of a capture that carries telemetry, in the device's own units.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use hopscope_model::{FlowKey, Timestamp};
use hopscope_reporter::Formats;
use hopscope_reporter::capture::CapturedReport;
use hopscope_runtime::Playback;
use hopscope_settings::Config;
use hopscope_wire::int::{Hop, Report, ReportError, Source};
use hopscope_wire::vendor::{self, Sample, VendorFormat};
use hopscope_wire::{Foreign, Refusal, RefusalCounts};
use serde::Serialize;

/// Rejections are listed for this many pairs of sender and cause, and only counted past that.
const MAX_LISTED: usize = 100;

#[derive(Serialize)]
pub struct DecodedReport {
    frame: u64,
    #[serde(flatten)]
    flow: Option<FlowKey>,
    hops: Vec<Hop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hole_at: Option<usize>,
    time: Timestamp,
    sender: IpAddr,
    /// This and the sequence number are the report's, and a data packet has neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    header: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    carrier: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    postcard: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    congested: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dropped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    drop_code: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drop_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stack_unread: Option<&'static str>,
    /// What a sample of sFlow or Mirror-on-Drop holds besides.
    #[serde(flatten)]
    further: Option<serde_json::Value>,
}

impl DecodedReport {
    fn new(captured: &CapturedReport<'_>, source: Option<Source>, report: &Report<'_>) -> Self {
        let (hops, cause) = (report.hops(), report.cause());
        Self {
            frame: captured.frame,
            flow: report.packet.map(|_| report.flow),
            hole_at: report.hole_at(&hops),
            hops: hops.into_vec(),
            time: captured.time,
            sender: captured.sender,
            version: source.map(|source| source.version.name()),
            sequence: source.map(|source| source.sequence),
            header: report.inband.map(|inband| inband.protocol.name()),
            carrier: report.inband.map(|inband| inband.carrier.name()),
            postcard: report.is_postcard(),
            congested: report.flags.congested,
            dropped: report.flags.dropped,
            drop_code: cause.map(|cause| cause.code),
            drop_reason: cause.map(|cause| cause.name()),
            stack_unread: report.stack_fault.map(Refusal::name),
            further: None,
        }
    }
}

fn further_fields(sample: &Sample<'_>) -> Option<serde_json::Value> {
    sample.sflow.map(serde_json::to_value).or(sample.mirrored.map(serde_json::to_value))?.ok()
}

#[derive(Default)]
struct Rejections {
    /// The cause, the first frame and the count.
    listed: BTreeMap<(IpAddr, &'static str), (ReportError, u64, u64)>,
    unlisted: u64,
    other_protocols: RefusalCounts<Foreign>,
}

impl Rejections {
    fn count(&mut self, captured: &CapturedReport<'_>, cause: ReportError) {
        let key = (captured.sender, cause.name());
        if self.listed.len() < MAX_LISTED || self.listed.contains_key(&key) {
            self.listed.entry(key).or_insert((cause, captured.frame, 0)).2 += 1;
        } else {
            self.unlisted += 1;
        }
    }

    fn warn(self) {
        for ((sender, name), (cause, frame, count)) in self.listed {
            tracing::warn!("rejected {count} from {sender}, first in frame {frame}, as {name}: {cause}");
        }
        for (protocol, count) in self.other_protocols.counts() {
            tracing::warn!("passed over {count} datagrams of {protocol} that were sent to a report port");
        }
        if self.unlisted > 0 {
            tracing::warn!("rejected {} more from other senders", self.unlisted);
        }
    }
}

/// Visits the reports a batch at a time, as they are read, and then logs those that were rejected.
pub fn decode(
    files: &[PathBuf],
    ports: &[u16],
    config: &Config,
    mut visit: impl FnMut(&[DecodedReport]) -> Result<()>,
) -> Result<()> {
    let mut playback = Playback::open(files, ports, config, true)?;
    let (mut rejections, mut batch) = (Rejections::default(), Vec::new());
    let formats = Formats::new(&config.reporter);
    loop {
        let has_more = playback.read_frames(|frame, captured| {
            let Some(captured) = captured else { return };
            if let Some(protocol) = captured.foreign() {
                return rejections.other_protocols.count(protocol);
            }
            let mut reports = Vec::new();
            let mut take = |outcome: Result<_, ReportError>| match outcome {
                Ok(report) => reports.push(report),
                // The capture is to blame, and says so itself.
                Err(cause) if frame.cut.is_some() && cause.may_be_cut() => {}
                Err(cause) => rejections.count(&captured, cause),
            };
            let source = match captured.vendor() {
                Some(kind @ (VendorFormat::Sflow | VendorFormat::MirrorOnDrop)) => {
                    vendor::parse_samples(kind, captured.sender, captured.payload, |sample| {
                        take(sample.map(|it| (Report::of_sample(it), further_fields(it))))
                    })
                }
                _ => captured.parse(formats.of(captured.sender), |report| take(report.map(|it| (it, None)))),
            };
            let decoded = |(report, further)| DecodedReport {
                further,
                ..DecodedReport::new(&captured, source, &report)
            };
            batch.extend(reports.into_iter().map(decoded));
        })?;
        visit(&batch)?;
        batch.clear();
        if !has_more {
            break;
        }
    }
    playback.finish();
    rejections.warn();
    Ok(())
}
