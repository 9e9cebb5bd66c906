//! Decides which samples of a flow go on to the collector, which learns the flow's switches from them.

use hopscope_detect::Rules;
use hopscope_model::{FlowKey, PathHop, Span, Timestamp};
use hopscope_sketches::FlowHash;

/// Most flows are sampled once, so this is only a cache: a sample that finds nothing of its own goes on.
const SLOTS: usize = 1 << 16;
/// An unchanged hop is sent again this often, or the collector would take it for gone.
const KEEP_ALIVE: Span = Span::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Sent {
    flow_hash: u64,
    hop: PathHop,
    time: Timestamp,
}

#[derive(Default)]
pub struct Crossings(Vec<Sent>);

impl Crossings {
    /// If so, it is remembered as sent.
    #[inline]
    pub fn is_news(&mut self, time: Timestamp, flow: &FlowKey, hop: PathHop, rules: &Rules) -> bool {
        self.0.resize(SLOTS, Sent::default());
        let flow_hash = FlowHash::of(flow).flow;
        let place = flow_hash ^ u64::from(hop.node_id).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let sent = &mut self.0[place as usize % SLOTS];
        let has_changed = |latency: u32| {
            sent.hop
                .latency()
                .is_none_or(|sent| rules.hop_latency_at(&hop).is_crossed(sent.into(), latency.into()))
        };
        let is_news = (sent.flow_hash, sent.hop.node_id) != (flow_hash, hop.node_id)
            || hop.egress_port().is_some_and(|port| Some(port) != sent.hop.egress_port())
            || hop.latency().is_some_and(has_changed)
            || time.distance_to(sent.time) >= KEEP_ALIVE.min(Span(rules.expiry.0 / 4));
        if is_news {
            *sent = Sent { flow_hash, hop, time };
        }
        is_news
    }
}
