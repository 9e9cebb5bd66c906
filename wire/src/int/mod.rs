//! Telemetry Reports 0.5, 1.0 and 2.0, and the INT 0.5, 1.0 and 2.x headers inside them.
//!
//! The two versions are independent of each other. Parsing only locates things: a [`Report`] borrows the
//! datagram, and a hop's fields are read when they are asked for.

mod dialect;
mod embedded;
pub mod encode;
mod envelope;
mod layout;
#[cfg(test)]
mod tests;

use hopscope_events::{FlowKey, MAX_HOPS};

pub use dialect::Dialect;
pub use layout::{Hop, HopWords, reported};

use crate::frame::FrameError;
use embedded::{Blocks, Stack};
use envelope::Envelope;
use layout::Block;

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
        UnknownLayout = "unknown_layout": "the hop length does not settle how hops are laid out; set the sender's dialect",
        TooManyHops = "too_many_hops": "the path has more than 16 hops",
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportVersion {
    V0_5,
    V1_0,
    V2_0,
}

impl ReportVersion {
    pub fn name(self) -> &'static str {
        match self {
            Self::V0_5 => "0.5",
            Self::V1_0 => "1.0",
            Self::V2_0 => "2.0",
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub dropped: bool,
    pub congested: bool,
    pub tracked: bool,
    pub intermediate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    pub flow: FlowKey,
    pub flags: Flags,
    reporting_node: Option<u32>,
    stack: Option<Stack<'a>>,
    /// Metadata of the reporting switch, from the report's own header.
    local: Option<Block<'a>>,
}

impl<'a> Report<'a> {
    #[inline(always)]
    fn parse(
        envelope: Envelope<'a>,
        reporting_node: Option<u32>,
        dialect: Dialect,
    ) -> Result<Self, ReportError> {
        // A drop or queue report stands on its own header. Its packet may be cut inside the stack, or have a
        // payload that only looks like INT.
        let is_stack_optional =
            envelope.local.is_some() && (envelope.flags.dropped || !envelope.flags.tracked);
        let (flow, stack) = embedded::parse(envelope.link, envelope.packet, dialect, is_stack_optional)?;
        let report = Self { flow, flags: envelope.flags, reporting_node, stack, local: envelope.local };
        match stack.map(|stack| stack.hop_count) {
            None if report.local.is_none() => Err(ReportError::NoTelemetry),
            Some(hops) if hops + usize::from(report.has_hop_outside_stack()) > MAX_HOPS => {
                Err(ReportError::TooManyHops)
            }
            _ => Ok(report),
        }
    }

    /// The reporting switch's own metadata, which in a drop report says where and why.
    #[inline(always)]
    pub fn local_hop(&self) -> Option<Hop> {
        self.local.map(|block| Hop { node_id: self.reporting_node, ..block.read() })
    }

    /// A sink puts its own hop in the stack, in the report's header, or partly in each.
    #[inline(always)]
    fn has_hop_outside_stack(&self) -> bool {
        let is_other_node = |newest: Block<'_>| Some(newest.words().node_id) != self.reporting_node;
        self.local.is_some() && self.stack.and_then(Stack::newest).is_none_or(is_other_node)
    }

    /// Source first, and at most [`MAX_HOPS`] times.
    #[inline(always)]
    pub fn for_each_hop(&self, mut visit: impl FnMut(HopWords)) {
        let mut blocks = self.stack.map(Stack::blocks);
        // The last hop, where the report's header has a part in it.
        let last = self.local.map(
            #[inline(always)]
            |local| {
                let local = HopWords { node_id: self.reporting_node.unwrap_or(u32::MAX), ..local.words() };
                let stacked =
                    blocks.as_mut().filter(|_| !self.has_hop_outside_stack()).and_then(Blocks::take_newest);
                stacked.map_or(local, |stacked| stacked.words().or(local))
            },
        );
        match blocks {
            Some(blocks) if blocks.layout.is_usual() => {
                for block in blocks {
                    visit(block.usual_words());
                }
            }
            Some(blocks) => {
                for block in blocks {
                    visit(block.words());
                }
            }
            None => {}
        }
        if let Some(last) = last {
            visit(last);
        }
    }

    /// The same hops with all their fields.
    pub fn hops(&self) -> Vec<Hop> {
        let mut hops: Vec<_> = self.stack.into_iter().flat_map(Stack::blocks).map(Block::read).collect();
        if let Some(local) = self.local_hop() {
            let stacked = hops.pop_if(|_| !self.has_hop_outside_stack());
            hops.push(stacked.map_or(local, |stacked| stacked.or(local)));
        }
        hops
    }

    /// Whether the hops reach from the source to the sink. Postcards, drop reports and the queue reports
    /// of switches on the way tell only a part.
    #[inline]
    pub fn has_whole_path(&self) -> bool {
        let Flags { dropped, congested, tracked, intermediate } = self.flags;
        self.stack.is_some() && !dropped && !intermediate && (tracked || !congested)
    }

    /// Whether the path may still lack hops: a switch on the way flags a queue report of a tracked flow
    /// just as the sink does.
    #[inline]
    pub fn may_lack_hops(&self) -> bool {
        self.flags.congested || self.has_holes()
    }

    /// Some switch on the way had no room for its hop.
    #[inline]
    pub fn has_holes(&self) -> bool {
        self.stack.is_some_and(|stack| stack.overflowed)
    }
}

/// Calls `visit` once for each report in a datagram, and at least once.
/// The datagram's source is returned if that much could be read.
#[inline(always)]
pub fn parse_datagram<'a>(
    datagram: &'a [u8],
    dialect: Dialect,
    mut visit: impl FnMut(Result<Report<'a>, ReportError>),
) -> Option<Source> {
    let (source, mut rest) = match envelope::parse_source(datagram) {
        Ok(parsed) => parsed,
        Err(error) => {
            visit(Err(error));
            return None;
        }
    };
    loop {
        let envelope = envelope::take(source.version, &mut rest);
        visit(envelope.and_then(|envelope| Report::parse(envelope, source.node_id, dialect)));
        if rest.is_empty() {
            return Some(source);
        }
    }
}
