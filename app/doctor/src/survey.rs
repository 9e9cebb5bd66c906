//! Counts what each sender sends. It draws no conclusions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use hopscope_model::drop_reasons::{self, DropCodes};
use hopscope_model::{FlowKey, Timestamp};
use hopscope_reporter::Formats;
use hopscope_reporter::capture::{CapturedReport, Classifier, CutGaps, Frame, Obstacle};
use hopscope_wire::frame::IpPacket;
use hopscope_wire::int::{Format, Hop, Inband, Quirks, Report, ReportError, ReportVersion, begins_report};
use hopscope_wire::mirror::Wrapping;
use hopscope_wire::{Foreign, RefusalCounts, Sequences};

use crate::layout::Trials;
use crate::samples::Samples;
use hopscope_runtime::clocks::Clocks;
use hopscope_settings::Config;

pub const MAX_SURVEYED_SENDERS: usize = 1024;
/// Of one sender's wide numbers, and of the postcards that are remembered.
const MAX_KEYS: usize = 1024;
/// Of a sender's ports, headers and marks.
const MAX_VARIANTS: usize = 16;
const MAX_NODES: usize = 100_000;

pub struct Survey {
    pub formats: Formats,
    pub senders: BTreeMap<IpAddr, Sender>,
    pub packets: u64,
    pub from_further_senders: u64,
    pub kernel_drops: u64,
    pub last_time: Timestamp,
    /// UDP that held no telemetry, by its destination port.
    pub other_udp: BTreeMap<u16, u64>,
    /// Two nodes whose postcards of one packet had the same hop limit.
    pub tied_nodes: Option<(u32, u32)>,
    /// By sender, port, and whether that is a report port.
    pub other_protocols: BTreeMap<(IpAddr, u16, bool), RefusalCounts<Foreign>>,
    pub obstacles: Vec<(Obstacle, u64)>,
    pub copies_skipped: u64,
    pub nodes: BTreeSet<u32>,
    postcards: HashMap<(FlowKey, u32, u8), u32>,
    sequences: Sequences,
    gaps_cut_off: HashMap<IpAddr, CutGaps>,
}

#[derive(Clone, Copy, Default)]
pub struct FieldUse {
    pub filled: u64,
    pub nonzero: u64,
}

#[derive(Default)]
pub struct Sender {
    /// In [`Sequences`].
    index: usize,
    pub received: u64,
    pub decoded: u64,
    pub data_packets: u64,
    pub rejected: RefusalCounts<ReportError>,
    pub stacks_unread: RefusalCounts<ReportError>,
    /// With the datagrams to each that are surely reports.
    pub ports: BTreeMap<u16, u64>,
    pub wrappings: BTreeSet<Wrapping>,
    pub versions: BTreeSet<ReportVersion>,
    pub headers: BTreeSet<Inband>,
    pub dscps: BTreeSet<u8>,
    pub quirks: Quirks,
    /// Reports whose INT is found only without the signal that is set.
    pub unsignalled: u64,
    pub paths: u64,
    pub postcards: u64,
    pub drops: u64,
    /// Those of its drop codes that have no name.
    pub unnamed_codes: BTreeSet<u16>,
    /// Its drops that gave SD-Fabric away, and others that name port 0 and queue 0.
    pub sd_fabric_drops: u64,
    pub drops_at_zero: u64,
    pub wide_numbers: WideNumbers,
    pub with_holes: u64,
    pub without_hops: u64,
    pub with_unnamed_hops: u64,
    pub hops: u64,
    pub fields: BTreeMap<&'static str, FieldUse>,
    pub bad_ip_checksums: u64,
    pub bad_udp_checksums: u64,
    pub for_other_hosts: u64,
    pub sequence: Sequence,
    pub clocks: Clocks,
    pub trials: Trials,
    pub samples: Samples,
}

#[derive(Default)]
pub struct Sequence {
    pub datagrams: u64,
    pub nonzero: u64,
    /// Some lack their end, where further reports may have been.
    pub has_cut_datagrams: bool,
    pub missing: u64,
    pub reordered: u64,
}

/// A node, its port if that is what is meant, and the device's own number for which that stands.
#[derive(Default)]
pub struct WideNumbers(pub BTreeSet<(u32, Option<u16>, u64)>);

impl Survey {
    pub fn new(config: &Config) -> Self {
        Self {
            formats: Formats::new(&config.reporter),
            senders: BTreeMap::new(),
            packets: 0,
            from_further_senders: 0,
            kernel_drops: 0,
            last_time: Timestamp(0),
            other_udp: BTreeMap::new(),
            tied_nodes: None,
            other_protocols: BTreeMap::new(),
            obstacles: Vec::new(),
            copies_skipped: 0,
            nodes: BTreeSet::new(),
            postcards: HashMap::new(),
            sequences: Sequences::default(),
            gaps_cut_off: HashMap::new(),
        }
    }

    pub fn take_notes_of(&mut self, classifier: &Classifier) {
        (self.obstacles, self.copies_skipped) =
            (classifier.obstacles().collect(), classifier.copies_skipped());
        self.gaps_cut_off = classifier.gaps_cut_off();
    }

    /// Call it after the last packet.
    pub fn finish(&mut self) {
        self.sequences.close_gaps();
        for (address, Sender { index, sequence, .. }) in &mut self.senders {
            let cut_off = self.gaps_cut_off.get(address).copied().unwrap_or_default();
            (sequence.missing, sequence.reordered) =
                (cut_off.divide(self.sequences.lost(*index)).0, self.sequences.reordered(*index));
        }
    }

    /// Returns whether it is one.
    fn see_other_protocol(&mut self, datagram: CapturedReport<'_>, port: u16, is_report_port: bool) -> bool {
        let (Some(protocol), key) = (datagram.foreign(), (datagram.sender, port, is_report_port)) else {
            return false;
        };
        let is_of_interest =
            is_report_port || matches!(protocol, Foreign::NetFlow | Foreign::Ipfix | Foreign::Sflow);
        if is_of_interest
            && (self.other_protocols.len() < MAX_VARIANTS || self.other_protocols.contains_key(&key))
        {
            self.other_protocols.entry(key).or_default().count(protocol);
        }
        true
    }

    pub fn see_frame(&mut self, frame: &Frame<'_>, report: Option<CapturedReport<'_>>, is_for_host: bool) {
        let port = frame.udp().map(|datagram| datagram.dst_port);
        match (report, port) {
            (Some(report @ CapturedReport { link: None, .. }), Some(port)) => {
                if !self.see_datagram(report, port, frame.cut.is_some()) {
                    return;
                }
                let packet = frame.link.and_then(|link| IpPacket::parse(link, frame.bytes).ok());
                if let Some((sender, packet)) = self.senders.get_mut(&report.sender).zip(packet) {
                    sender.bad_ip_checksums += u64::from(packet.has_bad_header_checksum());
                    sender.bad_udp_checksums += u64::from(packet.has_bad_udp_checksum());
                    sender.for_other_hosts += u64::from(!is_for_host);
                }
            }
            (Some(packet), _) => self.see(packet, frame.cut.is_some()),
            (None, _) => {
                self.packets += 1;
                if let Some(udp) = frame.udp() {
                    *self.other_udp.entry(udp.dst_port).or_default() += 1;
                    let (time, sender, payload) = (frame.time, udp.source, udp.payload);
                    self.see_other_protocol(
                        CapturedReport { frame: 0, time, sender, payload, link: None },
                        udp.dst_port,
                        false,
                    );
                }
            }
        }
        if let Some(sender) = report.and_then(|report| self.senders.get_mut(&report.sender)) {
            sender.wrappings.extend(frame.wrapping);
        }
    }

    /// `is_cut` says that the capture lacks its end. Returns `false` for another protocol.
    pub fn see_datagram(&mut self, datagram: CapturedReport<'_>, port: u16, is_cut: bool) -> bool {
        if self.see_other_protocol(datagram, port, true) {
            if let Some(sender) = self.senders.get(&datagram.sender) {
                self.sequences.note_unread(sender.index, datagram.sender, datagram.payload);
            }
            self.packets += 1;
            *self.other_udp.entry(port).or_default() += 1;
            return false;
        }
        self.see(datagram, is_cut);
        let mut is_report = begins_report(datagram.payload);
        if !is_report {
            datagram.parse(self.formats.of(datagram.sender), |report| is_report |= report.is_ok());
        }
        let ports = self.senders.get_mut(&datagram.sender).map(|sender| &mut sender.ports);
        if let Some(ports) = ports.filter(|ports| ports.len() < MAX_VARIANTS || ports.contains_key(&port)) {
            *ports.entry(port).or_default() += u64::from(is_report);
        }
        true
    }

    fn see(&mut self, captured: CapturedReport<'_>, is_cut: bool) {
        self.packets += 1;
        self.last_time = self.last_time.max(captured.time);
        if self.senders.len() == MAX_SURVEYED_SENDERS && !self.senders.contains_key(&captured.sender) {
            self.from_further_senders += 1;
            return;
        }
        let index = self.senders.len();
        let (sender, format) = (
            self.senders.entry(captured.sender).or_insert_with(|| Sender { index, ..Sender::default() }),
            self.formats.of(captured.sender),
        );
        sender.data_packets += u64::from(captured.link.is_some());
        sender.samples.see(&captured);
        let source = captured.parse(format, |report| {
            sender.received += 1;
            let report = match report {
                // The capture is to blame, and that is told apart.
                Ok(report) if is_cut => {
                    let mut report = report;
                    report.stack_fault = None;
                    report
                }
                Ok(report) => report,
                Err(cause) if is_cut && cause.may_be_cut() => return,
                Err(cause) => return sender.rejected.count(cause),
            };
            sender.see_report(captured.time, &report, format);
            if self.nodes.len() < MAX_NODES {
                self.nodes.extend(report.hops().iter().filter_map(|hop| hop.node_id));
            }
            let postcard = report.packet.zip(report.local_hop().and_then(|hop| hop.node_id));
            if let Some((marks, node)) = postcard.filter(|_| report.is_postcard()) {
                if self.postcards.len() == MAX_KEYS {
                    self.postcards.clear();
                }
                let earlier = self.postcards.insert((report.flow, marks.fingerprint, marks.hop_limit), node);
                let tie = earlier.filter(|earlier| *earlier != node && marks.fingerprint != 0);
                self.tied_nodes = self.tied_nodes.or(tie.map(|earlier| (earlier, node)));
            }
        });
        if format.has_signal() {
            let headers = |format: &Format| {
                let mut count = 0_u64;
                captured
                    .parse(format, |report| count += u64::from(report.is_ok_and(|it| it.inband.is_some())));
                count
            };
            let any = Format { int_dscp: None, int_port: None, probe_marker: None, ..format.clone() };
            sender.unsignalled += headers(&any).saturating_sub(headers(format));
        }
        sender.trials.try_other_layouts(&captured, format);
        if let Some(source) = source {
            sender.versions.insert(source.version);
            sender.sequence.datagrams += 1;
            sender.sequence.has_cut_datagrams |= is_cut;
            sender.sequence.nonzero += u64::from(source.sequence != 0);
            self.sequences.tick(captured.time);
            self.sequences.note(sender.index, source, captured.payload);
        }
    }
}

impl Sender {
    fn see_report(&mut self, time: Timestamp, report: &Report<'_>, format: &Format) {
        let hops = report.hops();
        self.decoded += 1;
        self.quirks = self.quirks.and(report.quirks);
        report.stack_fault.into_iter().for_each(|cause| self.stacks_unread.count(cause));
        if let Some((header, marks)) = report.inband.zip(report.packet) {
            self.headers.extend(Some(header).filter(|_| self.headers.len() < MAX_VARIANTS));
            self.dscps.insert(marks.dscp);
        }
        let is_named = hops.iter().all(|hop| hop.node_id.is_some());
        self.paths += u64::from(report.has_whole_path() && is_named && !hops.is_empty());
        self.postcards += u64::from(report.is_postcard());
        self.drops += u64::from(report.flags.dropped);
        if let Some(hop) = report.local_hop().filter(|_| report.flags.dropped) {
            let is_unnamed = |code: &_| drop_reasons::name(report.drop_codes, *code).starts_with("code_");
            self.unnamed_codes.extend(hop.drop_reason.filter(is_unnamed).map(u16::from));
            self.sd_fabric_drops += u64::from(report.drop_codes == DropCodes::SdFabric);
            self.drops_at_zero += u64::from((hop.egress_port, hop.queue_id) == (Some(0), Some(0)));
        }
        hops.iter().for_each(|hop| self.wide_numbers.see(hop));
        self.with_holes += u64::from(report.hole_at(&hops).is_some());
        self.without_hops += u64::from(hops.is_empty());
        self.with_unnamed_hops += u64::from(!is_named);
        self.hops += hops.len() as u64;
        for (name, value) in hops.iter().flat_map(|hop| hop.fields()) {
            let field = self.fields.entry(name).or_default();
            field.filled += u64::from(value.is_some());
            field.nonzero += u64::from(value > Some(0));
        }
        self.clocks.see(time, &hops, format);
    }

    pub fn field(&self, name: &str) -> FieldUse {
        self.fields.get(name).copied().unwrap_or_default()
    }
}

impl WideNumbers {
    fn see(&mut self, hop: &Hop) {
        let Some(node) = hop.node_id else { return };
        let ports = [(hop.ingress_port, hop.wide_ingress_port), (hop.egress_port, hop.wide_egress_port)];
        let ports = ports.into_iter().filter_map(|(port, wide)| Some((node, Some(port?), wide?.into())));
        for number in hop.wide_node_id.map(|wide| (node, None, wide)).into_iter().chain(ports) {
            if self.0.len() < MAX_KEYS {
                self.0.insert(number);
            }
        }
    }
}
