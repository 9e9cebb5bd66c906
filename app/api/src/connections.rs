//! Accepts HTTP connections, and keeps any number of slow or idle ones from using up the process's files.

use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// With the control connections, this leaves room in the usual 1,024 files of a process.
const MAX_CONNECTIONS: usize = 256;
/// For the head of the first request, or of the next.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// An older connection takes no further request. The one under way has as long again to end.
const LIFETIME: Duration = Duration::from_secs(900);
const BUSY: &str = r#"{"error":"there are too many connections already"}"#;

pub async fn accept(mut listener: TcpListener, routes: Router, refused: Arc<AtomicU64>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let Ok(permit) = permits.clone().try_acquire_owned() else {
            refused.fetch_add(1, Ordering::Relaxed);
            refuse(stream);
            continue;
        };
        let routes = routes.clone();
        tokio::spawn(async move {
            serve_connection(stream, routes).await;
            drop(permit);
        });
    }
}

/// Waits for nothing: the answer fits a new socket's buffer.
fn refuse(stream: TcpStream) {
    let head = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json";
    let answer = format!("{head}\r\ncontent-length: {}\r\n\r\n{BUSY}", BUSY.len());
    let _ = stream.into_std().and_then(|mut stream| stream.write_all(answer.as_bytes()));
}

async fn serve_connection(stream: TcpStream, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}
