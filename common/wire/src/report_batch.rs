//! Reports as they pass from the thread that receives or reads them to the reporter, and on to the recorder.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use hopscope_model::{Timestamp, prefetch};

use crate::frame::Link;
use crate::orders::RecordedReport;

/// The longest datagram fits.
const BUFFER_LEN: usize = 64 << 10;
const MOST_COPIED_REPORTS: usize = 1024;
const MOST_SPARE: usize = 64;
const READ_AHEAD: usize = 2048;

/// Those of dropped batches. The allocator would give them back to the kernel, which zeroes them again.
static SPARE: Mutex<Vec<(Vec<Entry>, Vec<u8>)>> = Mutex::new(Vec::new());

/// Bytes that a batch may refer to without a copy, such as a mapped part of a file.
pub type Lender = Arc<dyn AsRef<[u8]> + Send + Sync>;

#[derive(Clone, Copy)]
struct Entry {
    time: Timestamp,
    sender: IpAddr,
    link: Option<Link>,
    is_lent: bool,
    start: u32,
    len: u32,
}

/// A clone takes no more memory than it needs.
#[derive(Clone, Default)]
pub struct ReportBatch {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    pub lender: Option<Lender>,
}

impl ReportBatch {
    #[cold]
    fn new(lender: Option<Lender>) -> Self {
        let spare = SPARE.lock().ok().and_then(|mut spare| spare.pop());
        let (entries, bytes) = spare.unwrap_or_else(|| (Vec::new(), Vec::with_capacity(BUFFER_LEN)));
        Self { entries, bytes, lender }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes that it uses, and those that it holds. Neither counts the lender's.
    pub fn memory(&self) -> (usize, usize) {
        let total = |entries, bytes| 2 * size_of::<Self>() + entries * size_of::<Entry>() + bytes;
        (total(self.entries.len(), self.bytes.len()), total(self.entries.capacity(), self.bytes.capacity()))
    }

    /// Keeps the reports for which `admit` is true. It may correct their times.
    #[inline]
    pub fn retain(&mut self, mut admit: impl FnMut(&mut Timestamp, IpAddr) -> bool) {
        self.entries.retain_mut(|entry| admit(&mut entry.time, entry.sender));
    }

    #[inline(always)]
    pub fn reports(&self) -> impl Iterator<Item = RecordedReport<'_>> {
        let lent = self.lender.as_deref().map_or(&[][..], AsRef::as_ref);
        self.entries.iter().map(
            #[inline(always)]
            move |entry| {
                let &Entry { time, sender, link, is_lent, start, len } = entry;
                let payload = &(if is_lent { lent } else { &self.bytes })[start as usize..][..len as usize];
                // Another core may have written both.
                prefetch(std::ptr::from_ref(entry).wrapping_add(16));
                (0..5).for_each(|line| prefetch(payload.as_ptr().wrapping_add(READ_AHEAD + 64 * line)));
                RecordedReport { time, sender, link, payload }
            },
        )
    }
}

impl Drop for ReportBatch {
    fn drop(&mut self) {
        if self.bytes.capacity() == BUFFER_LEN
            && let Some(mut spare) = SPARE.lock().ok().filter(|spare| spare.len() < MOST_SPARE)
        {
            self.entries.clear();
            self.bytes.clear();
            spare.push((std::mem::take(&mut self.entries), std::mem::take(&mut self.bytes)));
        }
    }
}

/// Fills one batch after another.
#[derive(Default)]
pub struct Batcher {
    pub full: Vec<ReportBatch>,
    open: ReportBatch,
    /// The address and the length of the lender's bytes.
    lent: (usize, usize),
}

impl Batcher {
    /// From now on, reports that lie within `lender` are not copied.
    pub fn borrow_from(&mut self, lender: Option<Lender>) {
        if lender.is_some() || self.open.lender.is_some() {
            self.close();
        }
        let bytes = lender.as_deref().map_or(&[][..], AsRef::as_ref);
        self.lent = (bytes.as_ptr().addr(), bytes.len().min(u32::MAX as usize));
        self.open.lender = lender;
    }

    #[inline(always)]
    pub fn push(&mut self, RecordedReport { time, sender, link, payload }: RecordedReport<'_>) {
        let mut start = payload.as_ptr().addr().wrapping_sub(self.lent.0);
        let is_lent = start < self.lent.1 && payload.len() <= self.lent.1 - start;
        let ReportBatch { entries, bytes, .. } = &self.open;
        if bytes.capacity() == 0
            || !is_lent && (bytes.len() + payload.len() > BUFFER_LEN || entries.len() >= MOST_COPIED_REPORTS)
        {
            self.begin_next();
        }
        let ReportBatch { entries, bytes, .. } = &mut self.open;
        if !is_lent {
            start = bytes.len();
            // A buffer that comes back from the recorder is in no cache.
            (0..5).for_each(|line| prefetch(bytes.as_ptr().wrapping_add(start + READ_AHEAD + 64 * line)));
            bytes.extend_from_slice(payload);
        }
        entries.push(Entry { time, sender, link, is_lent, start: start as u32, len: payload.len() as u32 });
    }

    #[cold]
    fn begin_next(&mut self) {
        self.close();
        self.open = ReportBatch::new(self.open.lender.take());
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            let mut next = ReportBatch::default();
            next.lender = self.open.lender.clone();
            self.full.push(std::mem::replace(&mut self.open, next));
        }
    }

    /// All that was pushed since the last call.
    pub fn take(&mut self) -> Vec<ReportBatch> {
        self.close();
        std::mem::take(&mut self.full)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_come_back_as_they_were_and_only_those_outside_the_lender_are_copied() {
        let (mut random, mut batcher) = (fastrand::Rng::with_seed(1), Batcher::default());
        let files = [(); 2].map(|()| Arc::new(Vec::from_iter((0..100_000).map(|_| random.u8(..)))));
        let (mut pushed, mut copied, mut lender) = (Vec::new(), 0, None);
        for time in (0..20_000).map(Timestamp) {
            if time.0 % 3000 == 0 {
                lender = [Some(0), None, Some(1)][time.0 as usize / 3000 % 3];
                batcher.borrow_from(lender.map(|at: usize| files[at].clone() as _));
            }
            let (file, len) =
                (random.usize(..2), if time.0 % 1999 == 0 { 70_000 } else { random.usize(..300) });
            let payload = &files[file][random.usize(..=100_000 - len)..][..len];
            let link = random.bool().then_some(Link::Ip);
            pushed.push(RecordedReport { time, sender: [192, 0, 2, random.u8(..)].into(), link, payload });
            batcher.push(pushed[pushed.len() - 1]);
            copied += if lender == Some(file) { 0 } else { len };
        }
        let batches = batcher.take();
        assert!(batches.iter().flat_map(ReportBatch::reports).eq(pushed));
        assert_eq!(batches.iter().map(|batch| batch.bytes.len()).sum::<usize>(), copied);
        assert!(batcher.take().is_empty());
    }
}
