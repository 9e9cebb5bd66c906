//! A queue's or a pair's series, as the store of statistics keeps it.

use hopscope_index::stats::{Series, simulated};
use hopscope_model::Timestamp;

pub fn run(input: &[u8]) {
    if let Some([first, second]) = Series::round_trip(input) {
        assert_eq!(first.stats, second.stats);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let queues = simulated::fat_tree(Timestamp(0), &mut fastrand::Rng::with_seed(1)).queues.into_values();
    queues.take(4).map(|stats| Series { stats, minutes: vec![(1, 2000), (4, 900)] }.encode(0..5)).collect()
}
