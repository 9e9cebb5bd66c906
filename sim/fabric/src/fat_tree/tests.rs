//! These read the fabric's reports as a collector would, and check them against sums done here.

use std::collections::{HashMap, HashSet};

use hopscope_model::FlowKey;
use hopscope_wire::int::Hop;

use super::*;
use crate::Fabric;
use crate::decoded::{Decoded, START, run};
use crate::truth::{Details, MAX_UNTAKEN_INCIDENTS};

fn fabric(seed: u64, incidents: bool) -> Fabric {
    Fabric::new(&FabricConfig { seed, incidents, ..FabricConfig::default() }, START)
}

/// With its insides in view, and nobody to read its reports.
fn bare(seed: u64) -> FatTree {
    FatTree::new(&FabricConfig { seed, ..FabricConfig::default() }, START)
}

fn unheard(details: &mut Details, step: impl FnOnce(&mut Output<'_>)) {
    step(&mut Output {
        details,
        postcards: false,
        vendors: None,
        payload: &mut Vec::new(),
        emit: &mut |_, _, _| {},
    });
}

fn place(hop: &Hop) -> (u32, u16) {
    (hop.node_id.unwrap(), hop.egress_port.unwrap())
}

/// Undoes the wrap of a 32-bit timestamp from shortly before `report`.
fn unwrapped(report: &Decoded, stamp: Option<u64>) -> u64 {
    report.time.0 - u64::from((report.time.0 as u32).wrapping_sub(stamp.unwrap() as u32))
}

#[test]
fn the_seed_decides_the_reports_however_time_is_sliced() {
    let output = |seed, mut slice: Box<dyn FnMut() -> u64>| {
        let (mut fabric, mut reports) = (fabric(seed, true), Vec::new());
        let (mut now, end) = (START, START + Span::from_secs(3));
        while now < end {
            now = end.min(now + Span(slice()));
            fabric.advance(now, |time, sender, payload| {
                assert!(time <= now);
                reports.push((time, sender, payload.to_vec()));
            });
        }
        (reports, fabric.take_incidents())
    };
    let mut rng = Rng::with_seed(1);
    let whole = output(7, Box::new(|| u64::MAX));
    assert!(whole == output(7, Box::new(move || rng.u64(0..200_000))));
    assert!(whole != output(8, Box::new(|| u64::MAX)));
    assert_eq!(whole.1.len(), 1);
}

#[test]
fn every_frame_ends_in_one_report_in_time_order_and_in_sequence() {
    let mut fabric = fabric(2, true);
    let (mut reports, mut latest, mut sequences) = (0, START, HashMap::new());
    run(&mut fabric, 20, |report| {
        assert!(report.time >= latest);
        assert_eq!(report.hops.last().unwrap().node_id, Some(report.node_id));
        let expected = sequences.entry((report.sender, report.node_id)).or_insert(0);
        assert_eq!(report.sequence, *expected);
        (*expected, latest, reports) = (*expected + 1, report.time, reports + 1);
    });
    let mut fabric = bare(2);
    unheard(&mut Details::default(), |output| fabric.advance(START + Span::from_secs(20), output));
    let is_frame = |action: &&Action| matches!(action, Action::Enqueue(_) | Action::LeaveSink(_));
    assert_eq!(fabric.frames_sent, reports + fabric.pending.items().filter(is_frame).count() as u64);
    assert!((5_000..30_000).contains(&(reports / 20)), "{reports} reports");
}

/// Rebuilds every queue from the timestamps and lengths in the reports alone.
#[test]
fn latency_occupancy_and_utilization_follow_from_the_frames_that_went_before() {
    struct Passage {
        queued: u64,
        first_bit: u64,
        bytes: u64,
        hop: Hop,
    }
    let mut fabric = fabric(3, true);
    let mut ports = HashMap::<_, Vec<Passage>>::new();
    run(&mut fabric, 20, |report| {
        for hop in report.hops.iter().filter(|hop| hop.drop_reason.is_none()) {
            let (queued, first_bit) =
                (unwrapped(&report, hop.ingress_ts) + 800, unwrapped(&report, hop.egress_ts));
            let passage = Passage { queued, first_bit, bytes: report.frame_len.into(), hop: *hop };
            ports.entry(place(hop)).or_default().push(passage);
        }
    });
    // The slow switch hides when a frame reached its queue.
    let slow = fabric.take_incidents().into_iter().find(|it| it.kind == IncidentKind::SlowSwitch).unwrap();

    let (mut deepest, mut busiest) = (0, 0);
    for passages in ports.values_mut() {
        passages.retain(|passage| passage.queued < slow.start.0);
        passages.sort_by_key(|passage| passage.first_bit);
        let window = |passage: &Passage| (passage.first_bit - START.0) / 100_000_000;
        let mut bits = HashMap::<u64, u64>::new();
        for (at, passage) in passages.iter().enumerate() {
            let last_bit = |other: &Passage| other.first_bit + 8 * other.bytes;
            let ahead = || passages[..at].iter().rev().take_while(|other| last_bit(other) > passage.queued);
            let bits_ahead: u64 =
                ahead().map(|other| (8 * other.bytes).min(last_bit(other) - passage.queued)).sum();
            let cells_ahead: u64 = ahead().map(|other| other.bytes.div_ceil(80)).sum();
            // A gigabit link sends a bit a nanosecond.
            assert_eq!(passage.hop.hop_latency, Some(800 + bits_ahead as u32));
            assert_eq!(passage.hop.queue_occupancy, Some(cells_ahead as u32));

            *bits.entry(window(passage)).or_default() += 8 * passage.bytes;
            let before = bits.get(&window(passage).wrapping_sub(1)).copied().unwrap_or(0);
            assert_eq!(passage.hop.tx_utilization, Some((before as f64 / 1e6).round() as u32));
            (deepest, busiest) = (deepest.max(cells_ahead), busiest.max(before));
        }
    }
    assert!(deepest > 4000 && busiest > 40_000_000, "the run must have tested a full queue");
}

#[test]
fn a_frame_takes_its_time_on_the_wire_from_one_switch_to_the_next() {
    let mut cables = HashSet::new();
    run(&mut fabric(4, false), 2, |report| {
        for pair in report.hops.windows(2) {
            let between = unwrapped(&report, pair[1].ingress_ts) - unwrapped(&report, pair[0].egress_ts);
            assert_eq!(between, 8 * u64::from(report.frame_len) + 200);
            cables.insert(place(&pair[0]));
        }
    });
    assert_eq!(cables.len(), 64, "ECMP uses every cable between switches, both ways");
}

#[test]
fn a_quiet_fabric_keeps_its_paths_drops_nothing_and_has_short_queues() {
    for seed in 0..4 {
        let (mut fabric, mut paths, mut deepest) = (fabric(seed, false), HashMap::new(), 0);
        run(&mut fabric, 15, |report| {
            let path: Vec<_> = report.hops.iter().map(place).collect();
            assert_eq!(*paths.entry(report.flow).or_insert_with(|| path.clone()), path);
            for hop in &report.hops {
                assert_eq!(hop.drop_reason, None);
                deepest = deepest.max(hop.queue_occupancy.unwrap());
            }
        });
        assert!((226..1000).contains(&deepest), "seed {seed} reached {deepest} cells");
        assert_eq!((fabric.take_incidents(), fabric.unfinished_incidents()), (vec![], vec![]));
    }
}

#[test]
fn the_truth_agrees_with_the_reports() {
    for seed in 0..3 {
        let (mut fabric, mut reports) = (fabric(seed, true), Vec::new());
        run(&mut fabric, 20, |report| reports.push(report));
        let incidents = fabric.take_incidents();
        assert_eq!(
            incidents.iter().map(|incident| incident.kind).take(4).collect::<Vec<_>>(),
            IncidentKind::FAT_TREE
        );
        assert!(incidents[0].end < START + Span::from_secs(3));
        for incident in &incidents {
            let period = incident.start..incident.end + Span::from_millis(1);
            let during: Vec<_> = reports.iter().filter(|report| period.contains(&report.time)).collect();
            check_drops(incident, &during);
            match incident.kind {
                IncidentKind::Incast | IncidentKind::TailDrops => check_overload(incident, &during),
                IncidentKind::SlowSwitch => check_delays(incident, &during),
                IncidentKind::LinkFailure => check_detour(incident, &during),
                other => panic!("the fat-tree staged {other:?}"),
            }
        }
    }
}

fn is_at_fault(incident: &Incident, hop: &Hop) -> bool {
    let far_end = incident.far_end.map(|end| (end.node_id, end.egress_port));
    [incident.egress_port.map(|port| (incident.node_id, port)), far_end].contains(&Some(place(hop)))
}

fn check_drops(incident: &Incident, during: &[&Decoded]) {
    let drops: Vec<_> =
        during.iter().flat_map(|report| &report.hops).filter(|hop| hop.drop_reason.is_some()).collect();
    let reason = match incident.kind {
        IncidentKind::LinkFailure => Some(29),
        IncidentKind::TailDrops => Some(71),
        IncidentKind::Incast | IncidentKind::SlowSwitch => None,
        other => panic!("the fat-tree staged {other:?}"),
    };
    assert_eq!((drops.len() as u64, drops.is_empty()), (incident.drops, reason.is_none()));
    assert!(drops.iter().all(|hop| hop.drop_reason == reason && is_at_fault(incident, hop)));
}

fn check_overload(incident: &Incident, during: &[&Decoded]) {
    let (mut bytes, mut peak) = (HashMap::<FlowKey, u64>::new(), None);
    for report in during {
        for hop in report.hops.iter().filter(|hop| is_at_fault(incident, hop)) {
            *bytes.entry(report.flow).or_default() += u64::from(report.frame_len);
            peak = peak.max(hop.queue_occupancy);
        }
    }
    assert!(peak == incident.peak && peak > Some(1000), "{peak:?} against {:?}", incident.peak);
    assert!(incident.culprits.is_sorted_by(|a, b| a.bytes >= b.bytes) && incident.culprits.len() >= 2);
    for culprit in &incident.culprits {
        // The flow's trickle adds a few frames to its burst.
        assert!((culprit.bytes..culprit.bytes + 30_000).contains(&bytes[&culprit.flow]));
    }
    assert!(incident.victims.iter().all(|flow| bytes.contains_key(flow)));
}

fn check_delays(incident: &Incident, during: &[&Decoded]) {
    let mut delayed = HashSet::new();
    for report in during {
        // A cell takes at most 640 ns to send.
        let beyond_queueing =
            |hop: &&Hop| hop.hop_latency.unwrap() > 100_000 + 640 * hop.queue_occupancy.unwrap();
        for hop in report.hops.iter().filter(beyond_queueing) {
            assert_eq!(hop.node_id, Some(incident.node_id));
            delayed.insert(report.flow);
        }
    }
    assert!(!delayed.is_empty());
    assert_eq!(delayed, incident.victims.iter().copied().collect());
}

fn check_detour(incident: &Incident, during: &[&Decoded]) {
    let converged = incident.start + Span::from_millis(151)..incident.end;
    let after: Vec<_> = during.iter().filter(|report| converged.contains(&report.time)).collect();
    assert!(after.iter().flat_map(|report| &report.hops).all(|hop| !is_at_fault(incident, hop)));
    assert!(after.iter().any(|report| incident.victims.contains(&report.flow)));
}

#[test]
fn incidents_recur_in_varied_places_while_the_work_in_hand_stays_bounded() {
    let (mut fabric, mut details) = (bare(5), Details::default());
    for second in 1..=120 {
        unheard(&mut details, |output| fabric.advance(START + Span::from_secs(second), output));
        assert!(fabric.pending.items().count() < 500 && fabric.stalled.len() < 100);
    }
    let incidents = Vec::from(details.finished);
    assert!(incidents.windows(2).all(|pair| pair[0].end + Span::from_secs(1) < pair[1].start));
    for kind in IncidentKind::FAT_TREE {
        let of_kind = incidents.iter().filter(|incident| incident.kind == kind);
        assert!(of_kind.map(|incident| incident.node_id).collect::<HashSet<_>>().len() >= 3, "{kind:?}");
    }
}

#[test]
fn incidents_that_nobody_takes_give_way_to_newer_ones() {
    let (mut fabric, mut details) = (bare(6), Details::default());
    let first = fabric.scene.as_ref().unwrap().record();
    for _ in 0..=MAX_UNTAKEN_INCIDENTS {
        unheard(&mut details, |output| fabric.act(Action::CloseScene, output));
    }
    let kept = details.finished;
    assert!(kept.len() == MAX_UNTAKEN_INCIDENTS && !kept.contains(&first));
}

#[test]
fn an_unfinished_incident_can_be_read_as_a_json_line() {
    let mut fabric = fabric(1, true);
    run(&mut fabric, 1, drop);
    assert_eq!(fabric.unfinished_incidents(), []);
    // Whatever the seed, the first cable is down from before 5.1 s until after 6.5 s.
    run(&mut fabric, 6, drop);
    let line = serde_json::to_value(&fabric.unfinished_incidents()[0]).unwrap();
    let keys: Vec<_> = line.as_object().unwrap().keys().collect();
    assert_eq!(
        keys,
        ["kind", "start", "end", "node_id", "egress_port", "far_end", "drops", "culprits", "victims"]
    );
    assert_eq!(line["kind"], "link_failure");
}
