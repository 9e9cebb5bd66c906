//! The command line.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use hopscope_events::{EventType, Reason, Span, parse_prefix, parse_protocol};
use hopscope_fabric::WorkloadKind;
use hopscope_wire::int::ioam::MAX_PROBE_HOPS;
use ipnet::IpNet;

/// Where each flow went, where it waited, and who made it wait.
#[derive(Parser)]
#[command(name = "hopscope", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE", env = "HOPSCOPE_CONFIG", help_heading = "Every command")]
    pub config: Option<PathBuf>,
    /// One setting, such as detect.hop_latency=40ns; may be repeated
    #[arg(long = "set", global = true, value_name = "KEY=VALUE", help_heading = "Every command")]
    pub settings: Vec<String>,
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
    Baseline(crate::baseline::Command),
    /// Send the simulated network's reports to an address, or write them to a capture
    Fabric(Fabric),
    /// Measure speed, memory and key survival on this machine
    Bench(Bench),
}

#[derive(Args)]
pub struct Http {
    /// Where the HTTP API listens [default: 127.0.0.1:7470]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
}

#[derive(Args)]
pub struct Peer {
    /// The collector's control address [default: 127.0.0.1:7471]
    #[arg(long, value_name = "HOST:PORT")]
    collector: Option<String>,
    /// Serve /healthz, /metrics and this role's ledger here
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
}

#[derive(Args)]
pub struct Export {
    /// Where the journal is kept [default: hopscope-data; for baseline, hopscope-baseline; for demo and replay, a temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Export to InfluxDB
    #[arg(long, value_name = "URL")]
    influx: Option<String>,
    /// Export to Kafka
    #[arg(long, value_name = "HOST:PORT")]
    kafka: Option<String>,
}

#[derive(Args)]
pub struct Format {
    /// What the senders run: auto, spec, onos, sdfabric, geant, noviflow, intcollector or bmv2 [default: auto]
    #[arg(long, value_name = "NAME")]
    dialect: Option<String>,
    /// What the switches' clocks count: ns, us (as bmv2 does) or ms [default: ns]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<String>,
}

#[derive(Args)]
pub struct Intake {
    /// Where reports arrive [default: 0.0.0.0:54321]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Also read INT, IOAM and reports from the packets on this interface, such as a mirror port
    #[arg(long, short, value_name = "NAME")]
    interface: Option<String>,
    /// Take the reports from this interface through AF_XDP, which is faster and needs root
    #[arg(long, value_name = "NAME")]
    xdp: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct CaptureOptions {
    /// Read only the reports sent to this UDP port; may be repeated [default: found from the traffic]
    #[arg(long = "report-port", value_name = "PORT")]
    pub ports: Vec<u16>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Doctor {
    /// A pcap or pcapng file, or - for standard input [default: watch the report port]
    #[arg(conflicts_with_all = ["interface", "duration"])]
    pub file: Option<PathBuf>,
    /// The report port to watch, or to compare with what is seen [default: 0.0.0.0:54321]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Watch this interface, which also works beside a running hopscope
    #[arg(long, short, value_name = "NAME")]
    pub interface: Option<String>,
    /// How long to watch
    #[arg(long, default_value = "5s")]
    pub duration: Span,
    /// Check that this InfluxDB answers
    #[arg(long, value_name = "URL")]
    influx: Option<String>,
    /// Check that this Kafka broker answers
    #[arg(long, value_name = "HOST:PORT")]
    kafka: Option<String>,
    #[command(flatten)]
    pub capture: CaptureOptions,
}

#[derive(Args)]
pub struct Probe {
    /// An IPv6 address or a name, or either with a port, as in [2001:db8::1]:5001
    pub destination: String,
    /// The destination's UDP port
    #[arg(long, default_value_t = 5001, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,
    /// The first flow's UDP source port [default: any]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    pub src_port: Option<u16>,
    /// Spread the probes over this many source ports, and so over equal-cost paths
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=512))]
    pub flows: u16,
    /// Probes a second, in all
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub rate: u32,
    /// Stop after this many [default: when interrupted]
    #[arg(long, short, value_name = "N")]
    pub count: Option<u64>,
    /// Stop after this long
    #[arg(long)]
    pub duration: Option<Span>,
    /// Bytes of UDP payload
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    pub size: u16,
    /// The IOAM namespace that the routers know
    #[arg(long, value_name = "ID", default_value_t = 123)]
    pub namespace: u16,
    /// Leave room for this many routers; above 10, without their timestamps
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_PROBE_HOPS)))]
    pub hops: u8,
}

#[derive(Args)]
pub struct Decode {
    /// A pcap or pcapng file, or - for standard input
    pub file: PathBuf,
    /// Print the table even to a file or a pipe, which otherwise get JSON lines
    #[arg(long)]
    pub table: bool,
    #[command(flatten)]
    pub capture: CaptureOptions,
}

#[derive(Args)]
pub struct Replay {
    /// A pcap or pcapng file, or - for standard input
    pub file: PathBuf,
    /// Move the capture in time so that it ends now (from a pipe: begins now)
    #[arg(long)]
    pub shift_to_now: bool,
    /// Write the DTA and RoCEv2 packets to a capture
    #[arg(long, value_name = "OUT.pcap")]
    pub wire_dump: Option<PathBuf>,
    /// Print only the ledger
    #[arg(long, short)]
    pub quiet: bool,
    /// Fail when InfluxDB or Kafka takes nothing for this long
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    pub sink_timeout: Span,
    #[command(flatten)]
    pub capture: CaptureOptions,
    #[command(flatten)]
    export: Export,
}

#[derive(Args)]
pub struct Source {
    /// Ask the appliance at this address [default: http://127.0.0.1:7470]
    #[arg(long, conflicts_with = "from")]
    pub url: Option<String>,
    /// Replay this capture and ask that
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    #[command(flatten)]
    pub capture: CaptureOptions,
}

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    pub source: Source,
    /// An address or a prefix
    #[arg(long, value_name = "ADDR", value_parser = parse_prefix, help_heading = "Filters")]
    pub src_ip: Option<IpNet>,
    /// An address or a prefix
    #[arg(long, value_name = "ADDR", value_parser = parse_prefix, help_heading = "Filters")]
    pub dst_ip: Option<IpNet>,
    #[arg(long, value_name = "PORT", help_heading = "Filters")]
    pub src_port: Option<u16>,
    #[arg(long, value_name = "PORT", help_heading = "Filters")]
    pub dst_port: Option<u16>,
    /// tcp, udp or a number
    #[arg(long, value_parser = parse_protocol, help_heading = "Filters")]
    pub protocol: Option<u8>,
    /// At or through this switch
    #[arg(long, value_name = "ID", help_heading = "Filters")]
    pub node: Option<u32>,
    /// A time, or a duration such as 5m before now (with --from: before the capture's end)
    #[arg(long, value_name = "WHEN", help_heading = "Filters")]
    pub since: Option<String>,
    /// The most lines to print
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=10_000_000), help_heading = "Filters")]
    pub limit: u32,
}

#[derive(Args)]
pub struct Events {
    #[command(flatten)]
    pub query: Query,
    /// Print new events as they come, oldest first; with --since, those since then first
    #[arg(long, short, conflicts_with = "from")]
    pub follow: bool,
    /// Such as flow_path or congestion; several with commas between
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', help_heading = "Filters")]
    pub types: Vec<EventType>,
    /// Such as new, change or start; several with commas between
    #[arg(long = "reason", value_name = "REASON", value_delimiter = ',', help_heading = "Filters")]
    pub reasons: Vec<Reason>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("destination").required(true)))]
pub struct Fabric {
    /// Send in real time to this UDP address
    #[arg(long, value_name = "HOST:PORT", group = "destination")]
    pub send: Option<String>,
    /// Write this capture
    #[arg(long, value_name = "FILE.pcap", group = "destination")]
    pub write: Option<PathBuf>,
    /// How much time to simulate [default: 30s for a capture; until stopped when sending]
    #[arg(long)]
    pub duration: Option<Span>,
    /// Write the staged incidents here, as JSON lines
    #[arg(long, value_name = "FILE")]
    pub truth: Option<PathBuf>,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Bench {
    #[command(subcommand)]
    pub generate: Option<BenchCommand>,
    /// The benchmarks to run [default: all, which takes a few minutes, 2 GiB of memory and 1 GiB of disk]
    pub names: Vec<BenchName>,
    /// Reports in each workload
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(1000..=20_000_000))]
    pub reports: u64,
    /// Each figure is the median of this many rounds
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
}

#[derive(Subcommand)]
pub enum BenchCommand {
    /// Write a workload as a capture
    Generate {
        file: PathBuf,
        /// fat-tree or churn
        #[arg(long, default_value = "fat-tree")]
        workload: WorkloadKind,
        #[arg(long, default_value_t = 3_000_000)]
        reports: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BenchName {
    /// `replay --json` of a fat-tree capture, against md5sum of the same file
    Replay,
    /// The fat-tree workload through all three roles, in memory
    FatTree,
    /// The same with a million flows that come and go
    Churn,
    /// Fat-tree with filtering off
    Storm,
    /// Key queries in a 1 GiB store
    Query,
    /// Peak memory with a million live flows
    Memory,
    /// Two million reports a second through a socket, for 30 s
    Live,
    /// Twice what the appliance can take, and then less again
    Overload,
    /// The cost of single packets, through the socket and through AF_XDP; needs root, and runs only if named
    Receive,
    /// One watched flow at 1.5 million packets a second into Parquet, and one second of it plotted
    Packets,
    /// The share of keys still found as a store fills
    Survival,
    /// Each sketch with sampled updates, against the same unsampled
    Sketch,
}

/// A setting's key, the flag that stands for it, and the flag's value.
pub type FlagSetting<'a> = (&'static str, &'static str, &'a Option<String>);

impl Format {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![
            ("reporter.dialect", "--dialect", &self.dialect),
            ("reporter.time_unit", "--time-unit", &self.time_unit),
        ]
    }
}

impl Intake {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        [
            self.format.settings(),
            vec![
                ("reporter.listen", "--listen", &self.listen),
                ("reporter.interface", "--interface", &self.interface),
                ("reporter.xdp", "--xdp", &self.xdp),
            ],
        ]
        .concat()
    }
}

impl Doctor {
    fn settings(&self) -> Vec<FlagSetting<'_>> {
        let own = vec![
            ("reporter.listen", "--listen", &self.listen),
            ("reporter.interface", "--interface", &self.interface),
            ("influx.url", "--influx", &self.influx),
            ("kafka.brokers", "--kafka", &self.kafka),
        ];
        [self.capture.settings(), own].concat()
    }
}

impl CaptureOptions {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        self.format.settings()
    }
}

impl Source {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        [self.capture.settings(), vec![("url", "--url", &self.url)]].concat()
    }
}

impl Http {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![("http.listen", "--http", &self.http)]
    }
}

impl Peer {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![("control.collector", "--collector", &self.collector), ("http.listen", "--http", &self.http)]
    }
}

impl Export {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        vec![
            ("data_dir", "--data-dir", &self.data_dir),
            ("influx.url", "--influx", &self.influx),
            ("kafka.brokers", "--kafka", &self.kafka),
        ]
    }
}

impl Command {
    /// The capture that it runs through the pipeline, which may be an incident file with settings of its own.
    pub fn capture(&self) -> Option<&Path> {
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
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Demo { .. } | Self::Run { .. } | Self::Reporter { .. } | Self::Collector { .. })
    }

    /// The flags that are short for a setting.
    pub fn flag_settings(&self) -> Vec<FlagSetting<'_>> {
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
            Self::Decode(decode) => decode.capture.settings(),
            Self::Replay(replay) => [replay.capture.format.settings(), replay.export.settings()].concat(),
            Self::Flows(Query { source, .. })
            | Self::Events(Events { query: Query { source, .. }, .. })
            | Self::Top(crate::commands::Top { query: Query { source, .. }, .. })
            | Self::Status(source) => source.settings(),
            Self::Explain(command) => command.query().source.settings(),
            Self::Archive(command) => command.flag_settings(),
            Self::Declared(command) => command.flag_settings(),
            Self::Baseline(command) => command.flag_settings(),
            Self::Probe(_) | Self::Fabric(_) | Self::Bench(_) => Vec::new(),
        }
    }
}
