//! Counts the signs of trouble in a RoCEv2 fabric, before the filter. A healthy flow sends nothing.

mod marks;
mod periods;
mod queue_pairs;
mod retransmissions;

use hopscope_detect::Rules;
use hopscope_model::{FlowCounts, FlowKey, Span, Timestamp};
use hopscope_wire::int::{Format, Report, UsualReport};
use hopscope_wire::pfc::Pause;
use hopscope_wire::roce::{Bth, Role};

use crate::outbox::Outbox;
use marks::{Mark, PostcardJoin, Suspect};
use periods::{Key, Periods};
use queue_pairs::QueuePairs;

/// A flow's postcards are passed over for this long after a report with its whole stack.
const STACK_PRECEDENCE: Span = Span::from_secs(1);

/// One packet, however many reports told of it.
#[derive(Clone, Copy)]
struct Packet {
    time: Timestamp,
    flow: FlowKey,
    bth: Option<Bth>,
    mark: Mark,
    witness: Witness,
}

/// What the packet is known from.
#[derive(Clone, Copy)]
enum Witness {
    /// Unless it is surely the sink's, a switch on the way may have sent it, and the sink will tell again.
    Stack { last_node: u32, hops: u8, is_from_sink: bool },
    /// With the highest TTL among them, which is that of the earliest switch.
    Postcards { hop_limit: u8 },
}

pub struct RoceCounter {
    pairs: QueuePairs,
    periods: Periods,
    postcards: PostcardJoin,
    /// The time of the latest packet or pause.
    latest: Timestamp,
}

impl RoceCounter {
    pub fn new(max_flows: usize) -> Self {
        let (pairs, periods) = (QueuePairs::new(max_flows), Periods::new(max_flows));
        Self { pairs, periods, postcards: PostcardJoin::default(), latest: Timestamp(0) }
    }

    /// Packets and pauses left out because a table was full.
    pub fn uncounted(&self) -> u64 {
        self.pairs.refused + self.periods.refused
    }

    /// Packets that were counted before all their postcards could come.
    pub fn hurried(&self) -> u64 {
        self.postcards.hurried
    }

    pub fn take_usual(
        &mut self,
        time: Timestamp,
        report: &UsualReport<'_>,
        format: &Format,
        rules: &Rules,
        outbox: &mut Outbox,
    ) {
        let mut mark = Mark::None;
        if report.is_marked {
            let rules = rules.for_cell_size(format.depth_per_cell(false));
            mark =
                Mark::by_depth(report.hops.clone().filter_map(|hop| Suspect::of_words(&hop, format, &rules)));
        }
        let (last_node, hops) = report.hops.end();
        let witness = Witness::Stack { last_node, hops, is_from_sink: true };
        self.advance(time, rules, outbox);
        self.count(Packet { time, flow: report.flow, bth: report.bth, mark, witness }, rules);
    }

    /// Takes a report of a RoCEv2 packet. Those of drops and queues are of packets that were not delivered or are
    /// reported again.
    #[inline(never)]
    pub fn take_report(
        &mut self,
        time: Timestamp,
        report: &Report<'_>,
        format: &Format,
        rules: &Rules,
        outbox: &mut Outbox,
    ) {
        let (Some(marks), hops) = (report.packet, report.hops()) else { return };
        let depth_rules = rules.for_cell_size(format.depth_per_cell(report.is_ioam()));
        let mut suspects =
            hops.iter().filter_map(|hop| Suspect::of_hop(hop, format.occupancy(hop), &depth_rules));
        self.advance(time, rules, outbox);
        if report.has_whole_path() {
            let mark = if marks.is_marked { Mark::by_depth(suspects) } else { Mark::None };
            let last_node = hops.last().and_then(|hop| hop.node_id).unwrap_or(u32::MAX);
            let witness =
                Witness::Stack { last_node, hops: hops.len() as u8, is_from_sink: !report.may_lack_hops() };
            self.count(Packet { time, flow: report.flow, bth: report.bth, mark, witness }, rules);
        } else if let Some(suspect) = suspects.next().filter(|_| report.is_postcard())
            && let Some(earlier) = self.postcards.add(time, (report.flow, report.bth), marks, suspect)
        {
            self.count(earlier, rules);
        }
    }

    pub fn take_pause(&mut self, time: Timestamp, pause: &Pause, rules: &Rules, outbox: &mut Outbox) {
        self.advance(time, rules, outbox);
        for (priority, quanta) in (0..).zip(pause.quanta).filter(|(_, quanta)| *quanta > 0) {
            if let Some(period) = self.periods.open(Key::Pauses(pause.port, priority), time, time, rules) {
                period.add_pause(quanta);
            }
        }
    }

    #[inline]
    fn advance(&mut self, time: Timestamp, rules: &Rules, outbox: &mut Outbox) {
        self.tick(time, rules, outbox);
        self.latest = time;
    }

    /// Sends the counts of the periods that have ended.
    #[inline]
    pub fn tick(&mut self, now: Timestamp, rules: &Rules, outbox: &mut Outbox) {
        while let Some(packet) = self.postcards.take_complete(now) {
            self.count(packet, rules);
        }
        if self.periods.is_any_due(now, rules) {
            self.periods.close_due(now, &mut self.pairs, rules, outbox);
        }
        self.pairs.forget_silent(now, rules);
    }

    /// Sends all that has been counted, since no more reports will come.
    pub fn finish(&mut self, rules: &Rules, outbox: &mut Outbox) {
        while let Some(packet) = self.postcards.take_complete(Timestamp::NEVER) {
            self.count(packet, rules);
        }
        self.periods.close_all(self.latest, &mut self.pairs, outbox);
    }

    #[inline]
    fn count(&mut self, packet: Packet, rules: &Rules) {
        let Packet { time, flow, bth, mark, witness } = packet;
        // With no header to follow, there is nothing to remember until a packet is marked.
        let Some(pair) = self.pairs.find_or_add(flow, time, bth.is_some() || mark != Mark::None) else {
            return;
        };
        let Some(retransmissions) = pair.observe(time, flow, bth, witness) else { return };
        let role = bth.map(|bth| bth.role);
        if mark != Mark::None || retransmissions > 0 || matches!(role, Some(Role::Nak { .. } | Role::Cnp)) {
            self.count_trouble(packet, retransmissions, rules);
        }
    }

    #[inline(never)]
    fn count_trouble(
        &mut self,
        Packet { time, flow, bth, mark, .. }: Packet,
        retransmissions: u64,
        rules: &Rules,
    ) {
        let ecn_marked = u64::from(mark != Mark::None);
        let mut own = FlowCounts { ecn_marked, retransmissions, ..FlowCounts::default() };
        let mut answered = FlowCounts::default();
        match bth.map(|bth| bth.role) {
            Some(Role::Cnp) => answered.cnps = 1,
            Some(Role::Nak { is_sequence_error }) => {
                (answered.naks, answered.sequence_naks) = (1, is_sequence_error.into())
            }
            _ => {}
        }
        if answered != FlowCounts::default() {
            match self.pairs.other_end(flow) {
                Some(sender) => self.add(sender, time, answered, Mark::None, rules),
                None => (own.unmatched_naks, own.unmatched_cnps) = (answered.naks, answered.cnps),
            }
        }
        if own != FlowCounts::default() {
            self.add(flow, time, own, mark, rules);
        }
        if let Mark::At(queue) = mark
            && let Some(period) = self.periods.open(Key::Queue(queue), time, time, rules)
        {
            period.add(FlowCounts { ecn_marked, ..FlowCounts::default() }, Mark::None);
        }
    }

    fn add(&mut self, flow: FlowKey, time: Timestamp, counts: FlowCounts, mark: Mark, rules: &Rules) {
        if let Some(pair) = self.pairs.find_or_add(flow, time, false)
            && let Some(period) =
                self.periods.open(Key::Flow(flow.queue_pair()), pair.counted_since, time, rules)
        {
            pair.is_in_period = true;
            period.flow = pair.flow;
            period.add(counts, mark);
        }
    }
}
