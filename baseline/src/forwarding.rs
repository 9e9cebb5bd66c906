//! Keeps a program that listens on any address from taking datagrams that this host would forward.

use std::net::{IpAddr, SocketAddr};

use bytemuck::bytes_of;
use libbpf_rs::{MapCore, MapFlags};

use crate::error::{Attempt, XdpError};
use crate::kernel::Loaded;
use crate::shared::mapped;

/// Call it before the program is attached.
pub fn spare_forwarded_traffic(kernel: &Loaded, listen: SocketAddr, interface: &str) -> Result<(), XdpError> {
    if !listen.ip().is_unspecified() || !forwards(interface, listen.is_ipv6()) {
        return Ok(());
    }
    for found in nix::ifaddrs::getifaddrs().to("list this host's addresses")?.filter_map(|it| it.address) {
        let v4 = found.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
        if let Some(address) = v4.or(found.as_sockaddr_in6().map(|address| address.ip().into())) {
            let addresses = kernel.map("own_addresses");
            addresses.update(&mapped(address), &[1], MapFlags::ANY).to("note this host's addresses")?;
        }
    }
    let flag = kernel.map("is_forwarding");
    flag.update(bytes_of(&0_u32), bytes_of(&1_u32), MapFlags::ANY).to("note that this host forwards")
}

fn forwards(interface: &str, takes_ipv6: bool) -> bool {
    let is_on = |path: &str| std::fs::read_to_string(path).is_ok_and(|value| value.trim() != "0");
    is_on(&format!("/proc/sys/net/ipv4/conf/{interface}/forwarding"))
        || takes_ipv6 && is_on("/proc/sys/net/ipv6/conf/all/forwarding")
        || std::path::Path::new(&format!("/sys/class/net/{interface}/brport")).exists()
}
