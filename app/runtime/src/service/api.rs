//! The HTTP API's view of a service.

use std::sync::{Arc, Weak};

use hopscope_api::{ApiError, Appliance, Health, Topology};
use hopscope_archive::Archive;
use hopscope_collector::{Collector, Declared, Traffic};
use hopscope_detect::Rules;
use hopscope_exporters::alerts::Alerts;
use hopscope_index::stats::StatsReader;
use hopscope_index::{Holdings, IndexReader};
use hopscope_journal::JournalReader;
use hopscope_model::ledger::Ledger;
use hopscope_model::{FlowFilter, FlowSummary, OngoingCongestion, Page};
use hopscope_net::ControlServer;

use super::Service;
use crate::engine::{LiveEngine, look_into};
use crate::holdings::Stores;
use crate::storage::Storage;

pub struct ApiHandle<E>(pub Weak<Service<E>>);

fn internal(error: anyhow::Error) -> ApiError {
    ApiError::Internal(format!("{error:#}"))
}

impl<E: LiveEngine> ApiHandle<E> {
    fn service(&self) -> Result<Arc<Service<E>>, ApiError> {
        self.0.upgrade().ok_or(ApiError::Stopping)
    }

    /// A reporter and a translator have none.
    fn with_history<T>(&self, read: impl FnOnce(&Service<E>, &Storage) -> T) -> Result<T, ApiError> {
        let service = self.service()?;
        Ok(read(&service, service.storage().ok_or(ApiError::NotACollector)?))
    }

    /// Nor has the XDP baseline one of these.
    fn with_collector<T>(&self, read: impl FnOnce(&Collector, &Storage) -> T) -> Result<T, ApiError> {
        self.with_history(|service, storage| service.engine.lock().collector().map(|it| read(it, storage)))?
            .ok_or(ApiError::NoSuchRoute)
    }
}

impl<E: LiveEngine> Appliance for ApiHandle<E> {
    fn ledger(&self) -> Result<Ledger, ApiError> {
        Ok(self.service()?.ledger())
    }

    fn health(&self) -> Result<Health, ApiError> {
        let service = self.service()?;
        let translator_connected = service.control.get().map(ControlServer::has_translator);
        let mut health = Health { translator_connected, ..Health::default() };
        health
            .warnings
            .extend((translator_connected == Some(false)).then(|| "no translator is connected".into()));
        let connections: Vec<_> = service.collectors.lock().iter().map(|probe| probe()).collect();
        let has_collector = connections.contains(&None);
        if has_collector { &mut health.warnings } else { &mut health.faults }
            .extend(connections.into_iter().flatten());
        if let Some(storage) = service.storage() {
            health.faults.extend(storage.fault());
            health.warnings.extend(storage.warnings());
        }
        health.warnings.extend(service.alerts.get().into_iter().flat_map(|alerts| alerts.warnings()));
        health.warnings.extend(service.losses.lock().warning());
        Ok(health)
    }

    fn flows(
        &self,
        filter: &FlowFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<FlowSummary>, ApiError> {
        self.with_history(|service, _| E::flows(&service.engine, filter, limit, cursor))?
    }

    fn ongoing_congestion(&self) -> Result<Vec<OngoingCongestion>, ApiError> {
        self.with_history(|service, _| look_into(&service.engine, Collector::ongoing_congestion))?
            .ok_or(ApiError::NoSuchRoute)
    }

    fn declared(&self) -> Result<Arc<Declared>, ApiError> {
        self.with_collector(|collector, _| collector.declared().clone())
    }

    fn traffic(&self) -> Result<Arc<Traffic>, ApiError> {
        self.with_collector(|collector, _| collector.traffic().clone())
    }

    fn archive(&self) -> Result<Arc<Archive>, ApiError> {
        self.with_collector(|_, storage| storage.archive.clone())
    }

    fn alerts(&self) -> Result<Option<Arc<Alerts>>, ApiError> {
        self.with_history(|service, _| service.alerts.get().cloned())
    }

    fn journal(&self) -> Result<JournalReader, ApiError> {
        self.with_history(|_, storage| storage.journal.reader())
    }

    fn statistics(&self) -> Result<StatsReader, ApiError> {
        self.with_history(|_, storage| storage.statistics.reader())
    }

    fn thresholds(&self) -> Result<Rules, ApiError> {
        self.with_history(|service, _| {
            let cell_size = service.engine.lock().collector().map_or(1, Collector::largest_cell_size);
            let rules = service.thresholds.lock().rules().map_err(ApiError::Internal)?;
            Ok(rules.for_cell_size(cell_size.max(1)).into_owned())
        })?
    }

    fn index(&self) -> Result<IndexReader, ApiError> {
        self.with_history(|_, storage| storage.index_reader())?.map_err(internal)
    }

    fn holdings(&self) -> Result<Holdings, ApiError> {
        let holdings = |service: &Service<E>, storage: &Storage| {
            let (journal, index) = (&storage.journal.reader(), &storage.index_reader()?);
            let stores = Stores {
                folder: &storage.folder,
                journal,
                index,
                statistics: &storage.statistics.reader(),
                files: storage.archive.usage(),
            };
            stores.holdings(&service.config, hopscope_api::now())
        };
        self.with_history(holdings)?.map_err(internal)
    }

    fn topology(&self) -> Result<Topology, ApiError> {
        self.with_history(|service, _| service.topology.lock().clone())
    }
}
