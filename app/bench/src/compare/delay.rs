//! The time from a report to its event being in the journal, with the reports paced by the wall clock.

use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_baseline::Frames;
use hopscope_model::{Reason, Span, Timestamp};
use serde::Serialize;

use super::sides::{Playable, Side, for_each_datagram};
use super::traffic::push;

const SLICE: Span = Span::from_millis(1);
/// A rate that both sides keep up with on a busy machine.
const REPORTS_PER_SLICE: u64 = 100;
pub const REPORTS: u64 = 1000 * REPORTS_PER_SLICE;
/// After the last report, for its events to come out.
const EMPTY_SLICES: usize = 200;

#[derive(Clone, Copy, Serialize)]
pub struct Delay {
    pub median: f64,
    pub p99: f64,
    pub events: usize,
}

pub struct Paced {
    start: Timestamp,
    slices: Vec<Frames>,
}

impl Paced {
    /// The frames, with new times from `start` on.
    pub fn new(frames: &Frames, start: Timestamp) -> Self {
        let (mut slices, mut count) = (Vec::<Frames>::new(), 0);
        for_each_datagram(frames, |_, datagram| {
            if count < REPORTS {
                let slice = count / REPORTS_PER_SLICE;
                slices.resize_with(slice as usize + 1, Frames::default);
                push(
                    &mut slices[slice as usize],
                    start + SLICE.times(slice),
                    datagram.source,
                    datagram.payload,
                );
                count += 1;
            }
        });
        slices.resize_with(slices.len() + EMPTY_SLICES, Frames::default);
        Self { start, slices }
    }

    /// In milliseconds, and up to one too long. `None` if the reports caused no event.
    pub fn measure(&self, side: &mut Side<impl Playable>) -> Result<Option<Delay>> {
        // When each slice was handed over, and how many events the journal held just before.
        let (began, mut log) = (Instant::now(), Vec::new());
        for (number, slice) in (0..).zip(&self.slices) {
            std::thread::sleep(Duration::from(SLICE.times(number)).saturating_sub(began.elapsed()));
            log.push((Instant::now(), side.events_written()));
            side.runtime.engine.advance(self.start + SLICE.times(number))?;
            side.runtime.engine.play(slice)?;
        }
        side.take_turn(|_| Ok(()))?;
        log.push((Instant::now(), u64::MAX));

        let mut delays = Vec::new();
        while side.events_read() < side.events_written() {
            for (position, event) in (side.events_read()..).zip(side.read_events()?) {
                let handed_over = log.get((event.time.since(self.start).0 / SLICE.0) as usize);
                let journalled = log[log.partition_point(|(_, written)| *written <= position)].0;
                // No report causes an expiry, or an end in silence.
                if let Some((sent, _)) =
                    handed_over.filter(|_| !matches!(event.reason, Reason::Expired | Reason::End))
                {
                    delays.push(journalled.saturating_duration_since(*sent).as_secs_f64() * 1e3);
                }
            }
        }
        delays.sort_by(f64::total_cmp);
        let percentile = |percent: usize| (10.0 * delays[delays.len() * percent / 100]).round() / 10.0;
        Ok((!delays.is_empty()).then(|| Delay {
            median: percentile(50),
            p99: percentile(99),
            events: delays.len(),
        }))
    }
}
