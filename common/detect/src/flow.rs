//! The three metrics of a flow: its path, its latency and the latency of each hop.

use crate::exported::Exported;
use crate::{LastExported, Rules, Threshold};
use hopscope_model::{MAX_HOPS, Path, PathHop, Reading, Reason};

/// Nodes remembered for one flow, those on its present path included.
const MAX_REMEMBERED_HOPS: usize = 2 * MAX_HOPS;

const IN_SET: u8 = 0x80;

/// What one report says of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowSample<'a> {
    pub hops: &'a [PathHop],
    /// Some switch on the way could not add its hop.
    pub has_holes: bool,
}

impl FlowSample<'_> {
    /// The sum of the hop latencies, known only when all of them are.
    #[inline]
    pub fn latency(&self) -> Option<u64> {
        let sum = self.hops.iter().try_fold(0, |sum, hop| Some(sum + u64::from(hop.latency()?)));
        sum.filter(|_| !self.has_holes)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum FlowChange {
    Path { previous: Option<Path> },
    Latency(Reading),
    HopLatency { hop: u8, node_id: u32, reading: Reading },
}

/// What was last exported for a flow.
#[derive(Clone, Debug, Default)]
pub struct FlowState {
    /// With [`IN_SET`] added for a flow in a set, so that the test for quiet needs no step for those.
    path_len: u8,
    /// The reports since the path changed.
    run: u16,
    /// Zero if its path has no override of latency. Otherwise the 255ths that the general thresholds must lose to be
    /// within all of the path's. The test for quiet then needs no look-up.
    narrowing: u8,
    /// One more than its place among the flows of a [`crate::Spray`], or zero.
    slot: u32,
    /// Its hops are the present path, then nodes of earlier paths, so that a flap back does not make them new again.
    exported: Exported,
}

#[inline(always)]
fn narrow(width: u64, narrowing: u8) -> u64 {
    if narrowing == 0 { width } else { width / 255 * u64::from(255 - narrowing) }
}

impl FlowState {
    /// With each hop's last exported latency.
    #[inline]
    pub fn path(&self) -> &[PathHop] {
        &self.exported.hops()[..usize::from(self.path_len & !IN_SET)]
    }

    pub fn latency(&self) -> Option<u64> {
        self.exported.latency().get()
    }

    /// For a flow in a set, of which only the last report that was exported is kept.
    pub fn in_set(hops: &[PathHop], slot: Option<usize>) -> Self {
        let slot = slot.map_or(0, |slot| slot as u32 + 1);
        let mut state = Self { path_len: hops.len() as u8 | IN_SET, slot, ..Self::default() };
        hops.iter().for_each(|hop| state.exported.push(*hop));
        state
    }

    #[inline]
    pub fn slot(&self) -> Option<usize> {
        (self.slot as usize).checked_sub(1)
    }

    pub(crate) fn run(&self) -> u32 {
        self.run.into()
    }

    /// For a report that is not given to [`Self::observe`] because it is quiet.
    #[inline(always)]
    pub fn count_report(&mut self) {
        self.run = self.run.saturating_add(1);
    }

    #[inline]
    pub(crate) fn is_on(&self, hops: &[PathHop]) -> bool {
        self.path().len() == hops.len() && self.path().iter().zip(hops).all(|(a, b)| a.step() == b.step())
    }

    /// `true` only if [`Self::observe`] would find nothing, unless asked to refresh.
    #[inline(always)]
    pub fn is_quiet(&self, sample: FlowSample<'_>, rules: &Rules) -> bool {
        if usize::from(self.path_len) != sample.hops.len() {
            return false;
        }
        let path = &self.exported.hops()[..sample.hops.len()];
        let Some(distance) = rules.hop_latency.distance().filter(|_| !sample.has_holes) else {
            return self.is_quiet_in_general(sample, rules);
        };
        let (mut total, distance) = (0, narrow(distance, self.narrowing));
        for (known, seen) in path.iter().zip(sample.hops) {
            let above_least = (u64::from(seen.latency) + distance).wrapping_sub(known.latency.into());
            if known.step() != seen.step() || above_least > 2 * distance {
                return self.is_quiet_in_general(sample, rules);
            }
            total += u64::from(seen.latency);
        }
        // An unknown latency is all ones, so below this none on either side was unknown.
        if total + distance >= u32::MAX.into() {
            return self.is_quiet_in_general(sample, rules);
        }
        let narrowed = rules.flow_latency.with_width(narrow(rules.flow_latency.width(), self.narrowing));
        !self.exported.latency().is_news(total, narrowed)
            || self.narrowing != 0 && self.is_quiet_in_general(sample, rules)
    }

    /// For as many hops as the path has.
    #[inline(never)]
    fn is_quiet_in_general(&self, sample: FlowSample<'_>, rules: &Rules) -> bool {
        // An unknown latency becomes a number far from every known one, so that it needs no test of its own.
        let widened = |hop: &PathHop| u64::from(hop.latency.wrapping_add(1)).wrapping_sub(1) & u64::MAX >> 8;
        let (mut is_crossed, mut total) = (false, 0);
        for (known, seen) in self.path().iter().zip(sample.hops) {
            is_crossed |= known.step() != seen.step();
            is_crossed |= self.hop_threshold(seen, rules).is_crossed(widened(known), widened(seen));
            total += widened(seen);
        }
        let has_total = total <= MAX_HOPS as u64 * u64::from(u32::MAX) && !sample.has_holes;
        !(is_crossed || has_total && self.exported.latency().is_news(total, self.flow_threshold(rules)))
    }

    #[inline]
    fn hop_threshold(&self, hop: &PathHop, rules: &Rules) -> Threshold {
        if self.narrowing == 0 { rules.hop_latency } else { rules.hop_latency_at(hop) }
    }

    #[inline]
    fn flow_threshold(&self, rules: &Rules) -> Threshold {
        if self.narrowing == 0 { rules.flow_latency } else { rules.flow_latency_on(self.path()) }
    }

    fn note_overrides(&mut self, rules: &Rules) {
        self.narrowing = 0;
        if !rules.has_latency_overrides() {
            return;
        }
        let (path, mut narrowing) = (self.path(), 0);
        let of_hops = path.iter().map(|hop| (rules.hop_latency, rules.hop_latency_at(hop)));
        for (general, own) in of_hops.chain([(rules.flow_latency, rules.flow_latency_on(path))]) {
            let kept = own.width().saturating_mul(255) / general.width().max(1);
            narrowing = narrowing.max(if general == own { 0 } else { 255 - kept.min(254) as u8 });
        }
        self.narrowing = narrowing;
    }

    /// Whether the hops are the known path with some left out: at the end, or with `has_holes` anywhere.
    pub fn is_longer_than(&self, FlowSample { hops, has_holes }: FlowSample<'_>) -> bool {
        let mut known = self.path().iter();
        let is_same = |known: &PathHop, seen: &PathHop| {
            let ports = known.egress_port().zip(seen.egress_port());
            known.node_id == seen.node_id && ports.is_none_or(|(known, seen)| known == seen)
        };
        let reach = if has_holes { MAX_HOPS } else { 1 };
        hops.len() < known.len()
            && hops.iter().all(|seen| known.by_ref().take(reach).any(|hop| is_same(hop, seen)))
    }

    /// Reports each metric that is new or changed, and with `refresh` the others too.
    pub fn observe(
        &mut self,
        sample: FlowSample<'_>,
        rules: &Rules,
        refresh: bool,
        mut emit: impl FnMut(Reason, FlowChange),
    ) {
        let path = self.path();
        if !self.is_on(sample.hops) {
            let previous = (!path.is_empty()).then(|| Path::from_slice(path));
            emit(
                if previous.is_some() { Reason::Change } else { Reason::New },
                FlowChange::Path { previous },
            );
            self.reroute(sample.hops);
        } else if refresh {
            emit(Reason::Refresh, FlowChange::Path { previous: None });
        }

        self.count_report();
        self.note_overrides(rules);

        let (threshold, is_overridden) = (self.flow_threshold(rules), self.narrowing != 0);
        let mut total = self.exported.latency();
        let latency = sample.latency().and_then(|ns| total.observe(ns, threshold, refresh));
        if let Some((reason, reading)) = latency {
            self.exported.set_latency(total);
            emit(reason, FlowChange::Latency(reading));
        }

        for (hop, (known, seen)) in (0..).zip(self.exported.hops_mut().iter_mut().zip(sample.hops)) {
            let mut exported = LastExported::from(known.latency());
            let threshold = if is_overridden { rules.hop_latency_at(seen) } else { rules.hop_latency };
            let latency = seen.latency().and_then(|ns| exported.observe(ns.into(), threshold, refresh));
            if let Some((reason, reading)) = latency {
                *known = *seen;
                emit(reason, FlowChange::HopLatency { hop, node_id: seen.node_id, reading });
            }
        }
    }

    /// Each node keeps its last exported latency. In a loop, each visit of a node keeps its own.
    fn reroute(&mut self, path: &[PathHop]) {
        let before = std::mem::take(&mut self.exported);
        self.exported.set_latency(before.latency());
        // A bit for each of the former hops that the new path has taken.
        let (former, mut taken) = (before.hops(), 0_u64);
        let left = |taken: u64| (0..former.len()).filter(move |at| taken & (1_u64 << *at) == 0);
        for seen in path {
            let known = left(taken).find(|at| former[*at].node_id == seen.node_id);
            taken |= known.map_or(0, |at| 1_u64 << at);
            self.exported.push(seen.with_latency(known.and_then(|at| former[at].latency())));
        }
        let room = MAX_REMEMBERED_HOPS.saturating_sub(path.len());
        let remembered = left(taken).map(|at| former[at]).filter(|hop| hop.latency().is_some());
        remembered.take(room).for_each(|hop| self.exported.push(hop));
        (self.path_len, self.run) = (path.len() as u8, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observe(state: &mut FlowState, hops: &[(u32, Option<u32>)], refresh: bool) -> Vec<String> {
        let hops: Vec<_> =
            hops.iter().map(|(node, latency)| PathHop::new(*node, Some(1), *latency)).collect();
        let sample = FlowSample { hops: &hops, has_holes: false };
        let was_quiet = state.is_quiet(sample, &Rules::default());
        let mut seen = Vec::new();
        state.observe(sample, &Rules::default(), refresh, |reason, change| {
            seen.push(match change {
                FlowChange::Path { .. } => format!("path {}", reason.name()),
                FlowChange::Latency(_) => format!("total {}", reason.name()),
                FlowChange::HopLatency { node_id, .. } => format!("{node_id} {}", reason.name()),
            })
        });
        assert!(was_quiet || !seen.is_empty());
        assert!(!was_quiet || seen.iter().all(|line| line.ends_with("refresh")));
        seen
    }

    #[test]
    fn a_node_that_returns_to_the_path_is_not_new() {
        let state = &mut FlowState::default();
        assert_eq!(
            observe(state, &[(1, Some(5)), (2, Some(5))], false),
            ["path new", "total new", "1 new", "2 new"]
        );
        assert_eq!(observe(state, &[(1, Some(5)), (3, Some(5))], false), ["path change", "3 new"]);
        assert_eq!(observe(state, &[(1, Some(5)), (2, Some(5))], false), ["path change"]);
        assert_eq!(observe(state, &[(1, Some(5)), (3, Some(60_000))], false), ["path change", "3 change"]);
    }

    #[test]
    fn a_missing_latency_is_neither_zero_nor_refreshed() {
        let state = &mut FlowState::default();
        assert_eq!(observe(state, &[(1, Some(900_000)), (2, None)], false), ["path new", "1 new"]);
        assert_eq!(observe(state, &[(1, None), (2, None)], true), ["path refresh"]);
    }

    #[test]
    fn sets_take_no_room_in_a_flow_on_a_single_path() {
        assert_eq!(size_of::<FlowState>(), 8 + size_of::<Path>());
    }

    #[test]
    fn a_steady_loop_is_quiet() {
        let state = &mut FlowState::default();
        let looped = [(1, Some(5)), (2, Some(5)), (1, Some(900_000))];
        assert_eq!(observe(state, &looped, false).len(), 5);
        assert_eq!(observe(state, &looped, false).len(), 0);
    }

    #[test]
    fn a_wandering_flow_remembers_a_bounded_number_of_nodes() {
        let state = &mut FlowState::default();
        for node in 0..100 {
            observe(state, &[(node, Some(5))], false);
        }
        assert_eq!(state.exported.hops().len(), MAX_REMEMBERED_HOPS);
    }
}
