//! sFlow and Mirror-on-Drop, in which one switch tells of one packet or port.

use hopscope_detect::BYTES_PER_CELL;
use hopscope_model::{LinkKey, PathHop, Timestamp};
use hopscope_wire::int::Hop;
use hopscope_wire::record::Content;
use hopscope_wire::vendor::{self, Sample, VendorFormat};

use super::Reporter;
use crate::capture::CapturedReport;
use crate::filling::Passing;
use crate::samples::{is_clamped, rate_of};

impl Reporter {
    #[inline(never)]
    pub(super) fn receive_samples(&mut self, kind: VendorFormat, captured: CapturedReport<'_>) {
        let CapturedReport { time, sender, payload, .. } = captured;
        let (index, _) = self.senders.look_up(sender, &self.formats);
        let source = vendor::parse_samples(kind, sender, payload, |sample| {
            if sample.is_ok_and(|it| self.samples.repeats.is_repeat(time, it)) {
                self.counts.copies_skipped += 1;
                return;
            }
            let account = self.senders.get_mut(index);
            (account.received, account.last_seen) = (account.received + 1, time);
            match sample {
                Ok(sample) => {
                    account.note_node(sample.hop.node_id);
                    let appends = self.outbox.appends;
                    self.take_sample(time, sample);
                    self.counts.reports_decoded += 1;
                    self.counts.reports_without_path += 1;
                    self.formats_seen.vendors[kind as usize] += 1;
                    self.count_outcome(self.outbox.appends != appends);
                }
                Err(cause) => account.rejected.count(cause),
            }
        });
        if let Some(source) = source {
            self.senders.note_sequence(index, source, payload);
        }
    }

    #[inline]
    fn take_sample(&mut self, time: Timestamp, sample: &Sample<'_>) {
        let Hop { node_id: Some(node_id), egress_port, queue_id, .. } = sample.hop else { return };
        let link = LinkKey::new(node_id, egress_port);
        self.stand_ins.see(&sample.hop);
        if let Some(sflow) = &sample.sflow {
            self.samples.sources.observe(time, node_id, sflow);
            if let Some(counters) = sflow.counters.as_ref().filter(|_| egress_port.is_some()) {
                let tx_utilization =
                    self.samples.polls.observe(time, link, (sflow, counters), &mut self.outbox);
                self.observe_port(time, None, &Hop { tx_utilization, ..sample.hop });
            }
        }
        if let Some(rate) = rate_of(sample) {
            self.counts.rates_out_of_range += u64::from(is_clamped(sample, rate));
            self.take_flow_sample(time, link, sample, rate);
        } else if let Some(cause) = sample.cause {
            // Agents limit the rate of their notices, so one stands for no other drop.
            let queue = link.queue(queue_id.unwrap_or(u8::MAX));
            self.statistics.iter_mut().for_each(|it| it.count_sample(time, sample, 0, &mut self.outbox));
            match sample.packet {
                Some(packet) => {
                    self.outbox.append(time, false, Content::Drop { flow: packet.flow, queue, cause })
                }
                None => self.counts.drops_without_flow += 1,
            }
        }
    }

    #[inline]
    fn take_flow_sample(&mut self, time: Timestamp, link: LinkKey, sample: &Sample<'_>, rate: u32) {
        let (Hop { egress_port, hop_latency, .. }, packet) = (sample.hop, sample.packet.as_ref());
        // Without its port, a depth is that of any of the switch's queues.
        if sample.hop.queue_occupancy.is_some() && egress_port.is_some() {
            self.observe_port(
                time,
                packet.map(|it| Passing { flow: &it.flow, len: it.len, rate }),
                &sample.hop,
            );
        }
        if let Some(statistics) = &mut self.statistics {
            let packets = if self.samples.egress.counts(time, link, sample) { rate } else { 0 };
            statistics.count_sample(time, sample, packets, &mut self.outbox);
        }
        if let Some(meter) = &mut self.meter {
            meter.count_sample(time, sample, &mut self.outbox);
        }
        let hop = PathHop::new(link.node_id(), egress_port, hop_latency);
        if let Some(flow) = packet.map(|packet| packet.flow)
            && (self.samples.crossings.is_news(time, &flow, hop, &self.rules) || !self.flows.filter)
        {
            self.outbox.append_to_flow(time, Content::Crossing { flow, hop });
        }
    }

    /// sFlow counts a queue in bytes.
    fn observe_port(&mut self, time: Timestamp, packet: Option<Passing<'_>>, hop: &Hop) {
        self.ports.sent = None;
        self.ports.observe_hop(
            time,
            packet,
            hop,
            None,
            &self.rules.for_cell_size(BYTES_PER_CELL),
            &mut self.outbox,
        );
    }
}
