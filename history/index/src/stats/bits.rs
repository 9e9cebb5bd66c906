//! Numbers in as few bits as they need, lowest bit first. Most counts of a histogram need less than a byte.

pub fn length(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Small for a small difference in either direction.
pub fn zigzag(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from).cast_signed();
    (difference << 1 ^ difference >> 63).cast_unsigned()
}

pub fn unzigzag(from: u64, code: u64) -> u64 {
    from.wrapping_add(code >> 1 ^ (code & 1).wrapping_neg())
}

#[derive(Default)]
pub struct BitWriter {
    bytes: Vec<u8>,
    rest: u128,
    rest_len: u32,
}

impl BitWriter {
    /// The lowest `len` bits, of at most 64.
    pub fn bits(&mut self, value: u64, len: u32) {
        self.rest |= (u128::from(value) & ((1 << len) - 1)) << self.rest_len;
        self.rest_len += len;
        if self.rest_len >= 64 {
            self.bytes.extend((self.rest as u64).to_le_bytes());
            (self.rest, self.rest_len) = (self.rest >> 64, self.rest_len - 64);
        }
    }

    /// An exponential Golomb code, for a number that is expected to have about `order` bits.
    pub fn small(&mut self, value: u64, order: u32) {
        let excess = length(value >> order);
        self.bits(0, excess);
        self.bits(1, 1);
        self.bits(value, order + excess.saturating_sub(1));
    }

    /// For a number of any size.
    pub fn wide(&mut self, value: u64) {
        self.small(length(value).into(), 2);
        self.bits(value, length(value).saturating_sub(1));
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.extend(&self.rest.to_le_bytes()[..self.rest_len.div_ceil(8) as usize]);
        self.bytes
    }
}

/// Each method gives `None` if the bytes end early or are no such number.
pub struct BitReader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// At least 121 bits, with zeros past the end.
    fn peek(&self) -> u128 {
        let rest = self.bytes.get(self.at / 8..).unwrap_or_default();
        let padded = || rest.iter().rfold(0, |word, byte| word << 8 | u128::from(*byte));
        rest.first_chunk().map_or_else(padded, |bytes| u128::from_le_bytes(*bytes)) >> (self.at % 8)
    }

    pub fn bits(&mut self, len: u32) -> Option<u64> {
        let value = self.peek() & ((1 << len) - 1);
        self.at += len as usize;
        (self.at <= 8 * self.bytes.len()).then_some(value as u64)
    }

    /// A number of `len` bits, of which the highest is left out.
    fn with_length(&mut self, len: u64) -> Option<u64> {
        let stored = len.checked_sub(1).filter(|stored| *stored < 64)? as u32;
        Some(1 << stored | self.bits(stored)?)
    }

    pub fn small(&mut self, order: u32) -> Option<u64> {
        let excess = self.peek().trailing_zeros();
        self.at += excess as usize + 1;
        if excess == 0 { self.bits(order) } else { self.with_length((order + excess).into()) }
    }

    pub fn wide(&mut self) -> Option<u64> {
        match self.small(2)? {
            0 => Some(0),
            len => self.with_length(len),
        }
    }
}
