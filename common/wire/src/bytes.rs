//! Big-endian reads that answer `None` past the end.

#[inline(always)]
pub fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..at + N)?.try_into().ok()
}

#[inline(always)]
pub fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    array(bytes, at).map(u16::from_be_bytes)
}

#[inline(always)]
pub fn be32(bytes: &[u8], at: usize) -> Option<u32> {
    array(bytes, at).map(u32::from_be_bytes)
}

#[inline(always)]
pub fn be64(bytes: &[u8], at: usize) -> Option<u64> {
    array(bytes, at).map(u64::from_be_bytes)
}

/// Fills a buffer front to back. The caller has sized the buffer for what it writes.
pub struct Writer<'a>(pub &'a mut [u8]);

impl<'a> Writer<'a> {
    #[inline(always)]
    pub fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.column(1)[0] = bytes;
    }

    /// Room for `count` fields of one width.
    #[inline(always)]
    pub fn column<const N: usize>(&mut self, count: usize) -> &'a mut [[u8; N]] {
        let (column, rest) = std::mem::take(&mut self.0).split_at_mut(N * count);
        self.0 = rest;
        column.as_chunks_mut().0
    }
}
