//! Episodes of congestion, from their starts and ends.

use std::collections::HashMap;

use hopscope_detect::MAX_EPISODE_FLOWS;
use hopscope_model::{
    Blame, Body, Event, EventId, EventType, FlowFilter, FlowKey, OngoingCongestion, QueueKey, Reason, Span,
    Timestamp,
};

use crate::history::{History, MAX_EVENTS, Search};

/// How long before its start a queue is taken to be building up, and after its end to be draining.
pub const MARGIN: Span = Span::from_millis(20);

/// Of the episodes that go on and began before the events that were read. Each takes a search.
const MAX_OLD_STARTS: usize = 16;

const TRAFFIC_MANAGER: u8 = 71;

/// Whether a full queue may be the reason for this drop. A code with no known meaning may be a vendor's for that.
pub fn may_be_overflow(event: &Event) -> bool {
    matches!(&event.body, Body::Drop { code, name, .. }
        if *code == TRAFFIC_MANAGER || name == "unknown" || name.starts_with("code_"))
}

pub struct Episode {
    pub queue: QueueKey,
    pub start: Timestamp,
    /// `None` while it goes on.
    pub duration: Option<Span>,
    pub peak: u32,
    pub flows: Vec<FlowKey>,
    pub blame: Blame,
    pub first_event: EventId,
    pub last_event: EventId,
}

impl Episode {
    pub fn end(&self) -> Timestamp {
        self.duration.map_or(Timestamp::NEVER, |duration| self.start + duration)
    }

    pub fn covers(&self, time: Timestamp) -> bool {
        (self.start - MARGIN..=self.end() + MARGIN).contains(&time)
    }

    /// More flows may have been in the queue than it lists.
    pub fn is_truncated(&self) -> bool {
        self.flows.len() >= MAX_EPISODE_FLOWS
    }

    pub fn members(&self) -> impl Iterator<Item = &FlowKey> {
        self.flows.iter().chain(self.blame.flows())
    }
}

/// Those at the filter's node that overlap the period, oldest first.
pub fn find<H: History>(
    search: &mut Search<'_, H>,
    filter: &FlowFilter,
    until: Option<Timestamp>,
) -> Result<Vec<Episode>, H::Error> {
    // Either event may lie outside the period, and a flow that joined late is named only by the end.
    let at_node = FlowFilter { node: filter.node, ..FlowFilter::default() };
    let mut events = search.find(EventType::Congestion, &[], &at_node, until)?;
    let ongoing = search.history.ongoing_congestion();
    if let Some(oldest_read) = events.first().map(|event| event.time).filter(|_| events.len() >= MAX_EVENTS) {
        let is_unread = |it: &&OngoingCongestion| {
            it.time < oldest_read && filter.node.is_none_or(|node| node == it.node_id)
        };
        for unread in ongoing.iter().filter(is_unread).take(MAX_OLD_STARTS) {
            let then =
                FlowFilter { node: Some(unread.node_id), since: Some(unread.time), ..FlowFilter::default() };
            let starts = search.find(EventType::Congestion, &[Reason::Start], &then, Some(unread.time))?;
            events.splice(..0, starts.into_iter().filter(|start| start.body.queue() == Some(unread.queue())));
        }
    }
    let mut episodes = pair(events.clone());
    if let Some(until) = until {
        // A search gives the newest events, so the ends just past the period are sought nearby first.
        let after = FlowFilter { since: Some(until + Span(1)), ..at_node };
        for latest_end in [Some(until + Span::from_secs(2)), Some(until + Span::from_secs(60)), None] {
            if episodes.iter().all(|it| it.duration.is_some()) {
                break;
            }
            let ends = search.find(EventType::Congestion, &[Reason::End], &after, latest_end)?;
            if ends.len() >= MAX_EVENTS {
                break;
            }
            episodes = pair(events.iter().cloned().chain(ends).collect());
        }
    }
    episodes.retain(|it| filter.matches_time(it.end()) && until.is_none_or(|until| it.start <= until));
    let mut open: HashMap<_, _> =
        episodes.iter_mut().filter(|it| it.duration.is_none()).map(|it| ((it.queue, it.start), it)).collect();
    for now in ongoing {
        if let Some(episode) = open.remove(&(now.queue(), now.time)) {
            (episode.peak, episode.flows, episode.blame) = (now.peak, now.flows, now.blame);
        }
    }
    Ok(episodes)
}

fn pair(events: Vec<Event>) -> Vec<Episode> {
    let (mut episodes, mut open) = (Vec::<Episode>::new(), HashMap::new());
    for Event { id, time, reason, body } in events {
        let Body::Congestion { queue, peak, duration, flows, blame } = body else { continue };
        let (start, duration) = (time - duration, (reason == Reason::End).then_some(duration));
        let episode = Episode { queue, start, duration, peak, flows, blame, first_event: id, last_event: id };
        match open.remove(&queue).filter(|_| reason == Reason::End).and_then(|at: usize| episodes.get_mut(at))
        {
            // An end in silence is timed later than the episode's last packet.
            Some(begun) => *begun = Episode { start: begun.start, first_event: begun.first_event, ..episode },
            None => {
                open.extend((reason == Reason::Start).then_some((queue, episodes.len())));
                episodes.push(episode);
            }
        }
    }
    episodes
}
