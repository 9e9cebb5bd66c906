//! Runs the simulated fabric through reporter, translator and collector with the default settings, and
//! scores the events against the fabric's own record of what it staged.

use std::sync::mpsc;

use hopscope_fabric::{Fabric, FabricConfig, Incident, IncidentKind};
use hopscope_model::{Body, Event, EventType, LinkKey, Path, Reason, Span, Timestamp};
use hopscope_runtime::{Engine, Pipeline};
use hopscope_settings::Config;

const START: Timestamp = Timestamp(1_767_607_200_000_000_000);
/// A frame is reported when it leaves the network, and a flow shows its path only with its next frame.
const REPORTING_LAG: Span = Span::from_millis(150);
const NO_ROUTE: u16 = 29;
const TAIL_DROP: u16 = 71;

struct Run {
    events: Vec<Event>,
    incidents: Vec<Incident>,
}

/// Goes on past `seconds` until no incident is under way or has just ended.
fn run(config: FabricConfig, seconds: u64) -> Run {
    let (sink, batches) = mpsc::channel();
    let mut pipeline =
        Pipeline::build(&Config::default(), config.seed, Box::new(move |batch| sink.send(batch).unwrap()))
            .unwrap();
    let mut fabric = Fabric::new(&config, START);
    let (mut until, mut incidents) = (START + Span::from_secs(seconds), Vec::new());
    loop {
        fabric.advance(until, |time, sender, payload| pipeline.receive(time, sender.into(), payload));
        incidents.extend(fabric.take_incidents());
        let is_recent = incidents.last().is_some_and(|last| until <= last.end + REPORTING_LAG);
        if !is_recent && fabric.unfinished_incidents().is_empty() {
            break;
        }
        until = until + REPORTING_LAG;
    }
    pipeline.finish();
    let ledger = pipeline.ledger();
    assert!(ledger.is_balanced() && ledger.statement().reports_rejected == 0, "{ledger:?}");
    Run { events: batches.try_iter().flatten().collect(), incidents }
}

fn is_alarm(event: &Event) -> bool {
    match event.body.event_type() {
        EventType::Congestion | EventType::Drop => true,
        EventType::FlowPath => event.reason == Reason::Change,
        _ => false,
    }
}

fn port_of(incident: &Incident) -> LinkKey {
    LinkKey::new(incident.node_id, incident.egress_port)
}

/// A failed cable is at fault from both of its ends.
fn is_at_fault(incident: &Incident, link: LinkKey) -> bool {
    let far_end = incident.far_end.map(|end| LinkKey::new(end.node_id, Some(end.egress_port)));
    link == port_of(incident) || Some(link) == far_end
}

fn crosses_fault(incident: &Incident, path: &Path) -> bool {
    path.iter().any(|hop| is_at_fault(incident, LinkKey::new(hop.node_id, hop.egress_port())))
}

fn is_during(incident: &Incident, event: &Event) -> bool {
    (incident.start..=incident.end + REPORTING_LAG).contains(&event.time)
}

/// Whether the alarm is of the kind, in the place and at the time that the incident calls for.
fn explains(incident: &Incident, alarm: &Event) -> bool {
    use IncidentKind::{Incast, LinkFailure, TailDrops};
    let is_involved =
        |flow| incident.victims.contains(flow) || incident.culprits.iter().any(|it| it.flow == *flow);
    is_during(incident, alarm)
        && match (incident.kind, &alarm.body) {
            (Incast | TailDrops, Body::Congestion { queue, .. }) => {
                *queue == port_of(incident).queue(incident.queue_id.unwrap())
            }
            (TailDrops, Body::Drop { flow, link, code: TAIL_DROP, .. })
            | (LinkFailure, Body::Drop { flow, link, code: NO_ROUTE, .. }) => {
                is_at_fault(incident, *link) && is_involved(flow)
            }
            (LinkFailure, Body::FlowPath { flow, path, previous: Some(previous), .. }) => {
                let is_repaired = alarm.time >= incident.end;
                let previous = &**previous;
                let (on_cable, detour) = if is_repaired { (path, previous) } else { (previous, path) };
                crosses_fault(incident, on_cable) && !crosses_fault(incident, detour) && is_involved(flow)
            }
            _ => false,
        }
}

fn assert_episode_has_the_true_peak_and_culprits(incident: &Incident, alarms: &[&Event]) {
    let episode: Vec<_> =
        alarms.iter().filter(|alarm| alarm.body.event_type() == EventType::Congestion).collect();
    let reasons: Vec<_> = episode.iter().map(|event| event.reason).collect();
    assert!(!reasons.is_empty(), "no congestion in {incident:?}");
    assert!(
        reasons.chunks(2).all(|pair| pair == [Reason::Start, Reason::End]),
        "{reasons:?} in {incident:?}"
    );
    // The first frame to find the queue short can overtake the last to find it full on the way to their sinks.
    assert_eq!(episode.len(), 2, "{episode:?} in {incident:?}");
    let Body::Congestion { peak, flows, .. } = &episode[1].body else { unreachable!() };
    assert_eq!(Some(*peak), incident.peak, "{incident:?}");
    assert!(
        incident.culprits.iter().all(|culprit| flows.contains(&culprit.flow)),
        "{flows:?} in {incident:?}"
    );
}

fn assert_detected(incident: &Incident, events: &[Event]) {
    let alarms: Vec<_> = events.iter().filter(|event| is_alarm(event) && explains(incident, event)).collect();
    let of_type = |wanted| alarms.iter().filter(move |alarm| alarm.body.event_type() == wanted);
    let drops_at_the_port = of_type(EventType::Drop).any(|drop| drop.body.link() == Some(port_of(incident)));
    match incident.kind {
        IncidentKind::Incast => assert_episode_has_the_true_peak_and_culprits(incident, &alarms),
        IncidentKind::TailDrops => {
            assert_episode_has_the_true_peak_and_culprits(incident, &alarms);
            assert!(drops_at_the_port, "no drop in {incident:?}");
        }
        IncidentKind::LinkFailure => {
            assert!(drops_at_the_port, "no drop in {incident:?}");
            let times = || of_type(EventType::FlowPath).map(|change| change.time);
            assert!(times().any(|time| time < incident.end), "no detour in {incident:?}");
            assert!(times().any(|time| time >= incident.end), "no return after {incident:?}");
        }
        IncidentKind::SlowSwitch => {
            let slowed: Vec<_> = (events.iter().filter(|event| is_during(incident, event)))
                .filter(|event| event.body.event_type() == EventType::HopLatency)
                .filter(|event| event.body.node_id() == Some(incident.node_id))
                .filter(|event| event.body.reading().is_some_and(|latency| latency.value >= 300_000))
                .filter_map(|event| event.body.flow())
                .collect();
            assert!(!incident.victims.is_empty());
            assert!(incident.victims.iter().all(|flow| slowed.contains(&flow)), "{slowed:?} in {incident:?}");
        }
        other => panic!("the fat-tree staged {other:?}"),
    }
}

#[test]
fn every_incident_is_detected_where_it_happened_and_nothing_else_is() {
    for seed in 1..=6 {
        let Run { events, incidents } =
            run(FabricConfig { seed, incidents: true, ..FabricConfig::default() }, 38);
        assert!(incidents.len() >= 2 * IncidentKind::FAT_TREE.len(), "seed {seed}");
        for incident in &incidents {
            assert_detected(incident, &events);
        }
        for alarm in events.iter().filter(|event| is_alarm(event)) {
            assert!(incidents.iter().any(|incident| explains(incident, alarm)), "seed {seed}: {alarm:?}");
        }
    }
}

#[test]
fn a_quiet_fabric_is_lively_but_raises_no_alarm() {
    for seed in 1..=4 {
        // Long enough for flows to be refreshed and to expire.
        let seconds = 45;
        let Run { events, incidents } =
            run(FabricConfig { seed, incidents: false, ..FabricConfig::default() }, seconds);
        assert_eq!((events.iter().find(|event| is_alarm(event)), incidents), (None, vec![]), "seed {seed}");
        for metric in [
            EventType::HopLatency,
            EventType::FlowLatency,
            EventType::QueueOccupancy,
            EventType::LinkUtilization,
        ] {
            let changes = |event: &Event| event.body.event_type() == metric && event.reason == Reason::Change;
            assert!(events.iter().any(changes), "seed {seed}: no {metric:?} changes");
        }
        let per_second = events.len() as u64 / seconds;
        assert!((50..400).contains(&per_second), "seed {seed}: {per_second} events a second");
    }
}
