//! Consecutive packets of one flow, by column, and the summary that stands for them in a wide plot.

use std::collections::HashMap;
use std::ops::Index;
use std::sync::Arc;

use hopscope_model::{FlowKey, LossUnknown, Packet, Timestamp};
use serde::{Deserialize, Serialize};

/// A block is a row group. Smaller ones would make wide plots finer, and files and the index larger.
pub const BLOCK_ROWS: usize = 16_384;
pub const ABSENT: i64 = i64::MIN;
const SAMPLES: usize = 16;

/// In the order of a file's columns. Those of the flow come before the last two, which older files lack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Time,
    Delay,
    InterArrival,
    Lost,
    Reordered,
    DelayVariation,
    DelayIsRelative,
    Residence,
    Sequence,
    Length,
    Received,
    SourceClock,
    SinkClock,
    Retransmitted,
    /// Its place in [`LossUnknown::ALL`].
    LossUnknown,
}

pub const COLUMNS: usize = Column::LossUnknown as usize + 1;
pub const COLUMNS_BEFORE_FLOW: usize = Column::Retransmitted as usize;
/// A plot needs only this many from the first on, and those behind the flow.
pub const PLOTTED_COLUMNS: usize = Column::Reordered as usize + 1;

#[derive(Clone)]
pub struct Block {
    pub flow: FlowKey,
    pub columns: [Vec<i64>; COLUMNS],
}

impl Index<Column> for Block {
    type Output = [i64];

    fn index(&self, column: Column) -> &[i64] {
        &self.columns[column as usize]
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub flow: FlowKey,
    pub rows: u32,
    pub first: Timestamp,
    pub last: Timestamp,
    pub delay_is_relative: bool,
    pub delay: Option<Spread>,
    pub inter_arrival: Option<Spread>,
    pub lost: Option<i64>,
    pub reordered: Option<i64>,
    pub retransmitted: Option<i64>,
    /// The packets with each of [`LossUnknown::ALL`].
    #[serde(default)]
    pub loss_unknown: [u64; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Spread {
    pub count: u32,
    pub least: i64,
    pub most: i64,
    /// Taken at even steps through the block.
    pub samples: Vec<i64>,
}

pub fn known(values: &[i64]) -> impl Iterator<Item = i64> {
    values.iter().copied().filter(|value| *value != ABSENT)
}

pub fn sum(values: impl Iterator<Item = i64>) -> Option<i64> {
    values.reduce(i64::saturating_add)
}

/// The same packets, with each flow's small blocks joined.
pub fn joined(blocks: Vec<Arc<Block>>) -> Vec<Arc<Block>> {
    let (mut joined, mut latest) = (Vec::<Arc<Block>>::new(), HashMap::new());
    for block in blocks {
        let at = latest.entry(block.flow).or_insert(usize::MAX);
        match joined.get_mut(*at).filter(|earlier| earlier.rows() + block.rows() <= BLOCK_ROWS) {
            Some(earlier) => {
                let columns = Arc::make_mut(earlier).columns.iter_mut().zip(&block.columns);
                columns.for_each(|(column, more)| column.extend_from_slice(more));
            }
            None => {
                *at = joined.len();
                joined.push(block);
            }
        }
    }
    joined
}

impl Spread {
    fn of(values: &[i64]) -> Option<Self> {
        let widen = |(count, least, most): (u32, i64, i64), value: i64| {
            (count + 1, least.min(value), most.max(value))
        };
        let (count, least, most) = known(values).fold((0, i64::MAX, i64::MIN), widen);
        let samples = known(values).step_by((count as usize).div_ceil(SAMPLES).max(1)).collect();
        (count > 0).then_some(Self { count, least, most, samples })
    }
}

impl Block {
    pub fn new(flow: FlowKey) -> Self {
        Self { flow, columns: Default::default() }
    }

    pub fn rows(&self) -> usize {
        self[Column::Time].len()
    }

    pub fn push(&mut self, packet: &Packet) {
        let time = |time: Timestamp| i64::try_from(time.0).ok().or(Some(i64::MAX));
        let values = [
            time(packet.time),
            packet.delay,
            packet.inter_arrival,
            packet.lost,
            packet.reordered.map(i64::from),
            packet.delay_variation,
            Some(packet.delay_is_relative.into()),
            packet.residence,
            packet.sequence,
            Some(packet.length.into()),
            time(packet.received),
            packet.source_clock,
            packet.sink_clock,
            packet.retransmitted.map(i64::from),
            packet.loss_unknown.map(|cause| cause as i64),
        ];
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value.unwrap_or(ABSENT)));
    }

    pub fn packet(&self, row: usize) -> Packet {
        let value = |column: Column| Some(self[column][row]).filter(|value| *value != ABSENT);
        Packet {
            time: Timestamp(self[Column::Time][row] as u64),
            received: Timestamp(self[Column::Received][row] as u64),
            flow: self.flow,
            length: self[Column::Length][row] as u16,
            delay_is_relative: value(Column::DelayIsRelative) == Some(1),
            delay: value(Column::Delay),
            delay_variation: value(Column::DelayVariation),
            inter_arrival: value(Column::InterArrival),
            residence: value(Column::Residence),
            source_clock: value(Column::SourceClock),
            sink_clock: value(Column::SinkClock),
            sequence: value(Column::Sequence),
            lost: value(Column::Lost),
            reordered: value(Column::Reordered).map(|flag| flag == 1),
            retransmitted: value(Column::Retransmitted).map(|flag| flag == 1),
            loss_unknown: value(Column::LossUnknown)
                .and_then(|at| LossUnknown::ALL.get(at as usize).copied()),
        }
    }

    pub fn summary(&self) -> Summary {
        let times = || self[Column::Time].iter().map(|time| Timestamp(*time as u64));
        Summary {
            flow: self.flow,
            rows: self.rows() as u32,
            first: times().min().unwrap_or_default(),
            last: times().max().unwrap_or_default(),
            delay_is_relative: self[Column::DelayIsRelative].contains(&1),
            delay: Spread::of(&self[Column::Delay]),
            inter_arrival: Spread::of(&self[Column::InterArrival]),
            lost: sum(known(&self[Column::Lost])),
            reordered: sum(known(&self[Column::Reordered])),
            retransmitted: sum(known(&self[Column::Retransmitted])),
            loss_unknown: LossUnknown::ALL.map(|cause| {
                known(&self[Column::LossUnknown]).filter(|at| *at == cause as i64).count() as u64
            }),
        }
    }
}
