//! The web page, compiled into the binary. It holds no data, so it needs no token.

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};

/// The page's own router picks the view. They are all one level deep, so its URLs can be relative.
const VIEWS: [&str; 11] = [
    "/",
    "/events",
    "/flows",
    "/flow",
    "/queue",
    "/node",
    "/incidents",
    "/why",
    "/packets",
    "/pipeline",
    "/traffic",
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../web/", $name))),)*] };
}

const ASSETS: &[(&str, &str)] = embed![
    "api.js",
    "app.js",
    "bursts.js",
    "chart.js",
    "culprits.js",
    "diagnosis.js",
    "dom.js",
    "event_table.js",
    "feed.js",
    "filter_table.js",
    "filters.js",
    "flow_table.js",
    "format.js",
    "gaps.js",
    "graphics.css",
    "layout.js",
    "links.js",
    "logo.svg",
    "map.js",
    "nanotime.js",
    "packet_charts.js",
    "pages/events.js",
    "pages/flow.js",
    "pages/flows.js",
    "pages/incidents.js",
    "pages/node.js",
    "pages/overview.js",
    "pages/packets.js",
    "pages/pipeline.js",
    "pages/queue.js",
    "pages/traffic.js",
    "pages/why.js",
    "router.js",
    "shell.css",
    "shell.js",
    "store.js",
    "tooltip.js",
    "widgets.css",
    "widgets.js",
];

fn file(name: &str, body: &'static str) -> MethodRouter {
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // An upgrade must not mix old modules with new.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, body))
}

pub fn router() -> Router {
    let index = file("index.html", include_str!("../web/index.html"));
    let views = VIEWS.iter().fold(Router::new(), |router, view| router.route(view, index.clone()));
    ASSETS
        .iter()
        .fold(views, |router, (name, body)| router.route(&format!("/assets/{name}"), file(name, body)))
}
