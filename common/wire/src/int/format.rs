//! What a sender's bytes do not say about themselves, and a user can.

use std::net::IpAddr;
use std::num::NonZeroU32;

use hopscope_detect::{BYTES_PER_CELL, Sent};
use hopscope_model::drop_reasons::DropCodes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hop::elapsed;
use super::{Dialect, Hop, HopLayout, ReportVersion, Variant, envelope, header_clock};
use crate::vendor::VendorFormat;

/// What a sender's latencies and timestamps count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TimeUnit {
    #[default]
    Ns,
    #[serde(alias = "µs")]
    Us,
    Ms,
}

impl TimeUnit {
    pub const ALL: [Self; 3] = [Self::Ns, Self::Us, Self::Ms];

    #[inline]
    pub fn nanoseconds(self) -> u32 {
        match self {
            Self::Ns => 1,
            Self::Us => 1_000,
            Self::Ms => 1_000_000,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ns => "ns",
            Self::Us => "us",
            Self::Ms => "ms",
        }
    }
}

/// The settings of one sender. `reporter/src/format_config.rs` declares and explains each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub dialect: Dialect,
    /// `None` if it is left to be learned.
    pub time_unit: Option<TimeUnit>,
    pub clock_bits: Option<u8>,
    pub shared_clock: bool,
    pub cell_size: Option<u32>,
    pub hop_layout: Option<HopLayout>,
    pub source_only_words: Option<u8>,
    pub int_dscp: Option<u8>,
    pub int_port: Option<u16>,
    pub probe_marker: Option<u64>,
    pub drop_codes: DropCodes,
}

impl Format {
    /// Whether it [has plain hops](Self::has_plain_hops), and INT is recognised by its own bytes.
    pub fn is_plain(&self) -> bool {
        self.has_plain_hops() && !self.has_signal()
    }

    /// Whether hops that are laid out as specified mean what they say, but for their units.
    pub fn has_plain_hops(&self) -> bool {
        let is_specified = match self.dialect.variant() {
            Variant::Inferred | Variant::Spec | Variant::SdFabric | Variant::Onos => true,
            Variant::IntCollector | Variant::Geant => false,
        };
        let has_plain_clock = self.clock_bits.is_none() && !self.shared_clock;
        is_specified && has_plain_clock && self.hop_layout.is_none() && self.source_only_words.is_none()
    }

    /// Whether the user has said how INT is signalled, so that other packets are not looked into.
    pub fn has_signal(&self) -> bool {
        self.int_dscp.is_some() || self.int_port.is_some() || self.probe_marker.is_some()
    }

    /// As set, or else that of a described field too narrow to be guessed.
    pub fn clock_width(&self) -> Option<u8> {
        self.clock_bits.or_else(|| self.hop_layout.as_ref()?.odd_clock_bits())
    }

    /// In nanoseconds. `next` is the hop that follows directly, if there is one.
    pub fn latency(&self, hop: &Hop, next: Option<&Hop>, unit: TimeUnit) -> Option<u64> {
        let clock_bits = self.clock_width();
        let in_nanoseconds = |ticks: u32| u64::from(ticks) * u64::from(unit.nanoseconds());
        let stated = hop.stated_latency().filter(|_| unit != TimeUnit::Ns || !hop.has_latency_in_thousands());
        stated.or_else(|| hop.residence(clock_bits)).map(in_nanoseconds).or_else(|| {
            let next = next.filter(|_| self.shared_clock)?;
            match hop.ioam_time().zip(next.ioam_time()) {
                Some((here, there)) => there.checked_sub(here),
                None => elapsed(hop.ingress_ts?, next.ingress_ts?, clock_bits).map(in_nanoseconds),
            }
        })
    }

    /// What [`Self::occupancy`] gives for one cell, by which the default thresholds are scaled.
    pub fn depth_per_cell(&self, is_ioam: bool) -> u32 {
        match self.cell_size {
            None if !is_ioam => 1,
            // The device counts bytes, as Linux does in IOAM.
            None | Some(1) => BYTES_PER_CELL,
            Some(bytes) => bytes,
        }
    }

    /// What orders a hop among the others of its queue. A narrow clock wraps too soon for that.
    pub fn order_of(&self, hop: &Hop) -> Option<NonZeroU32> {
        let in_microseconds = || NonZeroU32::new((hop.ioam_time()? / 1000) as u32);
        hop.clock().filter(|_| self.has_wide_clock()).or_else(in_microseconds)
    }

    /// What orders a datagram among the others of its sender, for hops that have no clock of their own.
    pub fn order_of_datagram(&self, sender: IpAddr, datagram: &[u8]) -> Option<Sent> {
        let (source, _) =
            envelope::parse_source(datagram).ok().filter(|_| VendorFormat::of(datagram).is_none())?;
        Some(Sent {
            sender: (sender, source.node_id),
            hw_id: source.hw_id,
            sequence: source.sequence,
            sequence_mask: if source.version == ReportVersion::V2_0 { 0x3f_ffff } else { u32::MAX },
            clock: header_clock(source.version, datagram).filter(|_| self.has_wide_clock()),
        })
    }

    fn has_wide_clock(&self) -> bool {
        self.clock_width().is_none_or(|bits| bits >= 32)
    }

    /// In bytes if the cell size is set. All ones is kept for "not reported".
    pub fn occupancy(&self, hop: &Hop) -> Option<u32> {
        hop.queue_occupancy.map(|cells| cells.saturating_mul(self.cell_size.unwrap_or(1)).min(u32::MAX - 1))
    }
}
