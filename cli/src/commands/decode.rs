//! `hopscope decode`: a line for each report, in the device's own units.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::net::IpAddr;

use anyhow::Result;
use hopscope_events::{FlowKey, Timestamp};
use hopscope_reporter::capture::CapturedReport;
use hopscope_wire::Refusal;
use hopscope_wire::int::{self, Hop, ReportError};
use serde::Serialize;

use crate::args::Decode;
use crate::config::Config;
use crate::output::{Printer, Style, Table};
use crate::playback::Playback;

/// Rejections are listed for this many pairs of sender and cause, and only counted past that.
const MAX_LISTED: usize = 100;

#[derive(Serialize)]
struct Line {
    frame: u64,
    #[serde(flatten)]
    flow: FlowKey,
    hops: Vec<Hop>,
    time: Timestamp,
    sender: IpAddr,
    version: &'static str,
    sequence: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dropped: bool,
}

#[derive(Default)]
struct Rejections {
    /// The cause, the first frame and the count.
    listed: BTreeMap<(IpAddr, &'static str), (ReportError, u64, u64)>,
    unlisted: u64,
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
        if self.unlisted > 0 {
            tracing::warn!("rejected {} more from other senders", self.unlisted);
        }
    }
}

pub fn decode(arguments: &Decode, config: &Config, style: Style) -> Result<()> {
    let mut playback = Playback::open(&arguments.file, &arguments.capture, config, true)?;
    // Only the JSON holds every field, so that is what a file or a pipe gets.
    let style = if arguments.table || std::io::stdout().is_terminal() { style } else { Style::Json };
    let (mut printer, mut rejections, mut lines) = (Printer::new(style), Rejections::default(), Vec::new());
    loop {
        let has_more =
            playback.read_more(|captured| {
                let CapturedReport { frame, time, sender, payload } = captured;
                let mut reports = Vec::new();
                let source =
                    int::parse_datagram(payload, config.reporter.format_of(sender).dialect, |report| {
                        match report {
                            Ok(report) => reports.push(report),
                            Err(cause) => rejections.count(&captured, cause),
                        }
                    });
                let Some(source) = source else { return };
                let (version, sequence) = (source.version.name(), source.sequence);
                lines.extend(reports.iter().map(|report| Line {
                    frame,
                    flow: report.flow,
                    hops: report.hops(),
                    time,
                    sender,
                    version,
                    sequence,
                    dropped: report.flags.dropped,
                }));
            })?;
        lines.drain(..).try_for_each(|line| printer.row(Table::Reports, &line))?;
        printer.flush()?;
        if !has_more {
            break;
        }
    }
    playback.finish();
    rejections.warn();
    Ok(())
}
