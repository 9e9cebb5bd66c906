//! Sends UDP packets with an empty IOAM trace, for the routers on their way to fill.

use std::io::ErrorKind;
use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hopscope_model::Span;
use hopscope_reporter::probe;
use hopscope_settings::invalid_input;

use crate::StopSignal;

/// The longest sleep, so that a signal is soon noticed.
const MAX_SLEEP: Duration = Duration::from_millis(100);
/// After a stall, no more than this is made up for, or the probes themselves would fill a queue.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(20);

/// The fields are the flags of `hopscope probe`.
pub struct Options {
    pub destination: String,
    pub port: u16,
    pub src_port: Option<u16>,
    pub flows: u16,
    pub rate: u32,
    pub count: Option<u64>,
    pub duration: Option<Span>,
    pub size: u16,
    pub namespace: u16,
    pub hops: u8,
}

/// Returns how many probes were sent, and how many this host refused.
pub fn run(options: &Options) -> Result<(u64, u64)> {
    let destination = resolve(&options.destination, options.port)?;
    let open = |flow: u16| {
        let port = options.src_port.map_or(Some(0), |first| first.checked_add(flow));
        let port = port.ok_or_else(|| invalid_input("--src-port and --flows go past port 65535"))?;
        probe::open(port, options.namespace, options.hops).map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => invalid_input("sending an IOAM trace needs root or CAP_NET_RAW"),
            _ => invalid_input(format!("cannot send from IPv6 UDP port {port}: {error}")),
        })
    };
    let sockets = (0..options.flows).map(open).collect::<Result<Vec<_>>>()?;
    let (stop, start, payload) = (StopSignal::install()?, Instant::now(), vec![0; options.size.into()]);
    tracing::info!(
        "sending {} probes a second to {destination}, in IOAM namespace {}",
        options.rate,
        options.namespace
    );

    let (mut sent, mut failed, mut due) = (0_u64, 0_u64, start);
    while !stop.is_set()
        && options.count.is_none_or(|count| sent + failed < count)
        && options.duration.is_none_or(|duration| start.elapsed() < duration.into())
    {
        let now = Instant::now();
        if now < due {
            std::thread::sleep(MAX_SLEEP.min(due - now));
            continue;
        }
        due = due.max(now - LONGEST_CATCH_UP.min(now - start)) + Duration::from_secs(1) / options.rate;
        match sockets[(sent + failed) as usize % sockets.len()].send_to(&payload, destination) {
            Ok(_) => sent += 1,
            Err(error) if sent == 0 => {
                return Err(error).with_context(|| format!("cannot send to {destination}"));
            }
            // A route that has gone may come back.
            Err(error) => {
                if failed == 0 {
                    tracing::warn!("cannot send to {destination}: {error}");
                }
                failed += 1;
            }
        }
    }
    Ok((sent, failed))
}

fn resolve(destination: &str, port: u16) -> Result<SocketAddr> {
    let found = destination
        .to_socket_addrs()
        .or_else(|_| (destination.trim_matches(['[', ']']), port).to_socket_addrs());
    let is_ipv6 = |address: &SocketAddr| match address {
        SocketAddr::V6(address) => Ipv6Addr::to_ipv4_mapped(address.ip()).is_none(),
        SocketAddr::V4(_) => false,
    };
    found
        .map_err(|error| invalid_input(format!("cannot find `{destination}`: {error}")))?
        .find(is_ipv6)
        .ok_or_else(|| {
            invalid_input(format!("`{destination}` has no IPv6 address, and IOAM traces travel only in IPv6"))
        })
}
