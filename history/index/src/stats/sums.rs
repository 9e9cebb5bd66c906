//! The sums of a period, before percentiles are taken. Unlike percentiles, those of several collectors add up.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hopscope_model::statistics::{Histogram, links_and_distances, uplinks};
use hopscope_model::{Span, Timestamp};
use rusqlite::{Connection, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::plan::Plan;
use super::question::{By, Question};
use super::ranges::Ranges;
use super::series::{Detail, Series};
use super::slice::{Damaged, Kind, Scan, queue_of};
use super::{DAY, TOP, WINDOWS, floor, time};

/// A part that the rows are not split by, or that the switch does not report, is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_id: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
    /// The first node of a pair's paths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_node_id: Option<u32>,
    /// Their last node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst_node_id: Option<u32>,
}

/// The sums of one place.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StatsSum")]
pub struct Sum {
    #[serde(flatten)]
    pub place: Place,
    /// Where an uplink leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_node_id: Option<u32>,
    pub packets: u64,
    pub bytes: u64,
    pub drops: u64,
    /// The hop latency, or a pair's path latency.
    #[serde(with = "Buckets")]
    pub latency: Histogram,
    #[serde(with = "Buckets")]
    pub depth: Histogram,
    /// With `slo`, the runs of minutes since 1970 that have a latency. A run does not include its end.
    pub minutes: Ranges,
    /// Those that missed the objective.
    pub minutes_missed: Ranges,
}

/// A [histogram](stored-files.md#statistics).
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StatsHistogram")]
struct Buckets {
    min: u32,
    max: u32,
    /// The number and the count of each bucket that is not empty.
    buckets: Vec<[u64; 2]>,
}

impl Buckets {
    fn serialize<S: Serializer>(histogram: &Histogram, out: S) -> Result<S::Ok, S::Error> {
        let (min, max) = histogram.min().zip(histogram.max()).unwrap_or_default();
        let buckets = histogram.iter().map(|(bucket, count)| [bucket.into(), count]).collect();
        Serialize::serialize(&Self { min, max, buckets }, out)
    }

    fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Histogram, D::Error> {
        let Self { min, max, buckets } = Deserialize::deserialize(input)?;
        let buckets =
            buckets.into_iter().map(|[bucket, count]| (bucket.try_into().unwrap_or(u16::MAX), count));
        Histogram::from_parts(buckets, min..=max, 0).ok_or_else(|| de::Error::custom("this is no histogram"))
    }
}

impl Sum {
    fn add(&mut self, Series { stats, minutes }: Series, slo: Option<Span>) {
        self.add_counts([stats.packets, stats.bytes, stats.drops], &stats.hop_latency, &stats.depth);
        let is_missed = |p99: u32| slo.is_some_and(|slo| u64::from(p99) > slo.0);
        for run in minutes.chunk_by(|one, next| one.0 + 1 == next.0 && is_missed(one.1) == is_missed(next.1))
        {
            let minutes = run[0].0..run[0].0 + run.len() as u64;
            self.minutes.insert(minutes.clone());
            if is_missed(run[0].1) {
                self.minutes_missed.insert(minutes);
            }
        }
    }

    fn add_counts(&mut self, counts: [u64; 3], latency: &Histogram, depth: &Histogram) {
        let sums = [&mut self.packets, &mut self.bytes, &mut self.drops];
        sums.into_iter().zip(counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        self.latency.merge(latency);
        self.depth.merge(depth);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.add_counts([other.packets, other.bytes, other.drops], &other.latency, &other.depth);
        self.minutes.merge(&other.minutes);
        self.minutes_missed.merge(&other.minutes_missed);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Sums {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The nanoseconds of the coarsest stored interval that was used.
    pub resolution: u64,
    /// The runs of seconds since 1970 that were observed. A run does not include its end.
    pub observed: Ranges,
    /// How many stored intervals could not be read.
    pub damaged: usize,
    pub items: Vec<Sum>,
}

impl Sums {
    /// With no items.
    pub(super) fn of(plan: Plan) -> Self {
        let (Range { start, end }, resolution) = (plan.period, Span::from_secs(plan.resolution).0);
        Self { since: time(start), until: time(end), resolution, observed: plan.observed, ..Self::default() }
    }

    /// Adds another collector's. A place may then have several items.
    pub fn merge(mut self, other: Self) -> Self {
        let damaged = self.damaged.saturating_add(other.damaged);
        if self.observed.is_empty() {
            self = other;
        } else if !other.observed.is_empty() {
            (self.since, self.until) = (self.since.min(other.since), self.until.max(other.until));
            self.resolution = self.resolution.max(other.resolution);
            self.observed.merge(&other.observed);
            self.items.extend(other.items);
        }
        Self { damaged, ..self }
    }

    pub(super) fn read(
        db: &Connection,
        question: &Question,
        period: Range<u64>,
        damaged: &mut Damaged,
    ) -> Result<Self> {
        let plan = Plan::new(db, period, u64::MAX, damaged)?;
        let detail = if question.slo.is_some() { Detail::Minutes } else { Detail::Depth };
        let scan = Scan {
            kind: question.by.kind(),
            node: question.node(),
            wants: &|key| question.wants(key),
            detail,
        };
        let mut sums = BTreeMap::<Place, Sum>::new();
        scan.run(db, &plan.slices, damaged, &mut |key, series| {
            sums.entry(question.by.place(key)).or_default().add(series, question.slo);
        })?;
        let items = if question.by == By::Uplinks {
            let mut uplinks = known_uplinks(db, &plan.period, damaged)?;
            let is_asked = |node: u32| question.filters.node.is_none_or(|ids| ids.has(node));
            uplinks.retain(|(place, _)| place.node_id.is_some_and(is_asked));
            let sum_of = |(place, next): (Place, u32)| {
                let sum = place.egress_port.and_then(|_| sums.remove(&place)).unwrap_or_default();
                Sum { place, next_node_id: Some(next), ..sum }
            };
            uplinks.into_iter().map(sum_of).collect()
        } else {
            sums.into_iter().map(|(place, sum)| Sum { place, ..sum }).collect()
        };
        Ok(Self { items, ..Self::of(plan) })
    }
}

/// An uplink that carried nothing is the worst imbalance of all. So this includes those of the day before the
/// period, and those that are known only by what came down them, which have no port.
fn known_uplinks(db: &Connection, period: &Range<u64>, damaged: &mut Damaged) -> Result<Vec<(Place, u32)>> {
    let since = floor(period.start.saturating_sub(DAY), WINDOWS[TOP]);
    let plan = Plan::new(db, since..period.end, u64::MAX, damaged)?;
    let table = Scan::all(Kind::Queues, Detail::Counts).sum(db, &plan.slices, damaged)?;
    let queues: BTreeMap<_, _> =
        table.into_iter().map(|(key, series)| (queue_of(key), series.stats)).collect();
    let ((links, distances), used) = (links_and_distances(&queues), uplinks(&queues));
    let links: BTreeSet<_> = links.into_iter().map(|(link, next)| (link.node_id(), next)).collect();
    let unused = links.iter().filter(|(upper, lower)| {
        distances.get(upper) > distances.get(lower) && !links.contains(&(*lower, *upper))
    });
    let place = |node, egress_port| Place { node_id: Some(node), egress_port, ..Place::default() };
    let used = used.into_iter().map(|(link, next)| (place(link.node_id(), link.egress_port()), next));
    Ok(used.chain(unused.map(|(upper, lower)| (place(*lower, None), *upper))).collect())
}
