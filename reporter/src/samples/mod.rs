//! What must be remembered between the samples of sFlow agents.

mod crossings;
mod egress;
mod polls;
mod repeats;
mod sources;

pub use crossings::Crossings;
pub use egress::EgressPorts;
use hashbrown::HashMap;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::vendor::Sample;
pub use polls::Polls;
pub use repeats::Repeats;
pub use sources::Sources;

/// The coarsest that any switch offers. It keeps the sums of scaled counts in range.
const MAX_RATE: u32 = 1 << 24;
/// Of each table.
const MAX_ENTRIES: usize = 1 << 18;
/// Longer than agents wait between two polls.
const MEMORY: Span = Span::from_secs(600);

#[derive(Default)]
pub struct Samples {
    pub crossings: Crossings,
    pub egress: EgressPorts,
    pub polls: Polls,
    pub repeats: Repeats,
    pub sources: Sources,
}

/// How many packets a sample stands for. `None` unless it is a flow sample of a packet that went on.
#[inline]
pub fn rate_of(sample: &Sample<'_>) -> Option<u32> {
    Some(sample.sflow.as_ref()?.sampling_rate?.clamp(1, MAX_RATE)).filter(|_| sample.cause.is_none())
}

/// Whether the `rate` that [`rate_of`] gave is another than the sample states.
#[inline]
pub fn is_clamped(sample: &Sample<'_>, rate: u32) -> bool {
    sample.sflow.as_ref().is_some_and(|it| it.sampling_rate != Some(rate))
}

/// As the packet's IP header states it, or else with its link's header.
#[inline]
pub fn len_of(sample: &Sample<'_>) -> u16 {
    let of_frame = || sample.sflow.as_ref()?.frame_length.map(|len| len.try_into().unwrap_or(u16::MAX));
    sample.packet.as_ref().map(|packet| packet.len).or_else(of_frame).unwrap_or(0)
}

/// A bounded table that makes room by forgetting the keys that have fallen silent.
pub struct Recent<K, V> {
    entries: HashMap<K, (Timestamp, V)>,
    tidied: Timestamp,
    /// Values for which there was no room.
    pub untracked: u64,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), tidied: Timestamp(0), untracked: 0 }
    }
}

impl<K: std::hash::Hash + Eq, V> Recent<K, V> {
    /// With when it was stored.
    #[inline]
    pub fn get(&self, key: &K) -> Option<&(Timestamp, V)> {
        self.entries.get(key)
    }

    #[inline]
    pub fn insert(&mut self, time: Timestamp, key: K, value: V) {
        if self.entries.len() == MAX_ENTRIES && time.distance_to(self.tidied) >= Span(MEMORY.0 / 10) {
            self.tidied = time;
            self.entries.retain(|_, (stored, _)| time.distance_to(*stored) < MEMORY);
        }
        if self.entries.len() < MAX_ENTRIES || self.entries.contains_key(&key) {
            self.entries.insert(key, (time, value));
        } else {
            self.untracked += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_counts_what_it_leaves_out_until_keys_fall_silent() {
        let mut table = Recent::default();
        (0..MAX_ENTRIES + 3).for_each(|key| table.insert(Timestamp(0), key, ()));
        table.insert(Timestamp(1), 0, ());
        assert_eq!((table.entries.len(), table.untracked), (MAX_ENTRIES, 3));
        table.insert(Timestamp(0) + MEMORY, usize::MAX, ());
        assert_eq!((table.entries.len(), table.untracked), (2, 3));
    }
}
