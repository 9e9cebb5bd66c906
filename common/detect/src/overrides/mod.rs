//! Thresholds by place. They are looked up when a queue or a flow is new or has changed, and never for a quiet report.

mod config;
mod flatten;
mod latencies;
mod place;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use hashbrown::HashMap;
use hopscope_inventory::IdOrName;
use hopscope_model::LinkKey;
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

pub use self::config::Override;
use self::latencies::Latencies;
use crate::Depth;

pub const MAX_OVERRIDES: usize = 100_000;

/// Of a node and a port.
type Numbers = (Option<u32>, Option<u16>);

/// What the inventory says of some switches and ports, as far as thresholds depend on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Class {
    /// Those whose labels they have.
    entries: Vec<u32>,
    /// In bits a second.
    speed: Option<u64>,
}

/// The form in which reporters get them.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Table {
    /// As in the settings, with numbers for names.
    entries: Vec<Override>,
    classes: Vec<Class>,
    /// A node, perhaps one of its ports, and their class.
    places: Vec<(u32, Option<u16>, u32)>,
    /// sFlow agents in order, each with the other ID of its switch. That one's entries apply too, unless they name a port.
    #[serde(default)]
    agents: Vec<(u32, u32)>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Table")]
pub struct Overrides {
    table: Table,
    /// The entries that have no label.
    by_numbers: HashMap<Numbers, SmallVec<[u32; 2]>>,
    classes: HashMap<(u32, Option<u16>), u32>,
    pub(crate) has_latency: bool,
    latencies: Option<Latencies>,
}

impl Serialize for Overrides {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.table.serialize(serializer)
    }
}

impl TryFrom<Table> for Overrides {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        table.entries.iter().try_for_each(Override::check)?;
        if table.classes.iter().flat_map(|class| &class.entries).any(|at| *at as usize >= table.entries.len())
            || table.places.iter().any(|(.., class)| *class as usize >= table.classes.len())
        {
            return Err("the overrides refer to one that is not there".into());
        }
        let mut by_numbers = HashMap::<_, SmallVec<_>>::new();
        for (at, entry) in (0..).zip(&table.entries).filter(|(_, entry)| entry.label.is_none()) {
            by_numbers.entry(entry.numbers()).or_default().push(at);
        }
        let classes = table.places.iter().map(|&(node, port, class)| ((node, port), class)).collect();
        let has_latency = table.entries.iter().any(Override::has_latency);
        let mut overrides = Self { table, by_numbers, classes, has_latency, latencies: None };
        overrides.latencies = Latencies::of(&overrides);
        Ok(overrides)
    }
}

impl Override {
    /// Of its node and port, once it has been placed.
    fn numbers(&self) -> Numbers {
        let number = |given: &Option<_>| if let Some(IdOrName::Id(id)) = given { Some(*id) } else { None };
        (number(&self.node), number(&self.egress_port).map(|port| port as u16))
    }
}

/// The entries that choose one place, the most specific first.
#[derive(Default)]
pub struct Applying<'a> {
    entries: SmallVec<[(u32, &'a Override); 4]>,
    /// The port's, in bits a second. It is known only if some depth is given as a time.
    pub speed: Option<u64>,
}

impl Applying<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.speed.is_none()
    }

    /// A threshold, with the number of the entry that decides it.
    pub fn winner<T>(&self, get: impl Fn(&Override) -> Option<T>) -> Option<(u32, T)> {
        self.entries.iter().find_map(|(at, entry)| Some((*at, get(entry)?)))
    }

    pub fn usable(&self, depth: Option<Depth>) -> Option<Depth> {
        depth.filter(|depth| depth.exported(1, self.speed).is_some())
    }

    /// An entry that moves `congestion_high` takes `congestion_low` along: that is then `None`, which means half.
    pub fn congestion_low(&self) -> Option<(u32, Option<Depth>)> {
        self.winner(|it| {
            self.usable(it.congestion_low).map(Some).or(self.usable(it.congestion_high).map(|_| None))
        })
    }

    /// The thresholds that win, over those of `base`.
    pub(crate) fn merged(&self, base: &Override) -> Override {
        macro_rules! winner {
            ($key:ident) => {
                self.winner(|it| it.$key).map(|it| it.1).or(base.$key)
            };
            (depth $key:ident) => {
                self.winner(|it| self.usable(it.$key)).map(|it| it.1).or(base.$key)
            };
        }
        Override {
            hop_latency: winner!(hop_latency),
            flow_latency: winner!(flow_latency),
            queue_occupancy: winner!(depth queue_occupancy),
            queue_congestion: winner!(queue_congestion),
            link_utilization: winner!(link_utilization),
            congestion_high: winner!(depth congestion_high),
            congestion_low: self.congestion_low().map_or(base.congestion_low, |it| it.1),
            congestion_silence: winner!(congestion_silence),
            ..Override::default()
        }
    }
}

impl Overrides {
    pub fn entries(&self) -> &[Override] {
        &self.table.entries
    }

    pub(crate) fn speeds(&self) -> impl Iterator<Item = Option<u64>> {
        self.table.classes.iter().map(|class| class.speed)
    }

    fn class(&self, node: u32, port: Option<u16>) -> Option<&Class> {
        let number = self.classes.get(&(node, port)).or_else(|| self.classes.get(&(node, None)))?;
        self.table.classes.get(*number as usize)
    }

    fn switch_of(&self, agent: u32) -> Option<u32> {
        let agents = &self.table.agents;
        agents.binary_search_by_key(&agent, |it| it.0).ok().map(|at| agents[at].1)
    }

    pub fn applying(&self, link: LinkKey, queue_id: Option<u8>) -> Applying<'_> {
        let (node, port) = (link.node_id(), link.egress_port());
        let (class, keys) =
            (self.class(node, port), [(Some(node), None), (None, None), (Some(node), port), (None, port)]);
        let switch: Option<Numbers> = self.switch_of(node).map(|switch| (Some(switch), None));
        let keys = keys[..if port.is_some() { 4 } else { 2 }].iter().chain(&switch);
        let unlabelled = keys.filter_map(|key| self.by_numbers.get(key));
        let candidates = unlabelled.flatten().chain(class.iter().flat_map(|class| &class.entries));
        let is_here = |(_, entry): &(u32, &Override)| {
            let (own_node, own_port) = entry.numbers();
            (own_node.is_none_or(|own| own == node) || switch == Some((own_node, own_port)))
                && (own_port.is_none() || own_port == port)
                && (entry.queue_id.is_none() || entry.queue_id == queue_id)
        };
        let mut entries = SmallVec::from_iter(
            candidates.map(|at| (*at, &self.table.entries[*at as usize])).filter(is_here),
        );
        entries.sort_unstable_by_key(|(at, entry): &(u32, &Override)| Reverse((entry.specificity(), *at)));
        Applying { entries, speed: class.and_then(|class| class.speed) }
    }
}
