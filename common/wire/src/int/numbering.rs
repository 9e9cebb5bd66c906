//! Finds the number that a packet's source gave it, from which loss and reordering are told.

use super::layout::Block;
use super::{Carrier, Format, Protocol, Quirk, Report, UsualHops, UsualReport, Variant, reported};
use crate::bytes::{be16, be32};
use crate::detail::{Numbering, PacketStamps, Takes};
use crate::frame::{TCP_LEN, UDP, UDP_LEN};
use crate::roce::Role;

impl UsualReport<'_> {
    /// A short cut for a sender whose format is plain. `None` for a packet that may have a number.
    pub fn unnumbered_stamps(self, nanoseconds_per_tick: u32) -> Option<PacketStamps> {
        if self.flow.protocol() != UDP || self.bth.is_some() {
            return None;
        }
        let UsualHops { rest, layout, stride, .. } = self.hops;
        let read = |bytes| Block { bytes, layout }.read();
        let (sink, source) = (read(rest.get(..stride)?), read(&rest[rest.len() - stride..]));
        let ticks: Option<u64> = self.hops.map(|hop| reported(hop.latency).map(u64::from)).sum();
        Some(PacketStamps {
            source: source.ingress_time(),
            sink: sink.egress_time().or(sink.ingress_time()),
            nanoseconds_per_tick,
            clock_bits: None,
            has_shared_clock: rest.len() == stride,
            residence: ticks.and_then(|ticks| (ticks * u64::from(nanoseconds_per_tick)).try_into().ok()),
            len: self.packet_len,
            ..PacketStamps::default()
        })
    }
}

impl Report<'_> {
    /// RoCEv2's, or else the one in GÉANT's INT header or TCP's. In a tunnel, only RoCEv2's is looked for.
    pub fn numbering(&self, format: &Format) -> Option<Numbering> {
        if let Some(bth) = self.bth {
            let takes = match bth.role {
                Role::Request => Takes::One,
                Role::Read { len } => Takes::Read(len),
                _ => return None,
            };
            return Some(Numbering::Psn { number: bth.psn.number(), takes });
        }
        let (inband, transport) = (self.inband?, self.transport);
        let header_len = match inband.carrier {
            Carrier::Tcp => TCP_LEN.max(4 * usize::from(transport.get(12)? >> 4)),
            Carrier::Udp => UDP_LEN,
            _ => return None,
        };
        // Under TCP the shim lies before or after the options. Its length must be that of what was read.
        let stack_len: usize = self.raw_hops().map(<[u8]>::len).sum();
        let (shim, int_len) = [header_len.min(TCP_LEN), header_len].into_iter().find_map(|at| {
            let shim = transport.get(at..)?;
            let words = match inband.protocol {
                Protocol::Int0_4 | Protocol::Int0_5 | Protocol::Int1_0 => usize::from(*shim.get(2)?),
                _ => 1 + usize::from(*shim.get(1)?),
            };
            (stack_len + 12..=stack_len + 32).contains(&(4 * words)).then_some((shim, 4 * words))
        })?;

        let is_geant = format.dialect.variant() == Variant::Geant || self.quirks.has(Quirk::WideTimestamps);
        if is_geant && inband.protocol == Protocol::Int1_0 {
            return Some(Numbering::Packets { number: be16(shim, 10)?.into(), bits: 16 });
        }
        if inband.carrier == Carrier::Tcp {
            let ip_header_len = if self.flow.is_ipv6() { 40 } else { 20 };
            let stated = usize::from(self.packet_len).saturating_sub(ip_header_len + header_len);
            let len = stated.saturating_sub(int_len);
            // Generators and simulators leave it at zero.
            let number = be32(transport, 4).filter(|number| *number != 0)?;
            return Some(Numbering::Bytes { number, len: len as u16, slack: (stated - len) as u16 });
        }
        None
    }
}
