//! Telemetry Reports 0.5, 1.0 and 2.0, and the INT 0.4, 0.5, 1.0, 2.x, IOAM and IFA headers inside packets.
//!
//! The two versions are independent of each other. Parsing only locates things: a [`Report`] borrows the
//! datagram, and a hop's fields are read when they are asked for.

mod carrier;
mod described;
mod dialect;
pub mod encode;
mod envelope;
mod fast_path;
mod format;
mod header;
mod hop;
pub(crate) mod ifa;
mod int_0_4;
pub mod ioam;
mod joined;
mod layout;
mod numbering;
mod pace;
mod report;
mod stack;
mod strip;
#[cfg(test)]
mod tests;
mod usual_ifa;

pub use described::HopLayout;
pub use dialect::{Dialect, Quirk, Quirks, Variant};
pub use fast_path::{LocalReport, UsualReport};
pub use format::{Format, TimeUnit};
pub use hop::{Hop, HopWords, elapsed, reported};
pub use joined::{SHORTEST, begins_report, is_surely_one, segment_len};
pub use layout::Fields;
pub use pace::{ClockReading, RECHECK_EVERY, SettledUnit, UnitLearner};
pub use report::{Inband, PacketMarks, Report};
pub use stack::{Hops, UsualHops};
pub(crate) use strip::payload_of;
pub use strip::{strip_datagram, strip_packet};
pub use usual_ifa::IfaHops;

use std::num::NonZeroU32;

use crate::bytes::be32;
use crate::frame::FrameError;

crate::refusals! {
    /// Why a report was refused.
    ReportError {
        Truncated = "truncated": "the report ends before its headers or its INT stack do",
        UnknownVersion = "unknown_version": "the report's version is not 0.5, 1.0 or 2.0",
        BadLength = "bad_length": "a length in the report's header contradicts what the header holds",
        UnsupportedType = "unsupported_type": "the report does not carry an Ethernet or IP packet with INT",
        NotIp = "not_ip": "the reported packet is not IPv4 or IPv6",
        NoTelemetry = "no_telemetry": "there is no INT header in the reported packet and no metadata in the report",
        BadStackLength = "bad_stack_length": "the INT stack is not a whole number of hops",
        UnknownLayout = "unknown_layout": "the hop length does not settle how hops are laid out; set the sender's dialect or hop_layout, as `hopscope doctor` shows",
        TooManyHops = "too_many_hops": "the path has more than 16 hops",
        UnsupportedIfa = "unsupported_ifa": "the IFA stack has hops that are not Broadcom's, or a fragment header, tail stamp or checksum, or is in a data packet that is not TCP, UDP or ICMP",
        BadSflow = "bad_sflow": "an sFlow sample or record is shorter than its fields",
        DnxMirrorOnDrop = "dnx_mirror_on_drop": "it is the Mirror-on-Drop of a Broadcom DNX chip (Jericho, Qumran), which is not read",
        SiliconOneMirrorOnDrop = "silicon_one_mirror_on_drop": "it is the Mirror-on-Drop of a Cisco Silicon One chip, which is not read",
    }
}

impl ReportError {
    /// Whether a good report is refused for this once its end is cut off.
    pub fn may_be_cut(self) -> bool {
        matches!(self, Self::Truncated | Self::NoTelemetry)
    }
}

impl From<FrameError> for ReportError {
    #[inline]
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::Truncated => Self::Truncated,
            FrameError::NotIp => Self::NotIp,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReportVersion {
    V0_5,
    V1_0,
    V2_0,
    IfaExport,
    Sflow,
    MirrorOnDrop,
}

impl ReportVersion {
    pub fn name(self) -> &'static str {
        match self {
            Self::V0_5 => "0.5",
            Self::V1_0 => "1.0",
            Self::V2_0 => "2.0",
            Self::IfaExport => "IFA in IPFIX",
            Self::Sflow => "sFlow 5",
            Self::MirrorOnDrop => "Mirror-on-Drop",
        }
    }

    #[inline]
    pub fn sequence_bits(self) -> u32 {
        if self == Self::V2_0 { 22 } else { 32 }
    }
}

/// Who sent a datagram. Sequence numbers count per node and `hw_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub version: ReportVersion,
    pub node_id: Option<u32>,
    pub hw_id: u8,
    pub sequence: u32,
    /// Past the first, in IPFIX, where the sequence may count records and not datagrams.
    pub further_records: u16,
}

impl Source {
    /// For a format whose streams are named by a node and a second word.
    #[inline(always)]
    pub(crate) fn of_stream(
        version: ReportVersion,
        (node, part): (u32, u32),
        sequence: u32,
        records: usize,
    ) -> Self {
        let (node_id, further_records) =
            (node ^ part.wrapping_mul(0x9e37_79b9), records.saturating_sub(1) as u16);
        Self { version, node_id: Some(node_id), hw_id: 0, sequence, further_records }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub dropped: bool,
    pub congested: bool,
    pub tracked: bool,
    pub intermediate: bool,
}

/// The kind of telemetry header inside a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Int0_4,
    Int0_5,
    Int1_0,
    Int2Md,
    Int2Mx,
    Ioam,
    Ifa,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Int0_4 => "INT 0.4",
            Self::Int0_5 => "INT 0.5",
            Self::Int1_0 => "INT 1.0",
            Self::Int2Md => "INT-MD 2",
            Self::Int2Mx => "INT-MX 2",
            Self::Ioam => "IOAM",
            Self::Ifa => "IFA 2.0",
        }
    }
}

/// Where in a packet its telemetry header is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Carrier {
    Udp,
    Tcp,
    /// Behind either, and these eight bytes.
    ProbeMarker(u64),
    VxlanGpe,
    Geneve,
    Gre,
    HopByHop,
    /// As a protocol of its own.
    Ip,
}

impl Carrier {
    pub fn name(self) -> &'static str {
        match self {
            Self::Udp => "UDP",
            Self::Tcp => "TCP",
            Self::ProbeMarker(_) => "probe marker",
            Self::VxlanGpe => "VXLAN-GPE",
            Self::Geneve => "Geneve",
            Self::Gre => "GRE",
            Self::HopByHop => "IPv6 hop-by-hop",
            Self::Ip => "IP",
        }
    }
}

/// The ingress timestamp that the header of a Report 0.5 or 1.0 has, whatever its hops leave out.
pub fn header_clock(version: ReportVersion, datagram: &[u8]) -> Option<NonZeroU32> {
    let at = match version {
        ReportVersion::V0_5 => 8,
        ReportVersion::V1_0 => 12,
        _ => return None,
    };
    be32(datagram, at).and_then(reported).and_then(NonZeroU32::new)
}

pub fn source_of(datagram: &[u8]) -> Option<Source> {
    envelope::parse_source(datagram).ok().map(|(source, _)| source)
}

/// Calls `visit` once for each report in a datagram, and at least once.
/// The datagram's source is returned if that much could be read.
pub fn parse_datagram<'a>(
    datagram: &'a [u8],
    format: &'a Format,
    mut visit: impl FnMut(Result<Report<'a>, ReportError>),
) -> Option<Source> {
    let (source, mut rest) = match envelope::parse_source(datagram) {
        Ok(parsed) => parsed,
        Err(error) => {
            visit(Err(error));
            return None;
        }
    };
    let is_mislabelled = source.version == ReportVersion::V2_0 && datagram[0] >> 4 == 1;
    loop {
        let envelope = envelope::take(source.version, &mut rest, is_mislabelled);
        visit(envelope.and_then(|envelope| Report::from_envelope(envelope, source, format)));
        if rest.is_empty() {
            return Some(source);
        }
    }
}
