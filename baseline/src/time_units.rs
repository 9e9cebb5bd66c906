//! Learns the senders' time units from the clock readings that the kernel sends up.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::num::NonZeroU32;

use hopscope_model::{Span, Timestamp};
use hopscope_wire::int::{ClockReading, SettledUnit, TimeUnit, UnitLearner};

use crate::shared::{ClockRecord, SenderClock};

/// As in the kernel's table. The latencies of further senders are withheld, until silent ones make room.
const MAX_CLOCKS: usize = 16_384;
const FORGET_AFTER: Span = Span::from_secs(60);

#[derive(Default)]
pub struct TimeUnits {
    /// Each with what was last logged of it.
    learners: HashMap<[u8; 16], (UnitLearner, Option<SettledUnit>)>,
    last_forgetting: Timestamp,
    pub for_kernel: Vec<([u8; 16], SenderClock)>,
}

impl TimeUnits {
    pub fn observe(&mut self, record: &ClockRecord) {
        let time = Timestamp(record.time);
        if !self.learners.contains_key(&record.sender) && !self.make_room(time) {
            return;
        }
        let (learner, told) = self.learners.entry(record.sender).or_default();
        let reading = |ticks| ClockReading { node_id: record.node, ticks, bits: 32 };
        learner.observe(time, NonZeroU32::new(record.ticks).map(reading));
        let Some(settled) = learner.settled() else { return };
        // The kernel reads a sender without a clock by itself, so as to stop at its first timestamp.
        if settled != SettledUnit::NoClock {
            let ns_per_unit = settled.unit().nanoseconds();
            self.for_kernel.push((record.sender, SenderClock { ns_per_unit, has_clock: 1, sampled: time.0 }));
        }
        if record.has_latencies != 0 && told.replace(settled) != Some(settled) {
            let sender = Ipv6Addr::from(record.sender).to_canonical();
            match settled {
                SettledUnit::Learned(TimeUnit::Ns) => {}
                SettledUnit::Learned(_) => tracing::info!("{sender}: {settled}"),
                _ => tracing::warn!("{sender}: {settled}"),
            }
        }
    }

    fn make_room(&mut self, now: Timestamp) -> bool {
        if self.learners.len() == MAX_CLOCKS && now.distance_to(self.last_forgetting) >= FORGET_AFTER {
            self.last_forgetting = now;
            self.learners.retain(|_, (learner, _)| now.distance_to(learner.last_look()) < FORGET_AFTER);
        }
        self.learners.len() < MAX_CLOCKS
    }

    pub fn assumed_count(&self) -> u64 {
        self.learners.values().filter(|(_, told)| told.is_some_and(SettledUnit::is_assumed)).count() as u64
    }
}
