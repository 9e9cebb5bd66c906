//! The routes that explain: why, incidents, past paths and the congestion that goes on.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use hopscope_explain::{Explanation, Incident, Outcome, Question, Request, Response};
use hopscope_index::{IndexError, Past};
use hopscope_model::{EventQuery, Listing, Nameable, Named, OngoingCongestion};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::context::Context;
use crate::route::{ApiResult, LIMIT, Parameter, Route, json, routes};
use crate::{ApiError, Parameters, now};

const WHY_LIMIT: Parameter =
    Parameter { help: "The most items to give: 1 to 1,000, and 1 unless given", ..LIMIT };

pub fn routes() -> Vec<Route> {
    routes![
        /// Where delay was added and by whom, worst first
        ///
        /// With flow filters, it explains the worst that happened to those flows. With `event`, it explains that
        /// episode of congestion. With neither, it explains the deepest episode.
        Reader GET("/api/v1/why", "why", why).filters(Listing::Why).takes(&[WHY_LIMIT]),
        /// One incident for each cause, newest first
        Reader GET("/api/v1/incidents", "incidents", incidents).filters(Listing::Incidents).takes(&[LIMIT]),
        /// The paths of the flows that were live at a time
        ///
        /// For each flow it gives the `flow_path` event that stood at `at`, which is now unless given. A flow that
        /// is not heard again after a restart counts as live for `detect.expiry` more.
        Reader GET("/api/v1/paths", "paths", paths).filters(Listing::Paths).takes(&[LIMIT]),
        /// The 1,000 deepest episodes of congestion that go on, deepest first
        Reader GET("/api/v1/congestion", "congestion", congestion),
        /// A collector's share of an answer
        ///
        /// The commands `why`, `incidents` and `path` use it to join what several collectors know. It changes nothing.
        /// Its request and answer can differ from one release to the next, so programs should use the routes above.
        Reader POST("/api/v1/history", "history", share).request(Map::<String, Value>::json_schema),
    ]
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Episodes {
    items: Vec<OngoingCongestion>,
}

async fn congestion(context: Context, parameters: Parameters) -> ApiResult<Episodes> {
    parameters.finish()?;
    context.blocking(|appliance| json(Episodes { items: appliance.ongoing_congestion()? })).await
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline, with = "Map<String, Value>")]
struct Share(Response);

async fn share(context: Context, request: Result<Json<Request>, JsonRejection>) -> ApiResult<Share> {
    let Json(request) = request.map_err(|rejection| ApiError::BadRequest(rejection.body_text()))?;
    search(&context, move |history| request.ask(history).map(Share)).await
}

async fn why(context: Context, mut parameters: Parameters) -> ApiResult<Outcome<Explanation>> {
    let question = Question::of(&parameters.filters(Listing::Why)?, now());
    let (limit, names) = (parameters.limit()?.unwrap_or(1), context.inventory());
    parameters.finish()?;
    search(&context, move |history| hopscope_explain::why(history, &question, &*names, limit)).await
}

async fn incidents(context: Context, mut parameters: Parameters) -> ApiResult<Outcome<Incident>> {
    let EventQuery { filter, until, .. } = parameters.filters(Listing::Incidents)?.event_query(now());
    let (limit, names) = (parameters.limit()?.unwrap_or(100), context.inventory());
    parameters.finish()?;
    search(&context, move |history| hopscope_explain::incidents(history, &filter, until, &*names, limit))
        .await
}

async fn paths(
    context: Context,
    mut parameters: Parameters,
) -> ApiResult<Outcome<Named<hopscope_explain::PathAt>>> {
    let filters = parameters.filters(Listing::Paths)?;
    let (filter, time) = (filters.flow_filter(now()), filters.at(now()).unwrap_or_else(now));
    let (limit, names) = (parameters.limit()?.unwrap_or(100), context.inventory());
    parameters.finish()?;
    search(&context, move |history| {
        Ok(hopscope_explain::paths_at(history, &filter, time, limit)?.map(|it| it.named(&*names)))
    })
    .await
}

async fn search<T: Serialize + 'static>(
    context: &Context,
    work: impl FnOnce(&mut Past) -> Result<T, IndexError> + Send + 'static,
) -> ApiResult<T> {
    let ongoing =
        context.blocking(|appliance| Ok(appliance.ongoing_congestion().unwrap_or_default())).await?;
    context.query(|appliance| json(work(&mut appliance.index()?.past(ongoing))?)).await
}
