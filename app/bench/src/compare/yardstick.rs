//! What the traffic itself amounts to: the cost of `md5sum` over its bytes, and the values that it holds.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hopscope_baseline::Frames;
use hopscope_reporter::{Formats, ReporterConfig};
use hopscope_wire::int::{self, Format, Report, TimeUnit};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::sides::for_each_datagram;

/// CPU time over a file in the page cache, less that over an empty one.
pub fn md5sum(bytes: &[u8]) -> Result<Duration> {
    let run = |bytes: &[u8]| -> Result<i64> {
        let children = || {
            getrusage(UsageWho::RUSAGE_CHILDREN)
                .map(|used| (used.user_time() + used.system_time()).num_microseconds())
        };
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        file.rewind()?;
        let before = children()?;
        ensure!(Command::new("md5sum").stdin(file).stdout(Stdio::null()).status()?.success(), "it failed");
        Ok(children()? - before)
    };
    let net = || anyhow::Ok(run(bytes)? - run(&[])?);
    Ok(Duration::from_micros(net().context("cannot run md5sum on a temporary file")?.max(0) as u64))
}

/// What a collector that detected nothing would store.
pub fn values_in(frames: &Frames, config: &ReporterConfig) -> u64 {
    let (formats, mut values) = (Formats::new(config), 0);
    for_each_datagram(frames, |_, datagram| {
        let format = formats.of(datagram.source);
        int::parse_datagram(datagram.payload, format, |report| {
            values += report.map_or(0, |report| values_of(&report, format));
        });
    });
    values
}

/// One for each metric that could be an event.
fn values_of(report: &Report<'_>, format: &Format) -> u64 {
    let (mut of_ports, mut latencies, mut hops) = (0, 0, 0);
    for hop in &report.hops() {
        of_ports +=
            [hop.queue_occupancy, hop.queue_congestion, hop.tx_utilization].iter().flatten().count() as u64;
        latencies += u64::from(format.latency(hop, None, TimeUnit::Ns).is_some());
        hops += 1;
    }
    let of_flow = if report.has_whole_path() { 1 + latencies + u64::from(latencies == hops) } else { 0 };
    of_ports + of_flow + u64::from(report.flags.dropped)
}
