//! `hopscope bench`. `docs/performance.md` says what each figure includes.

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
use hopscope_events::Timestamp;
use hopscope_fabric::{Workload, WorkloadKind};
use hopscope_wire::pcap;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;

use crate::args::{Bench, BenchCommand, BenchName};
use crate::commands::{append_report, create};
use crate::config::Config;
use crate::output::{Printer, Style};

/// 2026-01-05T10:00:00Z, so that a workload is the same bytes every time.
const START: Timestamp = Timestamp(1_767_607_200_000_000_000);

struct Finding {
    figures: Value,
    text: String,
}

pub(crate) fn run(arguments: &Bench, config: &Config, style: Style) -> Result<()> {
    if let Some(BenchCommand::Generate { file, workload, reports }) = &arguments.generate {
        return generate(file, *workload, config, *reports);
    }
    if cfg!(debug_assertions) {
        tracing::warn!("this is a debug build: its speed says nothing of a release build's");
    }
    let (config, mut printer) = (&config.clone().in_nanoseconds(), Printer::new(style));
    for name in if arguments.names.is_empty() { BenchName::value_variants() } else { &arguments.names } {
        let findings = match name {
            BenchName::Replay => vec![whole_process::replay(arguments, config)?],
            BenchName::FatTree => {
                vec![in_memory::pipeline("fat-tree", WorkloadKind::FatTree, arguments, config)?]
            }
            BenchName::Churn => vec![in_memory::pipeline("churn", WorkloadKind::Churn, arguments, config)?],
            BenchName::Storm => vec![in_memory::storm(arguments, config)?],
            BenchName::Query => vec![keys::query(arguments.rounds)?],
            BenchName::Memory => vec![whole_process::memory(config)?],
            BenchName::Live => vec![live::steady(config)?],
            BenchName::Overload => vec![live::overload(config)?],
            BenchName::Receive if arguments.names.is_empty() => Vec::new(),
            BenchName::Receive => live::receive(config)?,
            BenchName::Sketch => sketch::sketches(arguments.rounds)?,
            BenchName::Packets => vec![packets::packets(config)?],
            BenchName::Survival => keys::survival_table()?,
        };
        for Finding { figures, text } in findings {
            printer
                .line(&figures, &format!("{:<10}{text}", figures["bench"].as_str().unwrap_or_default()))?;
        }
    }
    Ok(())
}

fn generate(path: &Path, kind: WorkloadKind, config: &Config, reports: u64) -> Result<()> {
    let (mut file, mut workload) = (create(path)?, Workload::new(kind, config.fabric.seed, START));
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
