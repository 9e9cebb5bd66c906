//! Reports in memory through the reporter, the translator, the responder and detection, on one core.

use anyhow::{Result, ensure};
use hopscope_fabric::{Workload, WorkloadKind};
use nix::sys::resource::UsageWho;
use serde_json::json;

use super::{Finding, START, measure, median};
use crate::Size;
use hopscope_runtime::Pipeline;
use hopscope_runtime::{Builder, History};
use hopscope_settings::Config;

pub fn storm(size: Size, config: &Config) -> Result<Finding> {
    let mut config = config.clone();
    config.reporter.filter = false;
    pipeline("storm", WorkloadKind::FatTree, size, &config)
}

/// Each round continues the same traffic through the same pipeline. The first, in which every flow is
/// new, is not counted.
pub fn pipeline(name: &str, kind: WorkloadKind, size: Size, config: &Config) -> Result<Finding> {
    // Only where the settings ask for them do the recorder and the watches count.
    let mut runtime =
        Builder::offline(config).history(History::Temporary).without_journal().build::<Pipeline>()?;
    let (mut workload, pipeline) = (Workload::new(kind, config.fabric.seed, START), &mut runtime.engine);
    let (mut bytes, mut reports, mut costs) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..=size.rounds {
        bytes.clear();
        reports.clear();
        for _ in 0..size.reports {
            let start = bytes.len();
            let (time, sink) = workload.next_report(&mut bytes);
            reports.push((time, sink, (bytes.len() - start) as u32));
        }
        costs.push(measure(UsageWho::RUSAGE_SELF, || {
            let mut rest = &bytes[..];
            for (time, sink, len) in &reports {
                let datagram;
                (datagram, rest) = rest.split_at(*len as usize);
                pipeline.receive(*time, (*sink).into(), datagram);
            }
            Ok(())
        })?);
    }
    pipeline.finish();

    let ledger = pipeline.ledger();
    let (statement, responder) = (ledger.statement(), ledger.responder.clone().unwrap_or_default());
    ensure!(
        statement.balanced && statement.reports_rejected == 0 && responder.rejected.is_empty(),
        "the pipeline refused some of the workload"
    );
    let per_report = |seconds: f64| 1e9 * seconds / size.reports as f64;
    let (cpu, wall) = (
        median(costs[1..].iter().map(|cost| per_report(cost.cpu))),
        median(costs[1..].iter().map(|cost| per_report(cost.wall))),
    );
    let writes = responder.writes as f64 / statement.reports_received as f64;
    Ok(Finding {
        figures: json!({
            "bench": name, "reports_per_second": (1e9 / cpu).round(), "cpu_ns_per_report": cpu, "wall_ns_per_report": wall,
            "rdma_writes_per_report": writes, "reports": statement.reports_received, "events": statement.events,
        }),
        text: format!(
            "{:.1} million reports a second: {cpu:.0} ns of CPU each ({wall:.0} ns wall), {writes:.3} RDMA writes each",
            1e3 / cpu
        ),
    })
}
