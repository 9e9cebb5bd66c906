//! What the handlers of all routes share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use hopscope_model::Timestamp;
use tokio::sync::Semaphore;

use crate::access::Access;
use crate::{ApiError, Appliance, Names, now};

/// Long polls for events at once.
const MAX_WAITING: usize = 64;

/// What stays the same while a process runs, and that a reader needs to make sense of the rest.
#[derive(Clone, Debug)]
pub struct Profile {
    /// The command that the process runs.
    pub command: &'static str,
    /// Where this process itself listens for reports, if it does.
    pub report_address: Option<SocketAddr>,
    pub names: Names,
}

#[derive(Clone)]
pub struct Context {
    appliance: Arc<dyn Appliance>,
    pub profile: Arc<Profile>,
    pub access: Arc<Access>,
    pub started: Timestamp,
    pub waiting: Arc<Semaphore>,
    pub connections_refused: Arc<AtomicU64>,
}

impl Context {
    pub fn new(appliance: Arc<dyn Appliance>, profile: Profile, access: Access) -> Self {
        Self {
            appliance,
            profile: Arc::new(profile),
            access: Arc::new(access),
            started: now(),
            waiting: Arc::new(Semaphore::new(MAX_WAITING)),
            connections_refused: Arc::default(),
        }
    }

    /// Keeps locks and the journal off the thread that serves connections.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Appliance) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let appliance = self.appliance.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&*appliance)).await;
        outcome.map_err(|error| ApiError::Internal(error.to_string()))?
    }
}
