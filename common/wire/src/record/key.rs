//! The key that begins a record: a flow's, or a port's.

use std::net::IpAddr;

use hopscope_model::{FlowKey, LinkKey, QueueKey, ROCE_PORT};

use crate::bytes::{Writer, array, be16, be32};
use crate::frame::UDP;

const KEY_IPV4: u8 = 0x04;
const KEY_IPV6: u8 = 0x06;
const KEY_HAS_VNI: u8 = 0x10;
const KEY_PORT: u8 = 0x20;
/// It implies the protocol and the destination port, so the queue pair takes their places and no key grows.
const KEY_HAS_QP: u8 = 0x40;
pub(super) const KEY_NONE: u8 = 0x30;
pub(super) const PORT_KEY_LEN: usize = 8;
pub const MAX_KEY_LEN: usize = 44;

#[inline]
pub(super) fn flow_key_len(flow: &FlowKey) -> usize {
    (if flow.is_ipv6() { 40 } else { 16 }) + if flow.vni().is_some() { 4 } else { 0 }
}

#[inline(always)]
pub(super) fn put_flow_key(writer: &mut Writer<'_>, flow: &FlowKey) {
    let key_type = (if flow.is_ipv6() { KEY_IPV6 } else { KEY_IPV4 }) | flow.vni().map_or(0, |_| KEY_HAS_VNI);
    let (key_type, protocol, dst_port) = match flow.qp() {
        None => (key_type, flow.protocol(), flow.dst_port()),
        Some(qp) => (key_type | KEY_HAS_QP, (qp >> 16) as u8, qp as u16),
    };
    let first = u32::from_be_bytes([key_type, protocol, 0, 0]) | u32::from(flow.vlan().unwrap_or(0));
    let ports = u32::from(flow.src_port()) << 16 | u32::from(dst_port);
    match (flow.src_ip(), flow.dst_ip()) {
        (IpAddr::V4(src), IpAddr::V4(dst)) => {
            let words = [first, src.to_bits(), dst.to_bits(), ports];
            writer.put(words.into_iter().fold(0, |key, word| key << 32 | u128::from(word)).to_be_bytes());
        }
        (src, dst) => {
            let octets = |address| if let IpAddr::V6(address) = address { address.octets() } else { [0; 16] };
            writer.put(first.to_be_bytes());
            writer.put(octets(src));
            writer.put(octets(dst));
            writer.put(ports.to_be_bytes());
        }
    }
    if let Some(vni) = flow.vni() {
        writer.put(vni.to_be_bytes());
    }
}

/// The bytes by which a flow's slots are found.
#[inline]
pub fn encode_flow_key<'a>(flow: &FlowKey, buffer: &'a mut [u8; MAX_KEY_LEN]) -> &'a [u8] {
    put_flow_key(&mut Writer(buffer), flow);
    &buffer[..flow_key_len(flow)]
}

/// The flow that a body is keyed by, if any.
#[inline]
pub fn parse_flow_key(bytes: &[u8]) -> Option<FlowKey> {
    let [key_type, protocol] = array(bytes, 0)?;
    let (flow, ports_at) = match key_type & !(KEY_HAS_VNI | KEY_HAS_QP) {
        KEY_IPV4 => (FlowKey::v4(array::<4>(bytes, 4)?.into(), array::<4>(bytes, 8)?.into(), 0, 0, 0), 12),
        KEY_IPV6 => (FlowKey::v6(array::<16>(bytes, 4)?.into(), array::<16>(bytes, 20)?.into(), 0, 0, 0), 36),
        _ => return None,
    };
    let vni = if key_type & KEY_HAS_VNI == 0 { None } else { Some(be32(bytes, ports_at + 4)? & 0xff_ffff) };
    let (src_port, dst_port) = (be16(bytes, ports_at)?, be16(bytes, ports_at + 2)?);
    let flow = match key_type & KEY_HAS_QP {
        0 => flow.with_transport(protocol, src_port, dst_port),
        _ => flow
            .with_transport(UDP, src_port, ROCE_PORT)
            .with_qp(u32::from(protocol) << 16 | u32::from(dst_port)),
    };
    Some(flow.with_vlan(be16(bytes, 2)?).with_vni(vni))
}

#[inline]
pub(super) fn put_port_key(writer: &mut Writer<'_>, queue: QueueKey) {
    writer.put([KEY_PORT, queue.queue_id()]);
    writer.put(queue.link().egress_port().unwrap_or(u16::MAX).to_be_bytes());
    writer.put(queue.link().node_id().to_be_bytes());
}

pub(super) fn parse_port_key(bytes: &[u8]) -> Option<QueueKey> {
    let [KEY_PORT, queue_id] = array(bytes, 0)? else { return None };
    Some(LinkKey::new(be32(bytes, 4)?, be16(bytes, 2)).queue(queue_id))
}
