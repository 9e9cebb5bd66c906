//! What a latency was before the period of a question. A hop that is slow all through it shows no change within it.

use std::collections::HashMap;

use hopscope_model::{EventQuery, EventType, FlowFilter, NodeIds, Reason, Span, Timestamp};

use crate::case::Case;
use crate::search::Search;
use crate::symptoms::Wait;
use crate::why::MAX_WAITS;
use crate::{History, IncidentKind, Lookup, Order, Question};

/// A hop that has been slow for longer is known by its incident.
const LOOK_BACK: Span = Span::from_secs(3600);
/// In nanoseconds. Nothing is looked up for a latency as low as this, or that rose from it within the period.
const PLAINLY_USUAL: u64 = 20_000;
pub const MAX_SLOW_HOPS: usize = 256;

impl<H: History> Search<'_, H> {
    /// Whichever flows they list.
    pub fn slow_hops(
        &mut self,
        node: Option<NodeIds>,
        period: (Timestamp, Timestamp),
    ) -> Result<Vec<Case>, H::Error> {
        let filter =
            FlowFilter { node, since: Some(period.0).filter(|it| it.0 > 0), ..FlowFilter::default() };
        let (until, kinds) =
            (Some(period.1).filter(|it| *it != Timestamp::NEVER), vec![IncidentKind::SlowHop]);
        Ok(self.incidents(&Lookup { filter, until, kinds, limit: MAX_SLOW_HOPS, ..Lookup::default() })?.items)
    }

    /// A wait that had risen before the period gets the time of its rise.
    pub fn compare_with_usual(&mut self, waits: &mut [Wait], question: &Question) -> Result<(), H::Error> {
        let mut first_rises = HashMap::new();
        for wait in waits.iter().filter(|wait| wait.has_risen || wait.is_new) {
            let first = first_rises.entry(wait.key()).or_insert(wait.time);
            *first = wait.time.min(*first);
        }
        // A hop that was slow when the period began may have recovered within it.
        let is_in_doubt = |wait: &Wait| {
            let has_no_rise = first_rises.get(&wait.key()).is_none_or(|first| *first > wait.time);
            wait.lowest > PLAINLY_USUAL || (wait.delay > PLAINLY_USUAL && has_no_rise)
        };
        let mut waits = Vec::from_iter(waits.iter_mut().filter(|wait| is_in_doubt(wait)));
        if waits.is_empty() {
            return Ok(());
        }
        let mut earlier = HashMap::<_, Vec<_>>::new();
        if let Some(since) = question.filter.since {
            let query = EventQuery {
                filter: FlowFilter { since: Some(since - LOOK_BACK), ..question.filter.clone() },
                types: vec![EventType::HopLatency],
                reasons: vec![Reason::Change],
                until: Some(since),
                ..EventQuery::default()
            };
            for wait in Wait::among(&self.history.events(&query, Order::Highest, MAX_WAITS)?.items) {
                earlier.entry(wait.key()).or_default().push(wait);
            }
        }
        let slow_hops =
            self.slow_hops(question.filter.node, question.clip(Timestamp(0), Timestamp::NEVER))?;
        for wait in &mut waits {
            let rises = earlier.get(&wait.key()).into_iter().flatten();
            let rises = rises.filter(|it| it.has_risen && 2 * it.lowest < wait.delay);
            if let Some(rise) = rises.max_by_key(|it| it.time) {
                wait.lowest = wait.lowest.min(rise.lowest);
                if !std::mem::replace(&mut wait.has_risen, true) {
                    wait.time = rise.time;
                }
                continue;
            }
            let usual =
                slow_hops.iter().find(|case| wait.is_during(case)).and_then(|case| Some(case.delays?[1]));
            if let Some(usual) = usual.filter(|usual| 2 * usual < wait.delay) {
                (wait.lowest, wait.has_risen) = (wait.lowest.min(usual), true);
            }
        }
        Ok(())
    }
}
