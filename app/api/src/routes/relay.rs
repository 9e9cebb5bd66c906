//! With `collector=NAME`, any route is answered by that collector.

use axum::body::{Body, to_bytes};
use axum::extract::{Query, Request};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::ApiError;
use crate::context::Context;
use crate::openapi::NEXT_HEADER;

const MAX_REQUEST_BYTES: usize = 2 << 20;

pub async fn relay(context: Context, request: Request, next: Next) -> Result<Response, ApiError> {
    let pairs = Query::<Vec<(String, String)>>::try_from_uri(request.uri()).map_or(Vec::new(), |it| it.0);
    let Some((_, name)) = pairs.into_iter().find(|(key, name)| key == "collector" && !name.is_empty()) else {
        return Ok(next.run(request).await);
    };
    let profile = context.profile.clone();
    let at = profile.peers.iter().position(|peer| peer.name == name);
    let at =
        at.ok_or_else(|| ApiError::BadRequest(format!("collector: `{name}` is not among collectors")))?;

    let (mut head, body) = request.into_parts();
    let (named, others): (Vec<_>, Vec<_>) =
        head.uri.query().unwrap_or("").split('&').partition(|pair| pair.starts_with("collector="));
    // Under another spelling it would stay in the query, and go round.
    if named.len() != 1
        || others.iter().any(|pair| pair.split('=').next().is_some_and(|key| key.contains('%')))
    {
        return Err(ApiError::BadRequest(
            "collector: give it once, and the parameters' names plainly".into(),
        ));
    }
    let target = format!("{}?{}", head.uri.path(), others.join("&"));
    if profile.peers[at].is_own {
        head.uri = target.parse().map_err(|_| ApiError::NoSuchRoute)?;
        return Ok(next.run(Request::from_parts(head, body)).await);
    }
    let body = to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|it| ApiError::BadRequest(it.to_string()))?;
    let answer = context.gather(move |_| profile.peers[at].ask((head.method, &target), &head.headers, body));
    let (theirs, body) = answer.await?.into_parts();
    // Whatever answers there, it must not become a page of this origin.
    let inert = [(header::CONTENT_SECURITY_POLICY, "sandbox"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let mut response = (theirs.status, inert, Body::from(body)).into_response();
    for name in ["content-type", NEXT_HEADER] {
        theirs.headers.get(name).inspect(|value| _ = response.headers_mut().insert(name, (*value).clone()));
    }
    Ok(response)
}
