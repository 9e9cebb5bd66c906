//! The order of a queue's reports. They go by different sinks, and so can overtake each other.

use std::net::IpAddr;
use std::num::NonZeroU32;

use hopscope_model::{Span, Timestamp};

/// Reports that arrive further apart are taken in the order of arrival, so a clock that is reset is soon followed.
const HORIZON: Span = Span::from_secs(2);
/// Within the horizon, a 32-bit clock of nanoseconds cannot wrap so far as to seem this little behind.
const MOST_TICKS_BEHIND: u32 = 1 << 30;
/// Further back than this, it is the receiver's clock that has stepped.
const MOST_TIME_BEHIND: Span = Span::from_secs(1);

/// A sequence number that is further behind than this has started over.
const MOST_REPORTS_BEHIND: u32 = 1 << 16;
/// For each queue.
const MAX_SENDERS: usize = 64;

/// When a report saw a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observed {
    pub arrived: Timestamp,
    /// The low bits of the switch's own timestamp, in any unit.
    pub clock: Option<NonZeroU32>,
}

impl Observed {
    /// By the switch's clock where that tells the two apart, and otherwise by the times of arrival.
    pub fn is_before(self, other: Self) -> bool {
        match self.clock.zip(other.clock) {
            Some((own, others)) if own != others => {
                others.get().wrapping_sub(own.get()) < MOST_TICKS_BEHIND
                    && self.arrived.distance_to(other.arrived) < HORIZON
            }
            _ => self.arrived < other.arrived && other.arrived.since(self.arrived) < MOST_TIME_BEHIND,
        }
    }
}

/// A report's place among those of its sender, from its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    /// The address, and the node that the header names.
    pub sender: (IpAddr, Option<u32>),
    /// Each has a sequence of its own.
    pub hw_id: u8,
    pub sequence: u32,
    /// The bits that a sequence number has.
    pub sequence_mask: u32,
    pub clock: Option<NonZeroU32>,
}

impl Sent {
    fn is_before(&self, other: &Self) -> bool {
        match self.clock.zip(other.clock) {
            Some((own, others)) if own != others => others.get().wrapping_sub(own.get()) < MOST_TICKS_BEHIND,
            _ => {
                let behind = other.sequence.wrapping_sub(self.sequence) & self.sequence_mask;
                self.hw_id == other.hw_id && (1..MOST_REPORTS_BEHIND).contains(&behind)
            }
        }
    }
}

/// The newest report of a queue's present episode, or of its last one.
pub struct Newest {
    of_all: Observed,
    /// For hops that have no clock: each sender's newest, and when it arrived.
    by_sender: Vec<(Sent, Timestamp)>,
}

impl Newest {
    pub fn is_after(&self, observed: Observed, sent: Option<&Sent>) -> bool {
        observed.is_before(self.of_all)
            || sent.filter(|_| observed.clock.is_none()).is_some_and(|sent| {
                self.by_sender.iter().find(|(newest, _)| newest.sender == sent.sender).is_some_and(
                    |(newest, arrived)| {
                        sent.is_before(newest) && observed.arrived.distance_to(*arrived) < HORIZON
                    },
                )
            })
    }

    /// Returns whether a sender that could still have ordered a report had to make room.
    pub fn note(slot: &mut Option<Box<Self>>, observed: Observed, sent: Option<&Sent>) -> bool {
        let Self { of_all, by_sender } =
            &mut **slot.get_or_insert_with(|| Box::new(Self { of_all: observed, by_sender: Vec::new() }));
        *of_all = observed;
        let Some(sent) = sent.filter(|_| observed.clock.is_none()) else { return false };
        let own = by_sender.iter().position(|(newest, _)| newest.sender == sent.sender);
        let oldest = || (0..by_sender.len()).min_by_key(|at| by_sender[*at].1);
        match own.or_else(|| if by_sender.len() < MAX_SENDERS { None } else { oldest() }) {
            Some(at) => {
                let (_, arrived) = std::mem::replace(&mut by_sender[at], (*sent, observed.arrived));
                own.is_none() && observed.arrived.distance_to(arrived) < HORIZON
            }
            None => {
                by_sender.push((*sent, observed.arrived));
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_sender_that_makes_room_is_told_of() {
        let mut slot = None;
        let mut note = |node: usize, arrived: Timestamp| {
            let sender = (IpAddr::from([192, 0, 2, 1]), Some(node as u32));
            let sent = Sent { sender, hw_id: 0, sequence: 1, sequence_mask: u32::MAX, clock: None };
            Newest::note(&mut slot, Observed { arrived, clock: None }, Some(&sent))
        };
        assert_eq!((0..MAX_SENDERS + 3).filter(|node| note(*node, Timestamp(1))).count(), 3);
        assert!(!note(1000, Timestamp(1) + HORIZON));
    }
}
