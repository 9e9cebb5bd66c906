//! Reads the inventory that the settings name, and with it works out where overrides apply.

use anyhow::Result;
use hopscope_detect::{Depth, DetectConfig, Override};
use hopscope_fabric::Fabric;
use hopscope_inventory::{Inventory, Reader, SharedInventory};
use hopscope_model::Timestamp;

use crate::{Config, invalid_input};

impl Config {
    /// It is read at the first call, so that a reporter and a translator need not have the file.
    pub fn inventory(&self) -> Result<&SharedInventory> {
        if let Some(inventory) = self.loaded_inventory.get() {
            return Ok(inventory);
        }
        let inventory = self.read_inventory().map_err(invalid_input)?;
        Ok(self.loaded_inventory.get_or_init(|| SharedInventory::new(inventory)))
    }

    fn read_inventory(&self) -> Result<Inventory, String> {
        let mut reader = Reader::default();
        if let Some(path) = &self.inventory.file {
            reader.add_file(path).map_err(|cause| format!("inventory.file: {cause}"))?;
        }
        let mut rows = reader.finish()?;
        for (subject, entry) in self.names.rows()? {
            rows.entry(subject).or_default().name = entry.name;
        }
        if let Some(text) = &self.inventory.text {
            let mut reader = Reader::default();
            reader.add("inventory.text", text.as_bytes())?;
            Inventory::from(reader.finish()?).complete(&mut rows);
        }
        if self.inventory.simulated {
            Fabric::new(&self.fabric, Timestamp(0)).inventory().complete(&mut rows);
        }
        Ok(rows.into())
    }

    /// `[detect]` with the names, labels and speeds of its overrides looked up.
    pub fn placed_detect(&self) -> Result<DetectConfig> {
        if self.detect.placement.is_some() || !self.detect.differs_by_place() {
            return Ok(self.detect.clone());
        }
        self.detect.placed(&self.inventory()?.current()).map_err(invalid_input)
    }

    /// What `detect`, which has been placed, will not do as it reads.
    pub fn warn_of_thresholds(&self, detect: &DetectConfig) {
        let warnings = detect.placement.as_ref().map(|it| it.warnings()).unwrap_or_default();
        warnings.iter().take(10).for_each(|warning| tracing::warn!("{warning}"));
        let mut depths = detect
            .overrides
            .iter()
            .flat_map(Override::depths)
            .chain(detect.stated_depths().into_iter().flatten());
        let mut formats =
            self.reporter.senders.iter().map(|sender| sender.cell_size).chain([self.reporter.cell_size]);
        if depths.any(|depth| !matches!(depth, Depth::Exported(_))) && formats.all(|size| size.is_none()) {
            tracing::warn!(
                "a depth in bytes or time takes a cell for 80 bytes, unless the reporter has reporter.cell_size"
            );
        }
    }
}
