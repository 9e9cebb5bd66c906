//! Tells reports and packets that carry telemetry from the other traffic of a link.

use std::net::IpAddr;

use hopscope_model::Timestamp;
use hopscope_wire::Foreign;
use hopscope_wire::frame::{IpPacket, Link, UdpDatagram};
use hopscope_wire::int::{self, Report, ReportError};
use hopscope_wire::orders::RecordedReport;

use super::Frame;
use crate::config::DEFAULT_REPORT_PORT;
use crate::{Formats, ReporterConfig};

/// Where known senders report.
const CUSTOMARY_PORTS: [u16; 7] = [DEFAULT_REPORT_PORT, 1234, 5500, 5900, 6000, 8090, 32766];

/// A UDP datagram sent to a report port, or a data packet that carries INT or IOAM.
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

    /// Calls `visit` at least once. Only a report datagram has a source.
    pub fn parse(
        &self,
        format: &'a int::Format,
        mut visit: impl FnMut(Result<Report<'a>, ReportError>),
    ) -> Option<int::Source> {
        let Some(link) = self.link else { return int::parse_datagram(self.payload, format, visit) };
        visit(Report::from_packet(link, self.payload, format).unwrap_or(Err(ReportError::NoTelemetry)));
        None
    }
}

/// A port is a report port once anything sent to it has decoded.
pub struct Classifier {
    is_report_port: Box<[bool; 1 << 16]>,
    /// The user has named the ports, and wants nothing else.
    is_fixed: bool,
    suspects_customary_ports: bool,
    pub(super) formats: Formats,
}

impl Classifier {
    /// With `only_ports` empty, the report ports are found from the traffic.
    pub fn new(only_ports: &[u16], config: &ReporterConfig) -> Self {
        let mut is_report_port = Box::new([false; _]);
        only_ports.iter().for_each(|port| is_report_port[usize::from(*port)] = true);
        Self {
            is_report_port,
            is_fixed: !only_ports.is_empty(),
            suspects_customary_ports: false,
            formats: Formats::new(config),
        }
    }

    pub fn add_report_port(&mut self, port: u16) {
        self.is_report_port[usize::from(port)] = true;
    }

    /// Takes what is sent to the ports of known senders for reports, so that those of an unsupported kind
    /// are refused by name and not passed over as other traffic.
    pub fn suspect_customary_ports(&mut self) {
        self.suspects_customary_ports = true;
    }

    #[inline(always)]
    pub fn sort<'a>(&mut self, frame: &Frame<'a>) -> Option<CapturedReport<'a>> {
        let (sender, payload, link) = match frame.udp() {
            Some(datagram) if self.is_report_port[usize::from(datagram.dst_port)] => {
                (datagram.source, datagram.payload, None)
            }
            _ => self.look_into(frame.link?, frame.bytes)?,
        };
        Some(CapturedReport { frame: frame.number, time: frame.time, sender, payload, link })
    }

    #[inline(never)]
    fn look_into<'a>(&mut self, link: Link, frame: &'a [u8]) -> Option<(IpAddr, &'a [u8], Option<Link>)> {
        let sender = IpPacket::parse(link, frame).ok().filter(|_| !self.is_fixed)?.flow.src_ip();
        let (format, datagram) = (self.formats.of(sender), UdpDatagram::parse(link, frame));
        match datagram {
            Some(datagram) if is_report(datagram.payload, format) => {
                self.add_report_port(datagram.dst_port);
                Some((sender, datagram.payload, None))
            }
            _ if Report::from_packet(link, frame, format).is_some() => Some((sender, frame, Some(link))),
            Some(datagram)
                if self.suspects_customary_ports && CUSTOMARY_PORTS.contains(&datagram.dst_port) =>
            {
                Some((sender, datagram.payload, None))
            }
            _ => None,
        }
    }
}

fn is_report(datagram: &[u8], format: &int::Format) -> bool {
    use ReportError::{BadStackLength, TooManyHops, UnknownLayout};
    let mut is_report = false;
    int::parse_datagram(datagram, format, |report| {
        is_report |= match report {
            Ok(report) => report.is_unmistakable,
            // These are found only after the report's header, the inner packet and an INT shim were.
            Err(cause) => matches!(cause, BadStackLength | TooManyHops | UnknownLayout),
        }
    });
    is_report
}
