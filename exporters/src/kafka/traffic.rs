//! The topic of traffic, which is created with its first message.

use std::sync::Mutex;
use std::time::Duration;

use hopscope_sketches::{Answer, lines_of};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::topics::Topics;
use super::{client_config, producer_config};
use crate::KafkaConfig;
use crate::state::lock;
use crate::traffic::Failure;

const PATIENCE: Duration = Duration::from_secs(2);

/// Why the broker last refused a message.
#[derive(Default)]
struct Refusal(Mutex<Option<String>>);

impl ClientContext for Refusal {}

impl ProducerContext for Refusal {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = outcome {
            *lock(&self.0) = Some(error.to_string());
        }
    }
}

struct Sink {
    settings: ClientConfig,
    topics: Topics,
    topic: String,
    /// The key of every message, which keeps them in order.
    collector: String,
    producer: Option<BaseProducer<Refusal>>,
    /// The answer is with the producer, which retries by itself.
    is_under_way: bool,
}

pub fn traffic_sink(
    brokers: &str,
    config: &KafkaConfig,
    collector: &str,
) -> impl FnMut(&Answer) -> Result<(), Failure> + use<> {
    let client = client_config(brokers, config);
    let mut sink = Sink {
        settings: producer_config(&client),
        topics: Topics::new(config, client),
        topic: format!("{}.traffic", config.topic_prefix),
        collector: collector.to_owned(),
        producer: None,
        is_under_way: false,
    };
    move |answer| sink.deliver(answer)
}

impl Sink {
    fn deliver(&mut self, answer: &Answer) -> Result<(), Failure> {
        let passing = |error: rdkafka::error::KafkaError| Failure::Passing(error.to_string());
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => {
                // If the topic could not be made, the first message shows why.
                self.topics.create(&[&self.topic]).map_err(passing)?;
                self.settings.create_with_context(Refusal::default()).map_err(passing)?
            }
        };
        let producer = self.producer.insert(producer);
        if !std::mem::replace(&mut self.is_under_way, true) {
            for line in
                lines_of(&serde_json::to_value(answer).unwrap_or_default()).iter().map(ToString::to_string)
            {
                if let Err((error, _)) =
                    producer.send(BaseRecord::to(&self.topic).key(&self.collector).payload(&line))
                {
                    *lock(&producer.context().0) = Some(error.to_string());
                }
            }
        }
        producer.flush(PATIENCE).map_err(passing)?;
        self.is_under_way = false;
        let refusal = lock(&producer.context().0).take();
        refusal.map_or(Ok(()), |reason| {
            self.producer = None;
            Err(Failure::Refused(reason))
        })
    }
}
