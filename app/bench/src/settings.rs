//! Which of the user's settings reach each benchmark.

use hopscope_fabric::WorkloadKind;
use hopscope_settings::Config;

use crate::BenchName;

/// What shapes the work on a report. The rest says where things are, and a benchmark has places of its own.
const SECTIONS: [&str; 12] = [
    "detect",
    "reporter",
    "statistics",
    "traffic",
    "translator",
    "collector",
    "journal",
    "history",
    "watch",
    "recorder",
    "names",
    "inventory",
];
const PLACES: [&str; 10] = [
    "reporter.listen",
    "reporter.sflow_listen",
    "reporter.allowed_senders",
    "reporter.interface",
    "reporter.xdp",
    "reporter.xdp_busy_poll",
    "reporter.translator",
    "collector.responder",
    "watch.influx",
    "watch.kafka",
];
const THREADS: [&str; 2] = ["reporter.workers", "reporter.cores"];

fn is_under(key: &str, names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
}

fn shapes_the_work(key: &str) -> bool {
    is_under(key, &SECTIONS) && !is_under(key, &PLACES)
}

/// Who is given the settings.
#[derive(Clone, Copy)]
pub enum User {
    Bench(BenchName),
    Generate,
    Detection,
    /// Of this workload, or else of a capture.
    Compare(Option<WorkloadKind>),
    Sweep,
}

impl User {
    /// Whether the setting can have an effect.
    pub fn heeds(self, key: &str) -> bool {
        use BenchName::*;
        let is_seed = key == "fabric.seed";
        let but = |fixed: &[&str]| (shapes_the_work(key) || is_seed) && !is_under(key, fixed);
        let in_memory_but = |fixed: &[&str]| but(fixed) && !is_under(key, &THREADS);
        let compared_but = |fixed: &[&str]| in_memory_but(fixed) || is_under(key, &["baseline"]);
        match self {
            Self::Bench(Query | Survival | Sketch) => false,
            Self::Bench(Replay | Live | Receive | Readers | Targets) => but(&[]),
            Self::Bench(Cores) => but(&THREADS),
            Self::Bench(Memory) => but(&["collector.store_mib"]),
            Self::Bench(Overload) => but(&["reporter.filter", "reporter.copies"]),
            Self::Bench(Inventory) => in_memory_but(&["inventory.file", "detect.overrides"]),
            Self::Bench(Storm) => in_memory_but(&["reporter.filter"]),
            Self::Bench(Packets) => in_memory_but(&["watch.flows", "journal", "fabric"]),
            Self::Bench(History) => in_memory_but(&[
                "detect.refresh",
                "detect.expiry",
                "statistics",
                "journal.max_mib",
                "recorder",
            ]),
            Self::Bench(_) => in_memory_but(&[]),
            Self::Generate => is_seed,
            Self::Detection => {
                in_memory_but(&["journal", "history", "watch", "recorder"])
                    || is_under(key, &["fabric"])
                        && !is_under(key, &["fabric.scenario", "fabric.sampling", "fabric.seed"])
            }
            Self::Compare(None) => compared_but(&["journal", "fabric"]),
            Self::Compare(Some(WorkloadKind::Storm)) | Self::Sweep => {
                compared_but(&["journal", "reporter.filter"]) && key != "baseline.max_flows"
            }
            Self::Compare(Some(_)) => compared_but(&["journal"]) && key != "baseline.max_flows",
        }
    }
}

/// For a child process, which sees neither the file nor the environment.
pub fn as_arguments(config: &Config) -> Vec<String> {
    let assignments = config.assignments_over(&Config::default(), shapes_the_work);
    assignments.into_iter().flat_map(|assignment| ["--set".to_owned(), assignment]).collect()
}

/// Storm is a workload with a setting.
pub fn for_workload(kind: WorkloadKind, config: &Config) -> Config {
    let mut config = config.clone();
    config.reporter.filter &= kind != WorkloadKind::Storm;
    config
}
