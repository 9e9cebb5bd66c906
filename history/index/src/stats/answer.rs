//! The rows that people read, made from sums.

use std::collections::BTreeMap;

use hopscope_explain::{Names, tell_of_gaps};
use hopscope_model::ledger::Gap;
use hopscope_model::statistics::Histogram;
use hopscope_model::{Filters, Span, Timestamp, When};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::question::{By, Question};
use super::sums::{Place, Sum, Sums};
use super::{seconds, time};

const MAX_UNOBSERVED: usize = 200;
/// The stages through which counts pass. What the journal, the index or a sink loses was still counted.
const COUNTING: [&str; 7] =
    ["reporter", "delivery", "translator", "responder", "collector", "baseline", "stats_store"];

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Stats")]
pub struct Answer {
    pub period: Period,
    /// The earlier period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Period>,
    /// The highest 99th percentile of latency comes first, or the highest imbalance.
    pub items: Vec<Row>,
    /// How many rows the limit left out.
    pub more: usize,
    /// Either period is partial.
    #[serde(default)]
    pub is_partial: bool,
}

/// What an answer really covers. It is wider than the question where only coarse intervals are left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StatsPeriod")]
pub struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The nanoseconds of the coarsest stored interval that was used.
    pub resolution: u64,
    /// The nanoseconds for which there are statistics, in whole intervals of 10 s.
    pub observed: u64,
    /// The 200 longest parts for which there are none, oldest first: no reporter counted, or they are no longer kept.
    pub unobserved: Vec<Interval>,
    /// How many stored intervals could not be read. Another resolution stands in for them if it can.
    pub damaged: usize,
    /// A gap overlaps it, so reports may be missing even from the intervals that were observed.
    #[serde(default)]
    pub is_partial: bool,
    /// Up to 100 of those gaps, cut to the period.
    #[serde(default)]
    pub gaps: Vec<Gap>,
    /// The same in words.
    #[serde(default)]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl From<&Sums> for Period {
    fn from(sums: &Sums) -> Self {
        let Sums { since, until, resolution, damaged, .. } = *sums;
        let mut holes = Vec::from_iter(sums.observed.holes(seconds(since)..seconds(until)));
        holes.sort_by_key(|hole| std::cmp::Reverse(hole.end - hole.start));
        holes.truncate(MAX_UNOBSERVED);
        holes.sort_by_key(|hole| hole.start);
        let unobserved =
            holes.iter().map(|hole| Interval { since: time(hole.start), until: time(hole.end) }).collect();
        let (observed, gaps, notes) = (time(sums.observed.count()).0, Vec::new(), Vec::new());
        Self { since, until, resolution, observed, unobserved, damaged, is_partial: false, gaps, notes }
    }
}

impl Period {
    /// `gaps_during` gives the gaps of all stages that overlap a period.
    pub fn note_gaps<E>(
        &mut self,
        question: &Question,
        gaps_during: impl FnOnce(Timestamp, Option<Timestamp>) -> Result<Vec<Gap>, E>,
    ) -> Result<(), E> {
        // A question up to the present is answered up to the last counts, and a gap may be why no more came.
        let is_open = question.filters.since.is_some() && question.filters.until.is_none();
        let mut gaps = gaps_during(self.since, (!is_open).then_some(self.until))?;
        let (since, until) = (self.since, if is_open { Timestamp::NEVER } else { self.until });
        gaps.retain(|gap| {
            (COUNTING.contains(&&*gap.stage) && !gap.cause.starts_with("epochs_"))
                && (since < until && gap.start < until && gap.end >= since)
        });
        gaps.iter_mut().for_each(|gap| (gap.start, gap.end) = (gap.start.max(since), gap.end.min(until)));
        self.notes = tell_of_gaps(&mut gaps);
        (self.is_partial, self.gaps) = (!gaps.is_empty(), gaps);
        Ok(())
    }
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StatsRow")]
pub struct Row {
    #[serde(flatten)]
    pub place: Place,
    /// The place by the names that are set, if any is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    /// The same of the earlier period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Figures>,
}

/// A quantity that no report gave is absent.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StatsFigures")]
pub struct Figures {
    /// Reported packets, without those that were dropped.
    pub packets: u64,
    /// Their bytes. Pairs have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    pub drops: u64,
    /// In nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop_latency: Option<Percentiles>,
    /// In the unit of `queue_occupancy` events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth: Option<Percentiles>,
    /// Of a pair, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_latency: Option<Percentiles>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slo: Option<Slo>,
    /// The busiest uplink's traffic over the mean, so 1 is even.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imbalance: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uplinks: Option<Vec<Uplink>>,
}

/// Each percentile is within 4% of the exact one, and `max` is exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Percentiles {
    pub p50: u32,
    pub p99: u32,
    pub p999: u32,
    pub max: u32,
}

/// How well the latency kept to an objective.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Slo {
    /// The objective, in nanoseconds.
    pub latency: u64,
    /// Of the packets with a latency, the share from 0 to 1 that was within it.
    pub packet_share: f64,
    /// `minutes_within` over `minutes`.
    pub minute_share: f64,
    /// The minutes in which any packet had a latency.
    pub minutes: u64,
    /// Those in which the 99th percentile of each of the row's queues, or of the pair, was within it.
    pub minutes_within: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Uplink {
    /// Absent if traffic was seen only in the other direction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    pub next_node_id: u32,
    pub packets: u64,
    pub bytes: u64,
    /// From 0 to 1, of the bytes on the node's uplinks, or of the packets if the reports give no lengths.
    pub share: f64,
}

impl Percentiles {
    pub(super) fn of(histogram: &Histogram) -> Option<Self> {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|share| histogram.quantile(share));
        Some(Self { p50: p50?, p99: p99?, p999: p999?, max: histogram.max()? })
    }
}

impl Figures {
    pub fn latency(&self) -> Option<Percentiles> {
        self.hop_latency.or(self.path_latency)
    }

    fn of(parts: &[Sum], question: &Question) -> Self {
        let mut sum = Sum::default();
        parts.iter().for_each(|part| sum.merge(part));
        let (latency, is_pair) = (Percentiles::of(&sum.latency), question.by == By::Pair);
        let minutes = sum.minutes.count();
        let minutes_within = minutes.saturating_sub(sum.minutes_missed.count());
        let slo = question.slo.filter(|_| latency.is_some()).map(|Span(latency)| Slo {
            latency,
            packet_share: share(
                sum.latency.count_up_to(latency.try_into().unwrap_or(u32::MAX)),
                sum.latency.count(),
            ),
            minute_share: share(minutes_within, minutes),
            minutes,
            minutes_within,
        });
        let uplinks = (question.by == By::Uplinks && sum.packets > 0).then(|| uplinks_of(parts, &sum));
        Self {
            packets: sum.packets,
            bytes: (!is_pair && (sum.bytes > 0 || sum.packets == 0)).then_some(sum.bytes),
            drops: sum.drops,
            hop_latency: latency.filter(|_| !is_pair),
            depth: Percentiles::of(&sum.depth),
            path_latency: latency.filter(|_| is_pair),
            slo,
            imbalance: uplinks
                .as_ref()
                .map(|all| all.iter().fold(0.0, |most, it| it.share.max(most)) * all.len() as f64),
            uplinks,
        }
    }
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn uplinks_of(parts: &[Sum], node: &Sum) -> Vec<Uplink> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for part in parts {
        // One collector may know the port of an uplink that another saw only from above.
        let is_named =
            |other: &Sum| other.next_node_id == part.next_node_id && other.place.egress_port.is_some();
        if part.place.egress_port.is_some() || !parts.iter().any(is_named) {
            sums.entry((part.place.egress_port, part.next_node_id.unwrap_or_default()))
                .or_default()
                .merge(part);
        }
    }
    let uplink = |((egress_port, next_node_id), Sum { packets, bytes, .. })| {
        let share = if node.bytes > 0 { share(bytes, node.bytes) } else { share(packets, node.packets) };
        Uplink { egress_port, next_node_id, packets, bytes, share }
    };
    sums.into_iter().map(uplink).collect()
}

fn figures_by_place(sums: Sums, question: &Question) -> BTreeMap<Place, Figures> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for sum in sums.items {
        let egress_port = sum.place.egress_port.filter(|_| question.by != By::Uplinks);
        parts.entry(Place { egress_port, ..sum.place }).or_default().push(sum);
    }
    let figures = parts.into_iter().map(|(place, parts)| (place, Figures::of(&parts, question)));
    figures.filter(|(_, figures)| question.by != By::Uplinks || figures.packets > 0).collect()
}

/// `sums_for` is asked once, and once more for a period to compare with.
pub fn answer<E>(
    question: &Question,
    mut sums_for: impl FnMut(&Question) -> Result<Sums, E>,
) -> Result<Answer, E> {
    let during = |since, until| Question {
        filters: Filters { since, until, ..question.filters.clone() },
        ..question.clone()
    };
    let Filters { since, until, .. } = question.filters;
    // A comparison alone sets the last week, say, beside the one before.
    let since = since.or(question.against.map(|length| match until {
        Some(When::At(until)) => When::At(until - length),
        Some(When::Ago(age)) => When::Ago(Span(age.0.saturating_add(length.0))),
        None => When::Ago(length),
    }));
    let sums = sums_for(&during(since, until))?;
    let (period, mut figures) = (Period::from(&sums), figures_by_place(sums, question));
    let (mut against, mut earlier) = (None, BTreeMap::new());
    if let Some(offset) = question.against {
        let sums =
            sums_for(&during(Some(When::At(period.since - offset)), Some(When::At(period.until - offset))))?;
        (against, earlier) = (Some(Period::from(&sums)), figures_by_place(sums, question));
    }
    let nothing = || Figures::of(&[], question);
    earlier.keys().for_each(|place| _ = figures.entry(*place).or_insert_with(nothing));
    // A period that nobody observed is unknown, and not quiet.
    let is_compared = against.as_ref().is_some_and(|period| period.observed > 0);
    let mut items = Vec::from_iter(figures.into_iter().map(|(place, figures)| {
        let against = is_compared.then(|| earlier.remove(&place).unwrap_or_else(nothing));
        Row { place, name: None, figures, against }
    }));
    let rank =
        |row: &Row| row.figures.imbalance.or(row.figures.latency().map(|it| it.p99.into())).unwrap_or(-1.0);
    items.sort_by(|one, other| rank(other).total_cmp(&rank(one)));
    let more = items.len().saturating_sub(question.limit);
    items.truncate(question.limit);
    Ok(Answer { period, against, items, more, is_partial: false })
}

impl Answer {
    /// The statistics themselves do not know what was lost on its way to them.
    pub fn with_gaps<E>(
        mut self,
        question: &Question,
        mut gaps_during: impl FnMut(Timestamp, Option<Timestamp>) -> Result<Vec<Gap>, E>,
    ) -> Result<Self, E> {
        self.period.note_gaps(question, &mut gaps_during)?;
        if let Some(earlier) = &mut self.against {
            let filters = Filters { until: Some(When::At(earlier.until)), ..question.filters.clone() };
            earlier.note_gaps(&Question { filters, ..question.clone() }, &mut gaps_during)?;
        }
        self.is_partial = self.period.is_partial || self.against.as_ref().is_some_and(|it| it.is_partial);
        Ok(self)
    }

    /// A row for which `names` has none keeps the name that it has.
    pub fn named(mut self, names: &dyn Names) -> Self {
        for Row { place, name, .. } in &mut self.items {
            let nodes =
                Vec::from_iter([place.node_id, place.src_node_id, place.dst_node_id].into_iter().flatten());
            let port = place.node_id.zip(place.egress_port).and_then(|(node, port)| names.port(node, port));
            if port.is_some() || nodes.iter().any(|node| names.node(*node).is_some()) {
                let nodes = nodes
                    .iter()
                    .map(|node| names.node(*node).map_or_else(|| format!("node {node}"), str::to_owned));
                *name = Some(
                    Vec::from_iter(nodes).join(" > ")
                        + &port.map(|port| format!(", {port}")).unwrap_or_default(),
                );
            }
        }
        self
    }
}
