//! Streams the frames of a capture through one buffer.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use hopscope_events::Timestamp;
use hopscope_wire::frame::{Link, UdpDatagram};

use super::format::{Fault, Format};

/// Small enough that what the kernel copies in is still in the L2 cache when it is parsed.
const BUFFER_LEN: usize = 128 << 10;
/// A record that claims to be longer than this is taken for damage.
const MAX_RECORD_LEN: usize = 16 << 20;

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
    input: Box<dyn Read>,
    file_len: Option<u64>,
    format: Format,
    buffer: Vec<u8>,
    /// The unparsed part of the buffer.
    start: usize,
    end: usize,
    bytes_read: u64,
    frames_read: u64,
    early_end: Option<&'static str>,
}

impl FrameReader {
    pub fn open(path: &Path) -> Result<Self, CaptureError> {
        let fail = |cause: String| CaptureError { path: path.to_owned(), cause };
        let (mut input, file_len): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path).map_err(|error| fail(error.to_string()))?;
            let file_len =
                file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            (Box::new(file), file_len)
        };
        let mut buffer = Vec::with_capacity(BUFFER_LEN);
        let end = input
            .by_ref()
            .take(BUFFER_LEN as u64)
            .read_to_end(&mut buffer)
            .map_err(|error| fail(error.to_string()))?;
        let (format, start) = Format::detect(&buffer).map_err(fail)?;
        buffer.resize(BUFFER_LEN, 0);
        let (path, bytes_read) = (path.to_owned(), end as u64);
        Ok(Self {
            path,
            input,
            file_len,
            format,
            buffer,
            start,
            end,
            bytes_read,
            frames_read: 0,
            early_end: None,
        })
    }

    /// Visits the frames that are in the buffer, without consuming them.
    pub fn peek(&self, visit: impl FnMut(Frame<'_>)) {
        parse_frames(
            &mut self.format.clone(),
            &self.buffer[self.start..self.end],
            &mut { self.frames_read },
            visit,
        );
    }

    /// Visits the frames in the buffer and refills it. `false` once the file has ended.
    #[inline]
    pub fn read_more(&mut self, visit: impl FnMut(Frame<'_>)) -> Result<bool, CaptureError> {
        let (unparsed, fault) =
            parse_frames(&mut self.format, &self.buffer[self.start..self.end], &mut self.frames_read, visit);
        self.start = self.end - unparsed;
        self.early_end = match fault {
            Fault::Incomplete if unparsed < MAX_RECORD_LEN => match self.refill() {
                Ok(1..) => return Ok(true),
                Ok(0) => (unparsed > 0).then_some("is cut short"),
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

    fn refill(&mut self) -> io::Result<usize> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
        let count = loop {
            match self.input.read(&mut self.buffer[self.end..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.end += count;
        self.bytes_read += count as u64;
        Ok(count)
    }

    fn error(&self, cause: String) -> CaptureError {
        CaptureError { path: self.path.clone(), cause }
    }

    /// Bytes read, and the file's length unless it is a pipe.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.bytes_read, self.file_len)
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
