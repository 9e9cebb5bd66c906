//! Who may use the API: those with the token or, where none is set, anyone but the pages of other sites, which a
//! browser on this host would let in.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use hopscope_net::Secret;

use crate::ApiError;

pub struct Access {
    pub token: Option<Secret>,
    pub allowed_hosts: Vec<String>,
}

impl Access {
    pub fn check(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        // A page of another site cannot know the token.
        let Some(token) = &self.token else { return check_origin(headers, &self.allowed_hosts) };
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        token.matches(offered.unwrap_or("")).then_some(()).ok_or(ApiError::Unauthorized)
    }
}

/// A stranger can point a name of their own at loopback, but not an address or `localhost`.
fn is_own_name(host: &str) -> bool {
    let host = host.trim_end_matches('.').to_lowercase();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || host.rsplit('.').next() == Some("localhost")
}

/// A page that has pointed its own name at this host gives that name in `Host`, and need send no `Origin` to read.
/// A page that asks across sites gives itself away in `Origin`.
pub fn check_origin(headers: &HeaderMap, allowed_hosts: &[String]) -> Result<(), ApiError> {
    let is_allowed = |name: &Authority| {
        let host = name.host().trim_end_matches('.');
        allowed_hosts.iter().any(|it| it.trim_end_matches('.').eq_ignore_ascii_case(host))
    };
    let host = headers.get(header::HOST).map(|host| Authority::try_from(host.as_bytes()).ok());
    if host
        .as_ref()
        .is_some_and(|host| !host.as_ref().is_some_and(|it| is_own_name(it.host()) || is_allowed(it)))
    {
        return Err(ApiError::CrossSite("Host"));
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
    match Uri::try_from(origin.as_bytes()).ok().and_then(|uri| uri.into_parts().authority) {
        Some(origin) if is_allowed(&origin) || host.flatten().is_some_and(|host| host == origin) => Ok(()),
        _ => Err(ApiError::CrossSite("Origin")),
    }
}
