//! What sees reports before they are filtered: the flight recorder and the watches.

use std::sync::Arc;

use hopscope_model::{FlowFilter, FlowKey, Timestamp};
use hopscope_wire::ReportBatch;
use hopscope_wire::detail::PacketStamps;
use hopscope_wire::int::ioam::TimeFormats;
use hopscope_wire::int::{Format, Report, TimeUnit, UsualReport, source_of};
use hopscope_wire::orders::{Orders, RecordedReport, Recording};
use hopscope_wire::record::Content;

use crate::Formats;
use crate::capture::CapturedReport;
use crate::outbox::Outbox;
use crate::recorder::Recorder;
use crate::senders::Senders;

#[derive(Default)]
pub struct Taps {
    /// There are watches.
    pub(crate) is_active: bool,
    /// By collector.
    orders: Vec<Orders>,
    /// Those of all collectors, since any of them may own a flow.
    filters: Vec<FlowFilter>,
    recorder: Option<Recorder>,
    ioam_times: TimeFormats,
    pub(crate) packets_watched: u64,
    pub(crate) is_every_packet_reported: bool,
}

impl Taps {
    /// `strip_by` tells payload from headers and telemetry. With none, recordings keep the payload.
    pub fn start_recorder(&mut self, mib: usize, strip_by: Option<Formats>) {
        self.recorder = Some(Recorder::new(mib, strip_by));
    }

    /// Gives the recorder a batch that the reporter is about to receive.
    pub fn keep(&mut self, batch: &Arc<ReportBatch>) {
        self.recorder.iter_mut().for_each(|recorder| recorder.keep(batch));
    }

    /// Gives it a copy of a report that came in no batch.
    #[inline(always)]
    pub fn record(&mut self, report: RecordedReport<'_>) {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(report);
        }
    }

    pub fn recorded_bytes(&self) -> u64 {
        self.recorder.as_ref().map_or(0, Recorder::bytes)
    }

    pub fn apply_orders(&mut self, collector: usize, orders: Orders) {
        self.orders.resize_with(self.orders.len().max(collector + 1), Orders::default);
        if let Some(recorder) = &mut self.recorder {
            let new = orders.freezes.iter().filter(|freeze| !self.orders[collector].freezes.contains(freeze));
            new.for_each(|freeze| recorder.order(collector, *freeze));
        }
        self.orders[collector] = orders;
        self.filters = self.orders.iter().flat_map(|it| &it.watches).map(|watch| watch.filter()).collect();
        self.is_active = !self.filters.is_empty();
    }

    /// Whether a report of this flow must be seen.
    #[inline]
    pub fn wants(&self, flow: &FlowKey) -> bool {
        self.filters.iter().any(|filter| filter.matches_key(flow))
    }

    /// Whether an order to freeze must be fetched now, or its cause may be overwritten first.
    pub fn needs_orders(&mut self) -> bool {
        self.recorder.as_mut().is_some_and(Recorder::needs_orders)
    }

    /// The recordings whose period has passed, each with the collector that ordered it.
    pub fn take_recordings(&mut self, now: Timestamp) -> Vec<(usize, Recording)> {
        let take = |recorder: &mut Recorder| {
            recorder.tick(now);
            std::mem::take(&mut recorder.done)
        };
        self.recorder.as_mut().map(take).unwrap_or_default()
    }

    #[inline(never)]
    pub(crate) fn see(
        &mut self,
        captured: CapturedReport<'_>,
        formats: &Formats,
        unit: Option<TimeUnit>,
        (senders, sender_index): (&Senders, usize),
        outbox: &mut Outbox,
    ) {
        let CapturedReport { time, sender, payload, link, .. } = captured;
        let is_watched = |flow| self.filters.iter().any(|filter| filter.matches_key(&flow));
        let usual = link
            .is_none()
            .then(|| UsualReport::parse(payload).or_else(|| UsualReport::parse_roce(payload)))
            .flatten();
        if usual.as_ref().is_some_and(|usual| !is_watched(usual.flow)) {
            return;
        }
        let format = formats.of(sender);
        if let Some(usual @ UsualReport { flow, .. }) = usual.filter(|_| format.is_plain())
            && let Some(stamps) = unit.and_then(|unit| usual.unnumbered_stamps(unit.nanoseconds()))
        {
            self.packets_watched += 1;
            return outbox.append(time, false, Content::Packet { flow, stamps });
        }
        captured.parse(format, |report| {
            if let Ok(report) = report
                && report.has_whole_path()
                && is_watched(report.flow)
            {
                self.packets_watched += 1;
                let source = source_of(payload).filter(|_| link.is_none());
                let stamps = PacketStamps {
                    report_gaps: source
                        .map_or(0, |source| senders.sequences.gaps_up_to(sender_index, source)),
                    is_every_packet_reported: self.is_every_packet_reported,
                    ..stamps(&report, format, unit, &mut self.ioam_times)
                };
                outbox.append(time, false, Content::Packet { flow: report.flow, stamps });
            }
        });
    }
}

fn stamps(
    report: &Report<'_>,
    format: &Format,
    unit: Option<TimeUnit>,
    ioam_times: &mut TimeFormats,
) -> PacketStamps {
    let (len, numbering) = (report.packet_len, report.numbering(format));
    let Some(unit) = report.is_ifa().then_some(TimeUnit::Ns).or(unit) else {
        return PacketStamps { nanoseconds_per_tick: 1, len, numbering, ..PacketStamps::default() };
    };
    let mut hops = report.hops();
    ioam_times.settle(&mut hops);
    let (source, sink) =
        (hops.first().copied().unwrap_or_default(), hops.last().copied().unwrap_or_default());
    let latencies = hops.iter().enumerate().map(|(at, hop)| format.latency(hop, hops.get(at + 1), unit));
    let residence =
        latencies.sum::<Option<u64>>().filter(|_| !hops.is_empty() && report.has_sound_latencies());
    let stamps = PacketStamps {
        source: source.ingress_time(),
        sink: sink.egress_time().or(sink.ingress_time()),
        nanoseconds_per_tick: unit.nanoseconds(),
        clock_bits: format.clock_width(),
        has_shared_clock: format.shared_clock || hops.len() == 1,
        residence: residence.and_then(|sum| sum.try_into().ok()),
        len,
        numbering,
        ..PacketStamps::default()
    };
    match (source.ioam_time(), sink.ioam_time()) {
        (None, None) => stamps,
        (source, sink) => {
            PacketStamps { source, sink, nanoseconds_per_tick: 1, clock_bits: Some(64), ..stamps }
        }
    }
}
