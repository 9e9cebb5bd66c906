//! A scan and a flood, which take turns. They change who sends how much, and fill no queue.

use std::net::SocketAddrV4;

use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::{TCP, UDP};

use super::connection::Connection;
use super::topology::{HOSTS, Host};
use super::traffic::{Sender, Style};

pub const FIRST_ROUND: Span = Span::from_secs(8);
pub const ROUND: Span = Span::from_secs(40);

const SCANNER: Host = Host(5);
/// The guest address from which both come. No other traffic uses it.
const INTRUDER: u8 = 66;
const SCANNED_GUESTS: std::ops::Range<u8> = 100..140;
const SCAN_GAP: Span = Span::from_millis(4);

const FLOODER: Host = Host(9);
const VICTIM: Host = Host(2);
const FLOOD_AFTER_SCAN: Span = Span::from_secs(6);
const FLOOD_LASTS: Span = Span::from_secs(8);
/// With the smallest frames, 4% of a link.
const FLOOD_GAP: u64 = 50_000;

fn intrusion(src_host: Host, dst_host: Host, guest: u8, protocol: u8, port: u16) -> Connection {
    let (src, dst) = (src_host.address(INTRUDER), dst_host.address(guest));
    Connection {
        src_host,
        dst_host,
        src: SocketAddrV4::new(src, 40_000),
        dst: SocketAddrV4::new(dst, port),
        protocol,
    }
}

/// One round's senders, with their starting times.
pub fn round(start: Timestamp) -> Vec<(Timestamp, Sender)> {
    let sender = |connection, frames_left, until| Sender {
        connection,
        style: Style::Smallest,
        gap: FLOOD_GAP..=FLOOD_GAP,
        frames_left,
        until,
    };
    let hosts = (0..HOSTS).map(Host).filter(|host| *host != SCANNER);
    let probes =
        hosts.flat_map(|host| SCANNED_GUESTS.map(move |guest| intrusion(SCANNER, host, guest, TCP, 22)));
    let scan = (0..)
        .zip(probes)
        .map(|(turn, probe)| (start + Span(turn * SCAN_GAP.0), sender(probe, 1, Timestamp::NEVER)));
    let flood_start = start + FLOOD_AFTER_SCAN;
    let flood = sender(intrusion(FLOODER, VICTIM, 10, UDP, 123), u64::MAX, flood_start + FLOOD_LASTS);
    scan.chain([(flood_start, flood)]).collect()
}
