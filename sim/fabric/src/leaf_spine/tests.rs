//! These read the reports as a collector would, and hold the truth records against them.

use std::collections::{BTreeMap, HashMap, HashSet};

use hopscope_detect::Rules;
use hopscope_model::FlowKey;
use hopscope_wire::frame::{IpPacket, Link};
use hopscope_wire::int::Hop;

use super::*;
use crate::decoded::{Decoded, START};
use crate::truth::{CableEnd, FlowRecord, IncidentKind};
use crate::{Fabric, Scenario};

#[derive(Default)]
struct Run {
    incidents: Vec<Incident>,
    flows: Vec<FlowRecord>,
    all_reduces: Vec<(Timestamp, Span)>,
    /// How often each queue went from the default thresholds' low to their high.
    episodes: BTreeMap<(u32, u16), u32>,
    /// The ports whose reports showed a PFC frame that paused them.
    pauses: BTreeMap<(u32, u16), u64>,
    drops: u64,
}

fn config(scenario: Scenario, seed: u64) -> FabricConfig {
    FabricConfig { scenario, seed, ..FabricConfig::default() }
}

fn place(hop: &Hop) -> (u32, u16) {
    (hop.node_id.unwrap(), hop.egress_port.unwrap())
}

fn place_of(incident: &Incident) -> (u32, u16) {
    (incident.node_id, incident.egress_port.unwrap())
}

/// `visit` also gets the frame.
fn run(config: FabricConfig, millis: u64, mut visit: impl FnMut(&Decoded, &[u8])) -> Run {
    let (mut fabric, mut run, mut congested) = (Fabric::new(&config, START), Run::default(), HashSet::new());
    let rules = Rules::default();
    fabric.details.traffic = Some(Vec::new());
    fabric.advance(START + Span::from_millis(millis), |time, sender, payload| {
        let frame = &payload[4 * usize::from(payload[0] & 0xf)..];
        if frame[12..14] == [0x88, 0x08] {
            let port = (payload[7].into(), payload[17].into());
            return *run.pauses.entry(port).or_default() += u64::from(frame[24..26] != [0, 0]);
        }
        let report = Decoded::new(time, sender, payload);
        assert!(!IpPacket::parse(Link::Ethernet, frame).unwrap().has_bad_header_checksum());
        for hop in &report.hops {
            run.drops += u64::from(hop.drop_reason.is_some());
            let (queue, depth) =
                ((place(hop), hop.queue_id), hop.queue_occupancy.unwrap_or(rules.congestion_low + 1));
            if depth >= rules.congestion_high && congested.insert(queue) {
                *run.episodes.entry(place(hop)).or_default() += 1;
            } else if depth <= rules.congestion_low && !congested.is_empty() {
                congested.remove(&queue);
            }
        }
        visit(&report, frame);
    });
    run.incidents = [fabric.take_incidents(), fabric.unfinished_incidents()].concat();
    for record in fabric.details.traffic.take().unwrap().into_iter().chain(fabric.unfinished_traffic()) {
        match record {
            TrafficRecord::Flow(flow) => run.flows.push(flow),
            TrafficRecord::AllReduce { start, end } => run.all_reduces.push((start, end.since(start))),
            TrafficRecord::AllToAll { .. } => {}
        }
    }
    run
}

/// Its opcode and PSN, and the syndrome of an ACK.
fn roce(report: &Decoded, frame: &[u8]) -> (u8, u32, Option<u8>) {
    let headers = &frame[14 + 20 + 8 + 12 + 36 * report.hops.len()..];
    (headers[0], u32::from_be_bytes([0, headers[9], headers[10], headers[11]]), headers.get(12).copied())
}

#[test]
fn healthy_scenarios_congest_drop_pause_and_resend_nothing() {
    use Scenario::{AllReduce, AllToAll, Flowlets, ShortFlows, Spray, Spray64};
    let most_paths =
        [(Spray, 8), (Spray64, 64), (Flowlets, 8), (ShortFlows, 1), (AllReduce, 8), (AllToAll, 8)];
    for (scenario, paths) in most_paths {
        let run = run(config(scenario, 1), 1000, |report, _| assert_eq!(report.hops.len(), 3));
        assert!(run.episodes.is_empty() && run.pauses.is_empty() && run.drops == 0, "{scenario}");
        assert!(run.flows.iter().all(|flow| flow.retransmitted + flow.cnps == 0), "{scenario}");
        assert_eq!(run.flows.iter().map(|flow| flow.spines.len()).max(), Some(paths), "{scenario}");
    }
}

#[test]
fn a_flowlet_keeps_to_one_path() {
    let (mut last, mut moves) = (HashMap::<FlowKey, (Timestamp, _)>::new(), 0);
    run(config(Scenario::Flowlets, 2), 1000, |report, _| {
        let spine = report.hops[1].node_id;
        if let Some((time, _)) = last.insert(report.flow, (report.time, spine)).filter(|last| last.1 != spine)
        {
            assert!(report.time.since(time) > Span::from_micros(400));
            moves += 1;
        }
    });
    assert!(moves > 1000, "{moves}");
}

#[test]
fn a_dead_link_carries_nothing_and_what_it_loses_is_sent_again() {
    let (mut crossings, mut naks) = (Vec::new(), 0);
    let run = run(config(Scenario::DeadLink, 1), 9500, |report, frame| {
        if report.hops.iter().all(|hop| hop.drop_reason.is_none()) {
            crossings.extend(report.hops.iter().map(|hop| (place(hop), report.time)));
            naks += u64::from(roce(report, frame).2 == Some(0x60));
        }
    });
    let [incident] = &run.incidents[..] else { panic!("{:?}", run.incidents) };
    let CableEnd { node_id, egress_port } = incident.far_end.unwrap();
    for end in [place_of(incident), (node_id, egress_port)] {
        let times = || crossings.iter().filter(|(place, _)| *place == end).map(|(_, time)| *time);
        assert!(times().all(|time| time < incident.start + Span::from_millis(1) || incident.end < time));
        assert!(times().any(|time| time < incident.start) && times().any(|time| time > incident.end));
    }
    let total = |count: fn(&FlowRecord) -> u64| run.flows.iter().map(count).sum::<u64>();
    assert!(run.drops > 0 && run.drops == incident.drops && run.episodes.is_empty(), "{}", run.drops);
    assert!(naks > 0 && naks == total(|flow| flow.naks), "{naks}");
    assert!(run.flows.iter().all(|flow| flow.retransmitted >= flow.drops));
    // Going back sends more than was lost.
    assert!(total(|flow| flow.retransmitted) > 2 * total(|flow| flow.drops));
}

#[test]
fn an_incast_is_marked_notified_and_paused_and_loses_nothing() {
    let (mut marked, mut cnps, mut psns) = (0, 0, HashMap::<_, HashSet<_>>::new());
    let run = run(config(Scenario::Incast, 3), 5500, |report, frame| {
        let (opcode, psn, _) = roce(report, frame);
        marked += u64::from(frame[15] & 3 == 3);
        cnps += u64::from(opcode == 0x81);
        psns.entry(report.flow).or_default().insert(psn);
    });
    let [incident] = &run.incidents[..] else { panic!("{:?}", run.incidents) };
    assert_eq!((incident.culprits.len(), run.drops), (64, 0));
    assert!(incident.marked > Some(0) && incident.marked <= Some(marked));
    assert_eq!(marked, run.flows.iter().map(|flow| flow.marked).sum::<u64>());
    assert_eq!(cnps, run.flows.iter().map(|flow| flow.cnps).sum::<u64>());
    for culprit in &incident.culprits {
        let flow = run.flows.iter().find(|flow| flow.flow == culprit.flow).unwrap();
        assert!(
            flow.cnps > 0 && psns[&flow.flow].len() as u64 == flow.frames - flow.retransmitted,
            "{flow:?}"
        );
    }
    let paused = incident.paused.iter().map(|it| ((it.port.node_id, it.port.egress_port), it.pauses));
    assert_eq!(run.pauses, paused.collect());
    assert!(run.episodes.len() > 1 && run.episodes.contains_key(&place_of(incident)));
    assert!(run.episodes.keys().all(|port| *port == place_of(incident) || run.pauses.contains_key(port)));
}

#[test]
fn one_queue_stands_and_two_wander() {
    let standing = run(config(Scenario::StandingQueue, 4), 9000, |_, _| {});
    let [incident] = &standing.incidents[..] else { panic!("{:?}", standing.incidents) };
    assert_eq!(standing.episodes, [(place_of(incident), 1)].into());
    assert!(incident.culprits.len() == 1000 && incident.drops == standing.drops && incident.drops > 0);
    assert!(incident.culprits[0].bytes < incident.culprits[999].bytes * 3 / 2);

    let wandering = run(config(Scenario::WanderingQueue, 4), 6000, |_, _| {});
    assert_eq!(
        HashSet::<_>::from_iter(wandering.episodes.keys().copied()),
        wandering.incidents.iter().map(place_of).collect()
    );
    assert!(wandering.episodes.values().all(|episodes| *episodes > 20), "{:?}", wandering.episodes);
}

#[test]
fn colliding_flows_load_one_uplink_without_congesting_it() {
    let mut utilizations = HashMap::new();
    let run = run(config(Scenario::Imbalance, 5), 6000, |report, _| {
        utilizations.insert(place(&report.hops[0]), report.hops[0].tx_utilization.unwrap());
    });
    assert!((68..75).contains(&utilizations.remove(&place_of(&run.incidents[0])).unwrap()));
    assert!(utilizations.values().all(|percent| *percent < 10) && run.episodes.is_empty());
}

#[test]
fn a_straggler_holds_up_the_whole_ring_without_congesting_a_queue() {
    for (scenario, kind) in
        [(Scenario::SlowHost, IncidentKind::SlowHost), (Scenario::SlowLink, IncidentKind::SlowLink)]
    {
        let run = run(config(scenario, 6), 6000, |_, _| {});
        let (before, during): (Vec<_>, Vec<_>) =
            run.all_reduces.iter().partition(|(start, lasts)| *start + *lasts < run.incidents[0].start);
        let slowest = before.iter().map(|(_, lasts): &&(Timestamp, Span)| *lasts).max().unwrap();
        assert!(
            during.len() > 3 && during[1..].iter().all(|(_, lasts)| lasts.0 > slowest.0 * 21 / 20),
            "{:?}",
            run.all_reduces
        );
        assert_eq!((run.incidents[0].kind, run.episodes.len(), run.drops), (kind, 0, 0));
        assert_eq!(run.pauses.len(), usize::from(kind == IncidentKind::SlowHost));
    }
}

#[test]
fn postcards_tell_the_hops_that_stacks_tell() {
    for scenario in [Scenario::FatTree, Scenario::AllReduce] {
        let hops = |postcards| {
            let mut hops = HashSet::new();
            run(FabricConfig { postcards, ..config(scenario, 7) }, 500, |report, frame| {
                let is_first = |hop: &Hop| hop.node_id < Some(200) && hop.ingress_port <= Some(1);
                assert!(
                    !postcards || report.hops.len() == 1 && (frame[22] == 64 || !is_first(&report.hops[0]))
                );
                let early =
                    |hop: &&Hop| (hop.ingress_ts.unwrap() as u32).wrapping_sub(START.0 as u32) < 400_000_000;
                let fields =
                    |hop: &Hop| (hop.ingress_ts, hop.hop_latency, hop.queue_occupancy, hop.tx_utilization);
                hops.extend(
                    report.hops.iter().filter(early).map(|hop| (report.flow, place(hop), fields(hop))),
                );
            });
            hops
        };
        assert!(hops(true) == hops(false) && hops(true).len() > 1000, "{scenario}");
    }
}

#[test]
fn sampling_leaves_the_traffic_alone_and_no_gap_in_the_numbers() {
    let (mut all, mut sampled, mut sequences) = (HashSet::new(), 0, HashMap::new());
    let full = run(config(Scenario::Spray, 8), 1000, |report, frame| {
        all.insert((report.time, frame.to_vec()));
    });
    let few = run(FabricConfig { sampling: 100, ..config(Scenario::Spray, 8) }, 1000, |report, frame| {
        let expected = sequences.entry(report.node_id).or_insert(0);
        assert!(all.contains(&(report.time, frame.to_vec())) && report.sequence == *expected);
        (*expected, sampled) = (*expected + 1, sampled + 1);
    });
    assert!(full.flows == few.flows && (85..115).contains(&(all.len() / sampled)));
}

#[test]
fn names_read_back() {
    assert!(Scenario::ALL.into_iter().all(|scenario| scenario.to_string().parse() == Ok(scenario)));
    let fabric = Fabric::new(&config(Scenario::Ai, 1), START);
    assert_eq!((fabric.node_names().len(), fabric.port_names().len()), (16, 8 * 18 + 8 * 8));
    assert!(fabric.port_names().contains(&(102, 13, "to spine-3".to_owned())));
}
