//! The `[reporter]` section.

use std::net::{Ipv4Addr, SocketAddr};

use hopscope_wire::dta::DTA_PORT;
use hopscope_wire::int::{Dialect, HopLayout, TimeUnit};
use hopscope_wire::memory::MAX_COPIES;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub const DEFAULT_REPORT_PORT: u16 = 54321;
const MAX_WORKERS: usize = 64;
/// Each is compared with all the others at the start, and an incident file from anybody can bring them.
const MAX_SENDER_ENTRIES: usize = 16_384;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct ReporterConfig {
    pub listen: SocketAddr,
    /// If there are any, live reports are taken only from these and from loopback.
    #[serde(deserialize_with = "hopscope_model::deserialize_prefixes")]
    pub allowed_senders: Vec<IpNet>,
    /// A network interface on which to read data packets and reports as well.
    pub interface: Option<String>,
    /// An interface from which the report port is read through AF_XDP.
    pub xdp: Option<String>,
    /// Threads that receive. One is the thread that filters; more work beside it.
    pub workers: usize,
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
    // From here on, what an entry of `senders` can set for itself.
    pub dialect: Dialect,
    /// Learned from each sender's clock, unless the dialect has one.
    pub time_unit: Option<TimeUnit>,
    pub clock_bits: Option<u8>,
    pub shared_clock: bool,
    pub cell_size: Option<u32>,
    pub hop_layout: Option<HopLayout>,
    pub source_only_words: Option<u8>,
    pub int_dscp: Option<u8>,
    pub int_port: Option<u16>,
    pub probe_marker: Option<ProbeMarker>,
    pub senders: Vec<SenderConfig>,
}

impl Default for ReporterConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::UNSPECIFIED, DEFAULT_REPORT_PORT).into(),
            allowed_senders: Vec::new(),
            interface: None,
            xdp: None,
            workers: 1,
            translator: format!("127.0.0.1:{DTA_PORT}"),
            id: 1,
            copies: 2,
            filter: true,
            append_flow_changes: true,
            max_flows: 2_000_000,
            refresh_budget: 200_000,
            dialect: Dialect::Auto,
            time_unit: None,
            clock_bits: None,
            shared_clock: false,
            cell_size: None,
            hop_layout: None,
            source_only_words: None,
            int_dscp: None,
            int_port: None,
            probe_marker: None,
            senders: Vec::new(),
        }
    }
}

/// Settings for the senders within a prefix. The longest matching prefix that has a setting gives it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SenderConfig {
    #[serde(deserialize_with = "hopscope_model::deserialize_prefix")]
    pub address: IpNet,
    pub dialect: Option<Dialect>,
    pub time_unit: Option<TimeUnit>,
    /// What an incident file says was learned where it was made. Any stated unit wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned_time_unit: Option<TimeUnit>,
    pub clock_bits: Option<u8>,
    pub shared_clock: Option<bool>,
    pub cell_size: Option<u32>,
    pub hop_layout: Option<HopLayout>,
    pub source_only_words: Option<u8>,
    pub int_dscp: Option<u8>,
    pub int_port: Option<u16>,
    pub probe_marker: Option<ProbeMarker>,
}

/// Written as text, since TOML's integers end at 63 bits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ProbeMarker(pub u64);

impl TryFrom<String> for ProbeMarker {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.to_lowercase().trim_start_matches("0x").replace([' ', ':', '_'], "");
        let marker = u64::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 16);
        marker.map(Self).ok_or_else(|| format!("`{text}` is not 16 hexadecimal digits"))
    }
}

impl From<ProbeMarker> for String {
    fn from(marker: ProbeMarker) -> Self {
        format!("{:#018x}", marker.0)
    }
}

impl SenderConfig {
    fn check(&self, section: &str) -> Result<(), String> {
        let limits = [
            ("clock_bits", self.clock_bits.map(u32::from), 8..=64),
            ("cell_size", self.cell_size, 1..=65_536),
            ("int_dscp", self.int_dscp.map(u32::from), 0..=63),
        ];
        limits.into_iter().try_for_each(|(key, value, range)| match value {
            Some(value) if !range.contains(&value) => {
                Err(format!("{section}.{key} must be from {} to {}, not {value}", range.start(), range.end()))
            }
            _ => Ok(()),
        })
    }
}

impl ReporterConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_COPIES).contains(&usize::from(self.copies)) {
            return Err(format!("reporter.copies must be from 1 to {MAX_COPIES}, not {}", self.copies));
        }
        if !(1..=MAX_WORKERS).contains(&self.workers) {
            return Err(format!("reporter.workers must be from 1 to {MAX_WORKERS}, not {}", self.workers));
        }
        if self.refresh_budget == 0 {
            return Err("reporter.refresh_budget must be at least 1".to_owned());
        }
        if self.senders.len() > MAX_SENDER_ENTRIES {
            return Err(format!("reporter.senders may have {MAX_SENDER_ENTRIES} entries at most"));
        }
        self.for_all_senders().check("reporter")?;
        (0..).zip(&self.senders).try_for_each(|(at, sender)| sender.check(&format!("reporter.senders[{at}]")))
    }

    /// The settings that stand where no entry of `senders` has its own.
    pub(crate) fn for_all_senders(&self) -> SenderConfig {
        SenderConfig {
            address: IpNet::default(),
            dialect: Some(self.dialect),
            time_unit: self.time_unit,
            learned_time_unit: None,
            clock_bits: self.clock_bits,
            shared_clock: Some(self.shared_clock),
            cell_size: self.cell_size,
            hop_layout: self.hop_layout.clone(),
            source_only_words: self.source_only_words,
            int_dscp: self.int_dscp,
            int_port: self.int_port,
            probe_marker: self.probe_marker,
        }
    }
}
