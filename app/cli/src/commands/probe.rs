//! `hopscope probe`.

use anyhow::Result;
use clap::Args;
use hopscope_model::Span;
use hopscope_runtime::probe;
use hopscope_wire::int::ioam::MAX_PROBE_HOPS;
use serde_json::json;

use crate::output::{Printer, Style};

/// Send IPv6 packets with an empty IOAM trace, for Linux routers to fill
///
/// It needs root or CAP_NET_RAW. `hopscope run --interface` reads the filled traces at the destination.
#[derive(Args)]
pub struct Probe {
    /// An IPv6 address or a name, or either with a port, as in [2001:db8::1]:5001
    destination: String,
    /// The destination's UDP port
    #[arg(long, default_value_t = 5001, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// The first flow's UDP source port [default: any]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    src_port: Option<u16>,
    /// Spread the probes over this many source ports, and so over equal-cost paths
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=512))]
    flows: u16,
    /// Send this many probes a second, over all flows
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: u32,
    /// Stop after this many probes [default: when interrupted]
    #[arg(long, short, value_name = "N")]
    count: Option<u64>,
    /// Stop after this long, such as 10s
    #[arg(long)]
    duration: Option<Span>,
    /// The size of each probe's UDP payload
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    size: u16,
    /// The IOAM namespace that the routers know
    #[arg(long, value_name = "ID", default_value_t = 123)]
    namespace: u16,
    /// Leave room for this many routers; above 10, without their timestamps
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_PROBE_HOPS)))]
    hops: u8,
}

impl Probe {
    pub fn run(self, style: Style) -> Result<()> {
        let Self { destination, port, src_port, flows, rate, count, duration, size, namespace, hops } = self;
        let options = probe::Options {
            destination,
            port,
            src_port,
            flows,
            rate,
            count,
            duration,
            size,
            namespace,
            hops,
        };
        let (sent, failed) = probe::run(&options)?;
        let text = format!("Probes: {sent} sent, {failed} refused by this host.");
        Ok(Printer::new(style).line(&json!({"type": "probes", "sent": sent, "failed": failed}), &text)?)
    }
}
