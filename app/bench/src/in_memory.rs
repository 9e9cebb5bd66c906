//! Reports in memory through all that `run` does with them, but for receiving them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use hopscope_fabric::{Workload, WorkloadKind};
use hopscope_runtime::simulation::append_report;
use hopscope_runtime::{Builder, History, Pipeline};
use hopscope_settings::Config;
use hopscope_wire::Batcher;
use hopscope_wire::orders::RecordedReport;
use nix::sys::resource::UsageWho;
use serde_json::json;

use super::{Finding, START, measure, median};
use crate::compare::yardstick::md5sum;
use crate::{Size, settings};

/// Of each round. `md5sum` costs the same for all of them.
const REPORTS_FOR_MD5SUM: u64 = 200_000;

/// Each round continues the same traffic through the same pipeline. The first, in which every flow is
/// new, is not counted.
pub fn pipeline(kind: WorkloadKind, size: Size, config: &Config) -> Result<Finding> {
    let config = &settings::for_workload(kind, config);
    let mut runtime = Builder::offline(config).history(History::Temporary).build::<Pipeline>()?;
    let mut workload = Workload::new(kind, config.fabric.seed, START);
    let (mut payload, mut rounds) = (Vec::new(), Vec::new());
    for _ in 0..=size.rounds {
        let (mut batcher, mut capture) = (Batcher::default(), Vec::new());
        for count in 0..size.reports {
            payload.clear();
            let (time, sink) = workload.next_report(&mut payload);
            batcher.push(RecordedReport { time, sender: sink.into(), link: None, payload: &payload });
            if count < REPORTS_FOR_MD5SUM {
                append_report(&mut capture, time, sink, &payload);
            }
        }
        let batches = Vec::from_iter(batcher.take().into_iter().map(Arc::new));
        let cost = measure(UsageWho::RUSAGE_SELF, || {
            batches.iter().for_each(|batch| runtime.engine.receive_batch(batch));
            runtime.storage()?.catch_up()
        })?;
        let yardstick = md5sum(&capture)?.as_nanos() as f64 / size.reports.min(REPORTS_FOR_MD5SUM) as f64;
        rounds.push((size.per_report(cost.cpu), size.per_report(cost.wall), yardstick));
    }
    runtime.engine.finish();

    let ledger = runtime.engine.ledger();
    let (statement, responder) = (ledger.statement(), ledger.responder.clone().unwrap_or_default());
    ensure!(
        statement.balanced && statement.reports_rejected == 0 && responder.rejected.is_empty(),
        "the pipeline refused some of the workload"
    );
    let of_rounds = |figure: fn(&(f64, f64, f64)) -> f64| median(rounds[1..].iter().map(figure));
    let (cpu, wall, ratio) = (of_rounds(|it| it.0), of_rounds(|it| it.1), of_rounds(|it| it.0 / it.2));
    let writes = responder.writes as f64 / statement.reports_received as f64;
    Ok(Finding {
        figures: json!({
            "bench": kind.name(), "reports_per_second": (1e9 / cpu).round(), "cpu_ns_per_report": cpu, "wall_ns_per_report": wall,
            "cpu_against_md5sum": ratio, "md5sum_ns_per_report": of_rounds(|it| it.2), "recorder": config.recorder.enabled,
            "rdma_writes_per_report": writes, "reports": statement.reports_received, "events": statement.events,
        }),
        text: format!(
            "{:.1} million reports a second: {cpu:.0} ns of CPU each ({wall:.0} ns wall), {ratio:.2} of md5sum, {writes:.3} RDMA writes each",
            1e3 / cpu
        ),
    })
}
