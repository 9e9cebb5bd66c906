//! The index during one question.

mod flows;
mod silence;

use std::cmp::Reverse;
use std::ops::Range;

pub use flows::{FlowQuery, Rank};
use hashbrown::HashMap;
use hopscope_explain::{Coverage, Downtime, Found, History, Lookup, Order, Place, Record, Sort};
use hopscope_journal::readers::Readers;
use hopscope_model::ledger::Gap;
use hopscope_model::statistics::INTERVAL;
use hopscope_model::{
    Event, EventQuery, EventType, Filters, FlowFilter, FlowKey, FlowSummary, NodeIds, OngoingCongestion,
    Path, Reason, SetId, Span, Timestamp, When,
};

use crate::chapters::{Chapter, Period};
use crate::indexer::STAGE;
use crate::kind::Kind;
use crate::latencies::{self, Latency};
use crate::paths::{Route, Routes, Statement};
use crate::stats::{By, Question, StatsReader, Sums};
use crate::{IndexError, IndexReader, records, tables};

type Result<T> = std::result::Result<T, IndexError>;

pub struct Past {
    index: IndexReader,
    /// The index has yet to read some of the journal.
    pub is_behind: bool,
    ongoing: Vec<OngoingCongestion>,
    /// The index's own gaps, once they have been looked up for a period.
    holes: Option<(Period, Vec<Gap>)>,
    statistics: Option<StatsReader>,
}

/// The flows that were live at one time.
struct Moment {
    time: Timestamp,
    routes: Routes,
    flows: HashMap<FlowKey, Statement>,
}

/// The greatest of what it is given, in bounded memory.
struct Top {
    found: Found<Event>,
    order: Order,
    limit: usize,
}

impl Top {
    fn push(&mut self, event: Event) {
        // After a trim, the last of the first `limit` is the least that can still be among them.
        let least = self.found.items.get(self.limit.wrapping_sub(1)).filter(|_| self.found.more > 0);
        if least.is_some_and(|least| self.order.rank(&event) <= self.order.rank(least)) {
            self.found.more += 1;
        } else {
            self.found.items.push(event);
            if self.found.items.len() > self.limit.saturating_mul(2) {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        let found = std::mem::replace(&mut self.found, Found::all(Vec::new()));
        self.found = found.top(self.limit, |event| self.order.rank(event));
    }
}

fn summary(
    routes: &Routes,
    latencies: &HashMap<FlowKey, Vec<Latency>>,
    flow: &FlowKey,
    statement: &Statement,
) -> FlowSummary {
    let known = latencies.get(flow).map_or(&[][..], |known| known);
    let value = |node| {
        let there = known.iter().filter(|it| it.hop.map(|hop| hop.node_id) == node);
        there.max_by_key(|it| it.time).map(|it| it.reading.value)
    };
    let Route { path, set } = routes.of(statement);
    let path: Path =
        path.iter().map(|hop| hop.with_latency(value(Some(hop.node_id)).map(|ns| ns as u32))).collect();
    // In a set it is that of the one path that is shown.
    let sum = path.iter().map(|hop| hop.latency().filter(|_| !hop.is_before_hole()).map(u64::from)).sum();
    FlowSummary {
        flow: *flow,
        path,
        latency: if set.is_some() { sum } else { value(None) },
        set_id: *set,
        set: routes.set_of(statement).cloned(),
        first_seen: statement.first_seen,
        updated: known.iter().map(|it| it.time).fold(statement.time, Ord::max),
    }
}

impl Past {
    pub(crate) fn new(index: IndexReader, is_behind: bool, ongoing: Vec<OngoingCongestion>) -> Self {
        Self { index, is_behind, ongoing, holes: None, statistics: None }
    }

    /// They tell when reports and drops came, which the index does not keep.
    pub fn with_statistics(self, statistics: StatsReader) -> Self {
        Self { statistics: Some(statistics), ..self }
    }

    /// Of the intervals that a period touches. They only refine an answer, so it does not fail with them.
    fn counted(
        &self,
        node: Option<NodeIds>,
        egress_port: Option<u16>,
        period: Range<Timestamp>,
    ) -> Option<Sums> {
        let [since, until] = [period.start, period.end].map(|time| Some(When::At(time)));
        let filters = Filters { node, egress_port, since, until, ..Filters::default() };
        let sums = self.statistics.as_ref()?.sums(&Question::new(By::Node, filters, 0), period.end).ok()?;
        // Where only coarse intervals are left, the sums are those of a wider period.
        let is_close = period.start - INTERVAL <= sums.since && sums.until <= period.end + INTERVAL;
        (is_close && sums.damaged == 0).then_some(sums)
    }

    fn readers(&self) -> &Readers {
        &self.index.shared.readers
    }

    fn chapters(&self, kind: Kind, period: Period) -> Result<Vec<Chapter>> {
        self.index.checked(self.readers().read(|db| Chapter::overlapping(db, kind, period)))
    }

    /// Whether some of the period is missing. A period with no start begins where the history does.
    fn lacks(&mut self, kinds: &[Kind], since: Option<Timestamp>, until: Option<Timestamp>) -> Result<bool> {
        let period = (since.unwrap_or_default(), until.unwrap_or(Timestamp::NEVER));
        if self.holes.as_ref().is_none_or(|((from, to), _)| period.0 < *from || period.1 > *to) {
            let gaps = self.index.gaps(since, until)?;
            self.holes = Some((period, gaps.into_iter().filter(|gap| gap.stage == STAGE).collect()));
        }
        let mut holes = self.holes.iter().flat_map(|(_, holes)| holes);
        let mut lacks = self.is_behind || holes.any(|hole| hole.end >= period.0 && hole.start <= period.1);
        if let Some(asked) = since.or(until) {
            for kind in kinds {
                let (_, retired_until) =
                    self.index.checked(self.readers().read(|db| tables::account(db, *kind)))?;
                lacks |= asked < retired_until;
            }
        }
        Ok(lacks)
    }

    fn moment(&self, filter: &FlowFilter, time: Timestamp) -> Result<Moment> {
        let (chapters, mut flows) = (self.chapters(Kind::Paths, (time, time))?, HashMap::new());
        let routes =
            self.index.checked(Routes::read(self.readers(), &chapters, time, |flow, statement| {
                if statement.time <= time && filter.matches_key(&flow) {
                    let known: &mut Statement = flows.entry(flow).or_insert(statement);
                    *known = if known.time <= statement.time { statement } else { *known };
                }
            }))?;
        // Refreshes are not stored, so a flow is taken to have been heard until its collector stopped.
        let (since, expiry) =
            (chapters.iter().map(|it| it.period.0).min(), self.index.shared.lock().periods.expiry);
        let stops =
            Downtime::among(&self.index.gaps(since.or(Some(time)), Some(time))?, Span(u64::MAX), expiry);
        flows.retain(|_, statement| {
            statement.reason != Reason::Expired
                && filter.matches_time(time)
                && filter.holds_for_node(|node| routes.passes(statement, node))
                && !stops.iter().any(|stop| stop.hides_expiry(statement.time, time))
        });
        Ok(Moment { time, routes, flows })
    }

    /// For each of the moment's flows, the last value of each of its hops and of its whole path.
    fn latencies(&self, moment: &Moment, node: Option<NodeIds>) -> Result<HashMap<FlowKey, Vec<Latency>>> {
        let (time, mut all) = (moment.time, HashMap::<_, Vec<Latency>>::new());
        let chapters =
            if moment.flows.is_empty() { Vec::new() } else { self.chapters(Kind::Latencies, (time, time))? };
        let place = |latency: &Latency| latency.hop.map(|hop| (hop.node_id, hop.egress_port));
        let is_wanted = |flow: &FlowKey| moment.flows.contains_key(flow);
        let read =
            latencies::read(self.readers(), &chapters, (Timestamp(0), time), is_wanted, |flow, latency| {
                if node.is_none_or(|ids| latency.hop.is_some_and(|hop| ids.has(hop.node_id))) {
                    let known = all.entry(*flow).or_default();
                    match known.iter_mut().find(|known| place(known) == place(&latency)) {
                        Some(known) if known.time <= latency.time => *known = latency,
                        Some(_) => {}
                        None => known.push(latency),
                    }
                }
            });
        for (flow, known) in &mut all {
            let statement = &moment.flows[flow];
            known.retain(|it| {
                it.time >= statement.first_seen
                    && it.hop.is_none_or(|hop| moment.routes.passes(statement, hop.node_id))
            });
        }
        self.index.checked(read).map(|()| all)
    }

    fn latency_events(&self, query: &EventQuery, period: Period, top: &mut Top) -> Result<()> {
        let (filter, mut serial) = (&query.filter, 0);
        let mut offer = |flow: &FlowKey, latency: Latency| {
            let is_of_node = filter.holds_for_node(|node| latency.hop.is_some_and(|hop| hop.node_id == node));
            if is_of_node && (query.reasons.is_empty() || query.reasons.contains(&latency.reason)) {
                serial += 1;
                Some(latency.event(*flow, serial))
                    .filter(|it| query.matches(it))
                    .into_iter()
                    .for_each(|it| top.push(it));
            }
        };
        if let Some(time) =
            filter.since.filter(|_| query.reasons.is_empty() || query.reasons.contains(&Reason::Refresh))
        {
            let mut standing = Vec::from_iter(self.latencies(&self.moment(filter, time)?, filter.node)?);
            // A map's order would make ties fall differently each time.
            standing.sort_by_cached_key(|(flow, _)| {
                (flow.src_ip(), flow.dst_ip(), flow.src_port(), flow.dst_port())
            });
            for (flow, latency) in
                standing.iter().flat_map(|(flow, all)| all.iter().map(move |it| (flow, *it)))
            {
                let reading = hopscope_model::Reading { previous: None, ..latency.reading };
                offer(flow, Latency { time, reason: Reason::Refresh, reading, ..latency });
            }
        }
        let chapters = self.chapters(Kind::Latencies, period)?;
        self.index.checked(latencies::read(
            self.readers(),
            &chapters,
            period,
            |flow| filter.matches_key(flow),
            offer,
        ))
    }

    fn count_events(&self, query: &EventQuery, period: Period, top: &mut Top) -> Result<()> {
        for chapter in self.chapters(Kind::Counts, period)? {
            self.index.checked(chapter.blocks(self.readers(), period, false, |block| {
                block.entries(|_, entry| {
                    let event = entry.entry()?.event;
                    query.matches(&event).then(|| top.push(event));
                    Some(())
                })
            }))?;
        }
        Ok(())
    }

    /// The flows that were live at `time`, the last to appear first, after the first `skip` of them. A flow's `updated`
    /// is its last entry, which its refreshes are not.
    pub fn flows_at(
        &mut self,
        filter: &FlowFilter,
        time: Timestamp,
        skip: usize,
        limit: usize,
    ) -> Result<Found<FlowSummary>> {
        let mut moment = self.moment(filter, time)?;
        let mut flows = Vec::from_iter(moment.flows.drain());
        flows.sort_unstable_by_key(|(_, it)| Reverse((it.first_seen, it.serial)));
        let more = flows.len().saturating_sub(skip.saturating_add(limit));
        let page = || flows.iter().skip(skip).take(limit);
        moment.flows.extend(page().copied());
        let latencies = self.latencies(&moment, None)?;
        let summary = |(flow, it): &(FlowKey, Statement)| summary(&moment.routes, &latencies, flow, it);
        let is_partial = self.lacks(&[Kind::Paths, Kind::Latencies], Some(time), Some(time))?;
        Ok(Found { items: page().map(summary).collect(), more, is_partial })
    }

    /// Gives `visit` what a map needs of that time: the events of its sets, and then of its flows. Returns whether
    /// some may be missing.
    pub fn visit_paths(&mut self, time: Timestamp, mut visit: impl FnMut(Event)) -> Result<bool> {
        let Moment { routes, flows, .. } = self.moment(&FlowFilter::default(), time)?;
        routes.sets.values().filter(|set| set.reason != Reason::Expired).cloned().for_each(&mut visit);
        flows.iter().for_each(|(flow, statement)| visit(routes.event(*flow, statement)));
        self.lacks(&[Kind::Paths], Some(time), Some(time))
    }
}

impl History for Past {
    type Error = IndexError;

    fn records(&mut self, lookup: &Lookup) -> Result<Found<Record>> {
        let (mut found, kinds) = self.index.checked(records::find(self.readers(), lookup))?;
        // What is older than the last of a full list would not be on it.
        let last = found
            .items
            .last()
            .filter(|_| found.more > 0 && (lookup.order, lookup.sort) == (Order::Newest, Sort::default()));
        let since = last.map(|record| record.start).max(lookup.filter.since);
        found.is_partial |= self.lacks(kinds, since, lookup.until)?;
        Ok(found)
    }

    fn events(&mut self, query: &EventQuery, order: Order, limit: usize) -> Result<Found<Event>> {
        let period = (query.filter.since.unwrap_or_default(), query.until.unwrap_or(Timestamp::NEVER));
        let mut top = Top { found: Found::all(Vec::new()), order, limit };
        let kind = match query.types.first() {
            Some(EventType::HopLatency | EventType::FlowLatency) => {
                self.latency_events(query, period, &mut top).map(|()| Kind::Latencies)?
            }
            _ => self.count_events(query, period, &mut top).map(|()| Kind::Counts)?,
        };
        top.trim();
        Ok(Found { is_partial: self.lacks(&[kind], query.filter.since, query.until)?, ..top.found })
    }

    fn paths_at(&mut self, filter: &FlowFilter, time: Timestamp, limit: usize) -> Result<Found<Event>> {
        let Moment { routes, flows, .. } = self.moment(filter, time)?;
        let Found { items, more, .. } =
            Found::all(Vec::from_iter(&flows)).top(limit, |(_, it)| (it.time, it.serial));
        let items = items.into_iter().map(|(flow, statement)| routes.event(*flow, statement)).collect();
        Ok(Found { items, more, is_partial: self.lacks(&[Kind::Paths], Some(time), Some(time))? })
    }

    fn paths_of(&mut self, flows: &[(FlowKey, Timestamp)]) -> Result<Vec<Option<Event>>> {
        let (mut wanted, mut latest) = (HashMap::<_, Vec<_>>::new(), Timestamp(0));
        for (at, (flow, time)) in flows.iter().enumerate() {
            wanted.entry(*flow).or_default().push((at, *time));
            latest = latest.max(*time);
        }
        let mut chapters = self.chapters(Kind::Paths, (Timestamp(0), latest))?;
        chapters.retain(|it| flows.iter().any(|(_, time)| (it.period.0..=it.period.1).contains(time)));
        let mut found = vec![None::<Statement>; flows.len()];
        let routes =
            self.index.checked(Routes::read(self.readers(), &chapters, latest, |flow, statement| {
                for (at, time) in wanted.get(&flow).into_iter().flatten() {
                    if statement.time <= *time && found[*at].is_none_or(|known| known.time <= statement.time)
                    {
                        found[*at] = Some(statement);
                    }
                }
            }))?;
        let event = |((flow, _), found): (&(FlowKey, _), Option<Statement>)| {
            Some(routes.event(*flow, &found.filter(|it| it.reason != Reason::Expired)?))
        };
        Ok(flows.iter().zip(found).map(event).collect())
    }

    fn sets_at(&mut self, sets: &[SetId], time: Timestamp) -> Result<Vec<Event>> {
        let chapters = self.chapters(Kind::Paths, (time, time))?;
        let mut routes = self.index.checked(Routes::read(self.readers(), &chapters, time, |_, _| {}))?;
        Ok(sets.iter().filter_map(|id| routes.sets.remove(id)).collect())
    }

    fn coverage(&mut self, since: Option<Timestamp>, until: Option<Timestamp>) -> Result<Coverage> {
        let first = self.readers().read(|db| {
            let (_, retired_until) = tables::account(db, Kind::Paths)?;
            let oldest = Kind::OF_RECORDS.map(|kind| records::oldest(db, kind)).into_iter();
            let oldest = oldest.collect::<rusqlite::Result<Vec<_>>>()?.into_iter().flatten();
            let first = Chapter::all(db, Kind::Paths)?.iter().map(|it| it.period.0).chain(oldest).min();
            Ok(first.filter(|_| retired_until == Timestamp(0)))
        });
        Ok(Coverage { gaps: self.index.gaps(since, until)?, first: self.index.checked(first)? })
    }

    fn silences(&mut self, filter: &FlowFilter, until: Timestamp) -> Result<Found<Range<Timestamp>>> {
        self.find_silences(filter, until)
    }

    fn drops_at(&mut self, port: Place, (since, until): Period) -> Result<Option<u64>> {
        let sums = self.counted(Some(port.node_id.into()), port.egress_port, since..until + Span(1));
        let sums = sums.filter(|sums| !sums.observed.is_empty());
        Ok(sums.map(|sums| sums.items.iter().map(|it| it.drops).fold(0, u64::saturating_add)))
    }

    fn ongoing_congestion(&mut self) -> Vec<OngoingCongestion> {
        self.ongoing.clone()
    }
}
