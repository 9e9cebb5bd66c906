//! One watched flow that fills a gigabit link with the smallest packets: through the pipeline into Parquet, and back
//! out as a plot.

use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Result, ensure};
use hopscope_archive::Selection;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::UDP;
use hopscope_wire::int::encode::{Report, StackHop};
use hopscope_wire::orders::Watch;
use nix::sys::resource::UsageWho;
use serde_json::json;

use super::{Cost, Finding, START, measure, median};
use hopscope_runtime::Pipeline;
use hopscope_runtime::{Builder, History, Storage};
use hopscope_settings::Config;

const PER_SECOND: u64 = 1_500_000;
const SECONDS: u64 = 10;
const SINK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 5);
const PORT: u16 = 5201;

fn time_of(packet: u64) -> Timestamp {
    START + Span(packet * 1_000_000_000 / PER_SECOND)
}

/// Five hops with all eight fields, whose latencies are noise, which compresses worst.
fn append_report(packet: u64, random: &mut fastrand::Rng, out: &mut Vec<u8>) {
    let (mut hops, mut clock) = ([StackHop::default(); 5], time_of(packet).0 as u32);
    for (node_id, hop) in (1..6).zip(&mut hops).rev() {
        let latency = random.u32(800..4000);
        let ingress_ts = clock.wrapping_sub(latency);
        clock = ingress_ts.wrapping_sub(500);
        *hop = StackHop { node_id, egress_port: 1, latency, ingress_ts, ..StackHop::default() };
    }
    let (src, dst) =
        (SocketAddrV4::new([10, 0, 0, 1].into(), 4000), SocketAddrV4::new([10, 3, 0, 1].into(), PORT));
    let (sequence, ingress_ts) = (packet as u32, hops[4].ingress_ts);
    Report { node_id: 5, sequence, ingress_ts, src, dst, protocol: UDP, hops: &hops, dropped: None }
        .append_to(out);
}

/// From the question to the JSON of a chart 1,000 columns wide.
fn plot_second(storage: &Storage, first: u64) -> Result<Cost> {
    let mut period = Selection { until: Some(time_of(first + PER_SECOND - 1)), ..Selection::default() };
    period.filter.since = Some(time_of(first));
    measure(UsageWho::RUSAGE_SELF, || {
        let plot = storage.archive.packets.plot(&period, 1000)?;
        ensure!(plot.count == PER_SECOND && !plot.is_summarised, "the plot has {} packets", plot.count);
        Ok(serde_json::to_vec(&plot).map(drop)?)
    })
}

pub fn packets(config: &Config) -> Result<Finding> {
    let mut config = config.clone();
    config.watch.flows = vec![Watch { dst_port: Some(PORT), ..Watch::default() }];
    let mut runtime =
        Builder::offline(&config).history(History::Temporary).without_journal().build::<Pipeline>()?;
    let (mut random, mut bytes, mut costs, mut plots) =
        (fastrand::Rng::with_seed(1), Vec::new(), Vec::new(), Vec::new());
    for second in 0..SECONDS {
        let numbers = second * PER_SECOND..(second + 1) * PER_SECOND;
        bytes.clear();
        numbers.clone().for_each(|packet| append_report(packet, &mut random, &mut bytes));
        costs.push(measure(UsageWho::RUSAGE_SELF, || {
            for (packet, datagram) in numbers.zip(bytes.chunks(bytes.len() / PER_SECOND as usize)) {
                runtime.engine.receive(time_of(packet), SINK.into(), datagram);
            }
            runtime.engine.finish();
            runtime.storage()?.flush()
        })?);
        if second == 0 {
            plots.push(plot_second(runtime.storage()?, 0)?);
        }
    }
    for second in 0..SECONDS - 1 {
        plots.push(plot_second(runtime.storage()?, second * PER_SECOND + random.u64(..PER_SECOND))?);
    }

    let (ledger, all) = (runtime.storage()?.archive.ledger().unwrap_or_default(), SECONDS * PER_SECOND);
    let lost = all - ledger.packets_written;
    let per_packet = |of: fn(&Cost) -> f64| 1e9 * median(costs.iter().map(of)) / PER_SECOND as f64;
    let (cpu, wall, size) =
        (per_packet(|it| it.cpu), per_packet(|it| it.wall), ledger.packet_bytes as f64 / all as f64);
    let slowest = |of: fn(&Cost) -> f64| plots[1..].iter().map(of).fold(0.0, f64::max);
    let (alone, among_ten) = (plots[0].wall, slowest(|it| it.wall));
    Ok(Finding {
        figures: json!({
            "bench": "packets", "packets": all, "packets_lost": lost, "packets_per_second": (1e9 / wall).round(),
            "cpu_ns_per_packet": cpu, "wall_ns_per_packet": wall, "bytes_per_packet": size,
            "plot_seconds": alone, "plot_seconds_with_ten_stored": among_ten,
            "plot_cpu_seconds": plots[0].cpu, "plot_cpu_seconds_with_ten_stored": slowest(|it| it.cpu),
        }),
        text: format!(
            "{:.1} million packets a second stored, {lost} lost: {cpu:.0} ns of CPU and {size:.1} bytes each; one second \
             plotted in {alone:.2} s, and with ten stored in {among_ten:.2} s at worst",
            1e3 / wall
        ),
    })
}
