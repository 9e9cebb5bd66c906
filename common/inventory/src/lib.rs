//! The names and labels of switches, ports and addresses: from a CSV file, from `[names]`, or from an appliance.

mod config;
mod entry;
mod find;
mod inventory;
mod lists;
mod prefix_table;
mod read;
mod selector;
mod shared;
#[cfg(test)]
mod tests;
mod write;

pub use config::{InventoryConfig, NamesConfig};
pub use entry::{Entry, Labels, Rows, Subject};
pub use inventory::Inventory;
pub use lists::NameLists;
pub use read::Reader;
pub use selector::{IdOrName, LabelQuery, Selector};
pub use shared::SharedInventory;
pub use write::write_csv;
