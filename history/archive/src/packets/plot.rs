//! A period of one flow, reduced to what fits a chart. Each column keeps its least and its most, so no spike is lost.

use std::sync::Arc;

use hopscope_model::{LossUnknown, Packet, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::block::{ABSENT, Block, Column, PLOTTED_COLUMNS, Spread, Summary, sum};
use super::select::Loader;
use super::{Cursor, PacketStore, Selection};
use crate::ArchiveError;

/// With more packets than this in the period, whole blocks are drawn from their summaries.
const MAX_READ: u64 = 3_000_000;
/// With this many or fewer, the packets themselves are given too.
const MAX_SINGLE: u64 = 1000;
const BARS: u64 = 60;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Plot {
    pub since: Timestamp,
    pub until: Timestamp,
    /// Nanoseconds in each column.
    pub step: u64,
    pub count: u64,
    pub lost: Option<i64>,
    /// Why `lost` is null, or else why it may be too low.
    pub loss_unknown: Option<LossUnknown>,
    pub reordered: Option<i64>,
    pub retransmitted: Option<i64>,
    pub delay_is_relative: bool,
    /// A block's extremes then fill each column that it spans, and the histograms are estimates.
    pub is_summarised: bool,
    pub delay: Series,
    pub inter_arrival: Series,
    pub packets: Option<Vec<Packet>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Series {
    /// For each column its least and its most, or nothing.
    pub ranges: Vec<Option<[i64; 2]>>,
    pub histogram: Option<Histogram>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Histogram {
    pub least: i64,
    pub most: i64,
    /// Bar `n` counts the values from `least + n * step` on.
    pub step: u64,
    pub counts: Vec<u64>,
}

/// What a plot is made from.
struct Source {
    since: u64,
    until: u64,
    step: u64,
    blocks: Vec<Arc<Block>>,
    summaries: Vec<Summary>,
}

impl Source {
    /// The known values in the period, each with its time's distance from the start.
    fn values(&self, column: Column) -> impl Iterator<Item = (u64, i64)> {
        let rows = self.blocks.iter().flat_map(move |block| block[Column::Time].iter().zip(&block[column]));
        let rows = rows.map(|(time, value)| ((*time as u64).wrapping_sub(self.since), *value));
        rows.filter(|(offset, value)| *offset <= self.until - self.since && *value != ABSENT)
    }

    fn total(&self, column: Column, of_summary: impl Fn(&Summary) -> Option<i64>) -> Option<i64> {
        sum(self.values(column).map(|(_, value)| value).chain(self.summaries.iter().filter_map(of_summary)))
    }

    fn series(&self, column: Column, of_summary: fn(&Summary) -> Option<&Spread>) -> Series {
        let mut ranges = vec![None::<[i64; 2]>; ((self.until - self.since) / self.step + 1) as usize];
        let mut widen = |at: u64, least: i64, most: i64| {
            let range = ranges[at as usize].get_or_insert([least, most]);
            *range = [range[0].min(least), range[1].max(most)];
        };
        self.values(column).for_each(|(offset, value)| widen(offset / self.step, value, value));
        let spreads = || self.summaries.iter().filter_map(|summary| Some((summary, of_summary(summary)?)));
        for (summary, spread) in spreads() {
            let [first, last] = [summary.first, summary.last].map(|time| (time.0 - self.since) / self.step);
            (first..=last).for_each(|at| widen(at, spread.least, spread.most));
        }
        let whole = ranges.iter().flatten().copied().reduce(|[a, b], [c, d]| [a.min(c), b.max(d)]);
        let histogram = whole.map(|[least, most]| {
            let step = most.abs_diff(least) / BARS + 1;
            let mut counts = vec![0; (most.abs_diff(least) / step + 1) as usize];
            let bar = |value: i64| (value.clamp(least, most).abs_diff(least) / step) as usize;
            self.values(column).for_each(|(_, value)| counts[bar(value)] += 1);
            for (_, spread) in spreads() {
                // The two extremes are packets that are known, and the samples stand for the rest.
                let extremes = [spread.least, spread.most].into_iter().take(spread.count as usize);
                extremes.for_each(|value| counts[bar(value)] += 1);
                let (rest, samples) =
                    (u64::from(spread.count.saturating_sub(2)), spread.samples.len() as u64);
                for (at, value) in (0..).zip(&spread.samples) {
                    counts[bar(*value)] += (rest + at) / samples;
                }
            }
            Histogram { least, most, step, counts }
        });
        Series { ranges, histogram }
    }
}

impl PacketStore {
    /// An open end of the period is that of what is stored. There are `columns` at most.
    pub fn plot(&self, selection: &Selection, columns: usize) -> Result<Plot, ArchiveError> {
        let parts = self.parts(selection);
        let summaries = || parts.iter().map(|part| part.summary());
        let since = selection.filter.since.or(summaries().map(|it| it.first).min()).unwrap_or_default();
        let until = selection.until.or(summaries().map(|it| it.last).max()).unwrap_or_default().max(since);
        let is_summarised = summaries().map(|it| u64::from(it.rows)).sum::<u64>() > MAX_READ;
        let step = ((until.0 - since.0) / columns.max(1) as u64).saturating_add(1);
        let mut source =
            Source { since: since.0, until: until.0, step, blocks: Vec::new(), summaries: Vec::new() };
        let mut loader = Loader::default();
        for part in &parts {
            if is_summarised && since <= part.summary().first && part.summary().last <= until {
                source.summaries.push(part.summary().clone());
            } else {
                source.blocks.extend(loader.load(part, PLOTTED_COLUMNS)?);
            }
        }
        let summarised: u64 = source.summaries.iter().map(|it| u64::from(it.rows)).sum();
        let count = source.values(Column::Time).count() as u64 + summarised;
        let period = Selection { until: Some(until), ..selection.clone() };
        let single =
            (count <= MAX_SINGLE).then(|| self.packets(&period, MAX_SINGLE as usize, Cursor::default()));
        let unknown = |cause: LossUnknown| {
            let read =
                source.values(Column::LossUnknown).filter(|(_, at)| *at == cause as i64).count() as u64;
            source.summaries.iter().fold(read, |all, it| all.saturating_add(it.loss_unknown[cause as usize]))
        };
        Ok(Plot {
            since,
            until,
            step,
            count,
            lost: source
                .total(Column::Lost, |summary| summary.lost)
                .filter(|_| unknown(LossUnknown::Sampled) <= count / 2),
            loss_unknown: LossUnknown::ALL.into_iter().find(|cause| unknown(*cause) > 0),
            retransmitted: source.total(Column::Retransmitted, |summary| summary.retransmitted),
            reordered: source.total(Column::Reordered, |summary| summary.reordered),
            delay_is_relative: summaries().any(|it| it.delay_is_relative),
            is_summarised,
            delay: source.series(Column::Delay, |summary| summary.delay.as_ref()),
            inter_arrival: source.series(Column::InterArrival, |summary| summary.inter_arrival.as_ref()),
            packets: single.transpose()?.map(|(packets, _)| packets),
        })
    }
}
