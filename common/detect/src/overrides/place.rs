//! Works out from the inventory where overrides apply, so that a reporter needs no inventory.

use hashbrown::{HashMap, HashSet};
use hopscope_inventory::{Entry, IdOrName, Inventory};

use super::{Class, Override, Overrides, Table};
use crate::Depth;
use crate::depth::parse_speed;

/// Keeps the message to reporters within its limit.
const MAX_TABLE_ITEMS: usize = 1 << 20;

/// `None` if the row has no speed.
fn speed_of(entry: &Entry) -> Option<Result<u64, String>> {
    // NetBox has a column `Speed (Kbps)`.
    let text = entry.labels.iter().find_map(|(key, value)| match key.strip_prefix("speed")? {
        "" => Some(value.to_owned()),
        unit @ ("_kbps" | "_mbps" | "_gbps") => Some(format!("{value}{}", &unit[1..])),
        _ => None,
    })?;
    Some(parse_speed(&text).ok_or(text))
}

impl Overrides {
    /// `needs_speeds` says that `[detect]` itself has a depth as a time. The error names the key at fault.
    pub(crate) fn place(
        given: &[Override],
        needs_speeds: bool,
        inventory: &Inventory,
    ) -> Result<Self, String> {
        let mut entries = given.to_vec();
        let mut by_label = HashMap::<_, Vec<u32>>::new();
        for (at, (entry, given)) in (0..).zip(entries.iter_mut().zip(given)) {
            let numbers = given.selector().numbers(inventory);
            let (node, port) = numbers.map_err(|cause| format!("detect.overrides[{at}].{cause}"))?;
            (entry.node, entry.egress_port) =
                (node.map(IdOrName::Id), port.map(|it| IdOrName::Id(it.into())));
            if let Some((key, value)) = given.label.as_ref().and_then(|label| label.conditions().first()) {
                by_label.entry((key.as_str(), value.to_ascii_lowercase())).or_default().push(at);
            }
        }
        let mut keys = Vec::from_iter(by_label.keys().map(|(key, _)| *key));
        keys.sort();
        keys.dedup();
        let needs_speeds =
            needs_speeds || given.iter().flat_map(Override::depths).any(|it| matches!(it, Depth::Time(_)));
        let class_of = |node, port| {
            let candidates = keys.iter().filter_map(|key| {
                by_label.get(&(*key, inventory.label(node, port, key)?.to_ascii_lowercase()))
            });
            let has_labels =
                |at: &u32| given[*at as usize].label.iter().all(|it| it.matches(inventory, node, port));
            let speed = needs_speeds.then(|| inventory.entries(node, port).find_map(speed_of)).flatten();
            let speed = speed.transpose().map_err(|text| {
                format!("detect: a depth is given as a time, but node {node} has the speed `{text}`; write it as 100G or 25 Gbps")
            })?;
            Ok::<_, String>(Class {
                entries: candidates.flatten().copied().filter(has_labels).collect(),
                speed,
            })
        };

        let (mut table, mut numbers) = (Table { entries, ..Table::default() }, HashMap::new());
        let (mut of_nodes, mut items) = (HashMap::new(), 0);
        let mut nodes = Vec::from_iter(inventory.node_ids().map(|node| (node, None)));
        nodes.sort();
        for (node, port) in
            nodes.into_iter().chain(inventory.ports().map(|(node, port, _)| (node, Some(port))))
        {
            let class = class_of(node, port)?;
            let is_blank = class == Class::default();
            let number = *numbers.entry(class).or_insert_with_key(|class| {
                items += 1 + class.entries.len();
                table.classes.push(class.clone());
                table.classes.len() as u32 - 1
            });
            // A port is listed only where it differs from its switch.
            if of_nodes.get(&node).map_or(!is_blank, |own| *own != number) {
                of_nodes.extend(port.is_none().then_some((node, number)));
                table.places.push((node, port, number));
            }
            if items + table.places.len() > MAX_TABLE_ITEMS {
                return Err(format!(
                    "detect.overrides: their labels set apart more than {MAX_TABLE_ITEMS} places"
                ));
            }
        }
        let chosen: HashSet<_> = table.entries.iter().map(Override::numbers).collect();
        let switches = inventory.node_ids().map(|node| (node, inventory.switch_of(node)));
        table.agents = switches
            .filter(|&(node, switch)| node != switch && chosen.contains(&(Some(switch), None)))
            .collect();
        table.agents.sort_unstable();
        table.try_into()
    }

    /// Entries that do nothing, or less than they say. A label that nothing has is no error, so that the last switch
    /// of a kind can leave the inventory.
    pub fn warnings(&self) -> Vec<String> {
        let Table { entries, classes, .. } = &self.table;
        let mut speeds = vec![Vec::new(); entries.len()];
        for class in classes {
            class.entries.iter().for_each(|at| speeds[*at as usize].push(class.speed));
        }
        let describe = |(at, (entry, speeds)): (usize, (&Override, Vec<Option<u64>>))| {
            let lacks_speed = match entry.numbers() {
                (Some(node), port @ Some(_)) => {
                    self.class(node, port).is_none_or(|class| class.speed.is_none())
                }
                _ if entry.label.is_some() => speeds.iter().all(Option::is_none),
                (Some(node), None) => !(self.table.places.iter())
                    .any(|(own, _, class)| *own == node && classes[*class as usize].speed.is_some()),
                (None, _) => !self.has_speeds(),
            };
            let cause = match &entry.label {
                Some(label) if speeds.is_empty() => {
                    format!("no switch or port in the inventory has `{label}`")
                }
                _ if entry.depths().any(|it| matches!(it, Depth::Time(_))) && lacks_speed => {
                    "its time is not used, since the inventory gives no speed there".to_owned()
                }
                _ => return None,
            };
            Some(format!("detect.overrides[{at}]: {cause}"))
        };
        entries.iter().zip(speeds).enumerate().filter_map(describe).collect()
    }

    pub(crate) fn has_speeds(&self) -> bool {
        self.table.classes.iter().any(|class| class.speed.is_some())
    }
}
