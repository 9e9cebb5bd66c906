//! Counts the samples and discard notices that agents say they lost. Those never were in a datagram, so they leave no
//! gap in its sequence.

use hopscope_model::Timestamp;
use hopscope_wire::vendor::sflow::{SampleKind, Sflow};

use super::Recent;

/// The node, the sub-agent, the kind of sample, and the source's class and index.
type Key = (u32, u32, SampleKind, u32, u32);

#[derive(Default)]
pub struct Sources {
    /// The latest sequence number and running total.
    totals: Recent<Key, (u32, u32)>,
    pub samples_lost: u64,
    pub discards_unreported: u64,
}

impl Sources {
    pub fn untracked(&self) -> u64 {
        self.totals.untracked
    }

    /// What a source had lost before its first sample here is no loss of ours.
    #[inline]
    pub fn observe(&mut self, time: Timestamp, node_id: u32, sflow: &Sflow<'_>) {
        /// A sample that is further behind is the first after a restart.
        const REORDERING: u32 = 1024;
        let Some(total) = sflow.agent_drops else { return };
        let key = (node_id, sflow.sub_agent, sflow.sample, sflow.source_class, sflow.source_index);
        if let Some(&(_, (sequence, known))) = self.totals.get(&key) {
            let is_late = (1..REORDERING).contains(&sequence.wrapping_sub(sflow.sample_sequence));
            if total == known || is_late && total < known && total > 0 {
                return;
            }
            let count = match sflow.sample {
                SampleKind::Discard => &mut self.discards_unreported,
                _ => &mut self.samples_lost,
            };
            *count += (total.wrapping_sub(known) as i32).max(0) as u64;
        }
        self.totals.insert(time, key, (sflow.sample_sequence, total));
    }
}
