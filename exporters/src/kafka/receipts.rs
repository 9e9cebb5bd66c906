//! Turns librdkafka's report on each message into settled parcels.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message};

use crate::feed::{Feed, Parcel, Refused};
use crate::state::lock;

pub struct Receipt {
    pub parcel: Arc<Parcel>,
    unanswered: AtomicU64,
    refused: Mutex<Refused>,
}

/// The parcels in the hands of one producer.
pub struct Receipts {
    feed: Arc<Feed>,
    book: Mutex<Book>,
}

struct Book {
    /// Settled strictly in order: a repeat then ends with each key's newest event, not an older one.
    outstanding: VecDeque<Arc<Receipt>>,
    waiting_since: Instant,
    connection_error: Option<String>,
    breakdown: Option<String>,
}

impl Book {
    fn is_silent(&self, tolerated: Duration) -> bool {
        !self.outstanding.is_empty() && self.waiting_since.elapsed() >= tolerated
    }
}

impl Receipts {
    pub fn new(feed: Arc<Feed>) -> Self {
        let book = Book {
            outstanding: VecDeque::new(),
            waiting_since: Instant::now(),
            connection_error: None,
            breakdown: None,
        };
        Self { feed, book: Mutex::new(book) }
    }

    pub fn expect(&self, parcel: Arc<Parcel>) -> Arc<Receipt> {
        let receipt =
            Arc::new(Receipt { unanswered: parcel.count().into(), refused: Mutex::default(), parcel });
        let mut book = lock(&self.book);
        if book.outstanding.is_empty() {
            book.waiting_since = Instant::now();
        }
        book.outstanding.push_back(receipt.clone());
        receipt
    }

    pub fn are_outstanding(&self) -> bool {
        !lock(&self.book).outstanding.is_empty()
    }

    /// Why a message was given up that another producer could deliver.
    pub fn breakdown(&self) -> Option<String> {
        lock(&self.book).breakdown.clone()
    }

    pub fn connection_error(&self) -> Option<String> {
        lock(&self.book).connection_error.clone()
    }

    /// Takes back the unsettled parcels. Later reports on them change nothing.
    pub fn abandon(&self) -> Vec<Arc<Parcel>> {
        lock(&self.book).outstanding.drain(..).map(|receipt| receipt.parcel.clone()).collect()
    }

    pub fn is_silent(&self, tolerated: Duration) -> bool {
        lock(&self.book).is_silent(tolerated)
    }

    /// Brokers close idle connections as a matter of course, so only silence towards events is an error.
    pub fn report_silence(&self, tolerated: Duration) {
        let book = lock(&self.book);
        if book.is_silent(tolerated) {
            self.feed
                .fail(book.connection_error.clone().unwrap_or_else(|| "no answer from the brokers".into()));
        }
    }

    pub fn fail(&self, receipt: &Receipt, topic: &str, error: &KafkaError) {
        use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
        let reason = format!("topic {topic}: {error}");
        if matches!(
            error.rdkafka_error_code(),
            Some(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord)
        ) {
            self.refuse(receipt, reason);
        } else {
            lock(&self.book).breakdown.get_or_insert(reason);
        }
    }

    pub fn refuse(&self, receipt: &Receipt, reason: String) {
        lock(&receipt.refused).add(1, reason);
        self.answer(receipt);
    }

    fn answer(&self, receipt: &Receipt) {
        if receipt.unanswered.fetch_sub(1, Ordering::AcqRel) > 1 {
            return;
        }
        let mut book = lock(&self.book);
        while let Some(done) =
            book.outstanding.pop_front_if(|first| first.unanswered.load(Ordering::Acquire) == 0)
        {
            self.feed.settle(&done.parcel, std::mem::take(&mut lock(&done.refused)));
            (book.waiting_since, book.connection_error) = (Instant::now(), None);
        }
    }
}

impl ClientContext for Receipts {
    /// An outage is logged once by the feed, and not at each of librdkafka's attempts.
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
    type DeliveryOpaque = Arc<Receipt>;

    fn delivery(&self, report: &DeliveryResult<'_>, receipt: Arc<Receipt>) {
        match report {
            Ok(_) => self.answer(&receipt),
            Err((error, message)) => self.fail(&receipt, message.topic(), error),
        }
    }
}
