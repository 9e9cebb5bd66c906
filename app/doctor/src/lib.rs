//! `hopscope doctor`: packets arrive, so why is the dashboard empty?

mod arrival;
mod capture_checks;
mod findings;
mod layout;
mod samples;
mod sender_checks;
mod sender_summary;
mod sinks;
mod suggested_settings;
mod survey;
mod unnamed;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_model::Span;
use hopscope_net::UdpPort;
use hopscope_reporter::accept_zero_checksums;
use hopscope_reporter::capture::{CapturedReport, Classifier};

use crate::arrival::PacketOrigin;
use crate::findings::Diagnosis;
pub use crate::findings::{Finding, Severity};
use crate::sender_checks::SenderChecks;
pub use crate::sender_summary::SenderSummary;
use crate::survey::Survey;
use hopscope_runtime::Playback;
use hopscope_runtime::StopSignal;
use hopscope_runtime::{bind_sflow_port, open_interface};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

const IDLE_WAIT: Duration = Duration::from_millis(1);
const LAST_READS: Duration = Duration::from_secs(1);

/// What to look at. With no file, that is `reporter.interface` if it is set, and otherwise the report port.
pub struct Target<'a> {
    pub files: &'a [PathBuf],
    /// The report ports, or none to find them from the traffic.
    pub ports: &'a [u16],
    /// How long to watch an interface or the port.
    pub duration: Span,
    /// `reporter.interface` only says where to look, and is no setting of the appliance.
    pub is_interface_a_flag: bool,
}

pub struct Examination {
    pub packets: u64,
    pub senders: Vec<SenderSummary>,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// TOML that would fix them, or nothing.
    pub settings: String,
}

pub fn examine(target: &Target<'_>, config: &Config) -> Result<Examination> {
    let mut survey = Survey::new(config);
    let origin = match (target.files, &config.reporter.interface) {
        (files @ [_, ..], _) => {
            let mut playback = Playback::open(files, target.ports, config, false)?;
            playback.add_report_port(config.reporter.listen.port());
            while playback.read_frames(|frame, report| survey.see_frame(frame, report, true))? {}
            playback.warn_of_file();
            survey.take_notes_of(playback.classifier());
            PacketOrigin::Capture
        }
        ([], Some(name)) => watch_interface(name, target, config, &mut survey)?,
        ([], None) => watch_port(target.duration, config, &mut survey)?,
    };
    survey.finish();
    let senders = survey.senders.iter();
    let senders =
        senders.map(|(address, sender)| SenderSummary::new(*address, sender, survey.formats.of(*address)));
    let reads_interface = config.reporter.interface.is_some() && !target.is_interface_a_flag;
    let mut diagnosis = Diagnosis::default();
    diagnosis.check_arrival(&survey, &origin, config);
    diagnosis.check_capture(&survey);
    diagnosis.check_delivery(&survey, &origin, config, reads_interface);
    for (&address, sender) in &survey.senders {
        let format = survey.formats.of(address);
        SenderChecks { address, sender, format, diagnosis: &mut diagnosis }.examine(&config.detect);
    }
    unnamed::check(&survey.nodes, config, &mut diagnosis);
    sinks::check(config, &mut diagnosis);
    diagnosis.findings.sort_by_key(|finding| finding.severity);
    let settings = diagnosis.suggested_settings.to_string();
    Ok(Examination {
        packets: survey.packets,
        senders: senders.collect(),
        findings: diagnosis.findings,
        settings,
    })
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

fn watch_port(duration: Span, config: &Config, survey: &mut Survey) -> Result<PacketOrigin<'static>> {
    let (stop, listen, refused_before) =
        (StopSignal::install()?, config.reporter.address(), kernel_refusals());
    let port = UdpPort::bind(listen).map_err(|error| {
        invalid_input(format!(
            "cannot listen on {listen}: {error}; beside a running hopscope, use --interface NAME"
        ))
    })?;
    let (address, _) = (port.address()?, accept_zero_checksums(&port));
    let mut ports = Vec::from_iter([port].into_iter().chain(bind_sflow_port(&config.reporter)?));
    tracing::info!("listening for reports on UDP {address} for {duration}");
    watch(duration, &stop, || {
        ports.iter_mut().try_fold(false, |has_received, port| {
            let number = port.address()?.port();
            let see = |time, sender: std::net::SocketAddr, train: hopscope_wire::Train<'_>| {
                for payload in train.packets() {
                    survey.see_datagram(
                        CapturedReport { frame: 0, time, sender: sender.ip(), payload, link: None },
                        number,
                        false,
                    );
                }
            };
            Ok(port.receive(see)? || has_received)
        })
    })?;
    survey.kernel_drops = ports.iter().filter_map(UdpPort::kernel_drops).sum();
    Ok(PacketOrigin::Port { kernel_refused: kernel_refusals().saturating_sub(refused_before) })
}

fn watch_interface<'a>(
    name: &'a str,
    target: &Target<'_>,
    config: &Config,
    survey: &mut Survey,
) -> Result<PacketOrigin<'a>> {
    let (stop, mut interface) = (StopSignal::install()?, open_interface(name)?);
    let mut classifier = Classifier::new(target.ports, &config.reporter);
    classifier.add_report_port(config.reporter.listen.port());
    watch(target.duration, &stop, || {
        interface.receive(|frame, is_for_host| {
            classifier.sort(&frame, |frame, report| survey.see_frame(frame, report, is_for_host))
        })
    })?;
    classifier.finish(|frame, report| survey.see_frame(frame, report, true));
    survey.take_notes_of(&classifier);
    survey.kernel_drops = interface.kernel_drops();
    Ok(PacketOrigin::Interface(name))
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
