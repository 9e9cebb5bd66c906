//! The share of keys still found in a store, against what independent hashes give.

use hopscope_bench::keys::{Filling, Pattern};

const LOADS: [f64; 4] = [0.05, 0.1, 0.5, 1.0];
/// By copies, then load: the mean over all keys of 1 - (1 - e^(-KN/M))^N.
const EXPECTED: [(u8, [f64; 4]); 3] = [
    (1, [0.975, 0.952, 0.787, 0.632]),
    (2, [0.997, 0.989, 0.832, 0.619]),
    (4, [0.9998, 0.997, 0.797, 0.503]),
];
const TOLERANCE: f64 = 0.005;

fn survival(store_mib: usize, pattern: Pattern, copies: u8, loads: &[f64]) -> Vec<f64> {
    let mut filling = Filling::new(store_mib, pattern, copies).unwrap();
    let at_load = |load: &f64| {
        filling.fill_to(*load);
        filling.survival()
    };
    loads.iter().map(at_load).collect()
}

#[test]
fn random_keys_survive_as_theory_says() {
    for (copies, expected) in EXPECTED {
        for (found, expected) in survival(32, Pattern::Random, copies, &LOADS).into_iter().zip(expected) {
            assert!((found - expected).abs() <= TOLERANCE, "N={copies}: {found}, not {expected}");
        }
    }
}

#[test]
fn sequential_addresses_and_ports_do_no_worse_up_to_load_one_tenth() {
    for (store_mib, pattern) in
        [32, 64].into_iter().flat_map(|mib| Pattern::SEQUENTIAL.map(|pattern| (mib, pattern)))
    {
        for (copies, expected) in EXPECTED {
            for (found, expected) in
                survival(store_mib, pattern, copies, &LOADS[..2]).into_iter().zip(expected)
            {
                assert!(
                    found >= expected - TOLERANCE,
                    "{pattern:?} in {store_mib} MiB, N={copies}: {found}, not {expected}"
                );
            }
        }
    }
}
