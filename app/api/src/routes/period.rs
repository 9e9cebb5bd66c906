//! How typed times are read.

use axum::extract::{Query, Request};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use hopscope_model::{Listing, Period};

use crate::route::{ApiResult, Route, json, routes};
use crate::{Parameters, now};

const HEADER: &str = "hopscope-period";

pub fn routes() -> Vec<Route> {
    routes![
        /// How times are read
        ///
        /// Every other route that is given a time sends the same `text` in the header `hopscope-period`.
        Reader GET("/api/v1/period", "period", period).filters(Listing::Period),
    ]
}

async fn period(mut parameters: Parameters) -> ApiResult<Period> {
    let filters = parameters.filters(Listing::Period)?;
    parameters.finish()?;
    json(filters.period(now()))
}

pub async fn show_in_header(request: Request, next: Next) -> Response {
    let filters = Query::try_from_uri(request.uri())
        .ok()
        .map(|Query(it)| Parameters::new(it, Default::default()).filters(Listing::Period));
    let period = filters.and_then(Result::ok).and_then(|filters| filters.period_if_given(now()));
    let mut response = next.run(request).await;
    if let Some(text) = period.and_then(|period| HeaderValue::try_from(period.text).ok()) {
        response.headers_mut().insert(HEADER, text);
    }
    response
}
