//! One direction of a network that loses, delays and repeats packets.

use std::collections::BTreeMap;

use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;

pub struct Link {
    /// The share of packets that are lost. As many are repeated, and as many held up for longer than the
    /// translator's grace period.
    pub trouble: f64,
    random: fastrand::Rng,
    under_way: BTreeMap<(Timestamp, u64), Vec<u8>>,
    pub sent: u64,
    pub delivered: u64,
    pub lost: Vec<Vec<u8>>,
}

impl Link {
    pub fn new(trouble: f64, seed: u64) -> Self {
        let (under_way, lost) = Default::default();
        Self { trouble, random: fastrand::Rng::with_seed(seed), under_way, sent: 0, delivered: 0, lost }
    }

    pub fn send(&mut self, now: Timestamp, batch: &mut PacketBatch) {
        for packet in batch.packets() {
            self.sent += 1;
            if self.random.f64() < self.trouble {
                self.lost.push(packet.to_vec());
                continue;
            }
            for copy in 0..=u64::from(self.random.f64() < self.trouble) {
                let is_held_up = copy > 0 || self.random.f64() < self.trouble;
                let delay = Span::from_micros(if is_held_up { self.random.u64(100..4000) } else { 100 });
                self.under_way.insert((now + delay, 2 * self.sent + copy), packet.to_vec());
            }
        }
        batch.clear();
    }

    pub fn arrivals(&mut self, now: Timestamp) -> Vec<Vec<u8>> {
        let later = self.under_way.split_off(&(now, u64::MAX));
        let arrived: Vec<_> = std::mem::replace(&mut self.under_way, later).into_values().collect();
        self.delivered += arrived.len() as u64;
        arrived
    }
}
