//! Numbers records and packs them as DTA reports.

use hopscope_events::Timestamp;
use hopscope_wire::PacketBatch;
use hopscope_wire::dta::{Header, LANES, Origin, Primitive};
use hopscope_wire::memory::SizeClass;
use hopscope_wire::record::{Content, Record, Shape};

/// One list for all of a flow's records, however its path grows, keeps them in order.
const FLOW_LIST: SizeClass = SizeClass::Large;
const PORT_LIST: SizeClass = SizeClass::Medium;

pub struct Outbox {
    origin: Origin,
    copies: u8,
    stamp: u32,
    last_flow_append: u32,
    /// A batch for each lane, so that segmentation offload gets long trains of one length.
    pub batches: [PacketBatch; LANES],
    sequences: [u32; LANES],
    pub key_writes: u64,
    pub appends: u64,
}

impl Outbox {
    pub fn new(origin: Origin, copies: u8) -> Self {
        let (batches, sequences) = Default::default();
        Self { origin, copies, stamp: 0, last_flow_append: 0, batches, sequences, key_writes: 0, appends: 0 }
    }

    #[inline]
    pub fn record<'a>(&mut self, time: Timestamp, refresh: bool, content: Content<'a>) -> Record<'a> {
        self.stamp = self.stamp.wrapping_add(1).max(1);
        Record { origin: self.origin, stamp: self.stamp, time, refresh, keeps_time: true, content }
    }

    /// Writes a flow's slots, and with `append` its list too.
    #[inline(always)]
    pub fn send_flow(&mut self, record: &Record<'_>, append: bool) {
        let shape = record.shape();
        if append {
            self.last_flow_append = record.stamp;
            self.appends += 1;
            self.push(Primitive::Append, FLOW_LIST, record, shape);
        }
        let key_write = Primitive::KeyWrite {
            copies: self.copies,
            key_len: shape.key_len as u8,
            after: self.last_flow_append,
        };
        self.key_writes += 1;
        // The usual class gets code of its own, in which every length is a constant.
        match SizeClass::fitting(shape.len) {
            SizeClass::Medium => self.push(key_write, SizeClass::Medium, record, shape),
            class => self.push(key_write, class, record, shape),
        }
    }

    /// Appends what has no slot: a drop, or the state of a queue or link.
    pub fn append(&mut self, time: Timestamp, refresh: bool, content: Content<'_>) {
        let record = self.record(time, refresh, content);
        self.appends += 1;
        self.push(Primitive::Append, PORT_LIST, &record, record.shape());
    }

    #[inline(always)]
    fn push(&mut self, primitive: Primitive, target: SizeClass, record: &Record<'_>, shape: Shape) {
        let mut header = Header { primitive, target, origin: self.origin, sequence: 0 };
        let lane = header.lane();
        header.sequence = self.sequences[lane];
        self.sequences[lane] = header.sequence.wrapping_add(1);
        let packet = self.batches[lane].push(header.encoded_len() + target.body_len());
        record.emit(shape, header.emit(packet));
    }
}
