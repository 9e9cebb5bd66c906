//! Postcarding: gathers the hops of each flow, and says when a path is to be written.

mod route;
mod writer;

use std::collections::VecDeque;

use hashbrown::HashMap;
use hopscope_model::{FlowKey, Path, Span, Timestamp};
use hopscope_wire::dta::{DtaError, Postcard};

use self::route::{Route, WINDOW};
pub use self::writer::PathWriter;

/// A switch that thins its postcards sends one for each flow every 2³⁰ ns. A new flow waits for all to have
/// had their turn, or it would seem to be rerouted as each of them spoke.
const FIRST_WAIT: Span = Span::from_millis(1200);
const FORGET_AFTER: Span = Span::from_secs(30);
const FORGET_EVERY: Span = Span::from_secs(5);

/// A path that is ready for the collector.
pub struct Joined {
    pub flow: FlowKey,
    pub path: Path,
    pub time: Timestamp,
    pub append: bool,
    pub copies: u8,
}

#[derive(Default)]
struct Gathering {
    route: Route,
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
    last_forgetting: Timestamp,
}

impl Gathering {
    fn write(&mut self, flow: FlowKey) -> Option<Joined> {
        let Unwritten { time, appends, copies, .. } = self.unwritten.take()?;
        let (path, is_news) = self.route.write();
        Some(Joined { flow, path, time, append: appends && is_news, copies })
    }
}

impl Postcards {
    pub fn new(max_flows: usize) -> Self {
        Self { flows: HashMap::new(), max_flows, queues: Default::default(), last_forgetting: Timestamp(0) }
    }

    pub fn flow_count(&self) -> usize {
        self.flows.len()
    }

    pub fn has_waiting(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    /// Returns the path as it stood, if the postcard changes it again before its wait is over.
    pub fn take(&mut self, now: Timestamp, postcard: &Postcard) -> Result<Option<Joined>, DtaError> {
        let Postcard { flow, time, is_news, appends, copies, .. } = *postcard;
        if self.flows.len() >= self.max_flows && !self.flows.contains_key(&flow) {
            return Err(DtaError::PostcardTableFull);
        }
        let gathering = self.flows.entry(flow).or_default();
        if gathering.route.is_outdated(now, postcard) {
            return Ok(None);
        }
        let earlier =
            gathering.route.must_be_written_before(now, postcard).then(|| gathering.write(flow)).flatten();
        // A path that is full has pushed no hop off, and so had nothing to write first.
        gathering.route.take(now, postcard).map_err(|_| DtaError::TooManyHops)?;
        if is_news || gathering.unwritten.is_none_or(|unwritten| !unwritten.is_news) {
            let time = if time.0 == 0 { now } else { time };
            gathering.unwritten = Some(Unwritten { time, is_news, appends, copies });
        }
        if !std::mem::replace(&mut gathering.is_waiting, true) {
            self.queues[usize::from(gathering.route.is_written())].push_back((now, flow));
        }
        Ok(earlier)
    }

    /// The next path whose wait is over. A clock that has stepped back ends a wait too.
    pub fn next_due(&mut self, now: Timestamp) -> Option<Joined> {
        for (queue, wait) in [FIRST_WAIT, WINDOW].into_iter().enumerate() {
            while let Some((_, flow)) =
                self.queues[queue].pop_front_if(|(since, _)| now.distance_to(*since) >= wait)
            {
                let Some(gathering) = self.flows.get_mut(&flow) else { continue };
                if gathering.route.is_changing(now) {
                    self.queues[1].push_back((now, flow));
                    continue;
                }
                gathering.is_waiting = false;
                if let Some(joined) = gathering.write(flow) {
                    return Some(joined);
                }
            }
        }
        None
    }

    pub fn forget_silent(&mut self, now: Timestamp) {
        if now.distance_to(self.last_forgetting) >= FORGET_EVERY {
            self.last_forgetting = now;
            self.flows.retain(|_, it| it.is_waiting || now.distance_to(it.route.heard) < FORGET_AFTER);
        }
    }
}
