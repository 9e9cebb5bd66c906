//! The numbers that one pipe of one node gives its reports. Several counters may hide behind one name: switches behind
//! a NAT, or the sessions of one switch. So a jump is loss only if the numbers before it do not go on.

use hopscope_model::{Span, Timestamp};

pub const MAX_COUNTERS: usize = 32;
/// Past this many, the oldest is counted as lost at once.
pub const MAX_GAPS: usize = 32;
/// How far the network is expected to move a report from its place.
pub const NEAR: u32 = 64;
/// How far behind the head a report may be, and still be taken for one whose gap was given up.
const FAR: u32 = 1024;
/// A gap no longer than this is hardly the distance between two counters.
const SHORT_GAP: u32 = 8;
/// The reports after which a counter is more than a few repeated ones.
const ESTABLISHED: u64 = 16;
pub const REORDERING_TIMEOUT: Span = Span::from_millis(100);
/// For a counter whose pace is not yet known.
const FIRST_WAIT: Span = Span::from_secs(10);
const LONGEST_WAIT: Span = Span::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub head: u32,
    first: u32,
    pub seen: u64,
    since: Timestamp,
    /// By the stream's `turn`.
    born: u64,
    used: u64,
}

#[derive(Clone, Copy, Debug)]
struct Gap {
    from: u32,
    len: u32,
    sender: u32,
    opened: Timestamp,
    /// From `opened` until it counts as lost. `None` once it has.
    wait: Option<Span>,
    /// The counter had hardly begun, which is when a second one shows.
    is_early: bool,
    /// It may only be the distance to a counter for which there is no room, and so never counts as lost.
    is_in_doubt: bool,
    /// The reports that went on from its lower end, and how often others came between them.
    resumed: u8,
    alternations: u8,
    head_when_resumed: u32,
    /// They were out of order, unless they turn out to be another counter's.
    filled: u32,
}

/// What the numbers showed.
pub enum Finding {
    Skipped,
    Lost {
        sender: u32,
        count: u32,
    },
    Late,
    Reordered(u32),
    /// There are more counters than can be followed.
    Unchecked,
}

#[derive(Clone, Debug)]
pub struct Stream {
    /// The counter that was used last.
    pub front: Counter,
    others: Vec<Counter>,
    gaps: Vec<Gap>,
    mask: u32,
    turn: u64,
    /// The number of the last IPFIX message, and its records past the first if the front has yet to pass them.
    further_records: (u32, u16),
    /// Above zero while the numbers are taken to count messages, and not records.
    message_votes: u8,
    /// The number of an IPFIX message that was next and is not read, and how many numbers it may have used up.
    unread: (u32, u16),
    /// When it last showed more counters than it has room for.
    crowded: Option<Timestamp>,
    /// The head when an open gap was last given up for want of room.
    given_up_at: Option<u32>,
}

impl Stream {
    pub fn new(number: u32, bits: u32, now: Timestamp) -> Self {
        let front = Counter { head: number, first: number, seen: 1, since: now, born: 0, used: 0 };
        Self {
            front,
            others: Vec::new(),
            gaps: Vec::new(),
            mask: u32::MAX >> (32 - bits),
            turn: 0,
            further_records: (0, 0),
            message_votes: 0,
            unread: (0, 0),
            crowded: None,
            given_up_at: None,
        }
    }

    fn distance(&self, from: u32, to: u32) -> u32 {
        to.wrapping_sub(from) & self.mask
    }

    fn counters(&self) -> impl Iterator<Item = &Counter> {
        [&self.front].into_iter().chain(&self.others)
    }

    fn covers(&self, counter: &Counter, number: u32) -> bool {
        self.distance(counter.first, number) <= self.distance(counter.first, counter.head)
    }

    fn gap_at(&self, number: u32) -> Option<usize> {
        self.gaps.iter().rposition(|gap| self.distance(gap.from, number) < gap.len)
    }

    /// Whether it would be natural for this number to come now.
    pub fn expects(&self, number: u32) -> bool {
        self.gap_at(number).is_some()
            || self.counters().any(|counter| (1..=NEAR).contains(&self.distance(counter.head, number)))
    }

    /// The numbers that are missing just before this one. `None` if it goes on from no counter.
    pub fn missing_before(&self, number: u32) -> Option<u32> {
        let mut stream = self.clone();
        stream.pass_records(number);
        let (_, _, ahead) = stream.nearest(number)?;
        (ahead == 1 || stream.gap_at(number).is_none()).then_some(ahead - 1)
    }

    pub fn awaits_any(&self) -> bool {
        self.gaps.iter().any(|gap| gap.wait.is_some())
    }

    /// The counter that `number` follows most closely, and by how much.
    fn nearest(&self, number: u32) -> Option<(usize, Counter, u32)> {
        // A longer jump is taken for a restart: up to a million, but only a small part of a short range.
        let longest = (self.mask >> 6).min(1 << 20);
        let front = self.front;
        let is_front_near =
            front.seen >= ESTABLISHED && (1..=NEAR).contains(&self.distance(front.head, number));
        let counters = self.counters().enumerate().map(|(at, it)| (at, *it, self.distance(it.head, number)));
        counters
            .filter(|(_, _, ahead)| (1..=longest).contains(ahead))
            // A counter that began again passes the place where it had stopped.
            .filter(|(at, counter, _)| *at == 0 || !is_front_near || counter.used > front.born)
            .min_by_key(|(_, _, ahead)| *ahead)
    }

    /// IPFIX numbers its records, but some senders number their messages. Only the next number shows which.
    fn pass_records(&mut self, number: u32) {
        const VOTES: u8 = 4;
        let (first, room) = std::mem::take(&mut self.unread);
        if (1..=u32::from(room)).contains(&self.distance(first, number)) && self.is_next(first) {
            self.front.head = number.wrapping_sub(1);
        }
        let (last, further) = std::mem::take(&mut self.further_records);
        let (step, further) = (self.distance(last, number), u32::from(further));
        if further == 0 || step == 0 {
            return;
        }
        if self.front.head != last || step <= further {
            self.message_votes = VOTES;
        } else if self.message_votes == 0 {
            self.front.head = last.wrapping_add(further);
        } else if step == further + 1 {
            self.message_votes -= 1;
        }
    }

    fn is_next(&self, number: u32) -> bool {
        self.distance(self.front.head, number) == 1
    }

    /// Templates, other records, or those that were cut off, which take up to `room` numbers of IPFIX.
    pub fn pass_unread(&mut self, number: u32, room: u16) {
        self.pass_records(number);
        if self.is_next(number) {
            self.unread = (number, room);
        }
    }

    /// A datagram with `further` records past its first. `is_report` is as for [`Self::advance`].
    pub fn take(
        &mut self,
        (number, sender, now): (u32, u32, Timestamp),
        further: u16,
        is_report: impl Fn() -> bool,
        mut tell: impl FnMut(Finding),
    ) {
        self.pass_records(number);
        let is_late = further > 0 && self.message_votes == 0 && self.gap_at(number).is_some();
        for at in 0..=u32::from(further) * u32::from(is_late) {
            self.advance((number.wrapping_add(at), sender, now), &is_report, &mut tell);
        }
        if !is_late && self.front.head == number {
            self.further_records = (number, further);
        }
    }

    /// `is_report` says that the datagram is surely a report. Any other only fills its place.
    fn advance(
        &mut self,
        (number, sender, now): (u32, u32, Timestamp),
        is_report: impl Fn() -> bool,
        mut tell: impl FnMut(Finding),
    ) {
        self.turn += 1;
        let nearest = self.nearest(number);
        if let Some((at, _, 1)) = nearest {
            return self.move_on(at, number);
        }
        // After a restart or a wrap, a counter passes the gaps of its last round.
        let is_passing = nearest.is_some_and(|(_, it, ahead)| {
            it.seen >= ESTABLISHED && (ahead <= NEAR || self.gap_at(it.head).is_some())
        });
        if let Some(at) = self.gap_at(number).filter(|at| !is_passing || self.gaps[*at].wait.is_some()) {
            return self.fill(at, number, now, tell);
        }
        let is_just_behind = |head| (1..=FAR).contains(&self.distance(number, head));
        if self.given_up_at.is_some_and(is_just_behind)
            && is_just_behind(self.front.head)
            && nearest.is_none_or(|(_, _, ahead)| ahead > SHORT_GAP)
        {
            return tell(Finding::Late);
        }
        // Some senders never count at all.
        if self.counters().any(|counter| counter.head == number && counter.seen == 1) {
            return;
        }
        let is_repeat = |counter: &Counter| {
            counter.seen < ESTABLISHED
                && self.counters().enumerate().any(|(at, other)| {
                    (at == 0 || counter.seen == 1 || other.used > counter.born)
                        && other.seen > 1
                        && self.covers(other, number)
                })
        };
        match nearest.filter(|(_, counter, _)| !is_repeat(counter)) {
            Some((at, counter, ahead)) if ahead <= SHORT_GAP || is_report() => {
                self.move_on(at, number);
                tell(Finding::Skipped);
                let gap = Gap {
                    from: counter.head.wrapping_add(1),
                    len: ahead - 1,
                    sender,
                    opened: now,
                    wait: Some(if ahead - 1 <= SHORT_GAP {
                        REORDERING_TIMEOUT
                    } else {
                        counter.patience(now)
                    }),
                    is_early: counter.seen < ESTABLISHED,
                    is_in_doubt: false,
                    resumed: 0,
                    alternations: 0,
                    head_when_resumed: counter.head,
                    filled: 0,
                };
                self.keep(gap, now, tell)
            }
            None if is_report() => self.begin(number, now, tell),
            _ => {}
        }
    }

    fn move_on(&mut self, at: usize, number: u32) {
        if let Some(other) = at.checked_sub(1) {
            self.front.used = self.turn;
            std::mem::swap(&mut self.front, &mut self.others[other]);
        }
        (self.front.head, self.front.seen) = (number, self.front.seen + 1);
    }

    /// A counter that is not followed looks like a long jump of the one below it, so for a while those prove nothing.
    fn note_crowd(&mut self, now: Timestamp, mut tell: impl FnMut(Finding)) {
        self.crowded = Some(now);
        self.gaps.iter_mut().for_each(|gap| gap.is_in_doubt |= gap.is_long_and_open());
        tell(Finding::Unchecked);
    }

    fn begin(&mut self, number: u32, now: Timestamp, tell: impl FnMut(Finding)) {
        if self.others.len() + 1 == MAX_COUNTERS {
            // Repeated reports fill the list too, but with numbers that have been passed.
            if !self.counters().any(|counter| self.covers(counter, number)) {
                self.note_crowd(now, tell);
            }
            let idlest =
                (0..self.others.len()).min_by_key(|at| (self.others[*at].seen > 1, self.others[*at].used));
            self.others.swap_remove(idlest.unwrap_or(0));
        }
        let counter =
            Counter { head: number, first: number, seen: 1, since: now, born: self.turn, used: self.turn };
        self.others.push(Counter { used: self.turn, ..std::mem::replace(&mut self.front, counter) });
    }

    fn keep(&mut self, mut gap: Gap, now: Timestamp, mut tell: impl FnMut(Finding)) {
        if gap.len == 0 {
            return tell(Finding::Reordered(gap.filled));
        }
        if self.gaps.len() == MAX_GAPS {
            // One counter cannot make this many.
            let early = self.gaps.iter().filter(|gap| gap.is_early && gap.is_long_and_open()).count();
            if early > ESTABLISHED as usize {
                self.note_crowd(now, &mut tell);
            }
            // One just behind the head may be filled at once, and its report would then pass for another counter's.
            let least_open = (0..MAX_GAPS).min_by_key(|at| {
                let Gap { from, len, wait, .. } = self.gaps[*at];
                let is_fresh = self.distance(from.wrapping_add(len), self.front.head) <= NEAR;
                (wait.is_some(), is_fresh, len > SHORT_GAP)
            });
            let mut least_open = self.gaps.remove(least_open.unwrap_or(0));
            if least_open.wait.is_some() && !least_open.is_early {
                self.given_up_at = Some(self.front.head);
            }
            least_open.settle(&mut tell);
        }
        let is_crowded = self.crowded.is_some_and(|then| now.distance_to(then) < LONGEST_WAIT);
        gap.is_in_doubt |= is_crowded && gap.is_long_and_open();
        self.gaps.push(gap);
    }

    fn fill(&mut self, at: usize, number: u32, now: Timestamp, mut tell: impl FnMut(Finding)) {
        let gap = self.gaps.remove(at);
        let below = self.distance(gap.from, number);
        let mut upper = Gap { from: number.wrapping_add(1), len: gap.len - below - 1, ..gap };
        let mut lower = Gap { len: below, filled: 0, ..gap };
        match gap.wait {
            Some(_) => upper.filled += 1,
            None if gap.is_in_doubt => {}
            None => tell(Finding::Late),
        }
        if below > SHORT_GAP {
            (upper.resumed, upper.alternations) = (0, 0);
        } else {
            (lower.wait, lower.resumed) = (gap.wait.map(|_| REORDERING_TIMEOUT), 0);
            upper.resumed = gap.resumed.saturating_add(1);
            upper.alternations =
                gap.alternations.saturating_add((gap.head_when_resumed != self.front.head).into());
            (upper.head_when_resumed, upper.opened) = (self.front.head, now);
        }
        self.keep(lower, now, &mut tell);
        let is_second_counter = below <= SHORT_GAP
            && match upper.len {
                0 => false,
                1..=NEAR => upper.alternations >= 4,
                _ => {
                    let is_overdue = now.since(gap.opened).0 > 2 * REORDERING_TIMEOUT.0;
                    gap.is_early || is_overdue || upper.alternations >= 2 || upper.resumed >= 8
                }
            };
        if !is_second_counter {
            return self.keep(upper, now, tell);
        }
        let end = upper.from.wrapping_add(upper.len) & self.mask;
        let jumped = self.counters().position(|it| self.covers(it, end) && self.covers(it, number));
        if let Some(at) = jumped {
            at.checked_sub(1).map_or(&mut self.front, |other| &mut self.others[other]).first = end;
        }
        self.begin(number, now, tell);
        // It is as old as the others, and has replaced none of them.
        (self.front.seen, self.front.born) = (1 + u64::from(upper.resumed), 0);
    }

    /// Counts as lost what has been missing for long enough, or with no time, all that is missing.
    pub fn settle(&mut self, now: Option<Timestamp>, mut tell: impl FnMut(Finding)) {
        let is_due =
            |gap: &&mut Gap| now.zip(gap.wait).is_none_or(|(now, wait)| now.distance_to(gap.opened) >= wait);
        self.gaps.iter_mut().filter(is_due).for_each(|gap| gap.settle(&mut tell));
    }
}

impl Counter {
    /// How long it must stay silent before a jump from it is taken for loss.
    fn patience(&self, now: Timestamp) -> Span {
        let least = if self.seen < ESTABLISHED { FIRST_WAIT } else { REORDERING_TIMEOUT };
        Span((now.since(self.since).0 / self.seen).saturating_mul(4)).clamp(least, LONGEST_WAIT)
    }
}

impl Gap {
    fn is_long_and_open(&self) -> bool {
        self.len > SHORT_GAP && self.wait.is_some()
    }

    fn settle(&mut self, tell: &mut impl FnMut(Finding)) {
        match self.wait.take() {
            Some(_) if self.is_in_doubt => tell(Finding::Unchecked),
            Some(_) => {
                tell(Finding::Lost { sender: self.sender, count: self.len });
                tell(Finding::Reordered(std::mem::take(&mut self.filled)));
            }
            None => {}
        }
    }
}
