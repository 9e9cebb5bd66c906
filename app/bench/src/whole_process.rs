//! Benchmarks of this very binary, run as a user runs it, with its default settings.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hopscope_fabric::WorkloadKind;
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{Value, json};

use super::{Finding, generate, measure, median};
use crate::Size;
use hopscope_settings::Config;

/// Returns the last line of the command's output, which is read through a pipe.
fn last_line(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {name}"))?;
    let last = child.stdout.take().and_then(|out| BufReader::new(out).lines().map_while(Result::ok).last());
    ensure!(child.wait()?.success(), "{name} failed");
    last.with_context(|| format!("{name} printed nothing"))
}

pub fn own_command() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    // A configured sink must not get the benchmark's events.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HOPSCOPE_")) {
        command.env_remove(name);
    }
    Ok(command)
}

fn replay_ledger(capture: &Path, options: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&last_line(
        own_command()?.args(["replay", "--json"]).args(options).arg(capture),
    )?)?)
}

pub fn replay(size: Size, config: &Config) -> Result<Finding> {
    let capture = tempfile::NamedTempFile::new()?;
    generate(capture.path(), WorkloadKind::FatTree, config, size.reports)?;
    capture.as_file().sync_all()?;
    let mut rounds = Vec::new();
    for _ in 0..size.rounds {
        let md5sum = measure(UsageWho::RUSAGE_CHILDREN, || {
            last_line(Command::new("md5sum").arg(capture.path())).map(drop)
        })?;
        let replay = measure(UsageWho::RUSAGE_CHILDREN, || {
            let ledger = replay_ledger(capture.path(), &[])?;
            ensure!(ledger["reports_decoded"] == size.reports, "the replay did not decode every report");
            ensure!(
                ledger["journal"]["events_written"] == ledger["events"],
                "the replay did not journal every event"
            );
            Ok(())
        })?;
        rounds.push((replay, md5sum));
    }
    let per_report = |seconds: f64| 1e9 * seconds / size.reports as f64;
    let cpu = median(rounds.iter().map(|(replay, _)| per_report(replay.cpu)));
    let wall = median(rounds.iter().map(|(replay, _)| per_report(replay.wall)));
    let md5sum = median(rounds.iter().map(|(_, md5sum)| per_report(md5sum.cpu)));
    let ratio = median(rounds.iter().map(|(replay, md5sum)| replay.cpu / md5sum.cpu));
    Ok(Finding {
        figures: json!({
            "bench": "replay", "cpu_against_md5sum": ratio, "cpu_ns_per_report": cpu, "wall_ns_per_report": wall,
            "md5sum_ns_per_report": md5sum, "reports": size.reports,
        }),
        text: format!(
            "{ratio:.2} of md5sum's CPU time: {cpu:.0} ns a report ({wall:.0} ns wall) against {md5sum:.0} ns"
        ),
    })
}

/// With a store big enough to keep nearly every flow queryable, which is far more than the default.
pub fn memory(config: &Config) -> Result<Finding> {
    let capture = tempfile::NamedTempFile::new()?;
    generate(capture.path(), WorkloadKind::Churn, config, 2_000_000)?;
    let ledger = replay_ledger(capture.path(), &["--quiet", "--set", "collector.store_mib=1024"])?;
    // The largest of all children so far, which this one is.
    let (flows, mib) =
        (&ledger["collector"]["flows"], getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() / 1024);
    Ok(Finding {
        figures: json!({"bench": "memory", "live_flows": flows, "peak_resident_mib": mib, "store_mib": 1024}),
        text: format!("{mib} MiB at the peak for {flows} live flows, a 1024 MiB key store included"),
    })
}
