//! `hopscope bench`. `docs/internals/performance.md` says what each figure includes.

pub mod compare;
pub mod detection;
mod history;
mod in_memory;
pub mod keys;
mod live;
mod packets;
mod sketch;
mod whole_process;

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;
use hopscope_fabric::{Workload, WorkloadKind};
use hopscope_model::Timestamp;
use hopscope_wire::pcap;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;

use hopscope_runtime::create_output;
use hopscope_runtime::simulation::append_report;
use hopscope_settings::Config;

/// 2026-01-05T10:00:00Z, so that a workload is the same bytes every time.
const START: Timestamp = Timestamp(1_767_607_200_000_000_000);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BenchName {
    /// `replay --json` of a fat-tree capture, against md5sum of the same file
    Replay,
    /// The fat-tree workload through all three roles, in memory
    FatTree,
    /// The same with a million flows that come and go
    Churn,
    /// A leaf-spine network that sends each packet of 500 flows over a random one of 16 spines
    Spray,
    /// The same network with 5,000 flows at a time, each of 1 to 10 reports
    Mice,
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
    /// One day and ten of 50,000 flows beside a journal of 16 MiB: the history's size, and the time of queries
    History,
    /// Live intake and /healthz while 16 clients ask the heaviest queries
    Readers,
    /// The share of keys still found as a store fills
    Survival,
    /// Each sketch with sampled updates, against the same unsampled
    Sketch,
}

/// One result, for scripts and for people.
pub struct Finding {
    pub figures: Value,
    pub text: String,
}

#[derive(Clone, Copy)]
pub struct Size {
    /// In each workload.
    pub reports: u64,
    /// Each figure is the median of this many.
    pub rounds: u16,
}

pub fn run(name: BenchName, size: Size, config: &Config) -> Result<Vec<Finding>> {
    Ok(match name {
        BenchName::Replay => vec![whole_process::replay(size, config)?],
        BenchName::FatTree => vec![in_memory::pipeline("fat-tree", WorkloadKind::FatTree, size, config)?],
        BenchName::Churn => vec![in_memory::pipeline("churn", WorkloadKind::Churn, size, config)?],
        BenchName::Spray => vec![in_memory::pipeline("spray", WorkloadKind::Spray, size, config)?],
        BenchName::Mice => vec![in_memory::pipeline("mice", WorkloadKind::Mice, size, config)?],
        BenchName::Storm => vec![in_memory::storm(size, config)?],
        BenchName::Query => vec![keys::query(size.rounds)?],
        BenchName::Memory => vec![whole_process::memory(config)?],
        BenchName::Live => vec![live::steady(config)?],
        BenchName::Overload => vec![live::overload(config)?],
        BenchName::Receive => live::receive(config)?,
        BenchName::Sketch => sketch::sketches(size.rounds)?,
        BenchName::Packets => vec![packets::packets(config)?],
        BenchName::History => history::history(size, config)?,
        BenchName::Readers => vec![live::readers(size, config)?],
        BenchName::Survival => keys::survival_table()?,
    })
}

/// Writes a workload as a capture.
pub fn generate(path: &Path, kind: WorkloadKind, config: &Config, reports: u64) -> Result<()> {
    let (mut file, mut workload) = (create_output(path)?, Workload::new(kind, config.fabric.seed, START));
    let (mut capture, mut payload) = (Vec::new(), Vec::new());
    let mut write =
        |capture: &[u8]| file.write_all(capture).with_context(|| format!("cannot write {}", path.display()));
    pcap::append_file_header(&mut capture);
    for _ in 0..reports {
        payload.clear();
        let (time, sink) = workload.next_report(&mut payload);
        append_report(&mut capture, time, sink, &payload);
        if capture.len() >= 1 << 20 {
            write(&capture)?;
            capture.clear();
        }
    }
    write(&capture)
}

/// In seconds. CPU time is user and kernel together.
#[derive(Clone, Copy)]
struct Cost {
    cpu: f64,
    wall: f64,
}

fn measure(who: UsageWho, work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let cpu = || {
        getrusage(who).map(|usage| (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let (cpu_before, began) = (cpu()?, Instant::now());
    work()?;
    Ok(Cost { wall: began.elapsed().as_secs_f64(), cpu: cpu()? - cpu_before })
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
