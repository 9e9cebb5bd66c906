//! Counts what each sender sends. It draws no conclusions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use hopscope_model::{FlowKey, Timestamp};
use hopscope_reporter::Formats;
use hopscope_reporter::capture::{CapturedReport, Frame};
use hopscope_wire::frame::IpPacket;
use hopscope_wire::int::{Format, Inband, Quirks, Report, ReportError, ReportVersion, Source};
use hopscope_wire::{RefusalCounts, SequenceTracker, Step};

use crate::layout::Trials;
use hopscope_runtime::clocks::Clocks;
use hopscope_settings::Config;

pub const MAX_SURVEYED_SENDERS: usize = 1024;
/// Of one sender's streams, and of the postcards that are remembered.
const MAX_KEYS: usize = 1024;
/// Of a sender's ports, headers and marks.
const MAX_VARIANTS: usize = 16;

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
    postcards: HashMap<(FlowKey, u32, u8), u32>,
}

#[derive(Clone, Copy, Default)]
pub struct FieldUse {
    pub filled: u64,
    pub nonzero: u64,
}

#[derive(Default)]
pub struct Sender {
    pub received: u64,
    pub decoded: u64,
    pub data_packets: u64,
    pub rejected: RefusalCounts<ReportError>,
    pub stacks_unread: RefusalCounts<ReportError>,
    pub ports: BTreeMap<u16, u64>,
    pub versions: BTreeSet<ReportVersion>,
    pub headers: BTreeSet<Inband>,
    pub dscps: BTreeSet<u8>,
    pub quirks: Quirks,
    /// Reports whose INT is found only without the signal that is set.
    pub unsignalled: u64,
    pub paths: u64,
    pub postcards: u64,
    pub drops: u64,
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
}

#[derive(Default)]
pub struct Sequence {
    pub datagrams: u64,
    pub nonzero: u64,
    pub missing: u64,
    pub reordered: u64,
    streams: BTreeMap<(ReportVersion, Option<u32>, u8), SequenceTracker>,
}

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
            postcards: HashMap::new(),
        }
    }

    pub fn see_frame(&mut self, frame: &Frame<'_>, report: Option<CapturedReport<'_>>, is_for_host: bool) {
        let port = frame.udp().map(|datagram| datagram.dst_port);
        match (report, port) {
            (Some(report @ CapturedReport { link: None, .. }), Some(port)) => {
                self.see_datagram(report, port);
                let packet = frame.link.and_then(|link| IpPacket::parse(link, frame.bytes).ok());
                if let Some((sender, packet)) = self.senders.get_mut(&report.sender).zip(packet) {
                    sender.bad_ip_checksums += u64::from(packet.has_bad_header_checksum());
                    sender.bad_udp_checksums += u64::from(packet.has_bad_udp_checksum());
                    sender.for_other_hosts += u64::from(!is_for_host);
                }
            }
            (Some(packet), _) => self.see(packet),
            (None, _) => {
                self.packets += 1;
                port.into_iter().for_each(|port| *self.other_udp.entry(port).or_default() += 1);
            }
        }
    }

    pub fn see_datagram(&mut self, datagram: CapturedReport<'_>, port: u16) {
        self.see(datagram);
        let ports = self.senders.get_mut(&datagram.sender).map(|sender| &mut sender.ports);
        if let Some(ports) = ports.filter(|ports| ports.len() < MAX_VARIANTS || ports.contains_key(&port)) {
            *ports.entry(port).or_default() += 1;
        }
    }

    fn see(&mut self, captured: CapturedReport<'_>) {
        self.packets += 1;
        self.last_time = self.last_time.max(captured.time);
        if self.senders.len() == MAX_SURVEYED_SENDERS && !self.senders.contains_key(&captured.sender) {
            self.from_further_senders += 1;
            return;
        }
        let (sender, format) =
            (self.senders.entry(captured.sender).or_default(), self.formats.of(captured.sender));
        sender.data_packets += u64::from(captured.link.is_some());
        let mut has_unread_stack = false;
        let source = captured.parse(format, |report| {
            sender.received += 1;
            let fault = report.map_or_else(Some, |report| report.stack_fault);
            has_unread_stack |=
                matches!(fault, Some(ReportError::UnknownLayout | ReportError::BadStackLength));
            let report = match report {
                Ok(report) => report,
                Err(cause) => return sender.rejected.count(cause),
            };
            sender.see_report(captured.time, &report, format);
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
        if has_unread_stack || sender.trials.is_empty() && sender.clocks.contradicted > 0 {
            sender.trials.try_other_layouts(&captured, format);
        }
        if let Some(source) = source {
            sender.versions.insert(source.version);
            sender.sequence.see(source);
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

impl Sequence {
    fn see(&mut self, source: Source) {
        self.datagrams += 1;
        self.nonzero += u64::from(source.sequence != 0);
        let key = (source.version, source.node_id, source.hw_id);
        if self.streams.len() < MAX_KEYS || self.streams.contains_key(&key) {
            match self
                .streams
                .entry(key)
                .or_default()
                .advance(source.sequence, source.version.sequence_bits())
            {
                Step::Missing(count) => self.missing += u64::from(count),
                Step::Late => {
                    (self.missing, self.reordered) = (self.missing.saturating_sub(1), self.reordered + 1)
                }
                Step::Plain => {}
            }
        }
    }
}
