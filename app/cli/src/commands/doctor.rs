//! `hopscope doctor`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hopscope_doctor::{Examination, Severity, Target, examine};
use hopscope_model::Span;
use hopscope_settings::Config;
use serde_json::json;

use crate::flags::CaptureFlags;
use crate::flags::settings::{flag, listen};
use crate::output::{Printer, Style};

/// Say why telemetry is missing or wrong, and print the settings that fix it
///
/// It examines a capture, or else watches the report port or an interface for a while.
#[derive(Args)]
#[command(arg = listen("The report port to watch, or to compare with what is seen"))]
#[command(arg = flag("influx", "URL", "influx.url", "Check that this InfluxDB answers"))]
#[command(arg = flag("kafka", "HOST:PORT", "kafka.brokers", "Check that this Kafka broker answers"))]
pub struct Doctor {
    /// Files of pcap or pcapng, which are merged by time, or - for standard input [default: watch the report port]
    #[arg(value_name = "FILE", conflicts_with_all = ["setting:reporter.interface", "duration"])]
    files: Vec<PathBuf>,
    /// Watch this interface, which also works beside a running hopscope [setting: reporter.interface]
    #[arg(id = "setting:reporter.interface", long = "interface", short = 'i', value_name = "NAME")]
    interface: Option<String>,
    /// How long to watch
    #[arg(long, default_value = "5s")]
    duration: Span,
    #[command(flatten)]
    capture: CaptureFlags,
}

impl Doctor {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let target = Target {
            files: &self.files,
            ports: &self.capture.ports,
            duration: self.duration,
            is_interface_a_flag: self.interface.is_some(),
        };
        let (Examination { packets, senders, findings, settings }, mut printer) =
            (examine(&target, config)?, Printer::new(style));
        senders.iter().try_for_each(|sender| printer.line(sender, &sender.to_string()))?;
        findings.iter().try_for_each(|finding| printer.line(finding, &finding.to_string()))?;
        if !settings.is_empty() {
            let text = format!(
                "\nUse this as the --config file, or merge its keys into the sections of yours:\n\n{settings}"
            );
            printer.line(&json!({"type": "configuration", "toml": settings}), &text)?;
        }
        let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
        let (senders, problems, warnings) =
            (senders.len(), count(Severity::Problem), count(Severity::Warning));
        Ok(printer.line(
        &json!({"type": "summary", "packets": packets, "senders": senders, "problems": problems, "warnings": warnings}),
        &format!("Packets: {packets}. Senders: {senders}. Problems: {problems}. Warnings: {warnings}."),
    )?)
    }
}
