//! A switch that samples packets as they come and as they leave would have each counted twice at its port.

use hopscope_model::{LinkKey, Span, Timestamp};
use hopscope_wire::vendor::Sample;

use super::Recent;

/// How long a port is taken to be sampled at egress after its last such sample.
const MEMORY: Span = Span::from_secs(60);

/// The ports that are sampled at egress. A key with no port stands for any of its node's.
#[derive(Default)]
pub struct EgressPorts(Recent<LinkKey, ()>);

impl EgressPorts {
    pub fn untracked(&self) -> u64 {
        self.0.untracked
    }

    /// Whether a flow sample counts for the port by which its packet left.
    #[inline]
    pub fn counts(&mut self, time: Timestamp, link: LinkKey, sample: &Sample<'_>) -> bool {
        let age = self.0.get(&link).map(|(heard, ())| time.distance_to(*heard));
        if !sample.sflow.as_ref().is_some_and(|it| it.at_egress) {
            return age.is_none_or(|age| age >= MEMORY);
        }
        if age.is_none_or(|age| age >= Span::from_secs(1)) {
            [link, LinkKey::new(link.node_id(), None)]
                .into_iter()
                .for_each(|key| self.0.insert(time, key, ()));
        }
        true
    }
}
