//! The open alerts, their receivers, and silences.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use hopscope_exporters::alerts::{Listed, Silence, Standing};
use hopscope_model::Page;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;

use crate::context::Context;
use crate::route::{ApiResult, Parameter, Route, json, routes, single_page};
use crate::{ApiError, Parameters};

const NAME: Parameter = Parameter::optional::<String>("name", "The silence's name");

pub fn routes() -> Vec<Route> {
    routes![
        /// The open alerts, newest first, and how their delivery stands
        Reader GET("/api/v1/alerts", "alerts", alerts),
        /// The silences that have yet to end
        Reader GET("/api/v1/silences", "silences", silences),
        /// Add a silence, or replace one of the same name
        ///
        /// The silence outlasts a restart. The request must have `Content-Type: application/json`.
        Operator POST("/api/v1/silences", "addSilence", add_silence).request(SchemaGenerator::subschema_for::<Silence>),
        /// End a silence
        Operator DELETE("/api/v1/silences", "removeSilence", remove_silence).takes(&[NAME]),
    ]
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(inline)]
struct OpenAlerts {
    items: Vec<Listed>,
    /// Empty if none is set, and then there are no alerts.
    receivers: Vec<Standing>,
}

async fn alerts(context: Context, parameters: Parameters) -> ApiResult<OpenAlerts> {
    parameters.finish()?;
    context
        .blocking(|appliance| {
            let open =
                appliance.alerts()?.map(|it| OpenAlerts { items: it.list(), receivers: it.receivers() });
            json(open.unwrap_or_default())
        })
        .await
}

async fn silences(context: Context, parameters: Parameters) -> ApiResult<Page<Silence>> {
    parameters.finish()?;
    context
        .blocking(|appliance| single_page(appliance.alerts()?.map(|it| it.silences()).unwrap_or_default()))
        .await
}

async fn add_silence(context: Context, silence: Result<Json<Silence>, JsonRejection>) -> ApiResult<Silence> {
    let Json(silence) = silence.map_err(|rejection| ApiError::BadRequest(rejection.body_text()))?;
    context
        .blocking(|appliance| {
            let alerts = appliance
                .alerts()?
                .ok_or("there is nothing to silence: [alerts] sets no receiver".to_owned());
            json(alerts.and_then(|alerts| alerts.add_silence(silence)).map_err(ApiError::BadRequest)?)
        })
        .await
}

async fn remove_silence(context: Context, mut parameters: Parameters) -> ApiResult<Silence> {
    let name = parameters.take("name", |name| Ok(name.to_owned()))?.unwrap_or_default();
    parameters.finish()?;
    context
        .blocking(move |appliance| {
            let removed = appliance.alerts()?.and_then(|alerts| alerts.remove_silence(&name));
            json(removed.ok_or_else(|| ApiError::NotFound(format!("there is no silence named `{name}`")))?)
        })
        .await
}
