//! The flows that filled a queue.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::FlowKey;

/// An event names at most this many.
pub const MAX_CULPRITS: usize = 8;
/// A flow that is smaller than the largest by more than this factor only happened to be there.
const BYSTANDER_FACTOR: u64 = 20;
const WHOLE: u16 = 10_000;

/// A flow that filled a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Culprit {
    /// The flow.
    pub flow: FlowKey,
    /// Its part of the bytes that entered the queue while it filled, or that passed through it while it stood.
    #[schemars(with = "f64", range(min = 0, max = 1))]
    pub share: Share,
}

/// In ten-thousandths. In JSON, a number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Share(pub u16);

impl Share {
    /// Rounded down, so that shares never exceed the whole.
    pub fn of(part: u64, whole: u64) -> Self {
        Self((u128::from(part) * u128::from(WHOLE) / u128::from(whole.max(part).max(1))) as u16)
    }
}

/// `74.4%`.
impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{:.1}%", 100.0 * f64::from(*self)))
    }
}

impl From<Share> for f64 {
    fn from(share: Share) -> Self {
        f64::from(share.0) / f64::from(WHOLE)
    }
}

impl From<f64> for Share {
    fn from(fraction: f64) -> Self {
        Self((fraction.clamp(0.0, 1.0) * f64::from(WHOLE)).round() as u16)
    }
}

/// Largest first. Empty if the reports support none, or the reporter does not count them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Culprits(pub Vec<Culprit>);

impl Culprits {
    /// `total` is the bytes of all flows, named or not.
    pub fn rank(mut bytes_by_flow: Vec<(FlowKey, u64)>, total: u64) -> Self {
        bytes_by_flow.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        let least = bytes_by_flow.first().map_or(0, |(_, bytes)| bytes / BYSTANDER_FACTOR).max(1);
        let named = bytes_by_flow.into_iter().take(MAX_CULPRITS).filter(|(_, bytes)| *bytes >= least);
        Self(named.map(|(flow, bytes)| Culprit { flow, share: Share::of(bytes, total) }).collect())
    }

    pub fn flows(&self) -> impl Iterator<Item = &FlowKey> {
        self.0.iter().map(|culprit| &culprit.flow)
    }
}
