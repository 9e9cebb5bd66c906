//! Learns which switches a flow crosses from their samples, which may come by different reporters.
//!
//! Samples are of different packets, so they show no order, and a switch's silence may be chance.

use hopscope_detect::Rules;
use hopscope_model::{FlowKey, FlowTable, MAX_HOPS, Path, PathHop, Span, Timestamp};
use smallvec::SmallVec;

/// A switch has left the flow once each of the others has been heard about this often without it.
const SURELY_GONE: usize = 16;

struct Stop {
    node_id: u32,
    /// Of its latest sample that had one.
    port: Option<u16>,
    /// How often the port has changed, with less than an expiry between two changes.
    turns: u8,
    turned: Timestamp,
    heard: Timestamp,
    /// The records of other switches since then.
    missed: u16,
}

#[derive(Default)]
struct Stops {
    /// In the order of their nodes.
    all: SmallVec<[Stop; 1]>,
    /// By the collector's clock.
    heard: Timestamp,
}

pub struct Crossings {
    table: FlowTable<Stops>,
    /// Samples of switches for which their flow had no room.
    pub unlisted: u64,
}

impl Crossings {
    pub fn new(limit: usize) -> Self {
        Self { table: FlowTable::new(limit), unlisted: 0 }
    }

    /// The flow's switches, of which only the one that was sampled has a latency. `None` if the table is full.
    pub fn observe(
        &mut self,
        (now, time): (Timestamp, Timestamp),
        flow: FlowKey,
        hop: PathHop,
        rules: &Rules,
    ) -> Option<Path> {
        let hash = self.table.hash(&flow);
        let position =
            self.table.find(hash, &flow).or_else(|| self.table.insert(hash, flow, Stops::default()))?;
        let Stops { all, heard } = self.table.value_mut(position);
        if now.since(std::mem::replace(heard, now)) >= rules.expiry {
            all.clear();
        }
        let enough = SURELY_GONE * all.len();
        all.retain(|stop| {
            stop.missed = if stop.node_id == hop.node_id { 0 } else { stop.missed.saturating_add(1) };
            usize::from(stop.missed) < enough || time.since(stop.heard) < rules.expiry
        });
        let (node_id, port) = (hop.node_id, hop.egress_port());
        match all.binary_search_by_key(&node_id, |stop| stop.node_id) {
            Ok(at) => all[at].hear(time, port, rules),
            Err(at) if all.len() < MAX_HOPS => {
                all.insert(at, Stop { node_id, port, turns: 0, turned: time, heard: time, missed: 0 })
            }
            Err(_) => self.unlisted += 1,
        }
        let step = |stop: &Stop| {
            // A flow that keeps turning is spread over several ports.
            let port = stop.port.filter(|_| stop.turns < 2);
            PathHop::new(stop.node_id, port, hop.latency().filter(|_| stop.node_id == node_id)).unordered()
        };
        Some(all.iter().map(step).collect())
    }

    /// Forgets the silent flows in the share of the table that `elapsed` stands for.
    pub fn forget_silent(&mut self, now: Timestamp, elapsed: Span, rules: &Rules) {
        let mut share = elapsed.0 as f64 / rules.expiry.0 as f64 * 4.0;
        while self.table.sweep(share, |stops| now.distance_to(stops.heard) >= rules.expiry, |_, _| {}) {
            share = 0.0;
        }
    }
}

impl Stop {
    fn hear(&mut self, time: Timestamp, port: Option<u16>, rules: &Rules) {
        if time.distance_to(self.turned) >= rules.expiry {
            self.turns = 0;
        }
        if port.zip(self.port).is_some_and(|(new, old)| new != old) {
            (self.turns, self.turned) = (self.turns.saturating_add(1), time);
        }
        (self.port, self.heard) = (port.or(self.port), time);
    }
}
