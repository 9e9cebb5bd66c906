//! The switches, ports and subnets that have been seen, as rows for an inventory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use hopscope_index::stats::{By, Question};
use hopscope_inventory::{Inventory, Rows, Subject};
use hopscope_model::{Filters, FlowKey, Group, Grouping, Names, Span, When};
use serde::Deserialize;
use serde_json::Value;

use crate::Source;

const MAX_FLOWS: usize = 100_000;
/// Flows to the Internet would bring subnets without end.
const MAX_SUBNETS: usize = 1000;
const REACH: Span = Span::from_secs(7 * 86_400);

/// `known`, and a blank row for all else. Not every reporter keeps statistics, so the flows' paths are read too.
pub fn starting_inventory(source: &mut dyn Source, known: &Inventory) -> Result<Rows> {
    let (mut rows, mut subnets) = (Rows::new(), BTreeMap::<_, u64>::new());
    known.complete(&mut rows);
    let mut add = |node: u32, port: Option<u16>| {
        // An sFlow agent may have its row under another ID.
        let of_node = known.node(node).is_none().then_some(Subject::Node(node));
        of_node
            .into_iter()
            .chain(port.map(|port| Subject::Port(node, port)))
            .for_each(|it| _ = rows.entry(it).or_default());
    };
    let filters = Filters { since: Some(When::Ago(REACH)), ..Filters::default() };
    let ports =
        source.statistics(&Question::new(By::Port, filters, Question::MAX_LIMIT), Default::default())?;
    ports
        .items
        .iter()
        .for_each(|row| row.place.node_id.into_iter().for_each(|node| add(node, row.place.egress_port)));
    let has_more_flows = source.flows(&Filters::default(), MAX_FLOWS, &mut |item| {
        let item = serde_json::to_value(item)?;
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        for path in list(&item["members"]).iter().chain([&item]) {
            for (at, node) in list(&path["path"]).iter().enumerate() {
                add(u32::deserialize(node)?, Option::deserialize(&path["egress_ports"][at])?);
            }
        }
        let flow = FlowKey::deserialize(&item["flow"])?;
        for address in [flow.src_ip(), flow.dst_ip()].into_iter().filter(|it| !known.has_address(*it)) {
            *subnets.entry(Group::new(Grouping::SourcePrefix, address).prefix).or_default() += 1;
        }
        Ok(())
    })?;
    if ports.more > 0 || has_more_flows {
        tracing::warn!(
            "some may be missing: only {} ports and {MAX_FLOWS} flows were read",
            Question::MAX_LIMIT
        );
    }
    if subnets.len() > MAX_SUBNETS {
        tracing::warn!("of {} subnets, these are the {MAX_SUBNETS} with the most flows", subnets.len());
    }
    let mut subnets = Vec::from_iter(subnets);
    subnets.sort_by_key(|(_, flows)| Reverse(*flows));
    subnets
        .into_iter()
        .take(MAX_SUBNETS)
        .for_each(|(prefix, _)| _ = rows.entry(Subject::Prefix(prefix)).or_default());
    Ok(rows)
}
