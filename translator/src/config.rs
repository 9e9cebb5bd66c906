//! The `[translator]` section.

use std::net::{Ipv4Addr, SocketAddr};

use hopscope_model::Span;
use hopscope_wire::dta::DTA_PORT;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

const MAX_APPEND_BATCH: usize = 16;

/// The software translator turns DTA reports into RDMA writes. A [switch](../guides/tofino.md) has a settings file of
/// its own.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TranslatorConfig {
    /// The UDP address at which DTA arrives. Beyond loopback, it needs `translator.allowed_senders`.
    #[default((Ipv4Addr::LOCALHOST, DTA_PORT).into())]
    pub listen: SocketAddr,
    /// RoCEv2 replies arrive at UDP port 4791 of this address. It must be one address of this host, and differ from
    /// `collector.roce_address`.
    #[default(Ipv4Addr::new(127, 0, 0, 2))]
    pub roce_address: Ipv4Addr,
    /// The DSCP of RoCEv2 writes, which can put them in a [lossless class](../guides/rdma-nic.md#use-a-lossless-class).
    #[schemars(range(max = 63))]
    pub dscp: u8,
    /// The addresses or prefixes from which DTA is taken. Loopback is always allowed.
    #[serde(deserialize_with = "hopscope_model::deserialize_prefixes")]
    #[schemars(with = "Vec<String>")]
    pub allowed_senders: Vec<IpNet>,
    /// The most list entries in one write, as far as `collector.mtu` allows.
    #[default(MAX_APPEND_BATCH)]
    #[schemars(range(min = 1, max = MAX_APPEND_BATCH))]
    pub append_batch: usize,
    /// The longest that an entry waits for its batch to fill.
    #[default(Span::from_millis(2))]
    #[schemars(extend("formatMaximum" = "500ms"))]
    pub flush_after: Span,
    /// The most writes that are on their way at once. Loss shrinks the window for a while, as far as 16.
    #[default = 1024]
    #[schemars(range(min = 1, max = 1 << 16))]
    pub window: u32,
    /// The most writes that wait for the window. Past it, reports that are not essential are refused as `backlog_full`.
    #[default(1 << 16)]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub backlog: u32,
    /// How long the translator pauses after a NAK, before it writes again.
    #[default(Span::from_millis(1))]
    #[schemars(extend("formatMaximum" = "500ms"))]
    pub grace: Span,
    /// How long writes go unconfirmed before the translator sends a duplicate, which the responder must answer.
    #[default(Span::from_millis(10))]
    #[schemars(extend("formatMaximum" = "500ms"))]
    pub probe_after: Span,
    /// The number of essential reports that the translator keeps, at 300 bytes each. As many again can wait their turn,
    /// and further ones wait at the reporter.
    #[default(1 << 17)]
    #[schemars(range(min = 1, max = 1 << 24))]
    pub essential_buffer: u32,
    /// The number of keys whose increments are added up before they are written. Another 65,536 can wait for the
    /// collector, and further ones are refused as `backlog_full`.
    #[default(1 << 16)]
    #[schemars(range(min = 1, max = 1 << 24))]
    pub counter_cache: u32,
    /// How long a key's increments are added up before they are written.
    #[default(Span::from_millis(250))]
    #[schemars(extend("formatMaximum" = "500ms"))]
    pub counter_age: Span,
    /// How long after an epoch's end the translator waits for its sketches. It waits three quarters of an epoch at
    /// most.
    #[default(Span::from_secs(2))]
    #[schemars(extend("formatMinimum" = "100ms"))]
    pub sketch_deadline: Span,
    /// An epoch with sketches from fewer reporters than this is marked `partial`.
    #[default = 1]
    #[schemars(range(min = 1, max = 4096))]
    pub sketch_reporters: u32,
    /// The most flows whose postcards are joined into paths at once. Postcards of further flows are refused as
    /// `postcard_table_full`.
    #[default = 500_000]
    #[schemars(range(min = 1, max = 1 << 26))]
    pub postcard_flows: usize,
}

impl TranslatorConfig {
    /// How many keys past `counter_cache` can wait for the collector.
    pub(crate) const EVICTED_COUNTERS: usize = 1 << 16;

    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if self.roce_address.is_unspecified() {
            return Err(
                "translator.roce_address must be one address of this host, as the ICRC covers it".to_owned()
            );
        }
        Ok(())
    }
}
