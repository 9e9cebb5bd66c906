//! A period in columns: how a quantity was spread in each, and how high it was at each place.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use hopscope_model::statistics::Histogram;
use rusqlite::{Connection, Result};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{Percentiles, Period};
use super::plan::Plan;
use super::question::Question;
use super::series::Detail;
use super::slice::{Damaged, Scan};
use super::sums::{Place, Sums};
use super::{DAY, floor, time};

const MAX_COLUMNS: u64 = 150;
const MAX_BANDS: u16 = 48;
/// The seconds of a column. Each holds a whole number of every stored interval that is no longer than it.
const STEPS: [u64; 11] = [10, 20, 30, 60, 300, 600, 1800, 3600, 7200, 21_600, 43_200];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metric {
    #[default]
    Latency,
    Depth,
    Drops,
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "latency" => Ok(Self::Latency),
            "depth" => Ok(Self::Depth),
            "drops" => Ok(Self::Drops),
            _ => Err(format!("`{text}` is not latency, depth or drops")),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct HeatMap {
    /// The first column begins at its `since`.
    pub period: Period,
    /// The nanoseconds of a column.
    pub step: u64,
    /// Ascending ranges of latency or depth. Drops have none.
    pub bands: Vec<Band>,
    /// For each column, the packets in each band, of all the places together.
    pub counts: Vec<Vec<u64>>,
    /// For each column, the percentiles of all the places together. It is null where nothing was reported.
    pub percentiles: Vec<Option<Percentiles>>,
    /// That with the highest value comes first.
    pub places: Vec<HeatRow>,
    /// How many places the limit left out.
    pub more: usize,
}

/// It includes both ends.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Band {
    pub low: u32,
    pub high: u32,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct HeatRow {
    #[serde(flatten)]
    pub place: Place,
    /// For each column, the 99th percentile or the number of drops. It is null where nothing was reported.
    pub values: Vec<Option<u64>>,
}

/// The narrowest columns that the slices which are left allow.
fn plan_columns(db: &Connection, period: &Range<u64>, damaged: &mut Damaged) -> Result<(Plan, u64)> {
    let mut least = (period.end - period.start).div_ceil(MAX_COLUMNS);
    loop {
        let step = STEPS.into_iter().find(|step| *step >= least).unwrap_or(least.next_multiple_of(DAY));
        let plan = Plan::new(db, floor(period.start, step)..period.end, step, damaged)?;
        if plan.resolution <= step {
            return Ok((plan, step));
        }
        least = plan.resolution;
    }
}

impl HeatMap {
    pub(super) fn read(
        db: &Connection,
        question: &Question,
        metric: Metric,
        period: Range<u64>,
        damaged: &mut Damaged,
    ) -> Result<Self> {
        let (plan, step) = plan_columns(db, &period, damaged)?;
        let detail = [Detail::Latency, Detail::Depth, Detail::Counts][metric as usize];
        let scan = Scan {
            kind: question.by.kind(),
            node: question.node(),
            wants: &|key| question.wants(key),
            detail,
        };
        let mut totals =
            vec![Histogram::default(); (plan.period.end - plan.period.start).div_ceil(step) as usize];
        let (columns, mut rows) = (totals.len(), BTreeMap::new());
        let mut rest = &plan.slices[..];
        for (column, total) in totals.iter_mut().enumerate() {
            let (end, slices) = (plan.period.start + step * (column as u64 + 1), rest);
            let slices = &slices[..slices.partition_point(|slice| slice.start < end)];
            rest = &rest[slices.len()..];
            let mut cells = BTreeMap::<Place, (Histogram, u64)>::new();
            scan.run(db, slices, damaged, &mut |key, series| {
                let ((histogram, drops), stats) =
                    (cells.entry(question.by.place(key)).or_default(), series.stats);
                histogram.merge(if metric == Metric::Depth { &stats.depth } else { &stats.hop_latency });
                *drops = drops.saturating_add(stats.drops);
            })?;
            for (place, (histogram, drops)) in cells {
                total.merge(&histogram);
                let value = if metric == Metric::Drops {
                    Some(drops)
                } else {
                    histogram.quantile(0.99).map(u64::from)
                };
                if value.is_some() {
                    rows.entry(place).or_insert_with(|| vec![None; columns])[column] = value;
                }
            }
        }
        let mut places = Vec::from_iter(rows.into_iter().map(|(place, values)| HeatRow { place, values }));
        places.sort_by_cached_key(|row| Reverse(row.values.iter().max().copied()));
        let more = places.len().saturating_sub(question.limit);
        places.truncate(question.limit);
        let ((bands, counts), period) = (in_bands(&totals), Period::from(&Sums::of(plan)));
        let percentiles = totals.iter().map(Percentiles::of).collect();
        Ok(Self { period, step: time(step).0, bands, counts, percentiles, places, more })
    }
}

fn in_bands(columns: &[Histogram]) -> (Vec<Band>, Vec<Vec<u64>>) {
    let buckets = || columns.iter().flat_map(|column| column.iter().map(|(bucket, _)| bucket));
    let Some((first, last)) = buckets().min().zip(buckets().max()) else {
        return (Vec::new(), vec![Vec::new(); columns.len()]);
    };
    let width = (last - first + 1).div_ceil(MAX_BANDS);
    let band = |low: u16| Band {
        low: *Histogram::bounds(low).start(),
        high: *Histogram::bounds(last.min(low + width - 1)).end(),
    };
    let bands = Vec::from_iter((first..=last).step_by(width.into()).map(band));
    let counts = columns.iter().map(|column| {
        let mut counts = vec![0_u64; bands.len()];
        for (bucket, count) in column.iter() {
            let sum = &mut counts[usize::from((bucket - first) / width)];
            *sum = sum.saturating_add(count);
        }
        counts
    });
    let counts = counts.collect();
    (bands, counts)
}
