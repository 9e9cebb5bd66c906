//! The `[http]` section, and the thread that serves it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use axum::http::uri::Authority;
use hopscope_net::Secret;
use serde::{Deserialize, Serialize};

use crate::api::{Context, router};
use crate::{Appliance, Profile, connections};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7470);

/// Requests worked on at once. More wait their turn, so that queries cannot crowd out the pipeline.
const WORKERS: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HttpConfig {
    /// Unless set, a collector uses [`DEFAULT_ADDRESS`], and a reporter or translator serves nothing.
    pub listen: Option<SocketAddr>,
    pub token: Option<Secret>,
    /// The names under which it is reached without a token, besides addresses and `localhost`.
    pub allowed_hosts: Vec<String>,
}

impl HttpConfig {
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
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(WORKERS).build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let context = Context::new(appliance, profile, config);
    let (refused, routes) = (context.connections_refused.clone(), router(context));
    thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(connections::accept(listener, routes, refused)))?;
    Ok(())
}
