//! The routes of traffic: each epoch's answer, and the Key-Increment counters.

use std::net::IpAddr;
use std::str::FromStr;

use axum::Json;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use hopscope_model::{FlowKey, Listing, parse_protocol};
use hopscope_sketches::Rank;
use hopscope_wire::memory::{CounterStore, MAX_COPIES};
use hopscope_wire::record::MAX_KEY_LEN;
use serde_json::json;

use crate::api::{ApiResult, Context, Pairs};
use crate::parameters::Parameters;
use crate::{ApiError, parse_key};

const DEFAULT_KEY_LEN: usize = 4;

fn optional<T: FromStr<Err: ToString>>(
    parameters: &mut Parameters,
    name: &str,
) -> Result<Option<T>, ApiError> {
    parameters.take(name, |text| {
        text.trim().parse().map_err(|error: T::Err| format!("`{text}` is not usable: {}", error.to_string()))
    })
}

fn bad(cause: impl Into<String>) -> ApiError {
    ApiError::BadRequest(cause.into())
}

fn required<T>(value: Option<T>, name: &str) -> Result<T, ApiError> {
    value.ok_or_else(|| bad(format!("{name}: it is missing")))
}

/// `answer` is null until an epoch has ended.
pub async fn answer(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let (filters, paging) = (parameters.filters(Listing::Traffic)?, parameters.paging()?);
    let (filter, at) = (filters.flow_filter(crate::now()), filters.at(crate::now()));
    let rank = parameters.take("by", Rank::from_str)?;
    if parameters.has("since") || paging.cursor.is_some() {
        return Err(bad("since, cursor: an answer is of one epoch, which `at` chooses"));
    }
    parameters.finish()?;
    let traffic = context.answer(|appliance| appliance.traffic()).await?;
    let answers = traffic.answers();
    let chosen = answers.iter().find(|answer| {
        at.is_none_or(|at| (answer.summary.epoch.start..answer.summary.epoch.end).contains(&at))
    });
    if at.is_some() && chosen.is_none() {
        return Err(bad(format!("at: none of the {} epochs that are kept covers that time", answers.len())));
    }
    let mut narrowed = chosen.map(|answer| answer.narrowed(&filter, rank.unwrap_or_default(), paging.limit));
    for hitter in narrowed.iter_mut().flat_map(|answer| &mut answer.heavy_hitters) {
        let total = traffic.counters(CounterStore::Flows).of_flow(&hitter.flow);
        hitter.total = (total.packets > 0).then_some(total);
    }
    Ok(Json(json!({"answer": narrowed})).into_response())
}

pub async fn epochs(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    Parameters::new(pairs).finish()?;
    let answers = context.answer(|appliance| Ok(appliance.traffic()?.answers())).await?;
    let items = answers.iter().map(|answer| {
        let mut item = json!(answer.summary);
        item["largest_change"] = json!(answer.heavy_changes.first());
        item["largest_spreader"] = json!(answer.superspreaders.first());
        item
    });
    Ok(Json(json!({"items": Vec::from_iter(items), "next": null})).into_response())
}

pub async fn flow(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut given = Parameters::new(pairs);
    let [src, dst] = ["src_ip", "dst_ip"].map(|name| required(optional::<IpAddr>(&mut given, name)?, name));
    let [src_port, dst_port] =
        ["src_port", "dst_port"].map(|name| required(optional(&mut given, name)?, name));
    let protocol = required(given.take("protocol", parse_protocol)?, "protocol")?;
    let flow = FlowKey::new(src?, dst?, protocol, src_port?, dst_port?)
        .ok_or_else(|| bad("dst_ip: it is not of the same family as src_ip"))?
        .with_vlan(optional(&mut given, "vlan")?.unwrap_or(0))
        .with_vni(optional(&mut given, "vni")?);
    given.finish()?;
    let traffic = context.answer(|appliance| appliance.traffic()).await?;
    let counters = traffic.counters(CounterStore::Flows);
    let (total, chance) =
        (counters.of_flow(&flow), counters.overcount_chance(CounterStore::Flows.usual_copies().into()));
    let basis = traffic.answers().iter().map(|it| &it.summary).find(|it| it.packets > 0).map(|it| it.basis);
    let answer = json!({
        "flow": flow, "packets": total.packets, "bytes": total.bytes, "overcount_chance": chance, "basis": basis,
    });
    Ok(Json(answer).into_response())
}

/// Of the store that is open to other systems.
pub async fn counter(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let copies = optional(&mut parameters, "copies")?.unwrap_or(CounterStore::Open.usual_copies().into());
    let key_len = optional(&mut parameters, "key_bytes")?.unwrap_or(DEFAULT_KEY_LEN);
    if !(1..=MAX_COPIES).contains(&copies) {
        return Err(bad(format!("copies: it must be from 1 to {MAX_COPIES}")));
    }
    if !(4..=MAX_KEY_LEN).contains(&key_len) || !key_len.is_multiple_of(4) {
        return Err(bad(format!("key_bytes: it must be a multiple of 4 up to {MAX_KEY_LEN}")));
    }
    let key = required(parameters.take("key", |text| parse_key(text, key_len))?, "key")?;
    parameters.finish()?;
    let traffic = context.answer(|appliance| appliance.traffic()).await?;
    let counters = traffic.counters(CounterStore::Open);
    let ([value, second_value], chance) = (counters.look_up(&key, copies), counters.overcount_chance(copies));
    let key = format!("0x{}", hex::encode(key));
    Ok(Json(json!({"key": key, "value": value, "second_value": second_value, "overcount_chance": chance}))
        .into_response())
}
