//! Ten million packets over four reporters, merged, against exact counts.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use fastrand::Rng;
use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_sketches::{Epoch, Sketch, TrafficReport, Volume, merge_images};

const PACKETS: u64 = 10_000_000;
const FLOWS: usize = 1_000_000;
const REPORTERS: usize = 4;
/// Every update, and the sampling of 8 and of 64 million packets a second.
const SHIFTS: [u32; 3] = [0, 3, 6];

/// Sequential addresses and ports, as real networks have. No source has more than 16 destinations.
fn flow(number: usize) -> FlowKey {
    let number = number as u32;
    let (src, dst) =
        (Ipv4Addr::from_bits(0x0a00_0000 + number / 16), Ipv4Addr::from_bits(0xac10_0000 + number % 16));
    FlowKey::v4(src, dst, 6, 1024 + (number % 50_000) as u16, 443)
}

#[derive(Default)]
struct Truth {
    flows: HashMap<FlowKey, [u64; 2]>,
    packets: u64,
}

/// Each packet goes to any reporter, which is harder on the candidates than one reporter for each flow.
fn run(shift: u32, flows: &[FlowKey], packets: &[u32]) -> (Sketch, Truth) {
    let mut reporters: Vec<_> = (0..REPORTERS).map(|seed| Sketch::new(seed as u64)).collect();
    reporters.iter_mut().for_each(|sketch| sketch.sample(shift));
    let (mut random, mut counts) = (Rng::with_seed(7), vec![[0; 2]; flows.len()]);
    for number in packets.iter().map(|number| *number as usize) {
        let bytes = if number % 3 == 0 { 1500 } else { random.u32(64..=1000) };
        reporters[random.usize(..REPORTERS)].add(&flows[number], bytes);
        counts[number] = [counts[number][0] + 1, counts[number][1] + u64::from(bytes)];
    }
    let mut merged = reporters[0].take_image();
    assert!(merged.len() <= 8 << 20);
    reporters[1..].iter_mut().for_each(|sketch| merge_images(&mut merged, &sketch.take_image()));
    let flows = flows.iter().copied().zip(counts).filter(|(_, count)| count[0] > 0).collect();
    (Sketch::from_image(&merged).unwrap(), Truth { flows, packets: packets.len() as u64 })
}

/// Each flow sends at least once.
fn zipf(seed: u64, flows: usize, packets: u64) -> Vec<u32> {
    let mut random = Rng::with_seed(seed);
    let rank = |_| ((flows as f64 + 1.0).powf(random.f64()) as u32 - 1).min(flows as u32 - 1);
    let mut numbers: Vec<_> = (flows as u64..packets).map(rank).chain(0..flows as u32).collect();
    Rng::with_seed(seed + 1).shuffle(&mut numbers);
    numbers
}

impl Truth {
    fn entropy(&self) -> f64 {
        let share = |count: &[u64; 2]| count[0] as f64 / self.packets as f64;
        -self.flows.values().map(|count| share(count) * share(count).log2()).sum::<f64>()
    }

    /// The bounds are of 99%, so a few in a long list may miss.
    fn assert_within_bounds(&self, answer: &TrafficReport) {
        let summary = &answer.summary;
        eprintln!("{summary:?}\n  truly {} flows, {:.3} bits", self.flows.len(), self.entropy());
        assert_eq!(summary.packets, self.packets);
        assert_eq!(summary.bytes, self.flows.values().map(|count| count[1]).sum::<u64>());
        assert!(summary.flows.abs_diff(self.flows.len() as u64) <= summary.flows_error);
        assert!((summary.entropy - self.entropy()).abs() <= summary.entropy_error);
        assert!(summary.entropy_error <= 0.05 * self.entropy());

        let outside = answer.heavy_hitters.iter().filter(|hitter| {
            let [packets, bytes] = self.flows[&hitter.flow];
            hitter.packets.abs_diff(packets) > hitter.packets_error
                || hitter.bytes.abs_diff(bytes) > hitter.bytes_error
        });
        let (outside, listed) = (outside.count(), answer.heavy_hitters.len());
        assert!(outside * 50 <= listed, "{outside} of {listed} flows are outside their bounds");

        let outside = answer.flow_sizes.iter().filter(|class| {
            let sizes = class.min_packets..=class.max_packets;
            let truth = self.flows.values().filter(|count| sizes.contains(&count[0])).count();
            class.flows.abs_diff(truth as u64) > class.flows_error
        });
        let outside: Vec<_> = outside.collect();
        assert!(outside.len() <= 1 && !answer.flow_sizes.is_empty(), "{outside:?}");
    }
}

fn answer(sketch: &Sketch) -> TrafficReport {
    sketch.answer(Epoch::default(), 100)
}

#[test]
fn zipf_traffic_meets_the_targets_at_every_sampling_rate() {
    let (flows, packets) = (Vec::from_iter((0..FLOWS).map(flow)), zipf(1, FLOWS, PACKETS));
    for shift in SHIFTS {
        let (sketch, truth) = run(shift, &flows, &packets);
        let (answer, heavy) = (answer(&sketch), PACKETS / 1000);
        let found: Vec<_> = answer.heavy_hitters.iter().filter(|hitter| hitter.packets > heavy).collect();
        let right = found.iter().filter(|hitter| truth.flows[&hitter.flow][0] > heavy).count() as f64;
        let recall = right / truth.flows.values().filter(|count| count[0] > heavy).count() as f64;
        let precision = right / found.len() as f64;
        let [packet_error, byte_error] = [0, 1].map(|unit| {
            let errors = found.iter().map(|hitter| {
                ([hitter.packets, hitter.bytes][unit] as f64 / truth.flows[&hitter.flow][unit] as f64 - 1.0)
                    .abs()
            });
            errors.sum::<f64>() / found.len() as f64
        });
        let entropy_error = (answer.summary.entropy / truth.entropy() - 1.0).abs();
        let flows_error = (answer.summary.flows as f64 / FLOWS as f64 - 1.0).abs();
        eprintln!(
            "1 in {}: {} heavy, recall {recall:.3}, precision {precision:.3}, errors: packets {packet_error:.4}, \
             bytes {byte_error:.4}, entropy {entropy_error:.4}, flows {flows_error:.4}",
            1 << shift,
            found.len()
        );
        assert!(recall >= 0.95 && precision >= 0.95 && packet_error < 0.03 && byte_error < 0.03);
        assert!(entropy_error <= 0.05 && flows_error <= 0.05 && truth.flows.len() == FLOWS);
        assert!(answer.superspreaders.is_empty());
        truth.assert_within_bounds(&answer);
    }
}

/// As in a reporter, the flows that come first are summed, and the rest are added packet by packet.
#[test]
fn flows_that_are_summed_first_stay_within_the_bounds() {
    let (flows, packets) = (Vec::from_iter((0..200_000).map(flow)), zipf(8, 200_000, 1_000_000));
    for (room, shift) in [(usize::MAX, 6), (65_536, 0), (20_000, 3)] {
        let (mut sketch, mut truth, mut summed) = (Sketch::new(1), Truth::default(), Vec::new());
        sketch.sample(shift);
        let mut is_summed = vec![false; flows.len()];
        for number in packets.iter().map(|number| *number as usize) {
            let count = truth.flows.entry(flows[number]).or_default();
            if count[0] == 0 && summed.len() < room {
                is_summed[number] = true;
                summed.push(flows[number]);
            }
            *count = [count[0] + 1, count[1] + 700];
            truth.packets += 1;
            if !is_summed[number] {
                sketch.add(&flows[number], 700);
            }
        }
        for flow in &summed {
            let [packets, bytes] = truth.flows[flow];
            sketch.add_volume(flow, Volume { packets, bytes });
        }
        let answer = answer(&Sketch::from_image(&sketch.take_image()).unwrap());
        truth.assert_within_bounds(&answer);
        assert_eq!(answer.summary.sampled_one_in, if room == usize::MAX { 1 } else { 1 << shift });
        let is_listed = |flow: &FlowKey| answer.heavy_hitters.iter().any(|hitter| hitter.flow == *flow);
        let heavy: Vec<_> = truth.flows.iter().filter(|(_, count)| count[0] > 1000).collect();
        assert!(heavy.len() > 50 && heavy.iter().filter(|(flow, _)| !is_listed(flow)).count() <= 2);
    }
}

#[test]
fn uniform_traffic_stays_within_the_bounds_and_has_no_heavy_hitter() {
    let (flows, mut random) = (Vec::from_iter((0..FLOWS).map(flow)), Rng::with_seed(2));
    for (count, shift) in [(FLOWS, 0), (FLOWS, 6), (20_000, 6)] {
        let packets: Vec<_> = (0..PACKETS).map(|_| random.u32(..count as u32)).collect();
        let (sketch, truth) = run(shift, &flows, &packets);
        let answer = answer(&sketch);
        assert!(answer.heavy_hitters.iter().all(|hitter| hitter.packets < PACKETS / 1000));
        truth.assert_within_bounds(&answer);
    }
}

#[test]
fn a_flood_and_a_scan_are_named_and_stay_within_the_bounds() {
    const BACKGROUND: usize = 100_000;
    const SPOOFED: u32 = 1_000_000;
    const SCANNED: u32 = 20_000;
    let (victim, scanner) = (Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 66));
    let flood = FlowKey::v4(Ipv4Addr::new(192, 0, 2, 99), victim, 17, 19, 19);
    let flows: Vec<_> = (0..BACKGROUND)
        .map(flow)
        .chain((0..SPOOFED).map(|number| FlowKey::v4((0x6440_0000 + number).into(), victim, 6, 5, 80)))
        .chain((0..SCANNED).map(|number| FlowKey::v4(scanner, (0x0a80_0000 + number).into(), 6, 5, 22)))
        .chain([flood])
        .collect();
    let mut attacked = zipf(4, BACKGROUND, 2_000_000);
    attacked
        .extend((BACKGROUND as u32..flows.len() as u32).chain([flows.len() as u32 - 1; 1].repeat(3_000_000)));
    Rng::with_seed(5).shuffle(&mut attacked);
    for shift in [0, 6] {
        let (before, calm) = run(shift, &flows, &zipf(3, BACKGROUND, 2_000_000));
        let (during, truth) = run(shift, &flows, &attacked);
        let answer = answer(&during);
        truth.assert_within_bounds(&answer);
        assert_eq!(answer.heavy_hitters[0].flow, flood);
        let [spreader] = &answer.superspreaders[..] else { panic!("{:?}", answer.superspreaders) };
        assert!(
            spreader.src_ip == scanner
                && spreader.destinations.abs_diff(SCANNED.into()) <= spreader.destinations_error
        );

        let changes = during.changes_since(&before);
        assert!(changes[0].flow == flood && changes.len() <= 3, "{changes:?}");
        assert!(changes[0].change.abs_diff(truth.flows[&flood][0] as i64) <= changes[0].change_error);
        assert!(
            !calm.flows.contains_key(&flood) && before.changes_since(&during)[0].change == -changes[0].change
        );
    }
}

#[test]
fn the_flows_that_collisions_lift_to_the_top_say_so_in_their_bounds() {
    for (count, each) in [(5000, 10), (50_000, 1)] {
        let (sketch, _) =
            run(0, &Vec::from_iter((0..count).map(flow)), &Vec::from_iter(0..count as u32).repeat(each));
        let top = &answer(&sketch).heavy_hitters[..20];
        assert!(top[0].packets > each as u64, "nothing collided");
        assert!(top.iter().all(|it| it.packets.abs_diff(each as u64) <= it.packets_error), "{top:?}");
    }
}

#[test]
fn a_few_hundred_flows_are_counted_exactly() {
    let flows = Vec::from_iter((0..300).map(flow));
    let (sketch, truth) = run(0, &flows, &zipf(6, 300, 50_000));
    let answer = answer(&sketch);
    let counted = answer.heavy_hitters.iter().map(|hitter| (hitter.flow, [hitter.packets, hitter.bytes]));
    assert_eq!(HashMap::from_iter(counted), truth.flows);
    truth.assert_within_bounds(&answer);
}

#[test]
fn the_sampling_follows_the_load_up_and_down() {
    let (mut sketch, mut now) = (Sketch::new(1), Timestamp(1 << 60));
    let mut sampling_at = |rate: usize| {
        // The first second lets it settle.
        [(); 2].map(|()| {
            for step in 0..100 {
                sketch.adapt(now, 10_000);
                (0..rate / 100).for_each(|packet| sketch.add(&flow((step + packet) % 1000), 64));
                now = now + Span::from_millis(10);
            }
            answer(&Sketch::from_image(&sketch.take_image()).unwrap()).summary.sampled_one_in
        })[1]
    };
    assert_eq!([10_000, 80_000, 640_000, 5000].map(&mut sampling_at), [1, 8, 64, 1]);
}

#[test]
fn any_image_gives_an_answer() {
    let (mut image, mut random) = (Sketch::new(0).take_image(), Rng::with_seed(8));
    let empty = Sketch::from_image(&image).unwrap();
    assert!(answer(&empty).summary.flows == 0 && answer(&empty).heavy_hitters.is_empty());
    for fill in [|random: &mut Rng| random.u8(..), |_: &mut Rng| 0xff, |random: &mut Rng| random.u8(..5)] {
        image.fill_with(|| fill(&mut random));
        let sketch = Sketch::from_image(&image).unwrap();
        assert!(answer(&sketch).summary.entropy.is_finite() && sketch.changes_since(&empty).len() <= 500);
    }
    assert!(Sketch::from_image(&image[1..]).is_none());
}
