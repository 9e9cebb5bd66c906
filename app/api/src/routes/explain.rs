//! The routes that explain: why, incidents, past paths and the congestion that goes on.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::HeaderMap;
use hopscope_explain::{
    CauseNames, Collectors, Explanation, Incident, IncidentDetail, Outcome, Question, Request, Response,
};
use hopscope_index::{IndexError, Past};
use hopscope_model::{
    Listing, MAX_PAGE, Nameable, Named, OngoingCongestion, PlaceNames, Timestamp, parse_number,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::context::Context;
use crate::peers::Gathering;
use crate::route::{ApiResult, CURSOR, LIMIT, Parameter, Route, custom, json, routes};
use crate::{ApiError, Parameters, now};

const WHY_LIMIT: Parameter =
    Parameter { help: "The most items to give: 1 to 1,000, and 1 unless given", ..LIMIT };

const SORT: Parameter = Parameter::optional::<String>(
    "sort",
    "`time`, `severity`, `kind`, `place`, `duration`, `drops` or `flows`, the greatest first; with `:asc`, the least",
);

const FLOWS: Parameter = Parameter::optional::<u32>(
    "flows",
    "The most flows to list under each: 0 to 10,000, and 10,000 unless given",
);

const SCOPE: Parameter =
    Parameter::optional::<String>("scope", "With `all`, the answer is that of all `[[collectors]]`");

pub fn routes() -> Vec<Route> {
    routes![
        /// Where delay was added and by whom, worst first
        ///
        /// With flow filters, it explains the worst that happened to those flows. With `event`, it explains that
        /// episode of congestion. With neither, it explains the deepest episode, or else a slow hop or drops.
        Reader GET("/api/v1/why", "why", why).filters(Listing::Why).takes(&[WHY_LIMIT, SCOPE]),
        /// One incident for each cause, newest first unless sorted otherwise
        Reader GET("/api/v1/incidents", "incidents", incidents).filters(Listing::Incidents).takes(&[SORT, FLOWS, LIMIT, CURSOR, SCOPE]),
        /// One incident, with its victims and its files
        ///
        /// An `id` that has become part of another incident gives that one.
        Reader GET("/api/v1/incidents/{id}", "incident", incident).takes(&[SCOPE]),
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
    items: Vec<NamedEpisode>,
    /// The list is full, so more may go on.
    is_partial: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "OngoingCongestion")]
struct NamedEpisode {
    #[serde(flatten)]
    episode: OngoingCongestion,
    #[serde(flatten)]
    names: CauseNames,
}

async fn congestion(context: Context, parameters: Parameters) -> ApiResult<Episodes> {
    parameters.finish()?;
    let (episodes, names) =
        (context.blocking(|appliance| appliance.ongoing_congestion()).await?, context.inventory());
    let named = |episode: OngoingCongestion| NamedEpisode {
        names: CauseNames {
            place: PlaceNames::of(episode.node_id, episode.egress_port, &*names),
            culprit_labels: episode.blame.by_label(&*names),
        },
        episode,
    };
    let is_partial = episodes.len() >= MAX_PAGE;
    json(Episodes { items: episodes.into_iter().map(named).collect(), is_partial })
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline, with = "Map<String, Value>")]
struct Share(Response);

async fn share(context: Context, request: Result<Json<Request>, JsonRejection>) -> ApiResult<Share> {
    let Json(request) = request.map_err(|rejection| ApiError::BadRequest(rejection.body_text()))?;
    search(&context, move |history| Ok(Share(request.ask(history)?))).await
}

/// Does the work on this collector's history, or with a `scope` on that of all. A closure cannot be generic.
macro_rules! search_in {
    ($scope:expr, $context:expr, |$history:ident| $work:expr) => {
        match $scope {
            None => search($context, move |$history| $work).await,
            Some(headers) => search_all($context, headers, move |$history| $work).await,
        }
    };
}

/// With `scope=all`, the headers to ask the others with.
fn scope(
    context: &Context,
    headers: HeaderMap,
    parameters: &mut Parameters,
) -> Result<Option<HeaderMap>, ApiError> {
    let all = |text: &str| if text == "all" { Ok(()) } else { Err(format!("`{text}` is not all")) };
    Ok(parameters.take("scope", all)?.filter(|()| !context.profile.peers.is_empty()).map(|()| headers))
}

async fn why(
    context: Context,
    headers: HeaderMap,
    mut parameters: Parameters,
) -> ApiResult<Outcome<Explanation>> {
    let (filters, now) = (parameters.filters(Listing::Why)?, now());
    let (question, period) = (Question::of(&filters, now), filters.period_if_given(now));
    let (limit, names) = (parameters.limit()?.unwrap_or(1), context.inventory());
    let scope = scope(&context, headers, &mut parameters)?;
    parameters.finish()?;
    search_in!(scope, &context, |history| {
        Ok(Outcome { period, ..hopscope_explain::why(history, &question, &*names, limit)? })
    })
}

async fn incidents(
    context: Context,
    headers: HeaderMap,
    mut parameters: Parameters,
) -> ApiResult<Outcome<Incident>> {
    let (filters, now) = (parameters.filters(Listing::Incidents)?, now());
    let (sort, after) = (parameters.take("sort", str::parse)?, parameters.take("cursor", str::parse)?);
    let flows = parameters.take("flows", parse_number)?.unwrap_or(usize::MAX);
    let question = Question { sort: sort.unwrap_or_default(), after, ..Question::of(&filters, now) };
    let (limit, names) = (parameters.limit()?.unwrap_or(100), context.inventory());
    let scope = scope(&context, headers, &mut parameters)?;
    parameters.finish()?;
    search_in!(scope, &context, |history| {
        let mut found = hopscope_explain::incidents(history, &question, &*names, limit)?;
        found.items.iter_mut().for_each(|incident| incident.flows.truncate(flows));
        Ok(Outcome { period: filters.period_if_given(now), ..found })
    })
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct IncidentWithFiles {
    #[serde(flatten)]
    detail: IncidentDetail,
    /// The names of the flight recorder's files that have reports of its time.
    files: Vec<String>,
}

async fn incident(
    context: Context,
    (Path(id), headers): (Path<String>, HeaderMap),
    mut parameters: Parameters,
) -> ApiResult<IncidentWithFiles> {
    let (id, names) = (id.parse().map_err(ApiError::BadRequest)?, context.inventory());
    let scope = scope(&context, headers, &mut parameters)?;
    parameters.finish()?;
    // The baseline has no files.
    let files =
        context.blocking(|it| Ok(it.archive().map(|it| it.incident_files()).unwrap_or_default())).await?;
    search_in!(scope, &context, |history| {
        let detail = hopscope_explain::incident(history, id, &*names)?;
        let detail = detail.ok_or_else(|| ApiError::NotFound(format!("there is no incident {id}")))?;
        let (start, end) = (detail.incident.time, detail.incident.end.unwrap_or(Timestamp::NEVER));
        let own = files.into_iter().filter(|it| it.description.first <= end && it.description.last >= start);
        Ok(IncidentWithFiles { files: own.rev().map(|file| file.name).collect(), detail })
    })
}

async fn paths(
    context: Context,
    mut parameters: Parameters,
) -> ApiResult<Outcome<Named<hopscope_explain::PathAt>>> {
    let (filters, now) = (parameters.filters(Listing::Paths)?, now());
    let (filter, time) = (filters.flow_filter(now), filters.at(now).unwrap_or(now));
    let (limit, period) = (parameters.limit()?.unwrap_or(100), filters.period_if_given(now));
    let names = context.inventory();
    parameters.finish()?;
    search(&context, move |history| {
        Ok(Outcome { period, ..hopscope_explain::paths_at(history, &filter, time, limit)? }
            .map(|it| it.named(&*names)))
    })
    .await
}

async fn ongoing(context: &Context) -> Result<Vec<OngoingCongestion>, ApiError> {
    context.blocking(|appliance| Ok(appliance.ongoing_congestion().unwrap_or_default())).await
}

async fn search<T: Serialize + 'static>(
    context: &Context,
    work: impl FnOnce(&mut Past) -> Result<T, ApiError> + Send + 'static,
) -> ApiResult<T> {
    let ongoing = ongoing(context).await?;
    context
        .query(|appliance| {
            json(work(&mut appliance.index()?.past(ongoing).with_statistics(appliance.statistics()?))?)
        })
        .await
}

type AllCollectors<'a> = Collectors<&'a mut dyn FnMut(&Request) -> Result<Vec<Response>, IndexError>>;

/// As the commands do, so that both give the same answer.
async fn search_all<T: Serialize + 'static>(
    context: &Context,
    headers: HeaderMap,
    work: impl FnOnce(&mut AllCollectors) -> Result<T, ApiError> + Send + 'static,
) -> ApiResult<T> {
    let (ongoing, profile) = (ongoing(context).await?, context.profile.clone());
    context
        .gather(move |appliance| {
            let past = appliance.index()?.past(ongoing).with_statistics(appliance.statistics()?);
            let mut gathering = Gathering::new(&profile.peers, headers, past);
            let answer = work(&mut Collectors(&mut |request| gathering.ask(request)));
            custom(Json(gathering.finish(answer)?))
        })
        .await
}
