//! Who may use the API: those with a token or, where none is set, anyone but the pages of other sites, which a
//! browser on this host would let in.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use hopscope_net::Secret;
use serde::Serialize;

use crate::ApiError;

/// Each may do all that those before it may. Every route names the least that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Without a token, and whatever the `Host`.
    Anyone,
    /// For routes that change nothing and give no packets.
    Reader,
    Operator,
}

pub struct Access {
    pub token: Option<Secret>,
    pub read_token: Option<Secret>,
    pub allowed_hosts: Vec<String>,
}

impl Access {
    pub fn check(&self, headers: &HeaderMap, needed: Role) -> Result<(), ApiError> {
        if needed == Role::Anyone {
            return Ok(());
        }
        // A page of another site cannot know a token.
        let Some(token) = &self.token else { return check_origin(headers, &self.allowed_hosts) };
        let offered =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let is = |token: &Secret| token.matches(offered.unwrap_or(""));
        match (is(token), self.read_token.as_ref().is_some_and(is)) {
            (false, false) => Err(ApiError::Unauthorized),
            (false, true) if needed == Role::Operator => Err(ApiError::ReadOnly),
            _ => Ok(()),
        }
    }

    pub fn allows(&self, headers: &HeaderMap, role: Role) -> bool {
        self.check(headers, role).is_ok()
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
