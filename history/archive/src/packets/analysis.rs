//! Delay, inter-arrival time, loss and reordering, from one packet of a flow to the next. The numbers of RoCEv2 are
//! left to [`super::queue_pairs`].

use hopscope_model::{FlowKey, LossUnknown, Packet, Span, Timestamp};
use hopscope_wire::detail::{Numbering, PacketStamps};

use super::coverage::Coverage;

/// A sink's clock that is this far from the reports' times has been set, or has drifted. It is set again.
const MAX_CLOCK_ERROR: Span = Span::from_secs(1);
/// Further back than this is a source that has begun to count anew.
const MAX_REORDERING: i64 = 1 << 14;

#[derive(Default)]
pub struct Analysis {
    last: Option<(Packet, PacketStamps)>,
    /// The packet with the highest number so far.
    highest: Option<Numbering>,
    /// Counted as lost, and not seen since.
    missing: i64,
    coverage: Coverage,
}

/// The shorter way from one reading of a counter of `bits` to another, forward or back.
fn wrapped(earlier: u64, later: u64, bits: u32) -> i64 {
    (later.wrapping_sub(earlier) << (64 - bits)) as i64 >> (64 - bits)
}

/// Nanoseconds between two readings. A clock may have wrapped many times, so the answer nearest to `about` is taken.
fn elapsed(earlier: Option<u64>, later: Option<u64>, about: i64, clock: &PacketStamps) -> Option<i64> {
    let (earlier, later, tick) = (earlier?, later?, i64::from(clock.nanoseconds_per_tick));
    let narrowest = [32, 48].into_iter().find(|bits| (earlier | later) >> bits == 0).unwrap_or(64);
    let about = if tick == 1 { about } else { about / tick };
    let surplus =
        wrapped(earlier.wrapping_add_signed(about), later, clock.clock_bits.map_or(narrowest, u32::from));
    about.checked_add(surplus)?.checked_mul(tick)
}

impl Analysis {
    pub fn last_received(&self) -> Timestamp {
        self.last.as_ref().map_or(Timestamp(0), |(packet, _)| packet.received)
    }

    pub fn next(&mut self, flow: FlowKey, received: Timestamp, stamps: &PacketStamps) -> Packet {
        let (mut time, mut inter_arrival, mut delay_variation) = (received, None, None);
        if let Some((last, before)) = &self.last {
            let about = wrapped(last.received.0, received.0, 64);
            let is_credible =
                |gap: &i64| gap.abs_diff(about) < MAX_CLOCK_ERROR.0.max(about.unsigned_abs() / 1000);
            inter_arrival = elapsed(before.sink, stamps.sink, about, stamps).filter(is_credible);
            if let Some(gap) = inter_arrival {
                let at_source = elapsed(before.source, stamps.source, gap, stamps);
                delay_variation = at_source.and_then(|at_source| gap.checked_sub(at_source));
                let by_sink = last.time.0.saturating_add_signed(gap);
                time = if by_sink.abs_diff(received.0) < MAX_CLOCK_ERROR.0 {
                    Timestamp(by_sink)
                } else {
                    received
                };
            }
        }
        let delay = match stamps.has_shared_clock {
            true => elapsed(stamps.source, stamps.sink, 0, stamps),
            false => stamps.source.and(stamps.sink).map(|_| {
                let before = self.last.as_ref().and_then(|(last, _)| last.delay);
                before.zip(delay_variation).map_or(0, |(before, variation)| before.saturating_add(variation))
            }),
        };
        let counted = stamps.numbering.filter(|numbering| !matches!(numbering, Numbering::Psn { .. }));
        let order = counted.map(|numbering| self.check_order(numbering, stamps));
        let packet = Packet {
            time,
            received,
            flow,
            length: stamps.len,
            delay_is_relative: !stamps.has_shared_clock,
            delay,
            delay_variation,
            inter_arrival,
            residence: stamps.residence.map(i64::from),
            source_clock: stamps.source.map(u64::cast_signed),
            sink_clock: stamps.sink.map(u64::cast_signed),
            sequence: (stamps.numbering).map(
                |(Numbering::Packets { number, .. }
                 | Numbering::Bytes { number, .. }
                 | Numbering::Psn { number, .. })| number.into(),
            ),
            lost: order.and_then(|(lost, _)| lost.ok()),
            loss_unknown: order.and_then(|(lost, _)| lost.err()),
            retransmitted: None,
            reordered: order.map(|(_, is_reordered)| is_reordered),
        };
        self.last = Some((packet, *stamps));
        packet
    }

    /// The change in the number of packets lost, and whether this one is out of order.
    fn check_order(
        &mut self,
        numbering: Numbering,
        stamps: &PacketStamps,
    ) -> (Result<i64, LossUnknown>, bool) {
        // How many packets it is ahead of the highest: 1 for the very next.
        let ahead = match (self.highest, numbering) {
            (Some(Numbering::Packets { number: highest, .. }), Numbering::Packets { number, bits }) => {
                wrapped(highest.into(), number.into(), bits.into())
            }
            (
                Some(Numbering::Bytes { number: highest, len, slack }),
                Numbering::Bytes { number, len: own, .. },
            ) => {
                let (step, size) =
                    (wrapped(highest.into(), number.into(), 32), i64::from(len.max(own).max(1)));
                match step {
                    ..0 => step.div_euclid(size),
                    // SYN and FIN each take a number.
                    _ if step <= i64::from(len) + i64::from(slack) + 1 => 1,
                    _ => 1 + ((step - i64::from(len) + size / 2) / size).max(1),
                }
            }
            _ => 1,
        };
        let is_late = (-MAX_REORDERING..0).contains(&ahead);
        let missing = if is_late { -1 } else { (ahead - 1).max(0) };
        if !is_late && ahead != 0 {
            self.highest = Some(numbering);
        }
        self.coverage.add(missing.signum(), missing);
        let are_reports_lost =
            self.last.as_ref().is_some_and(|(_, last)| last.report_gaps != stamps.report_gaps);
        let lost = match missing.max(-self.missing) {
            -1 => Ok(-1),
            _ if !stamps.is_every_packet_reported && !self.coverage.is_whole() => Err(LossUnknown::Sampled),
            1.. if are_reports_lost => Err(LossUnknown::ReportsLost),
            lost => Ok(lost),
        };
        self.missing = self.missing.saturating_add(lost.unwrap_or(0));
        (lost, is_late)
    }
}
