//! The network at a past time, from the index.

use hopscope_explain::{History, Lookup, RecordKind};
use hopscope_index::stats::StatsReader;
use hopscope_index::{IndexError, Past};
use hopscope_model::statistics::UNKNOWN_QUEUE;
use hopscope_model::{Body, FlowFilter, Reason, Span, Timestamp};

use super::recent_peak::WINDOW_SECONDS;
use super::{IDLE_TIMEOUT, Link, Topology, admit};
use crate::ApiError;

/// The newest of a period. The statistics have the peaks of the others.
const MAX_EPISODES: usize = 16_384;

impl Topology {
    /// It has the queues that were congested then or just before, and no depths or utilisations.
    pub fn at(past: &mut Past, time: Timestamp) -> Result<Self, IndexError> {
        Self::from_index(past, (time - Span::from_secs(WINDOW_SECONDS), time))
    }

    /// As a run that stopped then left it, with its idle links.
    pub fn left_at(past: &mut Past, statistics: &StatsReader, stop: Timestamp) -> Result<Self, ApiError> {
        Self::during(past, statistics, (stop - IDLE_TIMEOUT, stop))
    }

    /// It has the flows at the period's end, every link that was used in it, and each queue's peak and drops.
    pub fn during(
        past: &mut Past,
        statistics: &StatsReader,
        (since, time): (Timestamp, Timestamp),
    ) -> Result<Self, ApiError> {
        let mut topology = Self::from_index(past, (since, time))?;
        // The paths make a map without them.
        let peaks = statistics.peaks(since, time);
        topology.is_partial |= peaks.is_err();
        for (key, peak) in peaks.unwrap_or_default() {
            let steps = [peak.next_node.map(Some), peak.is_last.then_some(None)];
            for next in steps.into_iter().flatten() {
                if let Some(link) = admit(&mut topology.links, (key.link(), next), &mut topology.is_truncated)
                {
                    (link.touched, link.has_begun_a_path) = (time, link.has_begun_a_path || peak.is_first);
                }
            }
            // Events give 0 for a queue without an ID.
            let key = if key.queue_id() == UNKNOWN_QUEUE { key.link().queue(0) } else { key };
            if let Some(queue) = topology.queue(time, key) {
                peak.depth.inspect(|depth| queue.note_peak(time, (*depth).into()));
                queue.drops = Some(queue.drops.unwrap_or(0).saturating_add(peak.drops));
            }
        }
        Ok(topology)
    }

    fn from_index(past: &mut Past, (since, time): (Timestamp, Timestamp)) -> Result<Self, IndexError> {
        let mut topology = Self::default();
        topology.is_partial = past.visit_paths(time, |mut event| {
            // Whatever it came from was never counted.
            if let Body::FlowPath { previous, sets, .. } = &mut event.body {
                (*previous, sets.previous) = (None, None);
            }
            event.reason = Reason::New;
            topology.observe(time, &[event]);
        })?;
        let filter = FlowFilter { since: Some(since), ..FlowFilter::default() };
        let (kind, until) = (RecordKind::Episode, Some(time));
        let episodes =
            past.records(&Lookup { kind, filter, until, limit: MAX_EPISODES, ..Lookup::default() })?;
        for episode in episodes.items {
            let key = episode.place.link().queue(episode.place.queue_id.unwrap_or_default());
            if let Some(queue) = topology.queue(time, key) {
                queue.note_peak(time, episode.peak.unwrap_or_default().into());
                queue.congested_since =
                    queue.congested_since.or((episode.end >= time).then_some(episode.start));
            }
        }
        Ok(topology)
    }

    /// Whether a run that began at `started` may have yet to hear of the links that the run before it knew.
    pub fn is_young(started: Timestamp, now: Timestamp) -> bool {
        now.distance_to(started) < IDLE_TIMEOUT
    }

    /// Adds the links of the run before. They are idle, unless its flows still count as live.
    pub fn recall(&mut self, earlier: &Self, started: Timestamp, has_live_flows: bool) {
        for (step, Link { flows, has_begun_a_path, .. }) in &earlier.links {
            if let Some(link) = admit(&mut self.links, *step, &mut self.is_truncated) {
                link.flows = if has_live_flows { link.flows.max(*flows) } else { link.flows };
                link.has_begun_a_path |= has_begun_a_path;
                link.touched = link.touched.max(started);
            }
        }
        for (node_id, Link { flows, .. }) in &earlier.sampled {
            if let Some(node) = admit(&mut self.sampled, *node_id, &mut self.is_truncated) {
                node.flows = if has_live_flows { node.flows.max(*flows) } else { node.flows };
                node.touched = node.touched.max(started);
            }
        }
        for (id, known) in earlier.sets.iter().filter(|_| has_live_flows) {
            if let Some(set) = self.set(*id) {
                set.flows = set.flows.max(known.flows);
                set.steps = if set.steps.is_empty() { known.steps.clone() } else { set.steps.clone() };
            }
        }
        self.is_partial = earlier.is_partial;
    }
}
