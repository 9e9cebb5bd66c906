//! What a sender's sFlow holds, and what it lacks.

use std::collections::BTreeSet;

use hopscope_reporter::capture::CapturedReport;
use hopscope_wire::vendor::sflow::SampleKind;
use hopscope_wire::vendor::{self, Sample, VendorFormat};

const MAX_LISTED: usize = 16;

#[derive(Default)]
pub struct Samples {
    /// Of every kind.
    pub count: u64,
    pub flows: u64,
    pub polls: u64,
    has_delays: bool,
    has_depths: bool,
    pub rates: BTreeSet<u32>,
    pub node_ids: BTreeSet<u32>,
}

impl Samples {
    pub fn see(&mut self, captured: &CapturedReport<'_>) {
        if let Some(kind @ (VendorFormat::Sflow | VendorFormat::MirrorOnDrop)) = captured.vendor() {
            vendor::parse_samples(kind, captured.sender, captured.payload, |it| {
                it.map_or((), |it| self.count(it))
            });
        }
    }

    fn count(&mut self, Sample { hop, sflow, .. }: &Sample<'_>) {
        self.count += 1;
        self.node_ids.extend(hop.node_id.filter(|_| self.node_ids.len() < MAX_LISTED));
        let Some(sflow) = sflow else { return };
        self.flows += u64::from(sflow.sample == SampleKind::Flow);
        self.polls += u64::from(sflow.sample == SampleKind::Counters);
        self.has_delays |= hop.hop_latency.is_some();
        self.has_depths |= hop.queue_occupancy.is_some();
        self.rates.extend(sflow.sampling_rate.filter(|_| self.rates.len() < MAX_LISTED));
    }

    /// `None` if nothing is lacking, or the sender is no sFlow agent.
    pub fn lack(&self) -> Option<String> {
        let lacks = [
            (self.flows == 0, "no flow samples, so no flows or traffic"),
            (self.flows > 0 && !self.has_delays, "no transit delay, so no latencies"),
            (self.flows > 0 && !self.has_depths, "no queue depth, so no queues or congestion"),
            (self.polls == 0, "no counters yet, so no link utilisation"),
        ];
        let lacks = Vec::from_iter(lacks.into_iter().filter_map(|(holds, what)| holds.then_some(what)));
        (self.flows + self.polls > 0 && !lacks.is_empty())
            .then(|| format!("Its sFlow has {}.", lacks.join("; ")))
    }
}
