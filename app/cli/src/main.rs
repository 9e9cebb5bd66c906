//! The `hopscope` binary. It parses the command line, calls the other crates and prints what they return.

mod args;
mod commands;
mod failure;
mod output;

use std::process::ExitCode;

use anyhow::Result;

use args::{Arguments, Command};
use hopscope_runtime::{Reloader, roles};
use output::{print_ledger, print_ready};

fn main() -> ExitCode {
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
    let reloader = || Reloader::install(sources, &config);
    let style = if arguments.json { output::Style::Json } else { output::Style::Table };
    match arguments.command {
        Command::Demo { .. } => {
            let on_ready = |url: &str| print_ready("watching a simulated network of 20 switches", url, style);
            print_ledger(roles::demo(&config, reloader()?, on_ready), style)
        }
        Command::Run { .. } => print_ledger(roles::run(&config, reloader()?), style),
        Command::Reporter { .. } => print_ledger(roles::reporter(&config, reloader()?), style),
        Command::Translator { .. } => print_ledger(roles::translator(&config, reloader()?), style),
        Command::Collector { .. } => print_ledger(roles::collector(&config, reloader()?), style),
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
        Command::Bench(bench) => commands::bench(bench, &config, style),
        Command::Config(command) => command.run(config, style),
        Command::Completions { .. } => Ok(()),
    }
}
