//! Flags that are short for a setting. A command only lists them: their values reach it through its `Config`.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};
use hopscope_fabric::Scenario;
use hopscope_settings::Sources;
use hopscope_wire::int::Dialect;

/// The id of the capture that a command runs through the pipeline. An incident file has settings of its own.
pub const CAPTURE: &str = "capture";
pub const REPORTS: &str = "Reports";
const EXPORT: &str = "Storage and export";
/// Before the setting's key, in the flag's id.
const PREFIX: &str = "setting:";

pub fn flag(name: &'static str, value_name: &'static str, key: &str, help: &str) -> Arg {
    Arg::new(&*format!("{PREFIX}{key}").leak())
        .long(name)
        .value_name(value_name)
        .help(format!("{help} [setting: {key}]"))
}

/// Adds what the command line says about the settings.
pub fn collect(command: &Command, matches: &ArgMatches, sources: &mut Sources) {
    for flag in command.get_arguments() {
        let id = flag.get_id().as_str();
        if id == CAPTURE {
            sources.capture = matches.get_one::<PathBuf>(id).cloned();
        }
        let Some((key, name)) = id.strip_prefix(PREFIX).zip(flag.get_long()) else { continue };
        sources.uses_sinks |= key == "influx.url";
        if let Some(value) = matches.get_one::<String>(id) {
            sources.flags.push((key.to_owned().leak(), format!("--{name}").leak(), value.clone()));
        }
    }
    if let Some((inner, matches)) =
        matches.subcommand().and_then(|(name, it)| Some((command.find_subcommand(name)?, it)))
    {
        collect(inner, matches, sources);
    }
}

pub fn url() -> Arg {
    flag("url", "URL", "url", "Ask the appliance at this address [default: http://127.0.0.1:7470]")
}

pub fn http() -> Arg {
    flag("http", "ADDR", "http.listen", "Serve the console and the HTTP API here [default: 127.0.0.1:7470]")
}

/// Of the roles that connect to a collector.
pub fn peer() -> [Arg; 2] {
    [
        flag(
            "collector",
            "HOST:PORT",
            "control.collector",
            "The collector's control address [default: 127.0.0.1:7471]",
        ),
        flag("http", "ADDR", "http.listen", "Serve /healthz, /metrics and this role's ledger here"),
    ]
}

/// `folder` is the default of `--data-dir`.
pub fn export(folder: &str) -> [Arg; 3] {
    [
        flag(
            "data-dir",
            "DIR",
            "data_dir",
            &format!("The folder of the journal and other stored data [default: {folder}]"),
        ),
        flag("influx", "URL", "influx.url", "Export events to the InfluxDB at this address"),
        flag("kafka", "HOST:PORT", "kafka.brokers", "Export events to these Kafka brokers"),
    ]
    .map(|flag| flag.help_heading(EXPORT))
}

pub fn format() -> [Arg; 2] {
    let names = Vec::from_iter(Dialect::ALL.iter().map(|dialect| dialect.name()));
    let dialect = &format!("The senders' report format: {} [default: auto]", names.join(", "));
    let unit = "The unit of the switches' clocks: ns, us (as in bmv2) or ms [default: learned from each sender's clock]";
    [
        flag("dialect", "NAME", "reporter.dialect", dialect),
        flag("time-unit", "UNIT", "reporter.time_unit", unit),
    ]
    .map(|flag| flag.help_heading(REPORTS))
}

/// Of the commands that run the simulated network.
pub fn simulation() -> [Arg; 5] {
    let scenario = &format!(
        "What to simulate: {} [default: fat-tree]",
        Scenario::ALL.map(|it| it.to_string()).join(", ")
    );
    let postcards = "Have each switch report its own hop, in place of one INT stack";
    [
        flag("scenario", "NAME", "fabric.scenario", scenario),
        flag(
            "seed",
            "N",
            "fabric.seed",
            "Decides the flows, and the times and places of incidents [default: 1]",
        ),
        flag("sampling", "N", "fabric.sampling", "Send one report in this many [default: 1]"),
        flag(
            "format",
            "NAME",
            "fabric.format",
            "What the switches send: int, ifa, sflow or mirror-on-drop [default: int]",
        ),
        flag("postcards", "BOOL", "fabric.postcards", postcards)
            .action(ArgAction::Set)
            .num_args(0)
            .default_missing_value("true"),
    ]
    .map(|flag| flag.help_heading("Simulation"))
}

pub fn listen(help: &str) -> Arg {
    flag(
        "listen",
        "ADDR",
        "reporter.listen",
        &format!("{help}; if it is not given, also over IPv6 [default: 0.0.0.0:54321]"),
    )
}

/// Of the roles that receive reports.
pub fn intake() -> impl Iterator<Item = Arg> {
    let interface =
        "Also read INT, IOAM and reports from the packets on this interface, such as a mirror port";
    let xdp = "Receive the reports on this interface through AF_XDP, which is faster and needs root";
    let own = [
        listen("Receive reports on this UDP address"),
        flag("interface", "NAME", "reporter.interface", interface).short('i'),
        flag("xdp", "NAME", "reporter.xdp", xdp),
    ];
    own.map(|flag| flag.help_heading(REPORTS)).into_iter().chain(format())
}
