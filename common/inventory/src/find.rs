//! From a name to what it stands for. A number or an address is taken as it is, and case does not matter.

use hopscope_model::{Filter, Filters, NodeIds, Prefixes};

use crate::entry::{MANAGEMENT_ADDRESS, fold, tidy};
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

    /// A name or an address stands for the switch as an sFlow agent too. Numbers stand only for themselves.
    fn find_node_ids(&self, text: &str) -> Result<NodeIds, String> {
        if let Ok(ids) = text.parse::<NodeIds>() {
            return Ok(ids);
        }
        let id = self.find_node(text)?;
        let agent = self.label(id, None, MANAGEMENT_ADDRESS).and_then(parse_agent);
        Ok(NodeIds { id, agent: agent.filter(|agent| *agent != id && self.switch_of(*agent) == id) })
    }

    /// Each of a switch's IDs numbers its ports in its own way, so a port's name also says which of them is meant.
    fn find_port_of(&self, ids: Option<NodeIds>, text: &str) -> Result<(Option<NodeIds>, u16), String> {
        let own = self.find_port(ids.map(|ids| ids.id), text);
        let Some(NodeIds { id, agent: Some(agent) }) = ids else { return own.map(|port| (ids, port)) };
        match (own, self.find_port(Some(agent), text)) {
            (Ok(port), Ok(other)) if port == other => Ok((ids, port)),
            (Ok(port), Ok(other)) => Err(format!(
                "`{text}` names both port {port} of node {id} and port {other} of node {agent}; give the node's number"
            )),
            (Err(_), Ok(port)) => Ok((Some(NodeIds::from(agent)), port)),
            (own, Err(_)) => own.map(|port| (Some(NodeIds::from(id)), port)),
        }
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
            "node" => filters.node = Some(self.find_node_ids(text)?),
            "egress_port" => {
                let (node, port) = self.find_port_of(filters.node, text)?;
                (filters.node, filters.egress_port) = (node, Some(port));
            }
            "src_ip" => filters.src_ip = Some(self.find_prefixes(text)?),
            "dst_ip" => filters.dst_ip = Some(self.find_prefixes(text)?),
            _ => (filter.set)(filters, text)?,
        }
        Ok(())
    }
}
