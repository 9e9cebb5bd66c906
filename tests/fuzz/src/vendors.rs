//! What the targets for IFA, sFlow and Mirror-on-Drop share. They differ in their seeds.

use hopscope_detect::Rules;
use hopscope_fabric::{Fabric, FabricConfig, ReportFormat, Scenario};
use hopscope_model::Span;
use hopscope_reporter::{Reporter, StatisticsConfig};

use crate::samples::Telemetry;
use crate::script::{AFTER_5_S, START, steps};
use crate::targets::packets::{self, captured, seed, settings};

/// Parses and strips each datagram, and has a reporter account for them all.
pub fn run(mut input: &[u8]) {
    packets::run(input);
    let config = settings(&mut input);
    let mut reporter = Reporter::new(&config.reporter, Rules::default(), 1);
    reporter.keep_statistics(&StatisticsConfig::default());
    reporter.count_traffic(&config.traffic, 1);
    steps(input).for_each(|step| reporter.receive_captured(captured(step)));
    reporter.flush_statistics();
    assert!(reporter.ledger().reporter.is_some_and(|ledger| ledger.is_balanced()));
}

/// A few of each length that a switch sends while a queue overflows.
pub fn datagrams(format: ReportFormat) -> Vec<Telemetry> {
    let config =
        FabricConfig { format, scenario: Scenario::HeavyHitter, sampling: 100, ..FabricConfig::default() };
    let mut all: Vec<Telemetry> = Vec::new();
    Fabric::new(&config, START).advance(START + Span::from_secs(5), |_, _, payload| {
        if all.iter().filter(|it| it.1.len() == payload.len()).count() < 4 {
            all.push(Telemetry(None, payload.to_vec()));
        }
    });
    all
}

pub fn seeds(format: ReportFormat, more: impl IntoIterator<Item = Telemetry>) -> Vec<Vec<u8>> {
    let all = Vec::from_iter(more.into_iter().chain(datagrams(format)));
    all.chunks(2).flat_map(|two| [0, AFTER_5_S].map(|pause| seed(two, pause))).collect()
}
