//! Counts all the traffic that a capture holds, with or without telemetry.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hopscope_model::Timestamp;
use hopscope_reporter::{Formats, Tally};
use hopscope_runtime::Playback;
use hopscope_settings::Config;
use hopscope_sketches::{Epoch, PortRate, Sketch, TrafficReport, merge_images};

/// The times of a capture's earliest and latest packets.
#[derive(Clone, Copy)]
struct Extent(Timestamp, Timestamp);

impl Extent {
    const EMPTY: Self = Self(Timestamp::NEVER, Timestamp(0));

    fn include(&mut self, time: Timestamp) {
        *self = Self(self.0.min(time), self.1.max(time));
    }

    fn middle(self) -> Timestamp {
        Timestamp(self.0.0.midpoint(self.1.0))
    }
}

/// Nothing hurries a file, so no update is sampled.
pub fn count(files: &[PathBuf], ports: &[u16], config: &Config) -> Result<TrafficReport> {
    let open = || Playback::open(files, ports, config, false);
    let (mut playback, mut extent, mut middle) = (open()?, Extent::EMPTY, Timestamp::NEVER);
    if playback.can_be_read_twice() {
        let mut ahead = open()?;
        while ahead.read_frames(|frame, _| extent.include(frame.time))? {}
        middle = extent.middle();
    }
    let (formats, mut tally, mut first_half) =
        (Formats::new(&config.reporter), Tally::new(&config.traffic, 0), None);
    while playback.read_frames(|frame, telemetry| {
        extent.include(frame.time);
        if frame.time > middle && first_half.is_none() {
            first_half = Some(tally.sketch.take_image());
        }
        match telemetry {
            Some(captured) => tally.count_telemetry(&captured, formats.of(captured.sender)),
            None => frame.ip_packet().iter().for_each(|(flow, bytes)| tally.sketch.add(flow, *bytes)),
        }
    })? {}
    tally.settle_doubts(Timestamp::NEVER);
    playback.warn_of_file();

    let sketch_of = |image: &[u8]| Sketch::from_image(image).context("a sketch's image has the wrong length");
    let (mut image, mut heavy_changes) = (tally.sketch.take_image(), Vec::new());
    if let Some(first_half) = first_half {
        heavy_changes = sketch_of(&image)?.changes_since(&sketch_of(&first_half)?);
        merge_images(&mut image, &first_half);
    }
    let Extent(start, end) = extent;
    let epoch = Epoch { start, end, reporters: 1, reporters_expected: 1, ..Epoch::default() };
    let answer = sketch_of(&image)?.answer(epoch, config.traffic.spreader_threshold);
    if answer.summary.packets == 0 {
        tracing::warn!("{} holds no IP packet, and no report of one that could be read", playback.name);
    }
    if tally.hops_uncounted > 0 {
        tracing::warn!("there are too many queues or flows: {} hops went uncounted", tally.hops_uncounted);
    }
    if let count @ 1.. = tally.rates_out_of_range {
        tracing::warn!(
            "{count} samples state a sampling rate that is out of range, so their counts are wrong"
        );
    }
    Ok(TrafficReport {
        heavy_changes,
        ports: PortRate::list(tally.take_queues(), end.since(start)),
        ..answer
    })
}
