//! The `[baseline]` section.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct BaselineConfig {
    /// The network interface that reports arrive on.
    pub interface: Option<String>,
    /// Tells this collector's points in InfluxDB from another's.
    pub name: String,
    /// On, reports go on to this host's sockets, so that a reporter can read them too.
    pub pass_reports: bool,
    /// The kernel's table cannot grow, and one that is mostly empty misses the cache more.
    pub max_flows: u32,
    /// The size of the ring that carries events out of the kernel.
    pub ring_mib: u32,
}

impl Default for BaselineConfig {
    fn default() -> Self {
        Self {
            interface: None,
            name: "baseline".to_owned(),
            pass_reports: false,
            max_flows: 1 << 17,
            ring_mib: 16,
        }
    }
}

impl BaselineConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if !self.ring_mib.is_power_of_two() || self.ring_mib > 1024 {
            return Err(format!(
                "baseline.ring_mib must be a power of two from 1 to 1024, not {}",
                self.ring_mib
            ));
        }
        if !(1..=100_000_000).contains(&self.max_flows) {
            return Err(format!("baseline.max_flows must be from 1 to 100000000, not {}", self.max_flows));
        }
        if self.name.is_empty() {
            return Err("baseline.name must not be empty".to_owned());
        }
        Ok(())
    }
}
