//! What was counted in a queue, and how much that shows.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Group, Grouping, MAX_CULPRITS};
use crate::{FlowKey, Timestamp};

/// One more than are named, since a culprit must stand out from the largest of the rest.
pub const COUNTED_FLOWS: usize = MAX_CULPRITS + 1;
/// The same for each kind of group.
pub const COUNTED_GROUPS: usize = 3;
/// A count that is smaller than the whole by this factor decides nothing.
const NEGLIGIBLE: u64 = 128;
/// The chance that a true share lies beyond one of its bounds.
const DOUBT: f64 = 0.001;

/// Which packets were counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Those that entered the queue while it grew.
    #[default]
    Filling,
    /// Those that passed through the queue while it stood full.
    Standing,
}

/// The bytes that were counted for one flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FlowCount {
    /// The flow.
    pub flow: FlowKey,
    /// The IP lengths of its reported packets.
    pub bytes: u64,
}

/// The bytes that were counted for a group of flows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GroupCount {
    #[serde(flatten)]
    pub group: Group,
    /// The IP lengths of its reported packets.
    pub bytes: u64,
}

/// What the shares of a queue rest on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    /// Which packets were counted.
    pub basis: Basis,
    /// When the counting began.
    pub since: Timestamp,
    /// How many reports were counted.
    pub reports: u64,
    /// The IP lengths of their packets, added up.
    pub bytes: u64,
    /// The longest of those packets.
    pub largest_packet: u16,
    /// Set if the reports are samples of a known rate: one packet in this many, at the coarsest. All counts of bytes
    /// are then scaled up by each sample's rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<u32>,
    /// The largest counts by flow, by which episodes can be added up. To be here is not to be a culprit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<FlowCount>,
    /// The same by host and by prefix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupCount>,
}

impl Evidence {
    /// Adds what was counted of other packets.
    pub fn add(&mut self, other: &Self) {
        if other.reports > self.reports {
            self.basis = other.basis;
        }
        self.since = self.since.min(other.since);
        self.reports = self.reports.saturating_add(other.reports);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.largest_packet = self.largest_packet.max(other.largest_packet);
        self.sampling = self.sampling.max(other.sampling);
        for count in &other.flows {
            match self.flows.iter_mut().find(|known| known.flow == count.flow) {
                Some(known) => known.bytes = known.bytes.saturating_add(count.bytes),
                None => self.flows.push(*count),
            }
        }
        for count in &other.groups {
            match self.groups.iter_mut().find(|known| known.group == count.group) {
                Some(known) => known.bytes = known.bytes.saturating_add(count.bytes),
                None => self.groups.push(*count),
            }
        }
    }

    /// Keeps the largest counts, largest first. Those in `spared` stay too, so that newcomers can catch up.
    pub fn trim(&mut self, spared: &Self) {
        let least = self.bytes / NEGLIGIBLE;
        self.flows.sort_by_key(|count| Reverse(count.bytes));
        self.groups.sort_by_key(|count| Reverse(count.bytes));
        let (mut flows, mut groups) = (0, [0; Grouping::ALL.len()]);
        self.flows.retain(|count| {
            flows += 1;
            flows <= COUNTED_FLOWS && count.bytes > least
                || spared.flows.iter().any(|it| it.flow == count.flow)
        });
        self.groups.retain(|count| {
            let rank = &mut groups[count.group.by as usize];
            *rank += 1;
            *rank <= COUNTED_GROUPS && count.bytes > least
                || spared.groups.iter().any(|it| it.group == count.group)
        });
    }

    pub(super) fn fraction(&self, bytes: u64) -> f64 {
        bytes as f64 / self.bytes.max(bytes).max(1) as f64
    }

    /// How many of the largest packets the bytes would make. One long packet is less evidence than many short ones.
    pub(super) fn samples(&self) -> f64 {
        let heaviest = f64::from(self.largest_packet) * f64::from(self.sampling.unwrap_or(1));
        (self.bytes as f64 / heaviest.max(1.0)).min(self.reports as f64)
    }

    /// Whether the true share is above `share`, if the reports are a random sample in which it was `seen`.
    /// This is the Chernoff-Hoeffding bound, which holds for a sample of any size.
    pub(super) fn shows_above(&self, seen: f64, share: f64) -> bool {
        let term = |seen: f64, share: f64| if seen > 0.0 { seen * (seen / share).ln() } else { 0.0 };
        seen > share && self.samples() * (term(seen, share) + term(1.0 - seen, 1.0 - share)) >= -DOUBT.ln()
    }

    /// Whether the reports show that no flow had a quarter of the bytes.
    pub fn rules_out_one_flow(&self) -> bool {
        let largest = self.flows.first().map_or(self.bytes / NEGLIGIBLE, |count| count.bytes);
        self.shows_above(1.0 - self.fraction(largest), 0.75)
    }

    /// In 19 samples of 20, a share is off by less than this.
    pub fn margin(&self) -> f64 {
        (40_f64.ln() / (2.0 * self.samples())).sqrt().min(1.0)
    }
}
