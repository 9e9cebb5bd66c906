//! The measurement `packet`. Its names, tags and fields are public: add, never change.

use hopscope_model::Packet;

use super::client::Client;
use super::line::Lines;
use super::points::write_flow;
use crate::InfluxConfig;
use crate::packets::Deliver;

/// Flows are spread over this many series, which keeps their number bounded.
const LANES: usize = 64;
/// A point that is this little behind the last of its lane is moved past it, so that neither overwrites the other.
const MOVE_WITHIN: u64 = 1_000_000_000;

pub fn deliverer(url: &str, config: &InfluxConfig, collector: &str) -> Deliver {
    let (client, mut lines, mut latest) = (Client::new(url, config), Lines::new(collector), [0_u64; LANES]);
    Box::new(move |packets| {
        lines.clear();
        for packet in packets {
            let flow = &packet.flow;
            let lane = usize::from(flow.src_port() ^ flow.dst_port() ^ flow.qp().unwrap_or(0) as u16) % LANES;
            let is_taken = latest[lane].checked_sub(packet.time.0).is_some_and(|behind| behind < MOVE_WITHIN);
            latest[lane] = if is_taken { latest[lane] + 1 } else { packet.time.0 };
            write_packet(lines.begin("packet").tag("lane", Some(lane)), packet);
            lines.end(latest[lane]);
        }
        let refusals = client.write(lines.finish()).or_else(|_| client.write(lines.finish()));
        let refusals = refusals.map_err(|reason| (0, reason))?;
        let stored = (packets.len() - refusals.len()) as u64;
        refusals.into_values().next().map_or(Ok(()), |reason| Err((stored, reason)))
    })
}

fn write_packet(lines: &mut Lines, packet: &Packet) {
    write_flow(lines.integer("time_ns", packet.time.0).integer("length", packet.length), &packet.flow);
    // Apart, so that no chart can mix the two.
    lines.signed_if_known(if packet.delay_is_relative { "relative_delay" } else { "delay" }, packet.delay);
    lines
        .signed_if_known("delay_variation", packet.delay_variation)
        .signed_if_known("inter_arrival", packet.inter_arrival)
        .signed_if_known("residence", packet.residence)
        .signed_if_known("sequence", packet.sequence)
        .signed_if_known("lost", packet.lost)
        .signed_if_known("reordered", packet.reordered.map(i64::from))
        .signed_if_known("retransmitted", packet.retransmitted.map(i64::from));
    if let Some(cause) = packet.loss_unknown {
        lines.string("loss_unknown", cause.name());
    }
}
