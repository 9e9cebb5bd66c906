//! The hashes, which are the same on every machine so that sketches can be merged.

use std::net::IpAddr;

use hopscope_model::FlowKey;

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
const SCRAMBLE: u64 = 0xd6e8_feb8_6659_fd93;

#[inline(always)]
fn fold(first: u64, second: u64) -> u64 {
    let product = u128::from(first) * u128::from(second);
    product as u64 ^ (product >> 64) as u64
}

/// One multiplication would leave sequential addresses in a pattern.
#[inline(always)]
fn mix(bits: u64) -> u64 {
    fold(fold(bits ^ SCRAMBLE, GOLDEN), SCRAMBLE)
}

/// The `lane`th of a family of hashes of a hash.
#[inline(always)]
pub fn rehash(hash: u64, lane: usize) -> usize {
    fold(hash ^ GOLDEN.wrapping_mul(lane as u64 + 1), SCRAMBLE) as usize
}

#[inline(always)]
fn address_bits(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => mix((address.to_bits() >> 64) as u64) ^ address.to_bits() as u64,
    }
}

#[derive(Clone, Copy)]
pub struct FlowHash {
    /// Of the source address and the tenant.
    pub(crate) source: u64,
    /// Of those and the destination address.
    pub(crate) pair: u64,
    pub flow: u64,
}

impl FlowHash {
    #[inline(always)]
    pub fn of(flow: &FlowKey) -> Self {
        let tenant =
            u64::from(flow.vni().map_or(0, |vni| vni + 1)) << 12 | u64::from(flow.vlan().unwrap_or(0));
        let (tenant, src) = (tenant.wrapping_mul(GOLDEN), address_bits(flow.src_ip()));
        // Two IPv4 addresses fit side by side.
        let ends = (if flow.is_ipv6() { mix(src) } else { src << 32 }) ^ address_bits(flow.dst_ip()) ^ tenant;
        let transport = u64::from(flow.src_port()) << 48
            | u64::from(flow.dst_port()) << 32
            | u64::from(flow.protocol()) << 8;
        let transport = transport ^ u64::from(flow.qp().unwrap_or(0)).wrapping_mul(SCRAMBLE);
        Self {
            source: mix(src ^ tenant),
            pair: mix(ends),
            flow: fold(fold(ends ^ SCRAMBLE, transport ^ GOLDEN), GOLDEN),
        }
    }
}
