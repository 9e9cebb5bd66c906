//! Tells reports and packets that carry telemetry from the other traffic of a link.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hopscope_model::Timestamp;
use hopscope_wire::Foreign;
use hopscope_wire::fragments::{Fragment, Progress, Reassembly};
use hopscope_wire::frame::{IpPacket, Link, UDP_LEN, UdpDatagram};
use hopscope_wire::int::{self, Report, ReportError};
use hopscope_wire::mirror::{self, Wrapping};
use hopscope_wire::orders::RecordedReport;
use hopscope_wire::vendor::sflow::SFLOW_PORT;
use hopscope_wire::vendor::{self, VendorFormat};

use super::Frame;
use super::copies::{Copies, Place, Visit};
use super::cut_off::{CutGaps, CutOff, Snapped};
use super::obstacles::{Cut, Obstacle, Obstacles};
use crate::config::DEFAULT_REPORT_PORT;
use crate::{Formats, ReporterConfig};

/// Where known senders report.
const CUSTOMARY_PORTS: [u16; 8] = [DEFAULT_REPORT_PORT, SFLOW_PORT, 1234, 5500, 5900, 6000, 8090, 32766];
/// Of tags, tunnels and fragmentation around one packet.
pub(super) const MAX_LAYERS: u8 = 8;

/// A UDP datagram sent to a report port, or a data packet that carries INT, IOAM or IFA.
#[derive(Clone, Copy)]
pub struct CapturedReport<'a> {
    /// Counts from 1, as Wireshark does.
    pub frame: u64,
    pub time: Timestamp,
    /// Of a data packet, its source.
    pub sender: IpAddr,
    pub payload: &'a [u8],
    /// Set for a data packet, whose `payload` is its whole frame.
    pub link: Option<Link>,
}

impl<'a> From<RecordedReport<'a>> for CapturedReport<'a> {
    #[inline(always)]
    fn from(RecordedReport { time, sender, link, payload }: RecordedReport<'a>) -> Self {
        Self { frame: 0, time, sender, payload, link }
    }
}

impl<'a> From<CapturedReport<'a>> for RecordedReport<'a> {
    #[inline(always)]
    fn from(CapturedReport { time, sender, payload, link, .. }: CapturedReport<'a>) -> Self {
        Self { time, sender, link, payload }
    }
}

impl<'a> CapturedReport<'a> {
    /// What it is, if it only shares the reports' port.
    #[inline]
    pub fn foreign(&self) -> Option<Foreign> {
        Foreign::of(self.payload).filter(|_| self.link.is_none())
    }

    /// `None` for a Telemetry Report and for a data packet.
    #[inline]
    pub fn vendor(&self) -> Option<VendorFormat> {
        VendorFormat::of(self.payload).filter(|_| self.link.is_none())
    }

    fn is_truncated(&self, format: &int::Format) -> bool {
        let mut is_truncated = false;
        self.parse(format, |it| {
            is_truncated |= it.map_or_else(Some, |it| it.stack_fault).is_some_and(ReportError::may_be_cut)
        });
        is_truncated
    }

    /// Calls `visit` at least once. Only a report datagram has a source.
    pub fn parse(
        &self,
        format: &'a int::Format,
        mut visit: impl FnMut(Result<Report<'a>, ReportError>),
    ) -> Option<int::Source> {
        let Some(link) = self.link else {
            return vendor::parse_datagram(self.sender, self.payload, format, visit);
        };
        visit(Report::from_packet(link, self.payload, format).unwrap_or(Err(ReportError::NoTelemetry)));
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Port {
    Other,
    Reports,
    /// The snap length has cut a datagram to it, so the numbers of all are followed.
    SnappedReports,
}

/// A port is a report port once anything sent to it has decoded.
pub struct Classifier {
    ports: Box<[Port; 1 << 16]>,
    /// The user has named the ports, and wants nothing else.
    is_fixed: bool,
    suspects_customary_ports: bool,
    pub(super) formats: Arc<Formats>,
    memory: Memory,
}

/// What earlier frames have left.
#[derive(Default)]
struct Memory {
    fragments: Reassembly,
    has_later_fragments: bool,
    /// The capture seems to hold only first fragments, so that none is worth waiting for.
    is_filtered_by_port: bool,
    copies: Copies,
    cut_off: CutOff,
    obstacles: Obstacles,
}

impl Classifier {
    /// With `only_ports` empty, the report ports are found from the traffic.
    pub fn new(only_ports: &[u16], config: &ReporterConfig) -> Self {
        let mut ports = Box::new([Port::Other; _]);
        only_ports.iter().for_each(|port| ports[usize::from(*port)] = Port::Reports);
        Self {
            ports,
            is_fixed: !only_ports.is_empty(),
            suspects_customary_ports: false,
            formats: Arc::new(Formats::new(config)),
            memory: Memory::default(),
        }
    }

    pub fn add_report_port(&mut self, port: u16) {
        self.ports[usize::from(port)] = Port::Reports;
    }

    /// Takes what is sent to the ports of known senders for reports, so that those of an unsupported kind
    /// are refused by name and not passed over as other traffic.
    pub fn suspect_customary_ports(&mut self) {
        self.suspects_customary_ports = true;
    }

    /// Visits each piece of telemetry with the innermost frame that holds it, and a frame that holds none with `None`.
    /// Copies and fragments are not visited, and a packet may be visited only at a later call.
    #[inline(always)]
    pub fn sort(&mut self, frame: &Frame<'_>, mut visit: impl FnMut(&Frame<'_>, Option<CapturedReport<'_>>)) {
        match frame.udp() {
            Some(UdpDatagram { source: sender, dst_port, payload, is_cut: false })
                if self.ports[usize::from(dst_port)] == Port::Reports
                    && frame.vantage as usize | self.memory.copies.held_bytes == 0
                    && int::is_surely_one(payload) =>
            {
                visit(
                    frame,
                    Some(CapturedReport {
                        frame: frame.number,
                        time: frame.time,
                        sender,
                        payload,
                        link: None,
                    }),
                )
            }
            _ => self.sort_unusual(*frame, &mut visit),
        }
    }

    #[inline(never)]
    fn sort_unusual(&mut self, frame: Frame<'_>, visit: Visit) {
        self.memory.copies.release(Some(frame.time), visit);
        let opened = frame
            .link
            .map(|link| (link, frame.bytes))
            .or_else(|| mirror::open_record(frame.link_type, frame.bytes));
        let Some((link, bytes)) = opened else {
            self.memory.obstacles.count(Obstacle::LinkType(frame.link_type));
            return visit(&frame, None);
        };
        let (place, frame) = (Place::of(&frame), Frame { link: Some(link), bytes, ..frame });
        if !self.look_into(link, &frame, place, 0, visit) {
            if let Some(Cut::SnapLength(len)) = frame.cut {
                self.memory.obstacles.count(Obstacle::Snapped(len));
            }
            visit(&frame, None)
        }
    }

    /// `false` if the frame is other traffic.
    fn look_into(&mut self, link: Link, frame: &Frame<'_>, place: Place, layers: u8, visit: Visit) -> bool {
        let (packet, mut frame) = (IpPacket::parse(link, frame.bytes).ok(), *frame);
        if let Some(fragment) = packet.as_ref().and_then(Fragment::of).filter(|_| layers < MAX_LAYERS) {
            let is_wanted = fragment.is_first() && self.is_worth_joining(link, &frame);
            let Memory { fragments, has_later_fragments, is_filtered_by_port, .. } = &mut self.memory;
            *has_later_fragments |= !fragment.is_first();
            *is_filtered_by_port =
                !*has_later_fragments && (*is_filtered_by_port || fragments.incomplete > 1);
            let progress = (!*is_filtered_by_port)
                .then(|| fragments.add(frame.time, &fragment, is_wanted, place.of_fragments()));
            match progress {
                None => frame.cut = frame.cut.or(Some(Cut::Fragment)),
                Some(Progress::Passed) => {}
                Some(Progress::Kept) => return true,
                Some(Progress::Whole(bytes)) => {
                    let whole = Frame { link: Some(Link::Ip), bytes: &bytes, ..frame };
                    if !self.look_into(Link::Ip, &whole, place, layers + 1, visit) {
                        visit(&whole, None);
                    }
                    return true;
                }
            }
        }
        if packet.is_some_and(|packet| self.take_telemetry(link, &frame, packet.flow.src_ip(), place, visit))
        {
            return true;
        }
        match mirror::open(link, frame.bytes).filter(|_| layers < MAX_LAYERS) {
            Some(Ok((wrapping, link, bytes))) => {
                let wrapping =
                    frame.wrapping.filter(|outer| matches!(outer, Wrapping::Tunnel(_))).or(Some(wrapping));
                let inner = Frame { link: Some(link), bytes, wrapping, ..frame };
                let is_pause = matches!(wrapping, Some(Wrapping::Tunnel(_))) && inner.pause().is_some();
                if is_pause {
                    visit(&inner, None);
                }
                is_pause || self.look_into(link, &inner, place, layers + 1, visit)
            }
            Some(Err(header)) => {
                self.memory.obstacles.count(Obstacle::Header(header));
                false
            }
            None => false,
        }
    }

    /// Of a first fragment.
    fn is_worth_joining(&self, link: Link, frame: &Frame<'_>) -> bool {
        let may_be_telemetry = |it: UdpDatagram<'_>| {
            self.ports[usize::from(it.dst_port)] != Port::Other
                || int::source_of(it.payload).is_some()
                || Foreign::of(it.payload).is_some()
        };
        frame.udp().is_some_and(may_be_telemetry) || matches!(mirror::open(link, frame.bytes), Some(Ok(_)))
    }

    /// `false` if the frame itself is neither a report nor carries telemetry.
    fn take_telemetry(
        &mut self,
        link: Link,
        frame: &Frame<'_>,
        sender: IpAddr,
        place: Place,
        visit: Visit,
    ) -> bool {
        let (format, datagram) = (self.formats.of(sender), frame.udp());
        let mut is_to_report_port = datagram.as_ref().is_some_and(|it| {
            let port = &mut self.ports[usize::from(it.dst_port)];
            if *port == Port::Other && !self.is_fixed && is_report(sender, it.payload, format) {
                *port = Port::Reports;
            }
            *port != Port::Other
        });
        let data = (!is_to_report_port && !self.is_fixed)
            .then(|| Report::from_packet(link, frame.bytes, format))
            .flatten();
        is_to_report_port |= self.suspects_customary_ports
            && !self.is_fixed
            && datagram.as_ref().is_some_and(|it| {
                it.dst_port == DEFAULT_REPORT_PORT
                    || CUSTOMARY_PORTS.contains(&it.dst_port) && int::begins_report(it.payload)
            });
        let is_mirror_cut = matches!(frame.wrapping, Some(Wrapping::Tunnel(_)))
            && datagram.as_ref().is_some_and(|it| it.is_cut);
        let frame = Frame { cut: frame.cut.or(is_mirror_cut.then_some(Cut::Mirror)), ..*frame };
        let Memory { copies, cut_off, obstacles, .. } = &mut self.memory;
        let skipped_before = copies.skipped;
        let mut pass_on = |payload, link, data: Option<&Report<'_>>| {
            let captured = CapturedReport { frame: frame.number, time: frame.time, sender, payload, link };
            if let Some(cut) = frame.cut.filter(|_| captured.is_truncated(format)) {
                obstacles.count(Obstacle::CutShort(cut));
            }
            copies.see(place, &frame, captured, data, visit)
        };
        match (data, datagram) {
            (Some(data), _) => pass_on(frame.bytes, Some(link), data.as_ref().ok()),
            (None, Some(UdpDatagram { payload, dst_port, is_cut, .. })) if is_to_report_port => {
                let len = if int::is_surely_one(payload) {
                    payload.len()
                } else {
                    int::segment_len(payload, dst_port)
                };
                match len < payload.len() {
                    true => payload.chunks(len).for_each(|segment| pass_on(segment, None, None)),
                    false => pass_on(payload, None, None),
                }
                let (port, mut snapped) = (&mut self.ports[usize::from(dst_port)], None);
                if let Some(Cut::SnapLength(snap_len)) = frame.cut.filter(|_| is_cut && *port != Port::Other)
                {
                    (*port, cut_off.snap_len) = (Port::SnappedReports, snap_len);
                    snapped = stated_udp_len(link, frame.bytes).map(|stated_len| Snapped {
                        stated_len,
                        kept: payload.len(),
                        segment_len: len,
                    });
                }
                if *port == Port::SnappedReports && copies.skipped == skipped_before {
                    let segments = payload.chunks(len.max(1)).filter(|it| Foreign::of(it).is_none());
                    let datagrams = segments
                        .filter_map(|it| Some((vendor::parse_datagram(sender, it, format, |_| {})?, it)));
                    cut_off.see(frame.time, sender, &Vec::from_iter(datagrams), snapped);
                }
            }
            _ => return false,
        }
        true
    }

    /// Visits what was held back. No more frames will come.
    pub fn finish(&mut self, mut visit: impl FnMut(&Frame<'_>, Option<CapturedReport<'_>>)) {
        self.memory.copies.release(None, &mut visit);
        self.memory.fragments.finish();
    }

    /// For frames that will come again: only the report ports and the habits of the capture are remembered.
    pub(super) fn look_ahead(&mut self, sort_frames: impl FnOnce(&mut Self)) {
        let kept = std::mem::take(&mut self.memory);
        sort_frames(self);
        let ahead = std::mem::replace(&mut self.memory, kept);
        self.memory.is_filtered_by_port |= !ahead.has_later_fragments && ahead.fragments.incomplete > 1;
        if self.memory.copies.singles.is_empty() {
            self.memory.copies.singles = ahead.copies.singles;
        }
    }

    /// With how many packets each kept from being read.
    pub fn obstacles(&self) -> impl Iterator<Item = (Obstacle, u64)> {
        let fragments = Some((Obstacle::MissingFragments, self.memory.fragments.incomplete))
            .filter(|(_, count)| *count > 0);
        let cut = &self.memory.cut_off;
        let cut_off = [
            (Obstacle::CutOff(cut.snap_len), cut.certain()),
            (Obstacle::CutOrLost(cut.snap_len), cut.possible()),
        ]
        .into_iter()
        .filter(|(_, count)| *count > 0);
        self.memory
            .obstacles
            .0
            .iter()
            .map(|(obstacle, count)| (*obstacle, *count))
            .chain(fragments)
            .chain(cut_off)
    }

    /// The reports that the snap length has cut off joined datagrams.
    pub fn reports_cut_off(&self) -> u64 {
        self.memory.cut_off.certain()
    }

    /// What each sender's sequence lacks for that reason.
    pub fn gaps_cut_off(&self) -> HashMap<IpAddr, CutGaps> {
        self.memory.cut_off.in_gaps()
    }

    /// The further sightings of packets that were visited once.
    pub fn copies_skipped(&self) -> u64 {
        self.memory.copies.skipped
    }

    /// The packets of which a later copy would not have been recognised, for want of room.
    pub fn copies_unawaited(&self) -> u64 {
        self.memory.copies.unawaited()
    }
}

/// Of the payload.
fn stated_udp_len(link: Link, frame: &[u8]) -> Option<usize> {
    let header = IpPacket::parse(link, frame).ok()?.transport?.first_chunk::<UDP_LEN>()?;
    usize::from(u16::from_be_bytes([header[4], header[5]])).checked_sub(UDP_LEN)
}

fn is_report(sender: IpAddr, datagram: &[u8], format: &int::Format) -> bool {
    use ReportError::{BadStackLength, TooManyHops, UnknownLayout, UnsupportedIfa};
    let mut is_report = false;
    vendor::parse_datagram(sender, datagram, format, |report| {
        is_report |= match report {
            Ok(report) => report.is_unmistakable,
            // These are found only after the report's header, the inner packet and an INT shim were.
            Err(cause) => matches!(cause, BadStackLength | TooManyHops | UnknownLayout | UnsupportedIfa),
        }
    });
    is_report
}
