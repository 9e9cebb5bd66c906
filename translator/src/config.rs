//! The `[translator]` section.

use std::net::{Ipv4Addr, SocketAddr};

use hopscope_model::Span;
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
    #[serde(deserialize_with = "hopscope_model::deserialize_prefixes")]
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
    /// Keys whose increments are added up here before they are written.
    pub counter_cache: u32,
    /// How long a key's increments are added up.
    pub counter_age: Span,
    /// How long after an epoch's end its sketches are waited for.
    pub sketch_deadline: Span,
    /// An epoch with fewer reporters is partial.
    pub sketch_reporters: u32,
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
            counter_cache: 1 << 16,
            counter_age: Span::from_millis(250),
            sketch_deadline: Span::from_secs(2),
            sketch_reporters: 1,
            postcard_flows: 500_000,
        }
    }
}

impl TranslatorConfig {
    /// How many keys past `counter_cache` can wait for the collector.
    pub(crate) const EVICTED_COUNTERS: usize = 1 << 16;

    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        for (key, value, most) in [
            ("append_batch", self.append_batch, MAX_APPEND_BATCH),
            ("window", self.window as usize, 1 << 16),
            ("backlog", self.backlog as usize, 1 << 22),
            ("essential_buffer", self.essential_buffer as usize, 1 << 24),
            ("counter_cache", self.counter_cache as usize, 1 << 24),
            ("sketch_reporters", self.sketch_reporters as usize, 4096),
            ("postcard_flows", self.postcard_flows, 1 << 26),
        ] {
            if !(1..=most).contains(&value) {
                return Err(format!("translator.{key} must be from 1 to {most}, not {value}"));
            }
        }
        for (key, span) in [
            ("flush_after", self.flush_after),
            ("grace", self.grace),
            ("probe_after", self.probe_after),
            ("counter_age", self.counter_age),
        ] {
            if span > Span::from_millis(500) {
                return Err(format!("translator.{key} must be 500ms or less"));
            }
        }
        if self.sketch_deadline < Span::from_millis(100) {
            return Err("translator.sketch_deadline must be at least 100ms".to_owned());
        }
        if self.roce_address.is_unspecified() {
            return Err(
                "translator.roce_address must be one address of this host, as the ICRC covers it".to_owned()
            );
        }
        Ok(())
    }
}
