//! Telemetry reports and data packets, parsed under any sender's settings.

use hopscope_detect::Mode;
use hopscope_model::MAX_HOPS;
use hopscope_reporter::Formats;
use hopscope_reporter::capture::CapturedReport;
use hopscope_settings::Config;
use hopscope_wire::frame::{IpPacket, Link};
use hopscope_wire::int::{
    Dialect, Format, Report, TimeUnit, UsualReport, reported, strip_datagram, strip_packet,
};

use crate::rig::{self, SENDER};
use crate::samples::{self, Telemetry};
use crate::script::{Step, pick, script, steps, take};

const LINKS: [Option<Link>; 6] = [
    None,
    Some(Link::Ethernet),
    Some(Link::Ip),
    Some(Link::LinuxCooked),
    Some(Link::LinuxCookedV2),
    Some(Link::Loopback),
];
/// A step of this kind is the text of a hop layout.
const LAYOUT: u8 = 15;

/// From the first bytes, and any step that is a layout.
pub fn settings(input: &mut &[u8]) -> Config {
    let ([dialect, unit, clock_bits, source_only_words, signal, switches], mut config) =
        (take(input), rig::config());
    let (reporter, is_on) = (&mut config.reporter, |bit: u8| switches >> bit & 1 != 0);
    reporter.dialect = pick(Dialect::ALL, dialect);
    reporter.time_unit = pick(&[Some(TimeUnit::Ns), Some(TimeUnit::Us), Some(TimeUnit::Ms), None], unit);
    reporter.clock_bits = Some(clock_bits).filter(|bits| (8..=64).contains(bits));
    reporter.source_only_words = source_only_words.checked_sub(1);
    (reporter.int_dscp, reporter.int_port) =
        pick(&[(None, None), (Some(0x17), None), (None, Some(9555))], signal);
    reporter.probe_marker = is_on(0).then(|| "aaaaaaaabbbbbbbb".to_owned().try_into().unwrap());
    (reporter.shared_clock, reporter.cell_size) = (is_on(1), is_on(2).then_some(65_536));
    (reporter.filter, reporter.append_flow_changes) = (!is_on(3), !is_on(4));
    let layout = steps(input).find(|step| step.kind == LAYOUT);
    reporter.hop_layout = layout.and_then(|step| str::from_utf8(step.bytes).ok()?.parse().ok());
    config.detect.mode = if is_on(5) { Mode::Interval } else { Mode::Threshold };
    config.traffic.enabled = Some(is_on(6) && is_on(7));
    config
}

pub fn captured<'a>(Step { kind, now, bytes }: Step<'a>) -> CapturedReport<'a> {
    CapturedReport { frame: 0, time: now, sender: SENDER, payload: bytes, link: pick(&LINKS, kind) }
}

fn examine(report: &Report<'_>, format: &Format) {
    let hops = report.hops();
    assert!(hops.len() <= MAX_HOPS && report.hole_at(&hops).is_none_or(|at| at <= hops.len()));
    for (at, hop) in hops.iter().enumerate() {
        std::hint::black_box((
            format.latency(hop, hops.get(at + 1), format.time_unit.unwrap_or_default()),
            format.occupancy(hop),
        ));
    }
    std::hint::black_box((report.numbering(format), report.raw_hops().count()));
    if let Some(usual) = report.usual_hops().filter(|_| format.is_plain()) {
        assert!(usual.map(|hop| reported(hop.node_id)).eq(hops.iter().map(|hop| hop.node_id)), "{hops:?}");
    }
}

/// The quick parser must agree with the general one wherever it answers.
fn parse(captured: CapturedReport<'_>, format: &Format) {
    let mut reports = Vec::new();
    let source = captured.parse(format, |report| reports.push(report));
    assert!(!reports.is_empty(), "it was neither read nor refused");
    reports.iter().flatten().for_each(|report| examine(report, format));
    if let Some(Ok(packet)) = captured.link.map(|link| IpPacket::parse(link, captured.payload)) {
        std::hint::black_box((packet.has_bad_header_checksum(), packet.has_bad_udp_checksum()));
    } else if let Some(usual) =
        UsualReport::parse(captured.payload).or_else(|| UsualReport::parse_roce(captured.payload))
        && captured.link.is_none()
        && format.is_plain()
    {
        let report = reports[0].expect("the quick parser took what the general one refuses");
        assert_eq!(
            (Some(usual.source), usual.flow, usual.packet_len),
            (source, report.flow, report.packet_len)
        );
        let (quick, general) = (usual.hops.map(|hop| reported(hop.node_id)), report.hops());
        assert_eq!(Vec::from_iter(quick), Vec::from_iter(general.iter().map(|hop| hop.node_id)));
    }
}

/// Without its payload, a report must say what it said.
fn strip(captured: CapturedReport<'_>, format: &Format) {
    let mut stripped = captured.payload.to_vec();
    match captured.link {
        Some(link) => strip_packet(link, &mut stripped, format),
        None => strip_datagram(&mut stripped, format),
    }
    let meaning = |payload| {
        let mut all = Vec::new();
        CapturedReport { payload, ..captured }.parse(format, |report| {
            all.extend(report.map(|it| {
                (it.flow, it.flags, it.packet, it.packet_len, it.stack_fault, it.hops(), it.numbering(format))
            }))
        });
        format!("{all:?}")
    };
    assert_eq!(meaning(&stripped), meaning(captured.payload));
}

pub fn run(mut input: &[u8]) {
    let formats = Formats::new(&settings(&mut input).reporter);
    for captured in steps(input).map(captured) {
        parse(captured, formats.of(SENDER));
        strip(captured, formats.of(SENDER));
    }
}

/// With the default settings, and `pause` before each report.
pub fn seed(reports: &[Telemetry], pause: u8) -> Vec<u8> {
    [vec![0; 6], script(reports.iter().map(|it| (pause | u8::from(it.0.is_some()), &it.1)))].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let layout = "node_id:32, skip:8, queue_occupancy:24, ingress_ts:48, hop_latency:16, ...";
    let plain = Vec::from_iter(samples::telemetry().chunks(1).map(|one| seed(one, 0)));
    let described = |seed: &Vec<u8>| [seed.clone(), script([(0, ""), (LAYOUT, layout)])].concat();
    plain.iter().step_by(4).map(described).chain(plain.clone()).collect()
}
