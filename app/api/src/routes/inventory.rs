//! What the inventory and the overrides say of switches, ports and addresses.

use std::net::IpAddr;

use hopscope_inventory::{Entry, NameLists, Subject};
use hopscope_model::{LinkKey, Listing, parse_number};
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::Context;
use crate::route::{ApiResult, LIMIT, Parameter, Route, json, routes};
use crate::{ApiError, Parameters};

const LISTS: [&str; 3] = ["nodes", "ports", "prefixes"];
const NAMES: &[Parameter] = &[
    Parameter::optional::<String>("include", "The lists to fill, with commas between them; all unless given"),
    Parameter::optional::<String>(
        "search",
        "Text that a name or a label holds, or an address that a prefix holds",
    ),
    Parameter::optional::<bool>("unnamed", "Whether rows without a name are listed too"),
    Parameter { help: "The most items in each list: 1 to 1,000, and all unless given", ..LIMIT },
];

pub fn routes() -> Vec<Route> {
    routes![
        /// The names and labels of nodes, ports and prefixes
        Reader GET("/api/v1/names", "names", names).takes(NAMES),
        /// The `detect` thresholds and periods in force, by their keys
        ///
        /// With a `node`, they are those of that place, with its overrides.
        Reader GET("/api/v1/thresholds", "thresholds", thresholds).filters(Listing::Thresholds),
    ]
}

fn list_numbers(text: &str) -> Result<Vec<usize>, String> {
    let number = |list: &str| LISTS.iter().position(|known| *known == list.trim());
    text.split(',')
        .map(|list| number(list).ok_or_else(|| format!("`{list}` is not nodes, ports or prefixes")))
        .collect()
}

async fn names(context: Context, mut parameters: Parameters) -> ApiResult<NameLists> {
    let (lists, limit) = (parameters.take("include", list_numbers)?, parameters.limit()?);
    let search = parameters.take("search", |text| Ok(text.trim().to_lowercase()))?;
    let (unnamed, inventory) =
        (parameters.take("unnamed", parse_number)?.unwrap_or(false), context.inventory());
    parameters.finish()?;
    let address = search.as_ref().and_then(|text| text.parse::<IpAddr>().ok());
    let is_wanted = move |(subject, entry): &(Subject, &Entry)| {
        let (list, holds_address) = match subject {
            Subject::Node(_) => (0, false),
            Subject::Port(..) => (1, false),
            Subject::Prefix(prefix) => (2, address.is_some_and(|address| prefix.contains(&address))),
        };
        let mut texts = entry.labels.iter().map(|(_, value)| value).chain([&*entry.name]);
        (unnamed || !entry.name.is_empty())
            && lists.as_ref().is_none_or(|lists| lists.contains(&list))
            && search
                .as_ref()
                .is_none_or(|it| holds_address || texts.any(|text| text.to_lowercase().contains(it)))
    };
    context
        .query(move |_| json(NameLists::of(inventory.rows().filter(is_wanted), limit.unwrap_or(usize::MAX))))
        .await
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Thresholds {
    hop_latency: u64,
    flow_latency: u64,
    queue_occupancy: u32,
    queue_congestion: u32,
    link_utilization: u32,
    congestion_high: u32,
    congestion_low: u32,
    congestion_silence: u64,
    refresh: u64,
    expiry: u64,
}

async fn thresholds(context: Context, mut parameters: Parameters) -> ApiResult<Thresholds> {
    let place = parameters.filters(Listing::Thresholds)?;
    parameters.finish()?;
    let general = context.blocking(|appliance| appliance.thresholds()).await?;
    let rules = match place.node {
        Some(node) => general.at(LinkKey::new(node.id, place.egress_port), place.queue_id).into_owned(),
        None if place.parameters().is_empty() => general,
        None => return Err(ApiError::BadRequest("node: a port or a queue needs it".into())),
    };
    json(Thresholds {
        hop_latency: rules.hop_latency.width(),
        flow_latency: rules.flow_latency.width(),
        queue_occupancy: rules.queue_occupancy.width() as u32,
        queue_congestion: rules.queue_congestion.width() as u32,
        link_utilization: rules.link_utilization.width() as u32,
        congestion_high: rules.congestion_high,
        congestion_low: rules.congestion_low,
        congestion_silence: rules.congestion_silence.0,
        refresh: rules.refresh.0,
        expiry: rules.expiry.0,
    })
}
