//! Queries of a declared store.

use std::io;
use std::sync::Arc;

use hopscope_wire::memory::{self, MAX_CELL_LEN, MAX_COPIES};

use super::StoreConfig;
use crate::Region;
use crate::region::Pages;

pub struct DeclaredStore {
    pub config: StoreConfig,
    pub(crate) region: Arc<Region>,
}

impl DeclaredStore {
    pub(crate) fn new(config: &StoreConfig, pages: Pages) -> io::Result<Self> {
        let region = Region::with_pages(config.slots as usize * config.layout().cell_len(), pages)?;
        Ok(Self { config: config.clone(), region: Arc::new(region) })
    }

    /// The value that most of the key's slots hold, and how many they are. Of equals, the earlier copy wins.
    ///
    /// The key has the declared length.
    pub fn look_up(&self, key: &[u8]) -> Option<(Vec<u8>, usize)> {
        let (layout, slots) =
            (self.config.layout(), memory::slots_of(key, MAX_COPIES, self.config.slots as usize));
        let cell = &mut [0; MAX_CELL_LEN][..layout.cell_len()];
        let mut values = Vec::new();
        // Two copies that fell on one slot are one witness.
        for copy in (0..MAX_COPIES).filter(|copy| !slots[..*copy].contains(&slots[*copy])) {
            self.region.read(slots[copy] * cell.len(), cell);
            values.extend(layout.value_of(key, cell).map(<[u8]>::to_vec));
        }
        let votes = |value| values.iter().filter(|other| *other == value).count();
        values.iter().rev().map(|value| (value.clone(), votes(value))).max_by_key(|(_, votes)| *votes)
    }
}
