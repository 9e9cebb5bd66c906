//! Outgoing UDP payloads, laid out for segmentation offload.

/// The most segments that Linux takes in one send, on every kernel that has the offload.
pub const MAX_TRAIN: usize = 64;
const MAX_TRAIN_BYTES: usize = 65_000;

/// Datagrams of one length, back to back. The last may be shorter in a train that was received.
#[derive(Clone, Copy, Debug)]
pub struct Train<'a> {
    pub bytes: &'a [u8],
    pub packet_len: usize,
}

impl<'a> Train<'a> {
    pub fn single(packet: &'a [u8]) -> Self {
        Self { bytes: packet, packet_len: packet.len() }
    }

    /// An empty train is one empty datagram, which has to be accounted for like any other.
    #[inline]
    pub fn packets(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = Some(self.bytes);
        std::iter::from_fn(move || {
            let bytes = rest?;
            let (packet, after) = bytes.split_at(self.packet_len.max(1).min(bytes.len()));
            rest = Some(after).filter(|after| !after.is_empty());
            Some(packet)
        })
    }
}

#[derive(Debug)]
struct Extent {
    packet_len: usize,
    packets: usize,
    finished: usize,
    room: usize,
}

/// Packets in sending order. Its memory is kept from one use to the next.
#[derive(Debug)]
pub struct PacketBatch {
    buffer: Vec<u8>,
    used: usize,
    extents: Vec<Extent>,
    max_train: usize,
}

impl Default for PacketBatch {
    fn default() -> Self {
        Self { buffer: Vec::new(), used: 0, extents: Vec::new(), max_train: MAX_TRAIN }
    }
}

impl PacketBatch {
    /// One, where the socket has no segmentation offload.
    pub fn set_max_train(&mut self, packets: usize) {
        self.max_train = packets.clamp(1, MAX_TRAIN);
    }

    /// Room for a packet, not zeroed.
    #[inline(always)]
    pub fn push(&mut self, packet_len: usize) -> &mut [u8] {
        match self.extents.last_mut() {
            Some(last) if last.packet_len == packet_len && last.room > 0 => {
                last.packets += 1;
                last.room -= 1;
            }
            _ => self.begin_train(packet_len),
        }
        let start = self.used;
        self.used += packet_len;
        if self.buffer.len() < self.used {
            self.buffer.resize(self.used * 2, 0);
        }
        &mut self.buffer[start..self.used]
    }

    fn begin_train(&mut self, packet_len: usize) {
        let room = self.max_train.min(MAX_TRAIN_BYTES / packet_len.max(1)).saturating_sub(1);
        self.extents.push(Extent { packet_len, packets: 1, finished: 0, room });
    }

    /// Visits, train by train, the packets pushed since the last call: their length, the place of the
    /// first in its train, and their bytes.
    #[inline]
    pub fn finish(&mut self, mut visit: impl FnMut(usize, usize, &mut [u8])) {
        let mut end = self.used;
        for extent in self.extents.iter_mut().rev().take_while(|extent| extent.finished < extent.packets) {
            let start = end - extent.packet_len * (extent.packets - extent.finished);
            visit(extent.packet_len, extent.finished, &mut self.buffer[start..end]);
            (end, extent.finished) = (start, extent.packets);
        }
    }

    pub fn trains(&self) -> impl Iterator<Item = Train<'_>> {
        let mut rest = &self.buffer[..self.used];
        self.extents.iter().map(move |extent| {
            let bytes;
            (bytes, rest) = rest.split_at(extent.packet_len * extent.packets);
            Train { bytes, packet_len: extent.packet_len }
        })
    }

    pub fn packets(&self) -> impl Iterator<Item = &[u8]> {
        self.trains().flat_map(Train::packets)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.extents.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.used = 0;
        self.extents.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_train_ends_at_another_length_or_at_its_limit() {
        let mut batch = PacketBatch::default();
        batch.set_max_train(2);
        let mut places = Vec::new();
        for lens in [&[4][..], &[4, 4, 8], &[], &[8, 4]] {
            lens.iter().for_each(|len| batch.push(*len).fill(0));
            batch.finish(|len, place, bytes| {
                bytes.iter_mut().for_each(|byte| *byte += len as u8);
                places.push((len, place));
            });
        }
        assert_eq!(places, [(4, 0), (8, 0), (4, 0), (4, 1), (4, 0), (8, 1)]);
        assert_eq!(batch.trains().map(|train| train.bytes.len()).collect::<Vec<_>>(), [8, 4, 16, 4]);
        assert!(batch.packets().all(|packet| packet.iter().all(|byte| usize::from(*byte) == packet.len())));
    }

    #[test]
    fn an_empty_datagram_is_still_a_packet() {
        assert_eq!(Train::single(&[]).packets().count(), 1);
    }
}
