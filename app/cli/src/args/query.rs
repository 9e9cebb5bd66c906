//! The flags of the commands that ask an appliance or a capture.

use std::path::PathBuf;

use clap::Args;
use hopscope_model::{EventType, Reason, parse_prefix, parse_protocol};
use ipnet::IpNet;

use super::{CaptureOptions, FlagSetting};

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

impl Source {
    pub fn settings(&self) -> Vec<FlagSetting<'_>> {
        [self.capture.settings(), vec![("url", "--url", &self.url)]].concat()
    }
}
