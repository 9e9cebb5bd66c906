//! Sends again what was set aside. It leaves the journal alone, so it works beside a running appliance.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopscope_model::Event;
use serde::{Deserialize, Serialize};

use crate::influx::{self, Client};
use crate::kafka::{EVENT_TOPICS, Message, Publisher, Shipment, TRAFFIC};
use crate::set_aside::{FOLDER, Refusals, RefusedBatch, files_in};
use crate::{ExportError, InfluxConfig, KafkaConfig};

const KAFKA_PATIENCE: Duration = Duration::from_secs(10);

/// What became of one file. It counts events, other points and lines of traffic alike.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "resent")]
pub struct Resent {
    pub file: PathBuf,
    pub accepted: usize,
    /// Unknown if the file cannot be read.
    pub remaining: Option<usize>,
    /// Why the file is still there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Works on one file at each step, oldest first.
pub struct Resend<'a> {
    files: std::vec::IntoIter<PathBuf>,
    /// Keeps the appliance from adding to a file, and a second `resend` waiting.
    _lock: Option<File>,
    collector: &'a str,
    influx: Option<Client>,
    kafka: &'a KafkaConfig,
    /// By the collector that they send events for. The one for traffic has none.
    publishers: BTreeMap<Option<String>, Publisher>,
    /// A broker that does not answer is waited for once.
    kafka_failure: Option<String>,
}

impl<'a> Resend<'a> {
    /// `collector` is for files of version 1, which do not name theirs.
    pub fn open(
        data_dir: &Path,
        collector: &'a str,
        influx: &InfluxConfig,
        kafka: &'a KafkaConfig,
    ) -> Result<Self, ExportError> {
        let folder = data_dir.join(FOLDER);
        let (lock, files) = match File::open(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound && data_dir.is_dir() => (None, Vec::new()),
            opened => {
                let listed =
                    opened.and_then(|lock| lock.lock().and_then(|()| Ok((Some(lock), files_in(&folder)?))));
                listed.map_err(|error| ExportError::unusable(&folder, error))?
            }
        };
        Ok(Self {
            files: files.into_iter(),
            _lock: lock,
            collector,
            influx: influx.url.as_ref().map(|url| Client::new(url, influx)),
            kafka,
            publishers: BTreeMap::new(),
            kafka_failure: None,
        })
    }

    fn send(&mut self, file: &Path, batch: &mut RefusedBatch) -> Result<(), String> {
        let refusals = match batch.sink.as_str() {
            "influx" => self.send_to_influx(batch),
            "kafka" => self.send_to_kafka(batch),
            other => Err(format!("there is no sink `{other}`")),
        }?;
        let mut rest = batch.clone();
        keep_refused(&mut rest.events, &refusals, 0);
        keep_refused(&mut rest.points, &refusals, 0);
        keep_refused(&mut rest.other_points, &refusals, batch.events.len());
        keep_refused(&mut rest.traffic, &refusals, batch.events.len());
        rest.refused = rest.refused.min(rest.events.len() as u64);
        let reason = refusals.into_values().next();
        match &reason {
            // The appliance may have removed it for room.
            None => fs::remove_file(file).or_else(|error| if file.exists() { Err(error) } else { Ok(()) }),
            Some(reason) => {
                rest.reason.clone_from(reason);
                rest.write(file, "unfinished-resend")
            }
        }
        .map_err(|error| format!("it was sent, but the file cannot be changed: {error}"))?;
        *batch = rest;
        reason.map_or(Ok(()), Err)
    }

    fn send_to_influx(&self, batch: &RefusedBatch) -> Result<Refusals, String> {
        let client = self.influx.as_ref().ok_or("influx.url is not set")?;
        let mut points: Vec<(usize, String)> = batch.points.iter().cloned().enumerate().collect();
        if points.len() != batch.events.len() {
            let events = events_of(batch)?;
            let stored = influx::resend::stored_ids(client, &events)
                .map_err(|cause| format!("cannot ask InfluxDB which of these events it has: {cause}"))?;
            let lacking =
                events.into_iter().enumerate().filter(|(_, event)| !stored.contains(&event.id.to_string()));
            let collector = batch.collector.as_deref().unwrap_or(self.collector);
            points = lacking.map(|(at, event)| (at, influx::resend::point(collector, event))).collect();
        }
        points.extend((batch.events.len()..).zip(batch.other_points.iter().cloned()));
        if points.iter().any(|(_, line)| line.contains('\n')) {
            return Err("one of its points has more than one line".into());
        }
        let refusals = client.write(&points.iter().flat_map(|(_, line)| [line, "\n"]).collect::<String>())?;
        Ok(refusals.into_iter().map(|(line, reason)| (points[line].0, reason)).collect())
    }

    fn send_to_kafka(&mut self, batch: &RefusedBatch) -> Result<Refusals, String> {
        let brokers = self.kafka.brokers.as_ref().ok_or("kafka.brokers is not set")?;
        let collector = batch.collector.as_deref().unwrap_or(self.collector);
        let events: Shipment = events_of(batch)?.iter().map(Message::of_event).collect();
        let traffic = batch.traffic.iter().map(|line| Message::of_traffic(collector, line)).collect();
        let mut refusals = Refusals::new();
        for (mut shipment, places, topics, header) in [
            (events, 0..batch.events.len(), &EVENT_TOPICS[..], Some(collector)),
            (traffic, batch.events.len()..batch.events.len() + batch.traffic.len(), &[TRAFFIC], None),
        ] {
            if self.kafka_failure.is_none() {
                let publisher = self.publishers.entry(header.map(str::to_owned));
                let publisher =
                    publisher.or_insert_with(|| Publisher::new(brokers, self.kafka, topics, header));
                self.kafka_failure = publisher.deliver_within(&mut shipment, KAFKA_PATIENCE).err();
            }
            for (at, place) in places.enumerate() {
                let failure = self.kafka_failure.as_ref().filter(|_| shipment.is_open(at));
                refusals.extend(failure.or(shipment.refusals.get(&at)).map(|reason| (place, reason.clone())));
            }
        }
        Ok(refusals)
    }
}

impl Iterator for Resend<'_> {
    type Item = Resent;

    fn next(&mut self) -> Option<Resent> {
        // The appliance may have removed some for room.
        let file = self.files.find(|file| file.exists())?;
        Some(match RefusedBatch::read(&file) {
            Ok(mut batch) => {
                let (before, reason) = (batch.count(), self.send(&file, &mut batch).err());
                Resent { file, accepted: before - batch.count(), remaining: Some(batch.count()), reason }
            }
            Err(cause) => {
                Resent { file, reason: Some(format!("it cannot be read: {cause}")), ..Resent::default() }
            }
        })
    }
}

fn events_of(batch: &RefusedBatch) -> Result<Vec<Event>, String> {
    let events = batch.events.iter().map(Event::deserialize).collect::<Result<_, _>>();
    events.map_err(|error| format!("one of its events cannot be read: {error}"))
}

/// `first` is the place of the first item among all that were sent.
fn keep_refused<T>(items: &mut Vec<T>, refusals: &Refusals, first: usize) {
    let mut places = first..;
    items.retain(|_| places.next().is_some_and(|place| refusals.contains_key(&place)));
}
