//! `hopscope resend`: sends again what the sinks refused.

use anyhow::Result;
use hopscope_exporters::{Resend, Resent};

use crate::output::{Printer, Style};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

pub fn resend(config: &Config, style: Style) -> Result<()> {
    let (folder, mut printer) = (config.data_dir(), Printer::new(style));
    let files =
        Resend::open(folder, &config.collector.name, &config.influx, &config.kafka).map_err(invalid_input)?;
    let (mut all, mut kept) = (0, 0);
    for resent in files {
        (all, kept) = (all + 1, kept + usize::from(resent.reason.is_some()));
        printer.line(&resent, &describe(&resent).replace(char::is_control, " "))?;
    }
    if all == 0 && style == Style::Table {
        printer.line(&(), &format!("Nothing is set aside in {}.", folder.display()))?;
    }
    anyhow::ensure!(kept == 0, "{kept} of {all} files remain");
    Ok(())
}

fn describe(Resent { file, accepted, remaining, reason }: &Resent) -> String {
    let file = file.display();
    match (remaining, reason) {
        (_, None) => format!("{file}: all {accepted} accepted"),
        (Some(remaining), Some(reason)) => {
            format!("{file}: {accepted} accepted, {remaining} remain: {reason}")
        }
        (None, Some(reason)) => format!("{file}: {reason}"),
    }
}
