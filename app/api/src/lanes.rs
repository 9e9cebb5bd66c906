//! Where requests are worked on, so that no kind of them waits for a slower kind, and intake waits for none.

use std::sync::Arc;
use std::thread;

use hopscope_model::{Cancellation, Span};
use tokio::sync::{Semaphore, oneshot};

use crate::ApiError;

/// Requests for what is in memory that are worked on at once, and as many queries of the disk.
pub const WORKERS: usize = 4;
/// Against a busy intake thread, this leaves a query about a thirtieth of the core.
const QUERY_NICENESS: i32 = 15;

pub struct Lanes {
    brief: Arc<Semaphore>,
    queries: Arc<Semaphore>,
    query_timeout: Span,
}

/// The server drops a request's future when its client goes.
struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

fn internal(error: impl ToString) -> ApiError {
    ApiError::Internal(error.to_string())
}

impl Lanes {
    pub fn new(query_timeout: Span) -> Self {
        let [brief, queries] = [WORKERS; 2].map(Semaphore::new).map(Arc::new);
        Self { brief, queries, query_timeout }
    }

    /// Waits for no other request.
    pub async fn urgent<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ApiError> {
        tokio::task::spawn_blocking(work).await.map_err(internal)
    }

    pub async fn brief<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = self.brief.clone().acquire_owned().await.map_err(internal)?;
        Self::urgent(move || (work(), turn).0).await
    }

    /// On a thread of its own, since a priority that was lowered cannot be raised again.
    pub async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (guard, (answer, answered)) = (CancelOnDrop(Cancellation::default()), oneshot::channel());
        let cancellation = guard.0.clone();
        let ask = async {
            let turn = self.queries.clone().acquire_owned().await.map_err(internal)?;
            let run = move || {
                // On Linux this concerns the calling thread alone.
                let _ = rustix::process::nice(QUERY_NICENESS);
                drop((answer.send(cancellation.govern(work)), turn));
            };
            thread::Builder::new().name("query".into()).spawn(run).map_err(internal)?;
            answered.await.map_err(internal)
        };
        let outcome = tokio::time::timeout(self.query_timeout.into(), ask).await;
        outcome.map_err(|_| ApiError::TooSlow(self.query_timeout))?
    }
}
