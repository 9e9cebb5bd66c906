//! Answers from a capture, which is run through the pipeline for each question.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_collector::FlowScan;
use hopscope_explain::Request;
use hopscope_index::stats::{Answer, Question};
use hopscope_inventory::Inventory;
use hopscope_model::{Filters, Span, Timestamp, When};
use hopscope_runtime::{Builder, Pipeline, Playback, Runtime};
use hopscope_settings::{Config, invalid_input};
use hopscope_sketches::Rank;
use hopscope_wire::orders::Watch;
use parking_lot::Mutex;
use serde_json::Value;

use crate::history::{Backend, History};
use crate::source::{Item, ItemVisitor, Source, Status, Visitor};
use crate::{stored, traffic};

pub struct Capture<'a> {
    pub files: &'a [PathBuf],
    /// The report ports. If there are none, they are found from the traffic.
    pub ports: &'a [u16],
    pub config: &'a Config,
}

impl Capture<'_> {
    fn replay(&self, builder: Builder) -> Result<Runtime<Pipeline>> {
        let playback = Playback::open(self.files, self.ports, self.config, false)?;
        let mut runtime = builder.without_recorder().build()?;
        playback.play(&mut runtime.engine)?;
        Ok(runtime)
    }

    /// Into a temporary folder, since a capture may hold more than memory does.
    fn replay_to_disk(&self, builder: Builder) -> Result<Runtime<Pipeline>> {
        let runtime = self.replay(builder.history(hopscope_runtime::History::Temporary))?;
        runtime.storage()?.flush()?;
        Ok(runtime)
    }

    fn replay_events(&self) -> Result<Runtime<Pipeline>> {
        self.replay_to_disk(Builder::offline(&Config { watch: Default::default(), ..self.config.clone() }))
    }
}

impl Source for Capture<'_> {
    fn now(&mut self) -> Result<Timestamp> {
        anyhow::ensure!(
            self.files.iter().all(|file| file.is_file()),
            "the day on which a pipe ends is not known in advance; give the date too"
        );
        let (mut playback, mut end) = (Playback::open(self.files, self.ports, self.config, false)?, None);
        while playback.read_more(|report| end = end.max(Some(report.time)))? {}
        Ok(end.unwrap_or_else(Timestamp::now))
    }

    fn flows(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool> {
        if filters.at.is_some() {
            let runtime = self.replay_events()?;
            return stored::flows(
                &runtime.storage()?.index_reader()?,
                (filters, runtime.engine.now()),
                limit,
                visit,
            );
        }
        // The flows of a capture are all that it holds, however long before its end they fell silent.
        let mut config = self.config.clone();
        config.detect.expiry.get_or_insert(Span(u64::MAX));
        let pipeline = self.replay(Builder::offline(&config))?.engine;
        if !filters.admits_live_flows() {
            return Ok(false);
        }
        let filter = filters.flow_filter(pipeline.now());
        let mut scan = FlowScan::new(&filter, limit, None).context("a scan with no cursor")?;
        while pipeline.collector.scan_flows(&mut scan) {}
        let page = scan.into_page();
        page.items.iter().try_for_each(|flow| visit(Item::Flow(flow)))?;
        Ok(page.next.is_some())
    }

    fn events(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool> {
        if let Some(When::Ago(_)) = filters.until {
            // Which events are the newest of the period is known only at the capture's end.
            let runtime = self.replay_events()?;
            return stored::events(
                &runtime.storage()?.journal.reader(),
                (filters, runtime.engine.now()),
                limit,
                visit,
            );
        }
        // `since` may count back from the capture's end, so it is applied once that is known.
        let wanted = Filters { since: None, ..filters.clone() }.event_query(Timestamp::NEVER);
        let newest = Arc::new(Mutex::new(VecDeque::new()));
        let builder = Builder::offline(self.config).subscribe({
            let newest = newest.clone();
            move |events| {
                let mut newest = newest.lock();
                for event in events.iter().filter(|event| wanted.matches(event)) {
                    newest.push_front(event.clone());
                }
                newest.truncate(limit + 1);
            }
        });
        let filter = filters.flow_filter(self.replay(builder)?.engine.now());
        let mut events = std::mem::take(&mut *newest.lock());
        events.retain(|event| filter.matches_time(event.time));
        events.iter().take(limit).try_for_each(|event| visit(Item::Event(event)))?;
        Ok(events.len() > limit)
    }

    fn packets(&mut self, filters: &Filters, limit: usize, visit: Visitor<Value>) -> Result<bool> {
        let (mut config, flows) = (self.config.clone(), filters.flow_filter(Timestamp::NEVER));
        if flows.selects_flows() || config.watch.flows.is_empty() {
            config.watch.flows =
                vec![Watch::of(String::new(), &flows).and_then(Watch::checked).map_err(invalid_input)?];
        }
        let runtime = self.replay_to_disk(Builder::offline(&config).without_journal())?;
        stored::packets(&runtime.storage()?.archive.packets, (filters, runtime.engine.now()), limit, visit)
    }

    fn traffic(&mut self, filters: &Filters, rank: Rank, limit: usize) -> Result<Value> {
        if filters.at.is_some() {
            return Err(invalid_input("--at: a capture is counted as a whole, and has no epochs"));
        }
        let report = traffic::count(self.files, self.ports, self.config)?;
        Ok(serde_json::to_value(report.narrowed(&filters.flow_filter(Timestamp::NEVER), rank, limit))?)
    }

    fn statistics(&mut self, question: &Question, names: Arc<Inventory>) -> Result<Answer> {
        let config = Config { watch: Default::default(), ..self.config.clone() };
        let runtime = self.replay_to_disk(Builder::offline(&config).without_journal())?;
        let question = Question { reach: Span(u64::MAX), ..question.clone() };
        Ok(runtime.storage()?.statistics.reader().answer(&question, runtime.engine.now())?.named(&*names))
    }

    fn status(&mut self) -> Result<Vec<Status>> {
        let ledger = self.replay(Builder::offline(self.config))?.engine.ledger();
        Ok(vec![Status { ledger: serde_json::to_value(ledger.statement())?, ..Status::default() }])
    }

    fn into_history(self: Box<Self>, names: Arc<Inventory>) -> Result<History> {
        let runtime = self.replay_events()?;
        let past = runtime.storage()?.index_reader()?.past(runtime.engine.collector.ongoing_congestion());
        let mut past = past.with_statistics(runtime.storage()?.statistics.reader());
        let now = runtime.engine.now();
        let ask = move |request: &Request| {
            // The folder goes with it.
            let _ = &runtime;
            Ok(request.ask(&mut past)?)
        };
        Ok(History { backend: Backend::Local(Box::new(ask)), now, names })
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}
