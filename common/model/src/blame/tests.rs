use std::collections::BTreeMap;

use super::*;
use crate::Timestamp;

/// Each from a /24 of its own, to one host.
fn flow(number: u16) -> FlowKey {
    let [high, low] = number.to_be_bytes();
    FlowKey::v4([10, high, low, 1].into(), [192, 0, 2, 9].into(), 17, number, 80)
}

fn judged(since: u64, packets: impl IntoIterator<Item = (u16, u16)>) -> Blame {
    let (mut evidence, mut by_flow) =
        (Evidence { since: Timestamp(since), ..Evidence::default() }, BTreeMap::new());
    for (number, len) in packets {
        *by_flow.entry(number).or_insert(0) += u64::from(len);
        evidence.reports += 1;
        evidence.bytes += u64::from(len);
        evidence.largest_packet = evidence.largest_packet.max(len);
    }
    evidence.flows.extend(by_flow.into_iter().map(|(number, bytes)| FlowCount { flow: flow(number), bytes }));
    Blame::judge(evidence)
}

fn named(blame: &Blame) -> Vec<u16> {
    blame.flows().map(FlowKey::src_port).collect()
}

#[test]
fn samples_of_equal_flows_convict_nobody() {
    let mut random = fastrand::Rng::with_seed(1);
    for (flows, reports) in
        [16, 64, 1000].into_iter().flat_map(|flows| [1, 3, 10, 30, 300].map(|it| (flows, it)))
    {
        let mut sample = || judged(0, (0..reports).map(|_| (random.u16(..flows), 1500)));
        let wrong = (0..200).filter(|_| !named(&sample()).is_empty()).count();
        assert!(wrong <= 2, "{wrong} of 200 with {flows} flows and {reports} reports");
    }
}

#[test]
fn one_long_packet_is_not_evidence() {
    assert_eq!(named(&judged(0, (1..100).map(|number| (number, 64)).chain([(0, 9000)]))), [0_u16; 0]);
}

#[test]
fn only_enough_reports_show_that_no_flow_is_to_blame() {
    let is_shown = |flows| judged(0, (0..flows).map(|it| (it, 1500))).evidence.unwrap().rules_out_one_flow();
    assert_eq!([5, 20, 60, 1000].map(is_shown), [false, false, true, true]);
}

#[test]
fn episodes_too_short_to_convict_do_so_together() {
    let (mut random, mut sum, mut of_elephant) = (fastrand::Rng::with_seed(2), Blame::default(), 0);
    for since in 1..=300 {
        let packets = [(); 8].map(|()| (if random.f32() < 0.3 { 0 } else { random.u16(1..1000) }, 1500));
        of_elephant += packets.iter().filter(|(number, _)| *number == 0).count() as u64;
        let episode = judged(since, packets);
        assert!(named(&episode).is_empty());
        sum.merge(&episode);
        sum.merge(&Blame::default());
    }
    assert_eq!(sum.culprits.0, [Culprit { flow: flow(0), share: Share::of(of_elephant, 2400) }]);
    assert!(
        sum.evidence.as_ref().is_some_and(|it| it.reports == 2400 && it.flows.len() <= 2 * COUNTED_FLOWS)
    );
    assert_eq!(serde_json::from_value::<Blame>(serde_json::to_value(&sum).unwrap()).unwrap(), sum);
}

#[test]
fn a_newcomer_overtakes_the_culprits_of_earlier_episodes() {
    let mut sum = judged(0, (0..900).map(|at| (at % 9, 1500)));
    (1..=200).for_each(|since| sum.merge(&judged(since, [(77, 1500); 5])));
    assert_eq!(sum.culprits.0[0], Culprit { flow: flow(77), share: Share::of(1000, 1900) });
}

#[test]
fn a_count_that_went_on_is_not_added_to_itself() {
    let (mut sum, later) = (judged(5, [(1, 1500); 50]), judged(5, [(1, 1500); 80]));
    sum.merge(&later);
    assert_eq!(sum, later);
}
