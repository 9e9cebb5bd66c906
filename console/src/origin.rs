//! Keeps other sites' pages, which a browser on this host would let in, from an API that has no token.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, Uri, header};

use crate::ApiError;

/// A stranger can point a name of their own at loopback, but not an address or `localhost`.
fn is_own_name(host: &str) -> bool {
    let host = host.trim_end_matches('.').to_lowercase();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || host.rsplit('.').next() == Some("localhost")
}

/// A browser sends `Origin` with every change. Other requests are checked only once there are
/// `allowed_hosts`, as a program or a proxy may use any name.
pub fn check(method: &Method, headers: &HeaderMap, allowed_hosts: &[String]) -> Result<(), ApiError> {
    if (method.is_safe() || !headers.contains_key(header::ORIGIN)) && allowed_hosts.is_empty() {
        return Ok(());
    }
    let is_allowed = |name: &Authority| allowed_hosts.iter().any(|it| it.eq_ignore_ascii_case(name.host()));
    let host = headers.get(header::HOST).map(|host| Authority::try_from(host.as_bytes()).ok());
    if host
        .as_ref()
        .is_some_and(|host| !host.as_ref().is_some_and(|it| is_own_name(it.host()) || is_allowed(it)))
    {
        return Err(ApiError::Foreign("Host"));
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
    match Uri::try_from(origin.as_bytes()).ok().and_then(|uri| uri.into_parts().authority) {
        Some(origin) if is_allowed(&origin) || host.flatten().is_some_and(|host| host == origin) => Ok(()),
        _ => Err(ApiError::Foreign("Origin")),
    }
}
