//! The `[reporter]` section.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use hopscope_wire::dta::DTA_PORT;
use hopscope_wire::int::Dialect;
use hopscope_wire::memory::MAX_COPIES;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub const DEFAULT_REPORT_PORT: u16 = 54321;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct ReporterConfig {
    pub listen: SocketAddr,
    /// Where DTA goes, as `host:port`.
    pub translator: String,
    pub id: u16,
    /// How many slots each Key-Write fills.
    pub copies: u8,
    /// Off, every report becomes a Key-Write.
    pub filter: bool,
    /// Off, flows are left to Key-Write alone.
    pub append_flow_changes: bool,
    pub max_flows: usize,
    /// Flow refreshes a second.
    pub refresh_budget: u64,
    pub dialect: Dialect,
    pub time_unit: TimeUnit,
    pub senders: Vec<SenderConfig>,
}

impl Default for ReporterConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::UNSPECIFIED, DEFAULT_REPORT_PORT).into(),
            translator: format!("127.0.0.1:{DTA_PORT}"),
            id: 1,
            copies: 2,
            filter: true,
            append_flow_changes: true,
            max_flows: 2_000_000,
            refresh_budget: 200_000,
            dialect: Dialect::Auto,
            time_unit: TimeUnit::Ns,
            senders: Vec::new(),
        }
    }
}

/// Settings for the senders within a prefix. The longest matching prefix that has a setting gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SenderConfig {
    #[serde(deserialize_with = "hopscope_events::deserialize_prefix")]
    pub address: IpNet,
    pub dialect: Option<Dialect>,
    pub time_unit: Option<TimeUnit>,
}

/// What a sender's latencies and timestamps count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    Ns,
    #[serde(alias = "µs")]
    Us,
    Ms,
}

impl TimeUnit {
    pub fn nanoseconds(self) -> u32 {
        match self {
            Self::Ns => 1,
            Self::Us => 1_000,
            Self::Ms => 1_000_000,
        }
    }
}

impl FromStr for TimeUnit {
    type Err = serde::de::value::Error;
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(&name.to_lowercase()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SenderFormat {
    pub dialect: Dialect,
    pub time_unit: TimeUnit,
}

impl ReporterConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_COPIES).contains(&usize::from(self.copies)) {
            return Err(format!("reporter.copies must be from 1 to {MAX_COPIES}, not {}", self.copies));
        }
        if self.refresh_budget == 0 {
            return Err("reporter.refresh_budget must be at least 1".to_owned());
        }
        Ok(())
    }

    pub fn format_of(&self, sender: IpAddr) -> SenderFormat {
        SenderFormat {
            dialect: self.most_specific(sender, |entry| entry.dialect).unwrap_or(self.dialect),
            time_unit: self.most_specific(sender, |entry| entry.time_unit).unwrap_or(self.time_unit),
        }
    }

    fn most_specific<T>(&self, sender: IpAddr, setting: fn(&SenderConfig) -> Option<T>) -> Option<T> {
        let matching =
            self.senders.iter().filter(|entry| entry.address.contains(&sender) && setting(entry).is_some());
        matching.max_by_key(|entry| entry.address.prefix_len()).and_then(setting)
    }
}
