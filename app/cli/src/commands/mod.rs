//! Each command's flags, help and printing. A new command also needs a place in `help::GROUPS` and an example.

mod alerts;
mod archive;
mod backup;
mod bench;
mod config;
mod declared;
mod decode;
mod doctor;
mod explain;
mod fabric;
mod inventory;
mod probe;
mod query;
mod replay;
mod resend;
mod roles;
mod stats;
mod thresholds;
mod top;

use anyhow::Result;
use clap::Subcommand;
use hopscope_runtime::Reloader;
use hopscope_settings::{Config, Sources};

use crate::output::Style;

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Role(roles::Role),
    Fabric(fabric::Fabric),
    Resend(resend::Resend),
    Backup(backup::Backup),
    Alerts(alerts::Alerts),
    Flows(query::Flows),
    Events(query::Events),
    Status(query::Status),
    #[command(flatten)]
    Explain(explain::Command),
    Stats(stats::Stats),
    Top(top::Top),
    Lookup(declared::Lookup),
    Entries(declared::Entries),
    Watch(archive::Watches),
    Packets(archive::Packets),
    IncidentFiles(archive::IncidentFiles),
    Open(replay::Open),
    Replay(replay::Replay),
    Decode(decode::Decode),
    Doctor(doctor::Doctor),
    Probe(probe::Probe),
    Bench(bench::Bench),
    Compare(bench::Compare),
    #[command(subcommand)]
    Config(config::Command),
    Inventory(inventory::Inventory),
    #[command(subcommand)]
    Thresholds(thresholds::Command),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn run(self, config: &Config, sources: Sources, style: Style) -> Result<()> {
        match self {
            Self::Role(role) => role.run(config, Reloader::install(sources, config)?, style),
            Self::Fabric(command) => command.run(config),
            Self::Resend(command) => command.run(config, style),
            Self::Backup(command) => command.run(config, style),
            Self::Alerts(command) => command.run(config, style),
            Self::Flows(command) => command.run(config, style),
            Self::Events(command) => command.run(config, style),
            Self::Status(command) => command.run(config, style),
            Self::Explain(command) => command.run(config, style),
            Self::Stats(command) => command.run(config, style),
            Self::Top(command) => command.run(config, style),
            Self::Lookup(command) => command.run(config, style),
            Self::Entries(command) => command.run(config, style),
            Self::Watch(command) => command.run(config, style),
            Self::Packets(command) => command.run(config, style),
            Self::IncidentFiles(command) => command.run(config, style),
            Self::Open(command) => command.run(config, style),
            Self::Replay(command) => command.run(config, style),
            Self::Decode(command) => command.run(config, style),
            Self::Doctor(command) => command.run(config, style),
            Self::Probe(command) => command.run(style),
            Self::Bench(command) => command.run(config, &sources, style),
            Self::Compare(command) => command.run(config, &sources, style),
            Self::Config(command) => command.run(config.clone(), style),
            Self::Inventory(command) => command.run(config, style),
            Self::Thresholds(command) => command.run(config, style),
            // It ran before the settings were loaded.
            Self::Completions { .. } => Ok(()),
        }
    }
}
