//! A moving view of a file or a pipe.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use memmap2::{Mmap, MmapOptions};

/// Copying a file out of the page cache would cost a fifth of a replay. Only this much is mapped at a
/// time, so that memory use does not grow with the file.
const MAPPED_LEN: usize = 4 << 20;
const BUFFER_LEN: usize = 128 << 10;

enum Source {
    Mapped { file: File, mapping: Mmap, file_len: u64 },
    Streamed { input: Box<dyn Read>, buffer: Vec<u8>, filled: usize, file_len: Option<u64> },
}

pub struct Window {
    source: Source,
    /// Where the window begins in the input.
    offset: u64,
    consumed: usize,
}

#[allow(unsafe_code)]
fn map(file: &File, offset: u64, len: usize) -> io::Result<Mmap> {
    // SAFETY: the bytes are only read, and as untrusted input: every access is checked against the
    // mapping's length, which does not change. The file's length is checked before each mapping; if it
    // shrinks under one, the process gets SIGBUS and no invalid data.
    unsafe { MmapOptions::new().offset(offset).len(len).populate().map(file) }
}

impl Window {
    /// `-` is standard input.
    pub fn open(path: &Path) -> io::Result<Self> {
        let streamed =
            |input, file_len| Source::Streamed { input, buffer: vec![0; BUFFER_LEN], filled: 0, file_len };
        let source = if path == Path::new("-") {
            streamed(Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let file_len =
                Some(file.metadata()?).filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            match file_len
                .filter(|len| *len > 0)
                .map(|len| (map(&file, 0, len.min(MAPPED_LEN as u64) as usize), len))
            {
                Some((Ok(mapping), file_len)) => Source::Mapped { file, mapping, file_len },
                _ => streamed(Box::new(file), file_len),
            }
        };
        Ok(Self { source, offset: 0, consumed: 0 })
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        match &self.source {
            Source::Mapped { mapping, .. } => &mapping[self.consumed..],
            Source::Streamed { buffer, filled, .. } => &buffer[self.consumed..*filled],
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
        let file_len = match self.source {
            Source::Mapped { file_len, .. } => Some(file_len),
            Source::Streamed { file_len, .. } => file_len,
        };
        (self.offset + self.consumed as u64, file_len)
    }
}
