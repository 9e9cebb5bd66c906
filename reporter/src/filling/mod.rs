//! Counts the bytes that enter a queue while it fills, and those that pass through it while it stands full.
//!
//! Counting costs a table lookup for each hop, so it runs only from a quarter of the congestion level, and rests
//! while a queue is steady below that level.

mod shares;
mod space_saving;
mod standing;

use std::ops::RangeInclusive;

use hopscope_detect::Rules;
use hopscope_model::{Basis, FlowKey, QueueKey, Span, Timestamp};
use hopscope_wire::detail::CountLine;
use hopscope_wire::record::Content;

use crate::outbox::Outbox;
use shares::Shares;
use standing::{Step, Stillness};

/// A queue that has not deepened for this many packets is steady, and not filling.
const STEADY_PACKETS: u32 = 64;
/// A count takes up to 21 records, so fewer new reports than this wait for [`SEND_EVERY`] or the end.
const WORTH_SENDING: u64 = 16;
const SEND_EVERY: Span = Span::from_secs(1);

/// The packet that a hop was reported of.
#[derive(Clone, Copy)]
pub struct Passing<'a> {
    pub flow: &'a FlowKey,
    /// As its IP header states it.
    pub len: u16,
    /// How many packets it stands for. Only sFlow says more than 1.
    pub rate: u32,
}

#[derive(Default)]
pub struct Filling {
    basis: Basis,
    /// What the basis counts.
    counted: Shares,
    /// The packets since the queue last deepened. They filled it only if it soon deepens again.
    undecided: Vec<(FlowKey, u16)>,
    /// In congestion, until the queue is found to stand: what has passed since its first rise.
    passed: Option<Box<(Shares, Stillness)>>,
    first_depth: u32,
    peak: u32,
    /// A packet that meets more than this has deepened the queue. In congestion it follows the queue down.
    level: u32,
    /// Zero while nothing is counted.
    packets: u32,
    deepened_at_packet: u32,
    began: Timestamp,
    last_seen: Timestamp,
    sent: Timestamp,
    sent_reports: u64,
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
            Some(filling) if filling.is_steady() => {
                Some(floor(rules)..=filling.peak.saturating_add(jitter(rules)))
            }
            Some(_) => None,
        }
    }

    fn is_steady(&self) -> bool {
        self.packets - self.deepened_at_packet >= STEADY_PACKETS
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
        let is_high = depth >= rules.congestion_high;
        if let Some(sample) = packet.filter(|it| it.rate > 1) {
            if is_high || is_congested && depth > rules.congestion_low {
                slot.get_or_insert_default().count_sample(time, sample);
            }
            return;
        }
        if !is_congested {
            if let Some(filling) = slot.as_deref_mut().filter(|filling| filling.packets > 0) {
                if filling.is_outdated(time, depth, rules) {
                    filling.clear();
                }
                filling.last_seen = time;
            }
            let rests = Self::restful_depths(slot.as_deref(), rules).is_some_and(|it| it.contains(&depth));
            if rests && !is_high {
                return;
            }
        } else if depth <= rules.congestion_low {
            return;
        }
        let filling = slot.get_or_insert_default();
        if filling.basis == Basis::Standing {
            return packet.into_iter().for_each(|it| filling.counted.add(it.flow, it.len));
        }
        // So that a second surge counts, though it stays below the first.
        let above_trough = depth.saturating_add(jitter(rules));
        let has_fallen = is_congested && above_trough < filling.level;
        if has_fallen {
            filling.level = above_trough;
            filling.undecided.clear();
        }
        let step = Step { time, depth, has_deepened: depth > filling.level, has_fallen, is_high };
        filling.count_growth(step, packet);
        if is_congested || is_high {
            filling.count_passing(step, packet, rules);
        }
    }

    /// Samples are too far apart to show which packets deepened a queue, so all that meet it congested count.
    #[cold]
    fn count_sample(&mut self, time: Timestamp, sample: Passing<'_>) {
        if self.counted.reports == 0 {
            self.began = time;
        }
        self.basis = Basis::Standing;
        self.counted.add_sample(sample.flow, sample.len, sample.rate);
    }

    /// Outside congestion: whether what was counted has since left the queue, or may have.
    fn is_outdated(&self, time: Timestamp, depth: u32, rules: &Rules) -> bool {
        // Of a steady queue's packets, only one in each refresh period is sure to be seen here.
        let due = if self.is_steady() { self.last_seen + rules.refresh } else { self.last_seen };
        depth < floor(rules).max(self.peak.saturating_sub(floor(rules)))
            || time.since(due) >= rules.congestion_silence
    }

    /// Keeps its memory, since a queue can cross the floor at every other packet.
    fn clear(&mut self) {
        self.counted.clear();
        self.undecided.clear();
        (self.peak, self.level, self.packets, self.deepened_at_packet) = Default::default();
    }

    fn count_growth(&mut self, Step { time, depth, has_deepened, .. }: Step, packet: Option<Passing<'_>>) {
        if self.packets == 0 {
            (self.began, self.first_depth) = (time, depth);
        }
        (self.last_seen, self.packets) = (time, self.packets.saturating_add(1));
        // What meets a queue that is flat or draining did not fill it.
        if !has_deepened && self.is_steady() {
            return self.undecided.clear();
        }
        self.undecided.extend(packet.map(|it| (*it.flow, it.len)));
        if has_deepened {
            (self.level, self.peak, self.deepened_at_packet) = (depth, self.peak.max(depth), self.packets);
            self.undecided.drain(..).for_each(|(flow, len)| self.counted.add(&flow, len));
        }
    }

    fn count_passing(&mut self, step: Step, packet: Option<Passing<'_>>, rules: &Rules) {
        let begin = || Box::new((Shares::default(), Stillness::new(step.time, step.depth)));
        let (passed, stillness) = &mut **self.passed.get_or_insert_with(begin);
        if stillness.note(step, jitter(rules)) {
            passed.clear();
        }
        packet.into_iter().for_each(|it| passed.add(it.flow, it.len));
        let has_grown = self.peak - self.first_depth > jitter(rules);
        if stillness.shows_standing(step.time, if has_grown { self.counted.reports } else { 0 }) {
            (self.basis, self.counted, self.sent_reports) = (Basis::Standing, std::mem::take(passed), 0);
            (self.passed, self.undecided) = Default::default();
        }
    }

    /// Whether the count has doubled since it was sent, or has grown by a sixteenth and the queue grows no more.
    pub fn has_news(&self, depth: u32) -> bool {
        let unsent = self.counted.reports - self.sent_reports;
        let has_peaked =
            || self.basis == Basis::Standing || depth < self.peak - self.peak / 8 || self.is_steady();
        unsent >= WORTH_SENDING
            && (unsent > self.sent_reports || unsent > self.sent_reports / 16 && has_peaked())
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        now.distance_to(self.sent) >= SEND_EVERY
    }

    /// For a collector that may have lost what it was sent.
    pub fn forget_sent(&mut self) {
        self.sent_reports = 0;
    }

    /// Appends the largest counts, unless the collector has them already. A final count ends the counting.
    pub fn send(&mut self, time: Timestamp, queue: QueueKey, is_final: bool, outbox: &mut Outbox) {
        if self.sent_reports < self.counted.reports {
            (self.sent, self.sent_reports) = (time, self.counted.reports);
            self.counts_sent = self.counts_sent.wrapping_add(1);
            let evidence = self.counted.evidence(self.basis, self.began);
            for line in CountLine::all_of(&evidence, self.counts_sent, is_final) {
                outbox.append(time, false, Content::CulpritBytes { queue, line });
            }
        }
        if is_final {
            *self = Self { counts_sent: self.counts_sent, ..Self::default() };
        }
    }
}
