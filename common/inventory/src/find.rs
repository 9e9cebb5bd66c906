//! From a name to what it stands for. A number or an address is taken as it is, and case does not matter.

use hopscope_model::{Filter, Filters, Prefixes};

use crate::entry::{fold, tidy};
use crate::inventory::parse_agent;
use crate::{Entry, Inventory};

fn only_one<'a, T: ToString>(
    candidates: impl Iterator<Item = (T, &'a Entry)>,
    text: &str,
    if_none: impl FnOnce() -> String,
) -> Result<T, String> {
    let name = tidy(text);
    // Those of `[names]` are kept as they were written.
    let is_wanted = |own: &str| own.eq_ignore_ascii_case(&name) || own.eq_ignore_ascii_case(text);
    let mut found = candidates.filter(|(_, entry)| !name.is_empty() && is_wanted(&entry.name));
    match (found.next(), found.next()) {
        (Some((only, _)), None) => Ok(only),
        (Some((one, _)), Some((other, _))) => {
            Err(format!("`{name}` names both {} and {}; give the number", one.to_string(), other.to_string()))
        }
        (None, _) => Err(if_none()),
    }
}

impl Inventory {
    /// By its ID, its name or its management address.
    pub fn find_node(&self, text: &str) -> Result<u32, String> {
        let by_address = || parse_agent(text.trim()).map(|id| self.agents.get(&id).copied().unwrap_or(id));
        let unknown = || format!("`{text}` is not a node ID, and no switch in the inventory has that name");
        text.trim().parse().ok().or_else(by_address).map_or_else(|| only_one(self.nodes(), text, unknown), Ok)
    }

    pub fn find_port(&self, node: Option<u32>, text: &str) -> Result<u16, String> {
        text.trim().parse().or_else(|_| {
            let number = format!("`{text}` is not a port's number from 0 to 65535");
            let node = node.ok_or_else(|| format!("{number}, and a port's name needs the node too"))?;
            only_one(self.ports_of(node), text, || {
                format!("{number}, and node {node} has no port of that name")
            })
        })
    }

    /// By a name, by a label such as `tenant=blue`, or by a rack or tenant alone. A name covers all of its prefixes, and
    /// a label leaves out the narrower ones that have another value for it.
    pub fn find_prefixes(&self, text: &str) -> Result<Prefixes, String> {
        text.parse().or_else(|cause| {
            let name = tidy(text);
            let named =
                self.prefixes().filter(|(_, it)| !name.is_empty() && it.name.eq_ignore_ascii_case(&name));
            let named = Vec::from_iter(named.map(|(prefix, _)| prefix));
            let labels = match name.split_once('=') {
                Some((label, value)) => vec![(fold(label), value.trim())],
                None => ["rack", "tenant"].map(|label| (label.to_owned(), &*name)).into(),
            };
            let labelled = labels.iter().map(|(label, value)| self.prefixes.with_label(label, value));
            let list = std::iter::once(named).chain(labelled).find(|list| !list.is_empty());
            let list = list.ok_or_else(|| format!("{cause}, and the inventory has no such name or label"))?;
            Ok(Prefixes::new(list, Some(&name)))
        })
    }

    /// Sets a filter from text that may be a name. `node` must be set before `egress_port`, as their table has them.
    pub fn set_filter(&self, filters: &mut Filters, filter: &Filter, text: &str) -> Result<(), String> {
        match filter.name {
            "node" => filters.node = Some(self.find_node(text)?),
            "egress_port" => filters.egress_port = Some(self.find_port(filters.node, text)?),
            "src_ip" => filters.src_ip = Some(self.find_prefixes(text)?),
            "dst_ip" => filters.dst_ip = Some(self.find_prefixes(text)?),
            _ => (filter.set)(filters, text)?,
        }
        Ok(())
    }
}
