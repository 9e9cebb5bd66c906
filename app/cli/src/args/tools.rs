//! The flags of the commands that read, make or check traffic.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use hopscope_model::Span;
use hopscope_wire::int::ioam::MAX_PROBE_HOPS;

use super::{CaptureOptions, Export, FlagSetting};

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
    pub export: Export,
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

impl Doctor {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        let own = vec![
            ("reporter.listen", "--listen", &self.listen),
            ("reporter.interface", "--interface", &self.interface),
            ("influx.url", "--influx", &self.influx),
            ("kafka.brokers", "--kafka", &self.kafka),
        ];
        [self.capture.settings(), own].concat()
    }
}
