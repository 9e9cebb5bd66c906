//! Sends each epoch's traffic report to InfluxDB and Kafka. Reports wait in memory, not in the journal.
//! Those that are refused, or still wait at a stop, become dead letters.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_sketches::{TrafficReport, lines_of};
use parking_lot::{Condvar, Mutex};

use crate::dead_letter::{DeadLetter, Refusals};
use crate::influx::{self, Client, Series};
use crate::kafka::{Message, MessageBatch, Publisher, TRAFFIC};
use crate::sink::{Sink, spawn};
use crate::{ExportError, Exporters, InfluxConfig, KafkaConfig};

/// For each sink.
const WAITING_REPORTS: usize = 120;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Tries to deliver the lines of one report. After an error it gets the same lines again.
type Deliver = Box<dyn FnMut(&DeadLetter) -> Result<Refusals, String> + Send>;

pub struct TrafficExport {
    senders: Vec<Arc<Sender>>,
}

struct Sender {
    sink: Arc<Sink>,
    /// Only InfluxDB has them.
    series: Option<Arc<Series>>,
    count_unexported: Arc<dyn Fn() + Send + Sync>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The first may be under way.
    reports: VecDeque<Arc<TrafficReport>>,
    error: Option<String>,
    is_closed: bool,
}

impl TrafficExport {
    /// `count_unexported` is called for each report that a sink does not get whole.
    pub fn start(
        exporters: &Exporters,
        influx: &InfluxConfig,
        kafka: &KafkaConfig,
        count_unexported: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, ExportError> {
        let (mut export, count_unexported) = (Self { senders: Vec::new() }, Arc::new(count_unexported));
        let mut add = |sink: &Arc<Sink>, series, deliver: Deliver| {
            let (count_unexported, (queue, changed)) = (count_unexported.clone(), Default::default());
            let sender = Arc::new(Sender { sink: sink.clone(), series, count_unexported, queue, changed });
            export.senders.push(sender.clone());
            spawn(&format!("{}-traffic", sink.name), move || sender.run(deliver))
        };
        if let Some((sink, series)) = &exporters.influx {
            let client = Client::new(&sink.address, influx);
            add(sink, Some(series.clone()), Box::new(move |lines| client.write_each(&lines.other_points)))?;
        }
        if let Some(sink) = &exporters.kafka {
            let mut publisher = Publisher::new(&sink.address, kafka, &[TRAFFIC], None);
            let (collector, mut in_flight) = (sink.collector.clone(), None::<MessageBatch>);
            let deliver = move |lines: &DeadLetter| {
                let messages = lines.traffic.iter().map(|line| Message::of_traffic(&collector, line));
                publisher.deliver(in_flight.get_or_insert_with(|| messages.collect()), || {})?;
                Ok(in_flight.take().map(|batch| batch.refusals).unwrap_or_default())
            };
            add(sink, None, Box::new(deliver))?;
        }
        Ok(export)
    }

    /// Waits for no sink.
    pub fn submit(&self, report: &Arc<TrafficReport>) {
        for sender in &self.senders {
            let mut queue = sender.queue.lock();
            if queue.reports.len() < WAITING_REPORTS {
                queue.reports.push_back(report.clone());
                sender.changed.notify_all();
            } else {
                drop(queue);
                sender.give_up(sender.lines_of(report), "too many answers were waiting");
            }
        }
    }

    /// Delivers what it can, and keeps the rest as dead letters. It gives up on a sink that takes nothing for `timeout`.
    pub fn stop(self, timeout: Duration) {
        let mut deadline = Instant::now() + timeout;
        for sender in &self.senders {
            let mut queue = sender.queue.lock();
            while let waiting @ 1.. = queue.reports.len()
                && Instant::now() < deadline
            {
                sender.changed.wait_until(&mut queue, deadline);
                if queue.reports.len() < waiting {
                    deadline = Instant::now() + timeout;
                }
            }
            queue.is_closed = true;
            let reason = format!("hopscope stopped first: {}", queue.error.as_deref().unwrap_or("no answer"));
            queue.reports.drain(..).for_each(|report| sender.give_up(sender.lines_of(&report), &reason));
        }
    }
}

impl Drop for TrafficExport {
    fn drop(&mut self) {
        for sender in &self.senders {
            sender.queue.lock().is_closed = true;
            sender.changed.notify_all();
        }
    }
}

impl Sender {
    fn run(&self, mut deliver: Deliver) {
        let mut unsent = None;
        while let Some(report) = self.next() {
            let mut lines = unsent.take().unwrap_or_else(|| self.lines_of(&report));
            let outcome = deliver(&lines);
            let mut queue = self.queue.lock();
            match outcome {
                _ if queue.is_closed => return,
                Ok(refusals) => {
                    if let Some(reason) = refusals.values().next() {
                        lines.retain(&refusals);
                        self.give_up(lines, reason);
                    }
                    queue.reports.pop_front();
                    queue.error = None;
                    self.changed.notify_all();
                }
                Err(error) => {
                    if queue.error.replace(error.clone()).is_none() {
                        tracing::warn!("{}: {error}; answers about traffic wait", self.sink.name);
                    }
                    unsent = Some(lines);
                    self.changed.wait_while_for(&mut queue, |queue| !queue.is_closed, RETRY_AFTER);
                }
            }
        }
    }

    fn next(&self) -> Option<Arc<TrafficReport>> {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| queue.reports.is_empty() && !queue.is_closed);
        queue.reports.front().filter(|_| !queue.is_closed).cloned()
    }

    /// As the sink takes them, which is also how they are kept if it does not.
    fn lines_of(&self, report: &TrafficReport) -> DeadLetter {
        let (mut lines, report) =
            (DeadLetter::default(), &report.clone().named(&*self.sink.inventory.current()));
        match &self.series {
            Some(series) => {
                lines.other_points = influx::traffic_points(&self.sink.collector, series.clone(), report)
            }
            None => lines.traffic = lines_of(&serde_json::to_value(report).unwrap_or_default()),
        }
        lines
    }

    fn give_up(&self, DeadLetter { other_points, traffic, .. }: DeadLetter, reason: &str) {
        (self.count_unexported)();
        let Sink { name, collector, .. } = &*self.sink;
        if let Err(error) =
            self.sink.keep(DeadLetter { other_points, traffic, ..DeadLetter::new(name, collector, reason) })
        {
            tracing::warn!("an epoch's traffic for {name} is lost: {reason}; {error}");
        }
    }
}
