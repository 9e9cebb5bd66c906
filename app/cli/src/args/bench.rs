//! The flags of `hopscope bench` and `compare`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use hopscope_bench::BenchName;
use hopscope_bench::compare::Options;
use hopscope_fabric::WorkloadKind;

use super::CaptureOptions;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Bench {
    #[command(subcommand)]
    pub generate: Option<BenchCommand>,
    /// The benchmarks to run [default: all, which takes a few minutes, 2 GiB of memory and 1 GiB of disk]
    pub names: Vec<BenchName>,
    /// Reports in each workload
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(1000..=20_000_000))]
    pub reports: u64,
    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
}

#[derive(Subcommand)]
pub enum BenchCommand {
    /// Write a workload as a capture
    Generate {
        file: PathBuf,
        /// fat-tree or churn
        #[arg(long, default_value = "fat-tree")]
        workload: WorkloadKind,
        #[arg(long, default_value_t = 3_000_000)]
        reports: u64,
    },
}

#[derive(Args)]
pub struct Compare {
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

impl Compare {
    pub fn into_options(self) -> Options {
        let Self { file, workload, flows, reports, warm_up, sweep, capture } = self;
        Options { file, ports: capture.ports, workload, flows, reports, warm_up, sweep }
    }
}
