//! Episodes of congestion, and the run of them that is one incident.

use hopscope_detect::MAX_EPISODE_FLOWS;
use hopscope_model::{Blame, EventId, FlowKey, OngoingCongestion, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::flows::{Flows, Moves};
use crate::{IncidentId, Place, Record, RecordKind};

/// How long before its start a queue is taken to be building up, and after its end to be draining.
pub const MARGIN: Span = Span::from_millis(20);
/// An episode that starts within this time of the last one's end is the same incident.
const SHORT_PAUSE: Span = Span::from_secs(1);
/// A queue that keeps crossing the threshold may pause for as long as it has done so, up to this.
pub const LONG_PAUSE: Span = Span::from_secs(10);
const REPEATED: u64 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    pub incident: IncidentId,
    pub place: Place,
    pub start: Timestamp,
    /// So far, if it goes on. In nanoseconds.
    pub length: u64,
    pub has_ended: bool,
    pub peak: u32,
    #[serde(with = "crate::packed::keys")]
    pub flows: Vec<FlowKey>,
    pub blame: Blame,
    pub first_event: EventId,
    pub last_event: EventId,
}

impl Episode {
    pub fn end(&self) -> Timestamp {
        if self.has_ended { self.start + Span(self.length) } else { Timestamp::NEVER }
    }

    /// With its margins.
    pub fn period(&self) -> (Timestamp, Timestamp) {
        (self.start - MARGIN, self.end() + MARGIN)
    }

    /// More flows may have been in the queue than it lists.
    pub fn is_truncated(&self) -> bool {
        self.flows.len() >= MAX_EPISODE_FLOWS
    }

    pub fn members(&self) -> impl Iterator<Item = &FlowKey> {
        self.flows.iter().chain(self.blame.flows())
    }

    /// Takes what the collector knows of it now, if it goes on.
    pub fn update(&mut self, ongoing: &[OngoingCongestion]) {
        let is_this =
            |it: &&OngoingCongestion| it.time == self.start && Place::from(it.queue()) == self.place;
        if let Some(now) = ongoing.iter().filter(|_| !self.has_ended).find(is_this) {
            (self.peak, self.flows, self.blame) = (now.peak, now.flows.clone(), now.blame.clone());
            self.length = self.length.max(now.duration);
        }
    }

    pub fn record(&self) -> Record {
        let mut flows = Flows::default();
        self.members().for_each(|flow| flows.add_moves(*flow, Moves::default()));
        Record {
            kind: RecordKind::Episode,
            id: self.first_event.digest,
            alias: self.last_event.digest,
            start: self.start,
            end: self.end(),
            place: self.place,
            peak: Some(self.peak),
            data: serde_json::to_string(self).unwrap_or_default(),
            flows: flows.pack(),
            ..Record::default()
        }
    }
}

/// The episodes that followed each other on one queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// The other fields leave out the open episode.
    pub open: Option<Episode>,
    pub count: u64,
    /// In nanoseconds.
    pub total_time: u64,
    pub peak: u32,
    /// The last event of the deepest.
    pub event: EventId,
    pub blame: Blame,
}

impl Run {
    pub fn add(&mut self, episode: &Episode) {
        if self.count == 0 || episode.peak > self.peak {
            (self.peak, self.event) = (episode.peak, episode.last_event);
        }
        self.blame.merge(&episode.blame);
        self.count += 1;
        self.total_time = self.total_time.saturating_add(episode.length);
    }

    /// With the open episode counted, as far as it has got.
    pub fn so_far(&self) -> Self {
        let mut all = self.clone();
        self.open.iter().for_each(|episode| all.add(episode));
        all
    }

    /// The longest pause after which it goes on, having lasted for `length`.
    pub fn pause(&self, length: Span) -> Span {
        if self.count < REPEATED { SHORT_PAUSE } else { length.clamp(SHORT_PAUSE, LONG_PAUSE) }
    }
}
