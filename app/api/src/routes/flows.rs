//! Flows and the topology, now and at a past time.

use std::sync::Arc;

use hopscope_index::IndexReader;
use hopscope_model::{FlowFilter, FlowSummary, Listing, Named, Names, Page, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::Context;
use crate::parameters::Paging;
use crate::route::{ApiResult, CURSOR, LIMIT, Route, json, routes};
use crate::topology::Snapshot;
use crate::{ApiError, Parameters, Topology, now};

pub fn routes() -> Vec<Route> {
    routes![
        /// Live flows, the last to appear first
        ///
        /// A live flow counts as having the types `flow_path`, `flow_latency` and `hop_latency`, and the reasons
        /// `new`, `change` and `refresh`. Asking only for others gives an empty list.
        ///
        /// With `at`, and for `detect.expiry` after a stop, the flows come from the index. It stores few refreshes,
        /// so `updated` can then be long before a flow's last report.
        Reader GET("/api/v1/flows", "flows", flows).filters(Listing::Flows).takes(&[LIMIT, CURSOR]),
        /// Nodes, links and queues
        ///
        /// Each collector learns the topology from its own events, starting with the links that it knew when it
        /// stopped. It holds counts by link and nothing by flow. A flow counts until it expires. An idle link, and a
        /// queue or utilisation with no event, is forgotten after 10 minutes. A depth or utilisation that no refresh
        /// has confirmed for two refresh periods is absent.
        ///
        /// With `at`, it has the links in use then, and the queues that were congested within `peak_window`, each
        /// with its episode's peak.
        Reader GET("/api/v1/topology", "topology", topology).filters(Listing::Topology),
    ]
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct FlowPage {
    #[serde(flatten)]
    page: Page<Named<FlowSummary>>,
    /// The index lacks some of that time, or has yet to read it.
    is_partial: bool,
}

/// A cursor of the index holds the time, so that all pages are of one moment, and the flows already given.
fn place_in_index(cursor: &str) -> Option<(Timestamp, usize)> {
    let (time, skip) = cursor.split_once('-')?;
    Some((Timestamp(time.parse().ok()?), skip.parse().ok()?))
}

fn past_flows(
    index: &IndexReader,
    filter: &FlowFilter,
    (time, skip): (Timestamp, usize),
    limit: usize,
    names: &dyn Names,
) -> Result<FlowPage, ApiError> {
    let found = index.past(Vec::new()).flows_at(filter, time, skip, limit)?;
    let next = (found.more > 0).then(|| format!("{}-{}", time.0, skip + limit));
    Ok(FlowPage { page: Page { items: found.items, next }.named(names), is_partial: found.is_partial })
}

async fn flows(context: Context, mut parameters: Parameters) -> ApiResult<FlowPage> {
    let (filters, Paging { limit, cursor }) = (parameters.filters(Listing::Flows)?, parameters.paging()?);
    parameters.finish()?;
    let (index, now) = (context.blocking(|appliance| appliance.index()).await?, now());
    let (filter, at) = (filters.flow_filter(now), filters.at(now));
    let place = match &cursor {
        Some(cursor) if at.is_some() => Some(
            place_in_index(cursor)
                .ok_or_else(|| ApiError::BadRequest("cursor: no page of flows gave that".into()))?,
        ),
        Some(cursor) => place_in_index(cursor),
        None => at.or(index.recent_stop(now).map(|_| now)).map(|time| (time, 0)),
    };
    let mut found = None;
    if let Some(place) = place {
        let (filter, names) = (filter.clone(), context.inventory());
        found = Some(context.query(move |_| past_flows(&index, &filter, place, limit, &*names)).await)
            // The collector's own flows are better than an index that is behind or failing.
            .filter(|found| {
                at.is_some() || cursor.is_some() || found.as_ref().is_ok_and(|it| !it.is_partial)
            });
    }
    let mut found = match found {
        Some(found) => found?,
        None => {
            let page =
                context.blocking(move |appliance| appliance.flows(&filter, limit, cursor.as_deref())).await?;
            FlowPage { page: page.named(&*context.inventory()), is_partial: false }
        }
    };
    if !filters.admits_live_flows() {
        found.page = Page { items: Vec::new(), next: None };
    }
    context.blocking(|_| json(found)).await
}

async fn topology(context: Context, mut parameters: Parameters) -> ApiResult<Snapshot> {
    let at = parameters.filters(Listing::Topology)?.at(now());
    parameters.finish()?;
    let Some(time) = at else {
        let topology = live_topology(&context).await?;
        return context.blocking(|_| json(topology.into_snapshot(now()))).await;
    };
    context
        .query(move |it| json(Topology::at(&mut it.index()?.past(Vec::new()), time)?.into_snapshot(time)))
        .await
}

/// With the links of the run before, while this one is young.
pub async fn live_topology(context: &Context) -> Result<Topology, ApiError> {
    let (index, started) = (context.blocking(|appliance| appliance.index()).await?, context.started);
    let (has_live_flows, earlier) =
        (index.recent_stop(now()).is_some(), earlier_topology(context, index).await);
    context
        .blocking(move |appliance| {
            let mut topology = appliance.topology()?;
            earlier.inspect(|earlier| topology.recall(earlier, started, has_live_flows));
            Ok(topology)
        })
        .await
}

/// As at the last stop. The map does without it if the index cannot give it.
async fn earlier_topology(context: &Context, index: IndexReader) -> Option<Arc<Topology>> {
    let stop = index.last_stop().filter(|_| Topology::is_young(context.started, now()))?;
    if let Some(known) = context.earlier_topology.get() {
        return Some(known.clone());
    }
    let read = move |appliance: &dyn crate::Appliance| {
        let mut past = index.past(Vec::new());
        Ok((Arc::new(Topology::left_at(&mut past, &appliance.statistics()?, stop)?), past.is_behind))
    };
    let (topology, may_grow) = context.query(read).await.ok()?;
    Some(if may_grow { topology } else { context.earlier_topology.get_or_init(|| topology).clone() })
}
