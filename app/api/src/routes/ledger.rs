//! The ledger, what its counts mean, and when telemetry was lost.

use hopscope_collector::{RecordRefusal, ResponderRefusal};
use hopscope_model::ledger::{Amount, Entry, Gap, Ledger, Statement};
use hopscope_model::{Listing, Page};
use hopscope_wire::Refusal;
use hopscope_wire::dta::DtaError;
use hopscope_wire::int::ReportError;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::context::Context;
use crate::route::{ApiResult, LIMIT, Parameter, Route, json, routes, single_page};
use crate::{Parameters, now};

const GAP_LIMIT: Parameter =
    Parameter { help: "The most gaps to give: 1 to 1,000, and all unless given", ..LIMIT };

pub fn routes() -> Vec<Route> {
    routes![
        /// What each stage took in, passed on and dropped
        GET("/api/v1/ledger", "ledger", ledger),
        /// What the ledger's counts and causes of rejection mean
        GET("/api/v1/glossary", "glossary", async || json(glossary())),
        /// The periods in which telemetry is incomplete, the latest to end first
        GET("/api/v1/gaps", "gaps", gaps).filters(Listing::Gaps).takes(&[GAP_LIMIT]),
    ]
}

async fn ledger(context: Context) -> ApiResult<Statement> {
    context.blocking(|appliance| json(appliance.ledger()?.statement())).await
}

async fn gaps(context: Context, mut parameters: Parameters) -> ApiResult<Page<Gap>> {
    let (period, limit) = (parameters.filters(Listing::Gaps)?.event_query(now()), parameters.limit()?);
    parameters.finish()?;
    let gaps = context.blocking(|appliance| appliance.gaps()).await?.into_iter().rev();
    let overlaps = |gap: &Gap| {
        period.filter.matches_time(gap.end) && period.until.is_none_or(|until| gap.start <= until)
    };
    single_page(gaps.filter(overlaps).take(limit.unwrap_or(usize::MAX)).collect())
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
