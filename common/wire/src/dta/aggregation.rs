//! Key-Increment and Sketch-Merge: the reports that a translator adds up. They share one opcode, and so one
//! stream, which keeps an epoch's increments ahead of its end.

use hopscope_model::{Span, Timestamp};

use super::{BASE_LEN, DtaError, Flags, Origin, VERSION};
use crate::PacketBatch;
use crate::bytes::{Writer, array, be32, be64};
use crate::memory::{CounterStore, MAX_COPIES};
use crate::record::MAX_KEY_LEN;

pub(super) const AGGREGATION: u8 = 0x86;
const PROTOTYPE_KEY_INCREMENT: u8 = 3;

const KEY_INCREMENT: u8 = 1;
const JOIN: u8 = 2;
const COLUMN: u8 = 3;
const END: u8 = 4;

/// The most that fits the longest report.
pub const COLUMN_LEN: usize = 240;
pub type Column = [u8; COLUMN_LEN];

/// How the big-endian cells of a column combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// Of 64 bits, wrapping.
    Sum,
    /// Of cells of this many bytes, which divides the column.
    Max(u8),
}

impl Merge {
    pub fn apply(self, merged: &mut Column, part: &Column) {
        match self {
            Self::Sum => {
                for (sum, cell) in merged.as_chunks_mut().0.iter_mut().zip(part.as_chunks().0) {
                    *sum = u64::from_be_bytes(*sum).wrapping_add(u64::from_be_bytes(*cell)).to_be_bytes();
                }
            }
            Self::Max(1) => merged.iter_mut().zip(part).for_each(|(most, cell)| *most = (*most).max(*cell)),
            Self::Max(width) => {
                for (most, cell) in merged.chunks_mut(width.into()).zip(part.chunks(width.into())) {
                    if *cell > *most {
                        most.copy_from_slice(cell);
                    }
                }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyIncrement<'a> {
    pub store: CounterStore,
    pub copies: u8,
    pub key: &'a [u8],
    /// For the two counters of each slot.
    pub amounts: [u64; 2],
}

/// What the sketches of one epoch must agree in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SketchShape {
    pub layout: u8,
    pub columns: u32,
    pub length: Span,
}

/// An epoch is named by its `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation<'a> {
    KeyIncrement(KeyIncrement<'a>),
    /// The reporter will send a sketch of this epoch, which by its clock ends in `remaining`.
    Join {
        start: Timestamp,
        shape: SketchShape,
        remaining: Span,
    },
    /// Columns come in rising order, and those of zeros are left out.
    Column {
        start: Timestamp,
        number: u32,
        merge: Merge,
        cells: &'a Column,
    },
    End {
        start: Timestamp,
        columns_sent: u32,
    },
}

impl<'a> Aggregation<'a> {
    #[inline]
    pub fn is_one(packet: &[u8]) -> bool {
        matches!(packet.first(), Some(&(AGGREGATION | PROTOTYPE_KEY_INCREMENT)))
    }

    /// The prototype's packets name no reporter.
    pub fn parse(packet: &'a [u8]) -> Result<(Origin, Self), DtaError> {
        let (origin, report) = match packet {
            [PROTOTYPE_KEY_INCREMENT, ..] => (Some(0), Self::parse_prototype(packet)),
            [_, version, ..] if *version != VERSION => return Err(DtaError::UnknownVersion),
            _ => (be32(packet, 4), packet.get(BASE_LEN..).and_then(Self::parse_body)),
        };
        let (origin, report) = origin.zip(report).ok_or(DtaError::Truncated)?;
        Ok((Origin::from_bits(origin), report?.checked()?))
    }

    fn parse_prototype(packet: &'a [u8]) -> Option<Result<Self, DtaError>> {
        let (copies, key, amounts) = (*packet.get(3)?, packet.get(4..8)?, [be64(packet, 8)?, 0]);
        Some(Ok(Self::KeyIncrement(KeyIncrement { store: CounterStore::Open, copies, key, amounts })))
    }

    /// `None` if it is cut short.
    fn parse_body(body: &'a [u8]) -> Option<Result<Self, DtaError>> {
        let ([kind, first, second, third], start) = (array(body, 0)?, Timestamp(be64(body, 4)?));
        Some(Ok(match kind {
            KEY_INCREMENT => {
                let Some(&store) = CounterStore::ALL.get(usize::from(first)) else {
                    return Some(Err(DtaError::UnknownTarget));
                };
                let (amounts, key) =
                    ([be64(body, 4)?, be64(body, 12)?], body.get(20..20 + usize::from(third))?);
                Self::KeyIncrement(KeyIncrement { store, copies: second, key, amounts })
            }
            JOIN => {
                let shape =
                    SketchShape { layout: first, columns: be32(body, 12)?, length: Span(be64(body, 16)?) };
                Self::Join { start, shape, remaining: Span(be64(body, 24)?) }
            }
            COLUMN => {
                let merge = if first == 0 { Merge::Sum } else { Merge::Max(first) };
                Self::Column { start, number: be32(body, 12)?, merge, cells: body.get(16..)?.first_chunk()? }
            }
            END => Self::End { start, columns_sent: be32(body, 12)? },
            _ => return Some(Err(DtaError::UnknownOpcode)),
        }))
    }

    fn checked(self) -> Result<Self, DtaError> {
        match self {
            Self::KeyIncrement(it) if !(1..=MAX_COPIES).contains(&it.copies.into()) => {
                Err(DtaError::BadCopies)
            }
            Self::KeyIncrement(KeyIncrement { store, key, .. })
                if !(4..=MAX_KEY_LEN).contains(&key.len())
                    || !key.len().is_multiple_of(4)
                    || store.listed_key_len().is_some_and(|len| len != key.len()) =>
            {
                Err(DtaError::BadKey)
            }
            Self::Column { merge: Merge::Max(width), .. } if !COLUMN_LEN.is_multiple_of(width.into()) => {
                Err(DtaError::BadColumn)
            }
            _ => Ok(self),
        }
    }

    pub fn append_to(&self, origin: Origin, sequence: u32, flags: Flags, batch: &mut PacketBatch) {
        let body_len = match self {
            Self::KeyIncrement(increment) => 20 + increment.key.len(),
            Self::Join { .. } => 32,
            Self::Column { .. } => 16 + COLUMN_LEN,
            Self::End { .. } => 16,
        };
        let mut writer = Writer(batch.push(BASE_LEN + body_len));
        writer.put([AGGREGATION, VERSION, flags.0, 0]);
        writer.put(origin.to_bits().to_be_bytes());
        writer.put(sequence.to_be_bytes());
        let mut begin = |kind, first, start: Timestamp, number: u32| {
            writer.put([kind, first, 0, 0]);
            writer.put(start.0.to_be_bytes());
            writer.put(number.to_be_bytes());
        };
        match *self {
            Self::KeyIncrement(KeyIncrement { store, copies, key, amounts }) => {
                writer.put([KEY_INCREMENT, store as u8, copies, key.len() as u8]);
                amounts.into_iter().for_each(|amount| writer.put(amount.to_be_bytes()));
                writer.0.copy_from_slice(key);
            }
            Self::Join { start, shape, remaining } => {
                begin(JOIN, shape.layout, start, shape.columns);
                writer.put(shape.length.0.to_be_bytes());
                writer.put(remaining.0.to_be_bytes());
            }
            Self::Column { start, number, merge, cells } => {
                begin(COLUMN, if let Merge::Max(width) = merge { width } else { 0 }, start, number);
                writer.put(*cells);
            }
            Self::End { start, columns_sent } => begin(END, 0, start, columns_sent),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dta::{MAX_REPORT_LEN, Serial};

    const ORIGIN: Origin = Origin { reporter: 7, epoch: 9 };

    fn bytes(report: Aggregation<'_>) -> Vec<u8> {
        let mut batch = PacketBatch::default();
        report.append_to(ORIGIN, 5, Flags::ESSENTIAL, &mut batch);
        batch.packets().flatten().copied().collect()
    }

    fn increment(store: CounterStore, copies: u8, key: &[u8]) -> Aggregation<'_> {
        Aggregation::KeyIncrement(KeyIncrement { store, copies, key, amounts: [258, 0] })
    }

    #[test]
    fn every_kind_is_read_back_from_one_stream_and_never_when_cut_short() {
        let (start, shape) =
            (Timestamp(1 << 60), SketchShape { layout: 1, columns: 70_000, length: Span(5) });
        let reports = [
            increment(CounterStore::Flows, 2, b"key1"),
            Aggregation::Join { start, shape, remaining: Span(3) },
            Aggregation::Column { start, number: 66_000, merge: Merge::Max(48), cells: &[3; _] },
            Aggregation::End { start, columns_sent: 12 },
        ];
        for report in reports {
            let packet = bytes(report);
            assert_eq!(Aggregation::parse(&packet), Ok((ORIGIN, report)));
            assert_eq!(Serial::of(&packet), Serial::of(&bytes(reports[0])));
            assert!(packet.len() <= MAX_REPORT_LEN && Serial::of(&packet).is_some());
            assert!(
                (0..packet.len()).all(|len| Aggregation::parse(&packet[..len]) == Err(DtaError::Truncated))
            );
        }
        assert_eq!(
            bytes(reports[0])[..24],
            [0x86, 1, 0x40, 0, 0, 7, 0, 9, 0, 0, 0, 5, 1, 1, 2, 4, 0, 0, 0, 0, 0, 0, 1, 2]
        );
    }

    #[test]
    fn the_prototypes_increment_goes_to_the_open_store() {
        let packet = [&[3, 0, 0, 2][..], b"key1", &258_u64.to_be_bytes()].concat();
        assert_eq!(Aggregation::parse(&packet).unwrap().1, increment(CounterStore::Open, 2, b"key1"));
    }

    #[test]
    fn each_fault_is_refused_by_name() {
        let column =
            Aggregation::Column { start: Timestamp(0), number: 0, merge: Merge::Max(7), cells: &[0; _] };
        for (report, error) in [
            (increment(CounterStore::Open, 5, b"key1"), DtaError::BadCopies),
            (increment(CounterStore::Open, 1, b"key"), DtaError::BadKey),
            (increment(CounterStore::Open, 1, &[0; 48]), DtaError::BadKey),
            (increment(CounterStore::Ports, 1, b"key1"), DtaError::BadKey),
            (column, DtaError::BadColumn),
        ] {
            assert_eq!(Aggregation::parse(&bytes(report)), Err(error));
        }
    }
}
