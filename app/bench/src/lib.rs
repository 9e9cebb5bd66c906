//! `hopscope bench`. `docs/internals/performance.md` says what each figure includes.

pub mod compare;
pub mod detection;
mod history;
mod in_memory;
mod inventory;
pub mod keys;
mod live;
mod packets;
mod settings;
mod sketch;
mod targets;
mod vendors;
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
pub use settings::User;

/// 2026-01-05T10:00:00Z, so that a workload is the same bytes every time.
const START: Timestamp = Timestamp(1_767_607_200_000_000_000);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BenchName {
    /// Every figure that has a target, in one table; needs root for some, and runs only if named
    Targets,
    /// `replay --json` of a capture, against md5sum of the same file
    Replay,
    /// The same on two cores against one, with the CPU time of each thread
    Cores,
    /// The fat-tree workload from memory to the journal and the index, with the settings of `run`
    FatTree,
    /// The same with a million flows that come and go
    Churn,
    /// A leaf-spine network that sends each packet of 500 flows over a random one of 16 spines
    Spray,
    /// The same network with 5,000 flows at a time, each of 1 to 10 reports
    Mice,
    /// The same network with 5,000 steady flows
    LeafSpine,
    /// Leaf-spine in Report 2.0
    #[value(name = "report-2")]
    Report2,
    /// Leaf-spine as postcards
    Postcards,
    /// Fat-tree with filtering off
    Storm,
    /// Fat-tree in AmLight's layout
    Amlight,
    /// Fat-tree with only each hop's node and latency
    TwoFields,
    /// Fat-tree with IPv6 flows
    Ipv6,
    /// Fat-tree from senders that use Report 1.0 and 2.0, those two layouts, IPv6 and postcards
    Mixed,
    /// Loading 1,000 switches, 64,000 ports and 100,000 prefixes, and a workload with 1,000 overrides and without
    Inventory,
    /// Fat-tree as IFA 2.0 in IPFIX
    Ifa,
    /// Fat-tree as sFlow, with a datagram for each sample
    Sflow,
    /// IFA against INT of the same size, and the decoding of sFlow alone
    Vendors,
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

impl Size {
    /// In nanoseconds.
    fn per_report(self, seconds: f64) -> f64 {
        1e9 * seconds / self.reports as f64
    }
}

/// The user's settings, over the defaults of each command.
pub struct Settings {
    pub of_run: Config,
    pub of_replay: Config,
}

/// `workloads` are for the benchmarks that have none of their own.
pub fn run(
    name: BenchName,
    workloads: &[WorkloadKind],
    size: Size,
    settings: &Settings,
    output: compare::Output<'_>,
) -> Result<()> {
    let (config, of_replay) = (&settings.of_run, &settings.of_replay);
    let findings = match name {
        BenchName::Targets => return targets::run(size, settings, output),
        BenchName::Replay | BenchName::Cores => {
            let bench = if name == BenchName::Cores { whole_process::cores } else { whole_process::replay };
            return workloads.iter().try_for_each(|kind| output(bench(*kind, size, of_replay)?));
        }
        BenchName::Inventory => inventory::inventory(workloads, size, config)?,
        BenchName::Vendors => vec![vendors::ifa_against_int(size, config)?, vendors::sflow_decoding(size)?],
        BenchName::Query => vec![keys::query(size.rounds)?],
        BenchName::Memory => vec![whole_process::memory(of_replay)?],
        BenchName::Live => vec![live::steady(config)?],
        BenchName::Overload => vec![live::overload(config)?],
        BenchName::Receive => live::receive(size, config)?,
        BenchName::Sketch => sketch::sketches(size.rounds)?,
        BenchName::Packets => vec![packets::packets(config)?],
        BenchName::History => history::history(size, config)?,
        BenchName::Readers => vec![live::readers(size, config)?],
        BenchName::Survival => keys::survival_table()?,
        workload => {
            let kind = workload.to_possible_value().and_then(|value| value.get_name().parse().ok());
            vec![in_memory::pipeline(kind.context("no workload has that name")?, size, config)?]
        }
    };
    findings.into_iter().try_for_each(output)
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
