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

/// Says which of the senders' settings the XDP program does not have, if any is set.
pub fn unsupported(config: &Config) -> Option<String> {
    let formats = Formats::new(&config.reporter);
    let mut all = formats.by_prefix().map(|(_, format)| format).chain([formats.of_others()]);
    let plain = |format: &Format| Format {
        dialect: format.dialect,
        time_unit: format.time_unit,
        ..Format::default()
    };
    all.any(|format| *format != plain(format)).then(|| {
        "the XDP collector knows only a sender's dialect and time_unit, and not its other settings, such as cell_size or hop_layout"
            .to_owned()
    })
}
