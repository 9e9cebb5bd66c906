//! The routes of watches, their packets and incident files.

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use hopscope_archive::{ArchiveError, Selection, WatchError, parquet_of};
use hopscope_model::{Listing, MAX_PAGE, Page};
use hopscope_wire::orders::Watch;

use crate::ApiError;
use crate::api::{ApiResult, Context, Pairs};
use crate::parameters::Parameters;

const MAX_PARQUET_PAGE: usize = 500_000;
const MAX_COLUMNS: usize = 4000;

pub fn router() -> Router<Context> {
    Router::new()
        .route("/api/v1/watches", get(watches).post(add_watch).delete(remove_watch))
        .route("/api/v1/packets", get(packets))
        .route("/api/v1/packets/flows", get(flows))
        .route("/api/v1/packets/plot", get(plot))
        .route("/api/v1/incident-files", get(incident_files))
        .route("/api/v1/incident-files/{name}", get(incident_file))
}

impl From<ArchiveError> for ApiError {
    fn from(error: ArchiveError) -> Self {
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

fn whole_list<T: serde::Serialize>(items: Vec<T>) -> ApiResult {
    Ok(Json(Page { items, next: None }).into_response())
}

async fn watches(State(context): State<Context>) -> ApiResult {
    context.answer(|appliance| whole_list(appliance.archive()?.watches())).await
}

/// It must come as `application/json`, which a page of another origin cannot send unasked.
async fn add_watch(State(context): State<Context>, watch: Result<Json<Watch>, JsonRejection>) -> ApiResult {
    let Json(watch) = watch.map_err(|rejection| ApiError::BadRequest(rejection.body_text()))?;
    let added = context.answer(|appliance| Ok(appliance.archive()?.add_watch(watch)?));
    Ok(Json(added.await?).into_response())
}

async fn remove_watch(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let name = parameters.take("name", |name| Ok(name.to_owned()))?.unwrap_or_default();
    parameters.finish()?;
    let removed = context.answer(move |appliance| Ok(appliance.archive()?.remove_watch(&name)?));
    Ok(Json(removed.await?).into_response())
}

fn selection(parameters: &mut Parameters) -> Result<Selection, ApiError> {
    if parameters.has("node") {
        return Err(ApiError::BadRequest("node: packets are stored by flow, without their path".to_owned()));
    }
    let (filters, now) = (parameters.filters(Listing::Packets)?, crate::now());
    Ok(Selection {
        filter: filters.flow_filter(now),
        vlan: filters.vlan,
        vni: filters.vni,
        until: filters.until(now),
    })
}

async fn packets(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let is_parquet = parameters.take("format", |format| match format {
        "json" | "parquet" => Ok(format == "parquet"),
        _ => Err(format!("`{format}` is not json or parquet")),
    })? == Some(true);
    let limit = match is_parquet {
        true => parameters.count("limit", MAX_PARQUET_PAGE)?.unwrap_or(MAX_PARQUET_PAGE),
        false => parameters.limit()?.unwrap_or(100),
    };
    let (selection, cursor) = (selection(&mut parameters)?, parameters.take("cursor", str::parse)?);
    parameters.finish()?;
    context
        .answer(move |appliance| {
            let (items, next) =
                appliance.archive()?.packets.packets(&selection, limit, cursor.unwrap_or_default())?;
            let next = next.map(|cursor| cursor.to_string());
            if !is_parquet {
                return Ok(Json(Page { items, next }).into_response());
            }
            let file = parquet_of(&items).map_err(ApiError::Internal)?;
            let content_type = [(header::CONTENT_TYPE, "application/vnd.apache.parquet")];
            Ok((content_type, next.map(|cursor| [("hopscope-next", cursor)]), file).into_response())
        })
        .await
}

async fn flows(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let (selection, limit) = (selection(&mut parameters)?, parameters.limit()?.unwrap_or(MAX_PAGE));
    parameters.finish()?;
    let flows = context.answer(move |appliance| Ok(appliance.archive()?.packets.flows(&selection))).await?;
    whole_list(flows.into_iter().take(limit).collect())
}

async fn plot(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let (selection, columns) = (selection(&mut parameters)?, parameters.count("columns", MAX_COLUMNS)?);
    parameters.finish()?;
    context
        .answer(move |appliance| {
            Ok(Json(appliance.archive()?.packets.plot(&selection, columns.unwrap_or(1000))?).into_response())
        })
        .await
}

async fn incident_files(State(context): State<Context>) -> ApiResult {
    context.answer(|appliance| whole_list(appliance.archive()?.incident_files())).await
}

/// The name is looked up among the files known, and never becomes a path.
async fn incident_file(State(context): State<Context>, Path(name): Path<String>) -> ApiResult {
    context
        .answer(move |appliance| {
            let file = appliance.archive()?.incident_files().into_iter().find(|file| file.name == name);
            let file = file
                .ok_or_else(|| ApiError::Undeclared(format!("there is no incident file named `{name}`")))?;
            let bytes =
                std::fs::read(file.path).map_err(|error| ApiError::Internal(format!("{name}: {error}")))?;
            Ok(([(header::CONTENT_TYPE, "application/x-pcapng")], bytes).into_response())
        })
        .await
}
