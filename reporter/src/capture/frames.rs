//! The frames of a capture, in the order of the file.

use std::path::{Path, PathBuf};

use hopscope_model::{FlowKey, Span, Timestamp, prefetch};
use hopscope_wire::Lender;
use hopscope_wire::frame::{IpPacket, Link, UDP_LEN, UdpDatagram};
use hopscope_wire::mirror::Wrapping;
use hopscope_wire::pfc::Pause;
use hopscope_wire::roce::Bth;

use super::format::{FILE_HEADER_LEN, Fault, Format, Medium};
use super::obstacles::Cut;
use super::timeline;
use super::window::Window;

/// A record that claims to be longer than this is taken for damage.
const MAX_RECORD_LEN: usize = 16 << 20;
const READ_AHEAD: usize = 2048;
/// Simulators count from zero, but not for a day.
const CLOCK_IS_SET: Timestamp = Timestamp(86_400 * 1_000_000_000);
/// Less far back than this is packets that overtook each other.
const LONG_STEP: Span = Span::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct CaptureError {
    path: PathBuf,
    cause: String,
}

impl CaptureError {
    pub(super) fn new(path: &Path, cause: impl Into<String>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub number: u64,
    pub time: Timestamp,
    /// `None` for a link type that is not understood.
    pub link: Option<Link>,
    /// As capture files number them. It matters only without a `link`.
    pub link_type: u16,
    pub bytes: &'a [u8],
    /// Not zero in a capture that may see a packet more than once. It tells its interfaces and files apart.
    pub vantage: u32,
    pub cut: Option<Cut>,
    /// The outermost tunnel or else tag that it was taken out of.
    pub wrapping: Option<Wrapping>,
}

impl<'a> Frame<'a> {
    /// Whole, as it came, and from the only interface.
    pub fn plain(number: u64, time: Timestamp, link: Link, bytes: &'a [u8]) -> Self {
        Self { number, time, link: Some(link), link_type: 0, bytes, vantage: 0, cut: None, wrapping: None }
    }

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
    /// The first frame that is dated long before the last.
    step_back: Option<u64>,
}

impl Place {
    /// A frame in the first second of 1970, among others that have a real date, was given no time at all.
    /// Taken at its word, it would make the next frame end every flow.
    #[inline(always)]
    fn date(&mut self, time: Timestamp) -> Timestamp {
        if time >= self.dated.max(CLOCK_IS_SET) {
            self.dated = time;
        } else if time >= CLOCK_IS_SET {
            self.step_back =
                self.step_back.or(Some(self.frames).filter(|_| self.dated.since(time) >= LONG_STEP));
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
    /// The first frame that is left to another reader, and the bytes before this one's first.
    end: u64,
    bytes_skipped: u64,
}

impl FrameReader {
    pub fn open(path: &Path) -> Result<Self, CaptureError> {
        let fail = |cause: String| CaptureError::new(path, cause);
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
        let mut reader = Self {
            path: path.to_owned(),
            window,
            format,
            place: Place::default(),
            early_end: None,
            end: u64::MAX,
            bytes_skipped: 0,
        };
        reader.place.dated = reader.first_time(CLOCK_IS_SET).unwrap_or_default();
        Ok(reader)
    }

    /// Of the frames at hand that are not before `least`.
    fn first_time(&self, least: Timestamp) -> Option<Timestamp> {
        let (mut format, mut place) = (self.format.clone(), self.place);
        match parse_frames(&mut format, self.window.unread(), &mut place, |frame| frame.time < least, |_| {})
            .1
        {
            Stop::Before(time) => Some(time),
            Stop::Fault(_) => None,
        }
    }

    pub fn is_compressed(&self) -> bool {
        self.window.is_compressed
    }

    /// Of a plain file that is yet to be read.
    pub fn looks_sorted(&self) -> bool {
        let (start, len) = (self.first_time(Timestamp(0)), self.progress().1);
        start.zip(len).is_none_or(|(start, len)| timeline::looks_sorted(&self.path, len, &self.format, start))
    }

    /// Visits the frames that are at hand, without consuming them.
    pub fn peek(&self, visit: impl FnMut(Frame<'_>)) {
        let wants = |frame: &Frame<'_>| frame.number < self.end;
        parse_frames(&mut self.format.clone(), self.window.unread(), &mut { self.place }, wants, visit);
    }

    /// Visits the frames at hand and fetches more. `false` once the file has ended.
    #[inline]
    pub fn read_more(&mut self, visit: impl FnMut(Frame<'_>)) -> Result<bool, CaptureError> {
        let has_more = match self.read_while(|_| true, visit) {
            Stop::Before(_) => true,
            Stop::Fault(fault) => self.fetch(fault)?,
        };
        match (self.place.frames, self.early_end) {
            (0, Some(how)) => Err(self.error(format!("it {how} before its first whole packet"))),
            (0, None) if !has_more => Err(self.error("it holds no packets".to_owned())),
            _ => Ok(has_more),
        }
    }

    #[inline(always)]
    fn read_while(&mut self, wants: impl Fn(&Frame<'_>) -> bool, visit: impl FnMut(Frame<'_>)) -> Stop {
        let (unparsed, stop) =
            parse_frames(&mut self.format, self.window.unread(), &mut self.place, wants, visit);
        self.window.consume(self.window.unread().len() - unparsed);
        stop
    }

    /// `false` at the end of the file.
    fn fetch(&mut self, fault: Fault) -> Result<bool, CaptureError> {
        let unparsed = self.window.unread().len();
        self.early_end = match fault {
            Fault::Incomplete if unparsed < MAX_RECORD_LEN => match self.window.extend() {
                Ok(true) => return Ok(true),
                Ok(false) => (unparsed > 0 || self.window.is_broken).then_some("is cut short"),
                Err(error) => return Err(self.error(error.to_string())),
            },
            _ => Some("is damaged"),
        };
        Ok(false)
    }

    /// Passes over the frames that `skips` says, and gives the time of the next, if there is one.
    fn skip_while(&mut self, skips: impl Fn(&Frame<'_>) -> bool) -> Result<Option<Timestamp>, CaptureError> {
        loop {
            match self.read_while(&skips, |_| {}) {
                Stop::Before(time) => return Ok(Some(time).filter(|_| self.place.frames + 1 < self.end)),
                Stop::Fault(fault) if self.fetch(fault)? => {}
                Stop::Fault(_) => return Ok(None),
            }
        }
    }

    pub fn next_time(&mut self) -> Result<Option<Timestamp>, CaptureError> {
        self.skip_while(|_| false)
    }

    /// From now on it has only these frames, by their numbers.
    pub fn confine_to(&mut self, frames: std::ops::Range<u64>) -> Result<(), CaptureError> {
        if frames.start > 1 {
            self.skip_while(|frame| frame.number < frames.start)?;
            (self.bytes_skipped, self.place.undated_frames) = (self.progress().0, 0);
        }
        self.end = frames.end;
        Ok(())
    }

    /// Visits the frames at hand up to the first after `until`, and gives the time of the next.
    pub fn read_until(
        &mut self,
        until: Timestamp,
        visit: impl FnMut(Frame<'_>),
    ) -> Result<Option<Timestamp>, CaptureError> {
        let end = self.end;
        self.read_while(|frame| frame.time <= until && frame.number < end, visit);
        self.next_time()
    }

    pub fn bytes_of_run(&self) -> u64 {
        self.progress().0.saturating_sub(self.bytes_skipped)
    }

    pub fn error(&self, cause: String) -> CaptureError {
        CaptureError::new(&self.path, cause)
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
        let (path, Place { frames, undated_frames, step_back, .. }) = (self.path.display(), self.place);
        let early_end = self.early_end.map(|how| {
            format!("{path} {how} after packet {frames}; the whole packets before that were read")
        });
        let undated = (undated_frames > 0).then(|| {
            format!(
                "{path} gives no time for {undated_frames} of its packets; each took that of its neighbour"
            )
        });
        let step = step_back.filter(|_| (self.bytes_skipped, self.end) == (0, u64::MAX));
        let step = step.map(|frame| {
            format!("time goes backwards at packet {frame} of {path}; it was read in the order of the file")
        });
        early_end.into_iter().chain(undated).chain(step)
    }
}

enum Stop {
    /// A frame of this time was not wanted.
    Before(Timestamp),
    Fault(Fault),
}

/// Returns how many bytes are left, and why.
#[inline(always)]
fn parse_frames(
    format: &mut Format,
    mut bytes: &[u8],
    place: &mut Place,
    wants: impl Fn(&Frame<'_>) -> bool,
    mut visit: impl FnMut(Frame<'_>),
) -> (usize, Stop) {
    loop {
        let (rest, packet) = match format.next_record(bytes) {
            Ok(record) => record,
            Err(fault) => return (bytes.len(), Stop::Fault(fault)),
        };
        // Each record says where the next begins, so the processor cannot run ahead by itself.
        (0..6).for_each(|line| prefetch(rest.as_ptr().wrapping_add(READ_AHEAD + 64 * line)));
        if let Some(packet) = packet {
            let (before, Medium { link, link_type, vantage }) = (*place, packet.medium);
            place.frames += 1;
            let cut = packet.is_cut.then_some(Cut::SnapLength(packet.bytes.len() as u32));
            let (number, time) = (place.frames, place.date(packet.time));
            let frame =
                Frame { number, time, link, link_type, bytes: packet.bytes, vantage, cut, wrapping: None };
            if !wants(&frame) {
                *place = before;
                return (bytes.len(), Stop::Before(time));
            }
            visit(frame);
        }
        bytes = rest;
    }
}
