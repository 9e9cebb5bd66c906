//! A ConnectX with RoCE enabled takes all that arrives for UDP port 4791, so a socket there binds and hears nothing.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

pub const RDMA_DEVICES: &str = "/sys/class/infiniband";

/// If the address is on such a NIC, what is wrong and what to do. `key` is the setting that names the address.
pub fn conflict(devices: &Path, key: &str, address: Ipv4Addr) -> Option<String> {
    let device = children(devices).find(|device| is_connectx(device) && has_gid(device, address))?;
    let (bus, slot) = (real_name(&device.join("device/subsystem"))?, real_name(&device.join("device"))?);
    Some(format!(
        "{key}: {address} is on the ConnectX {}, which keeps UDP port 4791 for its own RoCE, so no packet from \
         another host would arrive. Choose an address on another NIC, or turn this one's RoCE off with `devlink dev \
         param set {bus}/{slot} name enable_roce value false cmode driverinit` and `devlink dev reload {bus}/{slot}`",
        device.file_name()?.to_string_lossy()
    ))
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn real_name(link: &Path) -> Option<String> {
    Some(link.canonicalize().ok()?.file_name()?.to_str()?.to_owned())
}

/// A subfunction's driver is `mlx5_core.sf`.
fn is_connectx(device: &Path) -> bool {
    real_name(&device.join("device/driver")).is_some_and(|driver| driver.starts_with("mlx5_core"))
}

/// The kernel lists the addresses of a port's interfaces, VLANs and bonds as GIDs while its RoCE is on.
fn has_gid(device: &Path, address: Ipv4Addr) -> bool {
    children(&device.join("ports"))
        .flat_map(|port| children(&port.join("gids")))
        .filter_map(|gid| fs::read_to_string(gid).ok()?.trim().parse::<Ipv6Addr>().ok())
        .any(|gid| gid == address.to_ipv6_mapped())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const GID: &str = "0000:0000:0000:0000:0000:ffff:c000:0214\n";
    const UNUSED: &str = "0000:0000:0000:0000:0000:0000:0000:0000\n";

    /// For 192.0.2.20, on a host with one device. Soft-RoCE has no driver.
    fn conflict_with(driver: Option<&str>, gids: &[&str]) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let made = |path: &str| {
            let path = folder.path().join(path);
            fs::create_dir_all(&path).unwrap();
            path
        };
        let (slot, table) = (made("devices/0000:06:00.0"), made("infiniband/nic0/ports/1/gids"));
        for (index, gid) in gids.iter().enumerate() {
            fs::write(table.join(index.to_string()), gid).unwrap();
        }
        if let Some(driver) = driver {
            symlink(&slot, made("infiniband/nic0").join("device")).unwrap();
            symlink(made("bus/pci"), slot.join("subsystem")).unwrap();
            symlink(made(&format!("bus/pci/drivers/{driver}")), slot.join("driver")).unwrap();
        }
        conflict(&made("infiniband"), "translator.roce_address", Ipv4Addr::new(192, 0, 2, 20))
    }

    #[test]
    fn an_address_on_a_connectx_is_named_with_the_command_that_frees_the_port() {
        let message = conflict_with(Some("mlx5_core"), &[UNUSED, GID]).unwrap();
        assert!(message.starts_with("translator.roce_address: 192.0.2.20 is on the ConnectX nic0"));
        assert!(message.contains("devlink dev param set pci/0000:06:00.0 name enable_roce value false"));
    }

    #[test]
    fn other_addresses_devices_and_hosts_are_no_conflict() {
        assert_eq!(conflict_with(Some("mlx5_core"), &[UNUSED, &GID.replace("0214", "0215")]), None);
        assert_eq!(conflict_with(Some("mlx5_core"), &[]), None);
        assert_eq!(conflict_with(None, &[GID]), None);
        let empty = tempfile::tempdir().unwrap();
        assert_eq!(conflict(&empty.path().join("absent"), "key", Ipv4Addr::LOCALHOST), None);
    }
}
