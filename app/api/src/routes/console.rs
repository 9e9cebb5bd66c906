//! What only the console asks.

use axum::Json;
use hopscope_explain::{History, Lookup, Order};
use hopscope_index::{FlowQuery, Rank};
use hopscope_model::{
    EventQuery, EventType, FlowFilter, FlowKey, Listing, MAX_PAGE, Nameable, Names, Span, parse_number,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::flows::live_topology;
use super::traffic::{ONE_FLOW, one_flow};
use crate::context::Context;
use crate::route::{ApiResult, CURSOR, LIMIT, Parameter, Route, custom, routes};
use crate::{ApiError, Parameters, Topology, now};

const MAX_ROWS: usize = 100_000;
const USUAL_PERIOD: Span = Span::from_secs(3600);

const ROWS: Parameter =
    Parameter { help: "The most items to give: 1 to 100,000, and 100 unless given", ..LIMIT };
const NODE: Parameter = Parameter::optional::<u32>("node", "The only node whose ports are given");
const PORT: Parameter = Parameter::optional::<u16>("egress_port", "The port by which the flows leave `node`");
const SORT: Parameter = Parameter::optional::<String>(
    "sort",
    "`first_seen`, `source`, `destination`, `path` or `latency`, after a `-` for the greatest first",
);

pub fn routes() -> Vec<Route> {
    routes![
        /// The console's list of collectors
        ///
        /// The routes under `/api/v1/console` can differ from one release to the next, so programs should use others.
        Reader GET("/api/v1/console/collectors", "consoleCollectors", collectors),
        /// The console's map: live, or the flows at `until` with the deepest queues and the drops from `since` on
        Reader GET("/api/v1/console/map", "consoleMap", map).filters(Listing::Gaps).takes(&[NODE]),
        /// The console's list of flows, in any order
        Reader GET("/api/v1/console/flows", "consoleFlows", flows).filters(Listing::Paths).takes(&[PORT, SORT, ROWS, CURSOR]),
        /// The console's history of one flow
        Reader GET("/api/v1/console/flow", "consoleFlow", flow).filters(Listing::Gaps).takes(ONE_FLOW),
        /// The console's list of episodes of congestion
        Reader GET("/api/v1/console/episodes", "consoleEpisodes", episodes).filters(Listing::Why).takes(&[ROWS]),
    ]
}

/// Its fields are left out of the manual.
type Private = ApiResult<Map<String, Value>>;

fn private(body: impl Serialize) -> Private {
    custom(Json(body))
}

async fn collectors(context: Context, parameters: Parameters) -> Private {
    parameters.finish()?;
    let items = context.profile.peers.iter().map(|peer| json!({"name": peer.name, "is_own": peer.is_own}));
    private(json!({"items": Vec::from_iter(items)}))
}

async fn map(context: Context, mut parameters: Parameters) -> Private {
    let EventQuery { filter, until, .. } = parameters.filters(Listing::Gaps)?.event_query(now());
    let node = parameters.take("node", parse_number)?;
    parameters.finish()?;
    let rules = context.blocking(|appliance| appliance.thresholds()).await?;
    let Some(until) = until else {
        let topology = live_topology(&context).await?;
        return context.query(move |_| private(topology.into_snapshot(now()).rows(node, &rules))).await;
    };
    context
        .query(move |appliance| {
            let (mut past, period) =
                (appliance.index()?.past(Vec::new()), (filter.since.unwrap_or(until), until));
            let topology = Topology::during(&mut past, &appliance.statistics()?, period)?;
            private(topology.into_snapshot(until).rows(node, &rules))
        })
        .await
}

fn parse_rank(text: &str) -> Option<Rank> {
    let (value, tie) = text.split_at_checked(32)?;
    u128::from_str_radix(value, 16).ok().zip(u64::from_str_radix(tie, 16).ok())
}

async fn flows(context: Context, mut parameters: Parameters) -> Private {
    let filters = parameters.filters(Listing::Paths)?;
    let sort =
        parameters.take("sort", |text| Ok((text.trim_start_matches('-').parse()?, text.starts_with('-'))))?;
    let (order, is_descending) = sort.unwrap_or((Default::default(), true));
    let query = FlowQuery {
        filter: filters.flow_filter(now()),
        egress_port: parameters.take("egress_port", parse_number)?,
        order,
        is_descending,
        after: parameters
            .take("cursor", |text| parse_rank(text).ok_or("no page of flows gave that".into()))?,
        limit: parameters.count("limit", MAX_ROWS)?.unwrap_or(100),
    };
    parameters.finish()?;
    if query.egress_port.is_some() && query.filter.node.is_none() {
        return Err(ApiError::BadRequest("egress_port: a port needs its node".into()));
    }
    let names = context.inventory();
    context
        .query(move |appliance| {
            let mut past = appliance.index()?.past(Vec::new());
            let ranked = past.ranked_flows(&query, filters.at(now()).unwrap_or_else(now))?;
            let (found, before) = (ranked.found, ranked.before);
            let items = found
                .items
                .iter()
                .map(|((value, tie), flow)| (format!("{value:032x}{tie:016x}"), flow.named(&*names)));
            let items = Vec::from_iter(items);
            private(
                json!({"items": items, "before": before, "more": found.more, "is_partial": found.is_partial}),
            )
        })
        .await
}

async fn flow(context: Context, mut parameters: Parameters) -> Private {
    let (mut query, flow) =
        (parameters.filters(Listing::Gaps)?.event_query(now()), one_flow(&mut parameters)?);
    parameters.finish()?;
    query.filter = FlowFilter { since: query.filter.since, ..FlowFilter::of(&flow) };
    let names = context.inventory();
    let since = *query.filter.since.get_or_insert(query.until.unwrap_or_else(now) - USUAL_PERIOD);
    context
        .query(move |appliance| {
            let (mut past, tenant) = (appliance.index()?.past(Vec::new()), (flow.vlan(), flow.vni()));
            let is_wanted =
                |flow: &FlowKey| query.filter.matches_key(flow) && (flow.vlan(), flow.vni()) == tenant;
            let history = past.flow_history(is_wanted, (since, query.until.unwrap_or_else(now)))?;
            let mut counts = past.events(
                &EventQuery { types: vec![EventType::Roce], ..query.clone() },
                Order::Newest,
                MAX_PAGE,
            )?;
            counts.items.retain(|event| event.body.flow().is_some_and(is_wanted));
            let ends = [flow.src_ip(), flow.dst_ip()].map(|address| names.address(address));
            private(json!({"history": history, "roce": counts, "ends": ends}))
        })
        .await
}

async fn episodes(context: Context, mut parameters: Parameters) -> Private {
    let filters = parameters.filters(Listing::Why)?;
    let EventQuery { filter, until, egress_port, queue_id, .. } = filters.event_query(now());
    let (id, limit) =
        (filters.event.map(|id| id.digest), parameters.count("limit", MAX_ROWS)?.unwrap_or(100));
    parameters.finish()?;
    let lookup = Lookup { filter, until, egress_port, queue_id, id, limit, ..Lookup::default() };
    let ongoing =
        context.blocking(|appliance| Ok(appliance.ongoing_congestion().unwrap_or_default())).await?;
    context.query(|it| private(hopscope_explain::episodes(&mut it.index()?.past(ongoing), lookup)?)).await
}
