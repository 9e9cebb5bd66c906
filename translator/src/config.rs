//! The `[translator]` section.

use std::net::{Ipv4Addr, SocketAddr};

use hopscope_events::Span;
use hopscope_wire::dta::DTA_PORT;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

const MAX_APPEND_BATCH: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct TranslatorConfig {
    pub listen: SocketAddr,
    /// Replies come to port 4791 of this address, so on one host it must differ from the collector's.
    pub roce_address: Ipv4Addr,
    /// Needed when `listen` is not loopback.
    #[serde(deserialize_with = "hopscope_events::deserialize_prefixes")]
    pub allowed_senders: Vec<IpNet>,
    pub append_batch: usize,
    /// How long an entry waits for its batch to fill.
    pub flush_after: Span,
}

impl Default for TranslatorConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, DTA_PORT).into(),
            roce_address: Ipv4Addr::new(127, 0, 0, 2),
            allowed_senders: Vec::new(),
            append_batch: MAX_APPEND_BATCH,
            flush_after: Span::from_millis(2),
        }
    }
}

impl TranslatorConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_APPEND_BATCH).contains(&self.append_batch) {
            return Err(format!(
                "translator.append_batch must be from 1 to {MAX_APPEND_BATCH}, not {}",
                self.append_batch
            ));
        }
        if self.flush_after > Span::from_millis(500) {
            return Err("translator.flush_after must be 500ms or less".to_owned());
        }
        if self.roce_address.is_unspecified() {
            return Err(
                "translator.roce_address must be one address of this host, as the ICRC covers it".to_owned()
            );
        }
        Ok(())
    }
}
