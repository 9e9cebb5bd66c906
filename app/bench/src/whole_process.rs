//! Benchmarks of this very binary, run as a user runs it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Seek};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hopscope_fabric::WorkloadKind;
use hopscope_runtime::meter::thread_time_in;
use hopscope_settings::Config;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Cost, Finding, generate, measure, median};
use crate::{Size, settings};

/// Returns the last line of the command's output, which is read through a pipe.
fn last_line(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run {name}"))?;
    let mut output = BufReader::with_capacity(1 << 16, child.stdout.take().context("no output")?);
    let (mut last, mut line) = (Vec::new(), Vec::new());
    while output.read_until(b'\n', &mut line)? > 0 {
        std::mem::swap(&mut last, &mut line);
        line.clear();
    }
    ensure!(child.wait()?.success(), "{name} failed");
    Ok(String::from_utf8(last)?)
}

/// With the settings that shape the work, and no others: a configured sink must not get the benchmark's events.
pub fn own_command(subcommand: &str, config: &Config) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HOPSCOPE_")) {
        command.env_remove(name);
    }
    command.arg(subcommand).args(settings::as_arguments(config));
    Ok(command)
}

/// A workload in the page cache.
struct Capture {
    file: NamedTempFile,
    reports: u64,
    config: Config,
}

struct Replayed {
    cost: Cost,
    ledger: Value,
    /// Seconds of CPU by the thread's name.
    threads: BTreeMap<String, f64>,
}

impl Capture {
    fn new(kind: WorkloadKind, reports: u64, config: &Config) -> Result<Self> {
        let file = NamedTempFile::new()?;
        generate(file.path(), kind, config, reports)?;
        file.as_file().sync_all()?;
        Ok(Self { file, reports, config: settings::for_workload(kind, config) })
    }

    fn replay(&self, options: &[&str]) -> Result<Replayed> {
        let (mut command, mut log, mut last) =
            (own_command("replay", &self.config)?, tempfile::tempfile()?, String::new());
        command.args(["--json", "--verbose"]).args(options).arg(self.file.path()).stderr(log.try_clone()?);
        let cost = measure(UsageWho::RUSAGE_CHILDREN, || last_line(&mut command).map(|line| last = line));
        let mut logged = String::new();
        log.rewind().and_then(|()| log.read_to_string(&mut logged))?;
        let cost = cost.with_context(|| logged.lines().last().unwrap_or_default().to_owned())?;
        let ledger: Value = serde_json::from_str(&last)?;
        ensure!(ledger["reports_decoded"] == self.reports, "the replay did not decode every report");
        ensure!(
            ledger["journal"]["events_written"] == ledger["events"],
            "the replay did not journal every event"
        );
        let mut threads = BTreeMap::from_iter(logged.lines().filter_map(thread_time_in));
        threads.insert("others".to_owned(), (cost.cpu - threads.values().sum::<f64>()).max(0.0));
        Ok(Replayed { cost, ledger, threads })
    }
}

pub fn replay(kind: WorkloadKind, size: Size, config: &Config) -> Result<Finding> {
    let (capture, mut rounds) = (Capture::new(kind, size.reports, config)?, Vec::new());
    for _ in 0..size.rounds {
        let md5sum = measure(UsageWho::RUSAGE_CHILDREN, || {
            last_line(Command::new("md5sum").arg(capture.file.path())).map(drop)
        })?;
        rounds.push((capture.replay(&[])?, md5sum));
    }
    let cpu = median(rounds.iter().map(|(replay, _)| size.per_report(replay.cost.cpu)));
    let wall = median(rounds.iter().map(|(replay, _)| size.per_report(replay.cost.wall)));
    let md5sum = median(rounds.iter().map(|(_, md5sum)| size.per_report(md5sum.cpu)));
    let ratio = median(rounds.iter().map(|(replay, md5sum)| replay.cost.cpu / md5sum.cpu));
    Ok(Finding {
        figures: json!({
            "bench": "replay", "workload": kind.name(), "cpu_against_md5sum": ratio, "cpu_ns_per_report": cpu,
            "wall_ns_per_report": wall, "md5sum_ns_per_report": md5sum, "reports": size.reports,
            "events": rounds[0].0.ledger["events"],
        }),
        text: format!(
            "{kind}: {ratio:.2} of md5sum's CPU time: {cpu:.0} ns a report ({wall:.0} ns wall) against {md5sum:.0} ns"
        ),
    })
}

/// Confines this thread, and so the processes that it starts, to its first few cores.
fn on_cores<T>(count: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (own, mut few) = (Pid::from_raw(0), CpuSet::new());
    let all = sched_getaffinity(own)?;
    let cores = Vec::from_iter((0..CpuSet::count()).filter(|core| all.is_set(*core) == Ok(true)).take(count));
    ensure!(cores.len() == count, "it needs {count} cores");
    cores.into_iter().try_for_each(|core| few.set(core))?;
    sched_setaffinity(own, &few)?;
    let outcome = work();
    sched_setaffinity(own, &all)?;
    outcome
}

pub fn cores(kind: WorkloadKind, size: Size, config: &Config) -> Result<Finding> {
    let (mut capture, mut rounds) = (Capture::new(kind, size.reports, config)?, Vec::new());
    capture.config.reporter.cores = None;
    for _ in 0..size.rounds {
        let replay = |cores| on_cores(cores, || capture.replay(&[]));
        let (one, two) = (replay(1)?, replay(2)?);
        ensure!(one.ledger["events"] == two.ledger["events"], "two cores gave other events than one");
        rounds.push((one.cost, two));
    }
    let per_report = |seconds: &dyn Fn(&Cost, &Replayed) -> f64| {
        median(rounds.iter().map(|(one, two)| size.per_report(seconds(one, two))))
    };
    let (one, two) = (per_report(&|one, _| one.wall), per_report(&|_, two| two.cost.wall));
    let (one_cpu, two_cpu) = (per_report(&|one, _| one.cpu), per_report(&|_, two| two.cost.cpu));
    let time_of = |name: &String| per_report(&|_, two| two.threads.get(name).copied().unwrap_or(0.0));
    let threads = BTreeMap::from_iter(rounds[0].1.threads.keys().map(|name| (name, time_of(name))));
    // What idle cores would give: the busiest thread, or half of all the work, sets the pace.
    let possible = one_cpu / threads.values().fold(two_cpu / 2.0, |most, time| most.max(*time));
    let gain = median(rounds.iter().map(|(one, two)| one.wall / two.cost.wall));
    let shares = Vec::from_iter(threads.iter().map(|(name, time)| format!("{name} {time:.0}"))).join(", ");
    Ok(Finding {
        figures: json!({
            "bench": "cores", "workload": kind.name(), "gain": gain, "possible_gain": possible,
            "wall_ns_per_report": [one, two], "cpu_ns_per_report": [one_cpu, two_cpu], "thread_ns_per_report": threads,
        }),
        text: format!(
            "{kind}: two cores replay {gain:.2} times as fast as one: {two:.0} ns a report against {one:.0} ns. \
             The threads' CPU times allow {possible:.2}: {shares} ns against {one_cpu:.0} ns"
        ),
    })
}

/// With a store big enough to keep nearly every flow queryable, which is far more than the default.
pub fn memory(config: &Config) -> Result<Finding> {
    let capture = Capture::new(WorkloadKind::Churn, 2_000_000, config)?;
    let ledger = capture.replay(&["--quiet", "--set", "collector.store_mib=1024"])?.ledger;
    // The largest of all children so far, which this one is.
    let (flows, mib) =
        (&ledger["collector"]["flows"], getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() / 1024);
    Ok(Finding {
        figures: json!({"bench": "memory", "live_flows": flows, "peak_resident_mib": mib, "store_mib": 1024}),
        text: format!("{mib} MiB at the peak for {flows} live flows, a 1024 MiB key store included"),
    })
}
