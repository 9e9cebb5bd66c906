//! The memory that Key-Increment and Sketch-Merge write: stores of counters, and two banks for sketches.

use hopscope_model::{LinkKey, QueueKey, Span, Timestamp};

use super::{CELL_HEADER_LEN, open, seal};
use crate::bytes::{Writer, array, be16, be32, be64};
use crate::dta::{COLUMN_LEN, SketchShape};

/// A slot is two counters of 64 bits, in the collector's own byte order as FETCH_ADD has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CounterStore {
    /// For other systems' keys.
    Open,
    /// Packets and bytes by flow key.
    Flows,
    /// Packets and bytes by queue. A slot also holds its last key, so that the store can be listed.
    Ports,
}

impl CounterStore {
    pub const ALL: [Self; 3] = [Self::Open, Self::Flows, Self::Ports];
    /// Where in a slot a listed key lies.
    pub const KEY_AT: usize = 16;

    pub fn slot_len(self) -> usize {
        if self == Self::Ports { 32 } else { 16 }
    }

    pub fn listed_key_len(self) -> Option<usize> {
        (self == Self::Ports).then_some(8)
    }

    /// How many copies hopscope's reporters ask for, and its queries read unless told.
    pub fn usual_copies(self) -> u8 {
        if self == Self::Ports { 3 } else { 2 }
    }
}

const PORT_KEY: u8 = 0x20;

/// The port key of records.
pub fn queue_counter_key(queue: QueueKey) -> [u8; 8] {
    let mut key = [PORT_KEY, queue.queue_id(), 0, 0, 0, 0, 0, 0];
    key[2..4].copy_from_slice(&queue.link().egress_port().unwrap_or(u16::MAX).to_be_bytes());
    key[4..].copy_from_slice(&queue.link().node_id().to_be_bytes());
    key
}

pub fn queue_of_counter_key(key: &[u8]) -> Option<QueueKey> {
    let [PORT_KEY, queue_id] = array(key, 0)? else { return None };
    Some(LinkKey::new(be32(key, 4)?, be16(key, 2)).queue(queue_id))
}

/// Epochs take turns, so that one can be read while the next is written.
pub const BANKS: usize = 2;
/// A label, then columns.
pub const BANK_LEN: usize = 4 << 20;
pub const LABEL_LEN: usize = 64;
pub const MAX_COLUMNS: usize = (BANK_LEN - LABEL_LEN) / COLUMN_LEN;

/// Written after a bank's columns, to say what they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BankLabel {
    pub start: Timestamp,
    pub shape: SketchShape,
    /// Those whose every column was merged.
    pub reporters: u32,
    pub reporters_expected: u32,
    /// Some reporter was not there for the whole epoch.
    pub is_interrupted: bool,
    /// Of the columns, by [`Self::check_of`].
    pub check: u32,
}

impl BankLabel {
    pub fn check_of(columns: &[u8]) -> u32 {
        crc32fast::hash(columns)
    }

    pub fn seal(&self) -> [u8; LABEL_LEN] {
        let (mut cell, mut body) = ([0; LABEL_LEN], [0; LABEL_LEN - CELL_HEADER_LEN]);
        let mut writer = Writer(&mut body);
        writer.put(self.start.0.to_be_bytes());
        writer.put(self.shape.length.0.to_be_bytes());
        for word in [self.shape.columns, self.reporters, self.reporters_expected, self.check] {
            writer.put(word.to_be_bytes());
        }
        writer.put([self.shape.layout, self.is_interrupted.into()]);
        seal(&mut cell, 0, &body);
        cell
    }

    pub fn open(cell: &[u8; LABEL_LEN]) -> Option<Self> {
        let (_, body) = open(cell)?;
        let shape = SketchShape { layout: body[32], columns: be32(body, 16)?, length: Span(be64(body, 8)?) };
        let label = Self {
            start: Timestamp(be64(body, 0)?),
            shape,
            reporters: be32(body, 20)?,
            reporters_expected: be32(body, 24)?,
            is_interrupted: body[33] != 0,
            check: be32(body, 28)?,
        };
        (shape.columns as usize <= MAX_COLUMNS).then_some(label)
    }
}
