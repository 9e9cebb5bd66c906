//! The settings that say how a sender's reports are read. `[reporter]` has them for all senders, and each entry of
//! `[[reporter.senders]]` for its own.

use serde::{Deserialize, Serialize};

/// Declares a struct that has these settings after its own. `#[serde(flatten)]` would leave the key out of its errors.
///
/// `$Stated` wraps those that have a default: it is `Option` where they can be left to a wider prefix.
macro_rules! with_format_settings {
    ($Stated:ident, $(#[$attribute:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$attribute])*
        pub struct $name {
            $($own)*
            /// The sender's [dialect](reports.md), which says how it departs from the specifications. With `auto`,
            /// hopscope works it out from the reports. The flag `--dialect` sets it too.
            pub dialect: $Stated<Dialect>,
            /// What the sender's latencies and timestamps count. If it is not set, it is the unit that its dialect
            /// implies, or else [learned](reports.md) from the sender's clock. The flag `--time-unit` sets it too.
            pub time_unit: Option<TimeUnit>,
            /// The width in bits at which the sender's clock wraps. If it is not set, it is the least of 32, 48 and 64
            /// that holds the timestamps.
            #[schemars(range(min = 8, max = 64))]
            pub clock_bits: Option<u8>,
            /// Says that the nodes' clocks are synchronised. A hop without a latency then gets the time until the next
            /// hop, link included.
            pub shared_clock: $Stated<bool>,
            /// The bytes in one unit of queue occupancy. If it is set, occupancy is exported in bytes, and the
            /// thresholds that you set count bytes. For a device that counts bytes, set 1.
            #[schemars(range(min = 1, max = 65_536))]
            pub cell_size: Option<u32>,
            /// A [private layout](reports.md), which takes the place of the instruction bits. It lists a hop's fields
            /// in wire order with their widths in bits, such as `"node_id:32, hop_latency:32, skip:64"`.
            #[schemars(with = "Option<String>")]
            pub hop_layout: Option<HopLayout>,
            /// The words of INT 2.x domain data under the stack. If it is not set, it is worked out where only one
            /// length fits.
            pub source_only_words: Option<u8>,
            /// The DSCP that signals INT behind TCP or UDP. If this, `int_port` or `probe_marker` is set, hopscope
            /// looks only into packets that match one of them.
            #[schemars(range(max = 63))]
            pub int_dscp: Option<u8>,
            /// The destination port that signals INT behind TCP or UDP.
            pub int_port: Option<u16>,
            /// The probe marker that signals INT behind TCP or UDP. It is text of 16 hexadecimal digits, such as
            /// `"0xaaaaaaaabbbbbbbb"`.
            #[schemars(with = "Option<String>")]
            pub probe_marker: Option<ProbeMarker>,
            /// The [table](reports.md#drop-codes) that names the sender's drop codes. With `auto`, the dialect
            /// `sdfabric` implies its own.
            pub drop_codes: $Stated<DropCodes>,
        }

        impl $name {
            /// These settings, with those of `wider` where they are not set.
            pub(crate) fn format_over(&self, wider: Format) -> Format {
                Format {
                    dialect: Option::from(self.dialect).unwrap_or(wider.dialect),
                    time_unit: self.time_unit.or(wider.time_unit),
                    clock_bits: self.clock_bits.or(wider.clock_bits),
                    shared_clock: Option::from(self.shared_clock).unwrap_or(wider.shared_clock),
                    cell_size: self.cell_size.or(wider.cell_size),
                    hop_layout: self.hop_layout.clone().or(wider.hop_layout),
                    source_only_words: self.source_only_words.or(wider.source_only_words),
                    int_dscp: self.int_dscp.or(wider.int_dscp),
                    int_port: self.int_port.or(wider.int_port),
                    probe_marker: self.probe_marker.map(|marker| marker.0).or(wider.probe_marker),
                    drop_codes: Option::from(self.drop_codes).unwrap_or(wider.drop_codes),
                }
            }
        }
    };
}
pub(crate) use with_format_settings;

/// The `$Stated` of a struct in which those settings always have a value.
pub type Always<T> = T;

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
