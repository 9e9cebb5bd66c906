//! Flows for the console: all of one moment in any order, and one of them over a period.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;

use hopscope_explain::Found;
use hopscope_model::{Event, FlowFilter, FlowKey, FlowSummary, LinkKey, PathHop, Reason, Timestamp};
use serde::Serialize;

use super::{Past, Result, summary};
use crate::chapters::Period;
use crate::kind::Kind;
use crate::latencies;
use crate::paths::{Routes, Statement};

/// A series keeps the highest and the last value of each of this many parts of its period.
const COLUMNS: u64 = 1000;
const MAX_PATHS: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FlowOrder {
    #[default]
    FirstSeen,
    Source,
    Destination,
    Path,
    Latency,
}

impl FromStr for FlowOrder {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        Ok(match text {
            "first_seen" => Self::FirstSeen,
            "source" => Self::Source,
            "destination" => Self::Destination,
            "path" => Self::Path,
            "latency" => Self::Latency,
            _ => return Err(format!("`{text}` is not first_seen, source, destination, path or latency")),
        })
    }
}

/// A flow's place in an order. It depends on no other flow, so the lists of several collectors merge by it.
pub type Rank = (u128, u64);

pub struct FlowQuery {
    pub filter: FlowFilter,
    /// By which the flows leave the filter's node.
    pub egress_port: Option<u16>,
    pub order: FlowOrder,
    pub is_descending: bool,
    pub after: Option<Rank>,
    pub limit: usize,
}

pub struct RankedFlows {
    pub found: Found<(Rank, FlowSummary)>,
    /// How many match and come before the page.
    pub before: usize,
}

#[derive(Serialize)]
pub struct LatencySeries {
    /// With `hop`, absent for the whole path.
    #[serde(skip_serializing_if = "Option::is_none")]
    node_id: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hop: Option<u8>,
    /// Oldest first. The first may be from before the period.
    points: Vec<(Timestamp, u64)>,
}

#[derive(Default, Serialize)]
pub struct FlowHistory {
    /// At the end of the period, or else as it was last heard.
    summary: Option<FlowSummary>,
    is_live: bool,
    /// Newest first, back to the one that held when the period began.
    paths: Vec<Event>,
    more_paths: usize,
    latencies: Vec<LatencySeries>,
    is_partial: bool,
}

fn address_rank(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().into(),
        IpAddr::V6(address) => address.into(),
    }
}

impl FlowQuery {
    fn rank(&self, flow: &FlowKey, first_seen: Timestamp, path: &[PathHop], latency: Option<u64>) -> Rank {
        let (value, port) = match self.order {
            FlowOrder::FirstSeen => (first_seen.0.into(), 0),
            FlowOrder::Source => (address_rank(flow.src_ip()), flow.src_port()),
            FlowOrder::Destination => (address_rank(flow.dst_ip()), flow.dst_port()),
            FlowOrder::Path => {
                let node = |at| path.get(at).map_or(0, |hop: &PathHop| u128::from(hop.node_id));
                ((0..4).fold(0, |nodes, at| nodes << 32 | node(at)), 0)
            }
            FlowOrder::Latency => (latency.unwrap_or(0).into(), 0),
        };
        let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let tie = u64::from(port) << 48 | <[u64; 6]>::from(*flow).into_iter().fold(0, mix) >> 16;
        if self.is_descending { (!value, !tie) } else { (value, tie) }
    }
}

fn leaves_by(routes: &Routes, statement: &Statement, link: LinkKey) -> bool {
    let has_link =
        |path: &[PathHop]| path.iter().any(|hop| LinkKey::new(hop.node_id, hop.egress_port()) == link);
    has_link(&routes.of(statement).path)
        || routes.set_of(statement).is_some_and(|set| set.members.iter().any(|member| has_link(&member.path)))
}

impl Past {
    /// A page of the flows that were live at `time`.
    pub fn ranked_flows(&mut self, query: &FlowQuery, time: Timestamp) -> Result<RankedFlows> {
        let mut moment = self.moment(&query.filter, time)?;
        if let Some((ids, port)) = query.filter.node.zip(query.egress_port) {
            moment.flows.retain(|_, it| {
                ids.each().any(|node| leaves_by(&moment.routes, it, LinkKey::new(node, Some(port))))
            });
        }
        let all = (query.order == FlowOrder::Latency).then(|| self.latencies(&moment, None)).transpose()?;
        let rank = |(flow, it): (FlowKey, Statement)| {
            let latency = all.as_ref().and_then(|all| summary(&moment.routes, all, &flow, &it).latency);
            (query.rank(&flow, it.first_seen, &moment.routes.of(&it).path, latency), flow, it)
        };
        let total = moment.flows.len();
        let mut page =
            Vec::from_iter(moment.flows.drain().map(rank).filter(|(rank, ..)| Some(*rank) > query.after));
        let (before, more) = (total - page.len(), page.len().saturating_sub(query.limit));
        page.sort_unstable_by_key(|(rank, ..)| *rank);
        page.truncate(query.limit);
        moment.flows.extend(page.iter().map(|(_, flow, statement)| (*flow, *statement)));
        let latencies = all.map_or_else(|| self.latencies(&moment, None), Ok)?;
        let items =
            page.iter().map(|(rank, flow, it)| (*rank, summary(&moment.routes, &latencies, flow, it)));
        let is_partial = self.lacks(&[Kind::Paths, Kind::Latencies], Some(time), Some(time))?;
        Ok(RankedFlows { found: Found { items: items.collect(), more, is_partial }, before })
    }

    /// Of the wanted flow that was heard last in the period.
    pub fn flow_history(
        &mut self,
        is_wanted: impl Fn(&FlowKey) -> bool,
        period: Period,
    ) -> Result<FlowHistory> {
        let (since, until) = period;
        let is_partial = self.lacks(&[Kind::Paths, Kind::Latencies], Some(since), Some(until))?;
        let (chapters, mut stated) = (self.chapters(Kind::Paths, period)?, Vec::new());
        let routes =
            self.index.checked(Routes::read(self.readers(), &chapters, until, |flow, statement| {
                stated.extend((statement.time <= until && is_wanted(&flow)).then_some((flow, statement)));
            }))?;
        stated.sort_by_key(|(_, statement)| statement.time);
        let Some(&(flow, _)) = stated.last() else {
            return Ok(FlowHistory { is_partial, ..Default::default() });
        };
        let mut stated = Vec::from_iter(stated.into_iter().filter(|it| it.0 == flow).map(|(_, it)| it));
        let heard = stated.iter().rfind(|it| it.reason != Reason::Expired).map(|it| it.time);

        let mut last = None;
        stated.retain_mut(|it| {
            let former: Option<Statement> = last.filter(|last: &Statement| last.reason != Reason::Expired);
            // An expiry names no route of its own.
            if it.reason == Reason::Expired {
                last = former.map(|former| former.expired_at(it.time));
                return last.map(|expiry| *it = expiry).is_some();
            }
            last = Some(*it);
            it.reason != Reason::Refresh || former.is_none_or(|former| routes.of(&former) != routes.of(it))
        });
        let first = stated.iter().rposition(|it| it.time < since).unwrap_or(0);
        let paths = stated[first..].iter().rev().take(MAX_PATHS).map(|it| routes.event(flow, it)).collect();

        let latencies = self.latency_series(&flow, period)?;
        let heard = latencies.iter().filter_map(|it| Some(it.points.last()?.0)).chain(heard).max();
        let mut at = |time| {
            let found = self.flows_at(&FlowFilter::of(&flow), time, 0, usize::MAX)?;
            Result::Ok(found.items.into_iter().find(|summary| summary.flow == flow))
        };
        let live = at(until)?;
        Ok(FlowHistory {
            is_live: live.is_some(),
            summary: if live.is_some() { live } else { heard.map(at).transpose()?.flatten() },
            paths,
            more_paths: (stated.len() - first).saturating_sub(MAX_PATHS),
            latencies,
            is_partial,
        })
    }

    fn latency_series(&self, flow: &FlowKey, (since, until): Period) -> Result<Vec<LatencySeries>> {
        let (chapters, step) =
            (self.chapters(Kind::Latencies, (since, until))?, until.since(since).0 / COLUMNS + 1);
        // By hop and by column, the highest and the last. Of those before the period, only the last counts.
        let mut hops = BTreeMap::<_, BTreeMap<Option<u64>, [(Timestamp, u64); 2]>>::new();
        let visit = |_: &FlowKey, latency: latencies::Latency| {
            let point = (latency.time, latency.reading.value);
            let column = (latency.time >= since).then(|| latency.time.since(since).0 / step);
            let columns = hops.entry(latency.hop.map(|hop| (hop.node_id, hop.hop))).or_default();
            let [highest, last] = columns.entry(column).or_insert([point; 2]);
            *last = point.max(*last);
            if column.is_none() || point.1 > highest.1 {
                *highest = if column.is_none() { *last } else { point };
            }
        };
        let period = (Timestamp(0), until);
        self.index.checked(latencies::read(self.readers(), &chapters, period, |it| it == flow, visit))?;
        let series = hops.into_iter().map(|(hop, columns)| {
            let (mut points, (node_id, hop)) = (Vec::from_iter(columns.into_values().flatten()), hop.unzip());
            points.dedup();
            LatencySeries { node_id, hop, points }
        });
        Ok(series.collect())
    }
}
