//! The sets of paths as their reporters describe them, the flows in each, and the links that are dead.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use hopscope_detect::{MAX_EPISODE_FLOWS, MAX_PORT_KEYS, Rules, SetNews};
use hopscope_model::{
    Body, ClockStep, DeadLink, Edge, FlowKey, MAX_MEMBERS, Member, PathHop, PathSet, Reason, SetId, Span,
    Timestamp,
};
use hopscope_wire::dta::Origin;
use hopscope_wire::record::Record;
use hopscope_wire::sets::{SetPart, parse_dead_link, parse_set_part};

use super::{Emitter, Outcome, Refused};

/// Of all sets together, counted once for each reporter that has them.
const MAX_ALL_MEMBERS: usize = 1 << 22;
const SWEEP_EVERY: Span = Span::from_secs(1);
/// A set that is first sent this long after a link was found dead holds no report from before.
const STALE: Span = Span::from_secs(2);
/// Stands for the collector's own sets.
const OWN: Origin = Origin { reporter: Origin::TRANSLATOR, epoch: 0 };

#[derive(Default)]
struct Known {
    /// What each reporter last said, and when.
    accounts: Vec<(Origin, Timestamp, Arc<PathSet>)>,
    /// Their sum.
    shown: Option<Arc<PathSet>>,
    exported: Timestamp,
    flow_count: u64,
    flows: Vec<FlowKey>,
    /// By the collector's clock.
    heard: Timestamp,
}

struct Verdict {
    time: Timestamp,
    /// `None` once it is in use again.
    dead: Option<Box<DeadLink>>,
}

#[derive(Default)]
pub struct Sets {
    of_flow: HashMap<FlowKey, SetId>,
    /// In order, so that a replay ends them in the same one each time.
    known: BTreeMap<SetId, Known>,
    members: usize,
    /// The set that each reporter is part of the way through.
    partial: HashMap<Origin, PathSet>,
    verdicts: BTreeMap<Edge, Verdict>,
    swept: Timestamp,
}

fn crosses(set: &PathSet, Edge { from, to }: Edge) -> bool {
    let is_it = |[hop, next]: &[PathHop; 2]| {
        let is_same_port = hop.egress_port().zip(from.egress_port()).map(|(its, ours)| its == ours);
        hop.node_id == from.node_id() && is_same_port.unwrap_or(to == Some(next.node_id))
    };
    set.members.iter().any(|member| member.path.array_windows().any(is_it))
}

/// Puts the members in order, and adds up those of one path.
fn sum_of(id: SetId, accounts: impl Iterator<Item = Arc<PathSet>>) -> PathSet {
    let mut sum = PathSet { id, members: Vec::new(), unlisted: 0 };
    for account in accounts.map(Arc::unwrap_or_clone) {
        sum.unlisted += account.unlisted;
        sum.members.extend(account.members);
    }
    let order = |hop: &PathHop| hop.step().rotate_left(32);
    sum.members.sort_by(|a, b| a.path.iter().map(order).cmp(b.path.iter().map(order)));
    sum.members.dedup_by(|Member { path, reports, latency }, kept| {
        let is_same = *path == kept.path;
        if is_same {
            kept.latency = if *reports > kept.reports { *latency } else { kept.latency };
            kept.reports += *reports;
        }
        is_same
    });
    sum.unlisted += sum.members.iter().skip(MAX_MEMBERS).map(|member| member.reports).sum::<u64>();
    sum.members.truncate(MAX_MEMBERS);
    sum
}

impl Sets {
    #[inline]
    pub fn id_of(&self, flow: &FlowKey) -> Option<SetId> {
        if self.of_flow.is_empty() { None } else { self.of_flow.get(flow).copied() }
    }

    pub fn members_of(&self, id: SetId) -> Option<&Arc<PathSet>> {
        self.known.get(&id)?.shown.as_ref()
    }

    pub fn count(&self) -> u64 {
        self.known.len() as u64
    }

    /// Returns the set that the flow was in.
    #[inline]
    pub fn assign(&mut self, flow: FlowKey, set: Option<SetId>) -> Option<SetId> {
        let former = match set {
            Some(id) => self.of_flow.insert(flow, id),
            None => self.id_of(&flow).and_then(|_| self.of_flow.remove(&flow)),
        };
        if let Some(known) = former.and_then(|id| self.known.get_mut(&id)) {
            known.flow_count -= 1;
            known.flows.retain(|other| *other != flow);
        }
        if let Some(known) = set.map(|id| self.known.entry(id).or_default()) {
            known.flow_count += 1;
            known.flows.extend((known.flows.len() < MAX_EPISODE_FLOWS).then_some(flow));
        }
        former
    }

    pub(super) fn take_part(
        &mut self,
        now: Timestamp,
        record: &Record<'_>,
        payload: &[u8],
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> Result<Outcome, Refused> {
        let SetPart { mut set, first, count } = parse_set_part(payload).ok_or(Refused::NotARecord)?;
        match self.partial.remove(&record.origin) {
            _ if first == 0 => {}
            Some(earlier) if (earlier.id, earlier.members.len()) == (set.id, first) => {
                set.members.splice(..0, earlier.members);
            }
            // A part was lost. The set comes again within a refresh period.
            _ => return Ok(Outcome::Superseded),
        }
        if set.members.len() == count {
            return self.take_set(now, (record.origin, record.time, set), record.refresh, rules, emitter);
        }
        if self.partial.len() >= MAX_ALL_MEMBERS / MAX_MEMBERS {
            self.partial.clear();
        }
        self.partial.insert(record.origin, set);
        Ok(Outcome::Applied)
    }

    pub(super) fn take_link(
        &mut self,
        time: Timestamp,
        payload: &[u8],
        emitter: &mut Emitter,
    ) -> Result<Outcome, Refused> {
        let (link, is_dead) = parse_dead_link(payload).ok_or(Refused::NotARecord)?;
        Ok(self.take_verdict(time, link, is_dead, emitter))
    }

    /// From the sets that the collector learns itself, which are bounded there.
    pub(super) fn take_own(&mut self, now: Timestamp, news: SetNews, rules: &Rules, emitter: &mut Emitter) {
        match news {
            SetNews::Set { time, set, refresh } => {
                _ = self.take_set(now, (OWN, time, set), refresh, rules, emitter)
            }
            SetNews::Link { time, link, is_dead } => _ = self.take_verdict(time, link, is_dead, emitter),
        }
    }

    fn take_set(
        &mut self,
        now: Timestamp,
        (origin, time, set): (Origin, Timestamp, PathSet),
        refresh: bool,
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> Result<Outcome, Refused> {
        let (id, known) = (set.id, self.known.get(&set.id));
        let is_first = known.is_none_or(|known| known.accounts.iter().all(|account| account.0 != origin));
        if is_first && self.members + set.members.len() > MAX_ALL_MEMBERS {
            return Err(Refused::SetTableFull);
        }
        // A reporter that has started anew does not know that it should tell of a repair.
        let repaired =
            (self.verdicts.values().filter(|verdict| is_first && time.since(verdict.time) >= STALE))
                .filter_map(|verdict| verdict.dead.clone().filter(|dead| crosses(&set, dead.edge)));
        let repaired: Vec<_> = repaired.collect();

        let known = self.known.entry(id).or_default();
        self.members -= known.members();
        known
            .accounts
            .retain(|(other, said, _)| *other != origin && time.since(*said) < rules.refresh.times(2));
        known.accounts.push((origin, time, Arc::new(set)));
        let sum = Arc::new(sum_of(id, known.accounts.iter().map(|account| account.2.clone())));
        if let [only] = &mut known.accounts[..] {
            only.2 = sum.clone();
        }
        self.members += known.members();
        // Of several reporters, only the first to refresh it in each period does.
        let is_due =
            known.accounts.len() == 1 || time.distance_to(known.exported) >= Span(rules.refresh.0 / 2);
        let reason = match known.shown.replace(sum.clone()) {
            None => Some(Reason::New),
            Some(shown) if !shown.has_same_paths(&sum) => Some(Reason::Change),
            Some(_) => (refresh && is_due).then_some(Reason::Refresh),
        };
        known.heard = now;
        if let Some(reason) = reason {
            known.exported = time.max(known.exported);
            emitter.emit(known.exported, reason, Body::PathSet(sum));
        }
        repaired.into_iter().for_each(|link| _ = self.take_verdict(time, link, false, emitter));
        Ok(Outcome::Applied)
    }

    /// The first reporter to find a link dead, or in use again, speaks for all.
    fn take_verdict(
        &mut self,
        time: Timestamp,
        mut link: Box<DeadLink>,
        is_dead: bool,
        emitter: &mut Emitter,
    ) -> Outcome {
        match self.verdicts.get(&link.edge) {
            Some(known) if known.dead.is_some() == is_dead => return Outcome::Superseded,
            // It is the silence that has ended already.
            Some(Verdict { time: repaired, dead: None }) if link.last_seen + STALE < *repaired => {
                return Outcome::Superseded;
            }
            Some(Verdict { dead: Some(dead), .. }) => link.clone_from(dead),
            _ => {
                let has_it = |known: &&Known| known.shown.as_ref().is_some_and(|set| crosses(set, link.edge));
                let sharers: Vec<_> = self.known.values().filter(has_it).collect();
                link.flow_count = sharers.iter().map(|known| known.flow_count).sum();
                link.flows =
                    sharers.iter().flat_map(|known| &known.flows).take(MAX_EPISODE_FLOWS).copied().collect();
            }
        }
        if self.verdicts.len() >= MAX_PORT_KEYS {
            self.verdicts.pop_first();
        }
        self.verdicts.insert(link.edge, Verdict { time, dead: is_dead.then(|| link.clone()) });
        emitter.emit(time, if is_dead { Reason::Start } else { Reason::End }, Body::DeadLink(link));
        Outcome::Applied
    }

    pub(super) fn follow_clock(&mut self, step: ClockStep) {
        self.known.values_mut().for_each(|known| known.heard = step.carry(known.heard));
    }

    /// Ends the sets that have no flows left, and that no reporter has sent for `detect.expiry`.
    pub(super) fn expire(&mut self, now: Timestamp, rules: &Rules, emitter: &mut Emitter) {
        if now.distance_to(self.swept) < SWEEP_EVERY {
            return;
        }
        self.swept = now;
        let is_over = |_: &SetId, known: &mut Known| {
            known.flow_count == 0 && now.distance_to(known.heard) >= rules.expiry
        };
        for (_, known) in self.known.extract_if(.., is_over) {
            self.members -= known.members();
            known.shown.into_iter().for_each(|set| emitter.emit(now, Reason::Expired, Body::PathSet(set)));
        }
    }
}

impl Known {
    fn members(&self) -> usize {
        self.accounts.iter().map(|account| account.2.members.len()).sum()
    }
}
