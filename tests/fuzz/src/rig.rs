//! The roles as the targets run them: with tables small enough to fill.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use hopscope_collector::{Collector, ListConfig, StoreConfig};
use hopscope_detect::Rules;
use hopscope_model::Event;
use hopscope_runtime::{Engine, Pipeline};
use hopscope_settings::{Config, Sources};
use hopscope_wire::roce::ROCE_PORT;
use parking_lot::Mutex;

use crate::checks;

pub const SENDER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const COLLECTOR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, ROCE_PORT);
pub const TRANSLATOR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), ROCE_PORT);

pub fn config() -> Config {
    let mut config = Config::default();
    let Config { reporter, translator, collector, .. } = &mut config;
    reporter.max_flows = 8;
    (translator.window, translator.backlog, translator.essential_buffer) = (16, 32, 8);
    (translator.counter_cache, translator.postcard_flows) = (4, 4);
    (collector.store_mib, collector.list_entries, collector.counter_slots) = (1, 1 << 12, 1 << 8);
    (collector.max_flows, collector.receives) = (6, 4);
    let store = |id, checksum_only| StoreConfig { id, checksum_only, slots: 16, ..StoreConfig::default() };
    collector.stores = vec![store(0, false), store(1, true)];
    collector.lists = vec![ListConfig { entries: 16, ..ListConfig::default() }];
    config
}

/// Nothing but the defaults.
pub fn sources() -> Sources {
    let (capture, file, assignments, flags) = Default::default();
    Sources { capture, file, assignments, flags, is_live: false, uses_sinks: false }
}

#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<Event>>>);

impl Events {
    pub fn sink(&self) -> impl FnMut(Vec<Event>) + Send + use<> {
        let events = self.0.clone();
        move |batch| events.lock().extend(batch)
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.lock())
    }
}

pub fn collector(config: &Config, events: &Events) -> Collector {
    Collector::new(&config.collector, Rules::default(), 0, events.sink()).unwrap()
}

/// Runs what `feed` gives through all three roles, and checks what comes out.
pub fn through_pipeline(config: &Config, feed: impl FnOnce(&mut Pipeline)) -> Vec<Event> {
    let events = Events::default();
    let mut pipeline = Pipeline::build(config, 0, Box::new(events.sink())).unwrap();
    feed(&mut pipeline);
    pipeline.finish();
    let (ledger, events) = (pipeline.ledger(), events.take());
    checks::ledger(&ledger);
    checks::writes_were_sound(&ledger);
    assert_eq!(ledger.dta_unaccounted(), 0, "{ledger:?}");
    assert_eq!(ledger.statement().events, events.len() as u64);
    assert!(!ledger.collector.unwrap().rejected.contains_key("not_a_record"), "the reporter wrote nonsense");
    checks::events(&events);
    events
}
