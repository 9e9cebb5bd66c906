//! `hopscope thresholds suggest`.

use anyhow::Result;
use clap::Subcommand;
use hopscope_model::Listing;
use hopscope_query::{LEAST_PACKETS, suggest};
use hopscope_settings::Config;

use crate::flags::SourceFlags;
use crate::flags::filters::{self, FilterFlags};
use crate::output::{Printer, Style};

/// Fit the thresholds to each port
#[derive(Subcommand)]
pub enum Command {
    /// Propose overrides from the statistics, as TOML to add to the settings
    ///
    /// Choose a period in which the network was healthy. Without --since it is the last day that has statistics, or the
    /// whole of a capture.
    #[command(args = filters::flags(Listing::Stats))]
    Suggest {
        #[command(flatten)]
        filters: FilterFlags,
        #[command(flatten)]
        source: SourceFlags,
    },
}

impl Command {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (Self::Suggest { filters: given, source: flags }, mut printer) = (self, Printer::new(style));
        let (filters, mut source) = (given.parse(config, flags.is_appliance())?, flags.open(config)?);
        let filters = given.with_times(filters, || source.now())?;
        let (suggestions, judged) = suggest(&mut *source, &filters, config, flags.is_appliance())?;
        for suggestion in &suggestions {
            let notes = String::from_iter(
                suggestion.name.iter().chain(&suggestion.reasons).map(|it| format!("# {it}\n")),
            );
            let entry = toml::to_string(&suggestion.r#override)?;
            printer.line(suggestion, &format!("\n{notes}[[detect.overrides]]\n{}", entry.trim_end()))?;
        }
        match (judged, suggestions.len()) {
            (0, 0) => tracing::warn!(
                "nothing was judged: no queue has statistics of {LEAST_PACKETS} packets in that period"
            ),
            (_, 0) => {
                tracing::info!("the thresholds fit all {judged} queues that have enough packets to judge")
            }
            (_, count) => tracing::info!("overrides: {count}. Queues with enough packets to judge: {judged}"),
        }
        source.finish()
    }
}
