//! The `[http]` section, and the thread that serves it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;

use hopscope_net::Secret;
use serde::{Deserialize, Serialize};

use crate::api::{Context, router};
use crate::{Appliance, Profile};

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7470);

/// Requests worked on at once. More wait their turn, so that queries cannot crowd out the pipeline.
const WORKERS: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HttpConfig {
    /// Unless set, a collector uses [`DEFAULT_ADDRESS`], and a reporter or translator serves nothing.
    pub listen: Option<SocketAddr>,
    pub token: Option<Secret>,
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
    let routes = router(Context::new(appliance, profile, config.token.clone()));
    thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(async { axum::serve(listener, routes).await }))?;
    Ok(())
}
