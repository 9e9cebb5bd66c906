//! The short cut for exported IFA: its hops are rewritten as INT's, and then go the same way.

use std::net::IpAddr;

use hopscope_model::MAX_HOPS;

use super::ifa::{self, BROADCOM, HOP_LEN};
use super::layout::{Family, Layout};
use super::{UsualHops, UsualReport};
use crate::frame::{IpPacket, Link};
use crate::roce::Bth;
use crate::vendor::ifa_export;

/// The node, the ports, the latency, the queue and the ingress time.
const INSTRUCTIONS: u16 = 0xf800;
const WORDS: usize = 5;

/// Room for the rewritten hops.
pub type IfaHops = [[[u8; 4]; WORDS]; MAX_HOPS];

impl<'a> UsualReport<'a> {
    /// It declines a message of several records, a path with a hole, and a hop without a latency or a depth.
    #[inline(always)]
    pub fn parse_ifa(sender: IpAddr, datagram: &[u8], room: &'a mut IfaHops) -> Option<Self> {
        let (source, record) = ifa_export::only_record(sender, datagram)?;
        let (hops, []) = record.stack.as_chunks::<HOP_LEN>() else { return None };
        let (packet, newest) = (IpPacket::parse(Link::Ethernet, record.frame).ok()?, hops.first()?[3]);
        if !record.headers.is_supported() || record.headers.is_full() && packet.hop_limit() < newest {
            return None;
        }
        let (room, mut later_limit) = (room.get_mut(..hops.len())?, newest);
        for (hop, words) in hops.iter().zip(&mut *room) {
            if hop[0] >> 4 != BROADCOM || hop[3].saturating_sub(later_limit) > 1 {
                return None;
            }
            later_limit = hop[3];
            let read = ifa::read_hop(hop);
            let ports = u32::from(read.ingress_port?) << 16 | u32::from(read.egress_port?);
            let queue = u32::from(read.queue_id?) << 24 | read.queue_occupancy?;
            *words = [read.node_id?, ports, read.hop_latency?, queue, read.ingress_ts? as u32]
                .map(u32::to_be_bytes);
        }
        let (flow, payload) = record.headers.flow_of(&packet)?;
        let bth = Bth::parse(&flow, payload);
        let (rest, layout) = (room.as_flattened().as_flattened(), Layout::int(Family::Int1_0, INSTRUCTIONS));
        Some(Self {
            source,
            flow: bth.map_or(flow, |bth| flow.with_qp(bth.qp)),
            packet_len: packet.stated_len(),
            hops: UsualHops { rest, layout, stride: 4 * WORDS },
            bth,
            is_marked: packet.is_marked(),
        })
    }
}
