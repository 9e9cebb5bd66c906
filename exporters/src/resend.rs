//! Sends again what is in the dead-letter store. It leaves the journal alone, so it works beside a running appliance.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopscope_model::{Event, Names};
use serde::{Deserialize, Serialize};

use crate::dead_letter::{DeadLetter, FOLDER, Refusals, files_in};
use crate::influx::{self, Client};
use crate::kafka::{EVENT_TOPICS, Message, MessageBatch, Publisher, TRAFFIC};
use crate::{ExportError, InfluxConfig, KafkaConfig};

const KAFKA_TIMEOUT: Duration = Duration::from_secs(10);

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
    names: &'a dyn Names,
    /// By the collector that they send events for; the one for traffic has none. One that has failed is not tried again.
    publishers: BTreeMap<Option<String>, (Publisher, Option<String>)>,
}

impl<'a> Resend<'a> {
    /// `collector` is for files of version 1, which do not name theirs.
    pub fn open(
        data_dir: &Path,
        collector: &'a str,
        influx: &InfluxConfig,
        kafka: &'a KafkaConfig,
        names: &'a dyn Names,
    ) -> Result<Self, ExportError> {
        let folder = data_dir.join(FOLDER);
        let (lock, files) = match File::open(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound && data_dir.is_dir() => (None, Vec::new()),
            opened => {
                let listed =
                    opened.and_then(|lock| lock.lock().and_then(|()| Ok((Some(lock), files_in(&folder)?))));
                listed.map_err(|error| ExportError::Unusable(folder, error))?
            }
        };
        Ok(Self {
            files: files.into_iter(),
            _lock: lock,
            collector,
            influx: influx.url.as_ref().map(|url| Client::new(url, influx)),
            kafka,
            names,
            publishers: BTreeMap::new(),
        })
    }

    fn send(&mut self, file: &Path, letter: &mut DeadLetter) -> Result<(), String> {
        let refusals = match letter.sink.as_str() {
            "influx" => self.send_to_influx(letter),
            "kafka" => self.send_to_kafka(letter),
            other => Err(format!("there is no sink `{other}`")),
        }?;
        let mut rest = letter.clone();
        rest.retain(&refusals);
        let reason = refusals.into_values().next();
        match &reason {
            // The appliance may have removed it for room.
            None => {
                fs::remove_file(file).or_else(|error| if file.exists() { Err(error.into()) } else { Ok(()) })
            }
            Some(reason) => {
                rest.reason.clone_from(reason);
                rest.write(file, "unfinished-resend")
            }
        }
        .map_err(|error| format!("it was sent, but the file cannot be changed: {error}"))?;
        *letter = rest;
        reason.map_or(Ok(()), Err)
    }

    fn send_to_influx(&self, letter: &DeadLetter) -> Result<Refusals, String> {
        let client = self.influx.as_ref().ok_or("influx.url is not set")?;
        let mut points: Vec<(usize, String)> = letter.points.iter().cloned().enumerate().collect();
        if points.len() != letter.events.len() {
            let events = events_of(letter)?;
            let stored = influx::resend::stored_ids(client, &events)
                .map_err(|cause| format!("cannot ask InfluxDB which of these events it has: {cause}"))?;
            let lacking =
                events.into_iter().enumerate().filter(|(_, event)| !stored.contains(&event.id.to_string()));
            let collector = letter.collector.as_deref().unwrap_or(self.collector);
            points = lacking.map(|(at, event)| (at, influx::resend::point(collector, event))).collect();
        }
        points.extend((letter.events.len()..).zip(letter.other_points.iter().cloned()));
        if points.iter().any(|(_, line)| line.contains('\n')) {
            return Err("one of its points has more than one line".into());
        }
        let refusals = client.write_each(points.iter().map(|(_, line)| line))?;
        Ok(refusals.into_iter().map(|(line, reason)| (points[line].0, reason)).collect())
    }

    fn send_to_kafka(&mut self, letter: &DeadLetter) -> Result<Refusals, String> {
        let brokers = self.kafka.brokers.as_ref().ok_or("kafka.brokers is not set")?;
        let collector = letter.collector.as_deref().unwrap_or(self.collector);
        let events: MessageBatch =
            events_of(letter)?.iter().map(|it| Message::of_event(it, self.names)).collect();
        let traffic = letter.traffic.iter().map(|line| Message::of_traffic(collector, line)).collect();
        let mut refusals = Refusals::new();
        for (mut messages, places, topics, header) in [
            (events, 0..letter.events.len(), &EVENT_TOPICS[..], Some(collector)),
            (traffic, letter.events.len()..letter.events.len() + letter.traffic.len(), &[TRAFFIC], None),
        ] {
            let (publisher, failure) = (self.publishers.entry(header.map(str::to_owned)))
                .or_insert_with(|| (Publisher::new(brokers, self.kafka, topics, header), None));
            if failure.is_none() {
                *failure = publisher.deliver_within(&mut messages, KAFKA_TIMEOUT).err();
            }
            for (at, place) in places.enumerate() {
                let failure = failure.as_ref().filter(|_| messages.is_pending(at));
                refusals.extend(failure.or(messages.refusals.get(&at)).map(|reason| (place, reason.clone())));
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
        Some(match DeadLetter::read(&file) {
            Ok(mut letter) => {
                let (before, reason) = (letter.count(), self.send(&file, &mut letter).err());
                Resent { file, accepted: before - letter.count(), remaining: Some(letter.count()), reason }
            }
            Err(cause) => {
                Resent { file, reason: Some(format!("it cannot be read: {cause}")), ..Resent::default() }
            }
        })
    }
}

fn events_of(letter: &DeadLetter) -> Result<Vec<Event>, String> {
    let events = letter.events.iter().map(Event::deserialize).collect::<Result<_, _>>();
    events.map_err(|error| format!("one of its events cannot be read: {error}"))
}
