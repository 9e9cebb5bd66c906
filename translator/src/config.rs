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
    /// The most writes on their way at once. Loss shrinks it for a while.
    pub window: u32,
    /// Writes that may wait for the window. Past it, reports that are not essential are dropped.
    pub backlog: u32,
    /// The pause after a NAK.
    pub grace: Span,
    /// How long writes go unconfirmed before the responder is asked after them.
    pub probe_after: Span,
    /// Essential reports that can be kept. As many again can wait for an earlier one or for room.
    pub essential_buffer: u32,
    /// Flows whose postcards can be joined at once.
    pub postcard_flows: usize,
}

impl Default for TranslatorConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, DTA_PORT).into(),
            roce_address: Ipv4Addr::new(127, 0, 0, 2),
            allowed_senders: Vec::new(),
            append_batch: MAX_APPEND_BATCH,
            flush_after: Span::from_millis(2),
            window: 1024,
            backlog: 1 << 16,
            grace: Span::from_millis(1),
            probe_after: Span::from_millis(10),
            essential_buffer: 1 << 17,
            postcard_flows: 500_000,
        }
    }
}

impl TranslatorConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        for (key, value, most) in [
            ("append_batch", self.append_batch, MAX_APPEND_BATCH),
            ("window", self.window as usize, 1 << 16),
            ("backlog", self.backlog as usize, 1 << 22),
            ("essential_buffer", self.essential_buffer as usize, 1 << 24),
            ("postcard_flows", self.postcard_flows, 1 << 26),
        ] {
            if !(1..=most).contains(&value) {
                return Err(format!("translator.{key} must be from 1 to {most}, not {value}"));
            }
        }
        for (key, span) in
            [("flush_after", self.flush_after), ("grace", self.grace), ("probe_after", self.probe_after)]
        {
            if span > Span::from_millis(500) {
                return Err(format!("translator.{key} must be 500ms or less"));
            }
        }
        if self.roce_address.is_unspecified() {
            return Err(
                "translator.roce_address must be one address of this host, as the ICRC covers it".to_owned()
            );
        }
        Ok(())
    }
}
