//! Every target on its seeds, on seeded mutations of them, and on each input that once broke it.

use std::path::Path;

use fastrand::Rng;
use hopscope_fuzz::TARGETS;

fn mutated(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.u8(1..6) {
        let (at, other) = (random.usize(..=input.len()), &seeds[random.usize(..seeds.len())]);
        let end = input.len().min(at + random.usize(1..=8));
        match random.u8(..8) {
            0 => input.truncate(at),
            1 => drop(input.drain(at..end)),
            2 => drop(input.splice(at..at, other[random.usize(..other.len())..].iter().copied())),
            3 => input[at..end].fill([0, 0xff, b'9'][random.usize(..3)]),
            _ => input[at..end].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
        }
    }
    input
}

fn try_target(name: &str, mutations: usize) {
    hopscope_fuzz::use_small_pages();
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").read_dir();
    for path in findings.into_iter().flatten().map(|entry| entry.unwrap().path()) {
        if path.file_name().unwrap().to_string_lossy().starts_with(&format!("{name}-")) {
            println!("{}", path.display());
            (target.run)(&std::fs::read(path).unwrap());
        }
    }
    seeds.iter().for_each(|seed| (target.run)(seed));
    (0..mutations).for_each(|_| (target.run)(&mutated(&seeds, &mut random)));
}

macro_rules! tests {
    ($($name:ident: $mutations:literal),*) => {
        const _: () = assert!([$($mutations),*].len() == TARGETS.len(), "each target needs a test");
        $(#[test]
        fn $name() {
            try_target(stringify!($name), $mutations);
        })*
    };
}

tests!(captures: 1000, control: 1000, dta: 1000, frames: 3000, ifa: 1000, journal: 3000, mirror_on_drop: 1000, packets: 20_000, reports: 300, roce: 500, sflow: 1000, sketches: 30, stored_stats: 2000, text: 500);
