//! Reports in, one after another on their own clock; events out.

use std::net::Ipv4Addr;

use hopscope_baseline::{Frames, Replay, Setup, XdpCollector};
use hopscope_detect::Mode;
use hopscope_model::ledger::total;
use hopscope_model::{Span, Timestamp};

use crate::packets::*;
use crate::support::{Inbox, empty_ring, loaded, summary};

/// Each row is a millisecond, a report or only the passing of time, and the events.
fn check(setup: &Setup, rows: &[(u64, Option<Vec<u8>>, &str)]) -> Option<Replay> {
    let (inbox, mut frames) = (Inbox::default(), Frames::default());
    let mut replay = loaded(Replay::new(setup, inbox.sink()))?;
    for (millisecond, report, expected) in rows {
        let time = Timestamp(1 << 60) + Span::from_millis(*millisecond);
        frames.clear();
        report
            .iter()
            .for_each(|report| _ = frames.push(time, Ipv4Addr::LOCALHOST.into(), REPORT_PORT, report));
        replay.play(&frames).unwrap();
        replay.advance(time).unwrap();
        assert_eq!(summary(&inbox.take()), *expected, "at {millisecond} ms");
    }
    Some(replay)
}

fn narrow() -> Setup {
    let mut setup = Setup::default();
    (setup.detect.hop_latency, setup.detect.flow_latency) = (Span(40), Span(100));
    setup
}

fn report(src_port: u16, bitmap: u16, hops: &[&[u32]]) -> Option<Vec<u8>> {
    Some(report_1_0(&carrying(src_port, &int_1_0(bitmap, hops))))
}

fn timed(hops: &[&[u32]]) -> Option<Vec<u8>> {
    report(4000, NODE | LATENCY, hops)
}

#[test]
fn a_flow_is_compared_with_what_was_last_exported() {
    let from_the_way =
        |report: Option<Vec<u8>>| report.map(|report| [&[0x14, 0, 0, 0xc0], &report[4..]].concat());
    let rows = [
        (0, timed(&[&[1, 100], &[2, 100]]), "path new 1>2; total new 200; hop 1 new 100; hop 2 new 100"),
        (1, timed(&[&[1, 140], &[2, 60]]), ""),
        (2, timed(&[&[1, 141], &[2, 100]]), "hop 1 change 100 to 141"),
        (3, timed(&[&[1, 170], &[2, 131]]), "total change 200 to 301"),
        (4, timed(&[&[1, 141], &[3, 100]]), "path 1>2 to 1>3; hop 3 new 100"),
        (5, timed(&[&[1, 141], &[2, 100]]), "path 1>3 to 1>2"),
        (6, from_the_way(timed(&[&[1, 141]])), ""),
        (10_000, timed(&[&[1, 142], &[2, UNKNOWN]]), "path refresh 1>2; hop 1 refresh 141 to 142"),
        (39_999, None, ""),
        (40_000, None, "path expired 1>2"),
        (40_001, timed(&[&[1, UNKNOWN]]), "path new 1"),
        (80_000, timed(&[&[1, UNKNOWN]]), "path expired 1; path new 1"),
    ];
    for filter in [true, false] {
        let Some(replay) = check(&Setup { filter, ..narrow() }, &rows) else { return };
        assert_eq!(replay.collector.ledger().unwrap().flows, 1);
    }
}

#[test]
fn interval_mode_fires_at_fixed_boundaries() {
    let mut setup = narrow();
    setup.detect.mode = Mode::Interval;
    check(
        &setup,
        &[
            (0, timed(&[&[1, 119]]), "path new 1; total new 119; hop 1 new 119"),
            (1, timed(&[&[1, 120]]), "hop 1 change 119 to 120"),
            (2, timed(&[&[1, 159]]), ""),
        ],
    );
}

#[test]
fn congestion_ends_at_the_low_mark_or_in_silence() {
    let port =
        |flow, depth, utilization| report(flow, NODE | QUEUE | UTILIZATION, &[&[1, depth, utilization]]);
    check(
        &Setup::default(),
        &[
            (0, port(1, 999, 20), "queue 1 new 999; link 1 new 20; path new 1"),
            (1, port(1, 1000, 30), "congestion 1 start peak 1000 for 0 with 1"),
            (2, port(2, 1200, 31), "link 1 change 20 to 31; path new 1"),
            (3, port(2, 501, 31), "queue 1 change 999 to 501"),
            (4, port(1, 500, 31), "congestion 1 end peak 1200 for 3000000 with 2"),
            (5, port(1, 2000, 31), "queue 1 change 501 to 2000; congestion 1 start peak 2000 for 0 with 1"),
            (900, port(1, 2001, 31), ""),
            (1899, None, ""),
            (1900, None, "congestion 1 end peak 2001 for 895000000 with 1"),
        ],
    );
}

#[test]
fn a_full_flow_table_is_counted_and_makes_room_as_flows_expire() {
    let mut setup = Setup::default();
    setup.config.max_flows = 1;
    let rows = [
        (0, report(1, NODE, &[&[1]]), "path new 1"),
        (1, report(2, NODE, &[&[2]]), ""),
        (30_000, None, "path expired 1"),
        (30_001, report(2, NODE, &[&[2]]), "path new 2"),
    ];
    let Some(replay) = check(&setup, &rows) else { return };
    assert_eq!(replay.collector.ledger().unwrap().flows_untracked, 1);
}

#[test]
fn events_that_the_ring_cannot_take_are_counted_and_found_again_by_the_next_report() {
    const FLOWS: u16 = 12_000;
    let mut setup = Setup::default();
    (setup.config.ring_mib, setup.detect.refresh) = (1, Span::from_secs(3600));
    let Some(mut collector) = loaded(XdpCollector::new(&setup, drop)) else { return };
    let mut send_all = || {
        for flow in 0..FLOWS {
            collector.passes(&delivered(&report(flow, NODE | LATENCY, &[&[1, 5]]).unwrap())).unwrap();
        }
        empty_ring(&mut collector);
        collector.ledger().unwrap()
    };
    let (overflowed, mended) = (send_all(), send_all());
    assert!(overflowed.events_lost > 0);
    assert_eq!(total(&overflowed.events) + overflowed.events_lost, 3 * u64::from(FLOWS));
    assert_eq!((total(&mended.events), mended.flows), (3 * u64::from(FLOWS), FLOWS.into()));
}

#[test]
fn processors_that_share_a_flow_export_one_unbroken_history() {
    let inbox = Inbox::default();
    let Some(mut collector) = loaded(XdpCollector::new(&narrow(), inbox.sink())) else { return };
    let frames = [100, 1000, 2000].map(|latency| delivered(&timed(&[&[1, latency]]).unwrap()));
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                frames.iter().cycle().take(20_000).for_each(|frame| _ = collector.passes(frame).unwrap())
            });
        }
    });
    empty_ring(&mut collector);
    let events = inbox.take();
    let readings: Vec<_> = events
        .iter()
        .filter(|event| event.body.node_id().is_some())
        .flat_map(|event| event.body.reading())
        .collect();
    assert!(readings.len() > 1000);
    assert!(readings.windows(2).all(|pair| pair[1].previous == Some(pair[0].value)));
}
