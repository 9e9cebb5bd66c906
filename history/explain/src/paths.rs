//! Where flows went at a past time.

use std::collections::HashMap;

use hopscope_model::{Body, Event, EventType, FlowFilter, FlowKey, LinkKey, Reason, Timestamp};

use crate::history::{History, Outcome, Search};

/// For each flow that was live at `time`, the `flow_path` event that held then. The newest come first.
pub fn paths_at<H: History>(
    history: &mut H,
    filter: &FlowFilter,
    time: Timestamp,
    limit: usize,
) -> Result<Outcome<Event>, H::Error> {
    let downtime = history.downtime()?;
    let mut search = Search::new(history);
    let paths = Paths::new(search.find(EventType::FlowPath, &[], filter, Some(time))?);
    let mut current: Vec<_> = paths.0.into_values().filter_map(|mut events| events.pop()).collect();
    // A change also matches a node through the path that the flow left.
    current.retain(|event| {
        event.reason != Reason::Expired
            && !downtime.iter().any(|stop| stop.hides_expiry(event.time, time))
            && matches!(&event.body, Body::FlowPath { path, .. } if filter.matches_path(path))
    });
    current.sort_by_key(|event| std::cmp::Reverse((event.time, event.id.serial)));
    let found = current.len();
    Ok(search.outcome(current, found, limit))
}

/// Each flow's `flow_path` events, oldest first.
pub(crate) struct Paths(HashMap<FlowKey, Vec<Event>>);

impl Paths {
    pub fn new(events: Vec<Event>) -> Self {
        let mut by_flow = HashMap::<_, Vec<_>>::new();
        for event in events {
            if let Some(flow) = event.body.flow() {
                by_flow.entry(*flow).or_default().push(event);
            }
        }
        Self(by_flow)
    }

    /// The port by which the flow left the node at that time.
    pub fn link(&self, flow: &FlowKey, node_id: u32, hop: u8, time: Timestamp) -> LinkKey {
        let port = || {
            let events = self.0.get(flow)?;
            let current = events[..events.partition_point(|event| event.time <= time)].last()?;
            let Body::FlowPath { path, .. } = &current.body else { return None };
            path.get(usize::from(hop)).filter(|step| step.node_id == node_id)?.egress_port()
        };
        LinkKey::new(node_id, port())
    }
}
