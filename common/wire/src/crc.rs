//! CRC-32 as zlib computes it, for the short packets and cells of the hot path.
//!
//! Libraries fold a buffer block after block, which suits long ones. Here every block is multiplied by
//! its own constant, all at once and 32 or 64 bytes to an instruction. That halves the cost at these lengths.

#[inline]
pub fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = [0];
    crc32_each(bytes, 0, bytes.len(), &mut crc);
    crc[0]
}

/// Fills `crcs` from runs of `len` bytes that begin `stride` apart. In one loop, their latencies overlap.
#[inline(always)]
#[allow(unsafe_code)]
pub fn crc32_each(bytes: &[u8], stride: usize, len: usize, crcs: &mut [u32]) {
    #[cfg(target_arch = "x86_64")]
    if wide::LENGTHS.contains(&len)
        && len.is_multiple_of(4)
        && is_x86_feature_detected!("vpclmulqdq")
        && is_x86_feature_detected!("avx2")
    {
        if len >= wide::LONG_BLOCK && is_x86_feature_detected!("avx512f") {
            // SAFETY: the function is safe code that needs only the features just detected.
            return unsafe { wide::crc32_each_512(bytes, stride, len, crcs) };
        }
        // SAFETY: likewise.
        return unsafe { wide::crc32_each(bytes, stride, len, crcs) };
    }
    crcs.iter_mut().enumerate().for_each(|(run, crc)| *crc = crc32fast::hash(&bytes[run * stride..][..len]));
}

#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;
    use std::ops::Range;

    const BLOCK: usize = 32;
    pub const LONG_BLOCK: usize = 64;
    const WORDS: usize = 80;
    pub const LENGTHS: Range<usize> = BLOCK..4 * WORDS;

    /// Polynomials are bit-reversed throughout, as this CRC has them.
    const POLYNOMIAL: u32 = 0xedb8_8320;
    /// x^95 divided by the polynomial, for Barrett's reduction.
    const RECIPROCAL: u64 = 0xb4e5_b025_f701_1641;

    const fn times_x_to(mut remainder: u32, mut power: usize) -> u32 {
        while power > 0 {
            remainder = remainder >> 1 ^ (POLYNOMIAL * (remainder & 1));
            power -= 1;
        }
        remainder
    }

    /// By the number of words after a block: what moves each eighth of a long one to the end.
    static SHIFTS: [[u64; 8]; WORDS] = {
        let (mut table, mut last_eighth, mut words) = ([[0; 8]; WORDS], 1, 0);
        while words < WORDS {
            let mut eighth = 0;
            while eighth < 8 {
                table[words][eighth] = times_x_to(last_eighth, 64 * (7 - eighth)) as u64;
                eighth += 1;
            }
            last_eighth = times_x_to(last_eighth, 32);
            words += 1;
        }
        table
    };

    /// By length in words: the CRC of that many zeros, which is all that the initial and final values add.
    static OF_ZEROS: [u32; WORDS] = {
        let (mut table, mut words) = ([0; WORDS], 1);
        while words < WORDS {
            table[words] = !times_x_to(!table[words - 1], 32);
            words += 1;
        }
        table
    };

    #[inline]
    #[target_feature(enable = "avx2")]
    fn vector([a, b, c, d]: [u64; 4]) -> __m256i {
        _mm256_set_epi64x(d as i64, c as i64, b as i64, a as i64)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load(block: &[u8; BLOCK]) -> __m256i {
        vector(std::array::from_fn(|quarter| u64::from_le_bytes(block.as_chunks().0[quarter])))
    }

    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn shifted(block: __m256i, words_after: usize) -> __m256i {
        let shifts = vector(SHIFTS[words_after].as_chunks().0[1]);
        _mm256_xor_si256(
            _mm256_clmulepi64_epi128::<0x00>(block, shifts),
            _mm256_clmulepi64_epi128::<0x11>(block, shifts),
        )
    }

    #[target_feature(enable = "avx2,vpclmulqdq")]
    pub fn crc32_each(bytes: &[u8], stride: usize, len: usize, crcs: &mut [u32]) {
        assert!(LENGTHS.contains(&len));
        for (run, crc) in crcs.iter_mut().enumerate() {
            *crc = crc32(&bytes[run * stride..][..len]);
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn crc32(bytes: &[u8]) -> u32 {
        let (head, blocks) = bytes.as_rchunks::<BLOCK>();
        let mut sum = _mm256_setzero_si256();
        if let Some(first) = bytes.first_chunk() {
            // The words before the first whole block, with those that belong to that block blanked.
            let is_head = _mm256_cmpgt_epi32(
                _mm256_set1_epi32(head.len() as i32 / 4),
                _mm256_set_epi32(7, 6, 5, 4, 3, 2, 1, 0),
            );
            sum = shifted(_mm256_and_si256(load(first), is_head), (bytes.len() - BLOCK) / 4);
        }
        for (blocks_after, block) in blocks.iter().rev().enumerate() {
            sum = _mm256_xor_si256(sum, shifted(load(block), blocks_after * BLOCK / 4));
        }
        reduce(sum, bytes.len())
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn long_vector([a, b, c, d, e, f, g, h]: [u64; 8]) -> __m512i {
        _mm512_set_epi64(h as i64, g as i64, f as i64, e as i64, d as i64, c as i64, b as i64, a as i64)
    }

    #[target_feature(enable = "avx2,avx512f,vpclmulqdq")]
    pub fn crc32_each_512(bytes: &[u8], stride: usize, len: usize, crcs: &mut [u32]) {
        assert!((LONG_BLOCK..LENGTHS.end).contains(&len));
        let load = |block: &[u8; LONG_BLOCK]| {
            long_vector(std::array::from_fn(|eighth| u64::from_le_bytes(block.as_chunks().0[eighth])))
        };
        let shifted = |block, words_after: usize| {
            let shifts = long_vector(SHIFTS[words_after]);
            _mm512_xor_si512(
                _mm512_clmulepi64_epi128::<0x00>(block, shifts),
                _mm512_clmulepi64_epi128::<0x11>(block, shifts),
            )
        };
        let is_head = (1 << (len % LONG_BLOCK / 4)) - 1;
        for (run, crc) in crcs.iter_mut().enumerate() {
            let bytes = &bytes[run * stride..][..len];
            let head = _mm512_maskz_mov_epi32(is_head, load(&bytes.as_chunks().0[0]));
            let mut sum = shifted(head, (len - LONG_BLOCK) / 4);
            for (blocks_after, block) in bytes.as_rchunks().1.iter().rev().enumerate() {
                sum = _mm512_xor_si512(sum, shifted(load(block), blocks_after * LONG_BLOCK / 4));
            }
            *crc = reduce(
                _mm256_xor_si256(_mm512_castsi512_si256(sum), _mm512_extracti64x4_epi64::<1>(sum)),
                len,
            );
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn reduce(sum: __m256i, len: usize) -> u32 {
        let sum = _mm_xor_si128(_mm256_castsi256_si128(sum), _mm256_extracti128_si256::<1>(sum));
        let quotient = _mm_clmulepi64_si128::<0x00>(sum, _mm_cvtsi64_si128(RECIPROCAL as i64));
        let multiple =
            _mm_clmulepi64_si128::<0x00>(quotient, _mm_cvtsi64_si128(i64::from(POLYNOMIAL) << 1 | 1));
        _mm_extract_epi32::<2>(_mm_xor_si128(sum, multiple)) as u32 ^ OF_ZEROS[len / 4]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn equals_the_library_at_every_length() {
        let mut random = fastrand::Rng::with_seed(6);
        for len in (0..400).flat_map(|len| [len; 20]) {
            let bytes: Vec<u8> = (0..len).map(|_| random.u8(..)).collect();
            assert_eq!(super::crc32(&bytes), crc32fast::hash(&bytes), "{len} bytes");
        }
    }

    /// A processor with AVX-512 would otherwise never run it on long inputs.
    #[cfg(target_arch = "x86_64")]
    #[test]
    #[allow(unsafe_code)]
    fn so_does_the_version_for_avx2() {
        let bytes: Vec<u8> = (0..=u8::MAX).cycle().step_by(7).take(320).collect();
        let is_possible = is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx2");
        for len in super::wide::LENGTHS.step_by(4).filter(|_| is_possible) {
            let mut crc = [0];
            // SAFETY: the features were just detected.
            unsafe { super::wide::crc32_each(&bytes, 0, len, &mut crc) };
            assert_eq!(crc, [crc32fast::hash(&bytes[..len])], "{len} bytes");
        }
    }
}
