//! The `[http]` section, and the thread that serves it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use axum::http::uri::Authority;
use hopscope_model::Span;
use hopscope_net::Secret;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::access::Access;
use crate::context::Context;
use crate::lanes::WORKERS;
use crate::routes::router;
use crate::{Appliance, Profile, connections};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7470);

/// The [HTTP API](http-api.md) and the console.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HttpConfig {
    /// The TCP address to serve at. If it is not set, a collector uses `127.0.0.1:7470`, and a reporter or translator
    /// serves nothing. Beyond loopback, it needs `http.token`.
    pub listen: Option<SocketAddr>,
    /// The token that requests must carry as `Authorization: Bearer TOKEN`. The query commands send it. It is printable
    /// ASCII without spaces.
    pub token: Option<Secret>,
    /// A second token, for [those who may look](../guides/security.md#let-people-look) but not change anything or
    /// download packets. A server needs `http.token` beside it. The query commands send it if they have no other.
    pub read_token: Option<Secret>,
    /// The host names under which the server is reached [without a token](../guides/security.md), besides addresses and
    /// `localhost`. Each is a name alone, such as `hopscope.example.org`.
    pub allowed_hosts: Vec<String>,
    /// A query of the stored history is stopped after this long, which includes its wait for other queries.
    #[default(Span::from_secs(25))]
    #[schemars(extend("formatMinimum" = "1ms"))]
    pub query_timeout: Span,
}

impl HttpConfig {
    pub fn address(&self) -> SocketAddr {
        self.listen.unwrap_or(DEFAULT_ADDRESS)
    }

    /// What a server needs of its tokens. The error names the key at fault.
    pub fn check_tokens(&self) -> Result<(), String> {
        Secret::check(self.token.as_ref(), "http", self.address())?;
        match (&self.read_token, &self.token) {
            (None, _) => Ok(()),
            (Some(_), None) => {
                Err("http.read_token needs http.token, without which anyone may do anything".into())
            }
            (Some(read), Some(token)) if token.matches(read.expose()) => {
                Err("http.read_token must differ from http.token".into())
            }
            (Some(read), _) => read.check_token("http.read_token"),
        }
    }

    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        let is_bare = |name: &String| name.parse::<Authority>().is_ok_and(|it| it.host() == name);
        match self.allowed_hosts.iter().position(|name| !is_bare(name)) {
            Some(at) => {
                Err(format!("http.allowed_hosts[{at}] must be a name alone, such as hopscope.example.org"))
            }
            None => Ok(()),
        }
    }
}

/// Serves until the process ends.
pub fn serve(
    listener: TcpListener,
    config: &HttpConfig,
    profile: Profile,
    appliance: Arc<dyn Appliance>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(2 * WORKERS)
        .build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let HttpConfig { token, read_token, allowed_hosts, .. } = config.clone();
    let access = Access { token, read_token, allowed_hosts };
    let context = Context::new(appliance, profile, access, config.query_timeout);
    let (refused, routes) = (context.connections_refused.clone(), router(context));
    thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(connections::accept(listener, routes, refused)))?;
    Ok(())
}
