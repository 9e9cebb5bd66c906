//! The web page, compiled into the binary. It holds no data, so it needs no token.

use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};
use rust_embed::Embed;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

#[derive(Embed)]
#[folder = "web"]
struct Files;

fn file(name: &str) -> Option<MethodRouter> {
    let content_type = match name.rsplit('.').next()? {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        "html" => "text/html; charset=utf-8",
        // Such as an editor's backup.
        _ => return None,
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // An upgrade must not mix old modules with new.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Some(get((headers, Files::get(name)?.data)))
}

/// Each module in `pages/` is a view. All get `index.html`, whose own router picks the module. They are one level
/// deep, so that the page's URLs can be relative.
fn view_path(name: &str) -> Option<String> {
    let view = name.strip_prefix("pages/")?.strip_suffix(".js")?;
    Some(format!("/{}", if view == "overview" { "" } else { view }))
}

pub fn router() -> Router {
    let views = Files::iter().filter_map(|name| view_path(&name).zip(file("index.html")));
    let assets = Files::iter().filter(|name| name != "index.html");
    let assets = assets.filter_map(|name| Some((format!("/assets/{name}"), file(&name)?)));
    views.chain(assets).fold(Router::new(), |router, (path, file)| router.route(&path, file))
}
