//! `hopscope flows`, `events` and `status`.

use anyhow::Result;
use clap::Args;
use hopscope_model::{Listing, Nameable};
use hopscope_query::Cluster;
use hopscope_settings::Config;
use serde_json::{Value, json};

use crate::flags::{Query, SourceFlags, filters, settings};
use crate::output::{Printer, Style, Table, storage};

/// List live flows, newest first
///
/// With --at, it lists those that were live then. Otherwise no flow of a capture expires unless detect.expiry is set.
#[derive(Args)]
#[command(args = filters::flags(Listing::Flows))]
pub struct Flows {
    #[command(flatten)]
    query: Query,
}

impl Flows {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let ((filters, mut source), mut printer) = (self.query.open(config)?, Printer::new(style));
        let names = config.inventory()?.current();
        let has_more = source.flows(&filters, self.query.limit(), &mut |flow| {
            Ok(printer.row(Table::Flows, &flow.named(&*names))?)
        })?;
        end_listing(printer, has_more).and(source.finish())
    }
}

/// List events, newest first
///
/// With --follow it prints new events oldest first, after those that --since asks for. It keeps following
/// across a restart of the appliance.
#[derive(Args)]
#[command(args = filters::flags(Listing::Events))]
pub struct Events {
    /// Print new events as they come, until interrupted
    #[arg(long, short, conflicts_with_all = [settings::CAPTURE, "until"])]
    follow: bool,
    #[command(flatten)]
    query: Query,
}

impl Events {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (limit, mut printer) = (self.query.limit(), Printer::new(style));
        if self.follow {
            let (filters, _) = self.query.open(config)?;
            return Cluster::new(config)?
                .follow(&filters, limit, |events| Ok(printer.rows(Table::Events, events)?));
        }
        let (filters, mut source) = self.query.open(config)?;
        let names = config.inventory()?.current();
        let has_more = source
            .events(&filters, limit, &mut |event| Ok(printer.row(Table::Events, &event.named(&*names))?))?;
        end_listing(printer, has_more).and(source.finish())
    }
}

/// Says on standard error if there were no rows, or if the limit hid some.
fn end_listing(mut printer: Printer, has_more: bool) -> Result<()> {
    printer.flush()?;
    match printer.rows_printed() {
        0 => tracing::info!("nothing matches"),
        rows if has_more => tracing::info!("these are the newest {rows}; raise --limit for more"),
        _ => {}
    }
    Ok(())
}

/// Show what each stage took in, passed on and dropped
///
/// It prints the ledger, how far back each kind of history goes and how long the disk will last, and logs the
/// appliance's problems. The exit status is 1 if the appliance is failing.
#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    source: SourceFlags,
}

impl Status {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (mut source, mut printer) = (self.source.open(config)?, Printer::new(style));
        let collectors = source.status()?;
        for status in &collectors {
            if let Some(url) = &status.url {
                printer.line(&json!({"type": "collector", "url": url}), &format!("\n== {url}"))?;
            }
            let stored = status.storage.as_ref().map(|it| (it, storage::render(it)));
            match (status.ledger.clone(), stored) {
                (Value::Null, Some((holdings, text))) => printer.line(holdings, &text)?,
                (mut ledger, Some((holdings, _))) if style == Style::Json => {
                    ledger["storage"] = json!(holdings);
                    printer.ledger(&ledger)?;
                }
                (ledger, stored) => {
                    printer.ledger(&ledger)?;
                    stored
                        .iter()
                        .try_for_each(|(holdings, text)| printer.line(holdings, &format!("\n{text}")))?;
                }
            }
            status.problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        }
        anyhow::ensure!(!collectors.iter().any(|status| status.is_failing), "the appliance is failing");
        source.finish()
    }
}
