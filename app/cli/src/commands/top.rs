//! `hopscope top`: the last epoch's traffic at a running appliance, or all that a capture holds.

use anyhow::Result;
use clap::{Args, ValueEnum};
use hopscope_model::Listing;
use hopscope_settings::{Config, invalid_input};
use hopscope_sketches::{Rank, lines_of};
use serde_json::Value;

use crate::flags::{Query, filters, settings};
use crate::output::{Printer, Style, add_names, traffic};

/// Show the largest flows, heavy changes, superspreaders and the rates of ports
///
/// It covers an appliance's last epoch, or the whole of a capture. An appliance counts traffic only with
/// traffic.enabled=true.
#[derive(Args)]
#[command(args = filters::flags(Listing::Traffic))]
#[command(mut_arg("limit", |limit| limit.default_value("20").help("Print at most this many lines of each list")))]
#[command(mut_arg("node", |node| node.help("Only the ports of this switch; for `top ports`")))]
#[command(mut_arg("at", |at| at.help("Show the epoch that covers this time, or this long ago")))]
#[command(mut_arg(settings::CAPTURE, |from| from.help("Count the whole of this capture, with or without INT")))]
pub struct Top {
    /// What to print [default: all; with --json, flows]
    views: Vec<View>,
    /// Order flows by packets or by bytes
    #[arg(long, value_name = "UNIT", default_value = "packets")]
    by: Rank,
    /// Only to say why it is refused.
    #[arg(long, hide = true)]
    since: Option<String>,
    #[command(flatten)]
    query: Query,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum View {
    All,
    /// Totals, distinct flows and entropy
    Summary,
    /// The heavy hitters
    Flows,
    /// Flows that grew or shrank most since the epoch before, or between the halves of a capture
    Changes,
    /// Sources with many destinations
    Spreaders,
    /// How many flows there are of each size
    Sizes,
    /// The rates of ports and queues
    Ports,
}

impl View {
    fn shows(self, line: &Value) -> bool {
        let kind = match self {
            Self::All => return true,
            Self::Summary => "traffic",
            Self::Flows => "heavy_hitter",
            Self::Changes => "heavy_change",
            Self::Spreaders => "superspreader",
            Self::Sizes => "flow_size",
            Self::Ports => "port_rate",
        };
        line["type"] == kind
    }
}

impl Top {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let Self { views, by, since, query } = self;
        if since.is_some() {
            return Err(invalid_input("--since: top covers the last epoch, or the whole of a capture"));
        }
        let views = match (&views[..], style) {
            ([], Style::Json) => &[View::Flows],
            ([], Style::Table) => &[View::All],
            _ => &views[..],
        };
        let (filters, mut source) = query.open(config)?;
        if filters.node.is_some() && !views.iter().all(|view| *view == View::Ports) {
            return Err(invalid_input("--node: only ports are counted by switch; ask for `top ports`"));
        }
        let answer = source.traffic(&filters, by, query.limit())?;
        let (mut lines, names) = (lines_of(&answer), config.inventory()?.current());
        lines.iter_mut().for_each(|line| add_names(line, &*names));
        let shown: Vec<_> = lines.iter().filter(|line| views.iter().any(|view| view.shows(line))).collect();
        let mut printer = Printer::new(style);
        for (at, line) in shown.iter().enumerate() {
            printer.line(line, &traffic::render(line, at.checked_sub(1).map(|before| shown[before])))?;
        }
        if shown.is_empty() {
            tracing::info!("nothing matches");
        }
        traffic::caveats(&answer).for_each(|caveat| tracing::info!("{caveat}"));
        Ok(())
    }
}
