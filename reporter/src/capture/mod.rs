//! Finds the telemetry reports in a pcap or pcapng file.

mod format;
mod frames;
mod window;

use std::net::IpAddr;
use std::path::Path;

use hopscope_events::Timestamp;
use hopscope_wire::frame::UdpDatagram;
use hopscope_wire::int;

pub use frames::{CaptureError, Frame, FrameReader};

use crate::ReporterConfig;
use crate::config::DEFAULT_REPORT_PORT;

/// Where known senders report. Assumed when nothing near the start of a file decodes, so that reports of
/// an unsupported kind are refused by name and not passed over as other traffic.
const CUSTOMARY_PORTS: [u16; 7] = [DEFAULT_REPORT_PORT, 1234, 5500, 5900, 6000, 8090, 32766];

/// A UDP datagram sent to a report port.
pub struct CapturedReport<'a> {
    /// Counts from 1, as Wireshark does.
    pub frame: u64,
    pub time: Timestamp,
    pub sender: IpAddr,
    pub payload: &'a [u8],
}

pub struct Capture {
    frames: FrameReader,
    ports: ReportPorts,
    frames_skipped: u64,
}

/// A port is a report port once anything sent to it has decoded.
struct ReportPorts {
    known: Box<[bool; 1 << 16]>,
    is_fixed: bool,
    config: ReporterConfig,
}

impl ReportPorts {
    #[inline]
    fn admits(&mut self, datagram: &UdpDatagram<'_>) -> bool {
        self.known[usize::from(datagram.dst_port)] || !self.is_fixed && self.learn(datagram)
    }

    #[inline(never)]
    fn learn(&mut self, datagram: &UdpDatagram<'_>) -> bool {
        let known = &mut self.known[usize::from(datagram.dst_port)];
        int::parse_datagram(datagram.payload, self.config.format_of(datagram.source).dialect, |report| {
            // These are found only after the report's header, the inner packet and an INT shim were.
            use int::ReportError::{BadStackLength, TooManyHops, UnknownLayout};
            *known |= matches!(report, Ok(_) | Err(BadStackLength | TooManyHops | UnknownLayout));
        });
        *known
    }
}

impl Capture {
    /// `-` is standard input. With `only_ports` empty, the report ports are found from the traffic.
    pub fn open(path: &Path, only_ports: &[u16], config: &ReporterConfig) -> Result<Self, CaptureError> {
        let frames = FrameReader::open(path)?;
        let mut ports = ReportPorts {
            known: Box::new([false; _]),
            is_fixed: !only_ports.is_empty(),
            config: config.clone(),
        };
        only_ports.iter().for_each(|port| ports.known[usize::from(*port)] = true);
        // Looking ahead lets malformed reports that precede the first good one be counted as reports.
        frames.peek(|frame| {
            frame.udp().map(|datagram| ports.admits(&datagram));
        });
        if !ports.known.contains(&true) {
            CUSTOMARY_PORTS.into_iter().for_each(|port| ports.known[usize::from(port)] = true);
        }
        Ok(Self { frames, ports, frames_skipped: 0 })
    }

    /// Visits the reports in the next few megabytes at most. `false` once the file has ended.
    #[inline]
    pub fn read_more(&mut self, mut visit: impl FnMut(CapturedReport<'_>)) -> Result<bool, CaptureError> {
        self.frames.read_more(|frame| match frame.udp().filter(|datagram| self.ports.admits(datagram)) {
            Some(UdpDatagram { source, payload, .. }) => {
                visit(CapturedReport { frame: frame.number, time: frame.time, sender: source, payload });
            }
            None => self.frames_skipped += 1,
        })
    }

    pub fn frames(&self) -> &FrameReader {
        &self.frames
    }

    /// Frames that were not sent to a report port.
    pub fn frames_skipped(&self) -> u64 {
        self.frames_skipped
    }
}
