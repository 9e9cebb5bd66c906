//! Days of history beside a small journal: what they take, that nothing of them is lost, and how long questions take.

mod network;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hopscope_explain::{History as _, Question, incidents, paths_at, why};
use hopscope_index::stats::{self, By, StatsReader};
use hopscope_index::{IndexReader, Past};
use hopscope_model::{Body, Filters, FlowFilter, FlowKey, Span, Timestamp, When};
use hopscope_runtime::{Builder, History, Pipeline, Runtime};
use hopscope_settings::Config;
use serde_json::{Map, Value, json};

use self::network::{Network, ROUND, ROUNDS_A_DAY};
use crate::{Finding, START, Size, median};

pub const DAY: Span = ROUND.times(ROUNDS_A_DAY);
/// A workload's default size gives 50,000 flows.
const REPORTS_A_FLOW: u64 = 60;
/// On each day, every flow's path is checked at this many times.
const SAMPLES: usize = 2;

pub struct Days {
    runtime: Runtime<Pipeline>,
    network: Network,
    rounds: u64,
}

impl Days {
    pub fn begin(folder: &Path, size: Size, config: &Config) -> Result<Self> {
        let mut config = config.clone().in_nanoseconds();
        (config.detect.refresh, config.detect.expiry) = (Span(ROUND.0 / 30 * 29), Some(ROUND.times(2)));
        // A report in half an hour is no sample of a flow's packets.
        config.statistics.enabled = false;
        let runtime =
            Builder::offline(&config).without_recorder().history(History::Folder(folder.into())).build()?;
        Ok(Self {
            runtime,
            network: Network::new(size.reports / REPORTS_A_FLOW, config.fabric.seed),
            rounds: 0,
        })
    }

    pub fn run_until(&mut self, days: u64) -> Result<()> {
        (self.rounds..days * ROUNDS_A_DAY)
            .for_each(|round| self.network.run_round(&mut self.runtime.engine, round));
        self.rounds = days * ROUNDS_A_DAY;
        self.runtime.engine.finish();
        self.runtime.storage()?.flush()
    }

    /// Fails unless the incidents are exactly those that were staged, and every flow has its path.
    fn check(&self, past: &mut Past) -> Result<()> {
        let (Network { staged, flows, .. }, names) = (&self.network, ());
        let found = incidents(past, &Question::default(), &names, usize::MAX / 2)?;
        ensure!(
            !found.is_partial && found.items.len() == staged.len(),
            "{} incidents of {}",
            found.items.len(),
            staged.len()
        );
        for (found, staged) in found.items.iter().rev().zip(staged) {
            let is_right = (found.kind, found.place.node_id, found.drops)
                == (staged.kind, staged.node_id, staged.drops)
                && found.time.distance_to(staged.time) < Span::from_secs(1)
                && found.blame.flows().next() == staged.culprit.as_ref()
                && found.flows.contains(&staged.victim);
            ensure!(is_right, "the {:?} of {} was found as: {}", staged.kind, staged.time, found.summary);
        }
        let mut random = fastrand::Rng::with_seed(self.rounds);
        for day in (0..self.rounds / ROUNDS_A_DAY).flat_map(|day| [day; SAMPLES]) {
            let time = START + DAY.times(day) + Span(random.u64(ROUND.0..DAY.0));
            let mut paths = HashMap::new();
            for event in past.paths_at(&FlowFilter::default(), time, usize::MAX)?.items {
                if let Body::FlowPath { flow, path, .. } = event.body {
                    paths.insert(flow, Vec::from_iter(path.iter().map(|hop| hop.node_id)));
                }
            }
            for (flow, nodes) in (0..*flows).map(|slot| self.network.flow_at(slot, time)) {
                ensure!(
                    paths.get(&flow).is_some_and(|path| *path == nodes),
                    "at {time}, {flow} has {:?}",
                    paths.get(&flow)
                );
            }
            // Those that have ended count until they expire.
            ensure!(
                paths.len() as u64 <= flows + flows / 4 + 200,
                "at {time}, {} flows are live",
                paths.len()
            );
        }
        Ok(())
    }

    /// In seconds. All but the last two questions are about the afternoon of the first day.
    fn time_questions(&self, index: &IndexReader, rounds: u16) -> Result<Map<String, Value>> {
        let (since, until, names) = (START + Span(DAY.0 / 2), START + Span(DAY.0 / 4 * 3), ());
        let burst = self
            .network
            .staged
            .iter()
            .filter(|it| it.culprit.is_some())
            .min_by_key(|it| it.time.distance_to(until - ROUND));
        let victim = burst.context("no congestion was staged")?.victim;
        let from = |flow: FlowKey| FlowFilter { src_ip: Some(flow.src_ip().into()), ..FlowFilter::default() };
        let (all, of_port) =
            (FlowFilter::default(), FlowFilter { dst_port: Some(443), ..FlowFilter::default() });
        let ask_why = |past: &mut Past, filter: FlowFilter, period: Option<(Timestamp, Timestamp)>| {
            let filter = FlowFilter { since: period.map(|it| it.0), ..filter };
            let question = Question { filter, until: period.map(|it| it.1), ..Question::default() };
            Ok(serde_json::to_vec(&why(past, &question, &names, 1)?)?)
        };
        let ask_incidents = |past: &mut Past, since, until| {
            Ok(serde_json::to_vec(&incidents(
                past,
                &Question { until, ..FlowFilter { since, ..all.clone() }.into() },
                &names,
                100,
            )?)?)
        };
        let ask_paths =
            |past: &mut Past, filter| Ok(serde_json::to_vec(&paths_at(past, &filter, since, 100)?)?);
        type Ask<'a> = &'a dyn Fn(&mut Past) -> Result<Vec<u8>>;
        let questions: [(_, Ask); 7] = [
            ("why_one_flow", &|past| ask_why(past, from(victim), Some((since, until)))),
            ("why_all_flows", &|past| ask_why(past, of_port.clone(), Some((since, until)))),
            ("incidents", &|past| ask_incidents(past, Some(since), Some(until))),
            ("path_one_flow", &|past| ask_paths(past, from(self.network.flow_at(0, since).0))),
            ("path_all_flows", &|past| ask_paths(past, all.clone())),
            ("why_one_flow_ever", &|past| ask_why(past, from(victim), None)),
            ("incidents_ever", &|past| ask_incidents(past, None, None)),
        ];
        let time = |(name, ask): (&str, Ask)| {
            Ok((name.into(), timed(rounds, || ask(&mut index.past(Vec::new())))?.into()))
        };
        questions.into_iter().map(time).collect()
    }
}

fn timed<T>(rounds: u16, ask: impl Fn() -> Result<T>) -> Result<f64> {
    let once = |_| {
        let began = Instant::now();
        ask().map(|_| began.elapsed().as_secs_f64())
    };
    Ok(median((0..rounds).map(once).collect::<Result<Vec<_>>>()?))
}

/// With its log, which a stop would fold in.
fn mib_of(folder: &Path, name: &str) -> f64 {
    let bytes = |suffix| folder.join(format!("{name}{suffix}")).metadata().map_or(0, |file| file.len());
    (bytes("") + bytes("-wal")) as f64 / f64::from(1 << 20)
}

/// Adds days of a network that is always busy, which the flows' few reports are not. Returns the time of a query.
fn statistics(folder: &Path, days: Range<u64>, size: Size, config: &Config) -> Result<f64> {
    let day = Span(DAY.0 / 50_000 * (size.reports / REPORTS_A_FLOW).min(50_000));
    stats::simulated::fill(
        folder,
        &config.history,
        START + day.times(days.start),
        day.times(days.end - days.start),
    )?;
    // Ends that are not on the hour need every resolution.
    let [since, until] = [51, 76].map(|percent| Some(When::At(START + Span(day.0 / 100 * percent))));
    let question = stats::Question::new(By::Port, Filters { since, until, ..Filters::default() }, 1000);
    let question = stats::Question { slo: Some(Span::from_micros(50)), ..question };
    let ask = || {
        Ok(serde_json::to_vec(&StatsReader::open(folder).answer(&question, START + day.times(days.end))?)?)
    };
    timed(size.rounds, ask)
}

pub fn history(size: Size, config: &Config) -> Result<Vec<Finding>> {
    let (folder, mut config, flows) = (tempfile::tempdir()?, config.clone(), size.reports / REPORTS_A_FLOW);
    config.journal.max_mib = (16 * flows / 50_000).max(1);
    let mut days = Days::begin(folder.path(), size, &config)?;
    let busy = tempfile::tempdir()?;
    let measure = |added: Range<u64>| {
        let count = added.end;
        days.run_until(count)?;
        let storage = days.runtime.storage()?;
        let (index, journal) = (storage.index_reader()?, storage.journal.ledger());
        days.check(&mut index.past(Vec::new()))?;
        let mut seconds = days.time_questions(&index, size.rounds)?;
        seconds.insert("stats".into(), statistics(busy.path(), added, size, &config)?.into());
        let stats_mib = mib_of(busy.path(), stats::FILE_NAME);
        let (mib, staged) = (mib_of(folder.path(), "index.sqlite"), days.network.staged.len());
        let times = seconds.iter().map(|(name, time)| {
            format!("{} {:.1}", name.replace('_', " "), 1e3 * time.as_f64().unwrap_or(0.0))
        });
        Ok(Finding {
            text: format!(
                "{} of {flows} flows: {mib:.1} MiB of index, {stats_mib:.1} of statistics, all {staged} incidents and every path right; in ms: {}",
                DAY.times(count),
                Vec::from_iter(times).join(", ")
            ),
            figures: json!({
                "bench": "history", "days": count, "flows": flows, "incidents": staged, "index_mib": mib,
                "stats_mib": stats_mib,
                "events": journal.events_written, "events_retired": journal.events_retired, "seconds": seconds,
            }),
        })
    };
    [0..1, 1..10].into_iter().map(measure).collect()
}
