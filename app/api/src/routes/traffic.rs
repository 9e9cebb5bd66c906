//! Each epoch's traffic, and the Key-Increment counters.

use std::net::IpAddr;
use std::str::FromStr;

use hopscope_model::{EndNames, FlowKey, Listing, Page, Prefixes, parse_number};
use hopscope_sketches::{Basis, HeavyChange, Rank, Summary, Superspreader, TrafficReport, Volume};
use hopscope_wire::memory::{CounterStore, MAX_COPIES};
use hopscope_wire::record::MAX_KEY_LEN;
use schemars::{JsonSchema, json_schema};
use serde::Serialize;

use super::declared::{KEY, hexadecimal, parse_key, required};
use crate::context::Context;
use crate::route::{ApiResult, LIMIT, Parameter, Route, json, routes, single_page};
use crate::{ApiError, Parameters, now};

const DEFAULT_KEY_LEN: usize = 4;

const BY: Parameter = Parameter {
    schema: |_| json_schema!({"enum": ["packets", "bytes"]}),
    ..Parameter::optional::<String>("by", "What orders the largest flows, which is packets unless given")
};
pub const ONE_FLOW: &[Parameter] = &[
    Parameter::required::<String>("src_ip", "The source address, or a name that stands for it alone"),
    Parameter::required::<String>("dst_ip", "The destination address, or a name that stands for it alone"),
    Parameter::required::<u16>("src_port", "The source port"),
    Parameter::required::<u16>("dst_port", "The destination port"),
    Parameter::required::<String>("protocol", "The IP protocol's name or number"),
    Parameter::optional::<u16>("vlan", "The flow's VLAN, if it has one"),
    Parameter::optional::<u32>("vni", "The flow's VNI, if it has one"),
    Parameter::optional::<u32>("qp", "One of its RoCEv2 queue pairs. Without it, all of them are meant"),
];
const ONE_COUNTER: &[Parameter] = &[
    Parameter { is_required: true, ..KEY },
    Parameter::optional::<u8>(
        "copies",
        "The copies that the key is written with: 1 to 4, and 2 unless given",
    ),
    Parameter::optional::<u8>("key_bytes", "The key's length: a multiple of 4, and 4 unless given"),
];

pub fn routes() -> Vec<Route> {
    routes![
        /// One epoch's largest flows, changes and rates
        ///
        /// It gives the last epoch, unless `at` is a time within another of the last 120. A field that ends in
        /// `_error` says how far the truth may lie from the estimate beside it, with 99% confidence.
        Reader GET("/api/v1/traffic", "traffic", traffic).filters(Listing::Traffic).takes(&[BY, LIMIT]),
        /// The summaries of the epochs that are kept
        Reader GET("/api/v1/traffic/epochs", "epochs", epochs),
        /// One flow's packets and bytes since the collector started
        Reader GET("/api/v1/traffic/flow", "flowTotals", flow).takes(ONE_FLOW),
        /// A Key-Increment counter of the store that is open to other systems
        Reader GET("/api/v1/counters", "counter", counter).takes(ONE_COUNTER),
    ]
}

fn bad(cause: impl Into<String>) -> ApiError {
    ApiError::BadRequest(cause.into())
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Traffic {
    /// Null until an epoch has ended.
    answer: Option<TrafficReport>,
}

async fn traffic(context: Context, mut parameters: Parameters) -> ApiResult<Traffic> {
    let (filters, paging) = (parameters.filters(Listing::Traffic)?, parameters.paging()?);
    let (filter, at) = (filters.flow_filter(now()), filters.at(now()));
    let rank = parameters.take("by", Rank::from_str)?;
    if parameters.has("since") || paging.cursor.is_some() {
        return Err(bad("since, cursor: an answer is of one epoch, which `at` chooses"));
    }
    parameters.finish()?;
    let traffic = context.blocking(|appliance| appliance.traffic()).await?;
    let reports = traffic.answers();
    let chosen = reports.iter().find(|report| {
        at.is_none_or(|at| (report.summary.epoch.start..report.summary.epoch.end).contains(&at))
    });
    if at.is_some() && chosen.is_none() {
        return Err(bad(format!("at: none of the {} epochs that are kept covers that time", reports.len())));
    }
    let mut answer = chosen.map(|report| report.narrowed(&filter, rank.unwrap_or_default(), paging.limit));
    for hitter in answer.iter_mut().flat_map(|report| &mut report.heavy_hitters) {
        let total = traffic.counters(CounterStore::Flows).of_flow(&hitter.flow);
        hitter.total = (total.packets > 0).then_some(total);
    }
    json(Traffic { answer: answer.map(|report| report.named(&*context.inventory())) })
}

#[derive(Serialize, JsonSchema)]
struct EpochSummary {
    #[serde(flatten)]
    summary: Summary,
    largest_change: Option<HeavyChange>,
    largest_spreader: Option<Superspreader>,
}

async fn epochs(context: Context, parameters: Parameters) -> ApiResult<Page<EpochSummary>> {
    parameters.finish()?;
    let reports = context.blocking(|appliance| Ok(appliance.traffic()?.answers())).await?;
    let names = context.inventory();
    let summaries = reports.iter().map(|report| EpochSummary {
        summary: report.summary.clone(),
        largest_change: report.heavy_changes.first().map(|it| it.clone().named(&*names)),
        largest_spreader: report.superspreaders.first().map(|it| it.clone().named(&*names)),
    });
    single_page(summaries.collect())
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct FlowTotals {
    flow: FlowKey,
    #[serde(flatten)]
    names: EndNames,
    #[serde(flatten)]
    total: Volume,
    /// The chance that other flows share all its slots, which makes the counts too high.
    overcount_chance: f64,
    /// What the last epoch with traffic counted.
    basis: Option<Basis>,
}

fn one_address(prefixes: Option<Prefixes>, name: &str) -> Result<IpAddr, ApiError> {
    match required(prefixes, name)?.list() {
        [only] if only.prefix_len() == only.max_prefix_len() => Ok(only.addr()),
        _ => Err(bad(format!("{name}: it must stand for one address"))),
    }
}

/// Takes the parameters of [`ONE_FLOW`].
pub fn one_flow(given: &mut Parameters) -> Result<FlowKey, ApiError> {
    // A watch has the filters of a flow's key, and no others.
    let key = given.filters(Listing::Watch)?;
    let protocol = required(key.protocol, "protocol")?;
    let (src, dst) = (one_address(key.src_ip, "src_ip")?, one_address(key.dst_ip, "dst_ip")?);
    let (src_port, dst_port) = (required(key.src_port, "src_port")?, required(key.dst_port, "dst_port")?);
    let flow = FlowKey::new(src, dst, protocol, src_port, dst_port)
        .ok_or_else(|| bad("dst_ip: it is not of the same family as src_ip"))?
        .with_vlan(given.take("vlan", parse_number)?.unwrap_or(0))
        .with_vni(given.take("vni", parse_number)?);
    let qp = key.qp.unwrap_or(0);
    if qp != 0 && !flow.is_roce() {
        return Err(bad("qp: only UDP to port 4791 has queue pairs"));
    }
    Ok(flow.with_qp(qp))
}

async fn flow(context: Context, mut given: Parameters) -> ApiResult<FlowTotals> {
    let flow = one_flow(&mut given)?;
    given.finish()?;
    let traffic = context.blocking(|appliance| appliance.traffic()).await?;
    let counters = traffic.counters(CounterStore::Flows);
    json(FlowTotals {
        flow,
        names: EndNames::of(&flow, &*context.inventory()),
        total: counters.of_flow(&flow),
        overcount_chance: counters.overcount_chance(CounterStore::Flows.usual_copies().into()),
        basis: traffic.answers().iter().map(|it| &it.summary).find(|it| it.packets > 0).map(|it| it.basis),
    })
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Counter {
    key: String,
    value: u64,
    second_value: u64,
    /// The chance that other keys share all its slots, which makes the values too high.
    overcount_chance: f64,
}

async fn counter(context: Context, mut parameters: Parameters) -> ApiResult<Counter> {
    let copies = parameters.take("copies", parse_number)?.unwrap_or(CounterStore::Open.usual_copies().into());
    let key_len = parameters.take("key_bytes", parse_number)?.unwrap_or(DEFAULT_KEY_LEN);
    if !(1..=MAX_COPIES).contains(&copies) {
        return Err(bad(format!("copies: it must be from 1 to {MAX_COPIES}")));
    }
    if !(4..=MAX_KEY_LEN).contains(&key_len) || !key_len.is_multiple_of(4) {
        return Err(bad(format!("key_bytes: it must be a multiple of 4 up to {MAX_KEY_LEN}")));
    }
    let key = required(parameters.take("key", |text| parse_key(text, key_len))?, "key")?;
    parameters.finish()?;
    let traffic = context.blocking(|appliance| appliance.traffic()).await?;
    let counters = traffic.counters(CounterStore::Open);
    let [value, second_value] = counters.look_up(&key, copies);
    json(Counter {
        key: hexadecimal(&key),
        value,
        second_value,
        overcount_chance: counters.overcount_chance(copies),
    })
}
