//! The stores and lists that users declare. Nothing drains them: they are read when they are asked for.

mod config;
mod list;
mod store;

use std::io;

pub(crate) use config::check;
pub use config::{ListConfig, StoreConfig};
pub use list::{DeclaredList, Entries};
pub use store::DeclaredStore;

use crate::CollectorConfig;

pub struct Declared {
    /// Differs from one run of the collector to the next.
    pub run: u64,
    pub stores: Vec<DeclaredStore>,
    pub lists: Vec<DeclaredList>,
}

impl Declared {
    pub(crate) fn new(config: &CollectorConfig, run: u64) -> io::Result<Self> {
        Ok(Self {
            run,
            stores: config
                .stores
                .iter()
                .map(|store| DeclaredStore::new(store, config.pages()))
                .collect::<Result<_, _>>()?,
            lists: config
                .lists
                .iter()
                .map(|list| DeclaredList::new(list, config.pages()))
                .collect::<Result<_, _>>()?,
        })
    }
}
