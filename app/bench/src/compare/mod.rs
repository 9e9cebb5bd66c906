//! `hopscope compare`. `docs/internals/baseline.md` says what each figure includes.

mod agreement;
mod delay;
mod figures;
mod page;
mod sides;
mod sweep;
mod synthetic;
mod traffic;
mod trial;
pub(crate) mod yardstick;

use std::num::NonZeroU32;
use std::path::PathBuf;

use crate::{Finding, settings};
use anyhow::Result;
use hopscope_fabric::WorkloadKind;
use hopscope_model::EventType;
use hopscope_reporter::{Formats, SenderConfig, TimeUnits};
use serde_json::{Value, json};

use hopscope_runtime::Playback;
use hopscope_runtime::StopSignal;
use hopscope_settings::Config;
use traffic::Traffic;
use trial::Trial;

/// A whole refresh period at the default settings, since refreshes come in a burst.
const WORKLOAD_REPORTS: u64 = 10_000_000;
const FEWEST_TO_TIME: u64 = 100_000;
/// With no warm-up, the first touch of the collector's memory shows in fewer than this.
const FEWEST_FROM_COLD: u64 = 3_000_000;

/// What is `None` is chosen to suit the rest.
pub struct Options {
    /// A capture in place of a workload, and its report ports if they are given.
    pub file: Option<PathBuf>,
    pub ports: Vec<u16>,
    pub workload: WorkloadKind,
    pub flows: Option<u32>,
    pub reports: Option<u64>,
    pub warm_up: Option<u64>,
    /// The page of charts to write.
    pub sweep: Option<PathBuf>,
}

/// Takes each result as it comes.
pub type Output<'a> = &'a mut dyn FnMut(Finding) -> Result<()>;

pub fn run(options: &Options, config: &Config, output: Output<'_>) -> Result<()> {
    // An orderly stop removes the temporary journals.
    let stop = StopSignal::install()?;
    if let Some(cause) = hopscope_runtime::baseline::unsupported(config) {
        tracing::warn!("{cause}: expect its events to differ");
    }
    let config = &settings::for_workload(options.workload, &with_time_units(options, config)?);
    if let Some(page) = &options.sweep {
        return sweep::run(page, options, config, &stop, output);
    }
    let mut traffic = match &options.file {
        Some(file) => Traffic::capture(file, Playback::open(&[file], &options.ports, config, false)?),
        None => {
            let flows = options.flows.and_then(NonZeroU32::new).unwrap_or(options.workload.default_flows());
            let reports = options.reports.unwrap_or(WORKLOAD_REPORTS);
            Traffic::workload(options.workload, flows, options.warm_up, reports, config)?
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
    let mut text = figures.to_string();
    let is_spread = figures.events_only_pipeline.contains_key(EventType::PathSet.name());
    if is_spread {
        text += "\n\nThis traffic spreads flows over paths. The XDP collector follows single paths only, and exports \
            each move, where the pipeline learns sets of paths. Their events of flows therefore differ.";
    }
    if matches!(options.workload, WorkloadKind::Postcards | WorkloadKind::Mixed) {
        text += "\n\nThe XDP collector does not join postcards into paths, so it does less work and lacks those events.";
    }
    let mut figures = json!(figures);
    figures["has_path_sets"] = is_spread.into();
    output(Finding { text, figures })
}

/// The costs alone, with `warm_up` as the most that is spent on warming up.
pub(crate) fn briefly(
    kind: WorkloadKind,
    (warm_up, reports): (u64, u64),
    config: &Config,
    stop: &StopSignal,
) -> Result<Value> {
    let config = &settings::for_workload(kind, config).in_nanoseconds();
    let mut traffic = Traffic::workload(kind, kind.default_flows(), None, reports, config)?;
    traffic.warm_up = traffic.warm_up.min(warm_up);
    Ok(json!(Trial::new(config, &traffic)?.measure(&mut traffic, stop)?))
}

/// States every sender's unit. Each side would otherwise learn it at its own moment, and their events would differ.
fn with_time_units(options: &Options, config: &Config) -> Result<Config> {
    let (formats, mut units) = (Formats::new(&config.reporter), TimeUnits::default());
    if let Some(file) = options.file.as_ref().filter(|file| file.is_file()) {
        let mut playback = Playback::open(&[file], &options.ports, config, false)?;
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
