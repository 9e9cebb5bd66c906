//! Counts what a switch tells of a single hop in sFlow or Mirror-on-Drop.

use hopscope_model::Timestamp;
use hopscope_model::statistics::{UNKNOWN_QUEUE, lane_of};
use hopscope_wire::vendor::Sample;

use super::Statistics;
use super::table::Sampled;
use crate::outbox::Outbox;
use crate::quiet_ports::key;
use crate::samples::len_of;

impl Statistics {
    /// `packets` is how many the sample stands for. Its latency, its depth and a drop count once.
    #[inline]
    pub fn count_sample(&mut self, time: Timestamp, sample: &Sample<'_>, packets: u32, outbox: &mut Outbox) {
        let hop = &sample.hop;
        // Without its port, a depth is that of any of the switch's queues.
        let depth = hop.queue_occupancy.filter(|_| hop.egress_port.is_some());
        let queue_id = hop.queue_id.or(depth.map(|_| 0)).unwrap_or(UNKNOWN_QUEUE);
        let key = key(hop.node_id.unwrap_or(u32::MAX), hop.egress_port.unwrap_or(u16::MAX), queue_id);
        let sampled = Sampled {
            packets,
            len: len_of(sample),
            lane: sample.packet.as_ref().map_or(0, |packet| lane_of(&packet.flow)),
            latency: hop.hop_latency.unwrap_or(u32::MAX),
            depth: depth.unwrap_or(u32::MAX),
            is_drop: sample.cause.is_some(),
        };
        self.schedule.table_for(time, outbox).count_sample(key, sampled);
    }
}
