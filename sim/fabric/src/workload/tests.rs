use std::collections::{HashMap, HashSet};

use hopscope_detect::{FlowSample, FlowState, LastExported, Rules};
use hopscope_model::{FlowKey, PathHop, Reason};
use hopscope_wire::int::{Format, Hop, TimeUnit};
use hopscope_wire::vendor::parse_datagram;

use super::*;
use crate::decoded::{Decoded, START};

fn reports(mut workload: Workload) -> impl Iterator<Item = Decoded> {
    std::iter::repeat_with(move || {
        let mut payload = Vec::new();
        let (time, sender) = workload.next_report(&mut payload);
        Decoded::new(time, sender, &payload)
    })
}

#[test]
fn names_read_back() {
    assert_eq!("fat-tree".parse(), Ok(WorkloadKind::FatTree));
    assert_eq!(WorkloadKind::Churn.to_string(), "churn");
    assert!(
        "mesh".parse::<WorkloadKind>().unwrap_err().starts_with("`mesh` is not one of fat-tree, churn, ")
    );
}

#[test]
fn the_seed_decides_the_bytes() {
    let bytes = |seed| {
        let (mut workload, mut bytes) = (Workload::new(WorkloadKind::FatTree, seed, START), Vec::new());
        for _ in 0..100 {
            workload.next_report(&mut bytes);
        }
        bytes
    };
    assert_eq!(bytes(1), bytes(1));
    assert_ne!(bytes(1), bytes(2));
}

#[test]
fn fat_tree_has_5000_five_hop_flows_over_20_switches() {
    let (mut flows, mut nodes, mut sequences) = (HashSet::new(), HashSet::new(), HashMap::new());
    for (count, report) in (0..100_000).zip(reports(Workload::new(WorkloadKind::FatTree, 1, START))) {
        assert_eq!(report.time, Timestamp(START.0 + 1000 * count));
        let tiers: Vec<_> = report.hops.iter().map(|hop| hop.node_id.unwrap() / 100).collect();
        assert_eq!(tiers, [1, 2, 3, 2, 1]);
        assert_eq!(report.hops[4].node_id, Some(report.node_id));
        let expected = sequences.entry((report.sender, report.node_id)).or_insert(0);
        assert_eq!(report.sequence, *expected);
        *expected += 1;
        flows.insert(report.flow);
        nodes.extend(report.hops.iter().map(|hop| hop.node_id));
    }
    assert_eq!((flows.len(), nodes.len(), sequences.len()), (5000, 20, 8));
}

#[test]
fn one_report_in_a_thousand_crosses_a_default_threshold() {
    let rules = Rules::default();
    let mut flows = HashMap::<FlowKey, FlowState>::new();
    let mut ports = HashMap::<_, [LastExported; 2]>::new();
    let (mut crossing_reports, mut kinds) = (0, HashSet::new());
    for report in reports(Workload::new(WorkloadKind::FatTree, 2, START)).take(400_000) {
        let mut crossed = Vec::new();
        let path: Vec<_> = (report.hops.iter())
            .map(|hop| {
                PathHop::new(hop.node_id.unwrap(), hop.egress_port.map(|port| port as _), hop.hop_latency)
            })
            .collect();
        let sample = FlowSample { hops: &path, has_holes: false };
        flows.entry(report.flow).or_default().observe(sample, &rules, false, |reason, change| {
            if reason == Reason::Change {
                crossed.push(format!("{change:?}").split([' ', '(']).next().unwrap().to_owned());
            }
        });
        for hop in &report.hops {
            let [occupancy, utilization] = ports.entry((hop.node_id, hop.egress_port)).or_default();
            assert!(hop.queue_occupancy.unwrap() < rules.congestion_high);
            for (name, exported, value, threshold) in [
                ("Occupancy", occupancy, hop.queue_occupancy, rules.queue_occupancy),
                ("Utilization", utilization, hop.tx_utilization, rules.link_utilization),
            ] {
                if let Some((Reason::Change, _)) = exported.observe(value.unwrap().into(), threshold, false) {
                    crossed.push(name.to_owned());
                }
            }
        }
        crossing_reports += usize::from(!crossed.is_empty());
        kinds.extend(crossed);
    }
    assert!((320..480).contains(&crossing_reports), "{crossing_reports}");
    assert_eq!(kinds, ["Path", "HopLatency", "Occupancy", "Utilization"].map(String::from).into());
}

#[test]
fn churn_visits_every_flow_and_then_replaces_one_in_a_hundred_reports() {
    let flows = NonZeroU32::new(50_000).unwrap();
    let mut reports = reports(Workload::with_flows(WorkloadKind::Churn, 3, START, flows));
    let mut sizes: HashMap<_, _> = reports.by_ref().take(50_000).map(|report| (report.flow, 0)).collect();
    assert_eq!(sizes.len(), 50_000);
    reports.take(200_000).for_each(|report| *sizes.entry(report.flow).or_default() += 1);
    assert_eq!(sizes.len(), 52_000);

    // Under Zipf's law each tenfold range of ranks carries about the same traffic.
    let mut sizes: Vec<u32> = sizes.into_values().collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    let [tens, hundreds] = [10..100, 100..1000].map(|ranks| f64::from(sizes[ranks].iter().sum::<u32>()));
    assert!((0.85..1.15).contains(&(tens / hundreds)), "{tens} {hundreds}");
}

#[test]
fn spray_spreads_each_of_500_flows_over_16_spines() {
    let (mut spines, mut leaves) = (HashMap::<_, HashSet<_>>::new(), HashSet::new());
    for report in reports(Workload::new(WorkloadKind::Spray, 1, START)).take(150_000) {
        let [first, spine, last] = report.hops[..] else { panic!("{:?}", report.hops) };
        assert_ne!(first.node_id, last.node_id);
        leaves.insert(first.node_id);
        spines.entry(report.flow).or_default().insert(spine.node_id);
    }
    assert_eq!((spines.len(), leaves.len()), (500, 32));
    assert!(spines.values().all(|spines| spines.len() == 16));
}

#[test]
fn mice_send_1_to_10_reports_each() {
    let (flows, mut sizes) = (NonZeroU32::new(50).unwrap(), HashMap::<_, usize>::new());
    for report in reports(Workload::with_flows(WorkloadKind::Mice, 1, START, flows)).take(55_000) {
        assert_eq!(report.hops.len(), 3);
        *sizes.entry(report.flow).or_default() += 1;
    }
    assert!((9_700..10_300).contains(&sizes.len()), "{}", sizes.len());
    assert_eq!(HashSet::<_>::from_iter(sizes.into_values()), HashSet::from_iter(1..=10));
}

/// Each report as the parser reads it.
fn read(kind: WorkloadKind) -> impl Iterator<Item = (usize, FlowKey, Vec<Hop>)> {
    let (mut workload, format) = (Workload::new(kind, 1, START), Format::default());
    std::iter::repeat_with(move || {
        let (mut payload, mut read) = (Vec::new(), None);
        let (_, sender) = workload.next_report(&mut payload);
        parse_datagram(sender.into(), &payload, &format, |report| {
            read = report.ok().map(|it| (it.flow, it.hops().to_vec()))
        });
        read.map(|(flow, hops)| (payload.len(), flow, hops)).unwrap()
    })
}

#[test]
fn every_encoding_tells_of_the_same_packets() {
    use WorkloadKind::*;
    let latency = |hop: &Hop| Format::default().latency(hop, None, TimeUnit::Ns).unwrap();
    for (kind, plain) in
        [(Report2, LeafSpine), (Postcards, LeafSpine), (AmLight, FatTree), (TwoFields, FatTree)]
            .into_iter()
            .chain([(Ipv6, FatTree), (Mixed, FatTree), (Ifa, FatTree)])
    {
        let hops = |kind| read(kind).flat_map(|(_, flow, hops)| hops.into_iter().map(move |hop| (flow, hop)));
        for ((flow, hop), (plain_flow, plain_hop)) in hops(kind).zip(hops(plain)).take(3000) {
            assert_eq!((flow.src_port(), flow.dst_port()), (plain_flow.src_port(), plain_flow.dst_port()));
            assert_eq!((hop.node_id, latency(&hop)), (plain_hop.node_id, latency(&plain_hop)), "{kind}");
            if kind != Mixed {
                assert_eq!(flow.is_ipv6(), kind == Ipv6);
                assert_eq!(hop.queue_occupancy, plain_hop.queue_occupancy.filter(|_| kind != TwoFields));
            }
        }
    }
    // Six forms, each around TCP and UDP.
    assert_eq!(HashSet::<_>::from_iter(read(Mixed).take(3000).map(|(len, ..)| len)).len(), 12);
}
