//! Counts, by flow, the bytes that enter a queue while it fills.
//!
//! Counting costs a table lookup for each hop, so it runs only from a quarter of the congestion level, and rests
//! while a queue stands still below that level.

use std::ops::RangeInclusive;

use hopscope_detect::Rules;
use hopscope_model::{FlowKey, MAX_CULPRITS, QueueKey, Timestamp};
use hopscope_wire::detail::FlowBytes;
use hopscope_wire::record::Content;

use crate::outbox::Outbox;

/// Any flow with more than this fraction of the bytes is certain to be among those kept.
const COUNTED_FLOWS: usize = 32;
/// A queue that has not deepened for this many packets is standing, and not filling.
const STANDING_PACKETS: u32 = 64;

/// The packet that a hop was reported of.
#[derive(Clone, Copy)]
pub struct Passing<'a> {
    pub flow: &'a FlowKey,
    /// As its IP header states it.
    pub len: u16,
}

struct Counted {
    flow: FlowKey,
    /// Decides which flow makes room, as in Space-Saving. It includes what the flow inherited with its place.
    weight: u64,
    /// Only the flow's own, so that none is blamed for another's.
    until_peak: u64,
    since_peak: u64,
}

#[derive(Default)]
pub struct Filling {
    flows: Vec<Counted>,
    total_until_peak: u64,
    total_since_peak: u64,
    peak: u32,
    /// A packet that meets more than this has deepened the queue. In congestion it follows the queue down.
    level: u32,
    /// Zero while nothing is counted.
    packets: u32,
    deepened_at_packet: u32,
    last_seen: Timestamp,
    /// `total_until_peak` when the count was last sent.
    sent_total: u64,
    counts_sent: u16,
}

fn floor(rules: &Rules) -> u32 {
    (rules.congestion_high / 4).max(1)
}

/// A smaller change of depth is taken for jitter.
fn jitter(rules: &Rules) -> u32 {
    rules.congestion_high / 8
}

impl Filling {
    /// The depths at which a queue outside congestion needs no counting. `None` while it fills.
    pub fn restful_depths(filling: Option<&Self>, rules: &Rules) -> Option<RangeInclusive<u32>> {
        match filling.filter(|filling| filling.packets > 0) {
            None => Some(0..=floor(rules) - 1),
            Some(filling) if filling.is_standing() => {
                Some(floor(rules)..=filling.peak.saturating_add(jitter(rules)))
            }
            Some(_) => None,
        }
    }

    fn is_standing(&self) -> bool {
        self.packets - self.deepened_at_packet >= STANDING_PACKETS
    }

    /// `is_congested` is how the queue stood before this packet.
    pub fn note(
        slot: &mut Option<Box<Self>>,
        time: Timestamp,
        depth: u32,
        packet: Option<Passing<'_>>,
        is_congested: bool,
        rules: &Rules,
    ) {
        if !is_congested {
            if let Some(filling) = slot.as_deref_mut().filter(|filling| filling.packets > 0) {
                if filling.is_outdated(time, depth, rules) {
                    filling.clear();
                }
                filling.last_seen = time;
            }
            let rests = Self::restful_depths(slot.as_deref(), rules).is_some_and(|it| it.contains(&depth));
            if rests && depth < rules.congestion_high {
                return;
            }
        }
        let filling = slot.get_or_insert_default();
        // So that a second surge counts, though it stays below the first.
        let above_trough = depth.saturating_add(jitter(rules));
        if is_congested && above_trough < filling.level {
            filling.level = above_trough;
            filling.acquit();
        }
        filling.count(time, depth, packet);
    }

    /// Outside congestion: whether what was counted has since left the queue, or may have.
    fn is_outdated(&self, time: Timestamp, depth: u32, rules: &Rules) -> bool {
        // Of a standing queue's packets, only one in each refresh period is sure to be seen here.
        let due = if self.is_standing() { self.last_seen + rules.refresh } else { self.last_seen };
        depth < floor(rules).max(self.peak.saturating_sub(floor(rules)))
            || time.since(due) >= rules.congestion_silence
    }

    /// The packets since the queue last deepened did not fill it.
    fn acquit(&mut self) {
        if std::mem::take(&mut self.total_since_peak) > 0 {
            self.flows.iter_mut().for_each(|it| it.weight -= std::mem::take(&mut it.since_peak));
        }
    }

    fn clear(&mut self) {
        self.flows.clear();
        *self =
            Self { flows: std::mem::take(&mut self.flows), counts_sent: self.counts_sent, ..Self::default() };
    }

    fn count(&mut self, time: Timestamp, depth: u32, packet: Option<Passing<'_>>) {
        (self.last_seen, self.packets) = (time, self.packets.saturating_add(1));
        let has_deepened = depth > self.level;
        if !has_deepened && self.is_standing() {
            return self.acquit();
        }
        if let Some(Passing { flow, len }) = packet {
            // A length that was left at zero still counts the packet.
            let bytes = u64::from(len.max(1));
            self.total_since_peak += bytes;
            let counted = self.place_of(flow);
            counted.weight += bytes;
            counted.since_peak += bytes;
        }
        // What meets a queue that is flat or draining is not to blame.
        if has_deepened {
            (self.level, self.peak, self.deepened_at_packet) = (depth, self.peak.max(depth), self.packets);
            self.total_until_peak += std::mem::take(&mut self.total_since_peak);
            self.flows.iter_mut().for_each(|it| it.until_peak += std::mem::take(&mut it.since_peak));
        }
    }

    fn place_of(&mut self, flow: &FlowKey) -> &mut Counted {
        let newcomer = |weight| Counted { flow: *flow, weight, until_peak: 0, since_peak: 0 };
        let at = self.flows.iter().position(|counted| counted.flow == *flow).unwrap_or_else(|| {
            if self.flows.len() < COUNTED_FLOWS {
                self.flows.push(newcomer(0));
                return self.flows.len() - 1;
            }
            // However many flows meet the draining queue, they do not push out those that filled it.
            let is_spared = |it: &Counted| it.until_peak * (COUNTED_FLOWS as u64 - 1) > self.total_until_peak;
            let lightest =
                (0..COUNTED_FLOWS).min_by_key(|at| (is_spared(&self.flows[*at]), self.flows[*at].weight));
            let lightest = lightest.unwrap_or(0);
            self.flows[lightest] = newcomer(self.flows[lightest].weight);
            lightest
        });
        &mut self.flows[at]
    }

    /// Whether the queue stands at or has come down from a peak that was not sent, or the count has doubled since the last.
    pub fn has_peak_to_send(&self, depth: u32) -> bool {
        let unsent = self.total_until_peak - self.sent_total;
        let has_peaked = depth < self.peak - self.peak / 8 || self.is_standing();
        unsent > self.sent_total || unsent > self.sent_total / 16 && has_peaked
    }

    /// Appends the largest flows, unless the collector has these counts already. A final count ends the counting.
    pub fn send(&mut self, time: Timestamp, queue: QueueKey, is_final: bool, outbox: &mut Outbox) {
        if self.sent_total < self.total_until_peak {
            self.append(time, queue, is_final, outbox);
        }
        if is_final {
            self.clear();
        }
    }

    fn append(&mut self, time: Timestamp, queue: QueueKey, is_final: bool, outbox: &mut Outbox) {
        (self.sent_total, self.counts_sent) = (self.total_until_peak, self.counts_sent.wrapping_add(1));
        self.flows.sort_by_key(|counted| std::cmp::Reverse(counted.until_peak));
        let (count, total) = (self.counts_sent, self.total_until_peak);
        for counted in self.flows.iter().take(MAX_CULPRITS).filter(|counted| counted.until_peak > 0) {
            let line = FlowBytes { count, is_final, bytes: counted.until_peak, total, flow: counted.flow };
            outbox.append(time, false, Content::CulpritBytes { queue, line });
        }
    }
}
