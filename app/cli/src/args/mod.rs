//! The command line.

mod bench;
mod examples;
mod groups;
mod query;
mod tools;

use std::path::{Path, PathBuf};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::bench::{Bench, BenchCommand, Compare};
pub use self::groups::{CaptureOptions, Export, FlagSetting, Format, Http, Intake, Peer};
pub use self::query::{Events, Query, Source};
pub use self::tools::{Decode, Doctor, Fabric, Probe, Replay};
use hopscope_settings::Sources;

/// Where each flow went, where it waited, and who made it wait.
#[derive(Parser)]
#[command(name = "hopscope", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE", env = "HOPSCOPE_CONFIG", help_heading = "Every command")]
    config: Option<PathBuf>,
    /// One setting, such as detect.hop_latency=40ns; may be repeated
    #[arg(long = "set", global = true, value_name = "KEY=VALUE", help_heading = "Every command")]
    settings: Vec<String>,
    /// Print JSON lines instead of tables
    #[arg(long, global = true, help_heading = "Every command")]
    pub json: bool,
    /// Log more
    #[arg(long, short, global = true, help_heading = "Every command")]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the whole appliance on a simulated network
    Demo {
        #[command(flatten)]
        http: Http,
        #[command(flatten)]
        export: Export,
    },
    /// Run the whole appliance on live reports
    Run {
        #[command(flatten)]
        intake: Intake,
        #[command(flatten)]
        http: Http,
        #[command(flatten)]
        export: Export,
    },
    /// Run only the reporter: INT reports in, DTA out
    Reporter {
        #[command(flatten)]
        intake: Intake,
        /// Where DTA goes [default: 127.0.0.1:40040]
        #[arg(long, value_name = "HOST:PORT")]
        translator: Option<String>,
        #[command(flatten)]
        peer: Peer,
    },
    /// Run only the translator: DTA in, RoCEv2 out
    Translator {
        /// Where DTA arrives [default: 127.0.0.1:40040]
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
        #[command(flatten)]
        peer: Peer,
    },
    /// Run only the collector: RoCEv2 in, events out
    Collector {
        /// Where translators and reporters connect [default: 127.0.0.1:7471]
        #[arg(long, value_name = "ADDR")]
        control: Option<String>,
        #[command(flatten)]
        http: Http,
        #[command(flatten)]
        export: Export,
    },
    /// Say why telemetry is missing or wrong, and print the settings that fix it
    Doctor(Doctor),
    /// Send IPv6 packets with an empty IOAM trace, for Linux routers to fill
    Probe(Probe),
    /// Print each report of a capture
    Decode(Decode),
    /// Run a capture through the whole pipeline; print its events, then the ledger
    Replay(Replay),
    /// Send again what InfluxDB or Kafka refused; also beside a running hopscope
    Resend(Export),
    /// List live flows, newest first
    Flows(Query),
    /// List events, newest first
    Events(Events),
    /// Show the largest flows, heavy changes, superspreaders and the rates of ports
    Top(crate::commands::Top),
    #[command(flatten)]
    Explain(crate::commands::explain::Command),
    #[command(flatten)]
    Archive(crate::commands::archive::Command),
    /// Show what each stage took in, passed on and dropped
    Status(Source),
    #[command(flatten)]
    Declared(crate::commands::declared::Command),
    #[command(flatten)]
    Baseline(crate::commands::baseline::Command),
    /// Send the simulated network's reports to an address, or write them to a capture
    Fabric(Fabric),
    /// Measure speed, memory and key survival on this machine
    Bench(Bench),
    /// Check the settings, or print them
    #[command(subcommand)]
    Config(crate::commands::config::Command),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

impl Arguments {
    /// Exits if they are unusable, or ask for help.
    pub fn of_process() -> Self {
        let matches = examples::add_to(Self::command(), "hopscope").get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    pub fn sources(&self) -> Sources {
        let own_file = if let Command::Config(command) = &self.command { command.file() } else { None };
        let flags = self.command.flag_settings().into_iter();
        Sources {
            capture: self.command.capture().map(Path::to_owned),
            file: own_file.or(self.config.as_deref()).map(Path::to_owned),
            assignments: self.settings.clone(),
            flags: flags.filter_map(|(key, flag, text)| Some((key, flag, text.clone()?))).collect(),
            is_live: self.command.is_live(),
            uses_sinks: self.command.uses_sinks(),
        }
    }
}

impl Command {
    /// The capture that it runs through the pipeline, which may be an incident file with settings of its own.
    fn capture(&self) -> Option<&Path> {
        match self {
            Self::Replay(Replay { file, .. }) => Some(file),
            Self::Flows(Query { source, .. })
            | Self::Events(Events { query: Query { source, .. }, .. })
            | Self::Top(crate::commands::Top { query: Query { source, .. }, .. })
            | Self::Status(source) => source.from.as_deref(),
            Self::Explain(command) => command.query().source.from.as_deref(),
            Self::Archive(command) => command.capture(),
            _ => None,
        }
    }

    /// Whether its reports are live, and gone unless they are recorded.
    fn is_live(&self) -> bool {
        matches!(self, Self::Demo { .. } | Self::Run { .. } | Self::Reporter { .. } | Self::Collector { .. })
    }

    /// Whether it reaches InfluxDB and Kafka, and so needs their files.
    fn uses_sinks(&self) -> bool {
        match self {
            Self::Config(command) => command.uses_sinks(),
            _ => self.flag_settings().iter().any(|(key, ..)| *key == "influx.url"),
        }
    }

    /// The flags that are short for a setting.
    fn flag_settings(&self) -> Vec<FlagSetting<'_>> {
        match self {
            Self::Demo { http, export } => [http.settings(), export.settings()].concat(),
            Self::Run { intake, http, export } => {
                [intake.settings(), http.settings(), export.settings()].concat()
            }
            Self::Reporter { intake, translator, peer } => [
                intake.settings(),
                peer.settings(),
                vec![("reporter.translator", "--translator", translator)],
            ]
            .concat(),
            Self::Translator { listen, peer } => {
                [peer.settings(), vec![("translator.listen", "--listen", listen)]].concat()
            }
            Self::Collector { control, http, export } => {
                [http.settings(), export.settings(), vec![("control.listen", "--control", control)]].concat()
            }
            Self::Doctor(doctor) => doctor.settings(),
            Self::Resend(export) => export.settings(),
            Self::Decode(decode) => decode.capture.settings(),
            Self::Replay(replay) => [replay.capture.settings(), replay.export.settings()].concat(),
            Self::Flows(Query { source, .. })
            | Self::Events(Events { query: Query { source, .. }, .. })
            | Self::Top(crate::commands::Top { query: Query { source, .. }, .. })
            | Self::Status(source) => source.settings(),
            Self::Explain(command) => command.query().source.settings(),
            Self::Archive(command) => command.flag_settings(),
            Self::Declared(command) => command.flag_settings(),
            Self::Baseline(command) => command.flag_settings(),
            Self::Probe(_)
            | Self::Fabric(_)
            | Self::Bench(_)
            | Self::Config(_)
            | Self::Completions { .. } => Vec::new(),
        }
    }
}
