//! Lists the flows in the kernel's table, while the collector goes on.

use std::collections::BTreeMap;

use hopscope_model::{FlowFilter, FlowKey, FlowSummary, Page, Path, PathHop, Timestamp};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::error::{Attempt, XdpError};
use crate::shared::{self, FlowState, read};

const FLOWS_PER_CALL: u32 = 4096;

pub struct LiveFlows {
    pub(crate) table: MapHandle,
    pub(crate) clock_offset: u64,
}

impl LiveFlows {
    /// Newest first. `before` is the `next` of the page before. Each page reads the whole table.
    pub fn page(
        &self,
        filter: &FlowFilter,
        limit: usize,
        before: Option<u128>,
    ) -> Result<Page<FlowSummary>, XdpError> {
        // One more than the page holds, which shows whether another page follows.
        let mut newest = BTreeMap::new();
        let entries = self.table.lookup_batch(FLOWS_PER_CALL, MapFlags::ANY, MapFlags::ANY);
        for (key, value) in entries.to("read the flow table")? {
            let state: FlowState = read(&value);
            let flow = self.summary(read::<shared::FlowKey>(&key).into(), &state);
            // Flows that began in the same nanosecond are ordered by their ports and queue pairs.
            let rank = u128::from(state.first_seen) << 64
                | u128::from(flow.flow.qp().unwrap_or(0)) << 32
                | u128::from(flow.flow.src_port()) << 16
                | u128::from(flow.flow.dst_port());
            if before.is_none_or(|before| rank < before)
                && filter.matches_key(&flow.flow)
                && filter.matches_path(&flow.path)
                && filter.matches_time(flow.updated)
            {
                newest.insert(rank, flow);
                if newest.len() > limit + 1 {
                    newest.pop_first();
                }
            }
        }
        let has_more = newest.len() > limit && newest.pop_first().is_some();
        let next = newest.keys().next().filter(|_| has_more).map(u128::to_string);
        Ok(Page { items: newest.into_values().rev().collect(), next })
    }

    fn summary(&self, flow: FlowKey, state: &FlowState) -> FlowSummary {
        let hops = state.hops.iter().zip(state.ports).take(state.path_len as usize);
        let path: Path = (1..)
            .zip(hops)
            .map(|(number, (hop, port))| {
                PathHop::from_words(hop.node, port, hop.latency).before_hole(number == state.hole_at)
            })
            .collect();
        let [first_seen, updated] = [state.first_seen, state.last_seen.max(state.first_seen)]
            .map(|time| Timestamp(time.wrapping_add(self.clock_offset)));
        FlowSummary {
            set_id: None,
            set: None,
            flow,
            path,
            latency: Some(state.latency).filter(|sum| *sum != u64::MAX),
            first_seen,
            updated,
        }
    }
}
