//! Postcarding: gathers the hops of each flow, and says when a path is to be written.

mod route;
mod spread;
mod writer;

use std::collections::VecDeque;

use hashbrown::HashMap;
use hopscope_detect::{Fragment, Spreading};
use hopscope_model::{FlowKey, Path, Span, Timestamp};
use hopscope_wire::dta::{DtaError, Postcard};

use self::route::{Route, WINDOW};
use self::spread::Spread;
pub use self::writer::PathWriter;

/// A switch that thins its postcards sends one for each flow every 2³⁰ ns. A new flow waits for all to have
/// had their turn, or it would seem to be rerouted as each of them spoke.
const FIRST_WAIT: Span = Span::from_millis(1200);
const FORGET_AFTER: Span = Span::from_secs(30);
const FORGET_EVERY: Span = Span::from_secs(5);
const MAX_TURN_TAKERS: usize = 1 << 16;

/// A path that is ready for the collector.
pub struct Joined {
    pub flow: FlowKey,
    pub path: Path,
    pub time: Timestamp,
    pub append: bool,
    pub copies: u8,
    /// For a sample of a spread flow's set.
    pub spread: Option<Fragment>,
}

#[derive(Default)]
struct Gathering {
    route: Route,
    /// Takes the place of the route once the flow is found to be spread over paths.
    spread: Option<Box<Spread>>,
    /// It is in one of the queues.
    is_waiting: bool,
    /// What the next write takes from its postcards: the time is that of the last news, if there was any.
    unwritten: Option<Unwritten>,
}

#[derive(Clone, Copy)]
struct Unwritten {
    time: Timestamp,
    is_news: bool,
    appends: bool,
    copies: u8,
}

pub struct Postcards {
    flows: HashMap<FlowKey, Gathering>,
    max_flows: usize,
    /// Flows and when their wait began: the new ones, then the others. No flow is in them twice.
    queues: [VecDeque<(Timestamp, FlowKey)>; 2],
    /// Paths that need not wait.
    ready: VecDeque<Joined>,
    spreading: Spreading,
    /// The nodes that take turns on the paths of spread flows, and when they last did.
    turn_takers: HashMap<u32, Timestamp>,
    last_forgetting: Timestamp,
    /// Packets of spread flows that made room while their other postcards could still come.
    pub hurried: u64,
}

impl Gathering {
    fn write(&mut self, flow: FlowKey) -> Option<Joined> {
        let Unwritten { time, appends, copies, .. } = self.unwritten.take()?;
        let (path, is_news) = self.route.write();
        Some(Joined { flow, path, time, append: appends && is_news, copies, spread: None })
    }

    fn release(&mut self, now: Timestamp, flow: FlowKey, is_due: bool, ready: &mut VecDeque<Joined>) -> u64 {
        let Some((spread, Unwritten { appends: append, copies, .. })) =
            self.spread.as_mut().zip(self.unwritten)
        else {
            return 0;
        };
        spread.release(now, is_due, |time, path, fragment| {
            ready.push_back(Joined { flow, path, time, append, copies, spread: Some(fragment) })
        })
    }
}

impl Postcards {
    pub fn new(max_flows: usize) -> Self {
        let (flows, queues, ready, spreading, turn_takers, last_forgetting) = Default::default();
        Self { flows, max_flows, queues, ready, spreading, turn_takers, last_forgetting, hurried: 0 }
    }

    pub fn flow_count(&self) -> usize {
        self.flows.len()
    }

    pub fn moves_untracked(&self) -> u64 {
        self.spreading.untracked
    }

    pub fn has_waiting(&self) -> bool {
        !self.ready.is_empty() || self.queues.iter().any(|queue| !queue.is_empty())
    }

    /// [`Self::next_ready`] then has the path as it stood, if the postcard changes it again before its wait is over.
    pub fn take(&mut self, now: Timestamp, postcard: &Postcard) -> Result<(), DtaError> {
        let Postcard { flow, time, is_news, appends, copies, .. } = *postcard;
        if self.flows.len() >= self.max_flows && !self.flows.contains_key(&flow) {
            return Err(DtaError::PostcardTableFull);
        }
        let gathering = self.flows.entry(flow).or_default();
        let time = if time.0 == 0 { now } else { time };
        if gathering.spread.take_if(|spread| spread.has_settled(now)).is_some() {
            (gathering.route, gathering.unwritten) = Default::default();
        }
        if gathering.spread.is_none() {
            let route = &mut gathering.route;
            if route.is_outdated(now, postcard) {
                return Ok(());
            }
            // With sampled postcards, a short flow may never show the node that turns it.
            let takes_turns = |(node, run): (u32, u16)| {
                run <= 2
                    && [node, postcard.hop.node_id].iter().all(|node| self.turn_takers.contains_key(node))
            };
            if route.count(now, postcard).is_some_and(|step| self.spreading.is_spread(&flow, &step))
                || !self.turn_takers.is_empty() && route.displaced(postcard).is_some_and(takes_turns)
            {
                gathering.spread = Some(Spread::new(now, route.hops()).into());
            } else if postcard.is_extra {
                return Ok(());
            }
        }
        if let Some(spread) = &mut gathering.spread {
            let takes_turns =
                spread.take(now, &Postcard { time, ..*postcard }).ok_or(DtaError::TooManyHops)?;
            if takes_turns && self.turn_takers.len() < MAX_TURN_TAKERS {
                self.turn_takers.insert(postcard.hop.node_id, now);
            }
            gathering.route.heard = now;
        } else {
            if gathering.route.must_be_written_before(now, postcard) {
                self.ready.extend(gathering.write(flow));
            }
            gathering.route.take(now, postcard).map_err(|_| DtaError::TooManyHops)?;
        }
        if is_news || gathering.unwritten.is_none_or(|unwritten| !unwritten.is_news) {
            gathering.unwritten = Some(Unwritten { time, is_news, appends, copies });
        }
        if !std::mem::replace(&mut gathering.is_waiting, true) {
            self.queues[usize::from(gathering.route.is_written())].push_back((now, flow));
        }
        self.hurried += gathering.release(now, flow, false, &mut self.ready);
        Ok(())
    }

    pub fn next_ready(&mut self) -> Option<Joined> {
        self.ready.pop_front()
    }

    /// The next path whose wait is over. A clock that has stepped back ends a wait too.
    pub fn next_due(&mut self, now: Timestamp) -> Option<Joined> {
        for (queue, wait) in [FIRST_WAIT, WINDOW].into_iter().enumerate() {
            while self.ready.is_empty()
                && let Some((_, flow)) =
                    self.queues[queue].pop_front_if(|(since, _)| now.distance_to(*since) >= wait)
            {
                let Some(gathering) = self.flows.get_mut(&flow) else { continue };
                self.hurried += gathering.release(now, flow, true, &mut self.ready);
                if gathering
                    .spread
                    .as_ref()
                    .map_or(gathering.route.is_changing(now), |spread| spread.is_waiting())
                {
                    self.queues[1].push_back((now, flow));
                    continue;
                }
                gathering.is_waiting = false;
                if gathering.spread.is_none() {
                    self.ready.extend(gathering.write(flow));
                }
            }
        }
        self.next_ready()
    }

    pub fn forget_silent(&mut self, now: Timestamp) {
        if now.distance_to(self.last_forgetting) >= FORGET_EVERY {
            self.last_forgetting = now;
            self.spreading.forget_old(now);
            self.turn_takers.retain(|_, time| now.distance_to(*time) < FORGET_AFTER);
            self.flows.retain(|_, it| it.is_waiting || now.distance_to(it.route.heard) < FORGET_AFTER);
        }
    }
}
