//! Memory that is written while it is read.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hopscope_model::prefetch;
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};

const HUGE_PAGE: usize = 2 << 20;
const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    /// Taken as they are first written, and huge where the kernel makes them so.
    Ordinary,
    /// From the pool that `vm.nr_hugepages` sets aside, if it has enough. They spare a NIC address translations.
    ReservedHuge,
}

/// Zeroed pages, accessed as atomic words. A copy can mix two writes, which a cell's check finds.
pub struct Region {
    mapping: MmapRaw,
    /// From the mapping's start to the first huge-page boundary.
    offset: usize,
    len: usize,
}

impl Region {
    /// `len` is a multiple of eight.
    pub fn new(len: usize) -> io::Result<Self> {
        Self::with_pages(len, Pages::Ordinary)
    }

    pub(crate) fn with_pages(len: usize, pages: Pages) -> io::Result<Self> {
        if pages == Pages::ReservedHuge
            && len.is_multiple_of(HUGE_PAGE)
            && let Ok(mapping) =
                MmapOptions::new().len(len).huge(Some(HUGE_PAGE.trailing_zeros() as u8)).map_anon()
        {
            return Ok(Self { mapping: mapping.into(), offset: 0, len });
        }
        let mapping = MmapRaw::from(MmapMut::map_anon(len + HUGE_PAGE)?);
        // Slots are hit at random, so small pages would cost a TLB miss each. It works without them too.
        let _ = mapping.advise(Advice::HugePage);
        Ok(Self { offset: mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE, mapping, len })
    }

    #[inline]
    #[allow(unsafe_code)]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the range is aligned and lies within the mapping, which lives as long as `self`, starts
        // out zeroed, and is reached only through these atomics.
        unsafe {
            std::slice::from_raw_parts(self.mapping.as_mut_ptr().add(self.offset).cast(), self.len / WORD)
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    pub(crate) fn address(&self) -> usize {
        self.mapping.as_ptr().expose_provenance() + self.offset
    }

    /// The range must lie within the region.
    #[inline]
    pub fn write(&self, at: usize, data: &[u8]) {
        let (chunks, rest) = data.as_chunks::<WORD>();
        if at.is_multiple_of(WORD) && rest.is_empty() {
            let words = &self.words()[at / WORD..][..chunks.len()];
            let store =
                |(word, chunk): (&AtomicU64, &[u8; WORD])| word.store(u64::from_ne_bytes(*chunk), Relaxed);
            // A cache line at a time, which the compiler unrolls.
            let ((word_lines, last_words), (lines, last_chunks)) =
                (words.as_chunks::<8>(), chunks.as_chunks::<8>());
            word_lines.iter().zip(lines).for_each(|(words, chunks)| words.iter().zip(chunks).for_each(store));
            last_words.iter().zip(last_chunks).for_each(store);
        } else {
            self.write_unaligned(at, data);
        }
    }

    #[cold]
    fn write_unaligned(&self, start: usize, data: &[u8]) {
        for (at, byte) in (start..).zip(data) {
            let word = &self.words()[at / WORD];
            let mut bytes = word.load(Relaxed).to_ne_bytes();
            bytes[at % WORD] = *byte;
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
    }

    /// Copies whole words from a word boundary.
    #[inline]
    pub fn read(&self, at: usize, copy: &mut [u8]) {
        let chunks = copy.as_chunks_mut::<WORD>().0;
        let words = &self.words()[at / WORD..][..chunks.len()];
        chunks.iter_mut().zip(words).for_each(|(chunk, word)| *chunk = word.load(Relaxed).to_ne_bytes());
    }

    /// Adds in this machine's byte order, at a word boundary.
    pub fn fetch_add(&self, at: usize, amount: u64) -> u64 {
        self.words()[at / WORD].fetch_add(amount, Relaxed)
    }

    #[inline]
    pub fn prefetch(&self, at: usize, len: usize) {
        let start = self.mapping.as_ptr().wrapping_add(self.offset.wrapping_add(at));
        (0..len).step_by(64).for_each(|line| prefetch(start.wrapping_add(line)));
    }
}
