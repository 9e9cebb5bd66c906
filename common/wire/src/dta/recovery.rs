//! How a reporter and a translator find what was lost between them: the reporter asks, the translator answers.

use super::{Origin, Stream, VERSION};
use crate::PacketBatch;
use crate::bytes::{Writer, be32};

const PROBE: u8 = 0x90;
const RECEIPT: u8 = 0x91;
const COMMON_LEN: usize = 16;
/// Keeps a receipt within the smallest IPv6 MTU.
pub const MAX_GAPS: usize = 128;

/// From a reporter: how far a stream has come, so that the loss of its last reports shows too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub stream: Stream,
    /// The number that the next report will get.
    pub next: u32,
    /// The oldest that can still be sent again.
    pub oldest: u32,
}

/// A translator's answer to a probe of an essential stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub stream: Stream,
    /// The reports before this one may be forgotten.
    pub settled: u32,
    /// What to send again: first numbers and counts.
    pub gaps: Vec<(u32, u32)>,
}

fn begin(opcode: u8, stream: Stream, number: u32, words: usize, batch: &mut PacketBatch) -> Writer<'_> {
    let mut writer = Writer(batch.push(COMMON_LEN + 4 * words));
    writer.put([opcode, VERSION, 0, 0]);
    for word in [stream.origin.to_bits(), number, stream.lane] {
        writer.put(word.to_be_bytes());
    }
    writer
}

fn split(opcode: u8, packet: &[u8]) -> Option<(Stream, u32, &[u8])> {
    let (common, rest) = packet.split_at_checked(COMMON_LEN)?;
    let stream = Stream::new(Origin::from_bits(be32(common, 4)?), be32(common, 12)?);
    common.starts_with(&[opcode, VERSION]).then_some((stream, be32(common, 8)?, rest))
}

impl Probe {
    pub fn append_to(&self, batch: &mut PacketBatch) {
        begin(PROBE, self.stream, self.next, 1, batch).put(self.oldest.to_be_bytes());
    }

    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (stream, next, rest) = split(PROBE, packet)?;
        Some(Self { stream, next, oldest: be32(rest, 0)? })
    }
}

impl Receipt {
    pub fn append_to(&self, batch: &mut PacketBatch) {
        let mut writer = begin(RECEIPT, self.stream, self.settled, 2 * self.gaps.len(), batch);
        for word in self.gaps.iter().flat_map(|(first, count)| [first, count]) {
            writer.put(word.to_be_bytes());
        }
    }

    pub fn parse(packet: &[u8]) -> Option<Self> {
        let (stream, settled, rest) = split(RECEIPT, packet)?;
        let gaps = rest.chunks(8).take(MAX_GAPS).map(|gap| be32(gap, 0).zip(be32(gap, 4)));
        Some(Self { stream, settled, gaps: gaps.collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_and_receipts_have_the_published_bytes() {
        let stream = Stream::new(Origin { reporter: 1, epoch: 2 }, 0x8201_4002);
        let (probe, receipt) =
            (Probe { stream, next: 9, oldest: 3 }, Receipt { stream, settled: 4, gaps: vec![(6, 2)] });
        let mut batch = PacketBatch::default();
        probe.append_to(&mut batch);
        receipt.append_to(&mut batch);
        let packets: Vec<_> = batch.packets().collect();
        assert_eq!(packets[0], [0x90, 1, 0, 0, 0, 1, 0, 2, 0, 0, 0, 9, 0x82, 1, 0x40, 2, 0, 0, 0, 3]);
        assert_eq!(packets[1][..4], [0x91, 1, 0, 0]);
        assert_eq!(packets[1][8..], [0, 0, 0, 4, 0x82, 1, 0x40, 2, 0, 0, 0, 6, 0, 0, 0, 2]);
        assert_eq!((Probe::parse(packets[0]), Receipt::parse(packets[1])), (Some(probe), Some(receipt)));
        assert_eq!((Probe::parse(packets[1]), Receipt::parse(packets[0])), (None, None));
    }
}
