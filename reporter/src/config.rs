//! The `[reporter]` section.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use hopscope_model::drop_reasons::DropCodes;
use hopscope_wire::dta::DTA_PORT;
use hopscope_wire::int::{Dialect, Format, HopLayout, TimeUnit};
use hopscope_wire::memory::MAX_COPIES;
use hopscope_wire::vendor::sflow::SFLOW_PORT;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::format_config::{Always, ProbeMarker, with_format_settings};

pub const DEFAULT_REPORT_PORT: u16 = 54321;
/// Each is compared with all the others at the start, and an incident file from anybody can bring them.
const MAX_SENDER_ENTRIES: usize = 16_384;
/// More threads than this mostly wait for the one that filters.
const USUAL_CORES: usize = 4;

with_format_settings! {
    Always,
    /// The reporter receives the switches' reports, filters them, and sends what has changed as DTA. The keys from
    /// `dialect` on say how reports are read, also by commands that read a capture.
    #[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
    #[serde(default)]
    pub struct ReporterConfig {
        /// The UDP address at which reports arrive. If it is not set, they also arrive over IPv6.
        #[default((Ipv4Addr::UNSPECIFIED, DEFAULT_REPORT_PORT).into())]
        pub listen: SocketAddr,
        /// Whether `0.0.0.0` in `listen` also stands for every IPv6 address, as `[::]` does. If it is not set, that is so
        /// unless `listen` is set. A host without IPv6 takes IPv4 alone.
        pub ipv6: Option<bool>,
        /// A second UDP address, for sFlow. If it is not set, it is port 6343 of the address in `listen`, unless another
        /// program has that. Each port takes every format, and the same value as `listen` opens no second one.
        pub sflow_listen: Option<SocketAddr>,
        /// The addresses or prefixes from which live reports are taken, besides loopback. Others count as
        /// `datagrams_refused`. If the list is empty, anybody may send.
        #[serde(deserialize_with = "hopscope_model::deserialize_prefixes")]
        #[schemars(with = "Vec<String>")]
        pub allowed_senders: Vec<IpNet>,
        /// A network interface, such as a mirror port, on which the reporter also reads data packets and reports.
        pub interface: Option<String>,
        /// An interface from which the report port's datagrams are taken through AF_XDP, before the kernel's IP stack,
        /// and so also those with a zero IP checksum. Other traffic and IP fragments go on to the kernel. It needs
        /// root and a driver with XDP, and locks 64 MiB for each receive queue. Jumbo frames need Linux 6.6. The flag
        /// `--xdp` sets it too.
        pub xdp: Option<String>,
        /// Whether the threads that receive through AF_XDP run the driver themselves, in place of its interrupts. See
        /// [Receive reports faster](../guides/production.md#receive-reports-faster).
        pub xdp_busy_poll: bool,
        /// The number of cores that [work on reports](../internals/architecture.md#threads). If it is not set, it is
        /// those that the process may use, up to 4. With 1, one thread does all. The events are the same either way.
        #[schemars(range(min = 1, max = 64))]
        pub cores: Option<usize>,
        /// The number of threads that may receive, if that is more than `cores`.
        #[default = 1]
        #[schemars(range(min = 1, max = 64))]
        pub workers: usize,
        /// Where the reporter sends DTA, as `host:port`. A name is looked up again every 2 s.
        #[default(format!("127.0.0.1:{DTA_PORT}"))]
        pub translator: String,
        /// Names this reporter's records, together with a number that is new at each start. If it is left at 1,
        /// `hopscope reporter` picks one at random.
        #[default = 1]
        pub id: u16,
        /// The number of slots that each Key-Write fills.
        #[default = 2]
        #[schemars(range(min = 1, max = MAX_COPIES))]
        pub copies: u8,
        /// Whether the reporter sends only what has changed. With `false`, every report is also a Key-Write.
        #[default = true]
        pub filter: bool,
        /// Whether the changes of flows are also Appended. With `false`, flows are left to Key-Write, and the collector
        /// misses what comes and goes within `collector.drain_keys_every`.
        #[default = true]
        pub append_flow_changes: bool,
        /// The most live flows, at about 200 bytes each. Reports of further flows are sent on unfiltered, and count as
        /// `flows_untracked`.
        #[default = 2_000_000]
        pub max_flows: usize,
        /// The most flow refreshes a second. Past it, the refresh period stretches, by `detect.expiry` at most.
        #[default = 200_000]
        #[schemars(range(min = 1))]
        pub refresh_budget: u64,
        /// How the reports of particular senders are read. For each key, the longest matching prefix that sets it wins,
        /// and `[reporter]` gives the rest.
        #[schemars(length(max = MAX_SENDER_ENTRIES))]
        pub senders: Vec<SenderConfig>,
    }
}

impl ReporterConfig {
    /// `listen`, as `ipv6` widens it.
    pub fn address(&self) -> SocketAddr {
        match self.ipv6 == Some(true) && self.listen.ip().is_unspecified() {
            true => (Ipv6Addr::UNSPECIFIED, self.listen.port()).into(),
            false => self.listen,
        }
    }

    /// `None` if there is to be no second port.
    pub fn sflow_address(&self) -> Option<SocketAddr> {
        let address = self.sflow_listen.unwrap_or(SocketAddr::new(self.address().ip(), SFLOW_PORT));
        (address != self.listen && address != self.address()).then_some(address)
    }

    pub fn cores(&self) -> usize {
        self.cores
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from).min(USUAL_CORES))
    }
}

with_format_settings! {
    Option,
    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct SenderConfig {
        /// The address or prefix of the senders. Of two entries for one prefix, the later wins.
        #[serde(deserialize_with = "hopscope_model::deserialize_prefix")]
        #[schemars(with = "String")]
        pub address: IpNet,
        /// The unit that was learned where an incident file was made. Incident files set it, and any stated unit wins
        /// over it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub learned_time_unit: Option<TimeUnit>,
    }
}
