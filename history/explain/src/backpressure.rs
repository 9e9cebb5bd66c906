//! Congestion that backs up. A lossless network pauses the ports before a full queue, and then theirs fill too.
//!
//! Those queues may belong to other collectors and may be reported first, so they are stored apart and joined when asked.

use std::collections::{BTreeMap, HashSet};

use hopscope_model::{Body, Event, FlowFilter, Grouping, LinkKey, PathHop, Share};
use serde::{Deserialize, Serialize};

use crate::case::{BURST_GAP, Case};
use crate::search::Search;
use crate::{History, IncidentId, Lookup, Order, RecordKind};

const MAX_LINKS: usize = 65_536;
/// Of the queues that were congested at one time.
const MAX_QUEUES: usize = 1024;
const MAX_DEPTH: usize = 8;

/// Where the ports lead that may be lossless.
#[derive(Default, Serialize, Deserialize)]
pub struct NextNodes(BTreeMap<u64, u32>);

impl NextNodes {
    /// Returns how many links it forgot to make room.
    pub fn learn(&mut self, event: &Event) -> u64 {
        match &event.body {
            Body::FlowPath { flow, path, .. } if flow.qp().is_some() => self.add(path),
            Body::PathSet(set) => set.members.iter().map(|member| self.add(&member.path)).sum(),
            _ => 0,
        }
    }

    fn add(&mut self, path: &[PathHop]) -> u64 {
        let forgotten = if self.0.len() > MAX_LINKS { std::mem::take(&mut self.0).len() } else { 0 };
        for [from, to] in path.array_windows().filter(|[from, _]| !from.is_before_hole()) {
            self.0.insert(LinkKey::new(from.node_id, from.egress_port()).queue(0).word(), to.node_id);
        }
        forgotten as u64
    }

    pub fn after(&self, link: LinkKey) -> Option<u32> {
        self.0.get(&link.queue(0).word()).copied()
    }
}

impl Case {
    fn is_lossless(&self) -> bool {
        self.run.is_some() && self.flows.members.keys().any(|flow| flow.qp().is_some())
    }

    /// Whether it was full because a queue at the next node was, to which most of its traffic went on.
    fn waited_for(&self, next: &Self) -> bool {
        let Some(run) = self.run.as_ref().filter(|_| self.next_node == Some(next.place.node_id)) else {
            return false;
        };
        let is_within = self.start >= next.start - BURST_GAP && self.end() <= next.end() + BURST_GAP;
        if !is_within || self.drops > 0 || !self.is_lossless() || self.place.queue_id != next.place.queue_id {
            return false;
        }
        let destinations = HashSet::<_>::from_iter(next.flows.iter().map(|flow| flow.dst_ip()));
        let onward = self.flows.iter().filter(|flow| destinations.contains(&flow.dst_ip())).count();
        let mut groups = run.so_far().blame.culprit_groups.into_iter();
        2 * onward > self.flows.entries()
            || groups.any(|it| {
                (it.group.by == Grouping::Destination && it.share > Share::from(0.5))
                    && destinations.contains(&it.group.prefix.addr())
            })
    }

    /// The queue among these at which its congestion began.
    fn root<'a>(&'a self, concurrent: &'a [Self]) -> &'a Self {
        let next = |case: &&Self| concurrent.iter().find(|next| next.id != case.id && case.waited_for(next));
        let chain = Vec::from_iter(std::iter::successors(Some(self), next).take(MAX_DEPTH));
        // Queues that wait for each other in a ring have no root.
        chain.last().filter(|_| chain.len() < MAX_DEPTH).unwrap_or(&self)
    }
}

impl<H: History> Search<'_, H> {
    fn concurrent(&mut self, case: &Case) -> Result<Vec<Case>, H::Error> {
        let period = (case.start - BURST_GAP, case.end() + BURST_GAP);
        let there = Lookup::at(RecordKind::Incident, case.place, period, MAX_QUEUES);
        let filter = FlowFilter { node: None, ..there.filter.clone() };
        let found = self.incidents(&Lookup { filter, egress_port: None, order: Order::Highest, ..there })?;
        self.may_lack_parts |= found.more > 0;
        Ok(found.items)
    }

    pub fn whole_by_id(&mut self, id: IncidentId) -> Result<Option<(Case, Vec<Case>)>, H::Error> {
        let found = self.incidents(&Lookup { id: Some(id.0), limit: 1, ..Lookup::default() })?.items.pop();
        found.map(|case| self.whole(case)).transpose()
    }

    /// The incident that this is part of, and the other queues that it backed up into or links that failed with it.
    pub fn whole(&mut self, case: Case) -> Result<(Case, Vec<Case>), H::Error> {
        if case.reroute.is_some() {
            return self.whole_failure(case);
        } else if !case.is_lossless() {
            return Ok((case, Vec::new()));
        }
        let mut concurrent = self.concurrent(&case)?;
        let root = case.root(&concurrent).clone();
        if root.id != case.id {
            concurrent = self.concurrent(&root)?;
        }
        let parts = concurrent.iter().filter(|it| it.id != root.id && it.root(&concurrent).id == root.id);
        let mut parts = Vec::from_iter(parts.cloned());
        parts.sort_by_key(|part| part.place);
        Ok((root, parts))
    }
}
