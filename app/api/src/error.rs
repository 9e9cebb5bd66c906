//! Why a request failed, and how the client is told.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hopscope_archive::{ArchiveError, WatchError};
use hopscope_index::IndexError;
use hopscope_index::stats::StatsError;
use hopscope_journal::ReadError;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    #[error("this needs the header `Authorization: Bearer` with http.token")]
    Unauthorized,
    #[error("http.read_token only lets you look: changes and packets need http.token")]
    ReadOnly,
    #[error("the {0} header names another site: set http.token, or list that name in http.allowed_hosts")]
    CrossSite(&'static str),
    #[error("there is no such route")]
    NoSuchRoute,
    #[error("{0}")]
    NotFound(String),
    #[error("this process has no flows or events: ask its collector")]
    NotACollector,
    #[error("too many requests are waiting for events already")]
    TooManyWaiting,
    #[error("the query was stopped after {0}, which is http.query_timeout: narrow its period or its filters")]
    TooSlow(hopscope_model::Span),
    #[error("the collector `{collector}` gave no answer: {cause}")]
    Unanswered { collector: String, cause: String },
    #[error("the appliance is stopping")]
    Stopping,
    #[error("{0}")]
    Internal(String),
}

impl From<ReadError> for ApiError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::BadCursor(_) => Self::BadRequest(format!("cursor: {error}")),
            ReadError::Journal(_) => Self::Internal(error.to_string()),
        }
    }
}

impl From<IndexError> for ApiError {
    fn from(error: IndexError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<ArchiveError> for ApiError {
    fn from(error: ArchiveError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<StatsError> for ApiError {
    fn from(error: StatsError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<WatchError> for ApiError {
    fn from(error: WatchError) -> Self {
        match error {
            WatchError::Refused(cause) => Self::BadRequest(cause),
            error => Self::Internal(error.to_string()),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorBody {
    error: String,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let code = match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::CrossSite(_) | Self::ReadOnly => StatusCode::FORBIDDEN,
            Self::NoSuchRoute | Self::NotFound(_) | Self::NotACollector => StatusCode::NOT_FOUND,
            Self::TooManyWaiting => StatusCode::TOO_MANY_REQUESTS,
            Self::Stopping | Self::TooSlow(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Unanswered { .. } => StatusCode::BAD_GATEWAY,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, Json(ErrorBody { error: self.to_string() })).into_response()
    }
}
