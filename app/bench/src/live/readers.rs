//! Live intake and `/healthz` while clients ask the heaviest questions without a pause.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use hopscope_model::Span;
use hopscope_query::Remote;
use hopscope_settings::Config;
use serde_json::json;

use super::{Appliance, LOOPBACK, Sender};
use crate::history::{DAY, Days};
use crate::{Finding, START, Size, median};

const CLIENTS: usize = 16;
const RATE: f64 = 1e6;
const SECONDS: f64 = 20.0;
const BETWEEN_PROBES: Duration = Duration::from_millis(20);

/// Each reads as much as its route can be made to: all of the journal, all latencies, or every flow of a moment.
fn heavy_questions() -> Vec<(&'static str, Vec<(&'static str, String)>)> {
    let (all, noon) = (("limit", "1000".to_owned()), ("at", (START + Span(DAY.0 / 2)).to_string()));
    vec![
        ("/api/v1/events", vec![("src_port", "9".into())]),
        ("/api/v1/why", vec![("dst_port", "443".into()), all.clone()]),
        ("/api/v1/incidents", vec![("dst_port", "443".into()), all.clone()]),
        ("/api/v1/paths", vec![noon.clone(), all.clone()]),
        ("/api/v1/flows", vec![noon.clone(), all.clone()]),
        ("/api/v1/topology", vec![noon]),
        ("/api/v1/stats", vec![("since", START.to_string()), ("slo", "50us".into()), all.clone()]),
        ("/api/v1/flows", vec![all]),
    ]
}

pub fn readers(size: Size, config: &Config) -> Result<Finding> {
    let folder = tempfile::tempdir()?;
    Days::begin(folder.path(), size, config)?.run_until(1)?;
    hopscope_index::stats::simulated::fill(folder.path(), &config.history, START, DAY)?;
    let appliance = Appliance::start_on(folder, LOOPBACK, config, &[])?;
    let (mut sender, is_over) = (Sender::new(LOOPBACK.parse()?, config.fabric.seed)?, AtomicBool::new(false));
    let (connect, questions) =
        (|| Remote::new(appliance.api.url.clone(), &Config::default()), heavy_questions());
    // Each thread returns how long its requests took, and how many failed.
    let repeat = |pause, questions: &mut dyn Iterator<Item = &(&str, Vec<_>)>| -> Result<(Vec<f64>, u64)> {
        let (api, mut times, mut failed) = (connect()?, Vec::new(), 0);
        for (route, parameters) in questions.take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let began = Instant::now();
            failed += u64::from(
                api.get(route, parameters).inspect_err(|error| tracing::warn!("{error:#}")).is_err(),
            );
            times.push(began.elapsed().as_secs_f64());
            std::thread::sleep(pause);
        }
        Ok((times, failed))
    };
    let (sent, mut outcomes) = std::thread::scope(|scope| {
        let (repeat, questions) = (&repeat, &questions);
        let client =
            |first| scope.spawn(move || repeat(Duration::ZERO, &mut questions.iter().cycle().skip(first)));
        let mut threads = Vec::from_iter((0..CLIENTS).map(client));
        threads
            .push(scope.spawn(|| repeat(BETWEEN_PROBES, &mut std::iter::repeat(&("/healthz", Vec::new())))));
        let sent = sender.send(appliance.reports, RATE, SECONDS);
        is_over.store(true, Ordering::Relaxed);
        let outcomes =
            threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a client panicked"))?);
        anyhow::Ok((sent?, outcomes.collect::<Result<Vec<_>>>()?))
    })?;
    let (rate, lost) = (sent.0, sender.sent - appliance.settled_counts()?.received);
    let (probes, probes_failed) = outcomes.pop().unwrap_or_default();
    let (slowest, usual) = (probes.iter().copied().fold(0.0, f64::max), median(probes));
    let asked: usize = outcomes.iter().map(|(times, _)| times.len()).sum();
    let failed = probes_failed + outcomes.iter().map(|(_, failed)| failed).sum::<u64>();
    Ok(Finding {
        figures: json!({
            "bench": "readers", "clients": CLIENTS, "reports_per_second": rate.round(), "lost": lost, "queries": asked,
            "requests_failed": failed, "healthz_median_seconds": usual, "healthz_slowest_seconds": slowest,
        }),
        text: format!(
            "{CLIENTS} clients asked {asked} queries, {failed} failed; of {:.2} million reports a second {lost} were lost; \
             /healthz took {:.1} ms, and at worst {:.1} ms",
            rate / 1e6,
            1e3 * usual,
            1e3 * slowest
        ),
    })
}
