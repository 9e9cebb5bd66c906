//! Finds the INT header in a packet: behind TCP or UDP, or inside VXLAN-GPE, Geneve or GRE.
//!
//! How a network signals INT is a setting of its switches, so unless the user has named the signal, a shim is
//! recognised by its own bytes.

use hopscope_model::FlowKey;

use super::ReportError::{self, BadStackLength, Truncated};
use super::header::{self, Context, DESTINATION, Header, MD, MX, VERSION_1_OF_0_4};
use super::{Carrier, Format, Variant, ifa, ioam};
use crate::bytes::{array, be16, be32, be64};
use crate::frame::{IpPacket, Link, TCP, TCP_LEN, UDP, UDP_LEN, with_ports};
use crate::mirror::{GRE, link_of};

pub const VXLAN_PORTS: [u16; 2] = [4789, 4790];
pub const GENEVE_PORT: u16 = 6081;
const MARKER_LEN: usize = 8;
/// ONOS's program cuts a report as if every transport header were UDP's.
const ONOS_CUT: usize = TCP_LEN - UDP_LEN;

#[derive(Clone, Copy, Debug)]
pub struct Found<'a> {
    /// As its source sent it.
    pub flow: FlowKey,
    pub carrier: Carrier,
    pub header: Header<'a>,
    pub inner: Inner<'a>,
}

/// What follows the telemetry, to the end of the packet.
#[derive(Clone, Copy, Debug)]
pub enum Inner<'a> {
    /// The telemetry is within the IP header, and the packet is the flow's own.
    Same,
    Payload(&'a [u8]),
    /// From the flow's own transport header on.
    Transport(&'a [u8]),
    /// A tunnel's contents, with no link if they are not IP or Ethernet.
    Packet(Option<Link>, &'a [u8]),
}

impl<'a> Found<'a> {
    /// What follows the flow's own UDP header and the telemetry, and whether a tunnel's inner packet is marked by ECN.
    pub fn udp_payload(&self, outer: &IpPacket<'a>) -> Option<(&'a [u8], bool)> {
        let packet = match self.inner {
            Inner::Payload(payload) => return Some((payload, false)),
            Inner::Transport(transport) => return Some((transport.get(UDP_LEN..)?, false)),
            Inner::Same => *outer,
            Inner::Packet(link, bytes) => IpPacket::parse(link?, bytes).ok()?,
        };
        Some((packet.transport?.get(UDP_LEN..)?, packet.is_marked()))
    }
}

/// What follows the UDP header of a packet in which no telemetry was found, unless it may be telemetry after all.
pub fn plain_udp_payload<'a>(packet: &IpPacket<'a>, flow: FlowKey, context: Context<'_>) -> Option<&'a [u8]> {
    packet.transport?.get(UDP_LEN..).filter(|payload| !is_shim(flow, payload, context))
}

/// `None` if the packet shows no sign of telemetry.
pub type Outcome<'a> = Option<Result<Found<'a>, ReportError>>;

/// `flow` is the packet's own, with its ports.
pub fn find<'a>(packet: &IpPacket<'a>, flow: FlowKey, context: Context<'a>) -> Outcome<'a> {
    let int = packet.transport.and_then(|transport| {
        let udp_payload = transport.get(UDP_LEN..).unwrap_or_default();
        match flow.protocol() {
            UDP if flow.dst_port() == GENEVE_PORT && is_geneve(udp_payload) => {
                in_geneve(flow, udp_payload, context)
            }
            UDP if VXLAN_PORTS.contains(&flow.dst_port()) && is_gpe(udp_payload) => {
                in_gpe(flow, udp_payload, context)
            }
            UDP | TCP => behind_transport(packet, flow, transport, context),
            GRE => in_gre(flow, transport, context),
            _ => ifa::find(packet, transport),
        }
    });
    match int {
        Some(Ok(_)) => int,
        _ => in_ioam(packet, flow).or(int),
    }
}

/// Whether something other than the first bytes of its payload says that a packet carries telemetry.
pub fn is_announced(packet: &IpPacket<'_>, flow: FlowKey, format: &Format) -> bool {
    /// Those of the specification's examples, of GÉANT and of early ONOS.
    const CUSTOMARY_DSCPS: [u8; 3] = [0x17, 0x20, 0x01];
    let is_tunnel = flow.dst_port() == GENEVE_PORT || VXLAN_PORTS.contains(&flow.dst_port());
    format.has_signal()
        || CUSTOMARY_DSCPS.contains(&packet.dscp())
        || flow.protocol() == UDP && is_tunnel
        || flow.protocol() == ifa::IP_PROTOCOL
        || packet.hop_by_hop_options().and_then(ioam::parse).is_some()
}

fn in_ioam<'a>(packet: &IpPacket<'a>, flow: FlowKey) -> Outcome<'a> {
    const IPV4_IN_IP: u8 = 4;
    const IPV6_IN_IP: u8 = 41;
    // A router can add a trace only by wrapping the packet.
    let wrapped = packet.transport.filter(|_| matches!(flow.protocol(), IPV4_IN_IP | IPV6_IN_IP));
    let flow = wrapped.map_or(flow, |inner| inner_flow(flow, Some(Link::Ip), inner, None));
    let header = ioam::parse(packet.hop_by_hop_options()?)?;
    let inner = wrapped.map_or(Inner::Same, |inner| Inner::Packet(Some(Link::Ip), inner));
    Some(header.map(|header| Found { flow, carrier: Carrier::HopByHop, header, inner }))
}

fn behind_transport<'a>(
    packet: &IpPacket<'a>,
    flow: FlowKey,
    transport: &'a [u8],
    context: Context<'a>,
) -> Outcome<'a> {
    let format = context.format;
    // Under TCP the shim lies before or after the options.
    let (carrier, starts) = match flow.protocol() {
        TCP => (Carrier::Tcp, [TCP_LEN, (4 * usize::from(transport.get(12)? >> 4)).max(TCP_LEN)]),
        _ => (Carrier::Udp, [UDP_LEN; 2]),
    };
    let shim_at = |at: usize, carrier, is_wary: bool| {
        let shim = past_destination_header(transport.get(at..)?);
        let kind = shim.first().map(|first| if *first == MD { MD } else { first >> 4 })?;
        let found = is_shim(flow, shim, context).then(|| parse_shim(flow, carrier, shim, context))?;
        // Domain data makes nearly any length add up.
        let adds_up = |found: Found<'_>| {
            found.header.stack.is_some_and(|stack| stack.hop_count > 0)
                && (shim[0] == MD || be16(shim, 10) == Some(0))
        };
        (!is_wary || header::is_tidy(kind, &shim[4..]) || context.is_reported && found.is_ok_and(adds_up))
            .then_some(found)
    };
    let marked_at =
        |at: usize, is_wary| shim_at(at + MARKER_LEN, Carrier::ProbeMarker(be64(transport, at)?), is_wary);

    if let Some(at) =
        starts.into_iter().find(|at| format.probe_marker.is_some_and(|it| be64(transport, *at) == Some(it)))
    {
        return marked_at(at, false).or(Some(Err(ReportError::UnsupportedType)));
    }
    let is_signalled = format.int_dscp == Some(packet.dscp()) || format.int_port == Some(flow.dst_port());
    if format.has_signal() && !is_signalled {
        return None;
    }
    let is_wary = context.is_wary && !format.has_signal();
    let first = shim_at(starts[0], carrier, is_wary);
    if matches!(first, Some(Ok(_))) {
        return first;
    }
    let second = shim_at(starts[1], carrier, is_wary);
    // Only a flawless header shows that the eight bytes before it are a marker.
    let marked = || starts.into_iter().filter_map(|at| marked_at(at, true)).find(Result::is_ok);
    second.filter(Result::is_ok).or_else(marked).or(first).or(second)
}

/// No format is defined for its contents.
fn past_destination_header(bytes: &[u8]) -> &[u8] {
    let len = match array(bytes, 0) {
        Some([DESTINATION, 0, words @ 1..=u8::MAX]) => 4 * usize::from(words),
        Some([kind, words, _]) if kind >> 4 == DESTINATION && kind & 3 == 0 => 4 + 4 * usize::from(words),
        _ => 0,
    };
    bytes.get(len..).unwrap_or_default()
}

fn is_shim(flow: FlowKey, bytes: &[u8], context: Context<'_>) -> bool {
    match array(bytes, 0) {
        // The middle of a RoCEv2 SEND begins alike, but its partition key sets bits that a shim reserves.
        Some([MD, 0, _, key, version]) if key & 3 != 0 && version >> 4 == 0 && flow.is_roce() => false,
        Some([MD, 0, 0, _, _]) => context.variant() == Variant::IntCollector && header::is_0_5(&bytes[4..]),
        Some([MD, 0, 4..=u8::MAX, _, version]) if version >> 4 == VERSION_1_OF_0_4 => {
            header::is_0_5(&bytes[4..]) && !flow.is_roce()
        }
        Some([MD, 0, words, _, version]) => words >= 3 && version >> 4 <= 1,
        Some([kind, words, _, _, version]) => {
            matches!(kind >> 4, MD | MX) && kind & 3 == 0 && words >= 3 && version >> 4 == 2
        }
        None => false,
    }
}

fn parse_shim<'a>(
    flow: FlowKey,
    carrier: Carrier,
    shim: &'a [u8],
    context: Context<'a>,
) -> Result<Found<'a>, ReportError> {
    let (&[kind, second, third, fourth], rest) = shim.split_first_chunk().ok_or(Truncated)?;
    let to_port = |port| flow.with_transport(flow.protocol(), flow.src_port(), port);
    let (flow, header, inner) = if kind != MD {
        let (body, payload) = rest.split_at_checked(4 * usize::from(second)).ok_or(Truncated)?;
        let (flow, inner) = match kind >> 2 & 3 {
            1 => (to_port(u16::from_be_bytes([third, fourth])), Inner::Payload(payload)),
            2 => (with_ports(flow, fourth, payload).ok_or(Truncated)?, Inner::Transport(payload)),
            _ => (flow, Inner::Payload(payload)),
        };
        (flow, header::parse(kind >> 4, body, 0, context)?, inner)
    } else if header::is_0_5(rest) {
        let words = match (third, array(rest, 0).ok_or(Truncated)?) {
            // INTCollector's generator leaves the length out.
            (0, [_, hop_words, _, hops]) => 3 + usize::from(hop_words & 0x1f) * usize::from(hops),
            (words, _) => usize::from(words) - 1,
        };
        let (whole, payload) = rest.split_at_checked(4 * words).ok_or(Truncated)?;
        let (body, &[protocol, high, low, _]) =
            whole.split_last_chunk().filter(|_| words > 2).ok_or(BadStackLength)?;
        // The tail holds the port that signalling by port replaced. Sources that signal by DSCP may leave it empty.
        let flow = match u16::from_be_bytes([high, low]) {
            port @ 1.. if protocol == flow.protocol() => to_port(port),
            _ => flow,
        };
        (flow, header::parse(MD, body, 0, context)?, Inner::Payload(payload))
    } else {
        let len = 4 * usize::from(third).saturating_sub(1);
        let cut = len.saturating_sub(rest.len());
        if cut > 0 && (cut, carrier, context.variant()) != (ONOS_CUT, Carrier::Tcp, Variant::Onos) {
            return Err(Truncated);
        }
        let (body, payload) = rest.split_at(len - cut);
        (flow, header::parse(MD, body, cut, context)?, Inner::Payload(payload))
    };
    Ok(Found { flow, carrier, header, inner })
}

/// The flow inside a tunnel, or the tunnel's own where that is cut off or is not IP.
fn inner_flow(outer: FlowKey, link: Option<Link>, bytes: &[u8], vni: Option<u32>) -> FlowKey {
    let inner = link.and_then(|link| IpPacket::parse(link, bytes).ok()?.flow_with_ports());
    match (inner, outer.vlan()) {
        (Some(inner), Some(vlan)) if vni.is_none() && inner.vlan().is_none() => inner.with_vlan(vlan),
        _ => inner.unwrap_or(outer).with_vni(vni),
    }
}

/// No number is assigned: each version of INT suggests its own.
fn is_int_in_gpe(next_protocol: u8) -> bool {
    matches!(next_protocol, 0x05 | 0x08 | 0x80 | 0x82)
}

fn is_gpe(bytes: &[u8]) -> bool {
    const HAS_NEXT_PROTOCOL: u8 = 0x04;
    // P4 programs often name INT and leave the flags as VXLAN had them.
    matches!(array(bytes, 0), Some([flags @ 0..=0x0f, _, _, next]) if flags & HAS_NEXT_PROTOCOL != 0 || is_int_in_gpe(next))
}

fn in_gpe<'a>(outer: FlowKey, bytes: &'a [u8], context: Context<'a>) -> Outcome<'a> {
    let (&[flags, _, _, mut next, ..], mut rest) = bytes.split_first_chunk::<8>()?;
    let mut header = None;
    while is_int_in_gpe(next) {
        let shim = rest.split_first_chunk().and_then(|(&[kind, second, third, following], after)| {
            let (kind, words) =
                if kind >> 4 == 0 { (kind, third.checked_sub(1)?) } else { (kind >> 4, second) };
            Some((kind, following, after.split_at_checked(4 * usize::from(words))?))
        });
        let Some((kind, following, (body, after))) = shim else { return Some(Err(Truncated)) };
        if kind != DESTINATION && header.is_none() {
            header = Some(header::parse(kind, body, 0, context));
        }
        (next, rest) = (following, after);
    }
    let link = match next {
        1 | 2 => Some(Link::Ip),
        3 => Some(Link::Ethernet),
        _ => None,
    };
    let flow =
        inner_flow(outer, link, rest, be32(bytes, 4).filter(|_| flags & 0x08 != 0).map(|word| word >> 8));
    Some(header?.map(|header| Found {
        flow,
        carrier: Carrier::VxlanGpe,
        header,
        inner: Inner::Packet(link, rest),
    }))
}

fn is_geneve(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|first| first >> 6 == 0) && be16(bytes, 2).and_then(link_of).is_some()
}

fn in_geneve<'a>(outer: FlowKey, bytes: &'a [u8], context: Context<'a>) -> Outcome<'a> {
    /// The class assigned since INT 2.1, and the example in the versions before it.
    const CLASSES: [u16; 2] = [0x0103, 0x00ab];
    let (fixed, rest) = bytes.split_first_chunk::<8>()?;
    let (mut options, inner) = rest.split_at(rest.len().min(4 * usize::from(fixed[0])));
    let link = be16(fixed, 2).and_then(link_of);
    let flow = inner_flow(outer, link, inner, be32(fixed, 4).map(|word| word >> 8));
    let inner = Inner::Packet(link, inner);
    while let Some((&[high, low, kind, words], after)) = options.split_first_chunk() {
        let (kind, data) = (kind & 0x7f, after.split_at_checked(4 * usize::from(words & 0x1f)));
        if matches!(kind, MD | MX) {
            let header = data.ok_or(Truncated).and_then(|(body, _)| header::parse(kind, body, 0, context));
            let found = header.map(|header| Found { flow, carrier: Carrier::Geneve, header, inner });
            if CLASSES.contains(&u16::from_be_bytes([high, low]))
                || found.is_ok() && header::is_tidy(kind, after)
            {
                return Some(found);
            }
        }
        options = data?.1;
    }
    None
}

fn in_gre<'a>(outer: FlowKey, bytes: &'a [u8], context: Context<'a>) -> Outcome<'a> {
    /// MPLS, and the two of ERSPAN. INT has no protocol type of its own, so any other may stand for it.
    const OTHER_PAYLOADS: [u16; 3] = [0x8847, 0x88be, 0x22eb];
    let ([flags, _], protocol) = (array(bytes, 0)?, be16(bytes, 2)?);
    if link_of(protocol).is_some() || OTHER_PAYLOADS.contains(&protocol) {
        return None;
    }
    let [checksum_len, key_len, sequence_len] =
        [0xc0, 0x20, 0x10].map(|bits| 4 * usize::from(flags & bits != 0));
    let shim = bytes.get(4 + checksum_len + key_len + sequence_len..)?;
    let [kind, words, high, low, version] = array(shim, 0)?;
    if !matches!(kind >> 4, MD | MX)
        || version >> 4 != 2
        || context.is_wary && !header::is_tidy(kind >> 4, &shim[4..])
    {
        return None;
    }
    let Some((body, inner)) = shim[4..].split_at_checked(4 * usize::from(words)) else {
        return Some(Err(Truncated));
    };
    let link = link_of(u16::from_be_bytes([high, low]));
    // Over Ethernet, the key is NVGRE's and begins with the tenant.
    let key = be32(bytes, 4 + checksum_len).filter(|_| key_len > 0 && link == Some(Link::Ethernet));
    let flow = inner_flow(outer, link, inner, key.map(|key| key >> 8));
    Some(header::parse(kind >> 4, body, 0, context).map(|header| Found {
        flow,
        carrier: Carrier::Gre,
        header,
        inner: Inner::Packet(link, inner),
    }))
}
