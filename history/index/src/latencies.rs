//! The changes of flows' latencies. An entry holds the values that one report gave, behind their length, so that a
//! search passes over the flows that it does not want.

use hopscope_journal::readers::Readers;
use hopscope_journal::{Decoder, RowEncoder};
use hopscope_model::{Body, Event, EventId, FlowKey, Reading, Reason, Timestamp};
use rusqlite::Result;

use crate::chapters::{Chapter, Log, Period};
use crate::kind::Kind;
use crate::paths::{REASONS, reason_code};

/// A value's first byte holds its reason in the low two bits, and these flags.
const OF_HOP: u8 = 4;
const HAS_PORT: u8 = 8;
const HAS_PREVIOUS: u8 = 16;

pub struct LatencyWriter {
    pub log: Log,
    /// Whose `values` have yet to become an entry.
    report: Option<(FlowKey, Timestamp)>,
    values: RowEncoder,
}

impl Default for LatencyWriter {
    fn default() -> Self {
        Self { log: Log::new(Kind::Latencies), report: None, values: RowEncoder::new(0) }
    }
}

impl LatencyWriter {
    pub fn add(&mut self, event: &Event) {
        let Some((flow, reading)) = event.body.flow().zip(event.body.reading()) else { return };
        if self.report != Some((*flow, event.time)) {
            self.end_entry();
            self.report = Some((*flow, event.time));
        }
        let (out, flags) =
            (&mut self.values, reason_code(event.reason) | reading.previous.map_or(0, |_| HAS_PREVIOUS));
        if let Body::HopLatency { node_id, hop, egress_port, .. } = event.body {
            out.bytes([flags | OF_HOP | egress_port.map_or(0, |_| HAS_PORT), hop]);
            out.number(node_id);
            egress_port.into_iter().for_each(|port| out.number(port));
        } else {
            out.bytes([flags]);
        }
        out.number(reading.value);
        reading.previous.into_iter().for_each(|previous| out.difference(previous, reading.value));
    }

    pub fn end_entry(&mut self) {
        let Some((flow, time)) = self.report.take() else { return };
        let out = self.log.entry(time);
        out.flow(&flow);
        out.counted(self.values.data());
        self.values.clear();
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Hop {
    pub node_id: u32,
    pub hop: u8,
    pub egress_port: Option<u16>,
}

#[derive(Clone, Copy)]
pub struct Latency {
    pub time: Timestamp,
    pub reason: Reason,
    /// Without one, it is of the whole path.
    pub hop: Option<Hop>,
    pub reading: Reading,
}

impl Latency {
    fn decode(time: Timestamp, values: &mut Decoder<'_>) -> Option<Self> {
        let (flags, mut at) = (values.byte()?, None);
        if flags & OF_HOP != 0 {
            let (hop, node_id) = (values.byte()?, values.number()?);
            let egress_port = if flags & HAS_PORT == 0 { None } else { Some(values.number()?) };
            at = Some(Hop { node_id, hop, egress_port });
        }
        let value = values.number()?;
        let previous = if flags & HAS_PREVIOUS == 0 { None } else { Some(values.difference(value)?) };
        Some(Self {
            time,
            reason: REASONS[usize::from(flags & 3)],
            hop: at,
            reading: Reading { value, previous },
        })
    }

    /// Its ID was not kept. `serial` orders the events of one time.
    pub fn event(self, flow: FlowKey, serial: u64) -> Event {
        let Self { time, reason, hop, reading } = self;
        let body = match hop {
            Some(Hop { node_id, hop, egress_port }) => {
                Body::HopLatency { flow, node_id, hop, egress_port, reading }
            }
            None => Body::FlowLatency { flow, reading },
        };
        Event { id: EventId { digest: 0, serial }, time, reason, body }
    }
}

/// Gives `visit` the values of the wanted flows that these chapters have for the period, in the order written.
pub fn read(
    readers: &Readers,
    chapters: &[Chapter],
    period: Period,
    is_wanted: impl Fn(&FlowKey) -> bool,
    mut visit: impl FnMut(&FlowKey, Latency),
) -> Result<()> {
    let mut read_entry = |time, entry: &mut Decoder<'_>| {
        let (flow, mut values) = (entry.flow()?, Decoder::new(entry.counted()?));
        if (period.0..=period.1).contains(&time) && is_wanted(&flow) {
            while !values.is_at_end() {
                visit(&flow, Latency::decode(time, &mut values)?);
            }
        }
        Some(())
    };
    chapters
        .iter()
        .try_for_each(|chapter| chapter.blocks(readers, period, false, |it| it.entries(&mut read_entry)))
}
