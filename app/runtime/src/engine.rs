//! What a [`Builder`](crate::Builder) can assemble: all three roles, one of them, or the XDP collector.

use std::time::Instant;

use anyhow::Result;
use hopscope_api::ApiError;
use hopscope_collector::{Collector, FlowScan};
use hopscope_detect::EventSink;
use hopscope_model::ledger::Ledger;
use hopscope_model::{FlowFilter, FlowSummary, Page};
use hopscope_settings::Config;
use parking_lot::FairMutex;

use crate::router::EventRouter;

pub trait Engine: Sized {
    /// The same `seed` and input give the same packets and events.
    fn build(config: &Config, seed: u64, sink: EventSink) -> Result<Self>;

    /// Connects it to the journal and the archive, where there are any.
    fn attach(&mut self, _router: &EventRouter, _config: &Config) {}
}

/// An engine that the HTTP API can look into while it runs.
pub trait LiveEngine: Engine + Send + 'static {
    fn ledger(&mut self) -> Ledger;

    fn collector(&self) -> Option<&Collector> {
        None
    }

    /// Holds the lock for a step at a time.
    fn flows(
        engine: &FairMutex<Self>,
        filter: &FlowFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<FlowSummary>, ApiError> {
        let mut scan = FlowScan::new(filter, limit, cursor).ok_or_else(bad_flow_cursor)?;
        while look_into(engine, |collector| collector.scan_flows(&mut scan)) == Some(true) {}
        Ok(scan.into_page())
    }
}

pub fn bad_flow_cursor() -> ApiError {
    ApiError::BadRequest("cursor: no page of flows gave that".to_owned())
}

/// For a request that takes a while. Together these hold the engine for at most a quarter of the time.
pub fn look_into<E: LiveEngine, T>(engine: &FairMutex<E>, look: impl FnOnce(&Collector) -> T) -> Option<T> {
    static TURN: FairMutex<()> = FairMutex::new(());
    let (_turn, engine, began) = (TURN.lock(), engine.lock(), Instant::now());
    let seen = engine.collector().map(look);
    drop(engine);
    std::thread::sleep(3 * began.elapsed());
    seen
}
