//! Culprits grouped by what the inventory says of their addresses.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Blame, Evidence, LEAST_SAMPLES, Share};
use crate::Names;

const LABELS: [&str; 3] = ["name", "rack", "tenant"];
/// A group is named if it surely has this share.
const LEAST_SHARE: f64 = 0.2;

/// One end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FlowEnd {
    /// Where it comes from.
    Source,
    /// Where it goes.
    Destination,
}

/// Flows that filled a queue together, and whose addresses have a name or a label in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CulpritLabel {
    /// The end of the flows that has it.
    pub end: FlowEnd,
    /// `name`, `rack` or `tenant`.
    pub label: String,
    /// That name, or the label's value.
    pub value: String,
    /// The least that their part of the bytes can be, since only the largest flows, hosts and prefixes are counted.
    #[schemars(with = "f64", range(min = 0, max = 1))]
    pub share: Share,
}

/// `from db-1` or `to tenant blue`.
impl fmt::Display for CulpritLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.end == FlowEnd::Source { "from " } else { "to " })?;
        if self.label != "name" {
            write!(f, "{} ", self.label)?;
        }
        f.write_str(&self.value)
    }
}

impl Blame {
    /// Sources first, and then the largest first.
    pub fn by_label(&self, names: &dyn Names) -> Vec<CulpritLabel> {
        let Some(evidence) = self.evidence.as_deref().filter(|it| it.samples() >= LEAST_SAMPLES) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for end in [FlowEnd::Source, FlowEnd::Destination] {
            let counts = nested_counts(evidence, end);
            for label in LABELS {
                let mut sums = BTreeMap::<_, u64>::new();
                let labelled = counts.iter().filter_map(|(&prefix, &bytes)| {
                    Some((prefix, bytes, names.common_label(prefix, label)?))
                });
                let mut outer: Option<IpNet> = None;
                for (prefix, bytes, value) in labelled {
                    // A host's bytes are among those of its prefix, which comes before it.
                    if !outer.is_some_and(|outer| outer.contains(&prefix)) {
                        let sum = sums.entry(value).or_default();
                        (*sum, outer) = (sum.saturating_add(bytes), Some(prefix));
                    }
                }
                sums.retain(|_, bytes| evidence.shows_above(evidence.fraction(*bytes), LEAST_SHARE));
                found.extend(sums.into_iter().map(|(value, bytes)| CulpritLabel {
                    end,
                    label: label.to_owned(),
                    value: value.to_owned(),
                    share: Share::of(bytes, evidence.bytes),
                }));
            }
        }
        found.sort_by_key(|it| (it.end != FlowEnd::Source, Reverse(it.share)));
        found
    }
}

/// The bytes of each host and prefix that was counted, as a group or through its flows.
fn nested_counts(evidence: &Evidence, end: FlowEnd) -> BTreeMap<IpNet, u64> {
    let (is_source, mut counts) = (end == FlowEnd::Source, BTreeMap::<IpNet, u64>::new());
    for count in &evidence.flows {
        let host = if is_source { count.flow.src_ip() } else { count.flow.dst_ip() };
        let sum = counts.entry(host.into()).or_default();
        *sum = sum.saturating_add(count.bytes);
    }
    for count in evidence.groups.iter().filter(|count| count.group.by.is_source() == is_source) {
        let bytes = counts.entry(count.group.prefix).or_default();
        *bytes = count.bytes.max(*bytes);
    }
    counts
}
