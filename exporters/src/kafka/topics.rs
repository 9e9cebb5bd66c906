//! The topics, and their creation.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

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
    /// Each one's whole name, by its name without the prefix.
    names: BTreeMap<&'static str, String>,
    config: KafkaConfig,
    client: ClientConfig,
}

impl Topics {
    pub fn new(config: &KafkaConfig, client: ClientConfig, topics: &[&'static str]) -> Self {
        let names = topics.iter().map(|topic| (*topic, format!("{}.{topic}", config.topic_prefix)));
        Self { names: names.collect(), config: config.clone(), client }
    }

    pub fn name(&self, topic: &str) -> &str {
        &self.names[topic]
    }

    pub fn absence(&self, topic: &str) -> String {
        format!("topic {} is absent or closed to this account, which may not create it", self.name(topic))
    }

    pub fn absent(&self, producer: &Producer) -> Result<Vec<&'static str>, String> {
        let cluster = producer.client().fetch_metadata(None, METADATA_TIMEOUT);
        let cluster =
            cluster.map_err(|error| producer.context().connection_error().unwrap_or(error.to_string()))?;
        let is_absent = |name: &str| cluster.topics().iter().all(|topic| topic.name() != name);
        Ok(self.names.iter().filter(|(_, name)| is_absent(name)).map(|(topic, _)| *topic).collect())
    }

    /// Creates those that are absent, and returns those that the brokers would not create. If that is all of them,
    /// the account or the prefix is wrong, and it fails.
    pub fn ensure(&self, producer: &Producer) -> Result<Vec<&'static str>, String> {
        let (absent, mut denied) = (self.absent(producer)?, Vec::new());
        if absent.is_empty() {
            return Ok(denied);
        }
        let outcomes = self.create(&absent).map_err(|error| format!("cannot create topics: {error}"))?;
        for (name, code) in outcomes.into_iter().filter_map(Result::err) {
            match code {
                RDKafkaErrorCode::TopicAlreadyExists => {}
                RDKafkaErrorCode::TopicAuthorizationFailed
                | RDKafkaErrorCode::ClusterAuthorizationFailed
                | RDKafkaErrorCode::PolicyViolation => {
                    // Some brokers create a topic when a producer asks for it. The next look shows that.
                    let _ = producer.client().fetch_metadata(Some(&name), METADATA_TIMEOUT);
                    denied.extend(absent.iter().copied().filter(|topic| self.name(topic) == name));
                }
                _ => return Err(format!("cannot create topic {name}: {code}")),
            }
        }
        if denied.len() == self.names.len() {
            return Err(self.absence(denied[0]));
        }
        // Brokers learn of a new topic a little later, and until then it would pass for deleted.
        let began = Instant::now();
        while began.elapsed() < CREATE_TIMEOUT && self.absent(producer)?.len() > denied.len() {
            thread::sleep(Duration::from_millis(20));
        }
        Ok(denied)
    }

    fn create(&self, topics: &[&str]) -> KafkaResult<Vec<rdkafka::admin::TopicResult>> {
        let admin: AdminClient<DefaultClientContext> = self.client.create()?;
        let retention = Duration::from(self.config.retention).as_millis().to_string();
        let topics = topics.iter().map(|topic| {
            let name = self.name(topic);
            let replication = TopicReplication::Fixed(self.config.replication.map_or(-1, i32::from));
            NewTopic::new(name, self.config.partitions.into(), replication).set("retention.ms", &retention)
        });
        let options =
            AdminOptions::new().request_timeout(Some(CREATE_TIMEOUT)).operation_timeout(Some(CREATE_TIMEOUT));
        pollster::block_on(admin.create_topics(&topics.collect::<Vec<_>>(), &options))
    }
}
