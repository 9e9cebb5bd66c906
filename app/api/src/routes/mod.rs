//! The routes, by subject. Each file lists its own, and `make reference` rewrites the manual's page from them.

mod alerts;
mod console;
mod declared;
mod events;
mod explain;
mod flows;
mod incident_files;
mod inventory;
mod ledger;
mod packets;
mod period;
mod process;
mod relay;
mod stats;
mod traffic;

use std::sync::LazyLock;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
pub use declared::parse_key;
pub use ledger::{Glossary, glossary};
use serde_json::{Map, Value};

use crate::access::Role;
use crate::context::Context;
use crate::route::{ApiResult, Route, custom, routes};
use crate::{ApiError, openapi, page};

/// The OpenAPI description of the routes.
pub static OPENAPI: LazyLock<Value> = LazyLock::new(|| openapi::document(&all()));

fn all() -> Vec<Route> {
    let own = routes![
        /// This description, as OpenAPI 3.1
        Anyone GET("/api/v1/openapi.json", "openapi", description),
    ];
    let subjects = [
        events::routes,
        flows::routes,
        explain::routes,
        alerts::routes,
        stats::routes,
        packets::routes,
        incident_files::routes,
        traffic::routes,
        declared::routes,
        period::routes,
        ledger::routes,
        process::routes,
        inventory::routes,
        console::routes,
    ];
    subjects.iter().flat_map(|routes| routes()).chain(own).collect()
}

async fn description() -> ApiResult<Map<String, Value>> {
    custom(axum::Json(&*OPENAPI))
}

pub fn router(context: Context) -> Router {
    let add = |router: Router<Context>, Route { path, handler, role, .. }| {
        let authorize = move |context: Context, request: Request, next: Next| async move {
            context.access.check(request.headers(), role)?;
            match role {
                // Or anyone could have this collector send requests.
                Role::Anyone => Ok(next.run(request).await),
                _ => relay::relay(context, request, next).await,
            }
        };
        router.route(path, handler.route_layer(middleware::from_fn_with_state(context.clone(), authorize)))
    };
    let api = all().into_iter().fold(Router::new(), add);
    let api = api.route_layer(middleware::from_fn(period::show_in_header));
    api.fallback(async || ApiError::NoSuchRoute).with_state(context).merge(page::router())
}
