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
    /// A pcap or pcapng file, or - for standard input
    file: PathBuf,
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
        hopscope_query::decode(&self.file, &self.capture.ports, config, |reports| {
            Ok(printer.rows(Table::Reports, reports)?)
        })
    }
}
