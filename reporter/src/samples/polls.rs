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
    /// While a counter reads zero, what it read before. An agent that fails to read a port sends zeros, and only the
    /// next reading tells those from counters that were cleared.
    octets_before_zero: Option<u64>,
    /// With how long before this poll that was.
    pauses_before_zero: [Option<(u32, Span)>; 2],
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
            octets_before_zero: None,
            pauses_before_zero: [None; 2],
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
        if poll.out_octets == Some(0) {
            poll.octets_before_zero = last.out_octets.filter(|it| *it > 0).or(last.octets_before_zero);
        }
        let octets = poll.out_octets.zip(last.out_octets).and_then(|(now, then)| now.checked_sub(then));
        let percent = octets
            .zip(interface.and_then(|it| it.speed))
            .map(|(octets, speed)| 100.0 * (8.0 * octets as f64) / (speed as f64 * duration.0 as f64 / 1e9));
        let has_resumed = poll.out_octets.zip(last.octets_before_zero).map(|(now, before)| now >= before);
        let were_zeros_false = last.out_octets == Some(0) && percent.is_some_and(|it| it > MOST_PERCENT);
        for (at, port) in [PausePort::Sent(link), PausePort::Received(link)].into_iter().enumerate() {
            let Some((now, then)) = poll.pauses[at].zip(last.pauses[at]) else { continue };
            let before_zero = last.pauses_before_zero[at]
                .map(|(count, age)| (count, Span(age.0.saturating_add(duration.0))));
            if now == 0 {
                poll.pauses_before_zero[at] = if then > 0 { Some((then, duration)) } else { before_zero };
                continue;
            }
            let (then, duration) = match before_zero {
                Some((count, age)) if has_resumed != Some(false) && now >= count => (count, age),
                // No earlier reading says where it stood.
                None if were_zeros_false && has_resumed.is_none() => continue,
                _ => (then, duration),
            };
            // A counter that goes back has been cleared.
            if let pauses @ 1.. = now.wrapping_sub(then) as i32 {
                let of =
                    Counted::Pauses { port, priority: UNKNOWN_PRIORITY, pauses: pauses as u64, quanta: 0 };
                outbox.append_counts(time, last.had_pauses[at], &Counts { duration, of });
                poll.had_pauses[at] = true;
            }
        }
        self.0.insert(time, key, poll);
        let percent = percent.filter(|it| *it <= MOST_PERCENT && has_resumed != Some(true))?;
        Some(percent.round().min(100.0) as u32)
    }
}
