//! `hopscope why`, `incidents` and `path`: answers worked out from events.

use anyhow::Result;
use clap::Subcommand;
use hopscope_explain::{Incident, IncidentId, Outcome, Sort};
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
    Incidents {
        /// Sort by time, severity, kind, place, duration, drops or flows; add :asc for the least first
        #[arg(long, value_name = "KEY", default_value = "time")]
        sort: Sort,
        /// Print only this incident, with its culprits and victims
        #[arg(long, value_name = "ID")]
        id: Option<IncidentId>,
        #[command(flatten)]
        query: Query,
    },
    /// Show the paths that flows had at a past time
    #[command(args = filters::flags(Listing::Paths))]
    #[command(mut_arg("at", |at| at.help("A time such as 14:05, or a duration before now such as 5m [default: now]")))]
    Path(Query),
}

impl Command {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (Self::Why(query) | Self::Incidents { query, .. } | Self::Path(query)) = &self;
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
                let said = answers.items.first().map_or(&[][..], |first| &first.sentences);
                log_omissions(&answers, said);
            }
            Self::Incidents { id: Some(id), .. } => {
                let Some(detail) = history.incident(id)? else {
                    history.finish()?;
                    return Err(invalid_input(format!("--id: there is no incident {id}")));
                };
                let lines = [&heading(&detail.incident)[..2], &detail.sentences[1..]].concat();
                printer.line(&detail, &lines.join("\n"))?;
            }
            Self::Incidents { sort, .. } => {
                let incidents = history.incidents(&filters, sort, limit)?;
                for incident in &incidents.items {
                    let mut lines = heading(incident);
                    lines.extend(incident.flows.iter().take(FLOWS_SHOWN).map(|flow| format!("    {flow}")));
                    if incident.flow_count > FLOWS_SHOWN {
                        lines.push(format!("    and {} more", incident.flow_count - FLOWS_SHOWN));
                    }
                    printer.line(incident, &lines.join("\n"))?;
                }
                log_omissions(&incidents, &[]);
            }
            Self::Path(_) => {
                let paths = history.paths(&filters, limit)?;
                printer.rows(Table::Events, &paths.items)?;
                log_omissions(&paths, &[]);
            }
        }
        history.finish()
    }
}

fn heading(Incident { id, time, summary, duration, severity, next_step, .. }: &Incident) -> Vec<String> {
    let state = duration.map_or("still open".to_owned(), |it| format!("lasted {}", Span(it).rounded()));
    let lines = [format!("{time}  {summary}"), format!("  incident {id}, {state}, {severity}")];
    lines.into_iter().chain(next_step.map(|step| format!("  {step}"))).collect()
}

/// Leaves out what has been `said`.
fn log_omissions<T>(outcome: &Outcome<T>, said: &[String]) {
    if outcome.more > 0 {
        tracing::info!("at least {} more; raise --limit to see them, or narrow the filters", outcome.more);
    }
    for note in outcome.notes.iter().filter(|note| !said.contains(note)) {
        if outcome.is_partial { tracing::warn!("{note}") } else { tracing::info!("{note}") }
    }
}
