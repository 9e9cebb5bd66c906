//! What [`super::packets`] only parses, through the whole pipeline.

use super::packets::{captured, seed, settings};
use crate::script::{AFTER_5_S, steps, take};
use crate::{rig, samples};

pub fn run(mut input: &[u8]) {
    let ([taps], config) = (take(&mut input), settings(&mut input));
    rig::through_pipeline(&config, |pipeline| {
        if taps & 1 != 0 {
            pipeline.reporter.taps.start_recorder(1, None);
            pipeline.reporter.taps.apply_orders(0, samples::orders());
        }
        steps(input).for_each(|step| pipeline.receive_captured(captured(step)));
    });
}

pub fn seeds() -> Vec<Vec<u8>> {
    let both = |some| [(1, 0), (0, AFTER_5_S)].map(|(taps, pause)| [vec![taps], seed(some, pause)].concat());
    samples::telemetry().chunks(4).flat_map(both).collect()
}
