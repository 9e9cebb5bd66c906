//! Which of several collectors a key belongs to.
//!
//! A CRC puts the key in a bucket, as a switch can. Each bucket goes to the collector whose name scores
//! highest for it, so a new collector takes buckets from all the others and moves none between them.

const BUCKETS: usize = 4096;
/// Most significant bit first, starting from zero. It is none of the slots' polynomials.
const POLYNOMIAL: u32 = 0x741b_8cd7;

static CRC_TABLE: [u32; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 256 {
        table[byte] = crate::slot_hash::times_x8((byte as u32) << 24, POLYNOMIAL);
        byte += 1;
    }
    table
};

#[derive(Clone, Debug)]
pub struct Spread {
    collectors: usize,
    /// By bucket. Empty for one collector.
    owners: Vec<u8>,
}

impl Default for Spread {
    /// One collector.
    fn default() -> Self {
        Self { collectors: 1, owners: Vec::new() }
    }
}

/// The finaliser of SplitMix64.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

impl Spread {
    pub const MAX_COLLECTORS: usize = 64;

    /// Collectors are numbered in the order of `names`, which does not affect who owns what.
    pub fn new(names: &[&str]) -> Self {
        if names.len() < 2 {
            return Self::default();
        }
        let seeds: Vec<_> =
            names.iter().map(|name| u64::from(crc32fast::hash(name.as_bytes())) << 32).collect();
        let owner = |bucket| (0..names.len()).max_by_key(|at| (mix(seeds[*at] | bucket), names[*at]));
        let owners = (0..BUCKETS as u64).map(|bucket| owner(bucket).unwrap_or(0) as u8).collect();
        Self { collectors: names.len(), owners }
    }

    #[inline]
    pub fn collectors(&self) -> usize {
        self.collectors
    }

    pub fn owner(&self, key: &[u8]) -> usize {
        let crc =
            key.iter().fold(0, |crc: u32, byte| crc << 8 ^ CRC_TABLE[usize::from((crc >> 24) as u8 ^ byte)]);
        self.owners.get(crc as usize % BUCKETS).map_or(0, |owner| usize::from(*owner))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_shared_evenly_and_a_new_collector_takes_only_its_share() {
        let (three, four) = (Spread::new(&["a", "b", "c"]), Spread::new(&["d", "a", "b", "c"]));
        let mut shares = [0; 4];
        for key in (0..100_000_u128).map(u128::to_be_bytes) {
            let owner = four.owner(&key);
            assert!(owner == 0 || owner - 1 == three.owner(&key));
            shares[owner] += 1;
        }
        assert!(shares.iter().all(|share| (23_000..27_000).contains(share)), "{shares:?}");
    }
}
