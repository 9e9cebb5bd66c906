//! The rules at one place.

use std::borrow::Cow;

use hopscope_model::{LinkKey, PathHop};

use crate::{Applying, Depth, Override, Overrides, Rules, Threshold};

impl Rules {
    pub fn applying(&self, link: LinkKey, queue_id: Option<u8>) -> Applying<'_> {
        self.overrides.as_ref().map(|overrides| overrides.applying(link, queue_id)).unwrap_or_default()
    }

    /// Those of a port, or of one of its queues. It takes several look-ups, so keep them in a [`LocalRules`].
    #[inline]
    pub fn at(&self, link: LinkKey, queue_id: Option<u8>) -> Cow<'_, Self> {
        self.overrides
            .as_ref()
            .and_then(|_| self.overridden(link, queue_id))
            .map_or(Cow::Borrowed(self), Cow::Owned)
    }

    #[inline(never)]
    fn overridden(&self, link: LinkKey, queue_id: Option<u8>) -> Option<Self> {
        let here = Some(self.applying(link, queue_id)).filter(|here| !here.is_empty())?;
        let own = here.merged(&self.depths_as_stated());
        let or_base =
            |base: Threshold, width: Option<u64>| width.map_or(base, |width| base.with_width(width));
        let rules = Self {
            hop_latency: or_base(self.hop_latency, own.hop_latency.map(|it| it.0)),
            flow_latency: or_base(self.flow_latency, own.flow_latency.map(|it| it.0)),
            queue_congestion: or_base(self.queue_congestion, own.queue_congestion.map(u64::from)),
            link_utilization: or_base(self.link_utilization, own.link_utilization.map(u64::from)),
            congestion_silence: own.congestion_silence.unwrap_or(self.congestion_silence),
            stated_depths: [own.queue_occupancy, own.congestion_high, own.congestion_low],
            speed: here.speed,
            overrides: None,
            ..*self
        };
        Some(rules.with_cell_size(self.cell_size))
    }

    pub(crate) fn depths_as_stated(&self) -> Override {
        let [queue_occupancy, congestion_high, congestion_low] = self.stated_depths;
        Override { queue_occupancy, congestion_high, congestion_low, ..Override::default() }
    }

    /// No queue's is lower. It is for a reporter that has only one.
    pub fn least_congestion_high(&self) -> u32 {
        let Some(overrides) = &self.overrides else { return self.congestion_high };
        let slowest = overrides.speeds().flatten().min();
        let stated =
            overrides.entries().iter().map(|entry| entry.congestion_high).chain([self.stated_depths[1]]);
        let exported = |depth: Depth| depth.exported(self.cell_size, slowest);
        stated.flatten().filter_map(exported).fold(self.congestion_high, u32::min).max(1)
    }

    #[inline]
    fn with_latencies(&self) -> Option<&Overrides> {
        self.overrides.as_deref().filter(|overrides| overrides.has_latency)
    }

    #[inline]
    pub fn has_latency_overrides(&self) -> bool {
        self.with_latencies().is_some()
    }

    #[inline]
    pub fn hop_latency_at(&self, hop: &PathHop) -> Threshold {
        let own = self.with_latencies().and_then(|all| all.latencies_at(hop)[0]);
        own.map_or(self.hop_latency, |width| self.hop_latency.with_width(width.0))
    }

    #[inline]
    pub fn flow_latency_on(&self, path: &[PathHop]) -> Threshold {
        let own = self
            .with_latencies()
            .and_then(|all| path.iter().filter_map(|hop| all.latencies_at(hop)[1]).min());
        own.map_or(self.flow_latency, |width| self.flow_latency.with_width(width.0))
    }

    /// It looks the hop up only for a change that would be news somewhere.
    #[inline(always)]
    pub fn is_hop_news(&self, hop: &PathHop, exported: u64, value: u64) -> bool {
        self.least_hop_latency.is_crossed(exported, value)
            && self.hop_latency_at(hop).is_crossed(exported, value)
    }

    #[inline(always)]
    pub fn is_flow_news(&self, path: &[PathHop], exported: u64, value: u64) -> bool {
        self.least_flow_latency.is_crossed(exported, value)
            && self.flow_latency_on(path).is_crossed(exported, value)
    }
}

/// The rules of a port or a queue, worked out once. Reset it when new rules come.
#[derive(Debug, Default)]
pub struct LocalRules(Option<Option<Box<Rules>>>);

impl LocalRules {
    #[inline]
    pub fn resolve<'a>(&'a mut self, link: LinkKey, queue_id: Option<u8>, rules: &'a Rules) -> &'a Rules {
        if rules.overrides.is_none() {
            return rules;
        }
        match self.0.get_or_insert_with(|| rules.overridden(link, queue_id).map(Box::new)) {
            Some(own) => {
                // Senders that count in different units may report one queue.
                if queue_id.is_some() && own.cell_size != rules.cell_size {
                    **own = own.with_cell_size(rules.cell_size);
                }
                own
            }
            None => rules,
        }
    }
}
