//! `hopscope doctor`: packets arrive, so why is the dashboard empty?

mod arrival;
mod findings;
mod layout;
mod patient;
mod portrait;
mod prescription;
mod sinks;
mod survey;

use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_events::Span;
use hopscope_net::UdpPort;
use hopscope_reporter::capture::{CapturedReport, Sorter};
use serde_json::json;

use self::findings::{Diagnosis, Severity};
use self::portrait::Portrait;
use self::survey::Survey;
use crate::args::Doctor;
use crate::config::Config;
use crate::failure::unusable;
use crate::interface::open_interface;
use crate::live::StopSignal;
use crate::output::{Printer, Style};
use crate::playback::Playback;

const IDLE_WAIT: Duration = Duration::from_millis(1);
const LAST_READS: Duration = Duration::from_secs(1);

/// Where the packets came from, which decides what their absence means.
enum Vantage<'a> {
    Capture,
    /// With the packets that the kernel dropped meanwhile for a bad header or checksum, on any port.
    Port {
        kernel_refused: u64,
    },
    Interface(&'a str),
}

pub fn doctor(arguments: &Doctor, config: &Config, style: Style) -> Result<()> {
    let mut survey = Survey::new(config);
    let vantage = match (&arguments.file, &config.reporter.interface) {
        (Some(file), _) => {
            let mut playback = Playback::open(file, &arguments.capture, config, false)?;
            playback.add_report_port(config.reporter.listen.port());
            while playback.read_frames(|frame, report| survey.see_frame(frame, report, true))? {}
            playback.warn_of_file();
            Vantage::Capture
        }
        (None, Some(name)) => watch_interface(name, arguments, config, &mut survey)?,
        (None, None) => watch_port(arguments.duration, config, &mut survey)?,
    };

    let mut printer = Printer::new(style);
    for (address, sender) in &survey.senders {
        let portrait = Portrait::new(*address, sender, survey.formats.of(*address));
        printer.line(&portrait, &portrait.to_string())?;
    }
    // The flag says only where doctor is to look.
    let reads_interface = config.reporter.interface.is_some() && arguments.interface.is_none();
    let mut diagnosis = Diagnosis::new(&survey, &vantage, config, reads_interface);
    sinks::check(config, &mut diagnosis);
    diagnosis.findings.sort_by_key(|finding| finding.severity);
    diagnosis.findings.iter().try_for_each(|finding| printer.line(finding, &finding.to_string()))?;

    let toml = diagnosis.prescription.to_string();
    if !toml.is_empty() {
        let text = format!(
            "\nUse this as the --config file, or merge its keys into the sections of yours:\n\n{toml}"
        );
        printer.line(&json!({"type": "configuration", "toml": toml}), &text)?;
    }
    let count = |severity| diagnosis.findings.iter().filter(|finding| finding.severity == severity).count();
    let (problems, warnings) = (count(Severity::Problem), count(Severity::Warning));
    let (packets, senders) = (survey.packets, survey.senders.len());
    Ok(printer.line(
        &json!({"type": "summary", "packets": packets, "senders": senders, "problems": problems, "warnings": warnings}),
        &format!("Packets: {packets}. Senders: {senders}. Problems: {problems}. Warnings: {warnings}."),
    )?)
}

/// Repeats `step`, which says whether it found packets, until the time is up or the user has had enough,
/// and then while packets are waiting.
fn watch(duration: Span, stop: &StopSignal, mut step: impl FnMut() -> std::io::Result<bool>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < duration.into() && !stop.is_set() {
        if !step()? {
            std::thread::sleep(IDLE_WAIT);
        }
    }
    let deadline = Instant::now() + LAST_READS;
    while step()? && Instant::now() < deadline {}
    Ok(())
}

fn watch_port(duration: Span, config: &Config, survey: &mut Survey) -> Result<Vantage<'static>> {
    let (stop, listen, refused_before) = (StopSignal::install()?, config.reporter.listen, kernel_refusals());
    let mut port = UdpPort::bind(listen).map_err(|error| {
        unusable(format!(
            "cannot listen on {listen}: {error}; beside a running hopscope, use --interface NAME"
        ))
    })?;
    let address = port.address()?;
    tracing::info!("listening for reports on UDP {address} for {duration}");
    watch(duration, &stop, || {
        port.receive(|time, sender, train| {
            for payload in train.packets() {
                survey.see_datagram(
                    CapturedReport { frame: 0, time, sender: sender.ip(), payload, link: None },
                    address.port(),
                );
            }
        })
    })?;
    survey.kernel_drops = port.kernel_drops().unwrap_or(0);
    Ok(Vantage::Port { kernel_refused: kernel_refusals().saturating_sub(refused_before) })
}

fn watch_interface<'a>(
    name: &'a str,
    arguments: &Doctor,
    config: &Config,
    survey: &mut Survey,
) -> Result<Vantage<'a>> {
    let (stop, mut interface) = (StopSignal::install()?, open_interface(name)?);
    let mut sorter = Sorter::new(&arguments.capture.ports, &config.reporter);
    sorter.add_report_port(config.reporter.listen.port());
    watch(arguments.duration, &stop, || {
        interface.receive(|frame, is_for_host| survey.see_frame(&frame, sorter.sort(&frame), is_for_host))
    })?;
    survey.kernel_drops = interface.kernel_drops();
    Ok(Vantage::Interface(name))
}

/// Linux's count of IPv4 packets with a bad header, and of UDP datagrams with a bad checksum.
fn kernel_refusals() -> u64 {
    let table = std::fs::read_to_string("/proc/net/snmp").unwrap_or_default();
    let count = |section: &str, name: &str| -> Option<u64> {
        let mut lines = table.lines().filter(|line| line.starts_with(section)).map(str::split_whitespace);
        lines.next()?.zip(lines.next()?).find(|(heading, _)| *heading == name)?.1.parse().ok()
    };
    count("Ip:", "InHdrErrors").unwrap_or(0) + count("Udp:", "InCsumErrors").unwrap_or(0)
}
