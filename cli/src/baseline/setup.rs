//! The baseline takes its thresholds and its senders' formats from the same settings as the pipeline.

use hopscope_baseline::{SenderFormat, Setup};
use hopscope_reporter::ReporterConfig;
use ipnet::IpNet;

use crate::config::Config;

pub fn setup(config: &Config) -> Setup {
    let reporter = &config.reporter;
    Setup {
        config: config.baseline.clone(),
        detect: config.detect.clone(),
        listen: reporter.listen,
        filter: reporter.filter,
        format: SenderFormat { dialect: reporter.dialect, ns_per_unit: reporter.time_unit.nanoseconds() },
        senders: reporter
            .senders
            .iter()
            .map(|entry| (entry.address, format_of(entry.address, reporter)))
            .collect(),
    }
}

/// The kernel finds one prefix for a sender, so that prefix must hold what it takes from shorter ones.
fn format_of(prefix: IpNet, reporter: &ReporterConfig) -> SenderFormat {
    let senders = reporter.senders.iter().filter(|entry| entry.address.contains(&prefix)).cloned().collect();
    let format = ReporterConfig { senders, ..reporter.clone() }.format_of(prefix.network());
    SenderFormat { dialect: format.dialect, ns_per_unit: format.time_unit.nanoseconds() }
}
