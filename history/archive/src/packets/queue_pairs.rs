//! Loss, reordering and retransmission among the requests of each RoCEv2 queue pair.
//!
//! A gap in the numbers may be loss, a packet that took a longer path, or sampling, and only later packets tell which.
//! So each packet is held for a moment, and judged as it leaves.

use std::collections::{BTreeMap, HashMap, VecDeque};

use hopscope_model::{FlowKey, LossUnknown, Packet, Span, Timestamp};
use hopscope_wire::detail::{PacketStamps, Takes};
use hopscope_wire::roce::{MAX_STEP_BACK, Psn, SAME_PACKET_WITHIN};

use super::coverage::Coverage;

/// A packet is held for this long, or until this many are.
pub const HOLD: Span = Span::from_millis(250);
const MAX_HELD: usize = 1 << 16;
/// After this silence, the number of a queue pair may belong to a new connection.
const SILENCE: Span = Span::from_secs(30);
/// Further ahead than this is a new connection too.
const MAX_STEP_AHEAD: i32 = 1 << 20;
/// How far a new connection's places are from the last one's.
const APART: i64 = 1 << 32;
/// A READ takes a number for each packet of its answer, whose size is one of these.
const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];

/// The first packet that had a number.
#[derive(Clone, Copy)]
struct Request {
    takes: Takes,
    report_gaps: u16,
    /// The packet that was first sent never came.
    was_resent: bool,
    is_judged: bool,
}

enum Arrival {
    /// With its place, which is its number without the wrap.
    First {
        place: i64,
        is_late: bool,
    },
    Again,
    /// A second report of one packet.
    Copy,
}

#[derive(Default)]
struct QueuePair {
    /// Those that are held, and the last one before them.
    requests: BTreeMap<i64, Request>,
    highest: (i64, Psn),
    lowest: i64,
    last: (i64, Timestamp),
    /// Late places that have come one after the other. If one that came before follows, the sender has gone back.
    late_run: Vec<i64>,
    is_resending: bool,
    /// The most numbers by which a packet has been overtaken.
    overtaken_by: i64,
    /// How often each of [`MTUS`] has explained the step after a READ.
    mtu_votes: [u64; MTUS.len()],
    coverage: Coverage,
    report_gaps: u16,
    is_every_packet_reported: bool,
    held: usize,
}

#[derive(Default)]
pub struct QueuePairs {
    pairs: HashMap<FlowKey, QueuePair>,
    held: VecDeque<(Packet, Arrival)>,
    swept: Timestamp,
}

impl Request {
    /// `None` for a READ whose length is not known.
    fn numbers(self, mtu: u32) -> Option<i64> {
        match self.takes {
            Takes::One => Some(1),
            Takes::Read(len) => len.map(|len| len.div_ceil(mtu).max(1).into()),
        }
    }

    /// The numbers that are surely missing if the next request is `step` ahead.
    fn missing_before(self, step: i64) -> i64 {
        if step >= APART / 2 { 1 } else { self.numbers(MTUS[0]).map_or(0, |most| (step - most).max(0)) }
    }
}

impl QueuePair {
    fn arrive(&mut self, time: Timestamp, psn: Psn, request: Request) -> Arrival {
        let ((highest, highest_psn), (last, last_time)) = (self.highest, self.last);
        let ahead = psn.distance_from(highest_psn);
        let is_anew = self.requests.is_empty()
            || !(-MAX_STEP_BACK..=MAX_STEP_AHEAD).contains(&ahead)
            || ahead <= 0 && time.distance_to(last_time) >= SILENCE;
        let place = highest + if is_anew { APART } else { ahead.into() };
        (self.last, self.report_gaps) = ((place, time), request.report_gaps);
        if place == last && time.distance_to(last_time) < SAME_PACKET_WITHIN {
            return Arrival::Copy;
        }
        // A slow packet may land among those that are sent again, so only the very next number goes on with a run.
        let is_next = place > last
            && self.requests.get(&last).map_or(place == last + 1, |it| it.missing_before(place - last) == 0);
        if place > highest || !is_next {
            self.overtaken_by =
                self.overtaken_by.max(self.late_run.first().map_or(0, |first| highest - first));
            self.late_run.clear();
            self.is_resending = false;
        }
        let before = self.requests.range(..=place).next_back().map(|(at, it)| (*at, *it));
        let after = self.requests.range(place + 1..).next().map(|(at, it)| (*at, *it));
        // A READ is taken up again in the middle of its numbers.
        let is_taken = |(at, it): (i64, Request)| {
            place == at || place < highest && it.numbers(MTUS[4]) > Some(place - at)
        };
        // Unless the sender is going back once more, the packet that was taken for lost was only slow.
        if let Some(resent) =
            self.requests.get_mut(&place).filter(|it| it.was_resent && !it.is_judged && !self.is_resending)
        {
            resent.was_resent = false;
            self.late_run.push(place);
            return Arrival::Again;
        }
        if before.is_some_and(is_taken) || after.is_some_and(|(_, it)| it.is_judged) {
            self.is_resending = true;
            for place in self.late_run.drain(..) {
                self.requests.entry(place).and_modify(|request| request.was_resent = true);
            }
            return Arrival::Again;
        }

        let gaps = [
            (1, before.map(|(at, it)| it.missing_before(place - at))),
            (1, after.map(|(at, _)| request.missing_before(at - place))),
            (-1, before.zip(after).map(|((from, it), (to, _))| it.missing_before(to - from))),
        ];
        let sum = |weigh: fn(i64) -> i64| gaps.iter().map(|(sign, gap)| sign * weigh(gap.unwrap_or(0))).sum();
        self.coverage.add(sum(i64::signum), sum(|missing| missing));
        if place > highest {
            self.highest = (place, psn);
            if let Some((at, read @ Request { takes: Takes::Read(_), .. })) = before {
                let votes = self.mtu_votes.iter_mut().zip(MTUS);
                votes.for_each(|(votes, mtu)| *votes += u64::from(read.numbers(mtu) == Some(place - at)));
            }
        } else if !self.is_resending {
            self.late_run.push(place);
        }
        self.lowest = if is_anew { place } else { self.lowest.min(place) };
        self.requests.insert(place, Request { was_resent: self.is_resending, ..request });
        Arrival::First { place, is_late: place < highest }
    }

    /// The packets that a gap of `step` numbers behind this request has lost.
    fn lost_after(&self, request: Request, step: i64) -> i64 {
        let likeliest = self.mtu_votes.into_iter().zip(MTUS).rev().max_by_key(|(votes, _)| *votes);
        let mtu = likeliest.filter(|(votes, _)| *votes > 0 || request.takes == Takes::One);
        match mtu.and_then(|(_, mtu)| request.numbers(mtu)) {
            // Lost READs are taken to be as long as the one before them.
            Some(own) if (own + 1..APART / 2).contains(&step) => ((step - own + own / 2) / own).max(1),
            _ => 0,
        }
    }

    /// Of the packets numbered just before this one.
    fn loss_before(&self, place: i64, own: Request) -> Result<i64, LossUnknown> {
        let (mut lost, mut next, mut report_gaps) = (0, place, own.report_gaps);
        for (&at, &request) in self.requests.range(..place).rev() {
            // At either end of what was seen, a packet on a longer path may have come before it, or may yet.
            let is_at_edge = (next - 1 + self.overtaken_by >= self.highest.0)
                || (0..self.overtaken_by).contains(&(at - self.lowest));
            lost += i64::from(request.was_resent)
                + if is_at_edge { 0 } else { self.lost_after(request, next - at) };
            (next, report_gaps) = (at, request.report_gaps);
            if !request.was_resent {
                break;
            }
        }
        let until = if self.overtaken_by == 0 { own.report_gaps } else { self.report_gaps };
        if lost > 0 && report_gaps != until { Err(LossUnknown::ReportsLost) } else { Ok(lost) }
    }

    fn judge(&mut self, packet: Packet, arrival: Arrival) -> Packet {
        let (mut loss, mut reordered, mut retransmitted) = (Ok(0), false, matches!(arrival, Arrival::Again));
        if let Arrival::First { place, is_late } = arrival
            && let Some(request) = self.requests.get_mut(&place)
        {
            request.is_judged = true;
            let request = *request;
            (reordered, retransmitted) = (is_late && !request.was_resent, request.was_resent);
            loss = if request.was_resent { loss } else { self.loss_before(place, request) };
            while self.requests.values().take(2).filter(|request| request.is_judged).count() == 2 {
                self.requests.pop_first();
            }
        }
        if !self.is_every_packet_reported && !self.coverage.is_whole() {
            loss = Err(LossUnknown::Sampled);
        }
        let (reordered, retransmitted) = (Some(reordered), Some(retransmitted));
        Packet { lost: loss.ok(), loss_unknown: loss.err(), reordered, retransmitted, ..packet }
    }
}

impl QueuePairs {
    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn hold(&mut self, packet: Packet, psn: Psn, takes: Takes, stamps: &PacketStamps) {
        let now = packet.received;
        if now.distance_to(self.swept) >= SILENCE {
            self.swept = now;
            self.pairs.retain(|_, pair| pair.held > 0 || now.distance_to(pair.last.1) < SILENCE);
        }
        let pair = self.pairs.entry(packet.flow.queue_pair()).or_default();
        (pair.held, pair.is_every_packet_reported) = (pair.held + 1, stamps.is_every_packet_reported);
        let request = Request { takes, report_gaps: stamps.report_gaps, was_resent: false, is_judged: false };
        self.held.push_back((packet, pair.arrive(now, psn, request)));
    }

    /// The oldest packet, if it has been held for long enough by `now`.
    pub fn release(&mut self, now: Timestamp) -> Option<Packet> {
        let is_full = self.held.len() >= MAX_HELD;
        self.held.front().filter(|(packet, _)| is_full || now.distance_to(packet.received) >= HOLD)?;
        let (packet, arrival) = self.held.pop_front()?;
        let pair = self.pairs.entry(packet.flow.queue_pair()).or_default();
        pair.held -= 1;
        Some(pair.judge(packet, arrival))
    }
}
