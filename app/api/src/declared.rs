//! The routes of the stores and lists that users declare.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use hopscope_wire::memory::MAX_COPIES;
use serde_json::json;

use crate::ApiError;
use crate::api::{ApiResult, Context, Pairs};
use crate::parameters::Parameters;

fn hexadecimal(bytes: &[u8]) -> String {
    format!("0x{}", hex::encode(bytes))
}

/// A decimal number, or hexadecimal after `0x`, as a big-endian key of this length.
pub fn parse_key(text: &str, len: usize) -> Result<Vec<u8>, String> {
    let text = text.trim();
    let bytes = match text.strip_prefix("0x").or(text.strip_prefix("0X")).filter(|digits| !digits.is_empty())
    {
        Some(digits) => hex::decode(format!("{}{digits}", "0".repeat(digits.len() % 2))).ok(),
        None => text.parse::<u128>().ok().map(|number| number.to_be_bytes().to_vec()),
    };
    let bytes = bytes.ok_or_else(|| format!("`{text}` is neither a number nor 0x and hexadecimal digits"))?;
    let (excess, key) = bytes.split_at(bytes.len().saturating_sub(len));
    if excess.iter().any(|byte| *byte != 0) {
        return Err(format!("`{text}` does not fit the store's keys of {len} bytes"));
    }
    Ok([&vec![0; len - key.len()], key].concat())
}

fn undeclared<'a>(kind: &str, name: &str, declared: impl Iterator<Item = &'a str>) -> ApiError {
    let declared = declared.collect::<Vec<_>>().join(", ");
    let declared = if declared.is_empty() { "none" } else { &declared };
    ApiError::Undeclared(format!("there is no {kind} `{name}`; collector.{kind}s declares {declared}"))
}

pub async fn stores(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    Parameters::new(pairs).finish()?;
    let declared = context.answer(|appliance| appliance.declared()).await?;
    let items: Vec<_> = declared.stores.iter().map(|store| &store.config).collect();
    Ok(Json(json!({"items": items, "next": null})).into_response())
}

pub async fn lists(State(context): State<Context>, Query(pairs): Pairs) -> ApiResult {
    Parameters::new(pairs).finish()?;
    let declared = context.answer(|appliance| appliance.declared()).await?;
    let items: Vec<_> = declared.lists.iter().map(|list| &list.config).collect();
    Ok(Json(json!({"items": items, "next": null})).into_response())
}

pub async fn look_up(
    State(context): State<Context>,
    Path(name): Path<String>,
    Query(pairs): Pairs,
) -> ApiResult {
    let declared = context.answer(|appliance| appliance.declared()).await?;
    let store = declared.stores.iter().find(|store| store.config.name == name);
    let store = store
        .ok_or_else(|| undeclared("store", &name, declared.stores.iter().map(|store| &*store.config.name)))?;
    let mut parameters = Parameters::new(pairs);
    let key = parameters.take("key", |text| parse_key(text, store.config.key_bytes.into()))?;
    let agree = parameters.take("agree", |text| {
        let agree = text.trim().parse().ok().filter(|agree| (1..=MAX_COPIES).contains(agree));
        agree.ok_or_else(|| format!("`{text}` is not a number from 1 to {MAX_COPIES}"))
    })?;
    parameters.finish()?;
    let key = key.ok_or_else(|| ApiError::BadRequest("key: it is missing".to_owned()))?;

    let (value, copies) = store.look_up(&key).unwrap_or_default();
    let value = (copies >= agree.unwrap_or(1)).then(|| hexadecimal(&value));
    Ok(Json(json!({"key": hexadecimal(&key), "value": value, "copies": copies})).into_response())
}

pub async fn entries(
    State(context): State<Context>,
    Path(name): Path<String>,
    Query(pairs): Pairs,
) -> ApiResult {
    let mut parameters = Parameters::new(pairs);
    let paging = parameters.paging()?;
    parameters.finish()?;
    context
        .answer(move |appliance| {
            let declared = appliance.declared()?;
            let list = declared.lists.iter().find(|list| list.config.name == name);
            let list = list.ok_or_else(|| {
                undeclared("list", &name, declared.lists.iter().map(|list| &*list.config.name))
            })?;
            // The cursor names the run as well, since a list begins again when its collector does.
            let bad_cursor = || {
                ApiError::BadRequest(
                    "cursor: no page of this list gave that since the collector started".to_owned(),
                )
            };
            let position =
                |cursor: &String| cursor.strip_prefix(&format!("{:x}-", declared.run))?.parse().ok();
            let from =
                paging.cursor.as_ref().map(|cursor| position(cursor).ok_or_else(bad_cursor)).transpose()?;
            let entries = list.read(from, paging.limit).ok_or_else(bad_cursor)?;
            let items = entries
                .items
                .iter()
                .map(|(sequence, value)| json!({"sequence": sequence, "value": hexadecimal(value)}));
            let next = format!("{:x}-{}", declared.run, entries.next);
            Ok(Json(json!({"items": Vec::from_iter(items), "next": next, "missed": entries.missed}))
                .into_response())
        })
        .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_a_number_or_hexadecimal_that_fits() {
        for text in ["258", " 0x102", "0X00000000000102"] {
            assert_eq!(parse_key(text, 4), Ok(vec![0, 0, 1, 2]));
        }
        assert_eq!(parse_key("1", 20).unwrap(), [&[0; 19][..], &[1]].concat());
        assert!(["", "0x", "-1", "0xg", "0xé", "4294967296"].iter().all(|text| parse_key(text, 4).is_err()));
    }
}
