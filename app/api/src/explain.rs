//! The routes that explain: why, incidents, past paths and the congestion that goes on.

use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use hopscope_explain::{Downtime, JournalHistory, Question};
use hopscope_journal::ReadError;
use hopscope_model::{EventQuery, Listing};
use serde_json::json;

use crate::api::{ApiResult, Context, Pairs};
use crate::parameters::Parameters;
use crate::{ApiError, now};

pub fn router() -> Router<Context> {
    Router::new()
        .route("/api/v1/why", get(why))
        .route("/api/v1/incidents", get(incidents))
        .route("/api/v1/paths", get(paths))
        .route("/api/v1/congestion", get(congestion))
}

async fn congestion(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    Parameters::new(pairs).finish()?;
    context
        .answer(|appliance| Ok(Json(json!({"items": appliance.ongoing_congestion()?})).into_response()))
        .await
}

async fn why(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let filters = parameters.filters(Listing::Why)?;
    let EventQuery { filter, until, egress_port, queue_id, .. } = filters.event_query(now());
    let question = Question { filter, until, egress_port, queue_id, event: filters.event };
    let (limit, profile) = (parameters.limit()?.unwrap_or(1), context.profile.clone());
    parameters.finish()?;
    answer(&context, move |history| hopscope_explain::why(history, &question, &profile.names, limit)).await
}

async fn incidents(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let EventQuery { filter, until, .. } = parameters.filters(Listing::Incidents)?.event_query(now());
    let (limit, profile) = (parameters.limit()?.unwrap_or(100), context.profile.clone());
    parameters.finish()?;
    answer(&context, move |history| {
        hopscope_explain::incidents(history, &filter, until, &profile.names, limit)
    })
    .await
}

async fn paths(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let filters = parameters.filters(Listing::Paths)?;
    let (filter, time) = (filters.flow_filter(now()), filters.at(now()).unwrap_or_else(now));
    let limit = parameters.limit()?.unwrap_or(100);
    parameters.finish()?;
    answer(&context, move |history| hopscope_explain::paths_at(history, &filter, time, limit)).await
}

async fn answer<T: serde::Serialize>(
    context: &Context,
    work: impl FnOnce(&mut JournalHistory) -> Result<T, ReadError> + Send + 'static,
) -> ApiResult {
    context
        .answer(|appliance| {
            let ongoing = appliance.ongoing_congestion().unwrap_or_default();
            let rules = appliance.thresholds()?.rules().map_err(ApiError::Internal)?;
            let downtime = Downtime::among(&appliance.gaps()?, rules.refresh, rules.expiry);
            let mut history = JournalHistory { journal: appliance.journal()?, ongoing, downtime };
            Ok(Json(work(&mut history)?).into_response())
        })
        .await
}
