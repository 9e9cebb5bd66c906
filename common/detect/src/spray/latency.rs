//! A spread flow's latencies, compared with those of the same path.

use hashbrown::HashMap;
use hopscope_model::{PathHop, Reading};

use crate::{FlowSample, Rules};

/// At this many, a flow's own values are forgotten.
const MAX_OWN: usize = 1024;

/// A latency of a flow in a set that has crossed its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetLatency {
    /// The hop, without its latency, and its place on the path, or `None` for the sum.
    pub hop: Option<(u8, PathHop)>,
    pub reading: Reading,
}

/// What a flow's latencies are compared with, where that is not what its members hold for all their flows.
pub struct Expected {
    /// The last hop leads to the flow's own host.
    last: PathHop,
    /// By [`PathHop::step`], the values that were exported for it.
    own: HashMap<u64, u32>,
}

impl Expected {
    pub fn new(last: PathHop) -> Self {
        Self { last, own: HashMap::new() }
    }

    #[inline(always)]
    fn at(&self, hop: &PathHop, usual: &PathHop) -> Option<u32> {
        if hop.step() == self.last.step() {
            return self.last.latency();
        }
        if self.own.is_empty() {
            usual.latency()
        } else {
            self.own.get(&hop.step()).copied().or(usual.latency())
        }
    }

    /// For a hop whose latency has been exported.
    pub fn adopt(&mut self, hop: &PathHop) {
        if hop.step() == self.last.step() {
            self.last = *hop;
        } else if let Some(latency) = hop.latency() {
            if self.own.len() >= MAX_OWN {
                self.own.clear();
            }
            self.own.insert(hop.step(), latency);
        }
    }

    /// `true` only if [`Self::compare_closely`] would find nothing.
    #[inline(always)]
    fn is_quiet(&self, usual: &[PathHop], hops: &[PathHop], rules: &Rules) -> bool {
        let (mut before, mut now) = (0, 0);
        for (hop, usual) in hops.iter().zip(usual) {
            let expected = self.at(hop, usual).unwrap_or(u32::MAX);
            let is_new = expected == u32::MAX && hop.latency != u32::MAX;
            if is_new || rules.least_hop_latency.is_crossed(expected.into(), hop.latency.into()) {
                return false;
            }
            (before, now) = (before + u64::from(expected), now + u64::from(hop.latency));
        }
        usual.len() == hops.len() && !rules.least_flow_latency.is_crossed(before, now)
    }

    /// `usual` are the hops of the report's member.
    #[inline(always)]
    pub fn compare(
        &mut self,
        usual: &mut [PathHop],
        sample: FlowSample<'_>,
        rules: &Rules,
        emit: &mut impl FnMut(SetLatency),
    ) {
        if !self.is_quiet(usual, sample.hops, rules) {
            self.compare_closely(usual, sample, rules, emit);
        }
    }

    #[cold]
    #[inline(never)]
    fn compare_closely(
        &mut self,
        usual: &mut [PathHop],
        sample: FlowSample<'_>,
        rules: &Rules,
        emit: &mut impl FnMut(SetLatency),
    ) {
        let (mut is_news, mut before) = (false, Some(0));
        for (hop, usual) in sample.hops.iter().zip(&*usual) {
            let expected = self.at(hop, usual).map(u64::from);
            let is_crossed = |seen: u32| expected.is_none_or(|it| rules.is_hop_news(hop, it, seen.into()));
            is_news |= hop.latency().is_some_and(is_crossed);
            before = before.zip(expected).map(|(sum, expected)| sum + expected);
        }
        let sum = before
            .zip(sample.latency())
            .filter(|(before, sum)| rules.is_flow_news(sample.hops, *before, *sum));
        if let Some((previous, value)) = sum {
            emit(SetLatency { hop: None, reading: Reading { value, previous: Some(previous) } });
        }
        if is_news || sum.is_some() {
            self.follow(usual, sample.hops, sum.is_some(), rules, emit);
        }
    }

    #[cold]
    fn follow(
        &mut self,
        usual: &mut [PathHop],
        hops: &[PathHop],
        has_sum_changed: bool,
        rules: &Rules,
        emit: &mut impl FnMut(SetLatency),
    ) {
        for (at, (hop, usual)) in hops.iter().zip(usual).enumerate() {
            let Some(seen) = hop.latency() else { continue };
            let previous = self.at(hop, usual).map(u64::from);
            let is_crossed = previous.is_some_and(|it| rules.is_hop_news(hop, it, seen.into()));
            if is_crossed {
                emit(SetLatency {
                    hop: Some((at as u8, PathHop::new(hop.node_id, hop.egress_port(), None))),
                    reading: Reading { value: seen.into(), previous },
                });
            }
            let is_last = at + 1 == hops.len();
            // A member that was first seen behind a queue must not be news to each of its flows afterwards.
            if !is_last && (previous.is_none() || is_crossed && seen < usual.latency) {
                usual.latency = seen;
            }
            if is_crossed || has_sum_changed || is_last && previous.is_none() {
                self.adopt(hop);
            }
        }
    }
}
