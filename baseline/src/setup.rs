//! What the collector is told when it is loaded.

use std::net::{Ipv4Addr, SocketAddr};

use hopscope_detect::{DetectConfig, Mode};
use hopscope_wire::int::{Dialect, Variant};
use ipnet::IpNet;

use crate::BaselineConfig;
use crate::error::{Attempt, XdpError};
use crate::shared::{Format, SenderPrefix, Settings, mapped};

#[derive(Clone, Copy, Debug)]
pub struct SenderFormat {
    pub dialect: Dialect,
    /// Zero if it is to be learned.
    pub ns_per_unit: u32,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub config: BaselineConfig,
    pub detect: DetectConfig,
    /// Where reports are addressed.
    pub listen: SocketAddr,
    /// Off, every report of a flow goes up to user space, whether or not it has events.
    pub filter: bool,
    pub format: SenderFormat,
    /// The longest prefix that holds a sender's address takes the place of `format`.
    pub senders: Vec<(IpNet, SenderFormat)>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            config: BaselineConfig::default(),
            detect: DetectConfig::default(),
            listen: (Ipv4Addr::UNSPECIFIED, 54321).into(),
            filter: true,
            format: SenderFormat { dialect: Dialect::Auto, ns_per_unit: 1 },
            senders: Vec::new(),
        }
    }
}

impl From<SenderFormat> for Format {
    fn from(format: SenderFormat) -> Self {
        // As `enum dialect` in bpf/shared.h.
        let dialect = match format.dialect.variant() {
            Variant::Inferred => 0,
            Variant::SdFabric => 1,
            Variant::Spec => 2,
            Variant::Onos => 3,
            Variant::IntCollector => 4,
            Variant::Geant => 5,
        };
        Self { dialect, ns_per_unit: format.ns_per_unit }
    }
}

impl From<IpNet> for SenderPrefix {
    fn from(prefix: IpNet) -> Self {
        let len = u32::from(128 - prefix.max_prefix_len() + prefix.prefix_len());
        Self { len, address: mapped(prefix.network()) }
    }
}

impl Setup {
    pub(crate) fn settings(&self, is_replay: bool) -> Result<Settings, XdpError> {
        let (detect, rules) = (&self.detect, self.detect.rules().to("use these thresholds")?);
        let is_interval = detect.mode == Mode::Interval;
        let width = |threshold: u64| threshold.max(is_interval.into());
        // The program adds periods to times, which must not wrap.
        let period = |nanoseconds: u64| nanoseconds.min(1 << 62);
        Ok(Settings {
            hop_latency: width(detect.hop_latency.0),
            flow_latency: width(detect.flow_latency.0),
            queue_occupancy: width(rules.queue_occupancy.width()),
            queue_congestion: width(detect.queue_congestion.into()),
            link_utilization: width(detect.link_utilization.into()),
            congestion_silence: period(rules.congestion_silence.0),
            refresh: period(rules.refresh.0),
            expiry: period(rules.expiry.0),
            congestion_high: rules.congestion_high,
            congestion_low: rules.congestion_low,
            format: self.format.into(),
            listen: self.listen.into(),
            has_sender_formats: (!self.senders.is_empty()).into(),
            is_interval: is_interval.into(),
            filters: self.filter.into(),
            passes_reports: self.config.pass_reports.into(),
            is_replay: is_replay.into(),
        })
    }
}
