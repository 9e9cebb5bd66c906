//! Turns records into events.

mod crossings;
mod culprit_bytes;
mod flows;
mod packets;
mod ports;
mod sets;
pub mod statistics;

use hopscope_detect::EventSink;
use hopscope_detect::Rules;
use hopscope_model::ledger::CollectorLedger;
use hopscope_model::{Body, ClockStep, Counts, FlowKey, Reason, Span, Timestamp};
use hopscope_wire::RefusalCounts;
use hopscope_wire::record::{Content, Record};

pub use flows::FlowScan;
use flows::Flows;
pub use packets::PacketSink;
use packets::Packets;
use ports::Ports;
use statistics::Statistics;

hopscope_wire::refusals! {
    Refused {
        NotARecord = "not_a_record": "the cell is whole but holds no known kind of record",
        FlowTableFull = "flow_table_full": "there are collector.max_flows live flows already",
        NoPacketStore = "no_packet_store": "a watched packet came to a command that stores none",
        SetTableFull = "set_table_full": "the sets of paths have too many members already",
        PortTableFull = "port_table_full": "too many queues and links are followed already",
    }
}

type Emitter = hopscope_detect::Emitter<crate::Bookmark>;

/// Allowed for a record's way from its reporter, before that reporter is given up on.
const TRANSIT: Span = Span::from_secs(1);

/// What became of a record that was not refused.
enum Outcome {
    Applied,
    Superseded,
}

pub struct Detector {
    rules: Rules,
    pub flows: Flows,
    pub ports: Ports,
    pub emitter: Emitter,
    pub packets: Packets,
    pub statistics: Statistics,
    refused: RefusalCounts<Refused>,
    last_expiry: Timestamp,
}

impl Detector {
    pub fn new(rules: Rules, max_flows: usize, sink: EventSink) -> Self {
        let (ports, packets, refused, last_expiry) = Default::default();
        Self {
            rules,
            flows: Flows::new(max_flows),
            ports,
            packets,
            statistics: Statistics::default(),
            emitter: Emitter::new(sink),
            refused,
            last_expiry,
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn adopt(&mut self, rules: Rules) {
        self.flows.extend_timeout(&self.rules, &rules);
        self.ports.forget_rules();
        self.rules = rules;
    }

    pub fn refuse(&mut self, cause: Refused) {
        self.refused.count(cause);
    }

    /// Whether an entry has come before. `tail` is the place after it.
    #[inline]
    pub fn is_repeat(&mut self, list: usize, tail: u32, record: &Record<'_>) -> bool {
        match record.content {
            _ if !record.is_ordered => false,
            Content::Statistics { .. } if list == statistics::LIST => {
                !self.statistics.admits(tail.wrapping_sub(1), record)
            }
            _ => !self.emitter.bookmark.admits(list, record),
        }
    }

    /// Moves the journal's bookmark up to `tail`, but not past statistics that have yet to be stored.
    #[inline]
    pub fn begin_entry(&mut self, list: usize, tail: u32) {
        let unstored = self.statistics.first_unstored().filter(|_| list == statistics::LIST);
        self.emitter.begin_entry().lists.tails[list] = unstored.unwrap_or(tail);
    }

    pub fn apply(&mut self, now: Timestamp, mut record: Record<'_>, counts: &mut CollectorLedger) {
        if record.time.0 == 0 && !record.keeps_time {
            record.time = now;
        }
        let (rules, emitter) = (&self.rules, &mut self.emitter);
        if record.origin.reporter == hopscope_wire::dta::Origin::TRANSLATOR
            && let Content::Path { sample, .. } | Content::Spread { sample, .. } = record.content
        {
            self.statistics.learn_places(sample.hops);
        }
        let outcome = match record.content {
            Content::Path { flow, sample } | Content::Spread { flow, sample, .. } => {
                self.flows.observe(now, &record, flow, sample, rules, emitter)
            }
            Content::Crossing { flow, hop } => {
                self.flows.observe_crossing(now, &record, (flow, hop), rules, emitter)
            }
            Content::SetLatency { flow, latency } => {
                self.flows.observe_latency(&record, flow, latency, rules, emitter);
                Ok(Outcome::Applied)
            }
            Content::SetPart { payload } => self.flows.sets.take_part(now, &record, payload, rules, emitter),
            Content::DeadLink { payload, .. } => self.flows.sets.take_link(record.time, payload, emitter),
            Content::Expired { flow, .. } => Ok(self.flows.expire(&record, flow, emitter)),
            Content::Queue { queue, sample } => {
                self.ports.observe_queue(now, &record, queue, sample, rules, emitter)
            }
            Content::QueueSilent { queue, peak } => {
                Ok(self.ports.hear_silence(&record, queue, peak, emitter))
            }
            Content::Link { link, utilization } => {
                self.ports.observe_link(now, &record, link, utilization, rules, emitter)
            }
            Content::CulpritBytes { queue, line } => self.ports.note_culprit_bytes(&record, queue, line),
            Content::Packet { flow, stamps } => self.packets.push(flow, record.time, stamps),
            Content::Statistics { rows } => self.statistics.add_rows(record.time, rows),
            Content::FlowCounts { flow, numbers } => emit_counts(&record, Some(flow), numbers, emitter),
            Content::PortCounts { numbers, .. } => emit_counts(&record, None, numbers, emitter),
            Content::Drop { flow, queue, cause } => {
                self.statistics.count_drop(record.time, self.flows.path_of(&flow));
                let (link, queue_id, name) = (queue.link(), queue.queue_id(), cause.name());
                emitter.emit(
                    record.time,
                    Reason::Dropped,
                    Body::Drop { flow, link, queue_id, code: cause.code, name },
                );
                Ok(Outcome::Applied)
            }
        };
        match outcome {
            Ok(Outcome::Applied) => counts.records_applied += 1,
            Ok(Outcome::Superseded) => counts.records_superseded += 1,
            Err(cause) => self.refuse(cause),
        }
    }

    pub fn follow_clock(&mut self, step: ClockStep) {
        self.flows.follow_clock(step);
        self.ports.follow_clock(step);
    }

    /// Ends what its reporter has not ended: that reporter keeps no state, or has died.
    pub fn end_abandoned(&mut self, now: Timestamp, counts: &mut CollectorLedger) {
        let elapsed = now.since(std::mem::replace(&mut self.last_expiry, now));
        counts.flows_abandoned += self.flows.expire_abandoned(now, elapsed, &self.rules, &mut self.emitter);
        self.ports.end_abandoned(now, &self.rules, &mut self.emitter);
        self.flows.advance_sets(now, &self.rules, &mut self.emitter);
        self.flows.sets.expire(now, &self.rules, &mut self.emitter);
    }

    pub fn flush_sets(&mut self, now: Timestamp) {
        let Self { flows: Flows { spray, sets, .. }, rules, emitter, .. } = self;
        spray.flush(rules, |news| sets.take_own(now, news, rules, emitter));
        emitter.flush();
    }

    pub fn ledger(&self, counts: &CollectorLedger) -> CollectorLedger {
        CollectorLedger {
            flows: self.flows.count(),
            path_sets: self.flows.sets.count(),
            paths_unlisted: self.flows.spray.unlisted + self.flows.crossings.unlisted,
            links_unjudged: self.flows.spray.links_unjudged(),
            moves_untracked: self.flows.spray.moves_untracked(),
            bookmarks_forgotten: self.emitter.bookmark.forgotten + self.statistics.streams_forgotten(),
            rejected: self.refused.tally(),
            events: self.emitter.tally(),
            ..counts.clone()
        }
    }
}

/// The reporter has chosen the periods, and those of several reporters add up, so there is nothing to keep.
fn emit_counts(
    record: &Record<'_>,
    flow: Option<FlowKey>,
    numbers: &[[u8; 8]],
    emitter: &mut Emitter,
) -> Result<Outcome, Refused> {
    let numbers = Vec::from_iter(numbers.iter().copied().map(u64::from_be_bytes));
    let counts = Counts::from_numbers(flow, &numbers).ok_or(Refused::NotARecord)?;
    emitter.emit(
        record.time,
        if record.refresh { Reason::Refresh } else { Reason::New },
        Body::Counts(counts.into()),
    );
    Ok(Outcome::Applied)
}

/// The record that a key was last updated from.
#[derive(Clone, Copy)]
struct Version {
    origin: hopscope_wire::dta::Origin,
    stamp: u32,
    time: Timestamp,
}

impl Version {
    /// Stamps could have wrapped between two records this far apart.
    const STAMP_HORIZON: Span = Span::from_secs(60);

    fn of(record: &Record<'_>) -> Self {
        Self { origin: record.origin, stamp: record.stamp, time: record.time }
    }

    /// One reporter's records are ordered by their stamps. Between reporters, the newest stands.
    fn is_replaced_by(self, record: &Record<'_>) -> bool {
        if self.origin != record.origin {
            // Beside a path from a stack, postcards are only the sink's report of its own hop.
            let [was_joined, is_joined] =
                [self.origin, record.origin].map(|it| it.reporter == hopscope_wire::dta::Origin::TRANSLATOR);
            return if was_joined == is_joined { record.time >= self.time } else { was_joined };
        }
        record.stamp.wrapping_sub(self.stamp) as i32 > 0 || record.time.since(self.time) > Self::STAMP_HORIZON
    }
}

/// Whether a record refreshes its key. For a reporter that keeps no time, the collector does.
fn take_refresh(record: &Record<'_>, refreshed: &mut Timestamp, rules: &Rules) -> bool {
    let refresh = record.refresh || !record.keeps_time && rules.is_refresh_due(*refreshed, record.time);
    if refresh {
        *refreshed = record.time;
    }
    refresh
}
