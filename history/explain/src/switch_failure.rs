//! Links of one switch that fail together. They are stored apart, since other collectors may know some, and joined
//! when asked.

use hopscope_model::{FlowFilter, LinkKey, Span, Timestamp};

use crate::case::Case;
use crate::search::Search;
use crate::{History, IncidentKind, Lookup, Place, Record};

/// Of the first link's failure.
const TOGETHER: Span = Span::from_secs(2);
/// Links that failed in the same stretch of this length share a lookup.
const STRETCH: Span = TOGETHER.times(2);
const MAX_LINKS: usize = 1024;

fn nodes(record: &Record) -> impl Iterator<Item = u32> + use<> {
    [record.place.node_id].into_iter().chain(record.far_node)
}

fn share_a_node(one: &Record, other: &Record) -> bool {
    nodes(one).any(|node| nodes(other).any(|it| it == node))
}

/// The first link and those that failed with it at one of its ends, if the link of `id` is among them.
fn group(id: u64, near: &[Record]) -> Option<(&Record, Vec<&Record>)> {
    let first_with = |own: &Record| {
        let together = near.iter().filter(|it| it.start >= own.start - TOGETHER && share_a_node(it, own));
        together.min_by_key(|it| (it.start, it.id))
    };
    let root = first_with(near.iter().find(|it| it.id == id)?)?;
    let mut parts =
        Vec::from_iter(near.iter().filter(|it| share_a_node(it, root) && first_with(it) == Some(root)));
    parts.remove(parts.iter().position(|it| it.id == root.id)?);
    let is_at = |record: &Record, node| nodes(record).any(|it| it == node);
    let hub = nodes(root).max_by_key(|node| parts.iter().filter(|it| is_at(it, *node)).count())?;
    parts.retain(|it| is_at(it, hub));
    (root.id == id || parts.iter().any(|it| it.id == id)).then_some((root, parts))
}

impl<H: History> Search<'_, H> {
    pub fn whole_failure(&mut self, case: Case) -> Result<(Case, Vec<Case>), H::Error> {
        let stretch = Timestamp(case.start.0 - case.start.0 % STRETCH.0);
        if self.failures.as_ref().is_none_or(|(known, _)| *known != stretch) {
            let (since, until) = (stretch - TOGETHER.times(2), stretch + STRETCH + TOGETHER);
            let mut found = self.history.records(&Lookup {
                filter: FlowFilter { since: Some(since), ..FlowFilter::default() },
                until: Some(until),
                kinds: vec![IncidentKind::Reroute, IncidentKind::Flapping],
                limit: MAX_LINKS,
                ..Lookup::default()
            })?;
            // The newest come first, and links that failed earlier are of no use.
            self.may_lack_parts |= found.more > 0 && found.items.last().is_some_and(|it| it.start >= since);
            found.items.retain(|record| record.start >= since && record.far_node.is_some());
            self.failures = Some((stretch, found.items));
        }
        let found = self.failures.as_ref().and_then(|(_, near)| group(case.id.0, near));
        let read = found.filter(|(_, parts)| !parts.is_empty()).and_then(|(root, parts)| {
            Some((Case::read(root)?, Vec::from_iter(parts.into_iter().filter_map(Case::read))))
        });
        Ok(read.unwrap_or((case, Vec::new())))
    }
}

impl Case {
    /// The incident of the switch that they have in common, and the other ends of their links.
    pub fn with_links(&self, parts: &[Self]) -> Option<(Self, Vec<Place>)> {
        let has = |case: &Self, node| case.links().any(|end| end.node_id() == node);
        let hub = self.links().map(LinkKey::node_id).find(|node| parts.iter().all(|it| has(it, *node)))?;
        let mut whole = Some(self).filter(|it| it.reroute.is_some() && !parts.is_empty())?.clone();
        let ends = parts.iter().chain([self]).flat_map(Self::links).filter(|end| end.node_id() != hub);
        let mut ends = Vec::from_iter(ends.map(Place::from));
        ends.sort();
        for part in parts {
            // As drops, which leaves its link as it is.
            whole.absorb(&Self { reroute: None, ..part.clone() });
            (whole.is_over, whole.is_ongoing) =
                (whole.is_over && part.is_over, whole.is_ongoing || part.goes_on());
            if let Some((own, theirs)) = whole.reroute.as_mut().zip(part.reroute.as_ref()) {
                (own.changes, own.is_ambiguous) = (own.changes + theirs.changes, false);
                // A flow crosses two of the links, and the sets do not list all of theirs.
                own.spread_flows = own.spread_flows.max(theirs.spread_flows);
            }
        }
        whole.flows.is_cut |= whole.flows.has_unlisted;
        Some((Self { place: LinkKey::new(hub, None).into(), far_end: None, ..whole }, ends))
    }
}
