//! Finds where a capture's time goes backwards because its parts were joined out of order.

use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hashbrown::HashMap;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::int;

use super::Frame;
use super::format::Format;

const MAX_STREAMS: usize = 65_536;
const SAMPLES: u64 = 64;
const SAMPLE_LEN: usize = 32 << 10;

#[derive(Clone, Copy)]
pub struct Jump {
    /// The first frame after it.
    pub frame: u64,
    pub time: Timestamp,
    pub back: Span,
    /// It leads to before the first frame, in a capture of one interface.
    pub is_before_start: bool,
}

#[derive(Default)]
pub struct Timeline {
    first: Option<Timestamp>,
    last: Timestamp,
    numbers: HashMap<(IpAddr, Option<u32>, u8), u32>,
    pub unsettled: Option<Jump>,
}

impl Timeline {
    /// A jump, once the next report has shown that its sequence does not go on. If it does, the host's clock was set
    /// back, and the order of the file is the true one.
    pub fn see(&mut self, frame: &Frame<'_>) -> Option<Jump> {
        let (first, back) = (*self.first.get_or_insert(frame.time), self.last.since(frame.time));
        self.last = frame.time;
        if back > self.unsettled.map_or(Span(0), |jump| jump.back) {
            let is_before_start = frame.time < first && frame.vantage <= 1;
            self.unsettled = Some(Jump { frame: frame.number, time: frame.time, back, is_before_start });
        }
        let datagram = frame.udp().filter(|datagram| int::begins_report(datagram.payload));
        let Some((sender, source)) = datagram.and_then(|it| Some((it.source, int::source_of(it.payload)?)))
        else {
            return self.unsettled.take_if(|_| self.numbers.is_empty());
        };
        if self.numbers.len() == MAX_STREAMS {
            self.numbers.clear();
        }
        let before = self.numbers.insert((sender, source.node_id, source.hw_id), source.sequence);
        let goes_on = before.is_some_and(|before| (1..=8).contains(&source.sequence.wrapping_sub(before)));
        self.unsettled.take().filter(|_| !goes_on)
    }
}

/// Whether times from all over a plain file rise, which spares reading it twice. `start` is its first.
pub fn looks_sorted(path: &Path, len: u64, format: &Format, start: Timestamp) -> bool {
    const YEAR: Span = Span::from_secs(366 * 86_400);
    let (Ok(file), mut sample) = (File::open(path), vec![0; SAMPLE_LEN]) else { return true };
    let mut format = format.clone();
    // Nothing marks a record, but other bytes hardly pass for three in a row.
    let mut time_at = |mut bytes: &[u8]| {
        (0..3).try_fold(start, |_, _| {
            let (rest, packet) = format.next_record(bytes).ok()?;
            bytes = rest;
            Some(packet.filter(|it| it.bytes.len() >= 20)?.time).filter(|time| time.distance_to(start) < YEAR)
        })
    };
    let times = (1..=SAMPLES).filter_map(|at| {
        file.read_exact_at(&mut sample, len.checked_sub(SAMPLE_LEN as u64)? / SAMPLES * at).ok()?;
        (0..SAMPLE_LEN / 2).find_map(|at| time_at(&sample[at..]))
    });
    let times = Vec::from_iter([start].into_iter().chain(times));
    // Samples miss long frames, but a file of those is quickly searched.
    times.len() as u64 > SAMPLES * 3 / 4 && times.is_sorted()
}
