//! The ways in which senders lay out a hop under an INT 1.0 header.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ReportError::{self, BadStackLength, UnknownLayout};
use super::embedded::{Stack, hop_len};
use super::layout::Family;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// Whichever of the others the bytes allow, if only one.
    #[default]
    Auto,
    Spec,
    /// Laid out as specified, under a hop length that counts the two words of bit 6 as one.
    Onos,
    /// Bit 6 takes one word.
    IntCollector,
    /// Bit 6 takes one word, and timestamps take two.
    Geant,
}

impl FromStr for Dialect {
    type Err = serde::de::value::Error;
    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(&name.to_lowercase()))
    }
}

impl Dialect {
    /// `stated_len` is the header's hop length, in bytes.
    #[inline(always)]
    pub(super) fn stack(
        self,
        bytes: &[u8],
        bitmap: u16,
        stated_len: usize,
    ) -> Result<Stack<'_>, ReportError> {
        let family = match self {
            Self::Auto | Self::Spec if stated_len == hop_len(Family::Int1_0, bitmap) => Family::Int1_0,
            Self::Auto => infer(bytes, bitmap, stated_len)?,
            Self::Spec => return Err(UnknownLayout),
            Self::Onos => Family::Int1_0,
            Self::IntCollector => Family::IntCollector,
            Self::Geant => Family::Geant,
        };
        Stack::exact(bytes, family, bitmap).ok_or(BadStackLength)
    }
}

fn infer(bytes: &[u8], bitmap: u16, stated_len: usize) -> Result<Family, ReportError> {
    let fitting = |family| Stack::exact(bytes, family, bitmap);
    if stated_len == hop_len(Family::IntCollector, bitmap) {
        let is_onos = match (fitting(Family::Int1_0), fitting(Family::IntCollector)) {
            (None, None) => return Err(BadStackLength),
            (Some(onos), Some(other)) if !bytes.is_empty() => match (clocks_agree(onos), clocks_agree(other))
            {
                (onos, other) if onos != other => onos,
                _ => return Err(UnknownLayout),
            },
            (onos, _) => onos.is_some(),
        };
        return Ok(if is_onos { Family::Int1_0 } else { Family::IntCollector });
    }
    // Private layouts exist that have GÉANT's very header, so its lengths alone prove nothing.
    let is_geant =
        stated_len == hop_len(Family::Geant, bitmap) && fitting(Family::Geant).is_some_and(clocks_agree);
    if is_geant { Ok(Family::Geant) } else { Err(UnknownLayout) }
}

/// Whether, read this way, every hop's timestamps are as far apart as its latency says.
fn clocks_agree(stack: Stack<'_>) -> bool {
    stack.blocks().all(|block| {
        // On bmv2, GÉANT's latency is in microseconds beside timestamps in nanoseconds.
        let matches = |latency: u32| [Some(latency), latency.checked_mul(1000)].contains(&block.residence());
        block.residence().is_some() && block.read().hop_latency.is_none_or(matches)
    })
}
