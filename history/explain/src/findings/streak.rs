//! A run of seconds in which a port shows one symptom.

use std::net::IpAddr;

use hopscope_model::statistics::{Histogram, LANES};
use hopscope_model::{FlowKey, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Place;

/// Anything shorter is a burst, which congestion tells of.
const STEADY: Span = Span::from_secs(8);
/// Figures are judged afresh this often, so that the past neither hides a change nor stands in for it.
const RENEWAL: Span = Span::from_secs(20);
/// A streak ends after this many seconds without the symptom, or after this long without traffic.
const MISSES: u32 = 3;
const IDLE: Span = Span::from_secs(30);
/// Between two findings.
const MAX_FLOWS: usize = 1024;

/// What a port and its peers did.
#[derive(Default)]
pub struct Figures {
    pub packets: u64,
    pub latency: Histogram,
    /// The peers' median latency, as last seen.
    pub usual_latency: u32,
    pub bytes: u64,
    /// Of all the node's uplinks.
    pub node_bytes: u64,
    pub uplinks: usize,
    /// Its packets in each lane, and the mean of the other uplinks'.
    pub lanes: [(f64, f64); LANES],
}

impl Figures {
    fn add(&mut self, more: &Self) {
        self.packets = self.packets.saturating_add(more.packets);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.node_bytes = self.node_bytes.saturating_add(more.node_bytes);
        self.latency.merge(&more.latency);
        (self.usual_latency, self.uplinks) = (more.usual_latency, more.uplinks);
        for (sum, (own, others)) in self.lanes.iter_mut().zip(more.lanes) {
            *sum = (sum.0 + own, sum.1 + others);
        }
    }
}

pub enum Verdict {
    TooFewReports,
    Chance,
    /// With a clause for the summary.
    Real(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Streak {
    pub start: Timestamp,
    pub end: Timestamp,
    /// Set once it is a finding.
    pub detail: Option<String>,
    /// The port under which it is reported.
    pub blamed: Option<Place>,
    #[serde(skip)]
    pub flows: Vec<FlowKey>,
    /// Of all its flows, if they have only one.
    destination: Option<Option<IpAddr>>,
    #[serde(skip)]
    figures: Figures,
    renewed: Timestamp,
    hits: u32,
    misses: u32,
    misses_in_a_row: u32,
    is_refuted: bool,
}

impl Streak {
    pub fn new(start: Timestamp) -> Self {
        Self { start, end: start, renewed: start, ..Self::default() }
    }

    pub fn note(&mut self, until: Timestamp, figures: Option<Figures>, judge: impl Fn(&Figures) -> Verdict) {
        let Some(figures) = figures else {
            (self.misses, self.misses_in_a_row) = (self.misses.saturating_add(1), self.misses_in_a_row + 1);
            return;
        };
        (self.end, self.hits, self.misses_in_a_row) = (self.end.max(until), self.hits.saturating_add(1), 0);
        self.figures.add(&figures);
        // On a large network a batch covers many seconds, and one burst can tip two of them.
        if self.end.since(self.renewed) < STEADY || !self.is_lasting() {
            return;
        }
        let is_old = self.end.since(self.renewed) >= RENEWAL;
        match judge(&self.figures) {
            Verdict::TooFewReports => return,
            Verdict::Chance => self.is_refuted = is_old,
            Verdict::Real(detail) => self.detail = Some(detail),
        }
        if is_old {
            (self.figures, self.renewed) = (Figures::default(), self.end);
        }
    }

    pub fn is_lasting(&self) -> bool {
        self.hits >= 3
    }

    pub fn is_over(&self, now: Timestamp) -> bool {
        let is_patchy = self.detail.is_none() && self.misses > self.hits / 3;
        self.is_refuted || is_patchy || self.misses_in_a_row >= MISSES || now.distance_to(self.end) > IDLE
    }

    pub fn note_flow(&mut self, flow: &FlowKey) {
        let only = self.destination.get_or_insert(Some(flow.dst_ip()));
        only.take_if(|address| *address != flow.dst_ip());
        if self.flows.len() < MAX_FLOWS {
            self.flows.push(*flow);
        }
    }

    pub fn destination(&self) -> Option<IpAddr> {
        self.destination.flatten()
    }
}
