//! The flags of `hopscope bench`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use hopscope_fabric::WorkloadKind;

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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BenchName {
    /// `replay --json` of a fat-tree capture, against md5sum of the same file
    Replay,
    /// The fat-tree workload through all three roles, in memory
    FatTree,
    /// The same with a million flows that come and go
    Churn,
    /// Fat-tree with filtering off
    Storm,
    /// Key queries in a 1 GiB store
    Query,
    /// Peak memory with a million live flows
    Memory,
    /// Two million reports a second through a socket, for 30 s
    Live,
    /// Twice what the appliance can take, and then less again
    Overload,
    /// The cost of single packets, through the socket and through AF_XDP; needs root, and runs only if named
    Receive,
    /// One watched flow at 1.5 million packets a second into Parquet, and one second of it plotted
    Packets,
    /// The share of keys still found as a store fills
    Survival,
    /// Each sketch with sampled updates, against the same unsampled
    Sketch,
}
