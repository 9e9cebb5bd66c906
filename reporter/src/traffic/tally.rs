//! Decides which packet a report stands for, and adds it up.

use hashbrown::HashMap;
use hopscope_model::{FlowKey, LinkKey, QueueKey, Span, Timestamp};
use hopscope_sketches::{FlowHash, PortRate, Sketch, TrafficConfig, Volume};
use hopscope_wire::int::{Format, Hop, Protocol, Report};
use hopscope_wire::vendor::{self, Sample, VendorFormat};

use super::sampled::SampledFlows;
use crate::capture::CapturedReport;
use crate::doubts::{WAIT, Waiting, is_doubtful};
use crate::samples::{EgressPorts, Repeats, is_clamped, len_of, rate_of};

const MAX_QUEUES: usize = 1 << 14;
const MAX_POSTCARD_FLOWS: usize = 1 << 18;
/// A flow's counting switch is replaced once it has been silent for this long.
const SWITCH_TIMEOUT: Span = Span::from_secs(1);

/// Every switch on a path sends a postcard of each packet, so one switch's are counted for the flow.
struct CountingSwitch {
    node_id: u32,
    heard: Timestamp,
}

pub struct Tally {
    pub sketch: Sketch,
    queues: HashMap<QueueKey, Volume>,
    /// Hops left uncounted because `queues` or `counting_switches` was full.
    pub hops_uncounted: u64,
    pub rates_out_of_range: u64,
    /// By the flow's hash.
    counting_switches: HashMap<u64, CountingSwitch>,
    swept: Timestamp,
    every_packet_reported: bool,
    sampled: (EgressPorts, SampledFlows),
    /// For [`Self::count_telemetry`], which no reporter precedes.
    repeats: Repeats,
    /// Likewise: the reports in doubt, and the hops of each flow's longest recent stack, which decides them.
    doubts: Waiting<Stack>,
    longest: HashMap<FlowKey, (usize, Timestamp)>,
    longest_swept: Timestamp,
}

struct Stack {
    flow: FlowKey,
    bytes: u32,
    hops: usize,
    queues: Vec<QueueKey>,
}

/// Those of the hops that are named.
pub fn queues_of(hops: &[Hop]) -> impl Iterator<Item = QueueKey> {
    hops.iter().filter_map(|hop| {
        Some(LinkKey::new(hop.node_id?, hop.egress_port).queue(hop.queue_id.unwrap_or(PortRate::NO_QUEUE)))
    })
}

#[inline(always)]
pub(super) fn add_packet(volume: &mut Volume, bytes: u32) {
    volume.packets += 1;
    volume.bytes += u64::from(bytes);
}

pub(super) fn add_volume(volume: &mut Volume, more: Volume) {
    volume.packets += more.packets;
    volume.bytes = volume.bytes.saturating_add(more.bytes);
}

impl Tally {
    pub fn new(config: &TrafficConfig, seed: u64) -> Self {
        Self {
            sketch: Sketch::new(seed),
            queues: HashMap::new(),
            hops_uncounted: 0,
            rates_out_of_range: 0,
            counting_switches: HashMap::new(),
            swept: Timestamp(0),
            every_packet_reported: config.every_packet_reported,
            sampled: Default::default(),
            repeats: Repeats::default(),
            doubts: Waiting::default(),
            longest: HashMap::new(),
            longest_swept: Timestamp(0),
        }
    }

    /// Counts the packets that a datagram reports, or a data packet that carries telemetry.
    pub fn count_telemetry(&mut self, captured: &CapturedReport<'_>, format: &Format) {
        if let Some(kind @ VendorFormat::Sflow) = captured.vendor() {
            vendor::parse_samples(kind, captured.sender, captured.payload, |sample| {
                let sample = sample.ok().filter(|it| !self.repeats.is_repeat(captured.time, it));
                if let Some((flow, volume)) = sample.and_then(|it| self.count_sample(captured.time, it)) {
                    self.sketch.add_volume(&flow, volume);
                }
            });
            return;
        }
        captured.parse(format, |report| {
            let Ok(report) = report else { return };
            if report.has_whole_path() && captured.link.is_none() {
                self.note_stack(captured.time, &report);
            }
            if self.count_report(captured, &report) {
                self.sketch.add(&report.flow, report.packet_len.into());
            }
        });
    }

    fn note_stack(&mut self, time: Timestamp, report: &Report<'_>) {
        self.settle_doubts(time);
        if time.distance_to(self.longest_swept) >= SWITCH_TIMEOUT {
            self.longest_swept = time;
            self.longest.retain(|_, (_, heard)| time.distance_to(*heard) < SWITCH_TIMEOUT);
        }
        let (hops, flow) = (report.hops(), report.flow);
        if self.longest.len() < MAX_POSTCARD_FLOWS || self.longest.contains_key(&flow) {
            let longest = self.longest.entry(flow).or_insert((0, time));
            if hops.len() >= longest.0 || !is_doubtful(report) || time.distance_to(longest.1) >= WAIT.times(2)
            {
                *longest = (hops.len(), time);
            }
        }
        if is_doubtful(report) {
            let (bytes, queues) = (report.packet_len.into(), Vec::from_iter(queues_of(&hops)));
            self.doubts.push(time, Stack { flow, bytes, hops: hops.len(), queues });
        }
    }

    /// Counts the reports that [`Self::count_telemetry`] kept back, if no longer one has followed them.
    /// Call it with [`Timestamp::NEVER`] after the last.
    pub fn settle_doubts(&mut self, now: Timestamp) {
        while let Some((Stack { flow, bytes, hops, queues }, has_waited)) = self.doubts.take_due(now) {
            match self.longest.get(&flow).map(|(longest, _)| *longest > hops) {
                Some(true) => {}
                Some(false) if has_waited => {
                    queues.into_iter().for_each(|queue| self.count_queue(queue, bytes));
                    self.sketch.add(&flow, bytes);
                    self.note_report();
                }
                _ => self.hops_uncounted += hops as u64,
            }
        }
    }

    /// Counts for its port the packets that a sample stands for, and returns those that it adds to its flow.
    pub(super) fn count_sample(&mut self, time: Timestamp, sample: &Sample<'_>) -> Option<(FlowKey, Volume)> {
        let (rate, node_id, (egress, flows)) = (rate_of(sample)?, sample.hop.node_id?, &mut self.sampled);
        let (link, len) = (LinkKey::new(node_id, sample.hop.egress_port), u64::from(len_of(sample)));
        self.rates_out_of_range += u64::from(is_clamped(sample, rate));
        if egress.counts(time, link, sample) {
            let queue = link.queue(sample.hop.queue_id.unwrap_or(PortRate::NO_QUEUE));
            if self.queues.len() < MAX_QUEUES || self.queues.contains_key(&queue) {
                let volume = Volume { packets: rate.into(), bytes: len * u64::from(rate) };
                add_volume(self.queues.entry(queue).or_default(), volume);
            } else {
                self.hops_uncounted += 1;
            }
        }
        let (packet, observer) = (sample.packet.as_ref()?, (node_id, sample.sflow.as_ref()?.at_egress));
        let packets = flows.count(time, observer, packet, rate);
        self.sketch.note_sampled(packets, rate);
        (packets > 0).then_some((packet.flow, Volume { packets, bytes: packets * len }))
    }

    /// Counts the hops, and returns whether this is the one report of its packet that counts for the flow.
    pub(super) fn count_report(&mut self, captured: &CapturedReport<'_>, report: &Report<'_>) -> bool {
        let counts = report.packet.is_some()
            && !is_doubtful(report)
            && self.count_hops(report, report.packet_len.into(), captured.time);
        if counts && captured.link.is_none() {
            self.note_report();
        }
        counts
    }

    #[inline]
    pub(super) fn note_report(&mut self) {
        if !self.every_packet_reported {
            self.sketch.note_report();
        }
    }

    #[inline(always)]
    pub(super) fn count_queue(&mut self, queue: QueueKey, bytes: u32) {
        match self.queues.get_mut(&queue) {
            Some(volume) => add_packet(volume, bytes),
            None => self.count_new_queue(queue, bytes),
        }
    }

    #[cold]
    fn count_new_queue(&mut self, queue: QueueKey, bytes: u32) {
        if self.queues.len() < MAX_QUEUES {
            add_packet(self.queues.entry(queue).or_default(), bytes);
        } else {
            self.hops_uncounted += 1;
        }
    }

    fn count_hops(&mut self, report: &Report<'_>, bytes: u32, time: Timestamp) -> bool {
        let is_stacked = report.inband.is_some_and(|inband| inband.protocol != Protocol::Int2Mx);
        let is_last_word = report.has_whole_path() || report.flags.dropped && is_stacked;
        if !is_last_word && !report.is_postcard() {
            // Queue reports and the like tell of packets that are reported again.
            return report.local_hop().is_none();
        }
        let hops = report.hops();
        // A dropped packet did not leave by the last port.
        let passed = hops.len().saturating_sub((report.flags.dropped && report.local_hop().is_some()).into());
        queues_of(&hops[..passed]).for_each(|queue| self.count_queue(queue, bytes));
        is_last_word
            || self.is_counting(&report.flow, hops.first().and_then(|hop| hop.node_id).unwrap_or(0), time)
    }

    pub(super) fn is_counting(&mut self, flow: &FlowKey, node_id: u32, time: Timestamp) -> bool {
        let is_silent = |since: Timestamp| time.distance_to(since) >= SWITCH_TIMEOUT;
        if is_silent(self.swept) {
            self.swept = time;
            self.counting_switches.retain(|_, switch| !is_silent(switch.heard));
        }
        let flow = FlowHash::of(flow).flow;
        if self.counting_switches.len() == MAX_POSTCARD_FLOWS && !self.counting_switches.contains_key(&flow) {
            self.hops_uncounted += 1;
            return false;
        }
        let switch = self.counting_switches.entry(flow).or_insert(CountingSwitch { node_id, heard: time });
        let is_counting = switch.node_id == node_id || is_silent(switch.heard);
        if is_counting {
            *switch = CountingSwitch { node_id, heard: time };
        }
        is_counting
    }

    /// What left by each queue since the last call, in the order of the queues.
    pub fn take_queues(&mut self) -> Vec<(QueueKey, Volume)> {
        let mut queues: Vec<_> = self.queues.drain().collect();
        queues.sort_by_key(|(queue, _)| *queue);
        queues
    }
}
