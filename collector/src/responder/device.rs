//! Picks the RDMA device, port and GID, or says why there is none.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use sideway::ibverbs::address::GidType;
use sideway::ibverbs::device::{DeviceInfo, DeviceList};
use sideway::ibverbs::device_context::{DeviceContext, PortState};

use crate::{CollectorConfig, CollectorError};

pub struct Port {
    pub context: Arc<DeviceContext>,
    pub number: u8,
    pub gid_index: u8,
    pub address: Ipv4Addr,
}

impl Port {
    fn describe(&self) -> String {
        format!("{} port {} GID {} ({})", self.context.name(), self.number, self.gid_index, self.address)
    }

    fn is_wanted(&self, config: &CollectorConfig) -> bool {
        config.rdma.device.as_ref().is_none_or(|name| *name == self.context.name())
            && config.rdma.port.is_none_or(|number| number == self.number)
            && config.rdma.gid_index.is_none_or(|index| index == self.gid_index)
            // Loopback is the default, and no device has it.
            && (config.roce_address.is_loopback() || config.roce_address == self.address)
    }
}

fn devices() -> Result<DeviceList, CollectorError> {
    const NO_DEVICE: &str = "no RDMA device was found. Install ibverbs-providers and load the NIC's RDMA driver \
        until `ibv_devices` lists it; in a container, pass /dev/infiniband and use the host's network";
    // The loader answers "not supported" when it could not open the library.
    let has_library =
        || std::fs::read_to_string("/proc/self/maps").map_or(true, |maps| maps.contains("libibverbs.so"));
    match DeviceList::new() {
        Ok(devices) if !devices.is_empty() => Ok(devices),
        _ if has_library() => Err(CollectorError::Rdma(NO_DEVICE.to_owned())),
        _ => Err(CollectorError::Rdma(
            "libibverbs.so.1 could not be loaded. Install rdma-core (Debian: libibverbs1 and ibverbs-providers)".to_owned(),
        )),
    }
}

/// Every RoCEv2 GID that stands for an IPv4 address, and what kept devices from being asked.
fn usable_ports() -> Result<(Vec<Port>, Vec<String>), CollectorError> {
    let (mut ports, mut problems) = (Vec::new(), Vec::new());
    for device in &devices()? {
        let Ok(context) = device.open() else {
            problems.push(format!(
                "{} cannot be opened (may this user write to /dev/infiniband?)",
                device.name()
            ));
            continue;
        };
        for gid in context.query_gid_table().unwrap_or_default() {
            let address =
                Ipv6Addr::from(gid.gid()).to_ipv4_mapped().filter(|_| gid.gid_type() == GidType::RoceV2);
            if let (Some(address), Ok(number), Ok(gid_index)) =
                (address, gid.port_num().try_into(), gid.gid_index().try_into())
            {
                ports.push(Port { context: context.clone(), number, gid_index, address });
            }
        }
    }
    Ok((ports, problems))
}

pub fn choose(config: &CollectorConfig) -> Result<Port, CollectorError> {
    let (ports, problems) = usable_ports()?;
    let found: Vec<_> = ports.iter().map(Port::describe).chain(problems).collect();
    let found = if found.is_empty() { "none".to_owned() } else { found.join("; ") };
    let mut wanted = ports.into_iter().filter(|port| port.is_wanted(config));
    let port = match (wanted.next(), wanted.next()) {
        (Some(port), None) => Ok(port),
        (Some(_), Some(_)) => {
            Err("several RoCEv2 addresses would do: choose one with collector.roce_address or collector.rdma")
        }
        (None, _) => Err(
            "no RoCEv2 IPv4 address matches collector.roce_address and collector.rdma; the NIC's interface needs one",
        ),
    };
    let port = port.map_err(|cause| CollectorError::Rdma(format!("{cause}. Found: {found}")))?;
    if !port.context.query_port(port.number).is_ok_and(|state| state.port_state() == PortState::Active) {
        tracing::warn!("{} is not active: check its link", port.describe());
    }
    tracing::info!("using the RDMA device {}", port.describe());
    Ok(port)
}
