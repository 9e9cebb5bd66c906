//! `[[collector.stores]]` and `[[collector.lists]]`.

use hopscope_wire::memory::{SizeClass, SlotLayout};
use serde::{Deserialize, Serialize};

/// Of each kind.
const MAX_DECLARED: usize = 64;
const MAX_NAME_LEN: usize = 64;

/// The defaults suit the published DTA prototype.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    pub name: String,
    /// What reports call it.
    pub id: u8,
    pub key_bytes: u8,
    pub value_bytes: u8,
    /// Keep a checksum in place of the key.
    pub checksum_only: bool,
    pub slots: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListConfig {
    pub name: String,
    pub id: u8,
    pub entry_bytes: u8,
    pub entries: u32,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self {
            name: String::new(),
            id: 0,
            key_bytes: 4,
            value_bytes: 4,
            checksum_only: false,
            slots: 1 << 20,
        }
    }
}

impl Default for ListConfig {
    fn default() -> Self {
        Self { name: String::new(), id: 0, entry_bytes: 4, entries: 1 << 16 }
    }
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

/// Each is a name, an ID and a number of cells.
fn check_common(key: &str, cells_key: &str, declared: &[(&str, u8, u32)]) -> Result<(), String> {
    if declared.len() > MAX_DECLARED {
        return Err(format!("collector.{key}: there can be {MAX_DECLARED} at most"));
    }
    for (at, (name, id, cells)) in declared.iter().enumerate() {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let fault = if !is_plain || !(1..=MAX_NAME_LEN).contains(&name.len()) {
            format!("name must be 1 to {MAX_NAME_LEN} letters, digits, hyphens or underscores")
        } else if declared[..at].iter().any(|(other, ..)| other == name) {
            format!("name `{name}` is used twice")
        } else if declared[..at].iter().any(|(_, other, _)| other == id) {
            format!("id {id} is used twice")
        } else if !cells.is_power_of_two() || !(16..=1 << 30).contains(cells) {
            format!("{cells_key} must be a power of two from 16 to {}, not {cells}", 1 << 30)
        } else {
            continue;
        };
        return Err(format!("collector.{key}[{at}].{fault}"));
    }
    Ok(())
}

pub fn check(stores: &[StoreConfig], lists: &[ListConfig]) -> Result<(), String> {
    let body_len = SizeClass::Large.body_len();
    check_common(
        "stores",
        "slots",
        &Vec::from_iter(stores.iter().map(|store| (&*store.name, store.id, store.slots))),
    )?;
    check_common(
        "lists",
        "entries",
        &Vec::from_iter(lists.iter().map(|list| (&*list.name, list.id, list.entries))),
    )?;
    if let Some(at) = stores.iter().position(|store| !store.layout().is_sound()) {
        return Err(format!(
            "collector.stores[{at}]: key_bytes must be a multiple of 4, neither it nor value_bytes may be 0, \
             and together they may be {body_len} at most"
        ));
    }
    match lists.iter().position(|list| !(1..=body_len).contains(&list.entry_bytes.into())) {
        Some(at) => Err(format!("collector.lists[{at}].entry_bytes must be from 1 to {body_len}")),
        None => Ok(()),
    }
}
