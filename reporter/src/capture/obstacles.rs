//! What kept telemetry from being read that is the capture's doing, and not a sender's.

use std::collections::BTreeMap;

use hopscope_wire::mirror::UnknownHeader;
use pcap_parser::Linktype;

const MAX_KINDS: usize = 16;

/// Why a frame lacks its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// The capture kept this many bytes.
    SnapLength(u32),
    Mirror,
    Fragment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Inside telemetry.
    CutShort(Cut),
    /// Whole reports, by this snap length.
    CutOff(u32),
    /// Reports that are missing behind a datagram that this snap length cut, and that may have been joined to it.
    CutOrLost(u32),
    MissingFragments,
    LinkType(u16),
    Header(UnknownHeader),
    /// A snap length that cut packets in which no telemetry showed.
    Snapped(u32),
}

impl Obstacle {
    /// Whether it is worth telling even if other telemetry was read.
    pub fn is_serious(self) -> bool {
        !matches!(self, Self::Header(_) | Self::Snapped(_))
    }

    /// Its name in `doctor`.
    pub fn code(self) -> &'static str {
        match self {
            Self::CutShort(Cut::SnapLength(_)) | Self::CutOff(_) | Self::CutOrLost(_) | Self::Snapped(_) => {
                "snap_length"
            }
            Self::CutShort(Cut::Mirror) => "mirror_truncates",
            Self::CutShort(Cut::Fragment) | Self::MissingFragments => "missing_fragments",
            Self::LinkType(_) => "unknown_link_type",
            Self::Header(_) => "unknown_header",
        }
    }

    pub fn describe(self, count: u64) -> String {
        const SNAP: &str = "Capture whole packets, as with `tcpdump -s 0`";
        const FILTER: &str = "A capture filter by port passes only the first fragment, so filter by host";
        match self {
            Self::CutShort(Cut::SnapLength(len)) => {
                format!(
                    "The capture's snap length, {len} bytes, cuts off the telemetry of {count} packets. {SNAP}"
                )
            }
            Self::CutOff(len) => {
                format!(
                    "The capture's snap length, {len} bytes, cuts {count} reports off datagrams that the kernel had joined. {SNAP}"
                )
            }
            Self::CutOrLost(len) => {
                format!(
                    "The capture's snap length, {len} bytes, leaves too little to tell whether {count} missing reports were lost, or cut off datagrams that the kernel had joined. {SNAP}"
                )
            }
            Self::Snapped(len) => {
                format!(
                    "The capture's snap length, {len} bytes, cuts {count} packets, perhaps before their telemetry. {SNAP}"
                )
            }
            Self::CutShort(Cut::Mirror) => {
                format!(
                    "The mirror cuts off the telemetry of {count} packets. Raise its truncation length or its MTU"
                )
            }
            Self::CutShort(Cut::Fragment) | Self::MissingFragments => {
                format!("{count} packets lack IP fragments, so not all of their telemetry is read. {FILTER}")
            }
            Self::LinkType(number) => {
                format!("{count} packets have a link type that is not read, {}", link_name(number))
            }
            Self::Header(header) => format!("{count} packets are wrapped in {header}, which is not read"),
        }
    }
}

pub fn link_name(number: u16) -> String {
    let name = Linktype(number.into()).to_string();
    if name.starts_with("Linktype") { number.to_string() } else { format!("{number} ({name})") }
}

#[derive(Default)]
pub struct Obstacles(pub BTreeMap<Obstacle, u64>);

impl Obstacles {
    pub fn count(&mut self, obstacle: Obstacle) {
        let room = if obstacle.is_serious() { 2 * MAX_KINDS } else { MAX_KINDS };
        if self.0.len() < room || self.0.contains_key(&obstacle) {
            *self.0.entry(obstacle).or_default() += 1;
        }
    }
}
