//! The topics, and their creation. Their names are public: add, never change.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use hopscope_events::EventType;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;

use super::Producer;
use crate::KafkaConfig;

/// Short, since neither wait can be interrupted by a stop.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const CREATE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Topics {
    names: [String; 5],
    config: KafkaConfig,
    client: ClientConfig,
}

impl Topics {
    pub fn new(config: &KafkaConfig, client: ClientConfig) -> Self {
        let names = ["flows", "queues", "links", "congestion", "drops"];
        Self {
            names: names.map(|name| format!("{}.{name}", config.topic_prefix)),
            config: config.clone(),
            client,
        }
    }

    pub fn of(&self, event_type: EventType) -> &str {
        let [flows, queues, links, congestion, drops] = &self.names;
        match event_type {
            EventType::FlowPath | EventType::FlowLatency | EventType::HopLatency => flows,
            EventType::QueueOccupancy | EventType::QueueCongestion => queues,
            EventType::LinkUtilization => links,
            EventType::Congestion => congestion,
            EventType::Drop => drops,
        }
    }

    pub fn absent(&self, producer: &Producer) -> Result<Vec<&String>, String> {
        let cluster = producer.client().fetch_metadata(None, METADATA_TIMEOUT);
        let cluster =
            cluster.map_err(|error| producer.context().connection_error().unwrap_or(error.to_string()))?;
        let is_absent = |name: &&String| cluster.topics().iter().all(|topic| topic.name() != *name);
        Ok(self.names.iter().filter(is_absent).collect())
    }

    /// Creates those that are absent, and returns those that the brokers would not create.
    pub fn ensure(&self, producer: &Producer) -> Result<Vec<String>, String> {
        let (absent, mut denied) = (self.absent(producer)?, Vec::new());
        if absent.is_empty() {
            return Ok(denied);
        }
        let outcomes = self.create(&absent).map_err(|error| format!("cannot create topics: {error}"))?;
        for (name, code) in outcomes.into_iter().filter_map(Result::err) {
            match code {
                RDKafkaErrorCode::TopicAlreadyExists => {}
                // The broker may still create it at the first message. If not, that message shows the error.
                RDKafkaErrorCode::TopicAuthorizationFailed
                | RDKafkaErrorCode::ClusterAuthorizationFailed
                | RDKafkaErrorCode::PolicyViolation => {
                    tracing::warn!("kafka would not create {name}: {code}");
                    denied.push(name);
                }
                _ => return Err(format!("cannot create topic {name}: {code}")),
            }
        }
        // Brokers learn of a new topic a little later, and until then it would pass for deleted.
        let began = Instant::now();
        while began.elapsed() < CREATE_TIMEOUT && self.absent(producer)?.len() > denied.len() {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(denied)
    }

    pub fn create(&self, names: &[&String]) -> KafkaResult<Vec<rdkafka::admin::TopicResult>> {
        let admin: AdminClient<DefaultClientContext> = self.client.create()?;
        let retention = Duration::from(self.config.retention).as_millis().to_string();
        let topics = names.iter().map(|name| {
            let replication = TopicReplication::Fixed(self.config.replication.map_or(-1, i32::from));
            NewTopic::new(name, self.config.partitions.into(), replication).set("retention.ms", &retention)
        });
        let options =
            AdminOptions::new().request_timeout(Some(CREATE_TIMEOUT)).operation_timeout(Some(CREATE_TIMEOUT));
        block_on(admin.create_topics(&topics.collect::<Vec<_>>(), &options))
    }
}

/// The admin client only offers futures, and one call does not justify a runtime.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}
