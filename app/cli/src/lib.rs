//! The `hopscope` program. It parses the command line, calls the other crates and prints what they return.

mod commands;
mod failure;
mod flags;
pub mod help;
mod log;
mod output;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use hopscope_settings::Sources;

use crate::commands::Command;
use crate::output::Style;

/// Where each flow went, where it waited, and who made it wait.
#[derive(Parser)]
#[command(name = "hopscope", version)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Read settings from this TOML file
    #[arg(long, global = true, value_name = "FILE", env = "HOPSCOPE_CONFIG", help_heading = "Every command")]
    config: Option<PathBuf>,
    /// Change one setting, such as detect.hop_latency=40ns; may be repeated
    #[arg(long = "set", global = true, value_name = "KEY=VALUE", help_heading = "Every command")]
    settings: Vec<String>,
    /// Print JSON lines instead of tables
    #[arg(long, global = true, help_heading = "Every command")]
    json: bool,
    /// Also log debug messages
    #[arg(long, short, global = true, help_heading = "Every command")]
    verbose: bool,
    /// The form of the log on standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    #[arg(env = "HOPSCOPE_LOG_FORMAT", help_heading = "Every command")]
    log_format: log::Format,
}

impl Arguments {
    /// Where the settings come from. `matches` are those that `self` was made of.
    pub fn sources(&self, matches: &ArgMatches) -> Sources {
        let mut sources = Sources {
            capture: None,
            file: self.config.clone(),
            assignments: self.settings.clone(),
            flags: Vec::new(),
            is_live: false,
            uses_sinks: false,
        };
        flags::settings::collect(&Self::command(), matches, &mut sources);
        match &self.command {
            Command::Role(role) => role.adjust(&mut sources),
            Command::Compare(_) => sources.is_live = true,
            Command::Alerts(command) => sources.uses_sinks = command.sends(),
            Command::Config(command) => command.adjust(&mut sources),
            _ => {}
        }
        sources
    }

    fn run(self, matches: &ArgMatches) -> Result<()> {
        // Shells run this at every start, whatever state the settings are in.
        if let Command::Completions { shell } = self.command {
            // The generator panics if its output closes.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Self::command(), "hopscope", &mut script);
            return Ok(std::io::stdout().write_all(&script)?);
        }
        let (sources, style) = (self.sources(matches), if self.json { Style::Json } else { Style::Table });
        self.command.run(&sources.load()?, sources, style)
    }
}

pub fn main() -> ExitCode {
    let matches = help::add_to(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let format = arguments.log_format;
    log::start(format, arguments.verbose);
    arguments.run(&matches).map_or_else(|error| failure::report(error, format), |()| ExitCode::SUCCESS)
}
