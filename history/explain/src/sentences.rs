//! Answers and incidents in plain words.

use hopscope_model::{Names, Span};

use crate::case::Case;
use crate::symptoms::Wait;
use crate::why::Candidate;
use crate::{Cause, Explanation, Incident, IncidentKind, Place, Victim, blame};

const VICTIMS_NAMED: usize = 5;

pub fn place(Place { node_id, egress_port, queue_id }: Place, names: &impl Names) -> String {
    let node =
        names.node(node_id).map_or(format!("node {node_id}"), |name| format!("{name} (node {node_id})"));
    let port = egress_port.map(|port| match names.port(node_id, port) {
        Some(name) => format!(" port {port} ({name})"),
        None => format!(" port {port}"),
    });
    let queue = queue_id.map(|id| format!(" queue {id}"));
    format!("{node}{}{}", port.unwrap_or_default(), queue.unwrap_or_default())
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn span(nanoseconds: u64) -> String {
    Span(nanoseconds).rounded()
}

fn reason(name: Option<&str>) -> String {
    name.map_or(String::new(), |name| format!(" ({})", name.replace('_', " ")))
}

fn victim(Victim { flow, delay, drops }: &Victim) -> String {
    match (delay.map(span), plural(*drops, "packet")) {
        (Some(delay), lost) if *drops > 0 => format!("  {flow} waited {delay} and lost {lost}"),
        (None, lost) if *drops > 0 => format!("  {flow} lost {lost}"),
        (Some(delay), _) => format!("  {flow} waited {delay}"),
        (None, _) => format!("  {flow}"),
    }
}

/// A line that begins with spaces is an item under the sentence before it.
pub fn of_explanation(answer: &Explanation, may_omit_victims: bool, names: &impl Names) -> Vec<String> {
    let (at, time, mut lines) = (place(answer.place, names), answer.time, Vec::new());
    let usually =
        answer.usual_delay.map_or(String::new(), |usual| format!(", against {} at best", span(usual)));
    lines.extend(answer.flow.map(|flow| match answer.delay {
        Some(delay) => format!("{flow} spent {} at {at}{usually}.", span(delay)),
        None if answer.cause == Cause::Congestion => format!("{flow} went through {at}."),
        None => format!("{flow} lost packets at {at}."),
    }));
    let subject = if answer.flow.is_some() { "That queue".to_owned() } else { format!("The queue at {at}") };
    let peak = answer.peak.unwrap_or(0);
    lines.push(match (answer.cause, answer.duration) {
        (Cause::Congestion, Some(duration)) => {
            format!("{subject} was congested for {} from {time}, and peaked at a depth of {peak}.", span(duration))
        }
        (Cause::Congestion, None) => format!("{subject} has been congested since {time}, and has reached a depth of at least {peak}."),
        (Cause::SlowHop, duration) if answer.incident.is_some() => {
            let subject = match answer.delay.filter(|_| answer.flow.is_none()) {
                Some(delay) => format!("Packets spent {} at {at}{usually}. That switch", span(delay)),
                None => "That switch".to_owned(),
            };
            let period = duration.map_or(format!("has been slow since {time}"), |it| format!("was slow for {} from {time}", span(it)));
            format!("{subject} {period}. Its queues do not explain it, so no flow is blamed.")
        }
        (Cause::Drops, _) if answer.flow.is_none() => format!("Packets were lost at {at}, from {time}. Congestion does not explain it, so no flow is blamed."),
        (Cause::SlowHop, _) => format!(
            "That was at {time}. Its queue was not congested then, so no flow is blamed: the switch was slow, or the \
             queue stayed below detect.congestion_high."
        ),
        (Cause::Drops, _) => format!("That was at {time}. Congestion does not explain it, so no flow is blamed."),
        (Cause::EcnMarks | Cause::PfcPauses, _) => return lines,
        (Cause::Steady, _) => "That is its slowest hop. It met no congestion, and no latency rose.".to_owned(),
    });
    if let Some((count @ 2.., total)) = answer.episodes.zip(answer.total_time) {
        lines.push(format!("It is one of {count} episodes in a row, which lasted {} in all.", span(total)));
    }
    if answer.drops > 0 {
        let cause = reason(answer.drop_reason.as_deref());
        lines.push(format!("The switch dropped {} there{cause}.", plural(answer.drops, "packet")));
        lines.extend(answer.next_step.filter(|_| answer.cause == Cause::Drops).map(str::to_owned));
    }
    if answer.cause == Cause::Congestion {
        lines.extend(blame::lines(&answer.blame, &answer.names, answer.duration.is_some()));
    }
    lines.extend(of_victims(&answer.victims, may_omit_victims));
    lines
}

pub fn of_victims(victims: &[Victim], may_omit_some: bool) -> Vec<String> {
    let at_least = if may_omit_some { "At least " } else { "" };
    let worst = if victims.len() > VICTIMS_NAMED { ", and these the most" } else { "" };
    let lead = victims
        .first()
        .map(|_| format!("{at_least}{} suffered{worst}:", plural(victims.len() as u64, "flow")));
    lead.into_iter().chain(victims.iter().take(VICTIMS_NAMED).map(victim)).collect()
}

/// What else happened.
pub fn of_others<'a>(others: impl Iterator<Item = &'a Candidate>, names: &impl Names) -> Vec<String> {
    let sentence = |other: &Candidate| {
        let (at, has_lost) = (place(other.place, names), other.lost.packets > 0);
        let lost = match plural(other.lost.packets, "packet") {
            packets if other.lost.is_estimate => format!("about {packets} in this period"),
            packets => packets,
        };
        let what = match (other.slowest, other.cause) {
            (Some(wait), _) if has_lost => {
                format!("{} spent {} at {at}, which dropped {lost}", wait.flow, span(wait.delay))
            }
            (Some(wait), _) => format!("{} spent {} at {at}", wait.flow, span(wait.delay)),
            (None, _) if has_lost => format!("{at} dropped {lost}"),
            (None, Cause::Drops) => format!("{at} dropped packets outside this period"),
            (None, Cause::SlowHop) => format!("{at} was slow"),
            (None, _) => format!("{at} was congested"),
        };
        format!("Also, at {}, {what}.", other.time)
    };
    others.map(sentence).collect()
}

pub fn of_lone_rise(wait: &Wait, names: &impl Names) -> String {
    let (at, delay, usual) = (place(wait.place, names), span(wait.delay), span(wait.lowest));
    format!(
        "No congestion, slow switch or drop matches, but {} spent {delay} at {at} from {}, against {usual} at best. \
         Ask about that flow for more.",
        wait.flow, wait.time
    )
}

pub fn of_root(root: Place, names: &impl Names) -> String {
    format!(
        "That congestion had backed up from {}, to which most of its traffic went on.",
        place(root, names)
    )
}

pub fn of_incident(incident: &Incident, case: &Case, names: &impl Names) -> String {
    let (at, at_least) = (place(incident.place, names), if case.flows.is_cut { "At least " } else { "" });
    let flows = format!("{at_least}{}", plural(incident.flow_count as u64, "flow"));
    let episodes = match incident.episodes.zip(incident.total_time) {
        Some((count @ 2.., total)) => format!(", in {count} episodes of {} in all", span(total)),
        _ => String::new(),
    };
    let link = match incident.far_end {
        Some(far_end) => format!("the link between {at} and {}", place(far_end, names)),
        None if !incident.far_ends.is_empty() => format!("{} links of {at}", incident.far_ends.len()),
        None => at.clone(),
    };
    let dropped = format!("{}{}", plural(incident.drops, "packet"), reason(incident.drop_reason.as_deref()));
    let outages = case.reroute.as_ref().map_or(0, |it| it.outages);
    let mut summary = match incident.kind {
        IncidentKind::Reroute | IncidentKind::Flapping if outages > 0 => {
            let times = if outages > 1 { format!(" {outages} times") } else { String::new() };
            let is_dead = case.is_ongoing || case.reroute.as_ref().is_some_and(|it| it.is_dead());
            let state = if !incident.far_ends.is_empty() {
                if is_dead { "not all have been seen in use since" } else { "they are in use again" }
            } else if is_dead {
                "it has not been seen in use since"
            } else {
                "it is in use again"
            };
            format!("{flows} stopped being spread over {link}{times}, and {state}")
        }
        IncidentKind::Reroute if incident.returned == 0 && case.flows.moved().all(|it| !it.is_away) => {
            format!("{flows} moved onto {link}, as they do when a link is repaired or added")
        }
        IncidentKind::Reroute if incident.returned == 0 => format!("{flows} left {link}"),
        IncidentKind::Reroute => format!("{flows} left {link}, and {} came back", incident.returned),
        IncidentKind::Flapping => {
            format!("{flows} moved off and onto {link} {}", plural(incident.path_changes as u64, "time"))
        }
        IncidentKind::Congestion if incident.end.is_none() => {
            format!(
                "Congestion at {at} goes on{episodes}, to a depth of at least {}",
                incident.peak.unwrap_or(0)
            )
        }
        IncidentKind::Congestion => {
            format!("Congestion at {at}{episodes}, to a depth of {}", incident.peak.unwrap_or(0))
        }
        IncidentKind::Drops => return format!("{flows} lost {dropped} at {at}."),
        IncidentKind::SlowHop => {
            let [delay, usual] = case.delays.unwrap_or_default().map(span);
            let verb = if incident.end.is_some() { "was" } else { "is" };
            format!(
                "The switch at {at} {verb} slow: packets spent {delay} there, against {usual} before, and its queues do \
                 not explain that ({})",
                case.detail
            )
        }
        IncidentKind::Imbalance => format!("The uplink at {at} had more than its part: {}", case.detail),
        IncidentKind::Straggler => {
            let straggler =
                incident.host.map_or(format!("through {link}"), |host| format!("to {host}, at {at},"));
            format!("The flows {straggler} were steadily slower than their peers: {}", case.detail)
        }
    };
    summary += &blame::clause(&incident.blame, &incident.names);
    if !incident.backed_up.is_empty() {
        summary += &format!("; it backed up into {}", plural(incident.backed_up.len() as u64, "other queue"));
    }
    if !incident.far_ends.is_empty() {
        summary += "; they failed together, so the fault may be in that switch";
    }
    if incident.drops > 0 {
        summary += &format!("; it dropped {dropped}");
    }
    if incident.is_ambiguous {
        summary += "; another link of the same paths would explain it as well";
    }
    summary + "."
}
