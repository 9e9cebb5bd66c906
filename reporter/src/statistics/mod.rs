//! Counts every report before the filter, by queue and by pair of end nodes.
//!
//! A packet is counted once at each hop, so a report is passed over if another will tell of the same hops.

mod cells;
mod packing;
mod samples;
mod schedule;
mod table;

use hopscope_detect::FlowSample;
use hopscope_model::statistics::{UNKNOWN_QUEUE, lane_of};
use hopscope_model::{FlowKey, PathHop, Timestamp};
use hopscope_wire::int::{Hop, Report};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use self::schedule::Schedule;
use self::table::Packet;
pub use self::table::{Pass, Ways};
use crate::flows::Flows;
use crate::outbox::Outbox;
use crate::quiet_ports::{QuietPorts, key};

/// Reporters keep [statistics](../internals/algorithms.md#statistics) of every report, before they filter.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StatisticsConfig {
    /// Whether the reporter counts packets, latencies, depths and drops for each queue and each pair of end nodes.
    #[default = true]
    pub enabled: bool,
}

#[derive(Default)]
pub struct Statistics {
    pub schedule: Schedule,
}

/// The other parts of the reporter that counting uses.
pub struct Around<'a> {
    pub flows: &'a Flows,
    pub hints: &'a QuietPorts,
    pub outbox: &'a mut Outbox,
}

impl Pass {
    /// For a hop in any layout, with its occupancy in the unit that is exported.
    pub fn of(hop: &Hop, latency: u32, hints: &QuietPorts) -> Self {
        // As in events, a queue that has a depth but no ID is its port's only one.
        let queue_id = hop.queue_id.or(hop.queue_occupancy.or(hop.queue_congestion).map(|_| 0));
        let port = hop.egress_port.unwrap_or(u16::MAX);
        let key = key(hop.node_id.unwrap_or(u32::MAX), port, queue_id.unwrap_or(UNKNOWN_QUEUE));
        Self { key, latency, depth: hop.queue_occupancy.unwrap_or(u32::MAX), row: hints.row(key) }
    }
}

impl Statistics {
    /// For a whole path whose hops are all named.
    #[inline(never)]
    pub fn count_path(
        &mut self,
        time: Timestamp,
        (flow, len): (&FlowKey, u16),
        passes: &mut [Pass],
        hints: &QuietPorts,
        outbox: &mut Outbox,
    ) {
        let (table, packet) = (self.schedule.table_for(time, outbox), Packet { len, lane: lane_of(flow) });
        let latency = table.count_hops(packet, passes, (true, true), hints);
        if let Some((first, last)) = passes.first().zip(passes.last()) {
            table.count_pair(first.node_id(), last.node_id(), latency);
        }
    }

    #[inline(never)]
    pub fn count_postcard(
        &mut self,
        time: Timestamp,
        (flow, len): (&FlowKey, u16),
        pass: &mut Pass,
        hints: &QuietPorts,
        outbox: &mut Outbox,
    ) {
        self.schedule.table_for(time, outbox).count_lone_hop(
            Packet { len, lane: lane_of(flow) },
            pass,
            hints,
        );
    }

    /// For any report that is not [in doubt](crate::doubts).
    pub fn count_report(
        &mut self,
        time: Timestamp,
        report: &Report<'_>,
        (hops, passes): (&[PathHop], &mut [Pass]),
        hole_at: Option<usize>,
        around: Around<'_>,
    ) {
        let (flow, begins_path) = (&report.flow, hole_at != Some(0));
        let (hops, ends) = if report.flags.dropped {
            // The sink will never see this packet, so the hops that it did pass are counted here.
            let dropper = report.local_hop();
            let passed = hops.len().saturating_sub(dropper.is_some().into());
            if let Some(Hop { node_id: Some(node_id), egress_port, queue_id, .. }) = dropper {
                let key = key(node_id, egress_port.unwrap_or(u16::MAX), queue_id.unwrap_or(UNKNOWN_QUEUE));
                self.schedule.table_for(time, around.outbox).count_drop(key);
            }
            (&hops[..passed], (begins_path, false))
        } else if report.has_whole_path() {
            if report.may_lack_hops() && is_on_its_way(flow, hops, around.flows) {
                return;
            }
            (hops, (begins_path, hole_at != Some(hops.len())))
        } else if report.has_stack() {
            // An intermediate report's hops were taken out of the packet. Those of a queue report go on to the sink.
            (if report.flags.intermediate { hops } else { &[] }, (false, false))
        } else if let [hop] = hops
            && hop.node_id != u32::MAX
        {
            if report.packet.is_some() && around.flows.passes(flow, hop.node_id) {
                return;
            }
            // A packet that is reported only for meeting a deep queue is no fair sample, and may be reported again.
            if report.packet.is_none() || report.flags.congested && !report.flags.tracked {
                return self.schedule.table_for(time, around.outbox).count_depth(&passes[0]);
            }
            (hops, (false, false))
        } else {
            return;
        };
        self.count_hops(time, (flow, report.packet_len), (hops, passes), ends, around);
    }

    /// For hops that may have holes between them, and some of which may not be named.
    pub fn count_hops(
        &mut self,
        time: Timestamp,
        (flow, len): (&FlowKey, u16),
        (hops, passes): (&[PathHop], &mut [Pass]),
        (begins_path, ends_path): (bool, bool),
        Around { hints, outbox, .. }: Around<'_>,
    ) {
        let (Some(first), Some(last)) = (hops.first(), hops.last()) else { return };
        let (table, packet) = (self.schedule.table_for(time, outbox), Packet { len, lane: lane_of(flow) });
        let is_named = |hop: &PathHop| hop.node_id != u32::MAX;
        let (mut at, mut latency) = (0, u64::MAX);
        for run in hops.chunk_by(|hop, next| is_named(hop) && is_named(next) && !hop.is_before_hole()) {
            if is_named(&run[0]) {
                let ends = (begins_path && at == 0, ends_path && at + run.len() == hops.len());
                let sum = table.count_hops(packet, &mut passes[at..][..run.len()], ends, hints);
                latency = if run.len() == hops.len() { sum } else { u64::MAX };
            }
            at += run.len();
        }
        if begins_path && ends_path && is_named(first) && is_named(last) {
            table.count_pair(first.node_id, last.node_id, latency);
        }
    }
}

/// Whether the hops are only the beginning of the flow's known path, all of which a later report will tell.
pub fn is_on_its_way(flow: &FlowKey, hops: &[PathHop], flows: &Flows) -> bool {
    flows.has_longer_path(flow, FlowSample { hops, has_holes: false })
}
