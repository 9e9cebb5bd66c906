use fastrand::Rng;

use super::stream::{MAX_COUNTERS, MAX_GAPS};
use super::*;

const MS: u64 = 1_000_000;

/// A Report 0.5 that names no switch.
fn datagram(number: u32) -> Vec<u8> {
    let packet =
        crate::frame::udp_frame_headers("10.0.0.1:1".parse().unwrap(), "10.0.0.2:2".parse().unwrap(), 0, 0);
    [&[0, 0x20, 0, 0], &number.to_be_bytes()[..], &[0; 4], &packet].concat()
}

fn follow(version: ReportVersion, step: u64, arrivals: impl IntoIterator<Item = (usize, u32)>) -> Sequences {
    let mut sequences = Sequences::default();
    for (at, (sender, sequence)) in (0..).zip(arrivals) {
        sequences.tick(Timestamp(at * step));
        let source = Source { version, node_id: Some(7), hw_id: 0, sequence, further_records: 0 };
        if !sequences.take_if_next(sender, source) {
            sequences.note(sender, source, &datagram(sequence));
        }
    }
    sequences.close_gaps();
    sequences
}

fn lost(numbers: impl IntoIterator<Item = u32>) -> u64 {
    follow(ReportVersion::V1_0, MS, numbers.into_iter().map(|number| (0, number))).lost(0)
}

#[test]
fn gaps_are_told_from_wraps_reordering_repeats_and_restarts() {
    let wrapping = [0x3f_fffe, 0x3f_ffff, 0, 3].map(|number| (0, number));
    assert_eq!(follow(ReportVersion::V2_0, MS, wrapping).lost(0), 2);
    assert_eq!(lost([u32::MAX - 1, 1]), 2);
    assert_eq!(lost([1, 4, 5, 2, 2, 4, 6]), 1);
    assert_eq!(lost([0, 0, 0]), 0);
    assert_eq!(lost([200, 1, 201, 202]), 0);
    assert_eq!(lost([3_500_001, 0, 1, 2]), 0);
    assert_eq!(lost([9_000, 0, 1, 201]), 199);
    assert_eq!(lost((0..100).chain(0..3).chain(5..98).chain(103..110)), 7);
    assert_eq!(lost((0..100).chain([50, 51]).chain(100..120).chain([70, 71, 120])), 0);
    // One straggler does not excuse the rest of its gap.
    assert_eq!(lost((0..100).chain([600, 100]).chain(601..700)), 499);
    // New loss counts where an old gap was.
    assert_eq!(lost((0..100).chain(1100..1500).chain(0..500).chain(520..600)), 1020);
    assert_eq!(lost((0..100).chain(1100..1500).chain(0..500).chain(800..900)), 1300);
}

#[test]
fn the_loss_of_interleaved_counters_is_counted_exactly() {
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let mut heads = Vec::from_iter((0..random.u32(1..6)).map(|at| at * 30_000 + random.u32(..10_000)));
        random.shuffle(&mut heads);
        let (mut arrivals, mut missing) = (Vec::new(), 0);
        for turn in 0..300 {
            let at = if turn < 2 * heads.len() { turn % heads.len() } else { random.usize(..heads.len()) };
            let skipped =
                if turn > 20 && random.u8(..10) == 0 { [1, 2, 7, 300][random.usize(..4)] } else { 0 };
            heads[at] += 1 + skipped;
            missing += u64::from(skipped);
            arrivals.push((0, heads[at]));
        }
        let step = [1000, MS, 30 * MS, 700 * MS][random.usize(..4)];
        assert_eq!(follow(ReportVersion::V1_0, step, arrivals).lost(0), missing, "seed {seed}");
    }
}

#[test]
fn counters_that_are_close_or_cross_lose_nothing() {
    for (offset, pace) in [(0, 1), (0, 3), (12, 1), (40, 2), (70, 5)] {
        let turn = |at: u32| (0..pace).map(move |fast| at * pace + fast).chain([offset + at]);
        let arrivals = (0..200).flat_map(turn).map(|number| (0, number));
        assert_eq!(follow(ReportVersion::V1_0, 40 * MS, arrivals).lost(0), 0, "{offset} {pace}");
    }
}

#[test]
fn loss_is_exact_beside_reordering_and_over_several_addresses() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let mut numbers = Vec::from_iter((0..500).filter(|at| !(20..499).contains(at) || random.u8(..9) > 0));
        numbers[20..].chunks_mut(4).filter(|_| seed % 2 == 0).for_each(|some| random.shuffle(some));
        let missing = 500 - numbers.len() as u64;
        let arrivals =
            (0..).zip(numbers).map(|(at, number)| (if at < 3 { at } else { random.usize(..3) }, number));
        let sequences = follow(ReportVersion::V1_0, MS, arrivals);
        assert_eq!((0..3).map(|sender| sequences.lost(sender)).sum::<u64>(), missing, "seed {seed}");
    }
}

#[test]
fn the_bounds_on_gaps_and_counters_hold() {
    assert_eq!(lost((0..10 * MAX_GAPS as u32).map(|at| 3 * at)), 20 * MAX_GAPS as u64 - 2);
    let counters = |count: u32| (0..40).flat_map(move |turn| (0..count).map(move |at| (at << 24) + 2 * turn));
    assert_eq!(lost(counters(MAX_COUNTERS as u32)), 39 * MAX_COUNTERS as u64);
    assert!(lost(counters(2 * MAX_COUNTERS as u32)) < 39 * MAX_COUNTERS as u64);
}

#[test]
fn bytes_that_only_begin_as_a_report_does_have_no_sequence() {
    let mut sequences = Sequences::default();
    for sequence in [1000, 1500, 2000] {
        let source =
            Source { version: ReportVersion::V0_5, node_id: None, hw_id: 1, sequence, further_records: 0 };
        sequences.note(0, source, &[0; 72]);
    }
    sequences.close_gaps();
    assert_eq!(sequences.lost(0), 0);
}

#[test]
fn too_many_counters_are_unchecked_and_no_loss() {
    for count in [MAX_COUNTERS as u32, 40, 64, 200] {
        let turn = move |turn: u32| (0..count).map(move |at| (0, at * 7 % count * 5000 + turn));
        let sequences = follow(ReportVersion::V1_0, MS, (0..20).flat_map(turn));
        assert_eq!((sequences.lost(0), sequences.late()), (0, 0), "{count}");
        assert_eq!(sequences.unchecked() > 0, count > MAX_COUNTERS as u32, "{count}");
    }
}

#[test]
fn heavy_loss_and_repeats_are_not_taken_for_too_many_counters() {
    assert_eq!(lost((0..320).map(|at| 100 * at)), 99 * 319);
    let repeats = (1..100).flat_map(|at| (100 * at..100 * at + 100).chain([at * 3]));
    assert_eq!(lost((0..100).chain(repeats).chain(10_500..10_600)), 500);
}

/// Bursts of `width` reports that are sorted into two trains, as senders with offload do, at a receiver that is
/// overloaded from time to time. Returns what arrives, and how many do not.
fn overloaded(random: &mut Rng, width: u32) -> (Vec<u32>, u64) {
    let (mut arrivals, mut is_full, end) = (Vec::from_iter(0..100), false, 100 + 2000 * width);
    let (onset, recovery) = (random.u32(2..200), random.u32(2..400));
    for first in (100..end).step_by(width as usize) {
        let (short, long): (Vec<_>, Vec<_>) = (first..first + width).partition(|_| random.bool());
        for train in [short, long] {
            is_full ^= random.u32(..if is_full { recovery } else { onset }) == 0;
            arrivals.extend(train.into_iter().filter(|_| !is_full));
        }
    }
    arrivals.push(end);
    let missing = u64::from(end) + 1 - arrivals.len() as u64;
    (arrivals, missing)
}

#[test]
fn heavy_loss_among_reordered_trains_is_counted_exactly() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let (arrivals, missing) = overloaded(&mut random, [8, 30, 50, 100, 240][seed as usize % 5]);
        let step = [300, 4000, 100_000][random.usize(..3)];
        let sequences = follow(ReportVersion::V1_0, step, arrivals.into_iter().map(|number| (0, number)));
        assert_eq!(sequences.lost(0) - sequences.late(), missing, "seed {seed}");
    }
}
