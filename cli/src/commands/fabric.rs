//! `hopscope fabric`: the simulated network as a source of reports for something else.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use anyhow::{Context, Result};
use hopscope_events::{Span, Timestamp};
use hopscope_fabric::{Fabric, Incident};
use hopscope_reporter::DEFAULT_REPORT_PORT;
use hopscope_wire::{PacketBatch, pcap};

use crate::args;
use crate::config::Config;
use crate::live::{Destination, StopSignal, wall_clock};
use crate::paced_fabric::PacedFabric;

const CAPTURE_DURATION: Span = Span::from_secs(30);
const CAPTURE_STEP: Span = Span::from_millis(100);
const SEND_STEP: Span = Span::from_millis(2);

/// Adds a report to a capture as its sink would have sent it.
pub fn append_report(capture: &mut Vec<u8>, time: Timestamp, sink: Ipv4Addr, payload: &[u8]) {
    let collector = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), DEFAULT_REPORT_PORT);
    pcap::append_udp_frame(
        capture,
        time,
        (SocketAddrV4::new(sink, DEFAULT_REPORT_PORT), collector),
        0,
        payload,
    );
}

struct Truth(Option<File>);

impl Truth {
    fn record(&mut self, incidents: impl IntoIterator<Item = Incident>) -> Result<()> {
        let Some(file) = &mut self.0 else { return Ok(()) };
        for incident in incidents {
            writeln!(file, "{}", serde_json::to_string(&incident)?)
                .context("cannot write the --truth file")?;
        }
        Ok(())
    }
}

pub fn fabric(arguments: &args::Fabric, config: &Config) -> Result<()> {
    let mut truth = Truth(arguments.truth.as_deref().map(super::create).transpose()?);
    let fabric = match (&arguments.send, &arguments.write) {
        (Some(address), _) => send(address, arguments.duration, config, &mut truth)?,
        (_, path) => write(
            path.as_deref().context("no destination")?,
            arguments.duration.unwrap_or(CAPTURE_DURATION),
            config,
            &mut truth,
        )?,
    };
    truth.record(fabric.unfinished_incident())
}

fn write(path: &Path, duration: Span, config: &Config, truth: &mut Truth) -> Result<Fabric> {
    let (mut file, mut capture) = (super::create(path)?, Vec::new());
    let (end, mut reports) = (wall_clock().max(Timestamp(duration.0)), 0_u64);
    let mut now = end - duration;
    let mut fabric = Fabric::new(&config.fabric, now);
    pcap::append_file_header(&mut capture);
    while !capture.is_empty() || now < end {
        now = end.min(now + CAPTURE_STEP);
        fabric.advance(now, |time, sink, payload| {
            reports += 1;
            append_report(&mut capture, time, sink, payload);
        });
        file.write_all(&capture).with_context(|| format!("cannot write {}", path.display()))?;
        capture.clear();
        truth.record(fabric.take_incidents())?;
    }
    tracing::info!("wrote {reports} reports to {}", path.display());
    Ok(fabric)
}

fn send(address: &str, duration: Option<Span>, config: &Config, truth: &mut Truth) -> Result<Fabric> {
    let (stop, mut destination) = (StopSignal::install()?, Destination::open(address, "--send")?);
    let (mut paced, mut batch) = (PacedFabric::new(&config.fabric, wall_clock()), PacketBatch::default());
    let (mut reports, mut failed) = (0_u64, 0);
    tracing::info!("sending reports to {address}");
    while !stop.is_set() && duration.is_none_or(|duration| paced.elapsed() < duration) {
        std::thread::sleep(SEND_STEP.into());
        paced.advance(wall_clock(), |_, _, payload| {
            reports += 1;
            batch.push(payload.len()).copy_from_slice(payload);
        });
        failed += destination.send(&mut batch);
        truth.record(paced.fabric.take_incidents())?;
    }
    tracing::info!("sent {} reports", reports - failed);
    anyhow::ensure!(failed == 0, "{failed} reports could not be sent to {address}");
    Ok(paced.fabric)
}
