//! The `[collector]` section.

use std::net::Ipv4Addr;

use hopscope_model::Span;
use serde::{Deserialize, Serialize};

use crate::region::Pages;
use crate::{ListConfig, StoreConfig, declared};

const MAX_RECEIVES: u32 = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResponderKind {
    #[serde(alias = "built-in")]
    Builtin,
    /// An RDMA device, through rdma-core.
    Verbs,
}

/// Narrows the choice where several RoCEv2 addresses would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RdmaConfig {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectorConfig {
    /// Tells this collector's points in InfluxDB from another's.
    pub name: String,
    /// RoCEv2 arrives at port 4791 of this address.
    pub roce_address: Ipv4Addr,
    /// The most data in one RoCEv2 packet.
    pub mtu: u32,
    /// The size of each of the three key stores. Memory is taken as it is first written.
    pub store_mib: usize,
    /// The length of each of the three lists.
    pub list_entries: usize,
    /// The size of each of the two Key-Increment stores, in slots of 16 bytes.
    pub counter_slots: usize,
    pub drain_lists_every: Span,
    pub drain_keys_every: Span,
    /// Look at every slot, as behind a NIC, and not only at those that the built-in responder wrote.
    pub full_scan: bool,
    pub max_flows: usize,
    pub responder: ResponderKind,
    pub rdma: RdmaConfig,
    /// Kept posted for writes with immediate data. With none, the drain is never woken early.
    pub receives: u32,
    pub stores: Vec<StoreConfig>,
    pub lists: Vec<ListConfig>,
}

impl Default for CollectorConfig {
    fn default() -> Self {
        Self {
            name: "hopscope".to_owned(),
            roce_address: Ipv4Addr::LOCALHOST,
            mtu: 1024,
            store_mib: 32,
            list_entries: 1 << 16,
            counter_slots: 1 << 20,
            drain_lists_every: Span::from_millis(10),
            drain_keys_every: Span::from_millis(100),
            full_scan: false,
            max_flows: 2_000_000,
            responder: ResponderKind::Builtin,
            rdma: RdmaConfig::default(),
            receives: 1024,
            stores: Vec::new(),
            lists: Vec::new(),
        }
    }
}

impl CollectorConfig {
    /// Whether other systems' data has a store or a list here.
    pub fn declares_any(&self) -> bool {
        !(self.stores.is_empty() && self.lists.is_empty())
    }

    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        for (key, value, least, most) in [
            ("mtu", self.mtu as usize, 256, 4096),
            ("store_mib", self.store_mib, 1, 1 << 16),
            ("list_entries", self.list_entries, 1 << 12, 1 << 24),
            ("counter_slots", self.counter_slots, 1 << 8, 1 << 30),
        ] {
            if !value.is_power_of_two() || !(least..=most).contains(&value) {
                return Err(format!(
                    "collector.{key} must be a power of two from {least} to {most}, not {value}"
                ));
            }
        }
        if self.roce_address.is_unspecified() {
            return Err(
                "collector.roce_address must be one address of this host, as the ICRC covers it".to_owned()
            );
        }
        if self.name.is_empty() {
            return Err("collector.name must not be empty".to_owned());
        }
        if self.receives > MAX_RECEIVES {
            return Err(format!("collector.receives must be {MAX_RECEIVES} or less, not {}", self.receives));
        }
        declared::check(&self.stores, &self.lists)
    }

    pub(crate) fn pages(&self) -> Pages {
        if self.responder == ResponderKind::Verbs { Pages::ReservedHuge } else { Pages::Ordinary }
    }
}
