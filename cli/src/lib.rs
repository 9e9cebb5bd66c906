//! The `hopscope` binary: arguments, configuration, and the wiring of roles to sockets and files.
//!
//! It is a library only so that its tests can reach it. Nothing here is a stable interface.

mod args;
mod baseline;
pub mod bench;
mod clocks;
mod commands;
pub mod config;
mod failure;
mod interface;
mod live;
pub mod lookahead;
mod meter;
mod output;
mod paced_fabric;
pub mod pipeline;
mod playback;

use std::process::ExitCode;

use anyhow::Result;

use args::{Arguments, Command};

pub fn main() -> ExitCode {
    let arguments = Arguments::of_process();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(if arguments.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO })
        .with_target(false)
        .log_internal_errors(false)
        .init();
    run(arguments).map_or_else(failure::report, |()| ExitCode::SUCCESS)
}

fn run(arguments: Arguments) -> Result<()> {
    // Shells run this at every start, whatever state the settings are in.
    if let Command::Completions { shell } = arguments.command {
        return commands::completions(shell);
    }
    let sources = arguments.sources();
    let config = sources.load()?;
    let reloader = || live::Reloader::install(sources, &config);
    let style = if arguments.json { output::Style::Json } else { output::Style::Table };
    match arguments.command {
        Command::Demo { .. } => live::demo(&config.clone().for_demo(), reloader()?, style),
        Command::Run { .. } => live::run(&config, reloader()?, style),
        Command::Reporter { .. } => live::reporter(&config, reloader()?, style),
        Command::Translator { .. } => live::translator(&config, reloader()?, style),
        Command::Collector { .. } => live::collector(&config, reloader()?, style),
        Command::Doctor(doctor) => commands::doctor(&doctor, &config, style),
        Command::Probe(probe) => commands::probe(&probe, style),
        Command::Decode(decode) => commands::decode(&decode, &config, style),
        Command::Replay(replay) => commands::replay(&replay, &config, style),
        Command::Resend(_) => commands::resend(&config, style),
        Command::Flows(flows) => commands::flows(&flows, config, style),
        Command::Events(events) => commands::events(&events, &config, style),
        Command::Top(top) => commands::top(&top, &config, style),
        Command::Status(status) => commands::status(&status, &config, style),
        Command::Explain(command) => command.run(&config, style),
        Command::Archive(command) => command.run(config, style),
        Command::Declared(command) => command.run(&config, style),
        Command::Baseline(command) => command.run(&config, reloader, style),
        Command::Fabric(fabric) => commands::fabric(&fabric, &config),
        Command::Bench(bench) => bench::run(&bench, &config, style),
        Command::Config(command) => command.run(config, style),
        Command::Completions { .. } => Ok(()),
    }
}
