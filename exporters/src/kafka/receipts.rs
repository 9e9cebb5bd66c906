//! Gathers librdkafka's report on each message.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use crate::state::lock;

pub struct Failure {
    /// The message's place in its shipment.
    pub at: usize,
    pub partition: i32,
    pub error: KafkaError,
}

#[derive(Default)]
pub struct Reports {
    pub confirmed: Vec<usize>,
    pub failed: Vec<Failure>,
}

#[derive(Default)]
pub struct Receipts {
    book: Mutex<Book>,
    complete: Condvar,
}

#[derive(Default)]
struct Book {
    reports: Reports,
    /// How many reports end the wait.
    awaited: usize,
    connection_error: Option<String>,
}

impl Reports {
    pub fn count(&self) -> usize {
        self.confirmed.len() + self.failed.len()
    }
}

impl Receipts {
    /// The reports since the last call, once there are `awaited` of them or after `limit`.
    pub fn take(&self, awaited: usize, limit: Duration) -> Reports {
        let mut book = lock(&self.book);
        book.awaited = awaited;
        let waited = self.complete.wait_timeout_while(book, limit, |book| book.reports.count() < awaited);
        let mut book = waited.unwrap_or_else(PoisonError::into_inner).0;
        if !book.reports.confirmed.is_empty() {
            book.connection_error = None;
        }
        std::mem::take(&mut book.reports)
    }

    pub fn connection_error(&self) -> Option<String> {
        lock(&self.book).connection_error.clone()
    }
}

impl ClientContext for Receipts {
    /// An outage is logged once by the sink, and not at each of librdkafka's attempts.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut book = lock(&self.book);
        // That all brokers are down says less than why each of them is.
        if book.connection_error.is_none()
            || error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown)
        {
            book.connection_error = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, at: usize) {
        let mut book = lock(&self.book);
        match report {
            Ok(_) => book.reports.confirmed.push(at),
            Err((error, message)) => {
                book.reports.failed.push(Failure { at, partition: message.partition(), error: error.clone() })
            }
        }
        if book.reports.count() == book.awaited {
            self.complete.notify_one();
        }
    }
}
