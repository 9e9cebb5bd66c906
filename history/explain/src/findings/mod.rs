//! Finds in the statistics what no single event shows: unequal uplinks, and a host, link or switch that is slow.
//!
//! Each second's statistics show some ports to be suspect. A port that stays so becomes a finding.

mod imbalance;
mod network;
mod slow_hop;
mod straggler;
mod streak;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use hopscope_model::statistics::Batch;
use hopscope_model::{Body, Event, LinkKey, QueueKey, Span, Timestamp};

use crate::{Finding, IncidentKind, Place};
use network::Network;
use serde::{Deserialize, Serialize};
use slow_hop::SlowHops;
use streak::{Figures, Streak};

const SECOND: Span = Span::from_secs(1);
/// How long the parts of one second may take to come from all reporters.
const PATIENCE: Span = Span::from_secs(2);
/// In seconds of statistics.
const MAX_WAITING: usize = 256;
const MAX_STREAKS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Symptom {
    /// An uplink has more than its part of all kinds of flows.
    Skew,
    /// A few large flows wait for each other on one uplink, while the others have room.
    Collision,
    Slowness,
}

/// What one second shows of one queue, or of a port under its queue 0. `None` if the symptom is absent.
type Sign = (Symptom, QueueKey, Option<Figures>);

type Streaks = BTreeMap<(QueueKey, Symptom), Streak>;

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// By the second in which they were sent.
    #[serde(skip)]
    gathering: BTreeMap<Timestamp, Batch>,
    judged_until: Timestamp,
    #[serde(skip)]
    network: Network,
    #[serde(with = "saved")]
    streaks: Streaks,
    slow_hops: SlowHops,
    /// The signs for whose streak there was no room.
    #[serde(skip)]
    unjudged: u64,
}

/// For `#[serde(with)]`: the streaks that are more than a passing sign.
mod saved {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Place, Streak, Streaks, Symptom};

    pub fn serialize<S: Serializer>(streaks: &Streaks, serializer: S) -> Result<S::Ok, S::Error> {
        let lasting = streaks.iter().filter(|(_, streak)| streak.is_lasting());
        serializer
            .collect_seq(lasting.map(|((queue, symptom), streak)| (Place::from(*queue), symptom, streak)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Streaks, D::Error> {
        let rows = Vec::<(Place, Symptom, Streak)>::deserialize(deserializer)?.into_iter();
        Ok(rows.map(|(at, symptom, it)| ((at.link().queue(at.queue_id.unwrap_or(0)), symptom), it)).collect())
    }
}

impl Findings {
    /// A batch waits until time has passed it, so it makes no difference how far ahead of the events it comes.
    pub fn observe(&mut self, batch: &Batch) {
        if !batch.queues.is_empty() {
            let second = Timestamp(batch.until.0 - batch.until.0 % SECOND.0);
            self.gathering.entry(second).or_insert_with(|| Batch::new(second)).merge(batch);
        }
    }

    #[inline]
    fn has_batch_to_judge(&self, now: Timestamp) -> bool {
        self.gathering.len() > MAX_WAITING
            || self.gathering.first_key_value().is_some_and(|(second, _)| *second + SECOND + PATIENCE <= now)
    }

    /// Whether [`Self::pass_time`] has anything to do. Every event asks.
    #[inline]
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.has_batch_to_judge(now) || self.slow_hops.is_due(now)
    }

    /// Returns the findings that are new or have grown.
    pub fn pass_time(&mut self, now: Timestamp) -> Vec<Finding> {
        let mut found = Vec::new();
        while self.has_batch_to_judge(now) {
            found.extend(self.gathering.pop_first().into_iter().flat_map(|(_, batch)| self.judge(&batch)));
        }
        found.extend(self.slow_hops.pass_time(now));
        found
    }

    /// Statistics name no flows, so the paths that cross a suspect port are noted.
    pub fn observe_event(&mut self, event: &Event) {
        self.slow_hops.observe(event);
        let Body::FlowPath { flow, path, .. } = &event.body else { return };
        for hop in path {
            let link = LinkKey::new(hop.node_id, hop.egress_port());
            let here = (link.queue(0), Symptom::Skew)..=(link.queue(u8::MAX), Symptom::Slowness);
            self.streaks.range_mut(here).for_each(|(_, streak)| streak.note_flow(flow));
        }
    }

    /// How often a place was passed over since the last call, because a table was full.
    pub fn take_unjudged(&mut self) -> u64 {
        let counts = [&mut self.unjudged, &mut self.slow_hops.unjudged, &mut self.network.unjudged];
        counts.into_iter().map(std::mem::take).sum()
    }

    fn judge(&mut self, batch: &Batch) -> Vec<Finding> {
        let end = batch.until;
        let start = std::mem::replace(&mut self.judged_until, end).max(batch.start).min(end);
        self.network.learn(batch);
        let mut found = self.slow_hops.judge(batch, start, &self.network);
        let mut signs = straggler::signs(batch, &self.network);
        signs.retain(|(_, queue, _)| !self.slow_hops.is_slow(queue.link().node_id()));
        signs.splice(..0, imbalance::signs(batch, &self.network));
        let mut grown = Vec::new();
        for (symptom, queue, figures) in signs {
            let key = (queue, symptom);
            if figures.is_some() && self.streaks.len() < MAX_STREAKS {
                self.streaks.entry(key).or_insert_with(|| Streak::new(start));
            }
            let Some(streak) = self.streaks.get_mut(&key) else {
                self.unjudged += u64::from(figures.is_some());
                continue;
            };
            grown.extend(figures.is_some().then_some(key));
            streak.note(end, figures, |figures| match symptom {
                Symptom::Slowness => straggler::describe(figures),
                _ => imbalance::describe(symptom, figures),
            });
        }
        self.streaks.retain(|_, streak| !streak.is_over(end));
        found.extend(grown.into_iter().filter_map(|key| self.finding(key)));
        found
    }

    fn finding(&mut self, key: (QueueKey, Symptom)) -> Option<Finding> {
        let (link, is_slow) = (key.0.link(), key.1 == Symptom::Slowness);
        let streak = self.streaks.get(&key).filter(|streak| streak.detail.is_some())?;
        // An uplink with too much traffic is slow for that reason.
        let is_overloaded = self.streaks.contains_key(&(link.queue(0), Symptom::Collision));
        if is_slow && streak.blamed.is_none() && is_overloaded {
            return None;
        }
        // A slow cable shows in each of its queues and at both ends, and a skewed node at all its heavy uplinks.
        let is_same_cause = |other: LinkKey, symptom| match is_slow {
            true => {
                symptom == Symptom::Slowness && (other == link || self.network.face_each_other(link, other))
            }
            false => symptom != Symptom::Slowness && other.node_id() == link.node_id(),
        };
        let known = || {
            let mut others =
                self.streaks.iter().filter(|((queue, symptom), _)| is_same_cause(queue.link(), *symptom));
            others.find_map(|(_, other)| other.blamed)
        };
        let blamed = streak.blamed.or_else(known).unwrap_or(link.into());
        let far_end = self.network.far_end(blamed.link()).filter(|_| is_slow);
        let streak = self.streaks.get_mut(&key)?;
        streak.blamed = Some(blamed);
        Some(Finding {
            kind: if is_slow { IncidentKind::Straggler } else { IncidentKind::Imbalance },
            place: blamed,
            far_end: far_end.map(Place::from),
            host: streak.destination().filter(|_| is_slow && far_end.is_none()),
            start: streak.start,
            end: streak.end,
            flows: std::mem::take(&mut streak.flows),
            detail: streak.detail.clone()?,
            ..Finding::default()
        })
    }
}
