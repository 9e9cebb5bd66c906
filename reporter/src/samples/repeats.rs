//! An agent sends the same samples to each of its collectors, and a capture or our two ports may get them all.

use hopscope_model::{Span, Timestamp};
use hopscope_sketches::FlowHash;
use hopscope_wire::vendor::Sample;

const BUCKET_BITS: u32 = 13;
/// An agent holds a sample back for a second at most.
const LONGEST_DELAY: Span = Span::from_secs(2);

/// The fingerprints of the latest samples, in buckets of two with the newer first.
#[derive(Default)]
pub struct Repeats(Vec<[(u64, Timestamp); 2]>);

impl Repeats {
    /// If not, it is remembered.
    #[inline]
    pub fn is_repeat(&mut self, time: Timestamp, sample: &Sample<'_>) -> bool {
        let Some(print) = fingerprint(sample) else { return false };
        self.0.resize(1 << BUCKET_BITS, Default::default());
        let bucket = &mut self.0[(print >> (64 - BUCKET_BITS)) as usize];
        let is_repeat = bucket.iter().any(|it| it.0 == print && time.distance_to(it.1) < LONGEST_DELAY);
        if !is_repeat {
            *bucket = [(print, time), bucket[0]];
        }
        is_repeat
    }
}

/// `None` if no number tells the sample from an equal one.
#[inline]
fn fingerprint(sample: &Sample<'_>) -> Option<u64> {
    let (sflow, pair) =
        (sample.sflow.as_ref()?, |high: u32, low: u32| u64::from(high) << 32 | u64::from(low));
    // Each collector's datagrams may have their own numbers, so those serve only if the agent may not number samples.
    let number = match (sflow.sample_sequence, sflow.place) {
        (0 | 1, (0, _)) => return None,
        (0 | 1, (datagram, position)) => pair(datagram, position),
        (number, _) => u64::from(number),
    };
    let words = [
        pair(sample.hop.node_id?, sflow.sub_agent),
        pair(sflow.source_class << 8 | sflow.sample as u32, sflow.source_index),
        pair(sflow.sample_pool.unwrap_or(0), sflow.agent_drops.unwrap_or(0)),
        sample.packet.as_ref().map_or(0, |packet| FlowHash::of(&packet.flow).flow),
        number,
    ];
    let mix = |print: u64, word: u64| (print.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Some(words.into_iter().fold(1, mix))
}
