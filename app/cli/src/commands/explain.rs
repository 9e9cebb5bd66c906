//! `hopscope why`, `incidents` and `path`: answers worked out from events.

use anyhow::Result;
use clap::Subcommand;
use hopscope_explain::Outcome;
use hopscope_model::{Listing, Span};
use hopscope_settings::{Config, invalid_input};

use crate::flags::{Query, filters};
use crate::output::{Printer, Style, Table};

/// How many of an incident's flows are printed under it.
const FLOWS_SHOWN: usize = 5;

#[derive(Subcommand)]
pub enum Command {
    /// Say where a flow waited, who filled that queue and who suffered
    ///
    /// Name the flows, a switch's port or queue, or a congestion event. The worst answer comes first.
    #[command(args = filters::flags(Listing::Why))]
    #[command(mut_arg("limit", |limit| limit.default_value("1").help("Print at most this many answers")))]
    Why(Query),
    /// List what went wrong, one item for each cause, newest first
    #[command(args = filters::flags(Listing::Incidents))]
    #[command(mut_arg("limit", |limit| limit.default_value("100").help("Print at most this many incidents")))]
    Incidents(Query),
    /// Show the paths that flows had at a past time
    #[command(args = filters::flags(Listing::Paths))]
    #[command(mut_arg("at", |at| at.help("A time, or a duration before now such as 5m [default: now]")))]
    Path(Query),
}

impl Command {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (Self::Why(query) | Self::Incidents(query) | Self::Path(query)) = &self;
        let ((filters, source), limit) = (query.open(config)?, query.limit());
        let mut history = source.into_history(config.inventory()?.current())?;
        let mut printer = Printer::new(style);
        match self {
            Self::Why(_) => {
                let answers = history.why(&filters, limit)?;
                if let Some(event) = filters.event.filter(|_| answers.items.is_empty()) {
                    history.finish()?;
                    return Err(invalid_input(format!(
                        "--event: no congestion event that matches has the id {event}"
                    )));
                }
                for (at, answer) in answers.items.iter().enumerate() {
                    let gap = if at > 0 { "\n" } else { "" };
                    printer.line(answer, &format!("{gap}{}", answer.sentences.join("\n")))?;
                }
                log_omissions(&answers, "no congestion matches, and no flow with a latency or a drop");
            }
            Self::Incidents(_) => {
                let incidents = history.incidents(&filters, limit)?;
                for incident in &incidents.items {
                    let mut lines = vec![format!("{}  {}", incident.time, incident.summary)];
                    lines.push(match incident.duration {
                        Some(duration) => {
                            format!("  incident {}, lasted {}", incident.id, Span(duration).rounded())
                        }
                        None => format!("  incident {}, still open", incident.id),
                    });
                    lines.extend(incident.flows.iter().take(FLOWS_SHOWN).map(|flow| format!("    {flow}")));
                    if incident.flow_count > FLOWS_SHOWN {
                        lines.push(format!("    and {} more", incident.flow_count - FLOWS_SHOWN));
                    }
                    printer.line(incident, &lines.join("\n"))?;
                }
                log_omissions(&incidents, "nothing matches");
            }
            Self::Path(_) => {
                let paths = history.paths(&filters, limit)?;
                printer.rows(Table::Events, &paths.items)?;
                log_omissions(&paths, "no flow that matches was live then, as far as the journal reaches");
            }
        }
        history.finish()
    }
}

fn log_omissions<T>(outcome: &Outcome<T>, if_empty: &str) {
    if outcome.items.is_empty() {
        tracing::info!("{if_empty}");
    } else if outcome.more > 0 {
        tracing::info!("{} more; raise --limit to see them, or narrow the filters", outcome.more);
    }
    if outcome.is_partial {
        tracing::warn!(
            "something may be missing: the history lacks part of this period, or too much matched; narrow the filters"
        );
    }
}
