//! The reported packet: its flow, and the INT shim, header and stack behind its TCP or UDP header.

use hopscope_events::FlowKey;

use super::ReportError::{self, BadStackLength, Truncated, UnknownLayout};
use super::dialect::Dialect;
use super::layout::{Block, Family, Layout};
use crate::bytes::{array, be16};
use crate::frame::{IpPacket, Link, TCP, UDP, UDP_LEN};

const TCP_LEN: usize = 20;
const SCTP: u8 = 132;
const MD: u8 = 1;
const MX: u8 = 3;

/// Hops of one length, newest first.
#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    bytes: &'a [u8],
    layout: &'static Layout,
    stride: usize,
    pub hop_count: usize,
    pub overflowed: bool,
}

impl<'a> Stack<'a> {
    /// Hops as long as the bitmap makes them in this family. `None` unless they fill `bytes` exactly.
    #[inline(always)]
    pub fn exact(bytes: &'a [u8], family: Family, bitmap: u16) -> Option<Self> {
        Self::strided(bytes, family, bitmap, hop_len(family, bitmap))
    }

    #[inline(always)]
    fn strided(bytes: &'a [u8], family: Family, bitmap: u16, stride: usize) -> Option<Self> {
        let hop_count = (bytes.len() as u32).checked_div(stride as u32).unwrap_or(0) as usize;
        let stack = Self { bytes, layout: Layout::int(family, bitmap), stride, hop_count, overflowed: false };
        (hop_count * stride == bytes.len()).then_some(stack)
    }

    /// Source first.
    #[inline(always)]
    pub fn blocks(self) -> Blocks<'a> {
        Blocks { rest: self.bytes, layout: self.layout, stride: self.stride.max(1) }
    }

    #[inline(always)]
    pub fn newest(self) -> Option<Block<'a>> {
        self.blocks().take_newest()
    }
}

pub struct Blocks<'a> {
    rest: &'a [u8],
    pub layout: &'static Layout,
    stride: usize,
}

impl<'a> Blocks<'a> {
    #[inline(always)]
    pub fn take_newest(&mut self) -> Option<Block<'a>> {
        Some(Block { bytes: self.rest.split_off(..self.stride)?, layout: self.layout })
    }
}

impl<'a> Iterator for Blocks<'a> {
    type Item = Block<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Block<'a>> {
        let start = self.rest.len().checked_sub(self.stride)?;
        Some(Block { bytes: self.rest.split_off(start..)?, layout: self.layout })
    }
}

/// In bytes. Each bit after the eighth takes a word.
#[inline(always)]
pub fn hop_len(family: Family, bitmap: u16) -> usize {
    let later_words = if bitmap as u8 == 0 { 0 } else { (bitmap as u8).count_ones() as usize };
    Layout::int(family, bitmap).len() + 4 * later_words
}

/// The flow as its source sent it, and its stack if it carries one.
#[inline(always)]
pub fn parse(
    link: Link,
    packet: &[u8],
    dialect: Dialect,
    is_stack_optional: bool,
) -> Result<(FlowKey, Option<Stack<'_>>), ReportError> {
    let IpPacket { flow, transport } = IpPacket::parse(link, packet)?;
    let Some(transport) = transport else { return Ok((flow, None)) };
    let protocol = flow.protocol();
    let flow = with_ports(flow, protocol, transport)?;

    // How a network signals INT is a setting of its switches, so the shim is recognised by its own bytes.
    // Under TCP it lies before or after the options.
    let after = |header_len: usize| transport.get(header_len..).filter(|shim| is_shim(shim));
    let shim = match protocol {
        UDP => after(UDP_LEN),
        TCP => after(TCP_LEN).or_else(|| after((usize::from(transport.get(12)? >> 4) * 4).max(TCP_LEN))),
        _ => None,
    };
    let parsed = match shim {
        None => Ok((flow, None)),
        Some(shim) if shim[0] == MD => parse_before_2(flow, shim, dialect),
        Some(shim) => parse_2(flow, shim),
    };
    if parsed.is_err() && is_stack_optional { Ok((flow, None)) } else { parsed }
}

#[inline(always)]
fn with_ports(flow: FlowKey, protocol: u8, transport: &[u8]) -> Result<FlowKey, ReportError> {
    if !matches!(protocol, TCP | UDP | SCTP) {
        return Ok(flow.with_transport(protocol, 0, 0));
    }
    let (src_port, dst_port) = be16(transport, 0).zip(be16(transport, 2)).ok_or(Truncated)?;
    Ok(flow.with_transport(protocol, src_port, dst_port))
}

#[inline(always)]
fn is_shim(bytes: &[u8]) -> bool {
    match array(bytes, 0) {
        Some([MD, 0, words, _, version]) => words >= 3 && version >> 4 <= 1,
        Some([kind, words, _, _, version]) => {
            matches!(kind >> 4, MD | MX) && kind & 3 == 0 && words >= 3 && version >> 4 == 2
        }
        None => false,
    }
}

#[inline(always)]
fn parse_before_2(
    flow: FlowKey,
    shim: &[u8],
    dialect: Dialect,
) -> Result<(FlowKey, Option<Stack<'_>>), ReportError> {
    let whole = shim.get(..4 * usize::from(shim[2])).ok_or(Truncated)?;
    let (&[.., first, second, hop_words, _, high, low, _, _], bytes) =
        whole.split_first_chunk::<12>().ok_or(Truncated)?;
    let bitmap = u16::from_be_bytes([high, low]);

    // ONOS writes version 0 on the 1.0 layout, where the bits of 0.5's instruction count are zero.
    let instruction_count = usize::from(second & 0x1f);
    if first >> 4 == 1 || instruction_count == 0 {
        let stack = dialect.stack(bytes, bitmap, 4 * usize::from(hop_words & 0x1f))?;
        return Ok((flow, Some(Stack { overflowed: first & 1 != 0 || second & 0x80 != 0, ..stack })));
    }

    let (bytes, &[protocol, high, low, _]) = bytes.split_last_chunk().ok_or(BadStackLength)?;
    if 4 * instruction_count != hop_len(Family::Int0_5, bitmap) {
        return Err(UnknownLayout);
    }
    let stack = Stack::exact(bytes, Family::Int0_5, bitmap).ok_or(BadStackLength)?;
    // The tail holds the port that signalling by port replaced. Sources that signal by DSCP may leave it empty.
    let flow = match u16::from_be_bytes([high, low]) {
        dst_port @ 1.. if protocol == flow.protocol() => {
            flow.with_transport(protocol, flow.src_port(), dst_port)
        }
        _ => flow,
    };
    Ok((flow, Some(Stack { overflowed: first & 1 != 0, ..stack })))
}

#[inline(always)]
fn parse_2(flow: FlowKey, shim: &[u8]) -> Result<(FlowKey, Option<Stack<'_>>), ReportError> {
    let (whole, payload) = shim.split_at_checked(4 + 4 * usize::from(shim[1])).ok_or(Truncated)?;
    let (header, bytes) = whole.split_first_chunk::<16>().ok_or(Truncated)?;
    let [kind, _, saved_high, saved_low, first, _, hop_words, _, high, low, domain_high, domain_low, ..] =
        *header;
    let flow = match kind >> 2 & 3 {
        1 => {
            flow.with_transport(flow.protocol(), flow.src_port(), u16::from_be_bytes([saved_high, saved_low]))
        }
        2 => with_ports(flow, saved_low, payload)?,
        _ => flow,
    };
    if kind >> 4 == MX {
        return Ok((flow, None));
    }

    let (bitmap, stride) = (u16::from_be_bytes([high, low]), 4 * usize::from(hop_words & 0x1f));
    // Each domain instruction lengthens every hop, or else leaves data of unknown length under the stack,
    // which could pass for a hop.
    let (has_domain, instructions) = ([domain_high, domain_low] != [0, 0], be16(header, 12).unwrap_or(0));
    let stack = match stride.checked_sub(hop_len(Family::Int2, bitmap)) {
        Some(extra) if has_domain && extra >= 4 * instructions.count_ones() as usize => {
            Stack::strided(bytes, Family::Int2, bitmap, stride)
        }
        Some(0) if !has_domain => Stack::exact(bytes, Family::Int2, bitmap),
        _ => return Err(UnknownLayout),
    };
    let stack = stack.ok_or(BadStackLength)?;
    Ok((flow, Some(Stack { overflowed: first & 0x06 != 0, ..stack })))
}
