//! The process itself: its health, its metrics and the settings that readers need.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use hopscope_model::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::access::Role;
use crate::context::Context;
use crate::route::{ApiResult, Route, custom, json, routes};
use crate::{ApiError, Health, metrics, now};

pub fn routes() -> Vec<Route> {
    routes![
        /// Whether the process does its job
        ///
        /// The answer is 503 when the status is `failing`, and otherwise 200. It needs no token, so that probes can
        /// use it, but it lists the problems only to those who may read the other routes.
        Anyone GET("/healthz", "health", health),
        /// The ledger and telemetry, for Prometheus
        ///
        /// Each count of the ledger is `hopscope_STAGE_COUNT`, with `_total` after a counter. A collector adds the
        /// series below. None is by flow.
        ///
        /// | Metric, after `hopscope_` | Labels |
        /// |---|---|
        /// | `node_flows`, `node_drops_total`, `node_hop_latency_peak_seconds` | `node_id` |
        /// | `port_flows`, `port_utilization`, `port_utilization_peak` | `node_id`, `egress_port` |
        /// | `queue_occupancy`, `queue_occupancy_peak` | `node_id`, `egress_port`, `queue_id` |
        /// | `queue_congested`, `queue_congestion_episodes_total` | `node_id`, `egress_port`, `queue_id` |
        /// | `node_info`, `port_info` | those of a node or port, and its `name` |
        ///
        /// A peak is the highest value exported in the last 63 to 70 seconds. A scrape resets nothing, and scraping
        /// at least once a minute misses no peak. A value that no refresh has confirmed for two refresh periods is
        /// left out. The limits are those of `/api/v1/topology`.
        Reader GET("/metrics", "metrics", metrics).file("text/plain"),
        /// What the process is, and what is wrong with it
        Reader GET("/api/v1/status", "status", status),
    ]
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum HealthStatus {
    /// Nothing is wrong.
    Ok,
    /// Telemetry was lost in the last 30 s, a sink is failing or has lost events since the start, a file is damaged,
    /// a collector has no translator, or a reporter lacks some of its collectors.
    Degraded,
    /// The journal cannot be written, or a reporter or translator has no collector.
    Failing,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct HealthReport {
    status: HealthStatus,
    problems: Vec<String>,
}

async fn health(context: Context, headers: HeaderMap) -> ApiResult<HealthReport> {
    let is_trusted = context.access.allows(&headers, Role::Reader);
    let Health { faults, warnings, .. } = context.health().await?;
    let (code, status) = match (&faults[..], &warnings[..]) {
        ([], []) => (StatusCode::OK, HealthStatus::Ok),
        ([], _) => (StatusCode::OK, HealthStatus::Degraded),
        _ => (StatusCode::SERVICE_UNAVAILABLE, HealthStatus::Failing),
    };
    let problems = faults.into_iter().chain(warnings).filter(|_| is_trusted).collect();
    custom((code, Json(HealthReport { status, problems })))
}

async fn metrics(context: Context) -> ApiResult<()> {
    let content_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    let (inventory, refused) = (context.inventory(), context.connections_refused.load(Ordering::Relaxed));
    context
        .blocking(move |appliance| {
            let mut families = metrics::of_ledger(&appliance.ledger()?);
            families.counter("http_connections_refused", "HTTP connections past the limit", &[], refused);
            match appliance.topology() {
                Err(ApiError::NotACollector) => {}
                topology => topology?.add_metrics(now(), &mut families),
            }
            metrics::add_names(&inventory, &mut families);
            custom((content_type, families.into_text()))
        })
        .await
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Status {
    /// The command that the process runs.
    command: &'static str,
    version: &'static str,
    /// Now, on its clock.
    time: Timestamp,
    started: Timestamp,
    /// Why it cannot do its job.
    faults: Vec<String>,
    /// What is wrong around it, which a restart would not mend.
    warnings: Vec<String>,
    /// The request came with `http.read_token`.
    is_read_only: bool,
    /// Where it listens for reports, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    report_address: Option<SocketAddr>,
    /// Given by a collector whose translator is another process.
    #[serde(skip_serializing_if = "Option::is_none")]
    translator_connected: Option<bool>,
    /// Rises whenever the inventory has changed since the start.
    names_version: u64,
}

async fn status(context: Context, headers: HeaderMap) -> ApiResult<Status> {
    let Health { faults, warnings, translator_connected } = context.health().await?;
    json(Status {
        command: context.profile.command,
        version: env!("CARGO_PKG_VERSION"),
        time: now(),
        started: context.started,
        faults,
        warnings,
        is_read_only: !context.access.allows(&headers, Role::Operator),
        report_address: context.profile.report_address,
        translator_connected,
        names_version: context.profile.inventory.revision(),
    })
}
