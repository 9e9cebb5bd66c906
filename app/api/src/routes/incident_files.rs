//! The flight recorder's files.

use axum::extract::Path;
use axum::http::header;
use hopscope_archive::IncidentFile;
use hopscope_model::Page;

use crate::ApiError;
use crate::context::Context;
use crate::route::{ApiResult, Route, custom, routes, single_page};

const PCAPNG: &str = "application/x-pcapng";

pub fn routes() -> Vec<Route> {
    routes![
        /// The flight recorder's files, newest first
        Reader GET("/api/v1/incident-files", "incidentFiles", list),
        /// Download an incident file
        Operator GET("/api/v1/incident-files/{name}", "incidentFile", download).file(PCAPNG),
    ]
}

async fn list(context: Context) -> ApiResult<Page<IncidentFile>> {
    context.blocking(|appliance| single_page(appliance.archive()?.incident_files())).await
}

/// The name is looked up among the files known, and never becomes a path.
async fn download(context: Context, Path(name): Path<String>) -> ApiResult<()> {
    context
        .blocking(move |appliance| {
            let file = appliance.archive()?.incident_files().into_iter().find(|file| file.name == name);
            let file =
                file.ok_or_else(|| ApiError::NotFound(format!("there is no incident file named `{name}`")))?;
            let bytes =
                std::fs::read(file.path).map_err(|error| ApiError::Internal(format!("{name}: {error}")))?;
            custom(([(header::CONTENT_TYPE, PCAPNG)], bytes))
        })
        .await
}
