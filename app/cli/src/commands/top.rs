//! `hopscope top`: the last epoch's traffic at a running appliance, or all that a capture holds.

use std::path::Path;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use hopscope_model::{MAX_PAGE, Timestamp};
use hopscope_reporter::{Formats, Tally};
use hopscope_sketches::{Epoch, PortRate, Rank, Sketch, TrafficReport, lines_of, merge_images};
use serde_json::Value;

use crate::args::{CaptureOptions, Query};
use crate::output::{Printer, Style, traffic};
use hopscope_query::Cluster;
use hopscope_runtime::Playback;
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

#[derive(Args)]
#[command(mut_arg("limit", |limit| limit.default_value("20").help("The most lines of each list")))]
#[command(mut_arg("since", |since| since.hide(true)))]
#[command(mut_arg("node", |node| node.help("The ports of this switch")))]
#[command(mut_arg("from", |from| from.help("Count the whole of this capture, with or without INT")))]
pub struct Top {
    /// What to print [default: all; with --json, flows]
    views: Vec<View>,
    /// Order flows by packets or by bytes
    #[arg(long, value_name = "UNIT", default_value = "packets")]
    by: Rank,
    #[command(flatten)]
    pub query: Query,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum View {
    All,
    /// Totals, distinct flows and entropy
    Summary,
    /// The heavy hitters
    Flows,
    /// Flows that grew or shrank most since the epoch before, or between the halves of a capture
    Changes,
    /// Sources with many destinations
    Spreaders,
    /// How many flows there are of each size
    Sizes,
    /// The rates of ports and queues
    Ports,
}

impl View {
    fn shows(self, line: &Value) -> bool {
        let kind = match self {
            Self::All => return true,
            Self::Summary => "traffic",
            Self::Flows => "heavy_hitter",
            Self::Changes => "heavy_change",
            Self::Spreaders => "superspreader",
            Self::Sizes => "flow_size",
            Self::Ports => "port_rate",
        };
        line["type"] == kind
    }
}

pub fn top(arguments: &Top, config: &Config, style: Style) -> Result<()> {
    let Top { views, by, query } = arguments;
    if query.since.is_some() {
        return Err(invalid_input("--since: top covers the last epoch, or the whole of a capture"));
    }
    let views = match (&views[..], style) {
        ([], Style::Json) => &[View::Flows],
        ([], Style::Table) => &[View::All],
        _ => &views[..],
    };
    if query.node.is_some() && !views.iter().all(|view| *view == View::Ports) {
        return Err(invalid_input("--node: only ports are counted by switch; ask for `top ports`"));
    }
    let answer = match &query.source.from {
        Some(file) => {
            let answer = of_capture(file, &query.source.capture, config)?;
            serde_json::to_value(answer.narrowed(
                &query.filter(Timestamp::now())?,
                *by,
                query.limit as usize,
            ))?
        }
        None => of_appliance(arguments, config)?,
    };
    let lines = lines_of(&answer);
    let shown: Vec<_> = lines.iter().filter(|line| views.iter().any(|view| view.shows(line))).collect();
    let mut printer = Printer::new(style);
    for (at, line) in shown.iter().enumerate() {
        printer.line(line, &traffic::render(line, at.checked_sub(1).map(|before| shown[before])))?;
    }
    if shown.is_empty() {
        tracing::info!("nothing matches");
    }
    traffic::caveats(&answer).for_each(|caveat| tracing::info!("{caveat}"));
    Ok(())
}

/// Of several collectors, one gets all the sketches.
fn of_appliance(Top { by, query, .. }: &Top, config: &Config) -> Result<Value> {
    let mut parameters = query.parameters();
    parameters.push(("by", if *by == Rank::Bytes { "bytes" } else { "packets" }.to_owned()));
    parameters.push(("limit", MAX_PAGE.min(query.limit as usize).to_string()));
    let mut cluster = Cluster::new(config)?;
    let answers =
        cluster.ask_each(|remote| Ok(remote.get("/api/v1/traffic", &parameters)?["answer"].take()))?;
    cluster.finish()?;
    let answers = answers.into_iter().map(|(_, answer)| answer).filter(|answer| !answer.is_null());
    answers.max_by(|first, second| first["end"].as_str().cmp(&second["end"].as_str())).context(
        "no traffic has been counted yet: give the reporters `--set traffic.enabled=true`, and wait for an epoch to end",
    )
}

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
fn of_capture(file: &Path, options: &CaptureOptions, config: &Config) -> Result<TrafficReport> {
    let open = || Playback::open(file, &options.ports, config, false);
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
            Some(captured) => tally.count_telemetry(&captured, formats.of(captured.sender), |_, _| {}),
            None => frame.ip_packet().iter().for_each(|(flow, bytes)| tally.sketch.add(flow, *bytes)),
        }
    })? {}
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
        tracing::warn!("{} holds no IP packet, and no report of one that could be read", file.display());
    }
    if tally.hops_uncounted > 0 {
        tracing::warn!(
            "there are too many queues or postcard flows: {} hops went uncounted",
            tally.hops_uncounted
        );
    }
    Ok(TrafficReport {
        heavy_changes,
        ports: PortRate::list(tally.take_queues(), end.since(start)),
        ..answer
    })
}
