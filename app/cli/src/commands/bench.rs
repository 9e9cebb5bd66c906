//! `hopscope bench` and `compare`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand, ValueEnum};
use hopscope_bench::compare::Options;
use hopscope_bench::{BenchName, Finding, Settings, Size, User, detection};
use hopscope_fabric::{Scenario, WorkloadKind};
use hopscope_model::Span;
use hopscope_settings::{Config, Sources};

use crate::flags::CaptureFlags;
use crate::output::{Printer, Style};

/// Measure speed, memory and key survival on this machine
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Bench {
    #[command(subcommand)]
    command: Option<BenchCommand>,
    /// The benchmarks to run [default: all but `receive` and `targets`, which takes a few minutes, 2 GiB of memory and 1 GiB of disk]
    names: Vec<BenchName>,
    /// The workload of `replay`, `cores` and `inventory`; may be repeated
    #[arg(long = "workload", value_name = "WORKLOAD", default_value = "fat-tree", value_parser = workload())]
    workloads: Vec<WorkloadKind>,
    /// The number of reports in each workload
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(1000..=20_000_000))]
    reports: u64,
    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

#[derive(Subcommand)]
enum BenchCommand {
    /// Write a workload as a capture
    Generate {
        /// The pcap file to write
        file: PathBuf,
        /// The workload to write
        #[arg(long, default_value = "fat-tree", value_parser = workload())]
        workload: WorkloadKind,
        /// The number of reports to write
        #[arg(long, default_value_t = 3_000_000)]
        reports: u64,
    },
    /// Score the incidents found in the simulator's scenarios against those that were staged
    ///
    /// Each scenario runs with every report and with one in 100. The result is a Markdown table.
    Detection {
        /// The scenarios to run, as for `fabric --scenario` [default: all]
        scenarios: Vec<Scenario>,
        /// The seeds to run each with: one, or a range such as 1-50
        #[arg(long, default_value = "1", value_name = "FIRST-LAST", value_parser = seed_range)]
        seeds: RangeInclusive<u64>,
        /// How long to run a scenario that stages nothing
        #[arg(long, default_value = "12s", value_name = "DURATION")]
        healthy: Span,
        /// Run each scenario for this long and to the end of its next cause, in place of one round of its causes
        #[arg(long, value_name = "DURATION")]
        duration: Option<Span>,
        /// Leave out the run with one report in 100
        #[arg(long)]
        unsampled: bool,
        /// After the table, describe each missed cause and each wrong incident
        #[arg(long)]
        explain: bool,
    },
}

fn workload() -> impl TypedValueParser<Value = WorkloadKind> {
    PossibleValuesParser::new(WorkloadKind::ALL.iter().map(|kind| kind.name())).try_map(|name| name.parse())
}

fn warn_of_unused_settings(name: &str, user: User, sources: &Sources) {
    for key in sources.assigned_keys().filter(|key| !user.heeds(key)) {
        tracing::warn!("--set {key} has no effect on `{name}`, which sets it itself or does not use it");
    }
}

fn seed_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("give a number, or the first and the last, such as 1-50")
}

impl Bench {
    pub fn run(self, config: &Config, sources: &Sources, style: Style) -> Result<()> {
        let (Self { command, names, workloads, reports, rounds }, mut printer) = (self, Printer::new(style));
        match command {
            Some(BenchCommand::Generate { file, workload, reports }) => {
                warn_of_unused_settings("bench generate", User::Generate, sources);
                return hopscope_bench::generate(&file, workload, config, reports);
            }
            Some(BenchCommand::Detection { scenarios, seeds, healthy, duration, unsampled, explain }) => {
                warn_of_unused_settings("bench detection", User::Detection, sources);
                let mut print = |Finding { figures, text }| Ok(printer.line(&figures, &text)?);
                return detection::run(
                    &detection::Options {
                        scenarios,
                        seeds,
                        healthy,
                        duration,
                        is_sampled_too: !unsampled,
                        explain,
                    },
                    config,
                    &mut print,
                );
            }
            None => {}
        }
        warn_of_debug_build();
        // Whether the recorder is on by default depends on the command that is measured.
        let settings = Settings {
            of_run: Sources { is_live: true, ..sources.clone() }.load()?,
            of_replay: config.clone(),
        };
        let by_default = BenchName::value_variants().iter().copied();
        let by_default = by_default.filter(|name| !matches!(name, BenchName::Receive | BenchName::Targets));
        for name in if names.is_empty() { by_default.collect() } else { names } {
            let label = name.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
            warn_of_unused_settings(&format!("bench {label}"), User::Bench(name), sources);
            let mut print =
                |Finding { figures, text }| Ok(printer.line(&figures, &format!("{label:<11}{text}"))?);
            hopscope_bench::run(name, &workloads, Size { reports, rounds }, &settings, &mut print)?;
        }
        Ok(())
    }
}

/// Measure the DTA pipeline against the XDP baseline, on the same traffic
///
/// It needs root.
#[derive(Args)]
pub struct Compare {
    /// A pcap or pcapng file to use in place of a workload, or - for standard input
    #[arg(conflicts_with_all = ["workload", "flows", "reports", "warm_up", "sweep"])]
    file: Option<PathBuf>,
    /// The traffic to generate
    #[arg(long, default_value = "fat-tree", value_parser = workload(), conflicts_with = "sweep")]
    workload: WorkloadKind,
    /// The number of flows in the workload; with --sweep, the most [default: 1000000 in churn and with --sweep, 500 in spray, otherwise 5000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    flows: Option<u32>,
    /// The number of reports to measure [default: 10000000; with --sweep, 500000 for each bar]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000_000_000))]
    reports: Option<u64>,
    /// The number of reports to send before measuring [default: until every flow is known, and in churn until flows expire]
    #[arg(long, value_name = "N", conflicts_with = "sweep", value_parser = clap::value_parser!(u64).range(..=10_000_000_000))]
    warm_up: Option<u64>,
    /// Vary hops, flows, fields, event rate and filtering, and write a page of charts
    #[arg(long, value_name = "OUT.html", num_args = 0..=1, default_missing_value = "compare.html")]
    sweep: Option<PathBuf>,
    #[command(flatten)]
    capture: CaptureFlags,
}

impl Compare {
    pub fn run(self, config: &Config, sources: &Sources, style: Style) -> Result<()> {
        let Self { file, workload, flows, reports, warm_up, sweep, capture } = self;
        let user =
            if sweep.is_some() { User::Sweep } else { User::Compare(file.is_none().then_some(workload)) };
        warn_of_unused_settings("compare", user, sources);
        let options = Options { file, ports: capture.ports, workload, flows, reports, warm_up, sweep };
        warn_of_debug_build();
        let mut printer = Printer::new(style);
        let mut print = |Finding { figures, text }| Ok(printer.line(&figures, &text)?);
        hopscope_bench::compare::run(&options, config, &mut print)
    }
}

fn warn_of_debug_build() {
    if cfg!(debug_assertions) {
        tracing::warn!("this is a debug build: its speed says nothing of a release build's");
    }
}
