//! The baseline takes its thresholds and its senders' formats from the same settings as the pipeline.

use hopscope_baseline::{SenderFormat, Setup, XdpError};
use hopscope_reporter::Formats;
use hopscope_wire::int::{Format, TimeUnit};

use hopscope_settings::Config;
use hopscope_settings::invalid_input;

pub fn setup(config: &Config) -> Setup {
    let reporter = &config.reporter;
    let formats = Formats::new(reporter);
    Setup {
        config: config.baseline.clone(),
        detect: config.detect.clone(),
        listen: reporter.address(),
        filter: reporter.filter,
        format: sender_format(formats.of_others()),
        senders: formats.by_prefix().map(|(prefix, format)| (prefix, sender_format(format))).collect(),
    }
}

/// With the interface to attach to, if the XDP collector can run on these settings here.
pub fn checked_setup(config: &Config) -> anyhow::Result<(Setup, &str)> {
    if let Some(cause) = unsupported(config) {
        return Err(invalid_input(cause));
    }
    if !config.reporter.allowed_senders.is_empty() {
        return Err(invalid_input(
            "the XDP collector takes reports from anybody: unset reporter.allowed_senders",
        ));
    }
    let interface = (config.baseline.interface.as_deref())
        .ok_or_else(|| invalid_input("--interface or baseline.interface must name where reports arrive"))?;
    hopscope_baseline::check_interface(interface).map_err(|error| match error {
        XdpError::NoInterface(_) => invalid_input(error),
        _ => error.into(),
    })?;
    Ok((setup(config), interface))
}

fn sender_format(format: &Format) -> SenderFormat {
    SenderFormat { dialect: format.dialect, ns_per_unit: format.time_unit.map_or(0, TimeUnit::nanoseconds) }
}

/// Says which of the settings the XDP program does not have, if any is set.
pub fn unsupported(config: &Config) -> Option<String> {
    if config.detect.differs_by_place() {
        return Some(
            "the XDP collector has one set of thresholds for all ports: give it --set 'detect.overrides=[]', and no depth as a time"
                .to_owned(),
        );
    }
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
