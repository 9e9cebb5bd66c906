//! The baseline takes its thresholds and its senders' formats from the same settings as the pipeline.

use hopscope_baseline::{SenderFormat, Setup};
use hopscope_reporter::Formats;
use hopscope_wire::int::Format;

use crate::config::Config;

pub fn setup(config: &Config) -> Setup {
    let reporter = &config.reporter;
    let formats = Formats::new(reporter);
    Setup {
        config: config.baseline.clone(),
        detect: config.detect.clone(),
        listen: reporter.listen,
        filter: reporter.filter,
        format: sender_format(formats.of_others()),
        senders: formats.by_prefix().map(|(prefix, format)| (prefix, sender_format(format))).collect(),
    }
}

fn sender_format(format: &Format) -> SenderFormat {
    SenderFormat { dialect: format.dialect, ns_per_unit: format.time_unit.nanoseconds() }
}
