//! The simulated network as a source of reports: in step with the wall clock, or written to a capture.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use anyhow::{Context, Result};
use hopscope_fabric::{Fabric, FabricConfig, Scenario};
use hopscope_model::{Span, Timestamp};
use hopscope_reporter::DEFAULT_REPORT_PORT;
use hopscope_settings::{Config, invalid_input};
use hopscope_wire::{PacketBatch, pcap};
use serde::Serialize;

use crate::signals::StopSignal;
use crate::sockets::Destination;
use crate::storage::create_output;

const CAPTURE_STEP: Span = Span::from_millis(100);
const SEND_STEP: Span = Span::from_millis(2);
/// After a longer stall, such as a laptop's sleep, the simulation resumes and does not catch up.
const LONGEST_STEP: Span = Span::from_secs(1);

pub(crate) struct PacedFabric {
    pub fabric: Fabric,
    start: Timestamp,
    simulated: Timestamp,
    wall: Timestamp,
}

impl PacedFabric {
    pub fn new(config: &FabricConfig, now: Timestamp) -> Self {
        Self { fabric: Fabric::new(config, now), start: now, simulated: now, wall: now }
    }

    pub fn elapsed(&self) -> Span {
        self.simulated.since(self.start)
    }

    /// Emits the reports since the last call, timed by the wall clock.
    pub fn advance(&mut self, now: Timestamp, mut emit: impl FnMut(Timestamp, Ipv4Addr, &[u8])) {
        let until = self.simulated + now.since(self.wall).min(LONGEST_STEP);
        (self.simulated, self.wall) = (until, now);
        self.fabric.advance(until, |time, sink, payload| emit(now - until.since(time), sink, payload));
    }
}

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

/// The files that record the staged incidents, and the traffic.
pub struct Truth {
    incidents: Option<File>,
    traffic: Option<File>,
}

impl Truth {
    pub fn create(incidents: Option<&Path>, traffic: Option<&Path>, config: &FabricConfig) -> Result<Self> {
        if traffic.is_some() && matches!(config.scenario, Scenario::FatTree | Scenario::Large) {
            return Err(invalid_input("--traffic-truth needs a --scenario other than fat-tree and large"));
        }
        Ok(Self {
            incidents: incidents.map(create_output).transpose()?,
            traffic: traffic.map(create_output).transpose()?,
        })
    }

    /// Writes what has finished, and has the fabric keep what finishes next.
    fn record(&mut self, fabric: &mut Fabric) -> Result<()> {
        write_lines(&mut self.incidents, &fabric.take_incidents(), "--truth")?;
        let traffic = fabric.details.traffic.replace(Vec::new());
        write_lines(&mut self.traffic, &traffic.unwrap_or_default(), "--traffic-truth")
    }

    fn record_unfinished(&mut self, fabric: &Fabric) -> Result<()> {
        write_lines(&mut self.incidents, &fabric.unfinished_incidents(), "--truth")?;
        write_lines(&mut self.traffic, &fabric.unfinished_traffic(), "--traffic-truth")
    }
}

fn write_lines(file: &mut Option<File>, records: &[impl Serialize], flag: &str) -> Result<()> {
    let Some(file) = file else { return Ok(()) };
    for record in records {
        writeln!(file, "{}", serde_json::to_string(record)?)
            .with_context(|| format!("cannot write the {flag} file"))?;
    }
    Ok(())
}

pub fn write(path: &Path, duration: Span, config: &Config, truth: &mut Truth) -> Result<()> {
    let (mut file, mut capture) = (create_output(path)?, Vec::new());
    let (end, mut reports) = (Timestamp::now().max(Timestamp(duration.0)), 0_u64);
    let mut now = end - duration;
    let mut fabric = Fabric::new(&config.fabric, now);
    pcap::append_file_header(&mut capture);
    truth.record(&mut fabric)?;
    while !capture.is_empty() || now < end {
        now = end.min(now + CAPTURE_STEP);
        fabric.advance(now, |time, sink, payload| {
            reports += 1;
            append_report(&mut capture, time, sink, payload);
        });
        file.write_all(&capture).with_context(|| format!("cannot write {}", path.display()))?;
        capture.clear();
        truth.record(&mut fabric)?;
    }
    tracing::info!("wrote {reports} reports to {}", path.display());
    truth.record_unfinished(&fabric)
}

pub fn send(address: &str, duration: Option<Span>, config: &Config, truth: &mut Truth) -> Result<()> {
    let (stop, mut destination) = (StopSignal::install()?, Destination::open(address, "--send")?);
    let (mut paced, mut batch) = (PacedFabric::new(&config.fabric, Timestamp::now()), PacketBatch::default());
    let (mut reports, mut failed) = (0_u64, 0);
    truth.record(&mut paced.fabric)?;
    tracing::info!("sending reports to {address}");
    while !stop.is_set() && duration.is_none_or(|duration| paced.elapsed() < duration) {
        std::thread::sleep(SEND_STEP.into());
        paced.advance(Timestamp::now(), |_, _, payload| {
            reports += 1;
            batch.push(payload.len()).copy_from_slice(payload);
        });
        failed += destination.send(&mut batch);
        truth.record(&mut paced.fabric)?;
    }
    tracing::info!("sent {} reports", reports - failed);
    anyhow::ensure!(failed == 0, "{failed} reports could not be sent to {address}");
    truth.record_unfinished(&paced.fabric)
}
