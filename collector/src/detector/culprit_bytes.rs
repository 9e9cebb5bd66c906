//! What each reporter has counted of the flows that filled a queue.

use hashbrown::HashMap;
use hopscope_detect::Rules;
use hopscope_model::{Blame, Culprits, FlowKey, MAX_CULPRITS, QueueKey, Timestamp};
use hopscope_wire::detail::FlowBytes;
use hopscope_wire::dta::Origin;
use hopscope_wire::record::Record;

use super::{Outcome, Refused};

const MAX_QUEUES: usize = 16_384;
const MAX_REPORTERS: usize = 64;

struct Count {
    origin: Origin,
    number: u16,
    time: Timestamp,
    total: u64,
    flows: Vec<(FlowKey, u64)>,
}

#[derive(Default)]
pub struct CulpritBytes(HashMap<QueueKey, Vec<Count>>);

impl CulpritBytes {
    pub(super) fn note(
        &mut self,
        record: &Record<'_>,
        queue: QueueKey,
        line: FlowBytes,
        is_congested: bool,
    ) -> Result<Outcome, Refused> {
        // Another reporter saw the end first.
        if line.is_final && !is_congested {
            return Ok(Outcome::Superseded);
        }
        if self.0.len() >= MAX_QUEUES && !self.0.contains_key(&queue) {
            return Err(Refused::PortTableFull);
        }
        let counts = self.0.entry(queue).or_default();
        counts.retain(|count| count.origin != record.origin || count.number == line.count);
        if counts.len() < MAX_REPORTERS && counts.iter().all(|count| count.origin != record.origin) {
            let (origin, time) = (record.origin, record.time);
            counts.push(Count { origin, number: line.count, time, total: line.total, flows: Vec::new() });
        }
        let is_new = |count: &Count| count.flows.iter().all(|(flow, _)| *flow != line.flow);
        match counts.iter_mut().find(|count| count.origin == record.origin) {
            Some(count) if count.flows.len() < MAX_CULPRITS && is_new(count) => {
                count.flows.push((line.flow, line.bytes));
                Ok(Outcome::Applied)
            }
            _ => Ok(Outcome::Superseded),
        }
    }

    /// The sum over the reporters, each of which sees the flows that end at its own sinks.
    pub fn blame(&self, queue: QueueKey) -> Blame {
        let (mut sums, mut total) = (Vec::<(FlowKey, u64)>::new(), 0_u64);
        for count in self.0.get(&queue).into_iter().flatten() {
            total = total.saturating_add(count.total);
            for &(flow, bytes) in &count.flows {
                match sums.iter_mut().find(|(known, _)| *known == flow) {
                    Some((_, sum)) => *sum = sum.saturating_add(bytes),
                    None => sums.push((flow, bytes)),
                }
            }
        }
        Culprits::rank(sums, total).into()
    }

    /// A reporter sends its count just ahead of the start. An older one is left from an earlier episode.
    pub fn begin(&mut self, queue: QueueKey, started: Timestamp) {
        self.0.entry(queue).and_modify(|counts| counts.retain(|count| count.time >= started));
    }

    pub fn end(&mut self, queue: QueueKey) -> Blame {
        let culprits = self.blame(queue);
        self.0.remove(&queue);
        culprits
    }

    /// Forgets the counts that no episode has claimed.
    pub fn tidy(&mut self, now: Timestamp, rules: &Rules, is_congested: impl Fn(&QueueKey) -> bool) {
        let is_recent = |count: &Count| now.since(count.time) < rules.expiry;
        self.0.retain(|queue, counts| is_congested(queue) || counts.iter().any(is_recent));
    }
}
