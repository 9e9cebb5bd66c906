//! The network at a past time, from the index.

use hopscope_explain::{History, Lookup, RecordKind};
use hopscope_index::{IndexError, Past};
use hopscope_model::{Body, FlowFilter, Reason, Span, Timestamp};

use super::recent_peak::WINDOW_SECONDS;
use super::{IDLE_TIMEOUT, Link, MAX_ENTRIES, Topology, admit};

impl Topology {
    /// It has the queues that were congested then or just before, and no depths or utilisations.
    pub fn at(past: &mut Past, time: Timestamp) -> Result<Self, IndexError> {
        let mut topology = Self::default();
        topology.is_partial = past.visit_paths(time, |mut event| {
            // Whatever it came from was never counted.
            if let Body::FlowPath { previous, sets, .. } = &mut event.body {
                (*previous, sets.previous) = (None, None);
            }
            event.reason = Reason::New;
            topology.observe(time, &[event]);
        })?;
        let filter =
            FlowFilter { since: Some(time - Span::from_secs(WINDOW_SECONDS)), ..FlowFilter::default() };
        let (kind, until) = (RecordKind::Episode, Some(time));
        let episodes =
            past.records(&Lookup { kind, filter, until, limit: MAX_ENTRIES, ..Lookup::default() })?;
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
        for (id, known) in earlier.sets.iter().filter(|_| has_live_flows) {
            if let Some(set) = self.set(*id) {
                set.flows = set.flows.max(known.flows);
                set.steps = if set.steps.is_empty() { known.steps.clone() } else { set.steps.clone() };
            }
        }
        self.is_partial = earlier.is_partial;
    }
}
