//! `hopscope flows`, `events` and `status`: of a running appliance, or of a capture.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_collector::FlowScan;
use hopscope_model::{EventQuery, FlowFilter, Span, Timestamp, parse_since};
use hopscope_runtime::{Builder, Runtime};
use parking_lot::Mutex;
use serde_json::json;

use crate::args::{Events, Query, Source};
use crate::output::{Printer, Style, Table};
use hopscope_query::{Cluster, filter_parameters, shown};
use hopscope_runtime::Pipeline;
use hopscope_runtime::Playback;
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

pub fn replayed(
    file: &Path,
    source: &Source,
    config: &Config,
    builder: Builder,
) -> Result<Runtime<Pipeline>> {
    let playback = Playback::open(file, &source.capture.ports, config, false)?;
    let mut runtime = builder.without_recorder().build()?;
    playback.play(&mut runtime.engine)?;
    Ok(runtime)
}

impl Query {
    pub fn filter(&self, now: Timestamp) -> Result<FlowFilter> {
        let since = self
            .since
            .as_ref()
            .map(|text| parse_since(text, now).map_err(|cause| invalid_input(format!("--since: {cause}"))));
        Ok(FlowFilter { since: since.transpose()?, ..self.timeless_filter() })
    }

    pub fn timeless_filter(&self) -> FlowFilter {
        let Self { src_ip, dst_ip, src_port, dst_port, protocol, node, .. } = *self;
        FlowFilter { src_ip, dst_ip, src_port, dst_port, protocol, node, since: None }
    }

    /// A duration in `--since` is left for the appliance to count back on its own clock.
    pub(super) fn parameters(&self) -> Vec<(&'static str, String)> {
        let mut parameters = filter_parameters(&self.timeless_filter(), None);
        parameters.push(("since", shown(&self.since)));
        parameters
    }
}

/// Prints rows, and says on standard error if there were none or if the limit hid some.
struct Listing {
    printer: Printer,
    table: Table,
    rows: usize,
}

impl Listing {
    fn new(table: Table, style: Style) -> Self {
        Self { printer: Printer::new(style), table, rows: 0 }
    }

    fn row(&mut self, item: &impl serde::Serialize) -> Result<()> {
        self.rows += 1;
        Ok(self.printer.row(self.table, item)?)
    }

    fn finish(mut self, has_more: bool) -> Result<()> {
        self.printer.flush()?;
        match self.rows {
            0 => tracing::info!("nothing matches"),
            rows if has_more => tracing::info!("these are the newest {rows}; raise --limit for more"),
            _ => {}
        }
        Ok(())
    }
}

pub fn flows(query: &Query, mut config: Config, style: Style) -> Result<()> {
    query.filter(Timestamp::now())?;
    let (mut listing, limit) = (Listing::new(Table::Flows, style), query.limit as usize);
    let Some(file) = &query.source.from else {
        let mut cluster = Cluster::new(&config)?;
        // A flow that a new collector has taken over lingers at the old one, first seen earlier.
        let (is_merged, mut seen) = (cluster.remotes.len() > 1, HashSet::new());
        let has_more = cluster.list("/api/v1/flows", &query.parameters(), limit, "first_seen", |item| {
            if is_merged && !seen.insert(item["flow"].to_string()) { Ok(()) } else { listing.row(item) }
        })?;
        return listing.finish(has_more).and(cluster.finish());
    };
    // The flows of a capture are all that it holds, however long before its end they fell silent.
    config.detect.expiry.get_or_insert(Span(u64::MAX));
    let pipeline = replayed(file, &query.source, &config, Builder::offline(&config))?.engine;
    let mut scan =
        FlowScan::new(&query.filter(pipeline.now())?, limit, None).context("a scan with no cursor")?;
    while pipeline.collector.scan_flows(&mut scan) {}
    let page = scan.into_page();
    page.items.iter().try_for_each(|flow| listing.row(flow))?;
    listing.finish(page.next.is_some())
}

pub fn events(arguments: &Events, config: &Config, style: Style) -> Result<()> {
    let Events { query, types, reasons, follow } = arguments;
    let filter = FlowFilter { since: None, ..query.filter(Timestamp::now())? };
    let (mut listing, limit) = (Listing::new(Table::Events, style), query.limit as usize);
    let Some(file) = &query.source.from else {
        let mut parameters = query.parameters();
        parameters.extend(types.iter().map(|kind| ("type", kind.name().to_owned())));
        parameters.extend(reasons.iter().map(|reason| ("reason", reason.name().to_owned())));
        let mut cluster = Cluster::new(config)?;
        if *follow {
            let backlog = if query.since.is_some() { limit } else { 0 };
            return super::follow::follow(cluster, &parameters, backlog, listing.printer);
        }
        let has_more =
            cluster.list("/api/v1/events", &parameters, limit, "time", |event| listing.row(event))?;
        return listing.finish(has_more).and(cluster.finish());
    };

    // `--since` may count back from the capture's end, so it is applied once that is known.
    let wanted =
        EventQuery { filter, types: types.clone(), reasons: reasons.clone(), ..EventQuery::default() };
    let newest = Arc::new(Mutex::new(VecDeque::new()));
    let builder = Builder::offline(config).subscribe({
        let newest = newest.clone();
        move |events| {
            let mut newest = newest.lock();
            events
                .iter()
                .filter(|event| wanted.matches(event))
                .for_each(|event| newest.push_front(event.clone()));
            newest.truncate(limit + 1);
        }
    });
    let pipeline = replayed(file, &query.source, config, builder)?.engine;
    let (filter, mut newest) = (query.filter(pipeline.now())?, newest.lock());
    newest.retain(|event| filter.matches_time(event.time));
    newest.iter().take(limit).try_for_each(|event| listing.row(event))?;
    listing.finish(newest.len() > limit)
}

pub fn status(source: &Source, config: &Config, style: Style) -> Result<()> {
    let mut printer = Printer::new(style);
    if let Some(file) = &source.from {
        return Ok(printer.ledger(
            &replayed(file, source, config, Builder::offline(config))?.engine.ledger().statement(),
        )?);
    }
    let mut cluster = Cluster::new(config)?;
    let has_headings = cluster.remotes.len() > 1;
    let verdicts = cluster.ask_each(|remote| {
        let ledger = remote.get("/api/v1/ledger", &[])?;
        if has_headings {
            printer
                .line(&json!({"type": "collector", "url": remote.url}), &format!("\n== {}", remote.url))?;
        }
        printer.ledger(&ledger)?;
        let health = remote.get("/healthz", &[])?;
        let problems =
            health["problems"].as_array().into_iter().flatten().filter_map(|problem| problem.as_str());
        problems.for_each(|problem| tracing::warn!("{problem}"));
        Ok(health["status"] != "failing")
    })?;
    anyhow::ensure!(verdicts.iter().all(|(_, is_working)| *is_working), "the appliance is failing");
    cluster.finish()
}
