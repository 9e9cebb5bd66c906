//! libFuzzer's entry. `HOPSCOPE_FUZZ_TARGET` names the target, and `HOPSCOPE_FUZZ_CORPUS` where its seeds go.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use hopscope_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("HOPSCOPE_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("HOPSCOPE_FUZZ_TARGET names a target")
});

fn prepare() {
    hopscope_fuzz::use_small_pages();
    let Some(corpus) = std::env::var_os("HOPSCOPE_FUZZ_CORPUS") else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| (TARGET.run)(input));
