//! What stays the same while a process runs, and that a reader needs to make sense of the rest.

use std::net::SocketAddr;

use hopscope_detect::DetectConfig;
use hopscope_model::ledger::{Entry, Ledger};
use hopscope_wire::Refusal;
use hopscope_wire::dta::DtaError;
use hopscope_wire::int::ReportError;
use serde_json::{Value, json};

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
        "queue_occupancy": detect.with_depths_for(1).queue_occupancy,
        "queue_congestion": detect.queue_congestion,
        "link_utilization": detect.link_utilization,
        "congestion_high": rules.congestion_high,
        "congestion_low": rules.congestion_low,
        "congestion_silence": rules.congestion_silence.0,
        "refresh": rules.refresh.0,
        "expiry": rules.expiry.0,
    }))
}

/// What the ledger's counts and causes of rejection mean, and which counts stand for loss, by stage.
pub fn glossary() -> Value {
    let by_stage = |pick: fn(&Entry) -> Option<&'static str>| -> Value {
        let picked = |it: &Entry| Some((it.name, pick(it)?));
        Ledger::describe()
            .iter()
            .map(|stage| (stage.name, Value::from_iter(stage.entries.iter().filter_map(picked))))
            .collect()
    };
    let (counts, losses) = (by_stage(|it| Some(it.help)), by_stage(|it| it.loss));
    let reporter: Value = ReportError::ALL.iter().map(|cause| (cause.name(), cause.to_string())).collect();
    let translator: Value = DtaError::ALL.iter().map(|cause| (cause.name(), cause.to_string())).collect();
    json!({"counts": counts, "losses": losses, "rejected": {"reporter": reporter, "translator": translator}})
}
