//! The routes.

use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hopscope_net::Secret;
use serde_json::json;

use crate::parameters::Parameters;
use crate::{ApiError, Appliance, Health, metrics};

#[derive(Clone)]
pub struct Context {
    pub appliance: Arc<dyn Appliance>,
    pub token: Option<Secret>,
}

type Pairs = Query<Vec<(String, String)>>;
type Answer = Result<Response, ApiError>;

pub fn router(context: Context) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/api/v1/ledger", get(ledger))
        .route("/api/v1/events", get(events))
        .route("/api/v1/flows", get(flows))
        .route_layer(middleware::from_fn_with_state(context.clone(), require_token))
        .route("/healthz", get(health))
        .fallback(async || ApiError::NoSuchRoute)
        .with_state(context)
}

impl Context {
    fn admits(&self, headers: &HeaderMap) -> bool {
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        self.token.as_ref().is_none_or(|token| token.matches(offered.unwrap_or("")))
    }

    /// Keeps locks and the journal off the thread that serves connections.
    async fn answer(self, work: impl FnOnce(&dyn Appliance) -> Answer + Send + 'static) -> Answer {
        let outcome = tokio::task::spawn_blocking(move || work(&*self.appliance)).await;
        outcome.map_err(|error| ApiError::Internal(error.to_string()))?
    }
}

async fn require_token(State(context): State<Context>, request: Request, next: Next) -> Answer {
    if context.admits(request.headers()) { Ok(next.run(request).await) } else { Err(ApiError::Unauthorized) }
}

/// Needs no token, so that probes can use it, but gives the reasons only with one.
async fn health(State(context): State<Context>, headers: HeaderMap) -> Answer {
    let is_trusted = context.admits(&headers);
    context
        .answer(move |appliance| {
            let Health { faults, warnings } = appliance.health()?;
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

async fn metrics(State(context): State<Context>) -> Answer {
    let content_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    context
        .answer(|appliance| Ok((content_type, metrics::render(&appliance.ledger()?)).into_response()))
        .await
}

async fn ledger(State(context): State<Context>) -> Answer {
    context.answer(|appliance| Ok(Json(appliance.ledger()?.statement()).into_response())).await
}

async fn events(State(context): State<Context>, Query(pairs): Pairs) -> Answer {
    let mut parameters = Parameters::new(pairs);
    let (query, paging) = (parameters.event_query()?, parameters.paging()?);
    parameters.finish()?;
    context
        .answer(move |appliance| {
            Ok(Json(appliance.journal()?.page(&query, paging.limit, paging.cursor.as_deref())?)
                .into_response())
        })
        .await
}

async fn flows(State(context): State<Context>, Query(pairs): Pairs) -> Answer {
    let mut parameters = Parameters::new(pairs);
    let (filter, paging) = (parameters.flow_filter()?, parameters.paging()?);
    parameters.finish()?;
    context
        .answer(move |appliance| {
            Ok(Json(appliance.flows(&filter, paging.limit, paging.cursor.as_deref())?).into_response())
        })
        .await
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let code = match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::NoSuchRoute | Self::NotACollector => StatusCode::NOT_FOUND,
            Self::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, Json(json!({"error": self.to_string()}))).into_response()
    }
}
