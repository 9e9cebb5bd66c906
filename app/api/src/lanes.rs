//! Where requests are worked on, so that no kind of them waits for a slower kind, and intake waits for none.

use std::sync::Arc;
use std::thread;

use hopscope_model::{Cancellation, Span};
use tokio::sync::{Semaphore, oneshot};

use crate::ApiError;

/// Requests for what is in memory that are worked on at once, and as many queries of the disk.
pub const WORKERS: usize = 4;
/// Requests that wait for other collectors at once.
const GATHERERS: usize = 32;
/// Against a busy intake thread, this leaves a query about a tenth of the core.
const QUERY_NICENESS: i32 = 10;

pub struct Lanes {
    brief: Arc<Semaphore>,
    queries: Arc<Semaphore>,
    gatherings: Arc<Semaphore>,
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
        let [brief, queries, gatherings] = [WORKERS, WORKERS, GATHERERS].map(Semaphore::new).map(Arc::new);
        Self { brief, queries, gatherings, query_timeout }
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

    pub async fn query<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.on_thread(&self.queries, work).await
    }

    /// Apart from the queries, or two collectors could each wait for the other's.
    pub async fn gather<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.on_thread(&self.gatherings, work).await
    }

    /// On a thread of its own, since a priority that was lowered cannot be raised again.
    async fn on_thread<T: Send + 'static>(
        &self,
        lane: &Arc<Semaphore>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (guard, (answer, answered)) = (CancelOnDrop(Cancellation::default()), oneshot::channel());
        let cancellation = guard.0.clone();
        let ask = async {
            let turn = lane.clone().acquire_owned().await.map_err(internal)?;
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::mpsc;
    use std::time::Duration;

    use axum::Router;
    use hopscope_model::is_cancelled;

    use super::*;
    use crate::connections::accept;

    #[test]
    fn queries_without_end_hold_up_no_other_lane_and_stop_when_their_clients_go() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, lanes) = (listener.local_addr().unwrap(), Arc::new(Lanes::new(Span::from_secs(3600))));
        let ((tell, told), own) = (mpsc::channel(), lanes.clone());
        let endless = move || {
            tell.send("began").unwrap();
            while !is_cancelled() {
                thread::sleep(Duration::from_millis(1));
            }
            tell.send("stopped").unwrap();
        };
        let routes = Router::new().fallback(async move || own.query(endless).await);
        let handle = runtime.handle().clone();
        thread::spawn(move || runtime.block_on(accept(listener, routes, Arc::default())));

        let ask = |_| {
            let mut client = std::net::TcpStream::connect(address).unwrap();
            client.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").map(|()| client).unwrap()
        };
        let hear = || [(); WORKERS].map(|()| told.recv_timeout(Duration::from_secs(60)).unwrap());
        let clients = [(); WORKERS].map(ask);
        assert_eq!(hear(), ["began"; WORKERS]);
        assert_eq!(handle.block_on(lanes.brief(|| 7)).unwrap(), 7);
        drop(clients);
        assert_eq!(hear(), ["stopped"; WORKERS]);
    }
}
