//! Watches, and the packets that they store.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderMap, header};
use hopscope_archive::{Plot, Selection, StoredFlow, parquet_of};
use hopscope_model::{EndNames, Listing, MAX_PAGE, Packet, Page};
use hopscope_wire::orders::Watch;
use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::Serialize;

use crate::access::Role;
use crate::context::Context;
use crate::openapi::NEXT_HEADER;
use crate::route::{ApiResult, CURSOR, LIMIT, Limited, Parameter, Route, custom, json, routes, single_page};
use crate::{ApiError, Parameters, now};

const MAX_PARQUET_PAGE: usize = 500_000;
const MAX_FLOWS: usize = 100_000;
const MAX_COLUMNS: usize = 4000;
const PARQUET: &str = "application/vnd.apache.parquet";

const NAME: Parameter = Parameter::optional::<String>("name", "The watch's name");
const FORMAT: Parameter = Parameter {
    schema: |_| json_schema!({"enum": ["json", "parquet"]}),
    ..Parameter::optional::<String>("format", "The form of the answer, which is JSON unless given")
};
const PACKET_LIMIT: Parameter = Parameter {
    help: "The most packets to give: 1 to 1,000, and 100 unless given. For Parquet, up to 500,000, which is the default",
    ..LIMIT
};
const FLOW_LIMIT: Parameter =
    Parameter { help: "The most flows to give: 1 to 100,000, and 1,000 unless given", ..LIMIT };
const COLUMNS: Parameter =
    Parameter::optional::<u32>("columns", "The width of the chart: 1 to 4,000, and 1,000 unless given");

pub fn routes() -> Vec<Route> {
    routes![
        /// The watches: the filters under which every packet is stored
        Reader GET("/api/v1/watches", "watches", watches),
        /// Add a watch, or replace one of the same name
        ///
        /// The watch outlasts a restart. The request must have `Content-Type: application/json`.
        Operator POST("/api/v1/watches", "addWatch", add_watch).request(SchemaGenerator::subschema_for::<Watch>),
        /// End a watch
        Operator DELETE("/api/v1/watches", "removeWatch", remove_watch).takes(&[NAME]),
        /// Packets of watched flows, oldest first
        ///
        /// With `format=parquet` the answer is a Parquet file, and any next cursor is in the header `hopscope-next`.
        Operator GET("/api/v1/packets", "packets", packets)
            .filters(Listing::Packets)
            .takes(&[FORMAT, PACKET_LIMIT, CURSOR])
            .file(PARQUET),
        /// The flows that have packets stored
        Reader GET("/api/v1/packets/flows", "storedFlows", flows).filters(Listing::Packets).takes(&[FLOW_LIMIT]),
        /// A period's extremes by column, and its histograms
        ///
        /// With `http.read_token`, it leaves out `packets`.
        Reader GET("/api/v1/packets/plot", "plot", plot).filters(Listing::Packets).takes(&[COLUMNS]),
    ]
}

async fn watches(context: Context) -> ApiResult<Page<Watch>> {
    context.blocking(|appliance| single_page(appliance.archive()?.watches())).await
}

/// It must come as `application/json`, which a page of another origin cannot send unasked.
async fn add_watch(context: Context, watch: Result<Json<Watch>, JsonRejection>) -> ApiResult<Watch> {
    let Json(watch) = watch.map_err(|rejection| ApiError::BadRequest(rejection.body_text()))?;
    context.blocking(|appliance| json(appliance.archive()?.add_watch(watch)?)).await
}

async fn remove_watch(context: Context, mut parameters: Parameters) -> ApiResult<Watch> {
    let name = parameters.take("name", |name| Ok(name.to_owned()))?.unwrap_or_default();
    parameters.finish()?;
    context.blocking(move |appliance| json(appliance.archive()?.remove_watch(&name)?)).await
}

fn selection(parameters: &mut Parameters) -> Result<Selection, ApiError> {
    if parameters.has("node") {
        return Err(ApiError::BadRequest("node: packets are stored by flow, without their path".to_owned()));
    }
    Ok(Selection::of(&parameters.filters(Listing::Packets)?, now()))
}

async fn packets(context: Context, mut parameters: Parameters) -> ApiResult<Page<Packet>> {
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
        .blocking(move |appliance| {
            let (items, next) =
                appliance.archive()?.packets.packets(&selection, limit, cursor.unwrap_or_default())?;
            let next = next.map(|cursor| cursor.to_string());
            if !is_parquet {
                return json(Page { items, next });
            }
            let file = parquet_of(&items).map_err(ApiError::Internal)?;
            custom(([(header::CONTENT_TYPE, PARQUET)], next.map(|cursor| [(NEXT_HEADER, cursor)]), file))
        })
        .await
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "StoredFlow")]
struct NamedFlow {
    #[serde(flatten)]
    stored: StoredFlow,
    #[serde(flatten)]
    names: EndNames,
}

async fn flows(context: Context, mut parameters: Parameters) -> ApiResult<Limited<NamedFlow>> {
    let (selection, limit) =
        (selection(&mut parameters)?, parameters.count("limit", MAX_FLOWS)?.unwrap_or(MAX_PAGE));
    parameters.finish()?;
    let flows = context.blocking(move |appliance| Ok(appliance.archive()?.packets.flows(&selection))).await?;
    let names = context.inventory();
    let named = |stored: StoredFlow| NamedFlow { names: EndNames::of(&stored.flow, &*names), stored };
    json(Limited::first(limit, flows.into_iter().map(named)))
}

async fn plot(context: Context, headers: HeaderMap, mut parameters: Parameters) -> ApiResult<Plot> {
    let selection = selection(&mut parameters)?;
    let columns = parameters.count("columns", MAX_COLUMNS)?.unwrap_or(1000);
    parameters.finish()?;
    let may_have_packets = context.access.allows(&headers, Role::Operator);
    context
        .blocking(move |appliance| {
            let plot = appliance.archive()?.packets.plot(&selection, columns)?;
            json(Plot { packets: plot.packets.filter(|_| may_have_packets), ..plot })
        })
        .await
}
