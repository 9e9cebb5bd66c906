//! `hopscope inventory`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hopscope_inventory::{Reader, Rows, Subject, write_csv};
use hopscope_query::{Cluster, starting_inventory};
use hopscope_settings::{Config, invalid_input};
use serde_json::json;

use crate::flags::{SourceFlags, settings};
use crate::output::{Printer, Style};

/// Those that hopscope itself makes use of.
const USUAL_LABELS: [&str; 7] = ["role", "site", "pod", "rack", "tenant", "speed", "management_address"];

/// Print an inventory file of the switches, ports and subnets that have been seen
///
/// What has a name or labels already keeps them. Fill in the rest, and give the file as inventory.file.
#[derive(Args)]
pub struct Inventory {
    /// Check these files and join them into one, such as NetBox's exports, and look at no traffic
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = [settings::CAPTURE, "setting:url"])]
    join: Vec<PathBuf>,
    #[command(flatten)]
    source: SourceFlags,
}

impl Inventory {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        if !self.join.is_empty() {
            let mut reader = Reader::default();
            let rows =
                self.join.iter().try_for_each(|file| reader.add_file(file)).and_then(|()| reader.finish());
            return print(&rows.map_err(invalid_input)?, &[], style);
        }
        let (mut source, mut known) = (self.source.open(config)?, config.inventory()?.current());
        if self.source.is_appliance() {
            known = Cluster::new(config)?.inventory(&known, "nodes,ports,prefixes")?;
        }
        print(&starting_inventory(&mut *source, &known)?, &USUAL_LABELS, style)?;
        source.finish()
    }
}

fn print(rows: &Rows, labels: &[&str], style: Style) -> Result<()> {
    if style == Style::Table {
        return Ok(write_csv(rows, labels, io::stdout())?);
    }
    let mut printer = Printer::new(style);
    for (subject, entry) in rows {
        let mut row = match subject {
            Subject::Node(node) => json!({"type": "node", "node_id": node}),
            Subject::Port(node, port) => json!({"type": "port", "node_id": node, "egress_port": port}),
            Subject::Prefix(prefix) => json!({"type": "prefix", "prefix": prefix}),
        };
        (row["name"], row["labels"]) = (json!(entry.name), json!(entry.labels));
        printer.line(&row, "")?;
    }
    Ok(())
}
