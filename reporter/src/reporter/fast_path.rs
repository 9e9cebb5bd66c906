//! Does what [`Reporter::receive_any`] would, for the reports that the short cuts can read and without taking their
//! hops' words apart.

use std::iter::once;
use std::net::IpAddr;

use hopscope_detect::Sent;
use hopscope_model::{FlowKey, MAX_HOPS, PathHop, Timestamp};
use hopscope_wire::int::{HopWords, LocalReport, Source, UsualReport};

use super::Reporter;
use super::walk::{StackWords, Walk, with_cell_size};
use crate::Formats;
use crate::capture::CapturedReport;
use crate::filling::Passing;
use crate::ports::DEEPEST_IN_WORD;
use crate::quiet_ports::key_of;
use crate::senders::SenderFormat;
use crate::stand_ins::may_stand_in;
use crate::statistics::{Around, Pass, is_on_its_way};

#[inline(always)]
pub(super) fn datagram_of(time: Timestamp, sender: IpAddr, payload: &[u8]) -> CapturedReport<'_> {
    CapturedReport { frame: 0, time, sender, payload, link: None }
}

#[inline(always)]
fn order_of(
    format: &SenderFormat,
    sender: &IpAddr,
    datagram: &[u8],
) -> impl FnOnce(&Formats) -> Option<Sent> {
    move |formats| formats.get(format.index as usize).order_of_datagram(*sender, datagram)
}

impl Reporter {
    /// Takes one UDP payload. What it causes is in [`Self::output`].
    pub fn receive(&mut self, time: Timestamp, sender: IpAddr, datagram: &[u8]) {
        if let Some(report) = UsualReport::parse_commonest(datagram)
            && self.take_if_plain::<false>(time, &sender, datagram, report)
        {
            return;
        }
        self.receive_less_common(time, &sender, datagram)
    }

    /// A second copy, so that other versions, tags and IPv6 take no registers from the first.
    #[inline(never)]
    fn receive_less_common(&mut self, time: Timestamp, sender: &IpAddr, datagram: &[u8]) {
        if datagram.starts_with(&[0, 10]) && self.take_if_ifa(time, sender, datagram) {
            return;
        }
        if let Some(report) = UsualReport::parse(datagram)
            && self.take_if_plain::<false>(time, sender, datagram, report)
        {
            return;
        }
        self.receive_unusual(time, *sender, datagram)
    }

    /// RoCEv2 has a third copy.
    #[inline(never)]
    fn receive_unusual(&mut self, time: Timestamp, sender: IpAddr, datagram: &[u8]) {
        let is_taken = match UsualReport::parse_roce(datagram) {
            Some(report) => self.take_if_plain::<true>(time, &sender, datagram, report),
            None => self.take_if_local(time, &sender, datagram),
        };
        if !is_taken {
            if self.taps.is_active {
                self.tap(datagram_of(time, sender, datagram));
            }
            self.receive_any(datagram_of(time, sender, datagram))
        }
    }

    /// Returns `false`, having done nothing, if the sender's reports cannot take this short cut.
    #[inline(always)]
    fn take_if_plain<const IS_ROCE: bool>(
        &mut self,
        time: Timestamp,
        sender: &IpAddr,
        datagram: &[u8],
        report: UsualReport<'_>,
    ) -> bool {
        self.begin(time, report.flow);
        let (index, format) = self.senders.look_up(*sender, &self.formats);
        if !format.is_plain() {
            return false;
        }
        self.admit((time, sender, datagram), index, report.source);
        if IS_ROCE {
            self.roce.take_usual(
                time,
                &report,
                self.formats.get(format.index as usize),
                &self.rules,
                &mut self.outbox,
            );
        }
        let hops = report.hops;
        self.meter_stack(report.packet_len, &hops);
        let (sent, captured) = (order_of(&format, sender, datagram), || datagram_of(time, *sender, datagram));
        self.take_stack(&format, report.packet_len, &hops, false, sent, captured);
        true
    }

    /// The same for a report whose header has a hop.
    #[inline(never)]
    fn take_if_local(&mut self, time: Timestamp, sender: &IpAddr, datagram: &[u8]) -> bool {
        let mut known = Default::default();
        let Some(report) = LocalReport::parse(datagram, || {
            known = self.senders.look_up(*sender, &self.formats);
            known.1.has_plain_hops().then(|| self.formats.get(known.1.index as usize))
        }) else {
            return false;
        };
        let (index, format) = known;
        self.begin(time, report.flow);
        self.admit((time, sender, datagram), index, report.source);
        let (sent, captured) = (order_of(&format, sender, datagram), || datagram_of(time, *sender, datagram));
        match report.stack {
            Some(stack) => {
                let hops = (stack, report.hop);
                self.meter_stack(report.packet_len, &hops);
                self.take_stack(&format, report.packet_len, &hops, false, sent, captured)
            }
            None => self.take_postcard(&format, &report, sent, captured),
        }
        true
    }

    /// Puts a packet's flow and time in the next sighting, where the steps below find them.
    #[inline(always)]
    pub(super) fn begin(&mut self, time: Timestamp, flow: FlowKey) {
        let (pending, hash) = (self.pending.next(), self.flows.table.hash(&flow));
        (pending.flow, pending.hash, pending.time) = (flow, hash, time);
        self.flows.table.prefetch_bucket(hash);
    }

    #[inline(always)]
    pub(super) fn admit(
        &mut self,
        (time, sender, datagram): (Timestamp, &IpAddr, &[u8]),
        index: usize,
        source: Source,
    ) {
        if self.taps.is_active && self.taps.wants(&self.pending.next().flow) {
            std::hint::cold_path();
            self.tap(datagram_of(time, *sender, datagram));
        }
        let account = self.senders.get_mut(index);
        account.received += 1;
        account.last_seen = time;
        self.senders.note_sequence(index, source, datagram);
    }

    #[inline(always)]
    pub(super) fn meter_stack(&mut self, len: u16, hops: &impl StackWords) {
        if let Some(meter) = &mut self.meter {
            let queues = hops.words().filter_map(|hop| hop.queue_key());
            meter.count_stack(&self.pending.next().flow, len.into(), queues, &mut self.outbox);
        }
    }

    /// For a packet that has [begun](Self::begin), with one to [`MAX_HOPS`] hops that reach from the source and have no
    /// holes. With `may_lack_hops`, no earlier sighting may be pending. `sent` orders the report among its sender's.
    #[inline(always)]
    pub(super) fn take_stack<'a>(
        &mut self,
        format: &SenderFormat,
        len: u16,
        hops: &impl StackWords,
        may_lack_hops: bool,
        sent: impl FnOnce(&Formats) -> Option<Sent>,
        captured: impl FnOnce() -> CapturedReport<'a>,
    ) {
        self.counts.reports_decoded += 1;
        let (pending, quiet, passes) = (self.pending.next(), &self.ports.quiet, &mut self.passes);
        (pending.has_holes, pending.may_lack_hops, pending.is_forwarded) = (false, may_lack_hops, false);
        let walk = Walk {
            vectors: self.vectors,
            time: pending.time,
            format,
            quiet,
            path: &mut pending.hops,
            passes,
        };
        let Some(count) = hops.copy_if_quiet(walk) else {
            std::hint::cold_path();
            self.ports.sent = sent(&self.formats);
            self.take_stack_with_news(format, len, hops);
            if self.stand_ins.is_due {
                self.read_wide_numbers(captured());
            }
            return;
        };
        pending.hop_count = count as u8;
        if let Some(statistics) = &mut self.statistics
            && !(may_lack_hops && is_on_its_way(&pending.flow, pending.sample().hops, &self.flows))
        {
            statistics.count_path(
                pending.time,
                (&pending.flow, len),
                &mut passes[..count],
                quiet,
                &mut self.outbox,
            );
        }
        self.keep_pending();
    }

    #[inline(never)]
    fn take_stack_with_news(&mut self, format: &SenderFormat, len: u16, hops: &impl StackWords) {
        let (count, is_forwarded) = self.look_at_hops(format, len, hops.words());
        let pending = self.pending.next();
        (pending.hop_count, pending.is_forwarded) = (count as u8, is_forwarded);
        let path = pending.sample().hops;
        if let Some(statistics) = &mut self.statistics
            && !(pending.may_lack_hops && is_on_its_way(&pending.flow, path, &self.flows))
        {
            let around = Around { flows: &self.flows, hints: &self.ports.quiet, outbox: &mut self.outbox };
            statistics.count_hops(
                pending.time,
                (&pending.flow, len),
                (path, &mut self.passes),
                (true, true),
                around,
            );
        }
        if path.iter().any(|hop| hop.node_id == u32::MAX) {
            self.counts.reports_without_path += 1;
            return self.count_outcome(is_forwarded);
        }
        self.keep_pending();
    }

    /// Only for reports with news, which each port has at least once in a refresh period.
    #[cold]
    #[inline(never)]
    fn read_wide_numbers(&mut self, captured: CapturedReport<'_>) {
        let (stand_ins, format) = (&mut self.stand_ins, self.formats.of(captured.sender));
        stand_ins.is_due = false;
        captured.parse(format, |report| {
            if let Ok(report) = report {
                report.hops().iter().for_each(|hop| stand_ins.see(hop));
            }
        });
    }

    /// Writes down what a [`Walk`] would, of hops that may be news. Returns their number, and whether anything was sent.
    #[inline(never)]
    fn look_at_hops(
        &mut self,
        format: &SenderFormat,
        len: u16,
        hops: impl Iterator<Item = HopWords>,
    ) -> (usize, bool) {
        let rules = self.rules.for_cell_size(self.formats.get(format.index as usize).depth_per_cell(false));
        let (pending, mut count, mut is_forwarded) = (self.pending.next(), 0, false);
        for hop in hops.take(MAX_HOPS) {
            let ((hop, depth), key) = (with_cell_size(hop, format.cell_size), key_of(&hop));
            let latency = hop.latency.saturating_mul(format.nanoseconds_per_unit);
            self.counts.latencies_out_of_range += u64::from(latency == u32::MAX && hop.latency != u32::MAX);
            pending.hops[count] = PathHop::from_words(hop.node_id, hop.ports as u16, latency);
            self.passes[count] =
                Pass { key, latency, depth: depth.unwrap_or(u32::MAX), row: self.ports.quiet.row(key) };
            count += 1;
            self.stand_ins.is_due |= may_stand_in(hop.ports as u16);
            let (packet, deep) = (
                Some(Passing { flow: &pending.flow, len, rate: 1 }),
                depth.filter(|it| *it > DEEPEST_IN_WORD),
            );
            is_forwarded |= hop.node_id != u32::MAX
                && self.ports.observe_words(pending.time, packet, hop, deep, &rules, &mut self.outbox);
        }
        (count, is_forwarded)
    }

    #[inline(always)]
    fn take_postcard<'a>(
        &mut self,
        format: &SenderFormat,
        report: &LocalReport<'_>,
        sent: impl FnOnce(&Formats) -> Option<Sent>,
        captured: impl FnOnce() -> CapturedReport<'a>,
    ) {
        self.counts.reports_decoded += 1;
        let (pending, LocalReport { flow, packet_len: len, .. }) = (self.pending.next(), report);
        let (time, hash, mut is_forwarded) = (pending.time, pending.hash, false);
        if let Some((meter, queue)) = self.meter.as_mut().zip(report.hop.queue_key()) {
            meter.count_postcard(time, flow, (*len).into(), queue, &mut self.outbox);
        }
        let mut walk = Walk {
            vectors: None,
            time,
            format,
            quiet: &self.ports.quiet,
            path: &mut pending.hops,
            passes: &mut self.passes,
        };
        if walk.step(0, report.hop).is_none() {
            std::hint::cold_path();
            self.ports.sent = sent(&self.formats);
            is_forwarded = self.look_at_hops(format, *len, once(report.hop)).1;
            if self.stand_ins.is_due {
                self.read_wide_numbers(captured());
            }
        }
        let (hop, has_stacked_path) = (self.pending.next().hops[0], self.has_stacked_path(hash, flow));
        if let Some(statistics) = &mut self.statistics
            && !(has_stacked_path && self.flows.passes(flow, hop.node_id))
        {
            statistics.count_postcard(
                time,
                (flow, *len),
                &mut self.passes[0],
                &self.ports.quiet,
                &mut self.outbox,
            );
        }
        if !has_stacked_path && !self.postcards.skip_if_quiet(time, flow, &hop, report.hop_limit, &self.rules)
        {
            let clock = report.ingress_ts.map(|ticks| ticks.wrapping_mul(format.nanoseconds_per_unit));
            let postcard =
                self.postcards.postcard(time, *flow, hop, (report.hop_limit, report.fingerprint), clock);
            is_forwarded |= self.postcards.observe(postcard, &self.rules, &mut self.outbox);
        }
        self.count_outcome(is_forwarded)
    }
}
