//! The nodes that the inventory lacks.

use std::collections::BTreeSet;

use hopscope_model::Names;
use hopscope_settings::Config;

use crate::findings::{Diagnosis, Severity};

const MAX_LISTED: usize = 100;

/// It says nothing to those who use no names.
pub fn check(nodes: &BTreeSet<u32>, config: &Config, diagnosis: &mut Diagnosis) {
    let inventory = match config.inventory() {
        Ok(inventory) => inventory.current(),
        Err(error) => return diagnosis.add(Severity::Problem, "inventory_refused", None, error.to_string()),
    };
    let unnamed = Vec::from_iter(nodes.iter().filter(|node| inventory.node(**node).is_none()));
    if unnamed.is_empty() || inventory.is_empty() && config.inventory.file.is_none() {
        return;
    }
    let mut list = Vec::from_iter(unnamed.iter().take(MAX_LISTED).map(|node| node.to_string())).join(", ");
    if unnamed.len() > MAX_LISTED {
        list += &format!(" and {} more", unnamed.len() - MAX_LISTED);
    }
    let text =
        format!("These nodes have no name: {list}. `hopscope inventory` prints a file with a row for each.");
    diagnosis.add(Severity::Note, "nodes_without_name", None, text);
}
