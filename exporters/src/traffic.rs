//! Sends each epoch's answer about traffic to InfluxDB and Kafka. Answers wait in memory, not in the journal.
//! Those that are refused, or still wait at a stop, are set aside.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hopscope_sketches::{TrafficReport, lines_of};
use serde_json::Value;

use crate::influx::{self, Client, Series};
use crate::kafka::{Message, Publisher, Shipment, TRAFFIC};
use crate::set_aside::{Refusals, RefusedBatch};
use crate::state::{Shared, lock};
use crate::{ExportError, Exporters, InfluxConfig, KafkaConfig};

/// For each sink.
const WAITING_ANSWERS: usize = 120;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Tries to deliver one answer. After an error it gets the same answer again.
type Deliver = Box<dyn FnMut(&TrafficReport) -> Result<Refusals, String> + Send>;

pub struct TrafficExport {
    sinks: Vec<Arc<Sink>>,
}

struct Sink {
    name: &'static str,
    /// Only InfluxDB has them.
    series: Option<Arc<Series>>,
    shared: Arc<Shared>,
    count_unexported: Arc<dyn Fn() + Send + Sync>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The first may be under way.
    answers: VecDeque<Arc<TrafficReport>>,
    error: Option<String>,
    is_closed: bool,
}

impl TrafficExport {
    /// `count_unexported` is called for each answer that a sink does not get whole.
    pub fn start(
        exporters: &Exporters,
        influx: &InfluxConfig,
        kafka: &KafkaConfig,
        count_unexported: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, ExportError> {
        let (mut export, count_unexported) = (Self { sinks: Vec::new() }, Arc::new(count_unexported));
        let mut add = |name, series, mut deliver: Deliver| {
            let (shared, count_unexported) = (exporters.shared.clone(), count_unexported.clone());
            let (queue, changed) = Default::default();
            let sink = Arc::new(Sink { name, series, shared, count_unexported, queue, changed });
            export.sinks.push(sink.clone());
            let thread = std::thread::Builder::new().name(format!("{name}-traffic"));
            thread.spawn(move || sink.carry(&mut deliver)).map_err(ExportError::Thread)
        };
        let collector = &exporters.shared.set_aside.collector;
        if let (Some(url), Some(series)) = (&influx.url, &exporters.series) {
            let (client, collector, own) = (Client::new(url, influx), collector.clone(), series.clone());
            let mut points = None;
            let deliver = move |answer: &TrafficReport| {
                let lines =
                    points.get_or_insert_with(|| influx::traffic_points(&collector, own.clone(), answer));
                client.write(lines).inspect(|_| points = None)
            };
            add("influx", Some(series.clone()), Box::new(deliver))?;
        }
        if let Some(brokers) = &kafka.brokers {
            let (mut publisher, collector) =
                (Publisher::new(brokers, kafka, &[TRAFFIC], None), collector.clone());
            let mut under_way: Option<Shipment> = None;
            let deliver = move |answer: &TrafficReport| {
                let message = |line| Message::of_traffic(&collector, line);
                let lines = json_lines(answer);
                publisher
                    .deliver(under_way.get_or_insert_with(|| lines.iter().map(message).collect()), || {})?;
                Ok(under_way.take().map(|shipment| shipment.refusals).unwrap_or_default())
            };
            add("kafka", None, Box::new(deliver))?;
        }
        Ok(export)
    }

    /// Waits for no sink.
    pub fn submit(&self, answer: &Arc<TrafficReport>) {
        for sink in &self.sinks {
            let mut queue = lock(&sink.queue);
            queue.answers.push_back(answer.clone());
            let excess = (queue.answers.len() > WAITING_ANSWERS).then(|| queue.answers.pop_back()).flatten();
            drop(queue);
            sink.changed.notify_all();
            excess.inspect(|answer| sink.set_aside(answer, None, "too many answers were waiting"));
        }
    }

    /// Delivers what it can, and sets the rest aside. It gives up on a sink that takes nothing for `patience`.
    pub fn stop(self, patience: Duration) {
        let mut progressed = Instant::now();
        for sink in &self.sinks {
            let mut queue = lock(&sink.queue);
            while let (waiting @ 1.., Some(left)) =
                (queue.answers.len(), patience.checked_sub(progressed.elapsed()))
            {
                queue = sink.changed.wait_timeout(queue, left).unwrap_or_else(PoisonError::into_inner).0;
                if queue.answers.len() < waiting {
                    progressed = Instant::now();
                }
            }
            queue.is_closed = true;
            let reason = format!("hopscope stopped first: {}", queue.error.as_deref().unwrap_or("no answer"));
            queue.answers.drain(..).for_each(|answer| sink.set_aside(&answer, None, &reason));
        }
    }
}

impl Drop for TrafficExport {
    fn drop(&mut self) {
        for sink in &self.sinks {
            lock(&sink.queue).is_closed = true;
            sink.changed.notify_all();
        }
    }
}

impl Sink {
    fn carry(&self, deliver: &mut Deliver) {
        while let Some(answer) = self.next() {
            let outcome = deliver(&answer);
            let mut queue = lock(&self.queue);
            match outcome {
                _ if queue.is_closed => return,
                Ok(refusals) => {
                    if let Some(reason) = refusals.values().next() {
                        self.set_aside(&answer, Some(&refusals), reason);
                    }
                    queue.answers.pop_front();
                    queue.error = None;
                    self.changed.notify_all();
                }
                Err(error) => {
                    if queue.error.replace(error.clone()).is_none() {
                        tracing::warn!("{}: {error}; answers about traffic wait", self.name);
                    }
                    drop(queue);
                    std::thread::sleep(RETRY_AFTER);
                }
            }
        }
    }

    fn next(&self) -> Option<Arc<TrafficReport>> {
        let queue =
            self.changed.wait_while(lock(&self.queue), |queue| queue.answers.is_empty() && !queue.is_closed);
        let queue = queue.unwrap_or_else(PoisonError::into_inner);
        queue.answers.front().filter(|_| !queue.is_closed).cloned()
    }

    /// All its lines, unless `only` names some.
    fn set_aside(&self, answer: &TrafficReport, only: Option<&Refusals>, reason: &str) {
        (self.count_unexported)();
        let collector = &self.shared.set_aside.collector;
        let mut batch = RefusedBatch::new(self.name, collector, reason);
        let is_kept = |at: usize| only.is_none_or(|refusals| refusals.contains_key(&at));
        if let Some(series) = &self.series {
            let points = influx::traffic_points(collector, series.clone(), answer);
            batch.other_points = points
                .lines()
                .enumerate()
                .filter(|(at, _)| is_kept(*at))
                .map(|(_, line)| line.into())
                .collect();
        } else {
            batch.traffic = json_lines(answer)
                .into_iter()
                .enumerate()
                .filter(|(at, _)| is_kept(*at))
                .map(|(_, line)| line)
                .collect();
        }
        if let Err(error) = self.shared.keep_refused(batch) {
            tracing::warn!("an epoch's traffic for {} is lost: {reason}; {error}", self.name);
        }
    }
}

fn json_lines(answer: &TrafficReport) -> Vec<Value> {
    lines_of(&serde_json::to_value(answer).unwrap_or_default())
}
