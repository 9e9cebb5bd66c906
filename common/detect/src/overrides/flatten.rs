//! One switch's overrides in a form that needs no inventory, for an incident file.

use std::collections::BTreeSet;

use hopscope_inventory::IdOrName;
use hopscope_model::{LinkKey, Span};

use super::{Override, Table};
use crate::{BYTES_PER_CELL, Depth, Rules};

impl Rules {
    /// Entries by number alone that give the switch what it has here.
    pub fn overrides_of(&self, node: u32) -> Vec<Override> {
        let Some(Table { entries, places, .. }) = self.overrides.as_ref().map(|it| &it.table) else {
            return Vec::new();
        };
        let switch = self.overrides.as_ref().and_then(|it| it.switch_of(node));
        let own = || {
            entries
                .iter()
                .filter(|entry| entry.numbers().0.is_none_or(|own| own == node || Some(own) == switch))
        };
        let listed = places.iter().filter(|place| place.0 == node).map(|place| place.1);
        let ports = BTreeSet::from_iter(own().map(|it| it.numbers().1).chain(listed).chain([None]));
        let queues = BTreeSet::from_iter(own().map(|it| it.queue_id).chain([None]));
        let all =
            ports.iter().flat_map(|port| queues.iter().map(|queue| self.flattened(node, *port, *queue)));
        all.filter(|entry| entry.check().is_ok()).collect()
    }

    fn flattened(&self, node: u32, port: Option<u16>, queue_id: Option<u8>) -> Override {
        let [here, around] = [port, None].map(|port| self.applying(LinkKey::new(node, port), queue_id));
        let [own, wider] = [&here, &around].map(|it| it.merged(&self.depths_as_stated()));
        // A port whose labels set it apart from its switch must say so, or the switch's entry would apply.
        let depth = |get: fn(&Override) -> Option<Depth>, general: u64| match here.usable(get(&own)) {
            Some(time @ Depth::Time(_)) => time.exported(BYTES_PER_CELL, here.speed).map(Depth::Bytes),
            None => around
                .usable(get(&wider))
                .map(|_| Depth::Bytes((general as u32).saturating_mul(BYTES_PER_CELL))),
            stated => stated,
        };
        let congestion_high = depth(|it| it.congestion_high, self.congestion_high.into());
        let has_low = own.congestion_low.is_some() || congestion_high.is_none();
        macro_rules! plain {
            ($key:ident, $general:expr) => {
                own.$key.or(wider.$key.and(Some($general)))
            };
        }
        let is_port = queue_id.is_none();
        Override {
            node: Some(IdOrName::Id(node)),
            egress_port: port.map(|port| IdOrName::Id(port.into())),
            queue_id,
            label: None,
            hop_latency: plain!(hop_latency, Span(self.hop_latency.width())).filter(|_| is_port),
            flow_latency: plain!(flow_latency, Span(self.flow_latency.width())).filter(|_| is_port),
            link_utilization: plain!(link_utilization, self.link_utilization.width() as u32)
                .filter(|_| is_port),
            queue_congestion: plain!(queue_congestion, self.queue_congestion.width() as u32),
            congestion_silence: plain!(congestion_silence, self.congestion_silence),
            queue_occupancy: depth(|it| it.queue_occupancy, self.queue_occupancy.width()),
            congestion_high,
            congestion_low: depth(|it| it.congestion_low, self.congestion_low.into()).filter(|_| has_low),
        }
    }
}
