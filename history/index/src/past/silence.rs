//! When no flow was reported. A flow stays live for `detect.expiry` after its last report, so its being live is no proof.

use std::ops::Range;

use hashbrown::HashMap;
use hopscope_explain::Found;
use hopscope_model::{FlowFilter, FlowKey, NodeIds, Reason, Span, Timestamp};

use super::{Past, Result};
use crate::kind::Kind;
use crate::paths::Routes;
use crate::stats::Ranges;

/// After this many entries, only the period's last chapters are read. The others count as full of reports.
const MAX_ENTRIES: usize = 200_000;
const LAST_CHAPTERS: usize = 2;
const MAX_SILENCES: usize = 10_000;
/// Reports are counted in batches of about this long, which blurs the start of a period.
const BATCH: Span = Span::from_secs(1);

impl Past {
    pub(super) fn find_silences(
        &mut self,
        filter: &FlowFilter,
        until: Timestamp,
    ) -> Result<Found<Range<Timestamp>>> {
        let since = filter.since.unwrap_or_default();
        if since > until || self.lacks(&[Kind::Paths], filter.since, Some(until))? {
            return Ok(Found::all(Vec::new()));
        }
        let (expiry, end) = (self.index.shared.lock().periods.expiry, until + Span(1));
        let (live, has_entry, is_cut) = self.live_times(filter, (since, until), expiry)?;
        let silence =
            |hole: Range<u64>| (Timestamp(hole.start) - expiry).max(since)..Timestamp(hole.end).min(end);
        let holes = live.holes(since.0..(end + expiry).0);
        let silences = Vec::from_iter(holes.map(silence).filter(|it| !it.is_empty()).take(MAX_SILENCES));
        // A silence that is shorter than the expiry, or still young, shows only in the statistics.
        let is_short = until.since(since) <= expiry.times(2);
        if is_short && !has_entry && self.has_counted_nothing(filter.node, (since - BATCH, end), expiry) {
            return Ok(Found::all(Vec::from_iter(std::iter::once(since..end))));
        }
        Ok(Found { is_partial: is_cut || silences.len() == MAX_SILENCES, ..Found::all(silences) })
    }

    /// The nanoseconds in which a flow that matches may have been live, whether one has an entry in the period, and
    /// whether chapters were passed over.
    fn live_times(
        &self,
        filter: &FlowFilter,
        (since, until): (Timestamp, Timestamp),
        expiry: Span,
    ) -> Result<(Ranges, bool, bool)> {
        let chapters = self.chapters(Kind::Paths, (since, until + expiry))?;
        let first = chapters.iter().map(|it| it.period.0).fold(since, Ord::min);
        let mut stops = self.index.gaps(Some(first), Some(until))?;
        stops.retain(|gap| gap.is_downtime());
        // A span has its start and the end of its chapter. A collector that stops says of no flow that it expired.
        let lasted = |(start, valid_until): (Timestamp, Timestamp), end: Timestamp| {
            let stop =
                stops.iter().find(|stop| start <= stop.start).map_or(Timestamp::NEVER, |stop| stop.start);
            let end = end.min(valid_until.min(stop) + expiry).max(start + expiry);
            start.0..(end + Span(1)).0
        };
        let (mut live, mut has_entry, mut is_cut, mut entries) = (Ranges::default(), false, false, 0);
        let mut spans = HashMap::<FlowKey, (Timestamp, Timestamp)>::new();
        for (at, chapter) in chapters.iter().enumerate() {
            if entries > MAX_ENTRIES && at + LAST_CHAPTERS < chapters.len() {
                let (start, valid_until) = chapter.period;
                live.insert(start.0..(valid_until + expiry).0);
                is_cut = true;
                continue;
            }
            let mut stated = Vec::new();
            let routes = Routes::read(self.readers(), &[*chapter], until + expiry, |flow, statement| {
                entries += 1;
                stated.extend(filter.matches_key(&flow).then_some((flow, statement)));
            });
            let routes = self.index.checked(routes)?;
            for (flow, statement) in stated {
                let (time, is_expiry) = (statement.time, statement.reason == Reason::Expired);
                if let Some(span) = spans.remove(&flow) {
                    live.insert(lasted(span, if is_expiry { time } else { time + expiry }));
                }
                if !is_expiry && filter.holds_for_node(|node| routes.passes(&statement, node)) {
                    spans.insert(flow, (time, chapter.period.1));
                    has_entry |= (since..=until).contains(&time);
                }
            }
        }
        spans.into_values().for_each(|span| live.insert(lasted(span, Timestamp::NEVER)));
        Ok((live, has_entry, is_cut))
    }

    /// Not every reporter counts, and counts take a moment to arrive. So none in a period mean silence only if
    /// there were some just before it, and the statistics have reached its end.
    fn has_counted_nothing(
        &self,
        node: Option<NodeIds>,
        (since, end): (Timestamp, Timestamp),
        expiry: Span,
    ) -> bool {
        let has_reports = |period: Range<Timestamp>| {
            self.counted(node, None, period)
                .map(|sums| sums.items.iter().any(|it| it.packets > 0 || it.drops > 0))
        };
        has_reports(since..end) == Some(false)
            && has_reports(since - expiry..since) == Some(true)
            && self.counted(node, None, end - Span(1)..end + expiry).is_some_and(|it| !it.observed.is_empty())
    }
}
