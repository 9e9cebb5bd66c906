//! `[[collector.stores]]` and `[[collector.lists]]`.

use hopscope_wire::memory::{SizeClass, SlotLayout};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

const MAX_NAME_LEN: usize = 64;

/// The defaults suit the published DTA prototype.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    /// The name by which queries ask for the store. Each store needs its own, of 1 to 64 letters, digits, hyphens and
    /// underscores.
    pub name: String,
    /// The number by which DTA reports name the store. Each store needs its own. Stores and lists count apart.
    pub id: u8,
    /// The length of a key in bytes, which is a multiple of 4.
    #[default = 4]
    #[schemars(range(min = 4, max = 244))]
    pub key_bytes: u8,
    /// The length of a value in bytes. A key and its value may have 248 bytes together.
    #[default = 4]
    #[schemars(range(min = 1, max = 244))]
    pub value_bytes: u8,
    /// Keeps a 32-bit checksum in place of the key, so a slot gives a wrong answer once in 4 billion.
    pub checksum_only: bool,
    /// The number of slots. Allow ten for each key.
    #[default(1 << 20)]
    #[schemars(range(min = 16, max = 1 << 30), extend("powerOfTwo" = true))]
    pub slots: u32,
}

#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListConfig {
    /// The name by which queries ask for the list. Each list needs its own, of 1 to 64 letters, digits, hyphens and
    /// underscores.
    pub name: String,
    /// The number by which DTA reports name the list. Each list needs its own.
    pub id: u8,
    /// The length of an entry in bytes.
    #[default = 4]
    #[schemars(range(min = 1, max = SizeClass::Large.body_len()))]
    pub entry_bytes: u8,
    /// The number of entries that the list holds.
    #[default(1 << 16)]
    #[schemars(range(min = 16, max = 1 << 30), extend("powerOfTwo" = true))]
    pub entries: u32,
}

impl StoreConfig {
    pub fn layout(&self) -> SlotLayout {
        SlotLayout {
            key_bytes: self.key_bytes,
            value_bytes: self.value_bytes,
            checksum_only: self.checksum_only,
        }
    }
}

fn check_names_and_ids(key: &str, declared: Vec<(&str, u8)>) -> Result<(), String> {
    for (at, (name, id)) in declared.iter().enumerate() {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let fault = if !is_plain || !(1..=MAX_NAME_LEN).contains(&name.len()) {
            format!("name must be 1 to {MAX_NAME_LEN} letters, digits, hyphens or underscores")
        } else if declared[..at].iter().any(|(other, _)| other == name) {
            format!("name `{name}` is used twice")
        } else if declared[..at].iter().any(|(_, other)| other == id) {
            format!("id {id} is used twice")
        } else {
            continue;
        };
        return Err(format!("collector.{key}[{at}].{fault}"));
    }
    Ok(())
}

pub fn check(stores: &[StoreConfig], lists: &[ListConfig]) -> Result<(), String> {
    let body_len = SizeClass::Large.body_len();
    check_names_and_ids("stores", stores.iter().map(|store| (&*store.name, store.id)).collect())?;
    check_names_and_ids("lists", lists.iter().map(|list| (&*list.name, list.id)).collect())?;
    if let Some(at) = stores.iter().position(|store| !store.layout().is_sound()) {
        return Err(format!(
            "collector.stores[{at}]: key_bytes must be a multiple of 4, and with value_bytes {body_len} at most"
        ));
    }
    Ok(())
}
