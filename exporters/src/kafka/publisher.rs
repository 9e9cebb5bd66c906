//! Delivers one [`MessageBatch`] at a time, each key's messages in order.
//!
//! A broker refuses a record batch that is over its limit whole, and librdkafka does not split it. So the producer stops
//! at the first refusal, before a later message can overtake, and a new one goes on with smaller batches.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use super::delivery_reports::{DeliveryContext, Failure};
use super::message::{Message, MessageBatch};
use super::topics::Topics;
use super::{Producer, client_config, producer_config, without_value};
use crate::KafkaConfig;

/// How long messages may go without any report before that is an error.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
const LOOK_FOR_TOPICS_EVERY: Duration = Duration::from_secs(5);
/// After this long, full batches are tried again: the limit may have been raised.
const SMALL_BATCHES_FOR: Duration = Duration::from_secs(3600);

pub struct Publisher {
    settings: ClientConfig,
    topics: Topics,
    /// The header `collector`.
    collector: Option<String>,
    batching: Option<Producer>,
    /// For one message at a time. A refusal does not stop it.
    single: Option<Producer>,
    in_flight: Option<InFlight>,
    /// In bytes, and since when.
    batch_limit: Option<(usize, Instant)>,
    /// The smallest message that each topic refused by itself. Those as large go singly.
    suspect_sizes: BTreeMap<&'static str, usize>,
    /// The topics that the account can neither see nor create, and when that was found.
    missing: Option<(Vec<&'static str>, Instant)>,
}

struct InFlight {
    is_single: bool,
    unreported: usize,
    failed: Vec<Failure>,
}

impl Publisher {
    pub fn new(
        brokers: &str,
        config: &KafkaConfig,
        topics: &[&'static str],
        collector: Option<&str>,
    ) -> Self {
        let client = client_config(brokers, config);
        Self {
            settings: producer_config(&client),
            topics: Topics::new(config, client, topics),
            collector: collector.map(str::to_owned),
            batching: None,
            single: None,
            in_flight: None,
            batch_limit: None,
            suspect_sizes: BTreeMap::new(),
            missing: None,
        }
    }

    /// Makes sure of a producer, and of the topics.
    pub fn connect(&mut self) -> Result<(), String> {
        if self.batch_limit.take_if(|(_, since)| since.elapsed() > SMALL_BATCHES_FOR).is_some() {
            (self.batching, self.suspect_sizes) = Default::default();
        }
        let producer = match self.batching.take() {
            Some(producer) => producer,
            None => {
                let mut settings = self.settings.clone();
                settings.extend(self.batch_limit.map(|(bytes, _)| ("batch.size".into(), bytes.to_string())));
                self.missing = None;
                settings.create_with_context(DeliveryContext::default()).map_err(without_value)?
            }
        };
        let producer = self.batching.insert(producer);
        let is_current = |(missing, found): &(Vec<_>, Instant)| {
            missing.is_empty() || found.elapsed() < LOOK_FOR_TOPICS_EVERY
        };
        if !self.missing.as_ref().is_some_and(is_current) {
            self.missing = Some((self.topics.ensure(producer)?, Instant::now()));
        }
        Ok(())
    }

    /// Succeeds once each message is confirmed or refused for good. After an error, call it again with the same
    /// batch, or [`Self::abandon`] that.
    pub fn deliver(&mut self, batch: &mut MessageBatch, mut on_progress: impl FnMut()) -> Result<(), String> {
        loop {
            self.await_reports(batch, &mut on_progress)?;
            while batch.next < batch.messages.len() && !batch.is_pending(batch.next) {
                batch.next += 1;
            }
            if batch.next == batch.messages.len() {
                return Ok(());
            }
            self.connect()?;
            self.send(batch)?;
        }
    }

    /// Gives up after `timeout` without progress, and leaves the rest pending.
    pub fn deliver_within(&mut self, batch: &mut MessageBatch, timeout: Duration) -> Result<(), String> {
        let mut progressed = Instant::now();
        while let Err(error) = self.deliver(batch, || progressed = Instant::now()) {
            if progressed.elapsed() >= timeout {
                self.abandon();
                return Err(error);
            }
            std::thread::sleep(REPORT_TIMEOUT / 2);
        }
        Ok(())
    }

    fn abandon(&mut self) {
        (self.batching, self.single, self.in_flight) = (None, None, None);
    }

    fn is_suspect(&self, message: &Message) -> bool {
        self.suspect_sizes.get(message.topic).is_some_and(|size| message.size() >= *size)
    }

    /// Hands over the next message if it is suspect, and otherwise all up to the next that is.
    fn send(&mut self, batch: &mut MessageBatch) -> Result<(), String> {
        let is_single = self.is_suspect(&batch.messages[batch.next]);
        if is_single && self.single.is_none() {
            let mut settings = self.settings.clone();
            settings.set("enable.idempotence", "false").set("enable.gapless.guarantee", "false");
            let producer = settings.set("linger.ms", "0").create_with_context(DeliveryContext::default());
            self.single = Some(producer.map_err(without_value)?);
        }
        let producer = if is_single { &self.single } else { &self.batching }.as_ref().ok_or("no producer")?;
        let mut sent = InFlight { is_single, unreported: 0, failed: Vec::new() };
        let end = if is_single { batch.next + 1 } else { batch.messages.len() };
        for at in batch.next..end {
            let message = &batch.messages[at];
            let topic = self.topics.name(message.topic);
            if !batch.is_pending(at) {
            } else if self.missing.as_ref().is_some_and(|(missing, _)| missing.contains(&message.topic)) {
                batch.refusals.insert(at, self.topics.absence(message.topic));
            } else if !is_single && self.is_suspect(message) {
                break;
            } else {
                let mut record =
                    BaseRecord::with_opaque_to(topic, at).key(&message.key).payload(&message.value);
                record.headers = self.collector.as_ref().map(|name| {
                    OwnedHeaders::new_with_capacity(1).insert(Header { key: "collector", value: Some(name) })
                });
                match producer.send(record).map_err(|(error, _)| error) {
                    Ok(()) => sent.unreported += 1,
                    // Over librdkafka's own limit.
                    Err(error) if is_about_content(&error) => {
                        batch.refusals.insert(at, format!("topic {topic}: {error}"));
                    }
                    // As when its queue is full. The reports tell whether it can go on.
                    Err(_) if sent.unreported > 0 => break,
                    Err(error) => {
                        sent.failed.push(Failure { at, partition: -1, error });
                        break;
                    }
                }
            }
            batch.next = at + 1;
        }
        self.in_flight = Some(sent);
        Ok(())
    }

    fn await_reports(
        &mut self,
        batch: &mut MessageBatch,
        on_progress: &mut impl FnMut(),
    ) -> Result<(), String> {
        let Some(sent) = &mut self.in_flight else { return Ok(()) };
        let producer =
            if sent.is_single { &self.single } else { &self.batching }.as_ref().ok_or("no producer")?;
        let context = rdkafka::producer::Producer::context(producer);
        while sent.unreported > 0 {
            let reports = context.take(sent.unreported, REPORT_TIMEOUT);
            if reports.count() == 0 && sent.failed.is_empty() {
                // librdkafka would wait half a minute for a deleted topic to come back by itself.
                let absent = self.topics.absent(producer).unwrap_or_default();
                let was_there =
                    |topic: &&str| self.missing.iter().all(|(missing, _)| !missing.contains(topic));
                let Some(deleted) = absent.into_iter().find(was_there) else {
                    return Err(context
                        .connection_error()
                        .unwrap_or_else(|| "no answer from the brokers".into()));
                };
                self.abandon();
                batch.rewind();
                return Err(format!("topic {} has been deleted", self.topics.name(deleted)));
            }
            if reports.count() == 0 {
                break;
            }
            sent.unreported -= reports.count();
            reports.confirmed.iter().for_each(|at| batch.is_confirmed[*at] = true);
            if !reports.confirmed.is_empty() {
                on_progress();
            }
            sent.failed.extend(reports.failed);
        }
        match self.in_flight.take() {
            Some(sent) if !sent.failed.is_empty() => self.recover(batch, &sent).map(|()| on_progress()),
            _ => Ok(()),
        }
    }

    /// Succeeds if the failures taught it something, so that the next attempt gets further.
    fn recover(&mut self, batch: &mut MessageBatch, sent: &InFlight) -> Result<(), String> {
        let topics = &self.topics;
        let messages = &batch.messages;
        let describe = |it: &Failure| format!("topic {}: {}", topics.name(messages[it.at].topic), it.error);
        // The producer stops at a refusal, so each partition has one refused batch at most.
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for failure in sent.failed.iter().filter(|failure| is_about_content(&failure.error)) {
            batches.entry((messages[failure.at].topic, failure.partition)).or_default().push(failure);
        }
        for ((topic, _), refused) in &batches {
            let bytes = refused.iter().map(|failure| messages[failure.at].size()).sum::<usize>();
            if let [alone] = refused[..] {
                batch.refusals.insert(alone.at, describe(alone));
                self.suspect_sizes.entry(topic).and_modify(|size| *size = bytes.min(*size)).or_insert(bytes);
            } else {
                let limit = self.batch_limit.map_or(bytes / 2, |(limit, _)| limit.min(bytes / 2)).max(1);
                tracing::debug!(
                    "kafka refused a batch, and gets {limit} bytes at a time: {}",
                    describe(refused[0])
                );
                self.batch_limit = Some((limit, Instant::now()));
            }
        }
        // The messages behind the one at fault are only purged.
        let cause = sent
            .failed
            .iter()
            .min_by_key(|it| it.error.rdkafka_error_code() == Some(RDKafkaErrorCode::PurgeQueue));
        let error = cause.filter(|_| batches.is_empty()).map(describe);
        if error.is_some() || !sent.is_single {
            self.abandon();
            batch.rewind();
        }
        error.map_or(Ok(()), Err)
    }
}

fn is_about_content(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(error.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord))
}
