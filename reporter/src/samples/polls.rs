//! Turns two polls of a port's counters into its utilisation and its PFC pauses.

use hopscope_model::{Counted, Counts, LinkKey, PausePort, Span, Timestamp, UNKNOWN_PRIORITY};
use hopscope_wire::vendor::sflow::{Counters, Sflow};

use super::Recent;
use crate::outbox::Outbox;

/// Over less than this, the delay in reading the counters would show as traffic.
const SHORTEST_PERIOD: Span = Span::from_millis(500);
/// Counters that were read late can show more than the port's speed. Past this, they or the speed are wrong.
const MOST_PERCENT: f64 = 200.0;

#[derive(Clone, Copy)]
struct Poll {
    uptime: u32,
    out_octets: Option<u64>,
    /// Sent, then received.
    pauses: [Option<u32>; 2],
    had_pauses: [bool; 2],
}

/// By port and sub-agent, since each sub-agent has its own clock. PFC counters in a sample of their own are kept apart.
#[derive(Default)]
pub struct Polls(Recent<(LinkKey, u32, bool), Poll>);

impl Polls {
    pub fn untracked(&self) -> u64 {
        self.0.untracked
    }

    /// Sends the pauses since the last poll, and returns the percentage of the port's speed that it has sent since.
    pub fn observe(
        &mut self,
        time: Timestamp,
        link: LinkKey,
        (sflow, counters): (&Sflow<'_>, &Counters<'_>),
        outbox: &mut Outbox,
    ) -> Option<u32> {
        let (key, interface) = ((link, sflow.sub_agent, counters.interface.is_some()), counters.interface);
        let mut poll = Poll {
            uptime: sflow.uptime,
            out_octets: interface.and_then(|it| it.out_octets),
            pauses: counters.pfc.map(|pfc| pfc.sent_and_received(sflow.sub_agent)).unwrap_or_default(),
            had_pauses: [false; 2],
        };
        // An agent may send a port's other counters in samples of their own.
        poll.out_octets.or(counters.pfc.map(|_| 0))?;
        let known = self.0.get(&key).copied();
        let period = known.and_then(|(then, last)| match poll.uptime.wrapping_sub(last.uptime) as i32 {
            // The agent has restarted.
            ..0 => None,
            0 => Some(time.since(then)),
            milliseconds => Some(Span::from_millis(milliseconds as u64)),
        });
        let Some((duration, (_, last))) = period.zip(known) else {
            self.0.insert(time, key, poll);
            return None;
        };
        if duration < SHORTEST_PERIOD {
            return None;
        }
        for (at, port) in [PausePort::Sent(link), PausePort::Received(link)].into_iter().enumerate() {
            // A counter that goes back has been cleared.
            let more = poll.pauses[at].zip(last.pauses[at]).map(|(now, then)| now.wrapping_sub(then) as i32);
            if let Some(pauses @ 1..) = more {
                let of =
                    Counted::Pauses { port, priority: UNKNOWN_PRIORITY, pauses: pauses as u64, quanta: 0 };
                outbox.append_counts(time, last.had_pauses[at], &Counts { duration, of });
                poll.had_pauses[at] = true;
            }
        }
        self.0.insert(time, key, poll);
        let bits = 8.0 * poll.out_octets?.checked_sub(last.out_octets?)? as f64;
        let capacity = interface?.speed? as f64 * duration.0 as f64 / 1e9;
        let percent = 100.0 * bits / capacity;
        (percent <= MOST_PERCENT).then(|| percent.round().min(100.0) as u32)
    }
}
