//! What the handlers of all routes share.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use hopscope_inventory::{Inventory, SharedInventory};
use hopscope_model::{Span, Timestamp};
use tokio::sync::Semaphore;

use crate::access::Access;
use crate::lanes::Lanes;
use crate::{ApiError, Appliance, Health, Peer, Topology, now};

/// Long polls for events at once.
const MAX_WAITING: usize = 64;

/// What stays the same while a process runs, and that a reader needs to make sense of the rest.
pub struct Profile {
    /// The command that the process runs.
    pub command: &'static str,
    /// Where this process itself listens for reports, if it does.
    pub report_address: Option<SocketAddr>,
    pub inventory: SharedInventory,
    /// All of `[[collectors]]`, if there are several.
    pub peers: Vec<Peer>,
}

#[derive(Clone)]
pub struct Context {
    appliance: Arc<dyn Appliance>,
    lanes: Arc<Lanes>,
    pub profile: Arc<Profile>,
    pub access: Arc<Access>,
    pub started: Timestamp,
    /// As the run before left it, once that has been read.
    pub earlier_topology: Arc<OnceLock<Arc<Topology>>>,
    pub waiting: Arc<Semaphore>,
    pub connections_refused: Arc<AtomicU64>,
}

impl Context {
    pub fn new(appliance: Arc<dyn Appliance>, profile: Profile, access: Access, query_timeout: Span) -> Self {
        Self {
            appliance,
            lanes: Arc::new(Lanes::new(query_timeout)),
            profile: Arc::new(profile),
            access: Arc::new(access),
            started: now(),
            earlier_topology: Arc::default(),
            waiting: Arc::new(Semaphore::new(MAX_WAITING)),
            connections_refused: Arc::default(),
        }
    }

    pub fn inventory(&self) -> Arc<Inventory> {
        self.profile.inventory.current()
    }

    /// For brief work, which may take the locks that intake takes.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Appliance) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let appliance = self.appliance.clone();
        self.lanes.brief(move || work(&*appliance)).await?
    }

    /// For work on the disk. It has a limit on time and a low priority, so it must not lock the engine.
    pub async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Appliance) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let appliance = self.appliance.clone();
        self.lanes.query(move || work(&*appliance)).await?
    }

    /// Like a query, for work that waits for other collectors.
    pub async fn gather<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Appliance) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let appliance = self.appliance.clone();
        self.lanes.gather(move || work(&*appliance)).await?
    }

    pub async fn health(&self) -> Result<Health, ApiError> {
        let appliance = self.appliance.clone();
        Lanes::urgent(move || appliance.health()).await?
    }
}
