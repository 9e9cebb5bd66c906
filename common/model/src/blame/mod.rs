//! Who filled a queue, as far as the reports show it.

mod culprit;
mod evidence;
mod group;
mod label;
#[cfg(test)]
mod tests;

pub use culprit::{Culprit, Culprits, MAX_CULPRITS, Share};
pub use evidence::{Basis, COUNTED_FLOWS, COUNTED_GROUPS, Evidence, FlowCount, GroupCount};
pub use group::{Group, Grouping};
pub use label::{CulpritLabel, FlowEnd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::FlowKey;

/// Packets come in trains, so a handful proves nothing even if all are of one flow.
const LEAST_SAMPLES: f64 = 10.0;
/// A suspect is named if it surely has the first share, or surely has the second and stands out from the rest.
const FLOW_SHARES: (f64, f64) = (1.0 / 10.0, 1.0 / 50.0);
const HOST_SHARES: (f64, f64) = (1.0 / 3.0, 1.0 / 20.0);
const PREFIX_SHARES: (f64, f64) = (1.0 / 2.0, 1.0 / 10.0);

/// Flows that filled a queue together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CulpritGroup {
    #[serde(flatten)]
    pub group: Group,
    /// Their part of the bytes that were counted. Groups overlap with each other and with the culprits.
    #[schemars(with = "f64", range(min = 0, max = 1))]
    pub share: Share,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Blame {
    pub culprits: Culprits,
    /// The hosts and prefixes whose flows filled the queue together, largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub culprit_groups: Vec<CulpritGroup>,
    /// What the shares rest on. Absent if the reporter does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Box<Evidence>>,
}

impl From<Culprits> for Blame {
    fn from(culprits: Culprits) -> Self {
        Self { culprits, ..Self::default() }
    }
}

impl Blame {
    /// Names those whom the counts convict.
    pub fn judge(mut evidence: Evidence) -> Self {
        evidence.trim(&Evidence::default());
        Self::of_trimmed(evidence)
    }

    fn of_trimmed(evidence: Evidence) -> Self {
        let mut blame = Self::default();
        if evidence.samples() >= LEAST_SAMPLES {
            blame.name_flows(&evidence);
            Grouping::ALL.into_iter().for_each(|by| blame.name_groups(&evidence, by));
            blame.culprit_groups.sort_by_key(|it| std::cmp::Reverse(it.share));
        }
        Self { evidence: Some(evidence.into()), ..blame }
    }

    fn name_flows(&mut self, evidence: &Evidence) {
        let next = evidence.flows.get(MAX_CULPRITS).map_or(0, |count| count.bytes);
        let guilty = evidence.flows.iter().filter(|it| is_guilty(evidence, it.bytes, next, FLOW_SHARES));
        self.culprits = Culprits::rank(guilty.map(|it| (it.flow, it.bytes)).collect(), evidence.bytes);
    }

    fn name_groups(&mut self, evidence: &Evidence, by: Grouping) {
        let mut counts = evidence.groups.iter().filter(|count| count.group.by == by);
        let largest = Vec::from_iter(counts.by_ref().take(COUNTED_GROUPS - 1));
        let next = counts.next().map_or(0, |count| count.bytes);
        let rest = largest.iter().fold(evidence.bytes, |rest, count| rest.saturating_sub(count.bytes));
        let shares = if by.is_host() { HOST_SHARES } else { PREFIX_SHARES };
        for &GroupCount { group, bytes } in largest {
            // A group cannot stand out from a rest that is not there.
            let next = if rest >= bytes / 2 { next } else { bytes };
            let flows = self.culprits.0.iter().filter(|it| group.has(&it.flow)).map(|it| f64::from(it.share));
            let hosts = self.culprit_groups.iter().filter(|it| group.includes(&it.group));
            let explained = flows.sum::<f64>().max(hosts.map(|it| f64::from(it.share)).sum());
            // It is worth naming only if a third of it comes from others than those already named.
            if is_guilty(evidence, bytes, next, shares) && 1.5 * explained <= evidence.fraction(bytes) {
                self.culprit_groups.push(CulpritGroup { group, share: Share::of(bytes, evidence.bytes) });
            }
        }
    }

    /// Becomes the blame for this episode and a later one of the same queue together. Episodes that are each too
    /// short to convict anyone can do so between them.
    pub fn merge(&mut self, later: &Self) {
        match (self.evidence.take(), &later.evidence) {
            // Unless the later count went on from this one, as it does when only the collector was restarted.
            (Some(mut sum), Some(more)) if sum.since != more.since => {
                sum.add(more);
                sum.trim(more);
                *self = Self::of_trimmed(*sum);
            }
            (own, None) if own.is_some() || !self.culprits.0.is_empty() => self.evidence = own,
            _ => self.clone_from(later),
        }
    }

    /// The flows that are named one by one.
    pub fn flows(&self) -> impl Iterator<Item = &FlowKey> {
        self.culprits.flows()
    }

    /// Whether the flow is named, or the host that sent it. To share a destination or a prefix is no guilt.
    pub fn names(&self, flow: &FlowKey) -> bool {
        self.flows().any(|named| named == flow)
            || self.culprit_groups.iter().any(|it| it.group.by == Grouping::Source && it.group.has(flow))
    }
}

/// `next` is the bytes of the largest for which there is no room among those named.
fn is_guilty(evidence: &Evidence, bytes: u64, next: u64, (sure, least): (f64, f64)) -> bool {
    // In a small sample, the rest may have been missed altogether.
    let next = evidence.fraction(next) + 1.0 / evidence.samples();
    evidence.shows_above(evidence.fraction(bytes), sure.min(least.max(2.0 * next)))
}
