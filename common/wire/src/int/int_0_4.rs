//! The hops of INT 0.4: a word for each instruction, whose top bit marks the bottom of the stack.

use super::Hop;
use crate::bytes::be32;

const BOTTOM: u32 = 1 << 31;
const NODE: u32 = 0;
const INGRESS_PORT: u32 = 1;
const INGRESS_TIME: u32 = 4;
const EGRESS_PORT: u32 = 5;

fn value(bitmap: u16, bit: u32, hop: &[u8]) -> Option<u32> {
    let at = 4 * (bitmap & !(u16::MAX >> bit)).count_ones() as usize;
    Some(be32(hop, at).filter(|_| bitmap << bit >> 15 != 0)? & !BOTTOM).filter(|value| *value != !BOTTOM)
}

/// Whether a stack under a header that 0.5 has too is of this kind. In 0.5, the last word may have its top bit by
/// chance if it is a node, a timestamp or all ones.
pub fn fits(bitmap: u16, stack: &[u8], hop_len: usize) -> bool {
    let Some((last, others)) = stack.as_chunks::<4>().0.split_last() else { return false };
    if last[0] < 0x80 || others.iter().any(|word| word[0] >= 0x80) || hop_len == 0 {
        return false;
    }
    // In 0.5 these words are two ports and a timestamp.
    let are_ports =
        |bit| stack.chunks(hop_len).all(|hop| value(bitmap, bit, hop).is_some_and(|it| it < 1 << 16));
    let has_several = stack.len() > hop_len;
    match 15 - bitmap.trailing_zeros().min(15) {
        _ if *last == [0xff; 4] => has_several && are_ports(INGRESS_PORT),
        NODE => has_several,
        INGRESS_TIME => are_ports(INGRESS_PORT),
        EGRESS_PORT => are_ports(EGRESS_PORT) || has_several && are_ports(INGRESS_PORT),
        _ => true,
    }
}

pub fn read(bitmap: u16, hop: &[u8]) -> Hop {
    let [node_id, ingress_port, hop_latency, queue_occupancy, time, egress_port, congestion, tx_utilization] =
        std::array::from_fn(|bit| value(bitmap, bit as u32, hop));
    Hop {
        node_id,
        hop_latency,
        queue_occupancy,
        ingress_ts: time.map(u64::from),
        queue_congestion: congestion.filter(|status| *status < 1 << 24),
        tx_utilization,
        ..Hop::default().with_ports(ingress_port, egress_port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_instructions_read_back_and_a_cut_hop_invents_nothing() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..4000 {
            let bitmap = random.u16(1..256) << 8;
            let values: [_; 8] =
                std::array::from_fn(|bit| (bitmap << bit >> 15 == 1).then(|| random.u32(..60_000)));
            let mut hop = Vec::from_iter(values.iter().flatten().flat_map(|value| value.to_be_bytes()));
            let last = hop.len() - 4;
            assert!(!fits(bitmap, &hop, hop.len()), "a stack of 0.4 has a bottom");
            hop[last] |= 0x80;
            let fields = |it: Hop| {
                let [ingress, egress] = [it.ingress_port, it.egress_port].map(|port| port.map(u32::from));
                let (time, congestion) = (it.ingress_ts.map(|time| time as u32), it.queue_congestion);
                [
                    it.node_id,
                    ingress,
                    it.hop_latency,
                    it.queue_occupancy,
                    time,
                    egress,
                    congestion,
                    it.tx_utilization,
                ]
            };
            assert_eq!(fields(read(bitmap, &hop)), values);
            let cut = fields(read(bitmap, &hop[..random.usize(..hop.len())]));
            assert!(cut.iter().zip(values).all(|(read, value)| read.is_none() || *read == value));
            random.fill(&mut hop);
            fits(random.u16(..), &hop, random.usize(..40));
        }
    }
}
