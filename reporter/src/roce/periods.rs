//! Gathers counts into periods, so that the number of records follows how long trouble lasts and not its packets.
//!
//! A key's first period ends a second after its first sign of trouble. Each further one lasts `detect.refresh`, and
//! the first that is empty is not sent and ends them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;
use hopscope_detect::Rules;
use hopscope_model::{
    Counted, Counts, FlowCounts, FlowKey, MAX_MARKING_QUEUES, Marks, PausePort, QueueKey, Span, Timestamp,
};

use super::marks::Mark;
use super::queue_pairs::QueuePairs;
use crate::outbox::Outbox;

const FIRST_PERIOD: Span = Span::from_secs(1);
/// A flow's marks by further queues count in its total and for those queues, but are not listed.
const MAX_QUEUES_OF_FLOW: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    /// By [`FlowKey::queue_pair`].
    Flow(FlowKey),
    Queue(QueueKey),
    /// With the priority.
    Pauses(PausePort, u8),
}

#[derive(Default)]
pub struct Period {
    /// The one of a queue pair's flows that its events name.
    pub flow: FlowKey,
    start: Timestamp,
    is_refresh: bool,
    counts: FlowCounts,
    marks: Vec<Marks>,
    pauses: u64,
    quanta: u64,
}

pub struct Periods {
    open: HashMap<Key, Period>,
    /// By when they end, and then in the order in which they began.
    ends: BTreeMap<(Timestamp, u64), Key>,
    /// The first of those times.
    next_end: Option<Timestamp>,
    serial: u64,
    limit: usize,
    pub refused: u64,
}

impl Period {
    pub fn add(&mut self, counts: FlowCounts, mark: Mark) {
        self.counts = self.counts.plus(counts);
        let Mark::At(queue) = mark else { return };
        match self.marks.iter().position(|marks| marks.queue() == queue) {
            Some(at) => self.marks[at].ecn_marked += 1,
            None if self.marks.len() < MAX_QUEUES_OF_FLOW => self.marks.push(Marks::new(queue, 1)),
            None => {}
        }
    }

    pub fn add_pause(&mut self, quanta: u16) {
        (self.pauses, self.quanta) = (self.pauses + 1, self.quanta + u64::from(quanta));
    }
}

impl Periods {
    pub fn new(limit: usize) -> Self {
        Self { open: HashMap::new(), ends: BTreeMap::new(), next_end: None, serial: 0, limit, refused: 0 }
    }

    /// The key's period. If it has none, one begins that counts from `start`.
    pub fn open(&mut self, key: Key, start: Timestamp, now: Timestamp, rules: &Rules) -> Option<&mut Period> {
        if !self.open.contains_key(&key) {
            if self.open.len() >= self.limit {
                self.refused += 1;
                return None;
            }
            self.begin(key, Period { start, ..Period::default() }, now + FIRST_PERIOD.min(rules.refresh));
        }
        self.open.get_mut(&key)
    }

    fn begin(&mut self, key: Key, period: Period, end: Timestamp) {
        self.serial += 1;
        self.open.insert(key, period);
        self.ends.insert((end, self.serial), key);
        self.next_end = Some(self.next_end.map_or(end, |next| next.min(end)));
    }

    /// An end that is far ahead was set before the clock stepped back.
    #[inline]
    pub fn is_any_due(&self, now: Timestamp, rules: &Rules) -> bool {
        self.next_end
            .is_some_and(|end| end <= now || end.since(now) > rules.refresh.max(FIRST_PERIOD).times(2))
    }

    #[inline(never)]
    pub fn close_due(&mut self, now: Timestamp, pairs: &mut QueuePairs, rules: &Rules, outbox: &mut Outbox) {
        while self.is_any_due(now, rules)
            && let Some((end, key)) = self.take_first()
        {
            let end = end.min(now);
            if self.close(key, end, pairs, outbox) {
                self.begin(
                    key,
                    Period { start: end, is_refresh: true, ..Period::default() },
                    end + rules.refresh,
                );
            }
        }
    }

    pub fn close_all(&mut self, now: Timestamp, pairs: &mut QueuePairs, outbox: &mut Outbox) {
        while let Some((end, key)) = self.take_first() {
            self.close(key, end.min(now), pairs, outbox);
        }
    }

    fn take_first(&mut self) -> Option<(Timestamp, Key)> {
        let ((end, _), key) = self.ends.pop_first()?;
        self.next_end = self.ends.first_key_value().map(|((end, _), _)| *end);
        Some((end, key))
    }

    /// Returns whether it had anything to send.
    fn close(&mut self, key: Key, end: Timestamp, pairs: &mut QueuePairs, outbox: &mut Outbox) -> bool {
        let Period { flow, start, is_refresh, mut counts, mut marks, pauses, quanta } =
            self.open.remove(&key).unwrap_or_default();
        let is_news = pauses > 0 || counts != FlowCounts::default();
        let of = match key {
            Key::Flow(key) => {
                if let Some(pair) = pairs.find_or_add(key, end, false) {
                    (counts.packets, pair.is_in_period) = (pair.restart_count(end), is_news);
                }
                marks.sort_by_key(|marks| Reverse(marks.ecn_marked));
                marks.truncate(MAX_MARKING_QUEUES);
                Counted::Flow { flow, counts, marks }
            }
            Key::Queue(queue) => Counted::Marks(Marks::new(queue, counts.ecn_marked)),
            Key::Pauses(port, priority) => Counted::Pauses { port, priority, pauses, quanta },
        };
        if is_news {
            outbox.append_counts(end, is_refresh, &Counts { duration: end.since(start), of });
        }
        is_news
    }
}
