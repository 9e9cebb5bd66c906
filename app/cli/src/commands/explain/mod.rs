//! `hopscope why`, `incidents` and `path`: answers worked out from events.

mod past;

use anyhow::Result;
use clap::{Args, Subcommand};
use hopscope_explain::{Outcome, Question};
use hopscope_model::{EventId, FlowFilter, Timestamp, parse_since};

use crate::args::Query;
use crate::output::{Printer, Style, Table};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;
use past::Past;

/// How many of an incident's flows are printed under it.
const FLOWS_SHOWN: usize = 5;

#[derive(Subcommand)]
pub enum Command {
    /// Say where a flow waited, who filled that queue and who suffered; the worst first
    #[command(mut_arg("limit", |limit| limit.default_value("1").help("The most answers to print")))]
    Why(Why),
    /// List what went wrong, one item for each cause, newest first
    #[command(mut_arg("limit", |limit| limit.default_value("100").help("The most incidents to print")))]
    Incidents(Period),
    /// Show the paths that flows had at a past time
    Path(PathAt),
}

#[derive(Args)]
pub struct Period {
    #[command(flatten)]
    query: Query,
    /// The end of the period, written as --since is
    #[arg(long, value_name = "WHEN", help_heading = "Filters")]
    until: Option<String>,
}

#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    period: Period,
    /// The id of a congestion event
    #[arg(long, value_name = "ID")]
    event: Option<EventId>,
    #[arg(long, value_name = "PORT", help_heading = "Filters")]
    egress_port: Option<u16>,
    #[arg(long, value_name = "ID", help_heading = "Filters")]
    queue_id: Option<u8>,
}

#[derive(Args)]
pub struct PathAt {
    #[command(flatten)]
    query: Query,
    /// A time, or a duration such as 5m before now (with --from: before the capture's end) [default: now]
    #[arg(long, value_name = "WHEN")]
    at: Option<String>,
}

pub fn moment(flag: &str, text: &Option<String>, now: Timestamp) -> Result<Option<Timestamp>> {
    let parse =
        |text: &String| parse_since(text, now).map_err(|cause| invalid_input(format!("{flag}: {cause}")));
    text.as_ref().map(parse).transpose()
}

impl Command {
    pub fn query(&self) -> &Query {
        match self {
            Self::Why(Why { period: Period { query, .. }, .. })
            | Self::Incidents(Period { query, .. })
            | Self::Path(PathAt { query, .. }) => query,
        }
    }

    /// The filter, and the end of the period.
    fn scope(&self, now: Timestamp) -> Result<(FlowFilter, Option<Timestamp>)> {
        let end = match self {
            Self::Why(Why { period, .. }) | Self::Incidents(period) => moment("--until", &period.until, now),
            Self::Path(path) => moment("--at", &path.at, now),
        };
        Ok((self.query().filter(now)?, end?))
    }

    pub fn run(&self, config: &Config, style: Style) -> Result<()> {
        // Before a long replay, and not after it.
        self.scope(Timestamp::now())?;
        let (mut past, now, names) = Past::open(&self.query().source, config)?;
        let ((filter, until), limit) = (self.scope(now)?, self.query().limit as usize);
        let mut printer = Printer::new(style);
        match *self {
            Self::Why(Why { event, egress_port, queue_id, .. }) => {
                let question = Question { filter, until, egress_port, queue_id, event };
                let answers = hopscope_explain::why(&mut past, &question, &names, limit)?;
                if let Some(event) = event.filter(|_| answers.items.is_empty()) {
                    past.finish()?;
                    return Err(invalid_input(format!(
                        "--event: no congestion event that matches has the id {event}"
                    )));
                }
                for (at, answer) in answers.items.iter().enumerate() {
                    let gap = if at > 0 { "\n" } else { "" };
                    printer.line(answer, &format!("{gap}{}", answer.sentences.join("\n")))?;
                }
                remark(&answers, "no congestion matches, and no flow with a latency or a drop");
            }
            Self::Incidents(_) => {
                let incidents = hopscope_explain::incidents(&mut past, &filter, until, &names, limit)?;
                for incident in &incidents.items {
                    let mut lines = vec![format!("{}  {}", incident.time, incident.summary)];
                    lines.extend(incident.flows.iter().take(FLOWS_SHOWN).map(|flow| format!("    {flow}")));
                    if incident.flow_count > FLOWS_SHOWN {
                        lines.push(format!("    and {} more", incident.flow_count - FLOWS_SHOWN));
                    }
                    printer.line(incident, &lines.join("\n"))?;
                }
                remark(&incidents, "nothing matches");
            }
            Self::Path(_) => {
                let paths = hopscope_explain::paths_at(&mut past, &filter, until.unwrap_or(now), limit)?;
                paths.items.iter().try_for_each(|event| printer.row(Table::Events, event))?;
                printer.flush()?;
                remark(&paths, "no flow that matches was live then, as far as the journal reaches");
            }
        }
        past.finish()
    }
}

fn remark<T>(outcome: &Outcome<T>, if_empty: &str) {
    if outcome.items.is_empty() {
        tracing::info!("{if_empty}");
    } else if outcome.more > 0 {
        tracing::info!("{} more; raise --limit to see them, or narrow the filters", outcome.more);
    }
    if outcome.is_partial {
        let most = hopscope_explain::MAX_EVENTS;
        tracing::warn!(
            "only the newest {most} events of a kind were read; narrow the filters to reach further"
        );
    }
}
