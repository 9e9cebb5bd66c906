use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_baseline::{XdpCollector, XdpError};
use hopscope_model::{Body, Event, Path, PathHop};
use parking_lot::Mutex;

/// Fails in CI, and says so loudly anywhere else.
pub fn missing(what: impl std::fmt::Display) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{what}");
    // Written directly, since the harness hides what a passing test prints.
    let notice = format!("SKIPPED {}: {what}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

/// `None` without the privileges.
pub fn loaded<T>(outcome: Result<T, XdpError>) -> Option<T> {
    match outcome {
        Err(error @ XdpError::Unprivileged(_)) => {
            missing(error);
            None
        }
        outcome => Some(outcome.unwrap()),
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Vec<Event>>>);

impl Inbox {
    pub fn sink(&self) -> impl FnMut(Vec<Event>) + Send + 'static {
        let events = self.0.clone();
        move |batch| events.lock().extend(batch)
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.lock())
    }
}

pub fn empty_ring(collector: &mut XdpCollector) {
    while collector.poll().unwrap() {}
}

fn route(path: &Path) -> String {
    let hole = |hop: &PathHop| if hop.is_before_hole() { ">?" } else { "" };
    path.iter().map(|hop| format!("{}{}", hop.node_id, hole(hop))).collect::<Vec<_>>().join(">")
}

pub fn summary(events: &[Event]) -> String {
    events.iter().map(in_short).collect::<Vec<_>>().join("; ")
}

fn in_short(event: &Event) -> String {
    let (reason, node) = (event.reason.name(), event.body.node_id().unwrap_or_default());
    let reading = event.body.reading().map_or(String::new(), |reading| match reading.previous {
        Some(previous) => format!("{previous} to {}", reading.value),
        None => reading.value.to_string(),
    });
    match &event.body {
        Body::FlowPath { path, previous: Some(previous), .. } => {
            format!("path {} to {}", route(previous), route(path))
        }
        Body::FlowPath { path, .. } => format!("path {reason} {}", route(path)),
        Body::FlowLatency { .. } => format!("total {reason} {reading}"),
        Body::PathSet(_) | Body::DeadLink(_) => panic!("the baseline knows no sets"),
        Body::Counts(_) => panic!("the baseline counts no marks or pauses"),
        Body::HopLatency { .. } => format!("hop {node} {reason} {reading}"),
        Body::QueueOccupancy { .. } => format!("queue {node} {reason} {reading}"),
        Body::QueueCongestion { .. } => format!("status {node} {reason} {reading}"),
        Body::LinkUtilization { .. } => format!("link {node} {reason} {reading}"),
        Body::Congestion { peak, duration, flows, .. } => {
            format!("congestion {node} {reason} peak {peak} for {} with {}", duration.0, flows.len())
        }
        Body::Drop { link, queue_id, name, .. } => {
            format!("drop {node} port {} queue {queue_id} {name}", link.egress_port().unwrap_or(u16::MAX))
        }
    }
}
