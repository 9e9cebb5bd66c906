//! Sends each epoch's answer about traffic to InfluxDB and Kafka. Answers wait in memory, not in the journal.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hopscope_sketches::Answer;

use crate::{ExportError, InfluxConfig, KafkaConfig, influx, kafka};

/// For each sink.
const WAITING_ANSWERS: usize = 120;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) enum Failure {
    Passing(String),
    /// Trying again would change nothing.
    Refused(String),
}

type CountLoss = dyn Fn() + Send + Sync;

/// Its threads end soon after it is dropped.
pub struct TrafficExport {
    sinks: Vec<SyncSender<Arc<Answer>>>,
    count_loss: Arc<CountLoss>,
}

impl TrafficExport {
    /// `count_loss` is called for each answer that a sink will never get.
    pub fn start(
        collector: &str,
        influx: &InfluxConfig,
        kafka: &KafkaConfig,
        count_loss: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, ExportError> {
        let mut export = Self { sinks: Vec::new(), count_loss: Arc::new(count_loss) };
        if let Some(url) = &influx.url {
            export.add("influx", influx::traffic_sink(url, influx, collector))?;
        }
        if let Some(brokers) = &kafka.brokers {
            export.add("kafka", kafka::traffic_sink(brokers, kafka, collector))?;
        }
        Ok(export)
    }

    fn add(
        &mut self,
        name: &'static str,
        deliver: impl FnMut(&Answer) -> Result<(), Failure> + Send + 'static,
    ) -> Result<(), ExportError> {
        let ((sink, answers), count_loss) = (sync_channel(WAITING_ANSWERS), Arc::downgrade(&self.count_loss));
        let thread = std::thread::Builder::new().name(format!("{name}-traffic"));
        thread.spawn(move || carry(name, &answers, deliver, &count_loss)).map_err(ExportError::Thread)?;
        self.sinks.push(sink);
        Ok(())
    }

    /// Never blocks.
    pub fn submit(&self, answer: &Arc<Answer>) {
        self.sinks
            .iter()
            .filter(|sink| sink.try_send(answer.clone()).is_err())
            .for_each(|_| (self.count_loss)());
    }
}

fn carry(
    name: &str,
    answers: &Receiver<Arc<Answer>>,
    mut deliver: impl FnMut(&Answer) -> Result<(), Failure>,
    count_loss: &Weak<CountLoss>,
) {
    for answer in answers {
        let mut has_warned = false;
        while count_loss.strong_count() > 0
            && let Err(failure) = deliver(&answer)
        {
            match failure {
                Failure::Refused(reason) => {
                    tracing::warn!("{name} refused an epoch's traffic: {reason}");
                    count_loss.upgrade().inspect(|count| count());
                    break;
                }
                Failure::Passing(reason) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!(
                        "{name}: {reason}; up to {WAITING_ANSWERS} epochs' traffic waits in memory"
                    )
                }
                Failure::Passing(_) => {}
            }
            std::thread::sleep(RETRY_AFTER);
        }
    }
}
