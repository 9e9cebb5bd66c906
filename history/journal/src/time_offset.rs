//! Gives each event a time of its own within its InfluxDB series, where equal times overwrite.
//!
//! Series are hashed onto a fixed number of buckets. A bucket hands out strictly rising times, so an event
//! in order keeps its own, and one that ties or is slightly behind gets the next free nanosecond.
//! An event far behind would be moved too far by that. It goes to a twin series, tagged `late`, at the
//! nanosecond of the following millisecond that the bucket's count of late events selects.

use hopscope_model::{Event, Timestamp};

const BUCKET_BITS: u32 = 13;

/// About a millisecond. A prime, so that runs of round lengths do not line up.
pub const TIME_WINDOW: u64 = 999_983;

/// How far from `time` it is to the nanosecond of the next millisecond that `number` selects. Two such nanoseconds
/// are equal only if their numbers differ by a multiple of [`TIME_WINDOW`].
#[inline]
pub fn offset_in_window(time: u64, number: u64) -> u64 {
    (number % TIME_WINDOW + TIME_WINDOW - time % TIME_WINDOW) % TIME_WINDOW
}

/// Decided once and stored with the event, so that a retry writes the same point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeOffset {
    pub nanos: u64,
    pub late: bool,
}

#[derive(Clone, Copy)]
struct Bucket {
    newest: u64,
    next_free: u64,
    late_events: u64,
}

pub struct OffsetAllocator {
    buckets: Vec<Bucket>,
    watermark: u64,
}

impl OffsetAllocator {
    /// `watermark` and `position` are where the journal left off: no bucket had got further than either.
    pub fn resume(watermark: Timestamp, position: u64) -> Self {
        let bucket = Bucket { newest: watermark.0, next_free: watermark.0, late_events: position };
        Self { buckets: vec![bucket; 1 << BUCKET_BITS], watermark: watermark.0 }
    }

    /// Later than every event so far, and than every time handed out in order.
    pub fn watermark(&self) -> Timestamp {
        Timestamp(self.watermark)
    }

    #[inline]
    pub fn allocate(&mut self, event: &Event) -> TimeOffset {
        let (bucket, time) = (&mut self.buckets[bucket_of(event)], event.time.0);
        if bucket.newest.saturating_sub(time) > TIME_WINDOW {
            let nanos = offset_in_window(time, bucket.late_events);
            bucket.late_events += 1;
            return TimeOffset { nanos, late: true };
        }
        let placed = time.max(bucket.next_free);
        bucket.newest = bucket.newest.max(time);
        bucket.next_free = placed.saturating_add(1);
        self.watermark = self.watermark.max(bucket.next_free);
        TimeOffset { nanos: placed - time, late: false }
    }
}

/// Must depend on nothing but an event's measurement and tags, or one series would span two buckets.
#[inline]
fn bucket_of(event: &Event) -> usize {
    let body = &event.body;
    let key = u64::from(body.node_id().unwrap_or(0)) << 32
        | u64::from(body.link().and_then(|link| link.egress_port()).unwrap_or(0)) << 16
        | u64::from(body.queue().map_or(0, |queue| queue.queue_id())) << 8
        | body.event_type() as u64;
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = key.wrapping_mul(ODD);
    ((mixed ^ mixed >> 32).wrapping_mul(ODD) >> (64 - BUCKET_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use hopscope_model::{Body, FlowKey, Reading, Reason};

    use super::*;

    const NOON: u64 = 1_767_614_400_000_000_000;

    fn at(node_id: u32, time: u64) -> Event {
        let reading = Reading { value: 1, previous: None };
        let body = Body::HopLatency { flow: FlowKey::default(), node_id, hop: 0, egress_port: None, reading };
        Event::new(0, Timestamp(time), Reason::New, body)
    }

    #[test]
    fn only_ties_within_a_series_are_moved() {
        let mut offsets = OffsetAllocator::resume(Timestamp(0), 0);
        let events = [at(1, NOON), at(2, NOON), at(1, NOON), at(1, NOON + 1), at(1, NOON + 9)];
        assert_eq!(events.map(|event| offsets.allocate(&event).nanos), [0, 0, 1, 1, 0]);
    }

    #[test]
    fn a_tie_longer_than_the_window_stays_in_order() {
        let (mut offsets, event) = (OffsetAllocator::resume(Timestamp(0), 0), at(1, NOON));
        assert!(
            (0..3 * TIME_WINDOW).all(|nanos| offsets.allocate(&event) == TimeOffset { nanos, late: false })
        );
    }

    #[test]
    fn disorder_clock_steps_and_restarts_neither_collide_nor_move_an_event_far() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut offsets = OffsetAllocator::resume(Timestamp(0), 0);
        let (mut clock, mut points) = (NOON, HashSet::new());
        for position in 0..300_000 {
            match random.u32(..20_000) {
                0 => offsets = OffsetAllocator::resume(offsets.watermark(), position),
                1 => clock -= 5_000_000,
                step => clock += u64::from(step % 2) * 1000,
            }
            let (node, time) =
                (random.u32(..3), clock - [0, 0, 1000, 500_000, 20_000_000][random.usize(..5)]);
            let offset = offsets.allocate(&at(node, time));
            assert!(points.insert((node, offset.late, time + offset.nanos)), "event {position} overwrites");
            assert!(offset.nanos < TIME_WINDOW + TIME_WINDOW / 10, "event {position} moved by {offset:?}");
        }
    }
}
