//! Opens sockets, with errors that name the setting to change.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use hopscope_net::UdpPort;
use hopscope_wire::PacketBatch;
use hopscope_wire::roce::ROCE_PORT;
use parking_lot::Mutex;

use hopscope_settings::Config;
use hopscope_settings::invalid_input;

/// A container that restarts may come back at another address.
const RESOLVE_EVERY: Duration = Duration::from_secs(2);

pub fn cannot_listen(address: SocketAddr, key: &str, error: io::Error) -> anyhow::Error {
    invalid_input(format!("cannot listen on {address} ({key}): {error}"))
}

pub fn own_addresses() -> Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let ipv4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        ipv4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    });
    Ok(addresses.collect())
}

pub fn bind_udp(address: SocketAddr, key: &str) -> Result<UdpPort> {
    UdpPort::bind(address).map_err(|error| cannot_listen(address, key, error))
}

pub fn bind_roce(address: Ipv4Addr, dscp: u8, key: &str) -> Result<UdpPort> {
    let mut port = bind_udp((address, ROCE_PORT).into(), key)?;
    port.set_dscp(dscp)?;
    Ok(port)
}

pub fn bind_api(config: &Config) -> Result<TcpListener> {
    let address = config.http.listen.unwrap_or(hopscope_api::DEFAULT_ADDRESS);
    config.check_http_listener().map_err(invalid_input)?;
    TcpListener::bind(address).map_err(|error| cannot_listen(address, "--http or http.listen", error))
}

/// A `host:port` to send to. A name is looked up again and again, off the sending thread.
pub struct Destination {
    address: Arc<Mutex<Option<SocketAddr>>>,
    pub port: UdpPort,
}

fn resolve(name: &str) -> io::Result<SocketAddr> {
    let address = name.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
    // Linux sends to loopback what is addressed to no host, and the answers come from there.
    Ok(match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    })
}

pub fn look_up(name: &str, key: &str) -> Result<SocketAddr> {
    resolve(name).map_err(|error| invalid_input(format!("{key}: cannot find `{name}`: {error}")))
}

impl Destination {
    pub fn open(name: &str, key: &str) -> Result<Self> {
        Self::from_first(name, key, Some(look_up(name, key)?))
    }

    /// For one of several, which must not keep the others from starting. A stopped container has no name.
    pub fn open_when_found(name: &str, key: &str) -> Result<Self> {
        let first =
            resolve(name).inspect_err(|error| tracing::warn!("{key}: cannot find `{name}` yet: {error}"));
        Self::from_first(name, key, first.ok())
    }

    fn from_first(name: &str, key: &str, first: Option<SocketAddr>) -> Result<Self> {
        let is_ipv4 = first.is_none_or(|first| first.is_ipv4());
        let any = if is_ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let local =
            SocketAddr::new(first.map(|first| first.ip()).filter(IpAddr::is_loopback).unwrap_or(any), 0);
        let address = Arc::new(Mutex::new(first));
        if name.parse::<SocketAddr>().is_err() {
            let (name, address) = (name.to_owned(), Arc::downgrade(&address));
            std::thread::Builder::new()
                .name("resolver".into())
                .spawn(move || follow(&name, is_ipv4, &address))?;
        }
        Ok(Self { address, port: bind_udp(local, key)? })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        *self.address.lock()
    }

    /// Sends and clears the batch, and returns how many of its packets could not be sent.
    pub fn send(&mut self, batch: &mut PacketBatch) -> u64 {
        match self.address() {
            Some(address) => self.port.send(address, batch),
            None => std::mem::take(batch).packets().count() as u64,
        }
    }
}

fn follow(name: &str, is_ipv4: bool, address: &Weak<Mutex<Option<SocketAddr>>>) {
    while let Some(address) = address.upgrade() {
        let found =
            name.to_socket_addrs().into_iter().flatten().filter(|found| found.is_ipv4() == is_ipv4).min();
        if found.is_some() {
            *address.lock() = found;
        }
        std::thread::sleep(RESOLVE_EVERY);
    }
}
