//! A frame in; its verdict, its counts and its events out.

use hopscope_baseline::{SenderFormat, Setup, XdpCollector};
use hopscope_wire::int::Dialect;

use crate::packets::*;
use crate::support::{Inbox, empty_ring, loaded, summary};

const FLOW: &str = "udp 10.0.0.1:4000 > 10.0.0.2:80";

/// "passed", the refusal, or the flow and its events.
fn outcome(setup: &Setup, frame: &[u8]) -> Option<String> {
    let (inbox, mut setup) = (Inbox::default(), setup.clone());
    (setup.config.max_flows, setup.config.ring_mib) = (16, 1);
    let mut collector = loaded(XdpCollector::new(&setup, inbox.sink()))?;
    let passes = collector.passes(frame).unwrap();
    empty_ring(&mut collector);
    let (ledger, events) = (collector.ledger().unwrap(), inbox.take());
    assert_eq!((ledger.frames_passed, ledger.reports_received == 0), (passes.into(), passes));
    let flow = events.iter().find_map(|event| event.body.flow().map(ToString::to_string));
    let refusals = ledger.rejected.into_keys();
    let parts = passes
        .then(|| "passed".to_owned())
        .into_iter()
        .chain(refusals)
        .chain(flow.filter(|flow| flow != FLOW));
    Some(parts.chain([summary(&events)]).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
}

fn check(setup: &Setup, rows: &[(&str, Vec<u8>, &str)]) {
    for (name, frame, expected) in rows {
        let Some(outcome) = outcome(setup, frame) else { return };
        assert_eq!(outcome, *expected, "{name}");
    }
}

fn two_nodes() -> Vec<u8> {
    int_1_0(NODE, &[&[1], &[2]])
}

fn stacked(telemetry: &[u8]) -> Vec<u8> {
    delivered(&report_1_0(&carrying(4000, telemetry)))
}

fn patched(mut bytes: Vec<u8>, at: usize, value: u8) -> Vec<u8> {
    bytes[at] = value;
    bytes
}

#[test]
fn only_reports_are_taken_and_all_else_passes_untouched() {
    let report = report_1_0(&carrying(4000, &two_nodes()));
    let (datagram, taken) = (udp(1234, REPORT_PORT, &report), "path new 1>2");
    let with_options = patched(ipv4(17, &[&[1; 4], &datagram[..]].concat()), 0, 0x46);
    check(
        &Setup { listen: "[::]:54321".parse().unwrap(), ..Setup::default() },
        &[
            ("IPv4", delivered(&report), taken),
            ("IPv4 with options", ethernet(&[], &with_options), taken),
            ("IPv6", ethernet(&[], &ipv6(17, &datagram)), taken),
            ("two VLAN tags", ethernet(&[5, 6], &ipv4(17, &datagram)), taken),
            ("a jumbo frame", delivered(&[&report[..], &[0; 8000]].concat()), taken),
            ("another port", ethernet(&[], &ipv4(17, &udp(REPORT_PORT, 53, &report))), "passed"),
            ("TCP", ethernet(&[], &ipv4(6, &datagram)), "passed"),
            ("a fragment", patched(delivered(&report), 20, 0x20), "passed"),
            ("ARP", patched(delivered(&report), 13, 6), "passed"),
            ("a runt", delivered(&report)[..30].to_vec(), "passed"),
        ],
    );
    check(
        &Setup { listen: "10.0.0.2:54321".parse().unwrap(), ..Setup::default() },
        &[
            ("this address", delivered(&report), taken),
            ("another address", patched(delivered(&report), 33, 3), "passed"),
            ("another family", ethernet(&[], &ipv6(17, &datagram)), "passed"),
        ],
    );
}

#[test]
fn every_version_is_read() {
    let inner = carrying(4000, &two_nodes());
    let sixteen: Vec<_> = (1..=16).map(|node| [node]).collect();
    let sixteen: Vec<&[u32]> = sixteen.iter().map(|hop| &hop[..]).collect();
    let tcp = |options: &[u32], telemetry: &[u8]| {
        let header = words(&[4000 << 16 | 80, 0, 0, (5 + options.len() as u32) << 28, 0]);
        delivered(&report_1_0(&ethernet(&[], &ipv4(6, &[&header, &words(options), telemetry].concat()))))
    };
    let behind_options = [&words(&[17 << 24, 0]), &udp(4000, 80, &two_nodes())[..]].concat();
    let among_tlvs =
        [words(&[0x01ff_0020, 1 << 16, 7, 1 << 28 | 16 << 16]), inner.clone(), vec![0; 2]].concat();
    check(
        &Setup::default(),
        &[
            (
                "all eight fields",
                stacked(&int_1_0(0xff00, &[&[1, 7 << 16 | 3, 900, 2 << 24 | 55, 0, 0, 0, 0, 40]])),
                "queue 1 new 55; link 1 new 40; path new 1; total new 900; hop 1 new 900",
            ),
            ("16 hops", stacked(&int_1_0(NODE, &sixteen)), "path new 1>2>3>4>5>6>7>8>9>10>11>12>13>14>15>16"),
            (
                "a latency from timestamps that wrap",
                stacked(&int_1_0(NODE | TIMES, &[&[1, UNKNOWN - 9, 20]])),
                "path new 1; total new 30; hop 1 new 30",
            ),
            (
                "unknown is not zero",
                stacked(&int_1_0(NODE | LATENCY | QUEUE, &[&[1, UNKNOWN, UNKNOWN], &[2, 5, UNKNOWN]])),
                "path new 1>2; hop 2 new 5",
            ),
            (
                "0.5, with the port in its tail",
                delivered(
                    &[words(&[0x0020_0000, 0, 0]), carrying(4000, &int_0_5(NODE | BIT_6, &[&[1, 4]], 443))]
                        .concat(),
                ),
                "udp 10.0.0.1:4000 > 10.0.0.2:443: status 1 new 4; path new 1",
            ),
            (
                "a 0.5 postcard",
                delivered(&[words(&[0x0220_0000, 0, 100, 9, 3, 77, 350]), carrying(4000, &[])].concat()),
                "queue 9 new 77",
            ),
            (
                "2.0, with 64-bit timestamps",
                delivered(&report_2_0(&[part_2_0(
                    0x20,
                    0,
                    &[],
                    &carrying(4000, &int_2(NODE | TIMES, &[&[1, 0, UNKNOWN, 1, 6]])),
                )])),
                "path new 1; total new 7; hop 1 new 7",
            ),
            (
                "2.0, two in a datagram",
                delivered(&report_2_0(&[
                    part_2_0(0x20, 0, &[], &inner),
                    part_2_0(0x20, 0, &[], &carrying(4001, &int_2(NODE, &[&[3]]))),
                ])),
                "path new 1>2; path new 3",
            ),
            ("2.0, the packet in a TLV", delivered(&report_2_0(&[among_tlvs])), "path new 1>2"),
            (
                "the sink's hop in the header",
                delivered(&report_2_0(&[part_2_0(0x20, 0x2000, &[600], &inner)])),
                "path new 1>2>9; hop 9 new 600",
            ),
            (
                "a 1.0 drop",
                delivered(
                    &[words(&[0x1611_0100, 9, 0, 0, 7 << 16 | 3, 2 << 24 | 80 << 16]), inner.clone()]
                        .concat(),
                ),
                "drop 9 port 3 queue 2 acl_deny",
            ),
            (
                "a 2.0 drop",
                delivered(&report_2_0(&[part_2_0(0x80, 0x4001, &[7 << 16 | 3, 1 << 24 | 29 << 16], &inner)])),
                "drop 9 port 3 queue 1 code_29",
            ),
            (
                "a stack that overflowed",
                stacked(&patched(int_1_0(NODE | LATENCY, &[&[1, 5]]), 4, 0x11)),
                "path new 1>?; hop 1 new 5",
            ),
            ("TCP", tcp(&[], &two_nodes()), "tcp 10.0.0.1:4000 > 10.0.0.2:80: path new 1>2"),
            (
                "TCP with options",
                tcp(&[0x0101_0101], &two_nodes()),
                "tcp 10.0.0.1:4000 > 10.0.0.2:80: path new 1>2",
            ),
            (
                "IPv6 with options, under two tags",
                delivered(&report_1_0(&ethernet(&[42, 43], &ipv6(0, &behind_options)))),
                "udp [2001:db8::1]:4000 > [2001:db8::2]:80 vlan 42: path new 1>2",
            ),
            ("ONOS's hop length", stacked(&int_1_0_stating(2, NODE | BIT_6, &[&[1, 0, 0]])), "path new 1"),
            ("INTCollector's bit 6", stacked(&int_1_0(NODE | BIT_6, &[&[1, 0], &[2, 0]])), "path new 1>2"),
            (
                "INTCollector's queue word",
                stacked(&patched(int_1_0(NODE | QUEUE | BIT_6, &[&[1, 3 << 16 | 70, 0]]), 4, 0)),
                "queue 1 new 70; path new 1",
            ),
            (
                "GÉANT's timestamps, and its latency in microseconds",
                stacked(&int_1_0(NODE | LATENCY | TIMES, &[&[1, 3, 5, 100, 5, 3100]])),
                "path new 1; total new 3000; hop 1 new 3000",
            ),
        ],
    );
}

#[test]
fn what_cannot_be_read_is_counted_by_its_cause() {
    let good = report_1_0(&carrying(4000, &two_nodes()));
    check(
        &Setup::default(),
        &[
            ("empty", delivered(&[]), "truncated"),
            ("cut in the stack", delivered(&good[..good.len() - 1]), "truncated"),
            (
                "a frame shorter than its UDP length",
                delivered(&good)[..42 + good.len() - 1].to_vec(),
                "truncated",
            ),
            ("version 3", delivered(&patched(good.clone(), 0, 0x34)), "unknown_version"),
            ("a short header", delivered(&patched(good.clone(), 0, 0x13)), "bad_length"),
            ("an unknown next protocol", delivered(&patched(good.clone(), 1, 0x60)), "unsupported_type"),
            ("ARP inside", delivered(&patched(good.clone(), 29, 6)), "not_ip"),
            ("no INT", stacked(&[0; 20]), "no_telemetry"),
            ("half a hop", stacked(&int_1_0(NODE | PORTS, &[&[1, 1], &[2]])), "bad_stack_length"),
            ("a private layout", stacked(&int_1_0(NODE, &[&[1, 2, 3]])), "unknown_layout"),
            ("17 hops", stacked(&int_1_0(NODE, &[&[1][..]; 17])), "too_many_hops"),
            ("over 16 KiB", delivered(&[&good[..], &[0; 17_000]].concat()), "too_long"),
        ],
    );
}

#[test]
fn the_longest_prefix_gives_a_senders_format() {
    let format = |dialect, ns_per_unit| SenderFormat { dialect, ns_per_unit };
    let senders = vec![
        ("10.0.0.0/8".parse().unwrap(), format(Dialect::SdFabric, 1_000_000)),
        ("10.0.0.1/32".parse().unwrap(), format(Dialect::IntCollector, 1000)),
    ];
    let drop = [words(&[0x1611_0100, 9, 0, 0, 7 << 16, 80 << 16]), carrying(4000, &[])].concat();
    // Six words are two hops of the specification's, or three of INTCollector's.
    let (timed, ambiguous) = (
        stacked(&int_1_0(NODE | LATENCY, &[&[1, 5000]])),
        stacked(&int_1_0(NODE | BIT_6, &[&[1, 0][..]; 3])),
    );
    check(
        &Setup { senders, ..Setup::default() },
        &[
            ("its unit", timed.clone(), "path new 1; total new 5000000; hop 1 new 5000000"),
            ("its dialect", ambiguous.clone(), "path new 1>1>1"),
            ("a latency over 4.29 s", patched(timed.clone(), 29, 7), "path new 1"),
            ("a drop at ingress", patched(delivered(&drop), 29, 7), "drop 9 port 65535 queue 255 acl_deny"),
            ("no prefix", patched(timed, 26, 11), "path new 1; total new 5000; hop 1 new 5000"),
            ("no dialect", patched(ambiguous, 26, 11), "unknown_layout"),
        ],
    );
}
