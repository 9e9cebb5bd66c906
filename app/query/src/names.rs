//! The inventory by which a question is read and its answer is written.

use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_inventory::{Inventory, NameLists, Rows};

use crate::cluster::Cluster;

impl Cluster {
    /// `own` takes precedence over the appliances'. `lists` are those to fetch.
    pub fn inventory(&mut self, own: &Inventory, lists: &str) -> Result<Arc<Inventory>> {
        let (mut rows, parameters) =
            (Rows::new(), [("unnamed", "true".to_owned()), ("include", lists.to_owned())]);
        own.complete(&mut rows);
        self.ask_each(|remote| {
            let theirs = serde_json::from_value::<NameLists>(remote.get("/api/v1/names", &parameters)?);
            theirs.with_context(|| format!("{} gave unreadable names", remote.url))?.complete(&mut rows);
            Ok(())
        })?;
        Ok(Arc::new(rows.into()))
    }
}
