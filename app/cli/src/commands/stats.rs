//! `hopscope stats`.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, Args};
use hopscope_index::stats::{By, Question};
use hopscope_model::{FILTERS, Listing, Span};
use hopscope_settings::{Config, invalid_input};

use crate::flags::{Query, filters};
use crate::output::{Style, stats};

/// Show percentiles of latency and depth over all reports, worst first
///
/// Without --since it covers the last day that has statistics, or the whole of a capture. Percentiles are within 4%
/// of exact.
#[derive(Args)]
#[command(args = filters::flags(Listing::Stats), args = refused_flags())]
#[command(mut_arg("limit", |limit| limit.help("Print at most this many rows")))]
#[command(mut_arg("node", |node| node.help("Only this switch; for pairs, at either end")))]
pub struct Stats {
    /// What a row stands for; a pair is the first and the last switch of a path
    #[arg(long, value_name = "WHAT", default_value = "port")]
    #[arg(value_parser = PossibleValuesParser::new(By::NAMES).try_map(|name| name.parse::<By>()))]
    by: By,
    /// Also give the share of packets within this latency, and of minutes whose 99th percentile was
    #[arg(long, value_name = "LATENCY")]
    slo: Option<Span>,
    /// Also give the period that was this much earlier; without --since, it is the period's length too
    #[arg(long, value_name = "DURATION")]
    against: Option<Span>,
    /// Print CSV for a spreadsheet
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    query: Query,
}

/// The filters of flows are taken only to say why they are refused.
fn refused_flags() -> impl Iterator<Item = Arg> {
    let of_flows = Listing::Watch.filters().filter(|filter| !filter.listings.contains(&Listing::Stats));
    of_flows.map(|filter| Arg::new(filter.name).long(&*filter.flag().leak()).help(filter.help).hide(true))
}

impl Stats {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let Self { by, slo, against, csv, query } = self;
        let (filters, mut source) = query.open(config)?;
        let question = Question { slo, against, ..Question::new(by, filters, query.limit()) };
        let of_flows = FILTERS.iter().find(|filter| {
            !filter.listings.contains(&Listing::Stats) && (filter.get)(&question.filters).is_some()
        });
        let refusal = (of_flows.map(|filter| {
            (filter.name, "statistics are counted by place and not by flow; try `hopscope why`")
        }))
        .or((csv && style == Style::Json).then_some(("csv", "it cannot be used with --json")));
        if let Some((name, cause)) = refusal.or(question.refusal()) {
            return Err(invalid_input(format!("--{}: {cause}", name.replace('_', "-"))));
        }
        let answer = source.statistics(&question, config.inventory()?.current())?;
        if csv { stats::print_csv(&answer, &question) } else { stats::print(&answer, &question, style) }?;
        source.finish()
    }
}
