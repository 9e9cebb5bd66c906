//! A moving view of a file or a pipe, which may be compressed with gzip.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use hopscope_wire::Lender;
use memmap2::{Mmap, MmapOptions};

/// Copying a file out of the page cache would cost a fifth of a replay. Only this much is mapped at a
/// time, so that memory use does not grow with the file.
const MAPPED_LEN: usize = 4 << 20;
/// What Linux maps at one page fault.
const FAULT_AROUND: usize = 64 << 10;
const BUFFER_LEN: usize = 128 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

enum Source {
    Mapped { file: File, mapping: Arc<Mmap>, file_len: u64 },
    Streamed { input: Box<dyn Read>, buffer: Vec<u8>, filled: usize },
}

pub struct Window {
    source: Source,
    /// Where the window begins in the input.
    offset: u64,
    consumed: usize,
    /// A second handle of a file that is streamed, which shares its position.
    streamed_file: Option<File>,
    pub is_compressed: bool,
    /// The compressed stream ended before its time, or was damaged.
    pub is_broken: bool,
}

#[allow(unsafe_code)]
fn map(file: &File, offset: u64, len: usize) -> io::Result<Arc<Mmap>> {
    // SAFETY: the bytes are only read, and as untrusted input: every access is checked against the
    // mapping's length, which does not change. The file's length is checked before each mapping; if it
    // shrinks under one, the process gets SIGBUS and no invalid data.
    let mapping = unsafe { MmapOptions::new().offset(offset).len(len).map(file) }?;
    // A prefetch maps nothing. MAP_POPULATE would, at three times this cost, since it also looks up every page.
    mapping.iter().step_by(FAULT_AROUND).for_each(|byte| _ = std::hint::black_box(*byte));
    Ok(Arc::new(mapping))
}

impl Window {
    /// `-` is standard input.
    pub fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Self::streamed(io::stdin(), None);
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Self::streamed(file, None);
        }
        let file_len = metadata.len();
        match map(&file, 0, file_len.min(MAPPED_LEN as u64) as usize) {
            Ok(mapping) if file_len > 0 && !mapping.starts_with(&GZIP_MAGIC) => {
                Ok(Self::new(Source::Mapped { file, mapping, file_len }))
            }
            _ => Self::streamed(file.try_clone()?, Some(file)),
        }
    }

    fn new(source: Source) -> Self {
        Self { source, offset: 0, consumed: 0, streamed_file: None, is_compressed: false, is_broken: false }
    }

    fn streamed(mut input: impl Read + 'static, streamed_file: Option<File>) -> io::Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        let is_compressed = magic == GZIP_MAGIC;
        let whole = io::Cursor::new(magic).chain(input);
        let input: Box<dyn Read> =
            if is_compressed { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        let source = Source::Streamed { input, buffer: vec![0; BUFFER_LEN], filled: 0 };
        Ok(Self { streamed_file, is_compressed, ..Self::new(source) })
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        match &self.source {
            Source::Mapped { mapping, .. } => &mapping[self.consumed..],
            Source::Streamed { buffer, filled, .. } => &buffer[self.consumed..*filled],
        }
    }

    /// What keeps the unread bytes where they are, if they are mapped.
    pub fn lender(&self) -> Option<Lender> {
        match &self.source {
            Source::Mapped { mapping, .. } => Some(mapping.clone()),
            Source::Streamed { .. } => None,
        }
    }

    pub fn consume(&mut self, len: usize) {
        self.consumed += len;
    }

    /// Adds to what is unread. `false` at the end of the input.
    pub fn extend(&mut self) -> io::Result<bool> {
        let (kept, start) = (self.unread().len(), self.offset + self.consumed as u64);
        let has_more = match &mut self.source {
            Source::Mapped { file, mapping, file_len } => {
                *file_len = file.metadata()?.len();
                let Some(available) = file_len.checked_sub(start + kept as u64) else {
                    return Err(io::Error::other("it shrank while it was being read"));
                };
                if available == 0 {
                    return Ok(false);
                }
                *mapping = map(file, start, kept + available.min(MAPPED_LEN as u64) as usize)?;
                true
            }
            Source::Streamed { input, buffer, filled, .. } => {
                buffer.copy_within(self.consumed..*filled, 0);
                if kept == buffer.len() {
                    buffer.resize(2 * kept, 0);
                }
                *filled = loop {
                    match input.read(&mut buffer[kept..]) {
                        Err(error) if error.kind() == ErrorKind::Interrupted => {}
                        // The packets before the damage are still worth having.
                        Err(error) if self.is_compressed && error.raw_os_error().is_none() => {
                            self.is_broken = true;
                            break kept;
                        }
                        count => break kept + count?,
                    }
                };
                *filled > kept
            }
        };
        (self.offset, self.consumed) = (start, 0);
        Ok(has_more)
    }

    /// Bytes consumed, and the file's length unless it is a pipe.
    pub fn progress(&self) -> (u64, Option<u64>) {
        let consumed = self.offset + self.consumed as u64;
        match (&self.source, self.streamed_file.as_ref()) {
            (Source::Mapped { file_len, .. }, _) => (consumed, Some(*file_len)),
            (_, Some(mut file)) => {
                (file.stream_position().unwrap_or(0), file.metadata().ok().map(|metadata| metadata.len()))
            }
            _ => (consumed, None),
        }
    }
}
