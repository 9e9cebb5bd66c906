//! A 5-tuple between two hosts, and the route that it hashes to.

use std::net::SocketAddrV4;

use fastrand::Rng;
use hopscope_model::FlowKey;

use super::topology::{HOSTS, Host, Port, ROUTE_CHOICES, Route};
use crate::random::mix;

/// A protocol and the port that it is served on.
pub type Service = (u8, u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub src_host: Host,
    pub dst_host: Host,
    pub src: SocketAddrV4,
    pub dst: SocketAddrV4,
    pub protocol: u8,
}

pub fn any_host(rng: &mut Rng) -> Host {
    Host(rng.u8(..HOSTS))
}

pub fn another_host(rng: &mut Rng, host: Host) -> Host {
    Host((host.0 + rng.u8(1..HOSTS)) % HOSTS)
}

impl Connection {
    pub fn new(rng: &mut Rng, src_host: Host, dst_host: Host, (protocol, port): Service) -> Self {
        let src = SocketAddrV4::new(src_host.address(rng.u8(10..14)), rng.u16(32768..61000));
        let dst = SocketAddrV4::new(dst_host.address(rng.u8(10..14)), port);
        Self { src_host, dst_host, src, dst, protocol }
    }

    pub fn between_any_hosts(rng: &mut Rng, service: Service) -> Self {
        let src_host = any_host(rng);
        let dst_host = another_host(rng, src_host);
        Self::new(rng, src_host, dst_host, service)
    }

    pub fn flow(&self) -> FlowKey {
        FlowKey::v4(*self.src.ip(), *self.dst.ip(), self.protocol, self.src.port(), self.dst.port())
    }

    /// Depends on the 5-tuple alone, so one that comes round again takes the same path.
    pub fn route(&self) -> Route {
        Route::new(self.src_host, self.dst_host, self.ecmp_choice())
    }

    /// Another core if that is enough, else the other aggregation switch.
    pub fn route_avoiding(&self, cable: Port) -> Route {
        [2, 1, 3]
            .map(|detour| Route::new(self.src_host, self.dst_host, self.ecmp_choice() ^ detour))
            .into_iter()
            .find(|route| !route.uses_cable_at(cable))
            .expect("routes through the two aggregation switches share no cable between switches")
    }

    fn ecmp_choice(&self) -> u8 {
        let end = |end: SocketAddrV4| u64::from(end.ip().to_bits()) << 16 | u64::from(end.port());
        mix(mix(end(self.src)) ^ end(self.dst) << 8 ^ u64::from(self.protocol)) as u8 % ROUTE_CHOICES
    }
}
