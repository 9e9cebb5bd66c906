//! The journal's events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_journal::ReadError;
use hopscope_model::{Event, Listing, Named, Page};

use crate::context::Context;
use crate::live_feed::{self, LiveEvents};
use crate::route::{ApiResult, CURSOR, LIMIT, Parameter, Route, json, routes};
use crate::{ApiError, Parameters, now};

/// The journal commits every 20 ms at most, so polling more often would gain little.
const POLL_INTERVAL: Duration = Duration::from_millis(15);
const WAIT: Parameter =
    Parameter::optional::<String>("wait", "How long to wait for events: up to `30s`, and `10s` unless given");

pub fn routes() -> Vec<Route> {
    routes![
        /// Events from the journal, the last written first
        ///
        /// A page can be short, or even empty, and still have a `next`. A congestion event matches a flow filter
        /// through any flow seen in it, and a path change matches `node` through either of its paths.
        Reader GET("/api/v1/events", "events", events).filters(Listing::Events).takes(&[LIMIT, CURSOR]),
        /// New events, by long poll
        ///
        /// Without a `cursor`, it answers at once with the present position in `next`. With one, it answers as
        /// soon as there are matching events after that position, or when `wait` is over. Pass each `next` on to
        /// get every event once. The same cursor given to `/api/v1/events` yields all that came before. Past 64
        /// waiting requests, the answer is 429.
        Reader GET("/api/v1/events/live", "liveEvents", live_events).filters(Listing::Events).takes(&[LIMIT, CURSOR, WAIT]),
    ]
}

async fn events(context: Context, mut parameters: Parameters) -> ApiResult<Page<Named<Event>>> {
    let (query, paging) = (parameters.filters(Listing::Events)?.event_query(now()), parameters.paging()?);
    parameters.finish()?;
    let names = context.inventory();
    context
        .query(move |appliance| {
            json(appliance.journal()?.page(&query, paging.limit, paging.cursor.as_deref())?.named(&*names))
        })
        .await
}

/// A long poll, since a browser's `EventSource` cannot send a token.
async fn live_events(context: Context, mut parameters: Parameters) -> ApiResult<LiveEvents> {
    let query = Arc::new(parameters.filters(Listing::Events)?.event_query(now()));
    let (paging, deadline) = (parameters.paging()?, Instant::now() + parameters.wait()?);
    parameters.finish()?;
    let parse =
        |cursor: String| cursor.parse().map_err(|_| ReadError::BadCursor(cursor.chars().take(40).collect()));
    let mut position = paging.cursor.map(parse).transpose()?;
    let _permit = context.waiting.try_acquire().map_err(|_| ApiError::TooManyWaiting)?;
    loop {
        let (query, names) = (query.clone(), context.inventory());
        let found = context
            .blocking(move |appliance| {
                Ok(live_feed::poll(&appliance.journal()?, &query, paging.limit, position, &*names)?)
            })
            .await?;
        if position.is_none() || !found.items.is_empty() || found.skipped > 0 || Instant::now() >= deadline {
            return json(found);
        }
        position = Some(found.next);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
