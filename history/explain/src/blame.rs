//! Who filled a queue, in plain words.

use hopscope_model::{Basis, Blame, CulpritLabel, Evidence, FlowEnd, Names, PlaceNames};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Place;
use crate::sentences::plural;

/// What the inventory calls a place, and those who filled it.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct CauseNames {
    #[serde(flatten)]
    pub place: PlaceNames,
    /// The names, racks and tenants whose flows filled the queue together.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub culprit_labels: Vec<CulpritLabel>,
}

impl CauseNames {
    pub(crate) fn of(place: Place, blame: &Blame, names: &impl Names) -> Self {
        Self {
            place: PlaceNames::of(place.node_id, place.egress_port, names),
            culprit_labels: blame.by_label(names),
        }
    }
}

/// For `why`. A line that begins with spaces is an item under the sentence before it.
pub fn lines(blame: &Blame, names: &CauseNames, has_ended: bool) -> Vec<String> {
    let (evidence, mut lines) = (blame.evidence.as_deref(), Vec::new());
    let is_standing = evidence.is_some_and(|it| it.basis == Basis::Standing);
    if !blame.culprits.0.is_empty() {
        lines.push(String::from(match (is_standing, has_ended) {
            (true, true) => "While it stood full, these flows had the most of what passed through it:",
            (true, false) => {
                "It stands full, and so far these flows have had the most of what passed through it:"
            }
            (false, true) => "While it was building, these flows filled it:",
            (false, false) => "So far, these flows are known to have filled it:",
        }));
        lines.extend(blame.culprits.0.iter().map(|it| format!("  {:>6} {}", it.share, it.flow)));
    } else {
        lines.push(String::from(match evidence {
            None => "Who filled it is not known: its reporter sent no counts by flow.",
            Some(evidence) if evidence.rules_out_one_flow() => "No single flow is to blame.",
            Some(Evidence { sampling: Some(_), .. }) => "There are too few samples to blame a flow.",
            Some(_) => "There are too few reports to blame a flow.",
        }));
    }
    if !blame.culprit_groups.is_empty() {
        lines.push("Taken together, flows with an end in common had these shares:".to_owned());
        lines.extend(blame.culprit_groups.iter().map(|it| format!("  {:>6} {}", it.share, it.group)));
    }
    if !names.culprit_labels.is_empty() {
        lines.push("By their names and labels, flows had at least these shares:".to_owned());
        lines.extend(names.culprit_labels.iter().map(|it| format!("  {:>6} {it}", it.share)));
    }
    let has_shares = !blame.culprits.0.is_empty() || !blame.culprit_groups.is_empty();
    lines.extend(evidence.map(|evidence| footing(evidence, has_shares)));
    lines
}

fn amount(evidence: &Evidence) -> String {
    match evidence.sampling {
        Some(rate) => format!("{} at one packet in {rate}", plural(evidence.reports, "sample")),
        None => plural(evidence.reports, "report"),
    }
}

fn footing(evidence: &Evidence, has_shares: bool) -> String {
    let time = if evidence.basis == Basis::Standing { "stood" } else { "grew" };
    let sentence = format!("This rests on {} from while the queue {time}.", amount(evidence));
    match (100.0 * evidence.margin()).ceil() {
        points if has_shares && points > 1.0 => {
            let share =
                if evidence.sampling.is_some() { "A share" } else { "If those are a sample, a share" };
            format!("{sentence} {share} may be off by {points} percentage points.")
        }
        _ => sentence,
    }
}

/// For an incident's summary, which it continues.
pub fn clause(blame: &Blame, names: &CauseNames) -> String {
    let flow = blame.culprits.0.first().map(|top| format!(", {} of it from {}", top.share, top.flow));
    let Some(evidence) = &blame.evidence else { return flow.unwrap_or_default() };
    // A sender says more than a destination, which all that leaves by an edge port has in common.
    let group = blame.culprit_groups.iter().min_by_key(|it| it.group.by);
    let group = group.map(|it| format!(", {} of it in flows {}", it.share, it.group));
    // The narrowest says the most.
    let senders = names.culprit_labels.iter().filter(|it| it.end == FlowEnd::Source);
    let named = senders.min_by_key(|it| (it.label != "name", it.label != "rack"));
    let group = named.map(|it| format!(", at least {} of it {it}", it.share)).or(group);
    let verdict = match (flow, group) {
        (None, None) if evidence.rules_out_one_flow() => ", with no single culprit".to_owned(),
        (None, None) => ", with too few reports to blame a flow".to_owned(),
        (flow, group) => flow.into_iter().chain(group).collect(),
    };
    format!("{verdict} ({})", amount(evidence))
}
