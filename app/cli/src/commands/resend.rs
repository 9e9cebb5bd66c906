//! `hopscope resend`: sends again what the sinks refused.

use anyhow::Result;
use clap::Args;
use hopscope_exporters::Resent;
use hopscope_settings::{Config, invalid_input};

use crate::flags::settings;
use crate::output::{Printer, Style};

/// Send again what InfluxDB or Kafka refused
///
/// It also works beside a running hopscope. The exit status is 1 if some refused batches remain.
#[derive(Args)]
#[command(args = settings::export("hopscope-data"))]
pub struct Resend;

impl Resend {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (folder, mut printer) = (config.data_dir(), Printer::new(style));
        let names = config.inventory()?.current();
        let files = hopscope_exporters::Resend::open(
            folder,
            &config.collector.name,
            &config.influx,
            &config.kafka,
            &*names,
        )
        .map_err(invalid_input)?;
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
