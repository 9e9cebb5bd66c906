//! `hopscope compare`. `docs/baseline.md` says what each figure includes.

mod agreement;
mod delay;
mod figures;
mod page;
mod sides;
mod sweep;
mod synthetic;
mod traffic;
mod trial;
mod yardstick;

use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hopscope_fabric::WorkloadKind;
use hopscope_reporter::{Formats, SenderConfig, TimeUnits};

use crate::args::CaptureOptions;
use crate::config::Config;
use crate::live::StopSignal;
use crate::output::{Printer, Style};
use crate::playback::Playback;
use traffic::Traffic;
use trial::Trial;

/// A whole refresh period at the default settings, since refreshes come in a burst.
const WORKLOAD_REPORTS: u64 = 10_000_000;
const FEWEST_TO_TIME: u64 = 100_000;
/// With no warm-up, the first touch of the collector's memory shows in fewer than this.
const FEWEST_FROM_COLD: u64 = 3_000_000;

#[derive(Args)]
pub struct Arguments {
    /// A pcap or pcapng file to use in place of a workload, or - for standard input
    #[arg(conflicts_with_all = ["workload", "flows", "reports", "warm_up", "sweep"])]
    file: Option<PathBuf>,
    /// fat-tree or churn
    #[arg(long, default_value = "fat-tree", conflicts_with = "sweep")]
    workload: WorkloadKind,
    /// Flows in the workload; with --sweep, the most [default: 5000 in fat-tree, otherwise 1000000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    flows: Option<u32>,
    /// Reports to measure [default: 10000000; with --sweep, 500000 for each bar]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000_000_000))]
    reports: Option<u64>,
    /// Reports before those [default: until every flow is known, and in churn until flows expire]
    #[arg(long, value_name = "N", conflicts_with = "sweep", value_parser = clap::value_parser!(u64).range(..=10_000_000_000))]
    warm_up: Option<u64>,
    /// Vary hops, flows, fields, event rate and filtering, and write a page of charts
    #[arg(long, value_name = "OUT.html", num_args = 0..=1, default_missing_value = "compare.html")]
    sweep: Option<PathBuf>,
    #[command(flatten)]
    pub capture: CaptureOptions,
}

pub fn run(arguments: &Arguments, config: &Config, style: Style) -> Result<()> {
    // An orderly stop removes the temporary journals.
    let (stop, mut printer) = (StopSignal::install()?, Printer::new(style));
    if cfg!(debug_assertions) {
        tracing::warn!("this is a debug build: its speed says nothing of a release build's");
    }
    if let Some(cause) = super::setup::unsupported(config) {
        tracing::warn!("{cause}: expect its events to differ");
    }
    let config = &with_time_units(arguments, config)?;
    if let Some(page) = &arguments.sweep {
        return sweep::run(page, arguments, config, &stop, &mut printer);
    }
    let mut traffic = match &arguments.file {
        Some(file) => Traffic::capture(file, Playback::open(file, &arguments.capture, config, false)?),
        None => {
            let flows =
                arguments.flows.and_then(NonZeroU32::new).unwrap_or(arguments.workload.default_flows());
            let reports = arguments.reports.unwrap_or(WORKLOAD_REPORTS);
            Traffic::workload(arguments.workload, flows, arguments.warm_up, reports, config)?
        }
    };
    let mut trial = Trial::new(config, &traffic)?;
    let mut figures = trial.measure(&mut traffic, &stop)?;
    (figures.xdp_delay_ms, figures.pipeline_delay_ms) = trial.measure_delays(&mut traffic)?;
    if figures.reports < FEWEST_TO_TIME {
        tracing::warn!("{} reports are too few to time: only the events mean anything", figures.reports);
    } else if figures.warm_up_reports == 0 && figures.reports < FEWEST_FROM_COLD {
        tracing::warn!(
            "with so few reports, the pipeline's cost is largely that of first touching its memory"
        );
    }
    Ok(printer.line(&figures, &figures.to_string())?)
}

/// States every sender's unit. Each side would otherwise learn it at its own moment, and their events would differ.
fn with_time_units(arguments: &Arguments, config: &Config) -> Result<Config> {
    let (formats, mut units) = (Formats::new(&config.reporter), TimeUnits::default());
    if let Some(file) = arguments.file.as_ref().filter(|file| file.is_file()) {
        let mut playback = Playback::open(file, &arguments.capture, config, false)?;
        while playback.read_more(|report| _ = units.observe(&report, formats.of(report.sender)))? {}
        units.conclude();
    }
    let mut config = config.clone().in_nanoseconds();
    config.reporter.senders.extend(units.learned().into_iter().map(|(sender, unit)| SenderConfig {
        address: sender.into(),
        time_unit: Some(unit),
        ..SenderConfig::default()
    }));
    Ok(config)
}
