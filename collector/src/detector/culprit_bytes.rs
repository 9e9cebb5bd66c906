//! What each reporter has counted of the flows that filled a queue.

use hashbrown::HashMap;
use hopscope_detect::Rules;
use hopscope_model::{Blame, Culprits, Evidence, QueueKey, Timestamp};
use hopscope_wire::detail::CountLine;
use hopscope_wire::dta::Origin;
use hopscope_wire::record::Record;

use super::{Outcome, Refused};

const MAX_QUEUES: usize = 16_384;
const MAX_REPORTERS: usize = 64;

/// One reporter's.
struct Count {
    origin: Origin,
    number: u16,
    time: Timestamp,
    newest: Evidence,
    /// The count before, which stands until all lines of the newest have come.
    whole: Option<Evidence>,
    /// The sum of its finished counts. A reporter that sees few of a queue's packets finishes many in one episode.
    finished: Option<Evidence>,
}

impl Count {
    fn parts(&self) -> impl Iterator<Item = &Evidence> {
        self.finished.iter().chain([self.whole.as_ref().unwrap_or(&self.newest)])
    }

    fn begin_next(&mut self, line: &CountLine, time: Timestamp, is_congested: bool) {
        let last = std::mem::replace(&mut self.newest, line.heading());
        (self.number, self.time, self.whole) = (line.count, time, None);
        if last.since == line.since {
            self.whole = Some(last);
        } else if is_congested {
            let finished =
                self.finished.get_or_insert_with(|| Evidence { since: last.since, ..Evidence::default() });
            finished.add(&last);
            finished.trim(&last);
        }
    }
}

#[derive(Default)]
pub struct CulpritBytes(HashMap<QueueKey, Vec<Count>>);

impl CulpritBytes {
    pub(super) fn note(
        &mut self,
        record: &Record<'_>,
        queue: QueueKey,
        line: CountLine,
        is_congested: bool,
    ) -> Result<Outcome, Refused> {
        // Another reporter saw the end first.
        if line.is_final && !is_congested {
            return Ok(Outcome::Superseded);
        }
        if self.0.len() >= MAX_QUEUES && !self.0.contains_key(&queue) {
            return Err(Refused::PortTableFull);
        }
        let (counts, origin, time) = (self.0.entry(queue).or_default(), record.origin, record.time);
        if counts.len() < MAX_REPORTERS && counts.iter().all(|count| count.origin != origin) {
            counts.push(Count {
                origin,
                number: line.count,
                time,
                newest: line.heading(),
                whole: None,
                finished: None,
            });
        }
        let Some(count) = counts.iter_mut().find(|count| count.origin == origin) else {
            return Ok(Outcome::Superseded);
        };
        if count.number != line.count {
            count.begin_next(&line, time, is_congested);
        }
        let is_new = line.add_to(&mut count.newest);
        count.whole.take_if(|_| count.newest.flows.len() + count.newest.groups.len() >= line.lines.into());
        Ok(if is_new { Outcome::Applied } else { Outcome::Superseded })
    }

    /// From the sum over the reporters, each of which sees the flows that end at its own sinks.
    pub fn blame(&self, queue: QueueKey) -> Blame {
        let parts = || self.0.get(&queue).into_iter().flatten().flat_map(Count::parts);
        let Some(mut sum) = parts().next().cloned() else { return Blame::default() };
        parts().skip(1).for_each(|part| sum.add(part));
        if parts().all(|part| part.reports > 0) {
            return Blame::judge(sum);
        }
        // A reporter need not say what its count rests on.
        Culprits::rank(sum.flows.iter().map(|it| (it.flow, it.bytes)).collect(), sum.bytes).into()
    }

    /// A reporter sends its count just ahead of the start. An older one is left from an earlier episode.
    pub fn begin(&mut self, queue: QueueKey, started: Timestamp) {
        self.0.entry(queue).and_modify(|counts| counts.retain(|count| count.time >= started));
    }

    pub fn end(&mut self, queue: QueueKey) -> Blame {
        let blame = self.blame(queue);
        self.0.remove(&queue);
        blame
    }

    /// Forgets the counts that no episode has claimed.
    pub fn tidy(&mut self, now: Timestamp, rules: &Rules, is_congested: impl Fn(&QueueKey) -> bool) {
        let is_recent = |count: &Count| now.since(count.time) < rules.expiry;
        self.0.retain(|queue, counts| is_congested(queue) || counts.iter().any(is_recent));
    }
}
