//! Cuts the tally into epochs, and sends it at a pace that a socket's buffer can take.

use hashbrown::HashMap;
use hopscope_model::{FlowKey, QueueKey, Span, Timestamp};
use hopscope_sketches::{LAYOUT, Sketch, TrafficConfig, Volume, column_merges};
use hopscope_wire::dta::{Aggregation, COLUMN_LEN, KeyIncrement, SketchShape};
use hopscope_wire::int::Report;
use hopscope_wire::memory::{CounterStore, queue_counter_key};
use hopscope_wire::record::{MAX_KEY_LEN, encode_flow_key};
use hopscope_wire::vendor::Sample;

use super::tally::{Tally, add_packet, add_volume};
use crate::capture::CapturedReport;
use crate::outbox::Outbox;

/// Between reports of a sketch, and likewise of flows' totals.
const PACE: Span = Span::from_micros(16);
/// Also how often it joins its epoch again, for a translator that has restarted.
const SEND_FLOWS_EVERY: Span = Span::from_secs(1);
/// Past it, a new flow's packets are sent and sketched one by one.
const MAX_FLOWS: usize = 1 << 16;

/// An epoch that has ended, and what is left to send of it.
struct EndedEpoch {
    start: Timestamp,
    queues: Vec<(QueueKey, Volume)>,
    image: Vec<u8>,
    next_column: usize,
    columns_sent: u32,
}

/// Flows' packets since they were last sent. The sketch also gets them as sums, which costs far less than each
/// packet would.
struct Flows {
    is_wanted: bool,
    gathering: HashMap<FlowKey, Volume>,
    leaving: Vec<(FlowKey, Volume)>,
}

pub struct Meter {
    pub tally: Tally,
    shape: SketchShape,
    exact_rate: u64,
    start: Option<Timestamp>,
    ended: Option<EndedEpoch>,
    flows: Flows,
    flows_taken: Timestamp,
    paced_until: Timestamp,
    is_finished: bool,
}

fn increment(outbox: &mut Outbox, store: CounterStore, key: &[u8], volume: Volume) {
    let (copies, amounts) = (store.usual_copies(), [volume.packets, volume.bytes]);
    outbox.aggregate(Aggregation::KeyIncrement(KeyIncrement { store, copies, key, amounts }));
}

fn increment_flow(outbox: &mut Outbox, flow: &FlowKey, volume: Volume) {
    increment(outbox, CounterStore::Flows, encode_flow_key(flow, &mut [0; MAX_KEY_LEN]), volume);
    // Counters cannot be listed, so the sum of a 5-tuple's queue pairs needs one of its own.
    if flow.qp().is_some() {
        increment_flow(outbox, &flow.with_qp(0), volume);
    }
}

impl Flows {
    #[inline(never)]
    fn add_new(&mut self, flow: &FlowKey, bytes: u32, sketch: &mut Sketch, outbox: &mut Outbox) {
        let volume = Volume { packets: 1, bytes: bytes.into() };
        if self.gathering.len() < MAX_FLOWS {
            self.gathering.insert(*flow, volume);
        } else {
            sketch.add(flow, bytes);
            increment_flow(outbox, flow, volume);
        }
    }

    fn take_gathered(&mut self, sketch: &mut Sketch, outbox: &mut Outbox) {
        // Short epochs can bring flows faster than the pace takes them.
        self.send(self.leaving.len().saturating_sub(MAX_FLOWS), outbox);
        let earlier = self.leaving.len();
        self.leaving.extend(self.gathering.drain());
        let gathered = &mut self.leaving[earlier..];
        // The table's order differs from run to run, and a replay's packets must not.
        gathered.sort_by_cached_key(|(flow, _)| hopscope_sketches::FlowHash::of(flow).flow);
        gathered.iter().for_each(|(flow, volume)| sketch.add_volume(flow, *volume));
    }

    fn send(&mut self, most: usize, outbox: &mut Outbox) {
        let kept = self.leaving.len().saturating_sub(most);
        self.leaving.drain(kept..).for_each(|(flow, volume)| increment_flow(outbox, &flow, volume));
    }
}

impl EndedEpoch {
    /// Returns whether that was the end of it.
    fn send(&mut self, most: usize, outbox: &mut Outbox) -> bool {
        let (start, kept) = (self.start, self.queues.len().saturating_sub(most));
        let most = most - (self.queues.len() - kept);
        for (queue, volume) in self.queues.drain(kept..) {
            increment(outbox, CounterStore::Ports, &queue_counter_key(queue), volume);
        }
        let columns = self.image.as_chunks().0.iter().zip(column_merges()).enumerate().skip(self.next_column);
        let mut filled = columns.filter(|(_, (cells, _))| **cells != [0; COLUMN_LEN]);
        for (number, (cells, &merge)) in filled.by_ref().take(most) {
            outbox.aggregate(Aggregation::Column { start, number: number as u32, merge, cells });
            (self.next_column, self.columns_sent) = (number + 1, self.columns_sent + 1);
        }
        let has_ended = kept == 0 && filled.next().is_none();
        if has_ended {
            outbox.aggregate(Aggregation::End { start, columns_sent: self.columns_sent });
        }
        has_ended
    }
}

impl Meter {
    pub fn new(config: &TrafficConfig, seed: u64) -> Self {
        Self {
            tally: Tally::new(config, seed),
            shape: SketchShape {
                layout: LAYOUT,
                columns: column_merges().len() as u32,
                length: config.epoch,
            },
            exact_rate: config.exact_rate,
            start: None,
            ended: None,
            flows: Flows { is_wanted: config.count_flows, gathering: HashMap::new(), leaving: Vec::new() },
            flows_taken: Timestamp(0),
            paced_until: Timestamp(0),
            is_finished: false,
        }
    }

    #[inline]
    pub fn count_packet(&mut self, flow: &FlowKey, bytes: u32, outbox: &mut Outbox) {
        if !self.flows.is_wanted {
            return self.tally.sketch.add(flow, bytes);
        }
        self.tally.sketch.note_length(bytes);
        if let Some(volume) = self.flows.gathering.get_mut(flow) {
            add_packet(volume, bytes);
        } else {
            self.flows.add_new(flow, bytes, &mut self.tally.sketch, outbox);
        }
    }

    pub fn count_sample(&mut self, time: Timestamp, sample: &Sample<'_>, outbox: &mut Outbox) {
        let Some((flow, volume)) = self.tally.count_sample(time, sample) else { return };
        let Flows { is_wanted, gathering, .. } = &mut self.flows;
        if *is_wanted && (gathering.len() < MAX_FLOWS || gathering.contains_key(&flow)) {
            return add_volume(gathering.entry(flow).or_default(), volume);
        }
        self.tally.sketch.add_volume(&flow, volume);
        if *is_wanted {
            increment_flow(outbox, &flow, volume);
        }
    }

    pub fn count_report(&mut self, captured: &CapturedReport<'_>, report: &Report<'_>, outbox: &mut Outbox) {
        if self.tally.count_report(captured, report) {
            self.count_packet(&report.flow, report.packet_len.into(), outbox);
        }
    }

    /// Does what [`Self::count_report`] would for a report of a whole path, with the queues of its named hops.
    #[inline(never)]
    pub fn count_stack(
        &mut self,
        flow: &FlowKey,
        bytes: u32,
        queues: impl Iterator<Item = QueueKey>,
        outbox: &mut Outbox,
    ) {
        self.count_packet(flow, bytes, outbox);
        queues.for_each(|queue| self.tally.count_queue(queue, bytes));
        self.tally.note_report();
    }

    /// The same for a postcard.
    #[inline(never)]
    pub fn count_postcard(
        &mut self,
        time: Timestamp,
        flow: &FlowKey,
        bytes: u32,
        queue: QueueKey,
        outbox: &mut Outbox,
    ) {
        self.tally.count_queue(queue, bytes);
        if self.tally.is_counting(flow, queue.link().node_id(), time) {
            self.tally.note_report();
            self.count_packet(flow, bytes, outbox);
        }
    }

    pub fn tick(&mut self, now: Timestamp, outbox: &mut Outbox) {
        if self.is_finished {
            return;
        }
        self.tally.sketch.adapt(now, self.exact_rate);
        let length = self.shape.length;
        // Under a backlog the clock can run a little backwards, which must not open an epoch again.
        let is_new = self.start.is_none_or(|start| now >= start + length || start.since(now) >= length);
        if is_new {
            self.end_epoch(now, outbox);
            self.start = Some(Timestamp(now.0 - now.0 % length.0));
        }
        if is_new || now.distance_to(self.flows_taken) >= SEND_FLOWS_EVERY {
            self.flows_taken = now;
            self.join(now, outbox);
            if self.flows.leaving.is_empty() {
                self.flows.take_gathered(&mut self.tally.sketch, outbox);
            }
        }
        let allowance = (now.distance_to(self.paced_until).0 / PACE.0) as usize;
        if allowance > 0 {
            self.paced_until = now;
            self.send(allowance, outbox);
        }
    }

    /// Sends all that has been counted, as the reporter's part of an epoch that it will not see end.
    pub fn finish(&mut self, outbox: &mut Outbox) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.end_epoch(self.paced_until, outbox);
            self.flows.take_gathered(&mut self.tally.sketch, outbox);
            self.send(usize::MAX, outbox);
        }
    }

    fn join(&self, now: Timestamp, outbox: &mut Outbox) {
        if let Some(start) = self.start {
            let remaining = (start + self.shape.length).since(now);
            outbox.aggregate(Aggregation::Join { start, shape: self.shape, remaining });
        }
    }

    fn end_epoch(&mut self, now: Timestamp, outbox: &mut Outbox) {
        let Some(start) = self.start else { return };
        if let Some(mut unsent) = self.ended.take() {
            unsent.send(usize::MAX, outbox);
        }
        self.join(now, outbox);
        self.flows.take_gathered(&mut self.tally.sketch, outbox);
        let (queues, image) = (self.tally.take_queues(), self.tally.sketch.take_image());
        self.ended = Some(EndedEpoch { start, queues, image, next_column: 0, columns_sent: 0 });
    }

    fn send(&mut self, most: usize, outbox: &mut Outbox) {
        self.flows.send(most, outbox);
        self.ended.take_if(|ended| ended.send(most, outbox));
    }
}
