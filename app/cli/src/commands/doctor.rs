//! `hopscope doctor`.

use anyhow::Result;
use hopscope_doctor::{Examination, Severity, Target, examine};
use hopscope_settings::Config;
use serde_json::json;

use crate::args::Doctor;
use crate::output::{Printer, Style};

pub fn doctor(arguments: &Doctor, config: &Config, style: Style) -> Result<()> {
    let target = Target {
        file: arguments.file.as_deref(),
        ports: &arguments.capture.ports,
        duration: arguments.duration,
        is_interface_a_flag: arguments.interface.is_some(),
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
    let (senders, problems, warnings) = (senders.len(), count(Severity::Problem), count(Severity::Warning));
    Ok(printer.line(
        &json!({"type": "summary", "packets": packets, "senders": senders, "problems": problems, "warnings": warnings}),
        &format!("Packets: {packets}. Senders: {senders}. Problems: {problems}. Warnings: {warnings}."),
    )?)
}
