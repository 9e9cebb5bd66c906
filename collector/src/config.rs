//! The `[collector]` section.

use std::net::Ipv4Addr;

use hopscope_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::region::Pages;
use crate::{ListConfig, StoreConfig, declared};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResponderKind {
    #[serde(alias = "built-in")]
    Builtin,
    /// An RDMA device, through rdma-core.
    Verbs,
}

/// Chooses the RDMA device when `collector.responder` is `verbs`. If several RoCEv2 addresses would do, the error lists
/// them, and these keys narrow the choice.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RdmaConfig {
    /// The device's name, such as `mlx5_0`. If it is not set, any device will do.
    pub device: Option<String>,
    /// The number of the device's port. If it is not set, any port will do.
    pub port: Option<u8>,
    /// The index in the port's GID table. If it is not set, any entry will do.
    pub gid_index: Option<u8>,
}

/// The collector owns the memory that the translator writes, drains it and detects events.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CollectorConfig {
    /// The value of the tag `collector` in InfluxDB and of the header in Kafka. Give each collector its own.
    #[default = "hopscope"]
    #[schemars(length(min = 1))]
    pub name: String,
    /// RoCEv2 arrives at UDP port 4791 of this address. It must be one address of this host, and differ from
    /// `translator.roce_address`.
    #[default(Ipv4Addr::LOCALHOST)]
    pub roce_address: Ipv4Addr,
    /// The DSCP of RoCEv2 replies, which can put them in a [lossless class](../guides/rdma-nic.md#use-a-lossless-class).
    #[schemars(range(max = 63))]
    pub dscp: u8,
    /// The most bytes of data in one RoCEv2 packet. The network must carry 64 bytes more, so 4096 needs jumbo frames.
    /// With an RDMA device, it is lowered to what the port allows.
    #[default = 1024]
    #[schemars(range(min = 256, max = 4096), extend("powerOfTwo" = true))]
    pub mtu: u32,
    /// The size in MiB of each of the three key stores. The built-in responder takes the memory as it is first written.
    /// [Performance](../internals/performance.md) shows how many keys survive in a store.
    #[default = 32]
    #[schemars(range(min = 1, max = 1 << 16), extend("powerOfTwo" = true))]
    pub store_mib: usize,
    /// The number of entries in each of the three lists. A list that fills between two drains loses entries, which
    /// count as `entries_overwritten`.
    #[default(1 << 16)]
    #[schemars(range(min = 1 << 12, max = 1 << 24), extend("powerOfTwo" = true))]
    pub list_entries: usize,
    /// The number of 16-byte slots in each of the two Key-Increment stores: the one for flows, and the one that is open
    /// to other senders.
    #[default(1 << 20)]
    #[schemars(range(min = 1 << 8, max = 1 << 30), extend("powerOfTwo" = true))]
    pub counter_slots: usize,
    /// How often the collector reads the lists.
    #[default(Span::from_millis(10))]
    pub drain_lists_every: Span,
    /// How often the collector reads the key stores. It reads them at least eight times in `detect.expiry`, and at
    /// least every 2 s.
    #[default(Span::from_millis(100))]
    pub drain_keys_every: Span,
    /// Finds the written slots as the collector must [behind a NIC](../guides/rdma-nic.md), with no help from the built-in
    /// responder.
    pub full_scan: bool,
    /// The most live flows, at about 200 bytes each. Further flows count as `flow_table_full`.
    #[default = 2_000_000]
    pub max_flows: usize,
    /// What writes the collector's memory: hopscope's own RoCEv2 responder, or with `verbs` an [RDMA
    /// NIC](../guides/rdma-nic.md).
    #[default(ResponderKind::Builtin)]
    pub responder: ResponderKind,
    pub rdma: RdmaConfig,
    /// The number of receives kept posted for writes with immediate data, which wake the drain early. With 0, the
    /// translator sends no such writes.
    #[default = 1024]
    #[schemars(range(max = 16_000))]
    pub receives: u32,
    /// Key stores for [your own data](../guides/own-data.md). With any store or list, `run` and `demo` open the DTA
    /// port at `translator.listen`.
    #[schemars(length(max = 64))]
    pub stores: Vec<StoreConfig>,
    /// Lists for [your own data](../guides/own-data.md).
    #[schemars(length(max = 64))]
    pub lists: Vec<ListConfig>,
}

impl CollectorConfig {
    /// Whether other systems' data has a store or a list here.
    pub fn declares_any(&self) -> bool {
        !(self.stores.is_empty() && self.lists.is_empty())
    }

    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if self.roce_address.is_unspecified() {
            return Err(
                "collector.roce_address must be one address of this host, as the ICRC covers it".to_owned()
            );
        }
        declared::check(&self.stores, &self.lists)
    }

    pub(crate) fn pages(&self) -> Pages {
        if self.responder == ResponderKind::Verbs { Pages::ReservedHuge } else { Pages::Ordinary }
    }
}
