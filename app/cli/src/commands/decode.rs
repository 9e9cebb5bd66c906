//! `hopscope decode`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hopscope_settings::Config;

use crate::flags::CaptureFlags;
use crate::output::{Printer, Style, Table};

/// Print each report of a capture
///
/// Values are in the device's own units. A terminal gets a table. A file or a pipe gets JSON lines, which hold
/// every field.
#[derive(Args)]
pub struct Decode {
    /// Files of pcap or pcapng, which are merged by time, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print the table even to a file or a pipe
    #[arg(long)]
    table: bool,
    #[command(flatten)]
    capture: CaptureFlags,
}

impl Decode {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let style = if self.table || std::io::stdout().is_terminal() { style } else { Style::Json };
        let mut printer = Printer::new(style);
        hopscope_query::decode(&self.files, &self.capture.ports, config, |reports| {
            Ok(printer.rows(Table::Reports, reports)?)
        })
    }
}
