//! `hopscope replay` and `open`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use hopscope_inventory::Inventory;
use hopscope_model::ledger::Ledger;
use hopscope_model::{Event, Nameable, Span};
use hopscope_runtime::{Playback, replay, roles};
use hopscope_settings::Config;

use crate::flags::{CaptureFlags, settings};
use crate::output::{Printer, Style, Table, print_ledger, print_ready};

/// Run a capture through the whole pipeline, and print its events and the ledger
///
/// The pipeline runs on the capture's clock and loses nothing, so each replay gives the same events. The journal
/// is temporary unless --data-dir is given. A second replay into one journal adds its events again.
#[derive(Args)]
#[command(args = settings::export("a temporary folder"))]
pub struct Replay {
    /// Files of pcap or pcapng, which are merged by time, or - for standard input
    #[arg(id = settings::CAPTURE, value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Move the capture in time so that it ends now; from a pipe, so that it begins now
    #[arg(long)]
    shift_to_now: bool,
    /// Write the pipeline's DTA and RoCEv2 packets to this capture
    #[arg(long, value_name = "OUT.pcap")]
    wire_dump: Option<PathBuf>,
    /// Print only the ledger
    #[arg(long, short)]
    quiet: bool,
    /// Fail when InfluxDB or Kafka takes nothing for this long
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    sink_timeout: Span,
    #[command(flatten)]
    capture: CaptureFlags,
}

impl Replay {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let Self { files, shift_to_now, wire_dump, quiet, sink_timeout, capture } = self;
        let options =
            replay::Options { files, ports: capture.ports, shift_to_now, wire_dump, quiet, sink_timeout };
        replay::run(&options, config, Output(Printer::new(style), config.inventory()?.current()))
    }
}

struct Output(Printer, Arc<Inventory>);

impl replay::Output for Output {
    fn events(&mut self, events: &[Event]) -> io::Result<()> {
        events.iter().try_for_each(|event| self.0.row(Table::Events, &event.named(&*self.1)))
    }

    fn finish(&mut self, ledger: &Ledger) -> io::Result<()> {
        self.0.ledger(&ledger.statement())
    }
}

/// Show an incident file or any capture in the console
///
/// It replays the file, prints the address of the console, and serves it until interrupted.
#[derive(Args)]
#[command(arg = settings::http())]
pub struct Open {
    /// Files of pcap or pcapng, which are merged by time
    #[arg(id = settings::CAPTURE, value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    capture: CaptureFlags,
}

impl Open {
    pub fn run(self, config: &Config, style: Style) -> Result<()> {
        let playback = Playback::open(&self.files, &self.capture.ports, config, false)?;
        let showing = format!("showing {}", playback.name);
        let on_ready = |url: &str| print_ready(&showing, url, style);
        print_ledger(roles::open(playback, config, on_ready), style)
    }
}
