//! Finds where a capture's time goes backwards because its parts were joined out of order.

use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hashbrown::HashMap;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::UdpDatagram;
use hopscope_wire::int::{self, SHORTEST, Source};
use hopscope_wire::mirror;
use hopscope_wire::vendor::{self, VendorFormat};

use super::Frame;
use super::classifier::MAX_LAYERS;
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
    /// Of each stream, its last number and how far ahead the next may be.
    numbers: HashMap<(IpAddr, Option<u32>, u8), (u32, u32)>,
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
        let Some((datagram, source)) = report_in(frame) else {
            return self.unsettled.take_if(|_| self.numbers.is_empty());
        };
        if self.numbers.len() == MAX_STREAMS {
            self.numbers.clear();
        }
        // A datagram may use up a number for each report or record that it has room for.
        let (stream, reach) =
            ((datagram.source, source.node_id, source.hw_id), 8 + datagram.payload.len() / SHORTEST);
        let before = self.numbers.insert(stream, (source.sequence, reach as u32));
        let goes_on =
            before.is_some_and(|(before, reach)| (1..=reach).contains(&source.sequence.wrapping_sub(before)));
        self.unsettled.take().filter(|_| !goes_on)
    }
}

/// In any format, and inside any mirror.
fn report_in<'a>(frame: &Frame<'a>) -> Option<(UdpDatagram<'a>, Source)> {
    let outermost = frame
        .link
        .map(|link| (link, frame.bytes))
        .or_else(|| mirror::open_record(frame.link_type, frame.bytes));
    let (mut link, mut bytes) = outermost?;
    for _ in 0..=MAX_LAYERS {
        if let Some(datagram) = UdpDatagram::parse(link, bytes).filter(|it| int::begins_report(it.payload)) {
            let source = match VendorFormat::of(datagram.payload) {
                Some(_) => {
                    vendor::parse_datagram(datagram.source, datagram.payload, &int::Format::default(), |_| {})
                }
                None => int::source_of(datagram.payload),
            };
            return source.map(|source| (datagram, source));
        }
        (_, link, bytes) = mirror::open(link, bytes)?.ok()?;
    }
    None
}

/// Whether times from all over a plain file rise, which spares reading it twice. `start` is its first.
pub fn looks_sorted(path: &Path, len: u64, format: &Format, start: Timestamp) -> bool {
    const YEAR: Span = Span::from_secs(366 * 86_400);
    let (Ok(file), mut sample) = (File::open(path), vec![0; SAMPLE_LEN]) else { return true };
    let (mut format, mut end_format) = (format.clone(), format.clone());
    // Nothing marks a record, but other bytes hardly pass for three in a row.
    let mut time_at = |mut bytes: &[u8]| {
        (0..3).try_fold(start, |_, _| {
            let (rest, packet) = format.next_record(bytes).ok()?;
            bytes = rest;
            Some(packet.filter(|it| it.bytes.len() >= 20)?.time).filter(|time| time.distance_to(start) < YEAR)
        })
    };
    let times = (1..=SAMPLES).filter_map(|at| {
        file.read_exact_at(&mut sample, len.checked_sub(SAMPLE_LEN as u64)? * at / SAMPLES).ok()?;
        (0..SAMPLE_LEN / 2).find_map(|at| time_at(&sample[at..]))
    });
    let times = Vec::from_iter([start].into_iter().chain(times));
    // The last sample is read to its end, where a part may be too short to have a sample of its own.
    let first = (0..SAMPLE_LEN / 2).find(|at| time_at(&sample[*at..]).is_some());
    let (mut rest, mut end) = (&sample[first.unwrap_or(SAMPLE_LEN)..], None);
    while let Ok((after, packet)) = end_format.next_record(rest) {
        (rest, end) = (after, packet.map(|it| it.time).or(end));
    }
    // Samples miss long frames, but a file of those is quickly searched.
    times.len() as u64 > SAMPLES * 3 / 4 && times.is_sorted() && end >= times.last().copied()
}
