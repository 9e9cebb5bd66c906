//! The frames of a capture, in the order of the file.

use std::path::{Path, PathBuf};

use hopscope_model::{FlowKey, Timestamp, prefetch};
use hopscope_wire::Lender;
use hopscope_wire::frame::{IpPacket, Link, UDP_LEN, UdpDatagram};
use hopscope_wire::pfc::Pause;
use hopscope_wire::roce::Bth;

use super::format::{Fault, Format};
use super::window::Window;

/// A record that claims to be longer than this is taken for damage.
const MAX_RECORD_LEN: usize = 16 << 20;
const FILE_HEADER_LEN: usize = 24;
const READ_AHEAD: usize = 2048;
/// Simulators count from zero, but not for a day.
const CLOCK_IS_SET: Timestamp = Timestamp(86_400 * 1_000_000_000);

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct CaptureError {
    path: PathBuf,
    cause: String,
}

pub struct Frame<'a> {
    pub number: u64,
    pub time: Timestamp,
    /// `None` for a link type that is not understood.
    pub link: Option<Link>,
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn udp(&self) -> Option<UdpDatagram<'a>> {
        UdpDatagram::parse(self.link?, self.bytes)
    }

    pub fn pause(&self) -> Option<Pause> {
        Pause::parse(self.link?, self.bytes)
    }

    /// The flow and the length of its IP packet.
    #[inline]
    pub fn ip_packet(&self) -> Option<(FlowKey, u32)> {
        let packet = IpPacket::parse(self.link?, self.bytes).ok()?;
        // A sender that leaves segmentation to its NIC may leave the length to it too.
        let len = if packet.stated_len() == 0 { self.bytes.len() as u32 } else { packet.stated_len().into() };
        let flow = packet.flow_with_ports().unwrap_or(packet.flow);
        let bth = packet.transport.and_then(|transport| Bth::parse(&flow, transport.get(UDP_LEN..)?));
        Some((bth.map_or(flow, |bth| flow.with_qp(bth.qp)), len))
    }
}

/// How far the reading has come.
#[derive(Clone, Copy, Default)]
struct Place {
    frames: u64,
    /// The last time that a set clock gave, if any has.
    dated: Timestamp,
    undated_frames: u64,
}

impl Place {
    /// A frame in the first second of 1970, among others that have a real date, was given no time at all.
    /// Taken at its word, it would make the next frame end every flow.
    #[inline(always)]
    fn date(&mut self, time: Timestamp) -> Timestamp {
        if time >= CLOCK_IS_SET {
            self.dated = time;
        } else if self.dated >= CLOCK_IS_SET && time.0 < 1_000_000_000 {
            self.undated_frames += 1;
            return self.dated;
        }
        time
    }
}

pub struct FrameReader {
    path: PathBuf,
    window: Window,
    format: Format,
    place: Place,
    early_end: Option<&'static str>,
}

impl FrameReader {
    pub fn open(path: &Path) -> Result<Self, CaptureError> {
        let fail = |cause: String| CaptureError { path: path.to_owned(), cause };
        let mut window = Window::open(path).map_err(|error| fail(error.to_string()))?;
        while window.unread().len() < FILE_HEADER_LEN
            && window.extend().map_err(|error| fail(error.to_string()))?
        {}
        let (format, header_len) = Format::detect(window.unread()).map_err(|cause| match window {
            Window { is_broken: true, .. } => fail("it is compressed with gzip, and damaged".to_owned()),
            Window { is_compressed: true, .. } => fail(format!("once decompressed, {cause}")),
            _ => fail(cause),
        })?;
        window.consume(header_len);
        let mut reader =
            Self { path: path.to_owned(), window, format, place: Place::default(), early_end: None };
        let mut first_date = None;
        reader
            .peek(|frame| first_date = first_date.or(Some(frame.time).filter(|time| *time >= CLOCK_IS_SET)));
        reader.place.dated = first_date.unwrap_or_default();
        Ok(reader)
    }

    /// Visits the frames that are at hand, without consuming them.
    pub fn peek(&self, visit: impl FnMut(Frame<'_>)) {
        parse_frames(&mut self.format.clone(), self.window.unread(), &mut { self.place }, visit);
    }

    /// Visits the frames at hand and fetches more. `false` once the file has ended.
    #[inline]
    pub fn read_more(&mut self, visit: impl FnMut(Frame<'_>)) -> Result<bool, CaptureError> {
        let (unparsed, fault) = parse_frames(&mut self.format, self.window.unread(), &mut self.place, visit);
        self.window.consume(self.window.unread().len() - unparsed);
        self.early_end = match fault {
            Fault::Incomplete if unparsed < MAX_RECORD_LEN => match self.window.extend() {
                Ok(true) => return Ok(true),
                Ok(false) => (unparsed > 0 || self.window.is_broken).then_some("is cut short"),
                Err(error) => return Err(self.error(error.to_string())),
            },
            _ => Some("is damaged"),
        };
        match (self.place.frames, self.early_end) {
            (0, Some(how)) => Err(self.error(format!("it {how} before its first whole packet"))),
            (0, None) => Err(self.error("it holds no packets".to_owned())),
            _ => Ok(false),
        }
    }

    fn error(&self, cause: String) -> CaptureError {
        CaptureError { path: self.path.clone(), cause }
    }

    /// Where the frames at hand lie, if they can stay there.
    pub fn lender(&self) -> Option<Lender> {
        self.window.lender()
    }

    /// Bytes read, and the file's length unless it is a pipe.
    pub fn progress(&self) -> (u64, Option<u64>) {
        self.window.progress()
    }

    /// What to tell the user about the file, once it has been read.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let (path, Place { frames, undated_frames, .. }) = (self.path.display(), self.place);
        let early_end = self.early_end.map(|how| {
            format!("{path} {how} after packet {frames}; the whole packets before that were read")
        });
        let undated = (undated_frames > 0).then(|| {
            format!(
                "{path} gives no time for {undated_frames} of its packets; each took that of its neighbour"
            )
        });
        early_end.into_iter().chain(undated)
    }
}

/// Returns how many bytes are left, and why.
#[inline(always)]
fn parse_frames(
    format: &mut Format,
    mut bytes: &[u8],
    place: &mut Place,
    mut visit: impl FnMut(Frame<'_>),
) -> (usize, Fault) {
    loop {
        match format.next_record(bytes) {
            Ok((rest, packet)) => {
                bytes = rest;
                // Each record says where the next begins, so the processor cannot run ahead by itself.
                (0..6).for_each(|line| prefetch(rest.as_ptr().wrapping_add(READ_AHEAD + 64 * line)));
                if let Some(packet) = packet {
                    place.frames += 1;
                    visit(Frame {
                        number: place.frames,
                        time: place.date(packet.time),
                        link: packet.link,
                        bytes: packet.bytes,
                    });
                }
            }
            Err(fault) => return (bytes.len(), fault),
        }
    }
}
