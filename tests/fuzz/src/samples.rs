//! Well-formed input, from which the targets make their seeds.

use std::path::Path;
use std::sync::LazyLock;

use hopscope_detect::Rules;
use hopscope_fabric::{Workload, WorkloadKind};
use hopscope_model::{Event, Span, Timestamp};
use hopscope_reporter::capture::{Capture, CapturedReport};
use hopscope_reporter::{Reporter, ReporterConfig};
use hopscope_wire::dta::{Flags, Spread};
use hopscope_wire::frame::Link;
use hopscope_wire::orders::{Freeze, Orders, Watch};

use crate::rig::{self, SENDER};
use crate::script::START;

/// A report datagram, or with a link a data packet.
pub struct Telemetry(pub Option<Link>, pub Vec<u8>);

impl Telemetry {
    pub fn at(&self, time: Timestamp) -> CapturedReport<'_> {
        CapturedReport { frame: 0, time, sender: SENDER, payload: &self.1, link: self.0 }
    }
}

/// Every carrier and dialect, then some of the fabric's reports.
pub fn telemetry() -> Vec<Telemetry> {
    let (mut all, path) = (Vec::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("formats.pcap"));
    let mut capture = Capture::open(&[path], &[], &ReporterConfig::default()).unwrap();
    while capture.read_more(|report| all.push(Telemetry(report.link, report.payload.to_vec()))).unwrap() {}
    let mut workload = Workload::new(WorkloadKind::FatTree, 1, START);
    all.extend((0..6).map(|_| {
        let mut payload = Vec::new();
        workload.next_report(&mut payload);
        Telemetry(None, payload)
    }));
    all
}

pub static FEW_REPORTS: LazyLock<Vec<Telemetry>> =
    LazyLock::new(|| telemetry().into_iter().step_by(29).collect());

pub fn orders() -> Orders {
    let watch =
        |protocol| Watch { name: format!("{protocol}"), protocol: Some(protocol), ..Watch::default() };
    let freeze = Freeze { id: 1, time: START, since: START, until: START + Span::from_secs(2) };
    Orders { watches: vec![watch(6), watch(17)], freezes: vec![freeze] }
}

/// What a reporter sends for each few of [`telemetry`], until their flows have expired.
pub fn dta(flags: Flags) -> Vec<Vec<Vec<u8>>> {
    let send = |some: &[Telemetry]| {
        let mut reporter = Reporter::new(&ReporterConfig::default(), Rules::default(), 1);
        reporter.deliver_to(Spread::default(), flags);
        reporter.taps.apply_orders(0, orders());
        some.iter().for_each(|report| reporter.receive_captured(report.at(START)));
        reporter.tick(START + Span::from_secs(60));
        let mut packets: Vec<_> =
            reporter.output().iter().flat_map(|batch| batch.packets()).map(Vec::from).collect();
        packets.truncate(14);
        packets
    };
    telemetry().chunks(2).map(send).collect()
}

/// Of every type.
pub fn events() -> Vec<Event> {
    rig::through_pipeline(&rig::config(), |pipeline| {
        for (second, report) in (0..).zip(telemetry()) {
            pipeline.receive_captured(report.at(START + Span::from_secs(second)));
        }
    })
}
