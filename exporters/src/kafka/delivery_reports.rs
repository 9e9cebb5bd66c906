//! Gathers librdkafka's report on each message.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

pub struct Failure {
    /// The message's place in its batch.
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
pub struct DeliveryContext {
    state: Mutex<State>,
    complete: Condvar,
}

#[derive(Default)]
struct State {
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

impl DeliveryContext {
    /// The reports since the last call, once there are `awaited` of them or after `limit`.
    pub fn take(&self, awaited: usize, limit: Duration) -> Reports {
        let mut state = self.state.lock();
        state.awaited = awaited;
        self.complete.wait_while_for(&mut state, |state| state.reports.count() < awaited, limit);
        if !state.reports.confirmed.is_empty() {
            state.connection_error = None;
        }
        std::mem::take(&mut state.reports)
    }

    pub fn connection_error(&self) -> Option<String> {
        self.state.lock().connection_error.clone()
    }
}

impl ClientContext for DeliveryContext {
    /// An outage is logged once by the sink, and not at each of librdkafka's attempts.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut state = self.state.lock();
        // That all brokers are down says less than why each of them is.
        if state.connection_error.is_none()
            || error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown)
        {
            state.connection_error = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, at: usize) {
        let mut state = self.state.lock();
        match report {
            Ok(_) => state.reports.confirmed.push(at),
            Err((error, message)) => state.reports.failed.push(Failure {
                at,
                partition: message.partition(),
                error: error.clone(),
            }),
        }
        if state.reports.count() == state.awaited {
            self.complete.notify_one();
        }
    }
}
