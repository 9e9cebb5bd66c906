//! The `[traffic]` section.

use hopscope_model::Span;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficConfig {
    /// Whether a reporter counts traffic. Unless it is set, only `demo` and `top --from` do.
    pub enabled: Option<bool>,
    /// Epochs begin at its multiples since 1970, so all reporters need the same.
    pub epoch: Span,
    /// Packets a second up to which every counter is updated.
    pub exact_rate: u64,
    /// Also keep each flow's totals by Key-Increment, which costs a table lookup for every packet.
    pub count_flows: bool,
    /// The switches neither sample nor filter, so a count of reports is one of packets.
    pub every_packet_reported: bool,
    /// The fewest destinations that make a source a superspreader.
    pub spreader_threshold: u64,
}

impl Default for TrafficConfig {
    fn default() -> Self {
        Self {
            enabled: None,
            epoch: Span::from_secs(5),
            exact_rate: 1_000_000,
            count_flows: true,
            every_packet_reported: false,
            spreader_threshold: 100,
        }
    }
}

impl TrafficConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if !(Span::from_secs(1)..=Span::from_secs(3600)).contains(&self.epoch) {
            return Err(format!("traffic.epoch must be from 1s to 1h, not {}", self.epoch));
        }
        match (self.exact_rate, self.spreader_threshold) {
            (..1000, _) => Err(format!("traffic.exact_rate must be at least 1000, not {}", self.exact_rate)),
            (_, ..20) => Err("traffic.spreader_threshold must be at least 20".to_owned()),
            _ => Ok(()),
        }
    }
}
