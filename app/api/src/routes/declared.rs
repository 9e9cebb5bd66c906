//! The stores and lists that users declare.

use axum::extract::Path;
use hopscope_collector::{ListConfig, StoreConfig};
use hopscope_model::Page;
use hopscope_wire::memory::MAX_COPIES;
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::Context;
use crate::route::{ApiResult, CURSOR, LIMIT, Parameter, Route, json, routes, single_page};
use crate::{ApiError, Parameters};

pub const KEY: Parameter =
    Parameter::optional::<String>("key", "A number, or hexadecimal after `0x`. It must be given");
const AGREE: Parameter =
    Parameter::optional::<u8>("agree", "The copies that must hold the value: 1 to 4, and 1 unless given");

pub fn routes() -> Vec<Route> {
    routes![
        /// The declared stores
        Reader GET("/api/v1/stores", "stores", stores),
        /// A key's value in a store
        ///
        /// It reads all four of the key's slots and gives the value that most of them hold, or the earliest
        /// copy's among equals.
        Reader GET("/api/v1/stores/{name}", "lookUp", look_up).takes(&[KEY, AGREE]),
        /// The declared lists
        Reader GET("/api/v1/lists", "lists", lists),
        /// A list's entries, oldest first
        Reader GET("/api/v1/lists/{name}", "entries", entries).takes(&[LIMIT, CURSOR]),
    ]
}

pub fn hexadecimal(bytes: &[u8]) -> String {
    format!("0x{}", hex::encode(bytes))
}

pub fn required<T>(value: Option<T>, name: &str) -> Result<T, ApiError> {
    value.ok_or_else(|| ApiError::BadRequest(format!("{name}: it is missing")))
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
    ApiError::NotFound(format!("there is no {kind} `{name}`; collector.{kind}s declares {declared}"))
}

async fn stores(context: Context, parameters: Parameters) -> ApiResult<Page<StoreConfig>> {
    parameters.finish()?;
    let declared = context.blocking(|appliance| appliance.declared()).await?;
    single_page(declared.stores.iter().map(|store| store.config.clone()).collect())
}

async fn lists(context: Context, parameters: Parameters) -> ApiResult<Page<ListConfig>> {
    parameters.finish()?;
    let declared = context.blocking(|appliance| appliance.declared()).await?;
    single_page(declared.lists.iter().map(|list| list.config.clone()).collect())
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Lookup {
    key: String,
    /// In hexadecimal, or null if fewer than `agree` copies hold it.
    value: Option<String>,
    /// The slots that hold the value.
    copies: usize,
}

async fn look_up(
    context: Context,
    Path(name): Path<String>,
    mut parameters: Parameters,
) -> ApiResult<Lookup> {
    let declared = context.blocking(|appliance| appliance.declared()).await?;
    let store = declared.stores.iter().find(|store| store.config.name == name);
    let store = store
        .ok_or_else(|| undeclared("store", &name, declared.stores.iter().map(|store| &*store.config.name)))?;
    let key = parameters.take("key", |text| parse_key(text, store.config.key_bytes.into()))?;
    let agree = parameters.count("agree", MAX_COPIES)?.unwrap_or(1);
    parameters.finish()?;
    let key = required(key, "key")?;

    let (value, copies) = store.look_up(&key).unwrap_or_default();
    json(Lookup { key: hexadecimal(&key), value: (copies >= agree).then(|| hexadecimal(&value)), copies })
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct ListPage {
    items: Vec<ListEntry>,
    /// Always given, so that a later request can go on from here.
    next: String,
    /// Entries that were overwritten before this request came to them.
    missed: u32,
}

#[derive(Serialize, JsonSchema)]
struct ListEntry {
    sequence: u32,
    /// In hexadecimal.
    value: String,
}

async fn entries(
    context: Context,
    Path(name): Path<String>,
    mut parameters: Parameters,
) -> ApiResult<ListPage> {
    let paging = parameters.paging()?;
    parameters.finish()?;
    context
        .blocking(move |appliance| {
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
            let entry =
                |(sequence, value): (u32, Vec<u8>)| ListEntry { sequence, value: hexadecimal(&value) };
            let next = format!("{:x}-{}", declared.run, entries.next);
            json(ListPage {
                items: entries.items.into_iter().map(entry).collect(),
                next,
                missed: entries.missed,
            })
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
