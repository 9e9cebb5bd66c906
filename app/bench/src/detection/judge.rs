//! Matches incidents with their causes. One cause should give one incident.

use hopscope_explain::{Incident, IncidentKind as Found};
use hopscope_fabric::{CableEnd, Incident as Cause, IncidentKind as Staged};
use hopscope_model::{Span, Timestamp};
use serde::Serialize;

use super::detector::Seen;
use crate::START;

const TOLERANCE: Span = Span::from_secs(1);
/// A link that fails again within this time of its repair may be one incident of flapping.
const RELAPSE: Span = Span::from_secs(60);

#[derive(Default, Serialize)]
pub struct Score {
    pub staged: u64,
    /// Causes with an incident of the right kind and place, dated within a second.
    pub found: u64,
    /// Those whose incident is right but for its date.
    pub misdated: u64,
    /// Further incidents that began during a cause: at its place, or of congestion at a port that it paused.
    pub repeats: u64,
    pub unmatched: u64,
    pub reports: u64,
    pub events: u64,
    /// A line for each fault.
    #[serde(skip)]
    pub remarks: Vec<String>,
}

impl Score {
    pub fn add(&mut self, other: &Self) {
        self.staged += other.staged;
        self.found += other.found;
        self.misdated += other.misdated;
        self.repeats += other.repeats;
        self.unmatched += other.unmatched;
        self.reports += other.reports;
        self.events += other.events;
    }
}

/// Only the first `counted` causes had time to be found. Later ones still explain incidents.
pub fn score(causes: &[Cause], counted: usize, seen: &Seen) -> Score {
    let mut score =
        Score { staged: counted as u64, reports: seen.reports, events: seen.events, ..Score::default() };
    let mut left = Vec::from_iter(&seen.incidents);
    // Each with the end of its last failure.
    let mut flapping = Vec::<(&Incident, Timestamp)>::new();
    for (at, cause) in causes.iter().enumerate() {
        let is_relapse = |it: &Incident, repaired: Timestamp| {
            cause.kind == Staged::LinkFailure
                && is_at(cause, it)
                && is_during(cause, it)
                && cause.start <= repaired + RELAPSE + TOLERANCE
        };
        if let Some((_, repaired)) = flapping.iter_mut().find(|(it, repaired)| is_relapse(it, *repaired)) {
            *repaired = cause.end;
            score.found += u64::from(at < counted);
            continue;
        }
        let fails_again = |it: &Incident| {
            let is_soon = |next: &&Cause| next.start <= cause.end + RELAPSE + TOLERANCE;
            let mut soon = causes[at + 1..].iter().take_while(is_soon);
            (cause.kind, it.kind) == (Staged::LinkFailure, Found::Flapping)
                && soon.any(|next| next.kind == Staged::LinkFailure && is_at(next, it))
        };
        let error = |incident: &Incident| incident.time.distance_to(cause.start);
        let is_right = |it: &Incident| {
            (is_of_kind(cause, it) || fails_again(it)) && is_at(cause, it) && is_during(cause, it)
        };
        let best = (0..left.len()).filter(|at| is_right(left[*at])).min_by_key(|at| error(left[*at]));
        let best = best.map(|best| left.remove(best));
        flapping.extend(best.filter(|it| it.kind == Found::Flapping).map(|it| (it, cause.end)));
        match best {
            _ if at >= counted => {}
            Some(incident) if error(incident) <= TOLERANCE => score.found += 1,
            Some(incident) => {
                score.misdated += 1;
                score.remarks.push(format!("misdated {} as {}", of_cause(cause), of_incident(incident)));
            }
            None => score.remarks.push(format!("missed {}", of_cause(cause))),
        }
    }
    for incident in left {
        let explains = |cause: &Cause| {
            let is_paused = cause.paused.iter().any(|paused| is_port(incident, paused.port));
            (cause.start - TOLERANCE..=cause.end + TOLERANCE).contains(&incident.time)
                && (is_at(cause, incident) || is_paused && incident.kind == Found::Congestion)
        };
        let (count, verdict) = match causes.iter().any(explains) {
            true => (&mut score.repeats, "a repeat"),
            false => (&mut score.unmatched, "matches none"),
        };
        *count += 1;
        score.remarks.push(format!("{verdict}: {}", of_incident(incident)));
    }
    score
}

fn is_of_kind(cause: &Cause, incident: &Incident) -> bool {
    incident.kind
        == match cause.kind {
            Staged::Incast | Staged::TailDrops | Staged::StandingQueue | Staged::WanderingQueue => {
                Found::Congestion
            }
            Staged::LinkFailure => Found::Reroute,
            Staged::Imbalance => Found::Imbalance,
            Staged::SlowSwitch => Found::SlowHop,
            Staged::SlowHost | Staged::SlowLink => Found::Straggler,
        }
}

fn is_port(incident: &Incident, port: CableEnd) -> bool {
    (incident.place.node_id, incident.place.egress_port) == (port.node_id, Some(port.egress_port))
}

/// A cable may be named by either end.
fn is_at(cause: &Cause, incident: &Incident) -> bool {
    let is_named = |staged: Option<u16>, found| staged.is_none() || staged == found;
    let place = incident.place;
    place.node_id == cause.node_id
        && is_named(cause.egress_port, place.egress_port)
        && is_named(cause.queue_id.map(u16::from), place.queue_id.map(u16::from))
        || cause.far_end.is_some_and(|end| is_port(incident, end))
}

fn is_during(cause: &Cause, incident: &Incident) -> bool {
    incident.time <= cause.end + TOLERANCE && incident.end.is_none_or(|end| cause.start <= end + TOLERANCE)
}

fn seconds(time: Timestamp) -> String {
    format!("{:.2} s", time.since(START).0 as f64 / 1e9)
}

fn of_cause(cause: &Cause) -> String {
    let port = cause.egress_port.map(|port| format!(" port {port}")).unwrap_or_default();
    let (start, end) = (seconds(cause.start), seconds(cause.end));
    format!("{:?} at node {}{port} from {start} to {end}", cause.kind, cause.node_id)
}

fn of_incident(incident: &Incident) -> String {
    format!("{:?} at {}: {}", incident.kind, seconds(incident.time), incident.summary)
}
