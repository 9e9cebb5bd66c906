//! What stays the same while a process runs, and that a reader needs to make sense of the rest.

use std::net::SocketAddr;

use hopscope_events::detect::DetectConfig;
use hopscope_events::ledger::{Entry, Ledger, SinkCounts};
use hopscope_wire::Refusal;
use hopscope_wire::dta::DtaError;
use hopscope_wire::int::ReportError;
use serde_json::{Map, Value, json};

use crate::Names;

#[derive(Clone, Debug)]
pub struct Profile {
    /// The command that the process runs.
    pub command: &'static str,
    /// Where this process itself listens for reports, if it does.
    pub report_address: Option<SocketAddr>,
    pub names: Names,
}

/// Durations are in nanoseconds.
pub fn thresholds(detect: &DetectConfig) -> Result<Value, String> {
    let rules = detect.rules()?;
    Ok(json!({
        "hop_latency": detect.hop_latency.0,
        "flow_latency": detect.flow_latency.0,
        "queue_occupancy": detect.queue_occupancy,
        "queue_congestion": detect.queue_congestion,
        "link_utilization": detect.link_utilization,
        "congestion_high": rules.congestion_high,
        "congestion_low": rules.congestion_low,
        "congestion_silence": rules.congestion_silence.0,
        "refresh": rules.refresh.0,
        "expiry": rules.expiry.0,
    }))
}

/// What the ledger's counts and causes of rejection mean, by stage.
pub fn glossary() -> Value {
    let help =
        |entries: Vec<Entry<'_>>| entries.iter().map(|entry| (entry.name, entry.help)).collect::<Value>();
    let every_stage = Ledger {
        reporter: Some(Default::default()),
        delivery: Some(Default::default()),
        translator: Some(Default::default()),
        responder: Some(Default::default()),
        collector: Some(Default::default()),
        baseline: Some(Default::default()),
        journal: Some(Default::default()),
        archive: Some(Default::default()),
        ..Ledger::default()
    };
    let mut counts: Map<_, _> =
        every_stage.stages().into_iter().map(|(stage, entries)| (stage.to_owned(), help(entries))).collect();
    counts.insert("sinks".to_owned(), help(SinkCounts::default().entries()));
    let reporter: Value = ReportError::ALL.iter().map(|cause| (cause.name(), cause.to_string())).collect();
    let translator: Value = DtaError::ALL.iter().map(|cause| (cause.name(), cause.to_string())).collect();
    json!({"counts": counts, "rejected": {"reporter": reporter, "translator": translator}})
}
