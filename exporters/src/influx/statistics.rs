//! Writes each interval of the stored statistics to InfluxDB, and again whenever it has changed.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_archive::durable;
use hopscope_index::stats::StatsReader;
use hopscope_model::ledger::SinkLedger;
use hopscope_model::statistics::INTERVAL;
use hopscope_model::{Span, Timestamp};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::line::Lines;
use super::{Client, Series, statistics_points};
use crate::sink::{Sink, Stopped};
use crate::{ExportError, InfluxConfig};

const FILE_NAME: &str = "influx-statistics.json";
const VERSION: u32 = 1;
const WRITE_EVERY: Duration = Duration::from_secs(1);
/// How soon the thread notices that somebody waits for it.
const LOOK_EVERY: Duration = Duration::from_millis(50);
const INTERVALS_PER_REQUEST: usize = 256;
const ENOUGH_FOR_A_REQUEST: usize = 1 << 20;
/// Intervals with more rows are not written while they still grow.
const FEW_ROWS: usize = 2000;
/// By this long after its end, an interval has all but late counts.
const SETTLES_IN: Span = Span::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    position: u64,
}

pub struct StatisticsExport {
    sink: Arc<Sink>,
    reader: StatsReader,
    state: Mutex<State>,
    progress: Condvar,
}

#[derive(Default)]
struct State {
    /// InfluxDB has the changes up to this one.
    position: u64,
    is_awaited: bool,
    error: Option<String>,
    refusal: Option<String>,
    refused: u64,
    missed: u64,
    omitted: u64,
}

struct Writer {
    export: Arc<StatisticsExport>,
    client: Client,
    lines: Lines,
    path: PathBuf,
    /// Of the last interval that was written.
    rows: usize,
}

impl StatisticsExport {
    pub fn start(
        (sink, series): &(Arc<Sink>, Arc<Series>),
        config: &InfluxConfig,
        reader: StatsReader,
        data_dir: &Path,
    ) -> Result<Arc<Self>, ExportError> {
        let path = data_dir.join(FILE_NAME);
        let saved = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Saved>(&bytes).ok());
        let (oldest, end) = (reader.retired_position().unwrap_or(0), reader.end().unwrap_or(0));
        // A position past the end is that of statistics which have since been deleted.
        let saved = saved.filter(|saved| saved.version == VERSION && saved.position <= end.max(oldest));
        let state =
            Mutex::new(State { position: saved.map_or(oldest, |it| it.position), ..State::default() });
        let export = Arc::new(Self { sink: sink.clone(), reader, state, progress: Condvar::new() });
        let (client, lines) =
            (Client::new(&sink.address, config), Lines::bounded(&sink.collector, series.clone()));
        let writer = Writer { export: export.clone(), client, lines, path, rows: 0 };
        sink.spawn("influx-statistics", |_| writer.run())?;
        Ok(export)
    }

    pub fn add_to(&self, SinkLedger { counts, error, .. }: &mut SinkLedger) {
        let state = self.state.lock();
        (counts.statistics_refused, counts.statistics_missed) = (state.refused, state.missed);
        counts.statistics_omitted = state.omitted;
        *error = error.take().or_else(|| state.error.clone());
    }

    /// Waits until InfluxDB has all that is stored, unless it makes no progress for `timeout`.
    pub fn flush(&self, timeout: Duration) -> Result<(), ExportError> {
        let failure = |reason| ExportError::Statistics { address: self.sink.address.clone(), reason };
        let end = self.reader.end().map_err(|error| failure(error.to_string()))?;
        let mut state = self.state.lock();
        state.is_awaited = true;
        while state.position < end && !self.progress.wait_for(&mut state, timeout).timed_out() {}
        state.is_awaited = false;
        let stall = (state.position < end).then(|| state.error.clone().unwrap_or_else(|| "no answer".into()));
        let missed = (state.missed > 0).then(|| "some were retired before they were written".into());
        stall.or(state.refusal.clone()).or(missed).map_or(Ok(()), |reason| Err(failure(reason)))
    }
}

impl Writer {
    fn run(mut self) -> Result<(), Stopped> {
        let (export, mut due) = (self.export.clone(), Instant::now() + WRITE_EVERY);
        loop {
            let state = export.state.lock();
            let (position, is_hurried) = (state.position, state.is_awaited && state.error.is_none());
            drop(state);
            let mut pause = LOOK_EVERY;
            if is_hurried || due <= Instant::now() {
                let outcome = self.write_after(position, is_hurried);
                if outcome == Ok(true) {
                    pause = Duration::ZERO;
                } else {
                    due = Instant::now() + WRITE_EVERY;
                }
                export.state.lock().error = outcome.err();
            }
            export.sink.pause(pause)?;
        }
    }

    /// Sends one request. Returns whether more is waiting.
    fn write_after(&mut self, from: u64, is_hurried: bool) -> Result<bool, String> {
        let StatisticsExport { reader, state, progress, sink } = &*self.export;
        let unreadable = |error| format!("cannot read the statistics: {error}");
        let retired = reader.retired_position().map_err(unreadable)?;
        let changes = reader.changed_after(from, INTERVALS_PER_REQUEST).map_err(unreadable)?;
        let (mut position, mut omitted, now) = (from, 0, Timestamp::now());
        self.lines.clear();
        for (change, start) in &changes {
            let is_growing = (*start..*start + INTERVAL + SETTLES_IN).contains(&now);
            if self.lines.size() >= ENOUGH_FOR_A_REQUEST || is_growing && self.rows > FEW_ROWS && !is_hurried
            {
                break;
            }
            let batch = reader.interval(*start).map_err(unreadable)?;
            omitted += statistics_points::write(&mut self.lines, &batch, &*sink.inventory.current());
            (position, self.rows) = (*change, batch.rows());
        }
        let has_more = self.lines.size() >= ENOUGH_FOR_A_REQUEST || changes.len() == INTERVALS_PER_REQUEST;
        let position = if changes.is_empty() { from.max(retired) } else { position };
        if position == from {
            return Ok(false);
        }
        let refusals = self.client.write(self.lines.finish())?;
        self.save(position);

        let mut state = state.lock();
        if let Some(reason) = refusals.values().next()
            && state.refusal.replace(reason.clone()).is_none()
        {
            tracing::warn!("influx refused points of statistics: {reason}");
        }
        state.refused += refusals.len() as u64;
        state.missed += u64::from((from + 1..=position).contains(&retired));
        (state.position, state.omitted) = (position, state.omitted + omitted);
        progress.notify_all();
        Ok(has_more)
    }

    /// If it fails, the next run only writes some points again.
    fn save(&self, position: u64) {
        let fill = |file: &mut std::fs::File| {
            Ok(file.write_all(&serde_json::to_vec(&Saved { version: VERSION, position })?)?)
        };
        if let Err(error) = durable::replace(&self.path, &self.path.with_extension(durable::UNFINISHED), fill)
        {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }
}
