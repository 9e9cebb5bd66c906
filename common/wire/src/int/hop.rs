//! What one switch says of one packet.

use std::num::NonZeroU32;

use hopscope_model::{LinkKey, QueueKey};
use hopscope_model::{fold_node, fold_port};
use serde::Serialize;

use super::ioam::TimeFormat;

macro_rules! hop {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// In the device's own units. What it did not fill in is `None`.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct Hop {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
            /// Of IOAM's seconds and fraction.
            #[serde(skip)]
            pub time_format: TimeFormat,
            /// Set in GÉANT's layouts. In any other, a latency means what it says.
            #[serde(skip)]
            pub may_mix_units: bool,
        }

        impl Hop {
            /// With `other`'s values for what this lacks.
            pub(super) fn or(self, other: Self) -> Self {
                Self { $($field: self.$field.or(other.$field),)* ..self }
            }

            /// Each field under its name in JSON.
            pub fn fields(&self) -> impl Iterator<Item = (&'static str, Option<u64>)> {
                [$((stringify!($field), self.$field.map(u64::from))),*].into_iter()
            }
        }
    };
}

hop! {
    node_id: u32,
    ingress_port: u16,
    egress_port: u16,
    hop_latency: u32,
    queue_id: u8,
    queue_occupancy: u32,
    ingress_ts: u64,
    egress_ts: u64,
    queue_congestion: u32,
    tx_utilization: u32,
    drop_reason: u8,
    /// This and the next two are IOAM's.
    hop_limit: u8,
    timestamp_seconds: u32,
    timestamp_fraction: u32,
    /// The device's own numbers, where those above are stand-ins.
    wide_node_id: u64,
    wide_ingress_port: u32,
    wide_egress_port: u32,
}

/// The low bits of the ingress timestamp, or else of the egress one. Zero is a timestamp that was not filled in.
#[inline(always)]
pub(super) fn clock(ingress: Option<u64>, egress: Option<u64>) -> Option<NonZeroU32> {
    let low_bits = |time: Option<u64>| NonZeroU32::new(time? as u32);
    low_bits(ingress).or(low_bits(egress))
}

/// The latency that a hop states, unless the switch worked it out from a timestamp that it never filled in: it is then
/// the switch's uptime, or nothing.
#[inline(always)]
pub(super) fn sound_latency(latency: u32, ingress: Option<u64>, egress: Option<u64>) -> Option<u32> {
    const UPTIME: u32 = 1 << 20;
    let is_void = match (ingress, egress) {
        (Some(0), Some(0)) => latency == 0,
        (Some(0), Some(egress)) => latency >= UPTIME && latency == egress as u32,
        (Some(ingress), Some(0)) => latency >= UPTIME && latency == (ingress as u32).wrapping_neg(),
        _ => false,
    };
    (!is_void).then_some(latency)
}

impl Hop {
    /// With ports of up to 32 bits.
    pub fn with_ports(self, ingress: Option<u32>, egress: Option<u32>) -> Self {
        let wide = |port: Option<u32>| port.filter(|port| u32::from(fold_port(*port)) != *port);
        Self {
            ingress_port: ingress.map(fold_port),
            egress_port: egress.map(fold_port),
            wide_ingress_port: wide(ingress),
            wide_egress_port: wide(egress),
            ..self
        }
    }

    /// With a node ID of up to 64 bits.
    pub fn with_node(self, id: Option<u64>) -> Self {
        Self {
            node_id: id.map(fold_node),
            wide_node_id: id.filter(|id| u64::from(fold_node(*id)) != *id),
            ..self
        }
    }

    /// A timestamp of zero was not filled in.
    pub fn ingress_time(&self) -> Option<u64> {
        self.ingress_ts.filter(|time| *time != 0)
    }

    pub fn egress_time(&self) -> Option<u64> {
        self.egress_ts.filter(|time| *time != 0)
    }

    /// See [`sound_latency`].
    pub fn stated_latency(&self) -> Option<u32> {
        sound_latency(self.hop_latency?, self.ingress_ts, self.egress_ts)
    }

    /// See [`clock`].
    pub fn clock(&self) -> Option<NonZeroU32> {
        clock(self.ingress_ts, self.egress_ts)
    }

    /// The low bits of the time at which the packet left. Unlike its arrival, a filling queue does not hold that back.
    pub fn departure(&self) -> Option<NonZeroU32> {
        match clock(self.ingress_ts, None).zip(self.stated_latency()) {
            Some((ingress, latency)) => NonZeroU32::new(ingress.get().wrapping_add(latency)),
            None => clock(self.egress_ts, self.ingress_ts),
        }
    }

    /// Egress time less ingress time.
    pub fn residence(&self, clock_bits: Option<u8>) -> Option<u32> {
        elapsed(self.ingress_ts?, self.egress_ts?, clock_bits)
    }

    /// On bmv2, GÉANT's program leaves the latency in microseconds beside timestamps in nanoseconds.
    pub fn has_latency_in_thousands(&self) -> bool {
        let thousandfold =
            self.hop_latency.filter(|latency| *latency > 0).and_then(|it| it.checked_mul(1000));
        self.may_mix_units && thousandfold.is_some() && thousandfold == self.residence(None)
    }

    /// IOAM's time, in nanoseconds since 1970.
    pub fn ioam_time(&self) -> Option<u64> {
        self.time_format.nanoseconds(self.timestamp_seconds?, self.timestamp_fraction?)
    }
}

/// The time from one reading of a clock to a later one, across a wrap. Unless it is given, the clock is
/// the narrowest of 32, 48 and 64 bits that holds both. Half its range, or 2³¹ units, is taken for readings
/// of different clocks, and zero for no reading.
#[inline(always)]
pub fn elapsed(earlier: u64, later: u64, clock_bits: Option<u8>) -> Option<u32> {
    let bits = clock_bits.unwrap_or(match (earlier | later).leading_zeros() {
        32.. => 32,
        16.. => 48,
        _ => 64,
    });
    let mask = u64::MAX >> (64 - bits.clamp(1, 64));
    let elapsed = later.wrapping_sub(earlier) & mask;
    (earlier != 0 && later != 0 && elapsed <= (mask >> 1).min(i32::MAX as u64)).then_some(elapsed as u32)
}

/// The fields of a hop that detection uses, as the words they came in: all ones where not reported.
/// Ranges of words can be tested without first taking them apart.
#[derive(Clone, Copy, Debug)]
pub struct HopWords {
    pub node_id: u32,
    /// Ingress port, then egress port.
    pub ports: u32,
    /// From the timestamps, where a switch leaves it to be worked out.
    pub latency: u32,
    /// A byte of queue ID, then the occupancy.
    pub queue: u32,
    /// A byte of queue ID, then the congestion status.
    pub congestion: u32,
    pub utilization: u32,
    /// Orders the reports of a queue.
    pub clock: Option<NonZeroU32>,
}

#[inline(always)]
pub fn reported(word: u32) -> Option<u32> {
    Some(word).filter(|word| *word != u32::MAX)
}

impl HopWords {
    #[inline(always)]
    pub fn egress_port(&self) -> Option<u16> {
        Some(self.ports as u16).filter(|port| *port != u16::MAX)
    }

    #[inline(always)]
    pub fn queue_id(&self) -> Option<u8> {
        reported(self.queue).or(reported(self.congestion)).map(|word| (word >> 24) as u8)
    }

    /// `None` if the hop does not name its node.
    #[inline(always)]
    pub fn queue_key(&self) -> Option<QueueKey> {
        Some(
            LinkKey::new(reported(self.node_id)?, self.egress_port())
                .queue(self.queue_id().unwrap_or(u8::MAX)),
        )
    }

    #[inline(always)]
    pub fn queue_occupancy(&self) -> Option<u32> {
        reported(self.queue).map(|word| word & 0xff_ffff)
    }

    #[inline(always)]
    pub fn queue_congestion(&self) -> Option<u32> {
        reported(self.congestion).map(|word| word & 0xff_ffff)
    }
}
