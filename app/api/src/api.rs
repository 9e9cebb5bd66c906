//! The routes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hopscope_journal::ReadError;
use hopscope_model::{FlowSummary, Listing, Page, Timestamp};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::parameters::Parameters;
use crate::{
    ApiError, Appliance, Health, HttpConfig, Profile, declared, live_feed, metrics, now, origin, page,
    profile, traffic,
};

/// The journal commits every 20 ms at most, so looking more often would gain little.
const LOOK_EVERY: Duration = Duration::from_millis(15);
const OPENAPI: &str = include_str!("../openapi.json");
const MAX_WAITING: usize = 64;

#[derive(Clone)]
pub struct Context {
    appliance: Arc<dyn Appliance>,
    pub profile: Arc<Profile>,
    config: Arc<HttpConfig>,
    started: Timestamp,
    waiting: Arc<Semaphore>,
    pub connections_refused: Arc<AtomicU64>,
}

pub type Pairs = Query<Vec<(String, String)>>;
pub type ApiResult = Result<Response, ApiError>;

pub fn router(context: Context) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/api/v1/ledger", get(ledger))
        .route("/api/v1/gaps", get(gaps))
        .route("/api/v1/events", get(events))
        .route("/api/v1/events/live", get(live_events))
        .route("/api/v1/flows", get(flows))
        .route("/api/v1/stores", get(declared::stores))
        .route("/api/v1/stores/{name}", get(declared::look_up))
        .route("/api/v1/lists", get(declared::lists))
        .route("/api/v1/lists/{name}", get(declared::entries))
        .route("/api/v1/traffic", get(traffic::answer))
        .route("/api/v1/traffic/epochs", get(traffic::epochs))
        .route("/api/v1/traffic/flow", get(traffic::flow))
        .route("/api/v1/counters", get(traffic::counter))
        .route("/api/v1/topology", get(topology))
        .route("/api/v1/status", get(status))
        .route("/api/v1/names", get(names))
        .route("/api/v1/thresholds", get(thresholds))
        .route("/api/v1/glossary", get(async || Json(profile::glossary())))
        .merge(crate::explain::router())
        .merge(crate::archive::router())
        .route_layer(middleware::from_fn_with_state(context.clone(), admit))
        .route("/api/v1/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
        .route("/healthz", get(health))
        .fallback(async || ApiError::NoSuchRoute)
        .with_state(context)
        .merge(page::router())
}

impl Context {
    pub fn new(appliance: Arc<dyn Appliance>, profile: Profile, config: &HttpConfig) -> Self {
        let waiting = Arc::new(Semaphore::new(MAX_WAITING));
        Self {
            appliance,
            profile: Arc::new(profile),
            config: config.clone().into(),
            started: now(),
            waiting,
            connections_refused: Arc::default(),
        }
    }

    fn admit(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        // A page of another site cannot know the token.
        let Some(token) = &self.config.token else {
            return origin::check(headers, &self.config.allowed_hosts);
        };
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        token.matches(offered.unwrap_or("")).then_some(()).ok_or(ApiError::Unauthorized)
    }

    /// Keeps locks and the journal off the thread that serves connections.
    pub async fn answer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Appliance) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let appliance = self.appliance.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&*appliance)).await;
        outcome.map_err(|error| ApiError::Internal(error.to_string()))?
    }
}

async fn admit(State(context): State<Context>, request: Request, next: Next) -> ApiResult {
    context.admit(request.headers())?;
    Ok(next.run(request).await)
}

/// Needs no token, so that probes can use it, but gives the reasons only to those who may read the rest.
async fn health(State(context): State<Context>, headers: HeaderMap) -> ApiResult {
    let is_trusted = context.admit(&headers).is_ok();
    context
        .answer(move |appliance| {
            let Health { faults, warnings, .. } = appliance.health()?;
            let (code, status) = match (&faults[..], &warnings[..]) {
                ([], []) => (StatusCode::OK, "ok"),
                ([], _) => (StatusCode::OK, "degraded"),
                _ => (StatusCode::SERVICE_UNAVAILABLE, "failing"),
            };
            let problems: Vec<_> = faults.into_iter().chain(warnings).filter(|_| is_trusted).collect();
            Ok((code, Json(json!({"status": status, "problems": problems}))).into_response())
        })
        .await
}

async fn metrics(State(context): State<Context>) -> ApiResult {
    let content_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    let (profile, refused) = (context.profile.clone(), context.connections_refused.load(Ordering::Relaxed));
    context
        .answer(move |appliance| {
            let mut families = metrics::of_ledger(&appliance.ledger()?);
            families.counter("http_connections_refused", "HTTP connections past the limit", &[], refused);
            match appliance.topology() {
                Err(ApiError::NotACollector) => {}
                topology => topology?.add_metrics(now(), &mut families),
            }
            profile.names.add_metrics(&mut families);
            Ok((content_type, families.into_text()).into_response())
        })
        .await
}

async fn ledger(State(context): State<Context>) -> ApiResult {
    context.answer(|appliance| Ok(Json(appliance.ledger()?.statement()).into_response())).await
}

async fn gaps(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let (filters, limit) = (parameters.filters(Listing::Gaps)?, parameters.limit()?);
    let (since, until) = (filters.flow_filter(now()).since, filters.until(now()));
    parameters.finish()?;
    let gaps = context.answer(|appliance| appliance.gaps()).await?.into_iter().rev();
    let items = gaps
        .filter(|gap| {
            since.is_none_or(|since| gap.end >= since) && until.is_none_or(|until| gap.start <= until)
        })
        .take(limit.unwrap_or(usize::MAX));
    Ok(Json(Page { items: items.collect(), next: None }).into_response())
}

async fn events(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let (query, paging) = (parameters.filters(Listing::Events)?.event_query(now()), parameters.paging()?);
    parameters.finish()?;
    context
        .answer(move |appliance| {
            Ok(Json(appliance.journal()?.page(&query, paging.limit, paging.cursor.as_deref())?)
                .into_response())
        })
        .await
}

/// A long poll, since a browser's `EventSource` cannot send a token.
async fn live_events(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let (query, paging) =
        (Arc::new(parameters.filters(Listing::Events)?.event_query(now())), parameters.paging()?);
    let deadline = Instant::now() + parameters.wait()?;
    parameters.finish()?;
    let parse =
        |cursor: String| cursor.parse().map_err(|_| ReadError::BadCursor(cursor.chars().take(40).collect()));
    let mut position = paging.cursor.map(parse).transpose()?;
    let _place = context.waiting.try_acquire().map_err(|_| ApiError::TooManyWaiting)?;
    loop {
        let query = query.clone();
        let news = context
            .answer(move |appliance| {
                Ok(live_feed::look(&appliance.journal()?, &query, paging.limit, position)?)
            })
            .await?;
        if position.is_none() || !news.items.is_empty() || news.skipped > 0 || Instant::now() >= deadline {
            return Ok(Json(news).into_response());
        }
        position = Some(news.next);
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn flows(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let (filters, paging) = (parameters.filters(Listing::Flows)?, parameters.paging()?);
    parameters.finish()?;
    context
        .answer(move |appliance| {
            let page =
                appliance.flows(&filters.flow_filter(now()), paging.limit, paging.cursor.as_deref())?;
            let none = Page::<FlowSummary> { items: Vec::new(), next: None };
            Ok(Json(if filters.admits_live_flows() { page } else { none }).into_response())
        })
        .await
}

async fn topology(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    Parameters::new(pairs).finish()?;
    context.answer(|appliance| Ok(Json(appliance.topology()?.into_snapshot(now())).into_response())).await
}

async fn status(State(context): State<Context>) -> ApiResult {
    let Health { faults, warnings, translator_connected } =
        context.answer(|appliance| appliance.health()).await?;
    let mut status = json!({
        "command": context.profile.command,
        "version": env!("CARGO_PKG_VERSION"),
        "time": now(),
        "started": context.started,
        "faults": faults,
        "warnings": warnings,
    });
    if let Some(address) = context.profile.report_address {
        status["report_address"] = json!(address);
    }
    if let Some(is_connected) = translator_connected {
        status["translator_connected"] = json!(is_connected);
    }
    Ok(Json(status).into_response())
}

async fn names(State(context): State<Context>) -> Response {
    Json(context.profile.names.to_json()).into_response()
}

async fn thresholds(State(context): State<Context>) -> ApiResult {
    let detect = context.answer(|appliance| appliance.thresholds()).await?;
    Ok(Json(profile::thresholds(&detect).map_err(ApiError::Internal)?).into_response())
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let code = match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Foreign(_) => StatusCode::FORBIDDEN,
            Self::NoSuchRoute | Self::Undeclared(_) | Self::NotACollector => StatusCode::NOT_FOUND,
            Self::TooManyWaiting => StatusCode::TOO_MANY_REQUESTS,
            Self::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, Json(json!({"error": self.to_string()}))).into_response()
    }
}
