//! The simulated network, kept in step with the wall clock.

use std::net::Ipv4Addr;

use hopscope_events::{Span, Timestamp};
use hopscope_fabric::{Fabric, FabricConfig};

/// After a longer stall, such as a laptop's sleep, the simulation resumes and does not catch up.
const LONGEST_STEP: Span = Span::from_secs(1);

pub struct PacedFabric {
    pub fabric: Fabric,
    start: Timestamp,
    simulated: Timestamp,
    wall: Timestamp,
}

impl PacedFabric {
    pub fn new(config: &FabricConfig, now: Timestamp) -> Self {
        Self { fabric: Fabric::new(config, now), start: now, simulated: now, wall: now }
    }

    pub fn elapsed(&self) -> Span {
        self.simulated.since(self.start)
    }

    /// Emits the reports since the last call, timed by the wall clock.
    pub fn advance(&mut self, now: Timestamp, mut emit: impl FnMut(Timestamp, Ipv4Addr, &[u8])) {
        let until = self.simulated + now.since(self.wall).min(LONGEST_STEP);
        (self.simulated, self.wall) = (until, now);
        self.fabric.advance(until, |time, sink, payload| emit(now - until.since(time), sink, payload));
    }
}
