//! The frames of a capture, in the order of the file.

use std::path::{Path, PathBuf};

use hopscope_events::{Timestamp, prefetch};
use hopscope_wire::frame::{Link, UdpDatagram};

use super::format::{Fault, Format};
use super::window::Window;

/// A record that claims to be longer than this is taken for damage.
const MAX_RECORD_LEN: usize = 16 << 20;
const FILE_HEADER_LEN: usize = 24;
const READ_AHEAD: usize = 2048;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct CaptureError {
    path: PathBuf,
    cause: String,
}

pub struct Frame<'a> {
    pub number: u64,
    pub time: Timestamp,
    link: Option<Link>,
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn udp(&self) -> Option<UdpDatagram<'a>> {
        UdpDatagram::parse(self.link?, self.bytes)
    }
}

pub struct FrameReader {
    path: PathBuf,
    window: Window,
    format: Format,
    frames_read: u64,
    early_end: Option<&'static str>,
}

impl FrameReader {
    pub fn open(path: &Path) -> Result<Self, CaptureError> {
        let fail = |cause: String| CaptureError { path: path.to_owned(), cause };
        let mut window = Window::open(path).map_err(|error| fail(error.to_string()))?;
        while window.unread().len() < FILE_HEADER_LEN
            && window.extend().map_err(|error| fail(error.to_string()))?
        {}
        let (format, header_len) = Format::detect(window.unread()).map_err(fail)?;
        window.consume(header_len);
        Ok(Self { path: path.to_owned(), window, format, frames_read: 0, early_end: None })
    }

    /// Visits the frames that are at hand, without consuming them.
    pub fn peek(&self, visit: impl FnMut(Frame<'_>)) {
        parse_frames(&mut self.format.clone(), self.window.unread(), &mut { self.frames_read }, visit);
    }

    /// Visits the frames at hand and fetches more. `false` once the file has ended.
    #[inline]
    pub fn read_more(&mut self, visit: impl FnMut(Frame<'_>)) -> Result<bool, CaptureError> {
        let (unparsed, fault) =
            parse_frames(&mut self.format, self.window.unread(), &mut self.frames_read, visit);
        self.window.consume(self.window.unread().len() - unparsed);
        self.early_end = match fault {
            Fault::Incomplete if unparsed < MAX_RECORD_LEN => match self.window.extend() {
                Ok(true) => return Ok(true),
                Ok(false) => (unparsed > 0).then_some("is cut short"),
                Err(error) => return Err(self.error(error.to_string())),
            },
            _ => Some("is damaged"),
        };
        match (self.frames_read, self.early_end) {
            (0, Some(how)) => Err(self.error(format!("it {how} before its first whole packet"))),
            (0, None) => Err(self.error("it holds no packets".to_owned())),
            _ => Ok(false),
        }
    }

    fn error(&self, cause: String) -> CaptureError {
        CaptureError { path: self.path.clone(), cause }
    }

    /// Bytes read, and the file's length unless it is a pipe.
    pub fn progress(&self) -> (u64, Option<u64>) {
        self.window.progress()
    }

    /// What to tell the user if the file did not end where a record does.
    pub fn warning(&self) -> Option<String> {
        let (path, frames) = (self.path.display(), self.frames_read);
        self.early_end
            .map(|how| format!("{path} {how} after packet {frames}; the whole packets before that were read"))
    }
}

/// Returns how many bytes are left, and why.
#[inline(always)]
fn parse_frames(
    format: &mut Format,
    mut bytes: &[u8],
    count: &mut u64,
    mut visit: impl FnMut(Frame<'_>),
) -> (usize, Fault) {
    loop {
        match format.next_record(bytes) {
            Ok((rest, packet)) => {
                bytes = rest;
                // Each record says where the next begins, so the processor cannot run ahead by itself.
                (0..6).for_each(|line| prefetch(rest.as_ptr().wrapping_add(READ_AHEAD + 64 * line)));
                if let Some(packet) = packet {
                    *count += 1;
                    visit(Frame {
                        number: *count,
                        time: packet.time,
                        link: packet.link,
                        bytes: packet.bytes,
                    });
                }
            }
            Err(fault) => return (bytes.len(), fault),
        }
    }
}
