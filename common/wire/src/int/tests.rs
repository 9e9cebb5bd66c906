//! Packets here are written out from the specifications' field lists, not made by the encoder.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use hopscope_model::MAX_HOPS;

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u8> = text.chars().filter_map(|c| c.to_digit(16)).map(|digit| digit as u8).collect();
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}

const ETHERNET: &str = "020000000002 020000000001 0800";
const IPV4_UDP: &str = "455c0040 00000000 40110000 c0000201 c0000209  0fa00050 002c0000";
const REPORT_1_0: &str = "14000040 00000009 00000001 00000000";

fn parse_as(datagram: &[u8], dialect: Dialect) -> Vec<Result<Report<'_>, ReportError>> {
    static FORMATS: LazyLock<[Format; 5]> = LazyLock::new(|| {
        use Dialect::*;
        [Auto, Spec, Onos, IntCollector, Geant].map(|dialect| Format { dialect, ..Format::default() })
    });
    let (format, mut reports) =
        (FORMATS.iter().find(|format| format.dialect == dialect).unwrap(), Vec::new());
    parse_datagram(datagram, format, |report| reports.push(report));
    reports
}

/// The flow, then each hop as JSON would show it.
fn describe(text: &str) -> Vec<Result<String, ReportError>> {
    let datagram = hex(text);
    let show = |report: Report<'_>| {
        format!("{} {}", report.flow, serde_json::to_string(&report.hops()[..]).unwrap().replace('"', ""))
    };
    parse_as(&datagram, Dialect::Auto).into_iter().map(|report| report.map(show)).collect()
}

/// Each hop's node and latency, as detection sees them.
fn latencies(text: &str) -> Vec<(u32, Option<u32>)> {
    let hops = parse_as(&hex(text), Dialect::Auto)[0].unwrap().hops();
    let latency = |hop| Format::default().latency(hop, None, TimeUnit::Ns).map(|latency| latency as u32);
    hops.iter().map(|hop| (hop.node_id.unwrap(), latency(hop))).collect()
}

#[track_caller]
fn assert_decodes(text: &str, expected: &str) {
    assert_eq!(describe(text), [Ok(expected.to_owned())]);
}

#[test]
fn the_sinks_hop_in_the_header_ends_the_path_or_fills_in_its_hop_in_the_stack() {
    let report = "16180040 00000009 00000001 00000064  00010002 00000032";
    let int = |node| format!("{report} {ETHERNET} {IPV4_UDP} 01000400 10000108 80000000 {node}");
    assert_decodes(
        &int("00000007"),
        "udp 192.0.2.1:4000 > 192.0.2.9:80 [{node_id:7},{node_id:9,ingress_port:1,egress_port:2,hop_latency:50,ingress_ts:100}]",
    );
    assert_decodes(
        &int("00000009"),
        "udp 192.0.2.1:4000 > 192.0.2.9:80 [{node_id:9,ingress_port:1,egress_port:2,hop_latency:50,ingress_ts:100}]",
    );
    assert_eq!(latencies(&int("00000007")), [(7, None), (9, Some(50))]);
    assert_eq!(latencies(&int("00000009")), [(9, Some(50))]);
}

#[test]
fn int_0_5_has_a_congestion_field_and_a_tail_that_restores_the_port() {
    assert_decodes(
        &format!(
            "00200000 00000001 00000000 {ETHERNET} {IPV4_UDP} 01000600 00020801 82000000 00000005 03000011 1101bb00"
        ),
        "udp 192.0.2.1:4000 > 192.0.2.9:443 [{node_id:5,queue_id:3,queue_congestion:17}]",
    );
}

#[test]
fn int_is_found_before_and_after_tcp_options() {
    let tcp = "455c0040 00000000 40060000 c0000201 c0000209 0fa00050 00000000 00000000 8010ffff 00000000";
    let (options, int) = ("0101080a 10000000 00000000", "01000400 10000108 80000000 00000007");
    for rest in [format!("{options} {int}"), format!("{int} {options}")] {
        assert_decodes(
            &format!("{REPORT_1_0} {ETHERNET} {tcp} {rest}"),
            "tcp 192.0.2.1:4000 > 192.0.2.9:80 [{node_id:7}]",
        );
    }
}

#[test]
fn report_2_0_holds_several_reports_and_a_bad_one_does_not_hide_the_next() {
    let ipv6 = "60000000 00400040 20010db8000000000000000000000001 20010db8000000000000000000000002";
    let hop_by_hop_then_udp = "11000000 00000000  0fa01389 00000000";
    // The shim says that a TCP header follows the stack, whose one hop has a 64-bit timestamp.
    let int = "18060006 20000307 88000000 00000000  00000004 00000001 00000002  04d20016";
    let good = format!("15180020 00000000 00000000 {ipv6} {hop_by_hop_then_udp} {int}");
    let expected = "tcp [2001:db8::1]:1234 > [2001:db8::2]:22 [{node_id:4,ingress_ts:4294967298}]".to_owned();
    assert_eq!(
        describe(&format!("20400001 00000004 {good} 25010020 00000000 {good} 0000")),
        [Ok(expected.clone()), Err(ReportError::UnsupportedType), Ok(expected)]
    );
}

#[test]
fn drop_reports_of_every_version_say_where_and_why() {
    for header in [
        format!("01800000 00000001 ffffffff 00000009 00010002 03470000 {ETHERNET}"),
        "16310100 00000009 00000001 ffffffff 00010002 03470000".to_owned(),
        "20000001 00000009 14ff0280 40010000 00000000 00010002 03470000".to_owned(),
    ] {
        let text = format!("{header} {IPV4_UDP}");
        assert_decodes(
            &text,
            "udp 192.0.2.1:4000 > 192.0.2.9:80 [{node_id:9,ingress_port:1,egress_port:2,queue_id:3,drop_reason:71}]",
        );
        let datagram = hex(&text);
        let report = parse_as(&datagram, Dialect::Auto)[0].unwrap();
        assert!(report.flags.dropped && !report.has_whole_path());
    }
}

#[test]
fn each_fault_is_refused_by_name() {
    use ReportError::*;
    let with_int = |int: &str| format!("{REPORT_1_0} {ETHERNET} {IPV4_UDP} {int}");
    for (text, error) in [
        (String::new(), Truncated),
        ("70000000 00000000".to_owned(), UnknownVersion),
        ("13000040 00000009 00000001 00000000".to_owned(), BadLength),
        (format!("{REPORT_1_0} 020000000002 020000000001 0806 0001"), NotIp),
        (with_int("48656c6c6f"), NoTelemetry),
        (with_int("01000500 10000108 80000000 00000007"), Truncated),
        (with_int("01000400 10000208 c0000000 00000007"), BadStackLength),
        (with_int("01000600 10000308 80000000 00000007 00000007 00000007"), UnknownLayout),
        (with_int(&format!("01001400 10000108 80000000 {}", "00000007".repeat(17))), TooManyHops),
    ] {
        assert_eq!(describe(&text), [Err(error)], "{text}");
    }
}

#[test]
fn a_stack_that_fits_two_dialects_is_refused_until_one_is_named() {
    // Six words under bitmap 0x8200 are two hops of three words, or three hops of two.
    let datagram = hex(&format!(
        "{REPORT_1_0} {ETHERNET} {IPV4_UDP} 01000900 10000208 82000000 {}",
        "00000001".repeat(6)
    ));
    let hops = |dialect| parse_as(&datagram, dialect)[0].map(|report| report.hops().len());
    assert_eq!(
        [Dialect::Auto, Dialect::Onos, Dialect::IntCollector].map(hops),
        [Err(ReportError::UnknownLayout), Ok(2), Ok(3)]
    );
}

#[test]
fn latency_is_worked_out_across_a_clock_wrap_but_not_from_clocks_that_disagree() {
    let narrow = |times: &str| {
        latencies(&format!(
            "{REPORT_1_0} {ETHERNET} {IPV4_UDP} 01000700 10000408 ac000000 00000001 ffffffff {times}"
        ))
    };
    assert_eq!(narrow("fffffff0 00000010"), [(1, Some(32))]);
    assert_eq!(narrow("00000010 0000000e"), [(1, None)]);
    let wide = |times: &str| {
        latencies(&format!(
            "{REPORT_1_0} {ETHERNET} {IPV4_UDP} 10080000 20000508 8c000000 00000000 00000001 {times}"
        ))
    };
    assert_eq!(wide("00000000fffffff0 0000000100000010"), [(1, Some(32))]);
    assert_eq!(wide("0000fffffffffff0 0000000000000010"), [(1, Some(32))]);
    assert_eq!(wide("0000000000000000 0000000100000010"), [(1, None)]);
}

#[test]
fn a_drop_report_stands_even_if_its_packet_is_cut_inside_the_stack() {
    let text = format!(
        "16310140 00000009 00000001 ffffffff 00010002 03470000 {IPV4_UDP} 01000900 10000108 80000000 00000007"
    );
    assert_eq!(latencies(&text), [(9, None)]);
    assert_eq!(parse_as(&hex(&text), Dialect::Auto)[0].unwrap().stack_fault, Some(ReportError::Truncated));
}

#[test]
fn domain_data_is_stepped_over_in_hops_and_refused_where_it_could_pass_for_one() {
    let with_hop_words = |words: u8| {
        format!(
            "{REPORT_1_0} {ETHERNET} {IPV4_UDP} 10070000 2000{words:02x}08 80000001 80000000 00000002 aaaaaaaa 00000001 bbbbbbbb"
        )
    };
    assert_eq!(latencies(&with_hop_words(2)), [(1, None), (2, None)]);
    assert_eq!(describe(&with_hop_words(1)), [Err(ReportError::UnknownLayout)]);
}

fn encoded(hops: &[encode::StackHop], dropped: Option<encode::Dropped>) -> Vec<u8> {
    encoded_over(6, hops, dropped)
}

fn encoded_over(protocol: u8, hops: &[encode::StackHop], dropped: Option<encode::Dropped>) -> Vec<u8> {
    let (src, dst) = ("192.0.2.1:1".parse().unwrap(), "192.0.2.2:2".parse().unwrap());
    let mut datagram = Vec::new();
    encode::Report { node_id: 99, sequence: 1, ingress_ts: 0, src, dst, protocol, hops, dropped }
        .append_to(&mut datagram);
    datagram
}

#[test]
fn the_encoder_writes_what_the_parser_reads() {
    let hops: Vec<_> =
        (0..15).map(|node_id| encode::StackHop { node_id, latency: 5, ..Default::default() }).collect();
    let datagram =
        encoded(&hops, Some(encode::Dropped { ingress_port: 1, egress_port: 2, queue_id: 3, reason: 71 }));
    let read = parse_as(&datagram, Dialect::Spec)[0].unwrap().hops();
    assert!(read.iter().map(|hop| hop.node_id.unwrap()).eq((0..15).chain([99])));
    assert_eq!((read[0].egress_ts, read[15].egress_port, read[15].drop_reason), (Some(5), Some(2), Some(71)));
}

proptest! {
    #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_reports_are_decoded_within_limits_or_refused(
        seed in 0..3_usize,
        damage in prop::collection::vec((0..90_usize, any::<u8>()), 0..5),
        len in 0..400_usize,
    ) {
        let mut datagram = match seed {
            0 => encoded(&[encode::StackHop::default(); 5], None),
            1 => hex(&format!("02200000 {} {ETHERNET} {IPV4_UDP} 01000600 00020801 82000000 {}", "00".repeat(24), "01".repeat(300))),
            _ => hex(&format!("20000001 00000009 14ff0020 00000000 00000000 {IPV4_UDP} 10190000 20000b07 ff000000 {}", "00".repeat(300))),
        };
        damage.into_iter().for_each(|(at, byte)| datagram[at] = byte);
        datagram.truncate(len);
        let reports = parse_as(&datagram, Dialect::Auto);
        prop_assert!(!reports.is_empty());
        prop_assert!(reports.iter().flatten().all(|report| report.hops().len() <= MAX_HOPS));
    }

    #[test]
    fn the_short_cut_takes_only_what_the_long_way_reads_alike(
        hop_count in 0..18_u32,
        behind_stack in prop::option::of(prop::collection::vec(prop_oneof![any::<u8>(), Just(0), 0..18_u8], 0..30)),
        damage in prop::collection::vec((0..100_usize, prop_oneof![any::<u8>(), 0..18_u8]), 0..3),
    ) {
        let hop = |node_id| encode::StackHop { node_id, latency: 7 * node_id, queue_occupancy: 9, ..Default::default() };
        let mut datagram = encoded_over(if behind_stack.is_some() { 17 } else { 6 }, &(0..hop_count).map(hop).collect::<Vec<_>>(), None);
        if let Some(headers) = behind_stack {
            datagram[52..54].copy_from_slice(&crate::roce::ROCE_PORT.to_be_bytes());
            datagram.extend(headers);
        }
        let (is_intact, len) = (damage.is_empty(), datagram.len());
        damage.into_iter().for_each(|(at, byte)| datagram[at % len] = byte);
        let Some(usual) = UsualReport::parse(&datagram).or_else(|| UsualReport::parse_roce(&datagram)) else {
            prop_assert!(!is_intact || !(1..=16).contains(&hop_count));
            return Ok(());
        };
        let (format, mut parsed) = (Format::default(), None);
        prop_assert_eq!(parse_datagram(&datagram, &format, |report| parsed = report.ok()), Some(usual.source));
        let report = parsed.unwrap();
        let hops = report.hops();
        prop_assert!(report.flow == usual.flow && report.has_whole_path() && report.hole_at(&hops).is_none());
        let is_marked = report.flow.is_roce() && report.packet.unwrap().is_marked;
        prop_assert_eq!((report.bth, is_marked), (usual.bth, usual.is_marked));
        let quick = usual.hops.map(|hop| (reported(hop.node_id), reported(hop.latency).map(u64::from), hop.queue_occupancy()));
        prop_assert!(quick.eq(hops.iter().map(|hop| (hop.node_id, format.latency(hop, None, TimeUnit::Ns), hop.queue_occupancy))));
    }

    #[test]
    fn damaged_tunnels_and_traces_are_decoded_within_limits_or_refused(
        seed in 0..5_usize,
        damage in prop::collection::vec((0..110_usize, prop_oneof![any::<u8>(), 0..18_u8]), 0..4),
        len in 20..260_usize,
        is_described in any::<bool>(),
    ) {
        let ipv4 = |protocol: &str| format!("455c0040 00000000 40{protocol}0000 c0000201 c0000209");
        let int = "20000207 90000000 00000000  00000002 00000009 00000001 00000008";
        let mut packet = hex(&match seed {
            0 => format!("{} 000112b6 00400000 0c000082 00000900 10070001 {int} {IPV4_UDP}", ipv4("11")),
            1 => format!("{} 000117c1 00400000 08000800 00000900 01030107 {int} {IPV4_UDP}", ipv4("11")),
            2 => format!("{} 20001717 00000900 10070800 {int} {IPV4_UDP}", ipv4("2f")),
            3 => format!("{IPV4_UDP} aaaaaaaa bbbbbbbb 01000600 00020801 82000000 00000005 03000011 1101bb00"),
            _ => format!("60000000 00400040 {} 11040100 31220000 007b0800 80000200 {} 0fa00050", "20".repeat(32), "3f000001 01000000 00000000 ".repeat(2)),
        });
        let is_intact = damage.is_empty() && len >= packet.len() && !is_described;
        packet.resize(260, 0);
        damage.into_iter().for_each(|(at, byte)| packet[at] = byte);
        let hop_layout = "skip:3, node_id:13, egress_ts:33, ...".parse().ok().filter(|_| is_described);
        let format = Format { hop_layout, ..Format::default() };
        let hops = Report::from_packet(crate::frame::Link::Ip, &packet[..len], &format).and_then(Result::ok).map(|report| {
            let hops = report.hops();
            assert!(report.hole_at(&hops) <= Some(hops.len()));
            hops.len()
        });
        prop_assert!(hops <= Some(MAX_HOPS) && (!is_intact || hops > Some(0)));
    }
}
