//! Estimates each flow's packets from sFlow, in which every switch on the way samples the same packets.
//!
//! Only the switches nearest to the source count, as the hop limit shows. Of those, the one with the most stands.

use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_model::{Span, Timestamp};
use hopscope_sketches::FlowHash;
use hopscope_wire::vendor::SampledPacket;
use smallvec::SmallVec;

use crate::samples::Recent;

/// A source is taken to have moved once its nearest switch has been silent for this long.
const NEAREST_FOR: Span = Span::from_secs(60);
/// The switches' counts start again this often, or at this many flows.
const ROUND: Span = Span::from_secs(10);
const MAX_FLOWS: usize = 1 << 18;
const MAX_OBSERVERS: usize = 32;

/// A node, and whether it samples at egress.
pub type Observer = (u32, bool);

#[derive(Default)]
pub struct SampledFlows {
    /// With how many routers from the source it is.
    nearest: Recent<IpAddr, (Observer, u8)>,
    /// By the flow's hash.
    packets: HashMap<u64, SmallVec<[(Observer, u64); 1]>>,
    round_began: Timestamp,
}

impl SampledFlows {
    /// How many packets the sample adds to its flow.
    pub fn count(&mut self, time: Timestamp, observer: Observer, packet: &SampledPacket, rate: u32) -> u64 {
        // Hosts start at 64, 128 or 255.
        let (source, routers) = (packet.flow.src_ip(), packet.hop_limit.max(1).wrapping_neg() % 64);
        match self.nearest.get(&source).filter(|(heard, _)| time.distance_to(*heard) < NEAREST_FOR) {
            Some(&(_, (nearest, fewest))) if routers > fewest && nearest != observer => return 0,
            Some(&(_, (_, fewest))) if routers > fewest => {}
            _ => self.nearest.insert(time, source, (observer, routers)),
        }
        if time.distance_to(self.round_began) >= ROUND || self.packets.len() == MAX_FLOWS {
            self.round_began = time;
            self.packets.clear();
        }
        let counts = self.packets.entry(FlowHash::of(&packet.flow).flow).or_default();
        let most = counts.iter().map(|(_, packets)| *packets).max().unwrap_or(0);
        if counts.len() < MAX_OBSERVERS && counts.iter().all(|(known, _)| *known != observer) {
            counts.push((observer, 0));
        }
        let Some((_, packets)) = counts.iter_mut().find(|(known, _)| *known == observer) else { return 0 };
        *packets += u64::from(rate);
        packets.saturating_sub(most)
    }
}
