use std::collections::BTreeSet;

use fastrand::Rng;
use hopscope_model::statistics::{LANES, QueueStats};

use super::*;

const LEAVES: u32 = 4;
const SPINE: u32 = 100;
/// A leaf's port has the number of the spine behind it, and a spine's that of the leaf. Hosts are on ports 1 to 3.
type Port = (u32, u32);

struct Flow {
    leaves: (u32, u32),
    host: u32,
    lane: usize,
    rate: f64,
    /// `None` if it is sprayed.
    spine: Option<u32>,
}

fn flows(random: &mut Rng, count: usize, mut spine: impl FnMut(&mut Rng) -> Option<u32>) -> Vec<Flow> {
    let flow = |_| {
        let from = random.u32(..LEAVES);
        let leaves = (from, (from + random.u32(1..LEAVES)) % LEAVES);
        let rate = 1000.0 / count as f64 * 20_f64.powf(random.f64() - 0.6);
        Flow { leaves, host: random.u32(1..=3), lane: random.usize(..LANES), rate, spine: spine(random) }
    };
    (0..count).map(flow).collect()
}

/// Twenty seconds. `fault` gives a hop's depth and the time that each cell takes.
fn run(
    random: &mut Rng,
    (flows, spines, sampling): (&[Flow], u32, f64),
    fault: impl Fn(u64, Port) -> Option<(u32, u32)>,
) -> Vec<Finding> {
    let (mut findings, mut found) = (Findings::default(), Vec::new());
    for second in 0..20 {
        let until = Timestamp(SECOND.0 * (second + 1) - 1);
        let mut batch = Batch { until, ..Batch::new(until) };
        for flow in flows {
            for _ in 0..(flow.rate / sampling + random.f64()) as u32 {
                let (spine, (from, to)) = (SPINE + flow.spine.unwrap_or(random.u32(..spines)), flow.leaves);
                for (at, port) in [(from, spine), (spine, to), (to, flow.host)].into_iter().enumerate() {
                    let usual = (if random.u8(..20) == 0 { random.u32(..100) } else { 0 }, 640);
                    let (depth, pace) = fault(second, port).unwrap_or(usual);
                    let row: &mut QueueStats = batch.queues.entry(link(port).queue(0)).or_default();
                    (row.packets, row.bytes) = (row.packets + 1, row.bytes + 1000);
                    (row.is_first, row.is_last, row.next_node) =
                        (at == 0, at == 2, (at < 2).then_some(port.1));
                    row.lanes[flow.lane] += 1;
                    row.depth.add(depth);
                    row.hop_latency.add(1000 + depth * pace);
                }
            }
        }
        findings.observe(&batch);
        found.extend(findings.pass_time(until));
        if second == 10 {
            // A restart, after which a finding must keep its start and its place.
            found.extend(findings.pass_time(until + PATIENCE + SECOND));
            findings = serde_json::from_value(serde_json::json!(findings)).unwrap();
        }
    }
    found.extend(findings.pass_time(Timestamp::NEVER));
    found
}

fn link((node, port): Port) -> LinkKey {
    LinkKey::new(node, Some(port as u16))
}

/// The one kind, port and second of beginning that all the findings have.
fn only(found: &[Finding]) -> (IncidentKind, LinkKey, u64) {
    let all = BTreeSet::from_iter(found.iter().map(|it| (it.place.link(), (it.start.0 + 1) / SECOND.0)));
    assert_eq!(all.len(), 1, "{found:?}");
    all.first().map(|(link, second)| (found[0].kind, *link, *second)).unwrap()
}

fn sprayed(seed: u64, sampling: f64, fault: impl Fn(u64, Port) -> Option<(u32, u32)>) -> Vec<Finding> {
    let random = &mut Rng::with_seed(seed);
    let flows = flows(random, 100, |_| None);
    run(random, (&flows, 4, sampling), fault)
}

#[test]
fn ordinary_ecmp_and_spraying_are_no_finding() {
    for seed in 0..48 {
        let (random, spines) = (&mut Rng::with_seed(seed), [2, 4, 8][seed as usize % 3]);
        let count = [8, 40, 120, 400][seed as usize / 3 % 4];
        let flows = flows(random, count, |random| (seed < 36).then(|| random.u32(..spines)));
        let found = run(random, (&flows, spines, [1.0, 20.0][seed as usize % 2]), |_, _| None);
        assert!(found.is_empty(), "{seed}: {found:?}");
    }
}

#[test]
fn a_skewed_hash_is_an_imbalance() {
    let random = &mut Rng::with_seed(1);
    let mut flows = flows(random, 1200, |random| Some(random.u32(..4)));
    flows.iter_mut().filter(|it| it.leaves.0 == 2 && random.bool()).for_each(|it| it.spine = Some(3));
    assert_eq!(
        only(&run(random, (&flows, 4, 1.0), |_, _| None)),
        (IncidentKind::Imbalance, link((2, SPINE + 3)), 0)
    );
}

#[test]
fn large_flows_on_one_uplink_are_an_imbalance_only_while_they_wait_for_each_other() {
    let random = &mut Rng::with_seed(2);
    let mut flows = flows(random, 40, |random| Some(random.u32(..4)));
    flows.extend((0..3).map(|lane| Flow { leaves: (1, 2), host: 1, lane, rate: 300.0, spine: Some(0) }));
    let waits = |second, port| (second >= 5 && port == (1, SPINE)).then(|| (fastrand::u32(..120), 640));
    fastrand::seed(2);
    assert_eq!(only(&run(random, (&flows, 4, 1.0), waits)), (IncidentKind::Imbalance, link((1, SPINE)), 5));
    assert!(run(random, (&flows, 4, 1.0), |_, _| None).is_empty());
}

#[test]
fn a_slow_host_is_the_straggler_and_not_the_ports_that_it_holds_back() {
    for sampling in [1.0, 10.0] {
        let is_slow = |port: Port| port == (3, 2) || port.0 >= SPINE && port.1 == 3;
        let found =
            sprayed(3, sampling, |second, port| (second >= 4 && is_slow(port)).then_some((100, 2000)));
        assert_eq!(only(&found), (IncidentKind::Straggler, link((3, 2)), 4));
    }
}

#[test]
fn a_slow_cable_is_one_straggler_with_both_its_ends() {
    let ends = [(1, SPINE + 2), (SPINE + 2, 1)];
    let found = sprayed(4, 1.0, |second, port| (second >= 7 && ends.contains(&port)).then_some((10, 6400)));
    assert_eq!(only(&found), (IncidentKind::Straggler, link(ends[0]), 7));
    assert_eq!(found[0].far_end, Some(link(ends[1]).into()));
}

#[test]
fn a_full_queue_a_slow_switch_and_a_short_spell_are_no_stragglers() {
    assert!(sprayed(5, 1.0, |_, port| (port == (3, 2)).then_some((2000, 640))).is_empty());
    assert!(sprayed(6, 1.0, |_, port| (port.0 == 3).then_some((1, 200_000))).is_empty());
    let became_slow = sprayed(6, 1.0, |second, port| (second >= 4 && port.0 == 3).then_some((1, 200_000)));
    assert_eq!(only(&became_slow), (IncidentKind::SlowHop, LinkKey::new(3, None), 4));
    let briefly = |second, port| ((8..13).contains(&second) && port == (3, 2)).then_some((10, 6400));
    assert!(sprayed(7, 1.0, briefly).is_empty());
}

#[test]
fn a_few_flows_on_two_uplinks_are_no_imbalance_on_a_thousand_switches() {
    let mut random = Rng::with_seed(8);
    for _ in 0..20_000 {
        let mut figures = Figures { packets: 1000, ..Figures::default() };
        for _ in 0..40 {
            let (rate, (own, other)) = (7_f64.powf(random.f64()), &mut figures.lanes[random.usize(..LANES)]);
            *(if random.bool() { own } else { other }) += rate;
        }
        assert!(matches!(imbalance::describe(Symptom::Skew, &figures), streak::Verdict::Chance));
    }
}

#[test]
fn switches_and_suspects_past_their_limits_are_counted() {
    // Each node has three ports to hosts, of which so many are slow.
    let unjudged = |nodes: u32, slow_ports: u32| {
        let (mut findings, until) = (Findings::default(), Timestamp(SECOND.0 - 1));
        let mut batch = Batch { until, ..Batch::new(until) };
        for port in (0..nodes).flat_map(|node| (0..3).map(move |port| (node, port))) {
            let row: &mut QueueStats = batch.queues.entry(link(port).queue(0)).or_default();
            (row.packets, row.bytes, row.is_last) = (1, 1000, true);
            row.depth.add(0);
            row.hop_latency.add(if port.1 < slow_ports { 500_000 } else { 1000 });
        }
        findings.judge(&batch);
        [findings.take_unjudged(), findings.take_unjudged()]
    };
    assert_eq!(unjudged(16_384, 1), [0, 0]);
    assert_eq!(unjudged(16_384 + 5, 0), [5, 0]);
    assert_eq!(unjudged(16_384 + 5, 1), [10, 0]);
}
