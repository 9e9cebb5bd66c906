//! The invariant CRC, which covers the IP and UDP headers as well as the RoCEv2 packet.

use std::net::SocketAddrV4;

use super::{BTH_LEN, ICRC_LEN};
use crate::crc::{crc32, crc32_each};
use crate::frame::{IPV4_LEN, UDP, UDP_LEN, ipv4_header, udp_header};
use crate::{MAX_TRAIN, PacketBatch, Train};

/// The longest payload: the headers of a write with immediate data, and the largest MTU.
const MAX_PAYLOAD_LEN: usize = 4096 + 36;
const CONGESTION_BYTE: usize = 4;

/// The ICRC by its definition. `packet` runs from the BTH up to, but not including, the ICRC.
pub fn icrc(mut ip: [u8; IPV4_LEN], mut udp: [u8; UDP_LEN], packet: &[u8]) -> u32 {
    // What routers may change counts as all ones: TOS, TTL, the checksums and the congestion bits.
    for at in [1, 8, 10, 11] {
        ip[at] = 0xff;
    }
    udp[6..].fill(0xff);
    let mut crc = crc32fast::Hasher::new();
    let (before, after) = (packet.get(..CONGESTION_BYTE), packet.get(CONGESTION_BYTE + 1..));
    for part in [&[0xff; 8], &ip[..], &udp, before.unwrap_or(packet), &[0xff], after.unwrap_or(&[])] {
        crc.update(part);
    }
    crc.finalize()
}

/// Signs or checks the packets from one socket to another.
///
/// A CRC is linear, so the headers' share of it depends only on the length and the IPv4 identification.
/// That share is computed once, which leaves one pass over the payload for each packet.
pub struct IcrcPath {
    src: SocketAddrV4,
    dst: SocketAddrV4,
    /// By payload length in words.
    shares: Vec<Option<Box<HeaderShare>>>,
}

struct HeaderShare {
    /// For the identifications that segmentation offload gives.
    by_id: [u32; MAX_TRAIN],
    /// What the 16 identification bits can change, reduced so that each row has its own top bit.
    id_basis: [u32; 16],
}

impl IcrcPath {
    pub fn new(src: SocketAddrV4, dst: SocketAddrV4) -> Self {
        Self { src, dst, shares: Vec::new() }
    }

    pub fn src(&self) -> SocketAddrV4 {
        self.src
    }

    fn by_definition(&self, ip_id: u16, packet: &[u8]) -> u32 {
        let payload_len = packet.len() + ICRC_LEN;
        let ip = ipv4_header(*self.src.ip(), *self.dst.ip(), UDP, 0, ip_id, UDP_LEN + payload_len);
        icrc(ip, udp_header(self.src.port(), self.dst.port(), payload_len), packet)
    }

    #[inline]
    fn header_share(&mut self, packet_len: usize) -> &HeaderShare {
        let words = packet_len / 4;
        if !matches!(self.shares.get(words), Some(Some(_))) {
            self.learn(words);
        }
        self.shares[words].as_ref().expect("it was just learned")
    }

    #[cold]
    fn learn(&mut self, words: usize) {
        let zeros = vec![0; 4 * words];
        let share = |ip_id: u16| self.by_definition(ip_id, &zeros) ^ crc32(&zeros);
        let mut id_basis = [0; 16];
        for bit in 0..16 {
            id_basis[bit] = reduce(&id_basis, share(1 << bit) ^ share(0));
        }
        let learned = HeaderShare { by_id: std::array::from_fn(|id| share(id as u16)), id_basis };
        self.shares.resize_with(self.shares.len().max(words + 1), || None);
        self.shares[words] = Some(Box::new(learned));
    }

    /// Fills in the ICRC of each packet added to the batch since the last call. Linux gives a packet its
    /// place in its train as its IPv4 identification.
    ///
    /// Reading a packet just after writing it would wait for those writes, hence a pass of its own.
    pub fn sign(&mut self, batch: &mut PacketBatch) {
        batch.finish(|payload_len, place, payloads| {
            let (packet_len, mut crcs) = (payload_len - ICRC_LEN, [0; MAX_TRAIN]);
            crc32_each(payloads, payload_len, packet_len, &mut crcs[..payloads.len() / payload_len]);
            let shares = &self.header_share(packet_len).by_id[place..];
            for ((payload, crc), share) in payloads.chunks_exact_mut(payload_len).zip(crcs).zip(shares) {
                payload[packet_len..].copy_from_slice(&(crc ^ share).to_le_bytes());
            }
        });
    }

    /// How many packets at the front of a train are signed as [`Self::sign`] does it. This is the quick
    /// way to check them; the rest may still pass [`Self::verify`].
    pub fn count_signed(&mut self, train: Train<'_>) -> usize {
        let payload_len = train.packet_len;
        if !is_possible_len(payload_len) {
            return 0;
        }
        let (packet_len, mut crcs) = (payload_len - ICRC_LEN, [0; MAX_TRAIN]);
        crc32_each(
            train.bytes,
            payload_len,
            packet_len,
            &mut crcs[..MAX_TRAIN.min(train.bytes.len() / payload_len)],
        );
        let expected = crcs
            .into_iter()
            .zip(&self.header_share(packet_len).by_id)
            .map(|(crc, share)| (crc ^ share).to_le_bytes());
        let is_signed = |(payload, icrc): &(&[u8], [u8; ICRC_LEN])| {
            payload[CONGESTION_BYTE] == 0 && payload.last_chunk() == Some(icrc)
        };
        train.bytes.chunks_exact(payload_len).zip(expected).take_while(is_signed).count()
    }

    /// Whether some IPv4 identification makes the ICRC right, since a UDP socket does not show the real
    /// one. That leaves 16 of the check's 32 bits.
    #[inline]
    pub fn verify(&mut self, payload: &[u8]) -> bool {
        let Some((packet, trailer)) = payload.split_last_chunk().filter(|_| is_possible_len(payload.len()))
        else {
            return false;
        };
        let for_id_zero = match packet[CONGESTION_BYTE] {
            0 => crc32(packet) ^ self.header_share(packet.len()).by_id[0],
            _ => self.by_definition(0, packet),
        };
        reduce(&self.header_share(packet.len()).id_basis, u32::from_le_bytes(*trailer) ^ for_id_zero) == 0
    }
}

fn is_possible_len(payload_len: usize) -> bool {
    (BTH_LEN + ICRC_LEN..=MAX_PAYLOAD_LEN).contains(&payload_len) && payload_len.is_multiple_of(4)
}

/// Gaussian elimination over bits: zero if `vector` is a sum of rows.
fn reduce(basis: &[u32], vector: u32) -> u32 {
    basis.iter().fold(vector, |vector, row| vector.min(vector ^ row))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path() -> IcrcPath {
        IcrcPath::new("192.0.2.3:49152".parse().unwrap(), "192.0.2.2:4791".parse().unwrap())
    }

    #[test]
    fn the_fast_path_equals_the_definition_at_every_length() {
        let (mut random, mut path) = (fastrand::Rng::with_seed(3), path());
        for words in (4..300).chain([1033]) {
            let mut batch = PacketBatch::default();
            for _ in 0..random.u8(1..70) {
                let payload = batch.push(4 * words);
                random.fill(payload);
                payload[CONGESTION_BYTE] = 0;
            }
            path.sign(&mut batch);
            assert!(batch.trains().all(|train| path.count_signed(train) == train.packets().count()));
            for (ip_id, payload) in batch.trains().flat_map(|train| (0..).zip(train.packets())) {
                let (packet, trailer) = payload.split_last_chunk().unwrap();
                assert_eq!(u32::from_le_bytes(*trailer), path.by_definition(ip_id, packet));
            }
        }
    }

    #[test]
    fn any_identification_passes_and_any_flipped_bit_fails() {
        let (mut random, mut path) = (fastrand::Rng::with_seed(4), path());
        for congestion in [0, 0x80] {
            let mut payload: Vec<u8> = (0..156).map(|_| random.u8(..)).collect();
            payload[CONGESTION_BYTE] = congestion;
            payload.extend(path.by_definition(random.u16(..), &payload).to_le_bytes());
            assert!(path.verify(&payload));
            for bit in (0..8 * payload.len()).filter(|bit| bit / 8 != CONGESTION_BYTE) {
                let mut damaged = payload.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(
                    !path.verify(&damaged) && path.count_signed(Train::single(&damaged)) == 0,
                    "bit {bit}"
                );
            }
        }
    }
}
