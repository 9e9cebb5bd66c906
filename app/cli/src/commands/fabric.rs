//! `hopscope fabric`: the simulated network as a source of reports for something else.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use hopscope_model::Span;
use hopscope_runtime::simulation::{self, Truth};
use hopscope_settings::Config;

use crate::flags::settings;

const CAPTURE_DURATION: Span = Span::from_secs(30);

/// Send the simulated network's reports to an address, or write them to a capture
#[derive(Args)]
#[command(group(ArgGroup::new("destination").required(true)), args = settings::simulation())]
pub struct Fabric {
    /// Send the reports in real time to this UDP address
    #[arg(long, value_name = "HOST:PORT", group = "destination")]
    send: Option<String>,
    /// Write the reports to this capture
    #[arg(long, value_name = "FILE.pcap", group = "destination")]
    write: Option<PathBuf>,
    /// How much time to simulate [default: 30s for a capture; until stopped when sending]
    #[arg(long)]
    duration: Option<Span>,
    /// Write the incidents that the simulation staged to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    /// Write what each flow and collective really did to this file, as JSON lines; not for fat-tree
    #[arg(long, value_name = "FILE")]
    traffic_truth: Option<PathBuf>,
}

impl Fabric {
    pub fn run(self, config: &Config) -> Result<()> {
        let truth = &mut Truth::create(self.truth.as_deref(), self.traffic_truth.as_deref(), &config.fabric)?;
        if let Some(address) = &self.send {
            return simulation::send(address, self.duration, config, truth);
        }
        let file = self.write.context("no destination")?;
        simulation::write(&file, self.duration.unwrap_or(CAPTURE_DURATION), config, truth)
    }
}
