//! The ledger, what its counts mean, when telemetry was lost, and what is stored.

use hopscope_collector::{RecordRefusal, ResponderRefusal};
use hopscope_index::{Holdings, MAX_GAPS};
use hopscope_model::Listing;
use hopscope_model::ledger::{Amount, Entry, Gap, Ledger, Statement};
use hopscope_wire::Refusal;
use hopscope_wire::dta::DtaError;
use hopscope_wire::int::ReportError;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::context::Context;
use crate::route::{ApiResult, LIMIT, Limited, Parameter, Route, json, routes};
use crate::{Parameters, now};

const GAP_LIMIT: Parameter =
    Parameter { help: "The most gaps to give: 1 to 1,000, and the latest 10,000 unless given", ..LIMIT };

pub fn routes() -> Vec<Route> {
    routes![
        /// What each stage took in, passed on and dropped
        Reader GET("/api/v1/ledger", "ledger", ledger),
        /// What the ledger's counts and causes of rejection mean
        Reader GET("/api/v1/glossary", "glossary", async || json(glossary())),
        /// The periods in which telemetry is incomplete, the latest to end first
        Reader GET("/api/v1/gaps", "gaps", gaps).filters(Listing::Gaps).takes(&[GAP_LIMIT]),
        /// How far back each kind of history goes, and how long the disk will last
        Reader GET("/api/v1/storage", "storage", storage),
    ]
}

async fn ledger(context: Context) -> ApiResult<Statement> {
    context.blocking(|appliance| json(appliance.ledger()?.statement())).await
}

async fn gaps(context: Context, mut parameters: Parameters) -> ApiResult<Limited<Gap>> {
    let (period, limit) = (parameters.filters(Listing::Gaps)?.event_query(now()), parameters.limit()?);
    parameters.finish()?;
    // The console cannot do without it, so it waits for no query and does not fail with the index.
    context
        .blocking(move |appliance| {
            let (index, since, until) = (appliance.index()?, period.filter.since, period.until);
            let stored = index.gaps(since, until).ok();
            let may_lack_some = stored.as_ref().is_none_or(|gaps| gaps.len() >= MAX_GAPS);
            let gaps = stored.unwrap_or_else(|| index.recent_gaps(since, until));
            let mut list = Limited::first(limit.unwrap_or(usize::MAX), gaps.into_iter().rev());
            list.is_partial |= may_lack_some;
            json(list)
        })
        .await
}

async fn storage(context: Context) -> ApiResult<Holdings> {
    context.query(|appliance| json(appliance.holdings()?)).await
}

/// Each field holds texts by stage and then by name. Any sink's come under `sinks`.
#[derive(Serialize, JsonSchema)]
pub struct Glossary {
    /// What each count means.
    pub counts: Map<String, Value>,
    /// The counts that are present values, and so can fall.
    pub gauges: Map<String, Value>,
    /// The counts that mean loss, each with a few words for a chart's legend.
    pub losses: Map<String, Value>,
    /// What each cause of rejection means.
    pub rejected: Map<String, Value>,
}

pub fn glossary() -> Glossary {
    fn causes<R: Refusal + ToString>(stage: &str) -> (String, Value) {
        (stage.to_owned(), R::ALL.iter().map(|cause| (cause.name(), cause.to_string())).collect())
    }
    let by_stage = |text: fn(&Entry) -> Option<&'static str>| {
        let texts = |entries: &[Entry]| entries.iter().filter_map(|it| Some((it.name, text(it)?))).collect();
        Ledger::describe().iter().map(|stage| (stage.name.to_owned(), texts(&stage.entries))).collect()
    };
    Glossary {
        counts: by_stage(|entry| Some(entry.help)),
        gauges: by_stage(|entry| matches!(entry.amount, Amount::Gauge(_)).then_some(entry.help)),
        losses: by_stage(|entry| entry.loss),
        rejected: Map::from_iter([
            causes::<ReportError>("reporter"),
            causes::<DtaError>("translator"),
            causes::<ResponderRefusal>("responder"),
            causes::<RecordRefusal>("collector"),
        ]),
    }
}
