//! `hopscope backup`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hopscope_query::Directory;
use hopscope_settings::{Config, invalid_input};
use serde_json::json;

use crate::flags::settings;
use crate::output::{Printer, Style};

/// Copy the data directory as it is at one moment, also while hopscope runs
///
/// Run it on the collector's machine, as a user who can read the data directory. The copy is a data directory, which
/// --from and --data-dir take.
#[derive(Args)]
#[command(arg = settings::flag("data-dir", "DIR", "data_dir", "The folder to copy [default: hopscope-data]"))]
pub struct Backup {
    /// The folder to make, or one that is empty
    #[arg(value_name = "DIR")]
    to: PathBuf,
}

impl Backup {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let (from, to) = (config.data_dir(), &self.to);
        let directory = Directory::open(from, config)?;
        if to.read_dir().is_ok_and(|entries| entries.flatten().any(|entry| entry.file_name() != "lost+found"))
        {
            return Err(invalid_input(format!(
                "{} is not empty, and a backup overwrites nothing",
                to.display()
            )));
        }
        directory.back_up(to)?;
        let (from, to) = (from.display().to_string(), to.display().to_string());
        let text = format!("Copied {from} to {to}.");
        Ok(Printer::new(style).line(&json!({"type": "backup", "from": from, "to": to}), &text)?)
    }
}
