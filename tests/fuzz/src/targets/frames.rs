//! Frames through the classifier: mirrors, tap headers, fragments, joined datagrams, copies and sequences.

use hopscope_fabric::ReportFormat;
use hopscope_reporter::capture::{CapturedReport, Classifier, Frame};
use hopscope_reporter::{DEFAULT_REPORT_PORT, ReporterConfig};
use hopscope_wire::Sequences;
use hopscope_wire::frame::{Link, UDP, ipv4_header, udp_header};
use hopscope_wire::int::Format;

use crate::samples;
use crate::script::{pick, script, steps};

const NFLOG: u16 = 239;
const PPI: u16 = 192;
const LINKS: [(Option<Link>, u16); 6] = [
    (Some(Link::Ip), 0),
    (Some(Link::Ethernet), 0),
    (Some(Link::LinuxCooked), 0),
    (Some(Link::LinuxCookedV2), 0),
    (None, NFLOG),
    (None, PPI),
];

pub fn run(input: &[u8]) {
    let (mut classifier, mut sequences) =
        (Classifier::new(&[], &ReporterConfig::default()), Sequences::default());
    classifier.add_report_port(DEFAULT_REPORT_PORT);
    let mut visit = |frame: &Frame<'_>, report: Option<CapturedReport<'_>>| {
        let Some(report) = report else { return };
        let (whole, part) = (frame.bytes.as_ptr_range(), report.payload.as_ptr_range());
        assert!(whole.start <= part.start && part.end <= whole.end, "a report lies outside its frame");
        let sender = report.payload.len() % 3;
        if report.foreign().is_some() {
            sequences.note_unread(sender, report.sender, report.payload);
        } else if let Some(source) = report.parse(&Format::default(), |_| {}) {
            sequences.tick(report.time);
            sequences.note(sender, source, report.payload);
        }
    };
    for (number, step) in (1..).zip(steps(input)) {
        let ((link, link_type), vantage) =
            (pick(&LINKS, step.kind), (step.bytes.len() as u32 + number as u32 % 2) % 3);
        let frame =
            Frame { link, link_type, vantage, ..Frame::plain(number, step.now, Link::Ip, step.bytes) };
        classifier.sort(&frame, &mut visit);
    }
    classifier.finish(visit);
    sequences.close_gaps();
}

pub fn seeds() -> Vec<Vec<u8>> {
    let ip = |protocol, payload: &[u8]| {
        [&ipv4_header([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), protocol, 0, 7, payload.len()), payload]
            .concat()
    };
    let udp = |port, payload: &[u8]| ip(UDP, &[&udp_header(1, port, payload.len()), payload].concat());
    let fragment = |payload: &[u8], place: [u8; 2]| {
        let mut packet = ip(UDP, payload);
        packet[6..8].copy_from_slice(&place);
        packet
    };
    let vendors =
        [ReportFormat::Ifa, ReportFormat::Sflow, ReportFormat::MirrorOnDrop].map(crate::vendors::datagrams);
    let all = samples::telemetry().into_iter().chain(vendors.into_iter().flatten());
    let seeds = all.map(|samples::Telemetry(link, bytes)| {
        let packet = udp(DEFAULT_REPORT_PORT, &bytes);
        let frame = if link.is_some() { bytes.clone() } else { [&[0; 12][..], &[8, 0], &packet].concat() };
        script([
            (1, frame.clone()),
            (1, frame.clone()),
            (2, [&[0, 0], &frame[..]].concat()),
            (0, udp(DEFAULT_REPORT_PORT, &bytes.repeat(3))),
            (0, fragment(&packet[20..36], [0x20, 0])),
            (0, fragment(&packet[36..], [0, 2])),
            (0, ip(47, &[&[0, 0, 0x22, 0xeb, 0x20][..], &[0; 11], &frame].concat())),
            (0, udp(37008, &[&[1, 0, 0, 1, 1], &frame[..]].concat())),
            (1, [&frame[..12], &[0xd2, 0x8b, 0, 1, 0, 0x20], &[0; 6], &frame[12..]].concat()),
            (4, [&[2, 0, 0, 0, 0xff, 0x7f, 9, 0], &packet[..]].concat()),
        ])
    });
    seeds.collect()
}
