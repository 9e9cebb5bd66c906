//! Statistics are stored once, whatever is lost and whichever role is killed.

use std::sync::Arc;

use hopscope_collector::StatisticsSink;
use hopscope_model::statistics::{Batch, Histogram, INTERVAL};
use hopscope_model::{LinkKey, Span};
use hopscope_net::DeliveryConfig;
use hopscope_reporter::{Reporter, ReporterConfig, StatisticsConfig};
use hopscope_wire::int::TimeUnit;
use hopscope_wire::int::encode::StackHop;
use parking_lot::Mutex;

use crate::report;
use crate::site::{Settings, Site};

/// Commits when it is told to, and so out of step with the journal.
#[derive(Clone, Default)]
pub struct Store(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    waiting: Vec<(Vec<Batch>, Option<String>)>,
    total: Batch,
    bookmark: Option<String>,
}

impl StatisticsSink for Store {
    fn submit(&self, batches: Vec<Batch>, bookmark: Option<String>) {
        self.0.lock().waiting.push((batches, bookmark));
    }

    fn bookmark(&self) -> Option<String> {
        self.0.lock().bookmark.clone()
    }
}

impl Store {
    pub fn commit(&self) {
        let Contents { waiting, total, bookmark } = &mut *self.0.lock();
        for (batches, newer) in waiting.drain(..) {
            batches.iter().for_each(|batch| total.merge(batch));
            *bookmark = newer.or(bookmark.take());
        }
    }

    pub fn forget_waiting(&self) {
        self.0.lock().waiting.clear();
    }
}

fn site(settings: Settings) -> Site {
    let (flags, mut site) = (settings.delivery.flags(), Site::new(settings));
    let config = ReporterConfig { time_unit: Some(TimeUnit::Ns), ..ReporterConfig::default() };
    site.reporter = Reporter::new(&config, Default::default(), 1);
    site.reporter.deliver_to(Default::default(), flags);
    site.reporter.keep_statistics(&StatisticsConfig::default());
    site
}

#[test]
fn through_kills_and_loss_every_latency_is_counted_once() {
    for seed in 0..4 {
        let mut site = site(Settings { seed, dta_trouble: 0.05, rdma_trouble: 0.05, ..Settings::default() });
        let (mut random, mut expected, mut kills) = (fastrand::Rng::with_seed(seed), Histogram::default(), 0);
        for _ in 0..3000 {
            // So widely spread that the row takes several records.
            let latency = random.u32(..u32::MAX) >> random.u32(..24);
            report(
                &mut site,
                1,
                StackHop { node_id: 1, latency, ingress_ts: 1, ..StackHop::default() },
                false,
            );
            expected.add(latency);
            site.wait(Span::from_millis(1));
            match (random.u32(..400), site.collector.is_some()) {
                (0..2, true) => {
                    site.kill_collector();
                    kills += 1;
                }
                (2, _) => site.restart_translator(),
                (3..20, false) => site.start_collector(),
                (20..23, _) => site.reporter.flush_statistics(),
                _ => {}
            }
        }
        if site.collector.is_none() {
            site.start_collector();
        }
        site.wait(Span::from_secs(1));
        site.settle();
        let stats = site.statistics.0.lock().total.queues[&LinkKey::new(1, Some(0)).queue(0)].clone();
        assert!(
            kills > 3 && stats.packets == 3000 && stats.hop_latency == expected,
            "seed {seed}: {stats:?}"
        );
    }
}

#[test]
fn in_a_long_outage_statistics_give_way_to_events_and_their_loss_is_counted() {
    let delivery = DeliveryConfig { buffer: 24, ..DeliveryConfig::default() };
    let mut site = site(Settings { delivery, ..Settings::default() });
    site.kill_collector();
    // One report in each interval, which makes one row for its queue and one for its pair.
    for _ in 0..8 {
        report(&mut site, 1, StackHop { node_id: 1, ..StackHop::default() }, false);
        site.step();
        site.now = site.now + INTERVAL;
    }
    site.start_collector();
    site.settle();
    let (ledger, total) = (site.ledger(), site.statistics.0.lock().total.clone());
    let discarded = ledger.reporter.unwrap().statistics_discarded;
    let stored: u64 = total.queues.values().map(|stats| stats.packets).sum();
    assert!(discarded > 0 && stored + discarded / 2 == 8, "{stored} stored, {discarded} rows discarded");
}
