//! Finds the slots of a key, with nothing that a switch lacks: CRCs and one addition.
//!
//! Each copy has its own polynomial. With one polynomial, keys that collide once collide in every copy.
//!
//! CRCs are linear, so alone a CRC maps some grids of sequential addresses and ports two to one, and half
//! those keys lose that copy at any load. The carries of the addition in the salt break such patterns.

use crate::memory::MAX_COPIES;

/// Most significant bit first, with the salt as initial value and no final inversion.
const POLYNOMIALS: [u32; MAX_COPIES] = [0x1edc_6f41, 0x8141_41ab, 0xf4ac_fb13, 0xa833_982b];
/// An IPv4 flow's key.
const BLOCK: usize = 16;

/// What a byte adds to the CRCs of two copies at once, by how many bytes follow it.
type PairTable = [[u64; 256]; BLOCK];

static TABLES: [PairTable; 2] = [pair_table(0), pair_table(2)];

pub(crate) const fn times_x8(mut remainder: u32, polynomial: u32) -> u32 {
    let mut bit = 0;
    while bit < 8 {
        remainder = remainder << 1 ^ (polynomial * (remainder >> 31));
        bit += 1;
    }
    remainder
}

const fn pair_table(first_copy: usize) -> PairTable {
    let (mut table, mut byte) = ([[0; 256]; BLOCK], 0);
    while byte < 256 {
        let (mut low, mut high, mut following) = ((byte as u32) << 24, (byte as u32) << 24, 0);
        while following < BLOCK {
            (low, high) =
                (times_x8(low, POLYNOMIALS[first_copy]), times_x8(high, POLYNOMIALS[first_copy + 1]));
            table[following][byte] = (high as u64) << 32 | low as u64;
            following += 1;
        }
        byte += 1;
    }
    table
}

#[inline(always)]
fn share(table: &PairTable, bytes: &[u8], following: usize) -> u64 {
    bytes.iter().rev().zip(&table[following..]).fold(0, |sum, (byte, row)| sum ^ row[usize::from(*byte)])
}

#[inline(always)]
fn crc_pair(table: &PairTable, salt: u32, key: &[u8]) -> [u32; 2] {
    let (block, rest) = match key.split_first_chunk::<BLOCK>() {
        Some((block, rest)) => (Some(block), rest),
        None => (None, key),
    };
    let mut crcs = [salt; 2];
    if let Some(block) = block {
        let first = (u32::from_be_bytes(block.as_chunks().0[0]) ^ salt).to_be_bytes();
        let both = share(table, &first, BLOCK - 4) ^ share(table, &block[4..], 0);
        crcs = [both as u32, (both >> 32) as u32];
    }
    for word in rest.as_chunks().0 {
        let [low, high] = crcs.map(|crc| share(table, &(crc ^ u32::from_be_bytes(*word)).to_be_bytes(), 0));
        crcs = [low as u32, (high >> 32) as u32];
    }
    crcs
}

/// The slot of each copy, of which only the first `copies` mean anything. The key is whole words, and
/// `slots` is a power of two.
#[inline(always)]
pub fn slots_of(key: &[u8], copies: usize, slots: usize) -> [usize; MAX_COPIES] {
    let digest = crc32fast::hash(key);
    let salt = digest.wrapping_add(digest << 7);
    let [first, second] = crc_pair(&TABLES[0], salt, key);
    let [third, fourth] = if copies > 2 { crc_pair(&TABLES[1], salt, key) } else { [0; 2] };
    [first, second, third, fourth].map(|crc| crc as usize & (slots - 1))
}

#[cfg(test)]
mod tests {
    use crc::{Algorithm, Crc};

    use super::*;

    #[test]
    fn each_copy_is_a_plain_crc_by_the_published_recipe() {
        const fn plain(poly: u32) -> Algorithm<u32> {
            Algorithm {
                width: 32,
                poly,
                init: 0,
                refin: false,
                refout: false,
                xorout: 0,
                check: 0,
                residue: 0,
            }
        }
        static RECIPES: [Algorithm<u32>; 4] =
            [plain(0x1edc_6f41), plain(0x8141_41ab), plain(0xf4ac_fb13), plain(0xa833_982b)];
        let mut random = fastrand::Rng::with_seed(7);
        for len in (4..=44).step_by(4) {
            let key: Vec<u8> = (0..len).map(|_| random.u8(..)).collect();
            let salt = Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&key).wrapping_mul(129);
            let expected = RECIPES.each_ref().map(|recipe| {
                let crc = Crc::<u32>::new(recipe);
                let mut digest = crc.digest_with_initial(salt);
                digest.update(&key);
                digest.finalize() as usize % (1 << 30)
            });
            assert_eq!(slots_of(&key, 4, 1 << 30), expected);
        }
    }
}
