//! All that is known of one incident, as the builder holds it and a record stores it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use hopscope_model::{Body, Event, LinkKey, OngoingCongestion, Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::episodes::{Episode, MARGIN, Run};
use crate::flows::{Drops, Flows, Moves};
use crate::links::{LONGEST_VACANCY, Reroute};
use crate::{Facts, IncidentKind, Place, Rank, Record, RecordKind};

/// Drops, or path changes, that are further apart than this are separate bursts.
pub const BURST_GAP: Span = Span::from_secs(1);
/// A link or a finding that is named again within this time is still the same incident.
pub const SAME_INCIDENT: Span = Span::from_secs(60);
/// How long a link may drop packets before flows leave it.
pub const CONVERGENCE: Span = Span::from_secs(10);
const TRAFFIC_MANAGER: u16 = 71;

/// The ID of an incident, as 16 hexadecimal digits.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline, extend("pattern" = "^[0-9a-f]{16}$"))]
pub struct IncidentId(pub u64);

impl fmt::Display for IncidentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<IncidentId> for String {
    fn from(id: IncidentId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for IncidentId {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for IncidentId {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let refusal = |_| format!("`{text}` is not an incident's id, which is 16 hexadecimal digits");
        u64::from_str_radix(text.trim(), 16).map(Self).map_err(refusal)
    }
}

/// Records keep this for months, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Case {
    pub id: IncidentId,
    /// A burst of drops that became part of it, and may be known by its own ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<IncidentId>,
    /// Flapping is kept as a reroute.
    pub kind: IncidentKind,
    pub place: Place,
    pub far_end: Option<Place>,
    pub start: Timestamp,
    /// Its latest event.
    pub last: Timestamp,
    /// Known only when it is read from a record.
    #[serde(skip)]
    pub is_over: bool,
    /// Its place among those that a lookup found.
    #[serde(skip)]
    pub rank: Rank,
    pub drops: u64,
    pub drop_reason: Option<String>,
    /// Its first and last drop.
    pub dropping: Option<(Timestamp, Timestamp)>,
    /// Of drops: whether a full queue is the reason.
    pub overflow: Overflow,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reroute: Option<Reroute>,
    /// Of congestion: where its port leads, if that is known.
    pub next_node: Option<u32>,
    /// Of a finding.
    pub host: Option<IpAddr>,
    pub detail: String,
    /// Of a slow hop: its latency and the usual one, and whether it is still slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delays: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_ongoing: bool,
    #[serde(skip)]
    pub flows: Flows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    #[default]
    No,
    /// A code with no known meaning may be a vendor's for it.
    Maybe,
    Yes,
}

impl Case {
    pub fn new(id: u64, kind: IncidentKind, place: Place, time: Timestamp) -> Self {
        Self { id: IncidentId(id), kind, place, start: time, last: time, ..Self::default() }
    }

    /// A burst of one.
    pub fn of_drop(event: &Event) -> Option<Self> {
        let Body::Drop { flow, link, code, name, .. } = &event.body else { return None };
        let (time, place) = (event.time, event.body.queue().map_or((*link).into(), Place::from));
        let overflow = match *code {
            _ if name == "unknown" || name.starts_with("code_") => Overflow::Maybe,
            TRAFFIC_MANAGER => Overflow::Yes,
            _ if hopscope_model::drop_reasons::is_overflow(name) => Overflow::Yes,
            _ => Overflow::No,
        };
        let mut case = Self::new(event.id.digest, IncidentKind::Drops, place, time);
        case.flows.add_drops(*flow, Drops { count: 1, first: time, last: time, place });
        Some(Self {
            drops: 1,
            drop_reason: Some(name.clone()),
            dropping: Some((time, time)),
            overflow,
            ..case
        })
    }

    pub fn links(&self) -> impl Iterator<Item = LinkKey> + use<> {
        [Some(self.place), self.far_end].into_iter().flatten().map(Place::link)
    }

    pub fn open_episode(&self) -> Option<&Episode> {
        self.run.as_ref()?.open.as_ref()
    }

    pub fn shown_kind(&self) -> IncidentKind {
        if self.is_flapping() { IncidentKind::Flapping } else { self.kind }
    }

    /// With those of sets, which it may not list.
    pub fn flow_count(&self) -> usize {
        let spread = self.reroute.as_ref().map_or(0, |it| it.spread_flows);
        self.flows.iter().count().max(self.flows.moved().count().saturating_add(spread))
    }

    pub fn facts(&self) -> Facts {
        let (kind, severity) = (self.shown_kind(), self.severity());
        Facts { kind, severity, drops: self.drops, flows: self.flow_count() as u64 }
    }

    /// The queue is still congested, the link still dead, or the switch still slow.
    pub fn goes_on(&self) -> bool {
        self.is_ongoing
            || self.open_episode().is_some()
            || self.reroute.as_ref().is_some_and(|it| it.is_dead() && !it.is_given_up)
    }

    pub fn end(&self) -> Timestamp {
        if self.goes_on() { Timestamp::NEVER } else { self.last }
    }

    /// The latest that something can happen and still be part of it.
    pub fn deadline(&self) -> Timestamp {
        self.end().max(self.reroute.as_ref().and_then(|it| it.seen_in_use).unwrap_or_default())
            + match (&self.run, self.kind) {
                (Some(run), _) => run.pause(self.last.since(self.start)),
                (_, IncidentKind::Drops) => BURST_GAP,
                (_, IncidentKind::SlowHop) => Span(0),
                _ if self.is_vacant() => LONGEST_VACANCY,
                _ => SAME_INCIDENT,
            }
    }

    pub fn extend(&mut self, start: Timestamp, last: Timestamp) {
        (self.start, self.last) = (self.start.min(start), self.last.max(last));
    }

    /// Whether a burst of drops is part of it.
    pub fn explains(&self, burst: &Self) -> bool {
        let touches = |before, after| burst.last >= self.start - before && burst.start <= self.end() + after;
        let is_here = self.links().any(|link| link == burst.place.link());
        match self.kind {
            IncidentKind::Congestion => {
                // Mirror-on-Drop names the port, and not its queue.
                let is_its_queue = burst.place == self.place || burst.place == self.place.link().into();
                (burst.overflow != Overflow::No && is_its_queue && touches(MARGIN, MARGIN))
                    && (burst.start >= self.start - BURST_GAP && burst.last <= self.end() + BURST_GAP)
            }
            IncidentKind::Reroute => {
                is_here && touches(BURST_GAP, BURST_GAP) && burst.start >= self.start - CONVERGENCE
            }
            // A full queue is a cause of its own, which another collector may know as congestion.
            IncidentKind::Drops => {
                let full_queue = |it: &Self| (it.overflow == Overflow::Yes).then_some(it.place);
                is_here && touches(BURST_GAP, BURST_GAP) && full_queue(self) == full_queue(burst)
            }
            _ => false,
        }
    }

    /// Takes the flows and the drops of another part of the same incident.
    pub fn absorb(&mut self, other: &Self) {
        if self.kind == IncidentKind::Drops && (self.place, self.overflow) != (other.place, other.overflow) {
            self.overflow = Overflow::No;
        }
        if let Some((first, last)) = other.dropping {
            let (own_first, own_last) = self.dropping.unwrap_or((Timestamp::NEVER, last));
            if first < own_first {
                self.drop_reason.clone_from(&other.drop_reason);
            }
            self.dropping = Some((first.min(own_first), last.max(own_last)));
        }
        // Congestion ends with its last episode.
        self.extend(other.start, if self.run.is_some() { self.last } else { other.last });
        self.drops = self.drops.saturating_add(other.drops);
        self.flows.absorb(&other.flows);
        self.join_link(other);
    }

    pub fn add_members(&mut self, episode: &Episode) {
        episode.members().for_each(|flow| self.flows.add_moves(*flow, Moves::default()));
    }

    /// Takes what the collector knows of its open episode now.
    pub fn update(&mut self, ongoing: &[OngoingCongestion]) {
        if let Some(episode) = self.run.as_mut().and_then(|run| run.open.as_mut()) {
            episode.update(ongoing);
            episode.members().for_each(|flow| self.flows.add_moves(*flow, Moves::default()));
        }
    }

    pub fn peak(&self) -> Option<u32> {
        self.run.as_ref().map(|run| run.open.iter().map(|it| it.peak).fold(run.peak, Ord::max))
    }

    pub fn record(&self, is_over: bool) -> Record {
        Record {
            kind: RecordKind::Incident,
            id: self.id.0,
            alias: self.alias.unwrap_or(self.id).0,
            start: self.start,
            end: self.end(),
            place: self.place,
            far_node: self.far_end.map(|end| end.node_id),
            peak: self.peak(),
            has_drops: self.drops > 0,
            facts: self.facts(),
            data: serde_json::to_string(&(is_over, self)).unwrap_or_default(),
            flows: self.flows.pack(),
        }
    }

    pub fn read(record: &Record) -> Option<Self> {
        let (is_over, case) = serde_json::from_str(&record.data).ok()?;
        Some(Self { is_over, flows: Flows::unpack(&record.flows), ..case })
    }
}
