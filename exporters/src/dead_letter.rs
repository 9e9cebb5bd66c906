//! The dead-letter store. It keeps what a sink refused, with the reason, in the folder `refused`, from where `resend` takes it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use hopscope_archive::durable;
use hopscope_model::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const FOLDER: &str = "refused";
const VERSION: u32 = 2;
/// In the names of files that hold no events.
const WITHOUT_EVENTS: &str = "traffic-";
/// Past either limit the oldest files go, those without events first, but never the newest.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 1000;
/// A smaller file takes the next batch too, so that a trickle of refusals has all of [`MAX_BYTES`].
const SMALL_FILE: u64 = MAX_BYTES / MAX_FILES as u64;

/// The places of the refused among all that were sent, each with the reason.
pub type Refusals = BTreeMap<usize, String>;

/// `first` is the place of the first item among all that were sent.
pub fn only_refused<T>(
    items: impl Iterator<Item = T>,
    refusals: &Refusals,
    first: usize,
) -> impl Iterator<Item = T> {
    (first..).zip(items).filter(|(place, _)| refusals.contains_key(place)).map(|(_, item)| item)
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeadLetter {
    pub version: u32,
    pub time: Timestamp,
    pub sink: String,
    pub reason: String,
    /// How many of the events were refused. Only in version 1 is that not all of them.
    pub refused: u64,
    pub events: Vec<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<String>,
    /// For InfluxDB, the line of each event, which has the time and the series that it was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub points: Vec<String>,
    /// For InfluxDB, the lines of sums of paths and of traffic.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_points: Vec<String>,
    /// For Kafka, the lines of traffic reports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traffic: Vec<Value>,
}

impl DeadLetter {
    pub fn new(sink: &str, collector: &str, reason: &str) -> Self {
        let (sink, collector, reason) = (sink.to_owned(), Some(collector.to_owned()), reason.to_owned());
        Self { version: VERSION, time: Timestamp::now(), sink, collector, reason, ..Self::default() }
    }

    pub fn read(path: &Path) -> durable::Result<Self> {
        let json: Value = serde_json::from_slice(&fs::read(path)?)?;
        if let Some(found) = json["version"].as_u64().filter(|found| *found > VERSION.into()) {
            return Err(
                format!("it has version {found}, and this hopscope reads up to version {VERSION}").into()
            );
        }
        Ok(serde_json::from_value(json)?)
    }

    /// Its events, other points and lines of traffic.
    pub fn count(&self) -> usize {
        self.events.len() + self.other_points.len() + self.traffic.len()
    }

    /// Keeps what was refused again. The places count the events, and then the other lines.
    pub fn retain(&mut self, refusals: &Refusals) {
        let events = self.events.len();
        self.events = only_refused(self.events.drain(..), refusals, 0).collect();
        self.points = only_refused(self.points.drain(..), refusals, 0).collect();
        self.other_points = only_refused(self.other_points.drain(..), refusals, events).collect();
        self.traffic = only_refused(self.traffic.drain(..), refusals, events).collect();
        self.refused = self.refused.min(self.events.len() as u64);
    }

    /// Replaces the file at once, and returns when it is on the disk. `draft` is the writer's own name for it until then.
    pub fn write(&self, path: &Path, draft: &str) -> durable::Result<()> {
        durable::commit(path, &path.with_file_name(draft), |file| {
            // An administrator's `resend` leaves the file to the appliance's user.
            if let Ok(old) = fs::metadata(path) {
                fchown(&file, Some(old.uid()), None)?;
            }
            Ok(file.write_all(&serde_json::to_vec(self)?)?)
        })
    }

    /// The reasons may differ in their counts.
    fn is_like(&self, other: &Self) -> bool {
        let words = |letter: &Self| letter.reason.replace(|c: char| c.is_ascii_digit(), "");
        (self.version, &self.collector, words(self)) == (other.version, &other.collector, words(other))
    }
}

/// Oldest first.
pub fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    files.retain(|path| path.extension().is_some_and(|own| own == "json"));
    files.sort();
    Ok(files)
}

pub struct DeadLetters {
    folder: PathBuf,
    /// Each sink's last file with events, and its last without. Locked while a file is written.
    newest: Mutex<BTreeMap<String, PathBuf>>,
}

pub struct Kept {
    pub file: PathBuf,
    pub is_new: bool,
    /// The files that were removed to make room.
    pub discarded: Vec<PathBuf>,
}

impl DeadLetters {
    pub fn new(data_dir: &Path) -> Self {
        Self { folder: data_dir.join(FOLDER), newest: Mutex::default() }
    }

    /// Returns once it is on the disk.
    pub fn keep(&self, mut letter: DeadLetter) -> durable::Result<Kept> {
        let mut newest = self.newest.lock();
        durable::make_folder(&self.folder)?;
        // `resend` holds this lock while it works on the files that it found.
        let folder = File::open(&self.folder)?;
        let kind = format!("{}{}", if letter.events.is_empty() { WITHOUT_EVENTS } else { "" }, letter.sink);
        let small = newest.get(&kind).filter(|path| size(path) < SMALL_FILE && folder.try_lock().is_ok());
        let earlier = small.and_then(|path| Some((path.clone(), DeadLetter::read(path).ok()?)));
        let (file, is_new) = match earlier.filter(|(_, earlier)| earlier.is_like(&letter)) {
            Some((path, mut earlier)) => {
                earlier.events.append(&mut letter.events);
                earlier.points.append(&mut letter.points);
                earlier.other_points.append(&mut letter.other_points);
                earlier.traffic.append(&mut letter.traffic);
                letter = earlier;
                (path, false)
            }
            None => {
                let name = format!("{}-{kind}.json", Timestamp::now());
                (self.folder.join(name.replace(':', "")), true)
            }
        };
        letter.refused = letter.events.len() as u64;
        letter.write(&file, "unfinished")?;
        newest.insert(kind, file.clone());
        Ok(Kept { discarded: trim(&self.folder, &file), file, is_new })
    }
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

fn trim(folder: &Path, newest: &Path) -> Vec<PathBuf> {
    let mut others = files_in(folder).unwrap_or_default();
    others.retain(|path| path != newest);
    others.sort_by_key(|path| {
        path.file_name().is_some_and(|name| !name.to_string_lossy().contains(WITHOUT_EVENTS))
    });
    let (mut files, mut bytes) = (1, size(newest));
    let is_removed = |path: &PathBuf| {
        (files, bytes) = (files + 1, bytes + size(path));
        (bytes > MAX_BYTES || files > MAX_FILES) && fs::remove_file(path).is_ok()
    };
    others.into_iter().rev().filter(is_removed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_go_past_the_limit_and_others_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["0.txt", "1.json", "2.json", "3.json"] {
            File::create(folder.path().join(name)).unwrap().set_len(MAX_BYTES / 2).unwrap();
        }
        assert_eq!(trim(folder.path(), &folder.path().join("3.json")), [folder.path().join("1.json")]);
        let is_kept = ["0.txt", "1.json", "2.json", "3.json"].map(|name| folder.path().join(name).exists());
        assert_eq!(is_kept, [true, false, true, true]);
    }

    #[test]
    fn traffic_makes_room_before_any_event_does() {
        let folder = tempfile::tempdir().unwrap();
        let files =
            ["1-kafka.json", "2-traffic-kafka.json", "3-traffic-kafka.json"].map(|it| folder.path().join(it));
        files.iter().for_each(|file| File::create(file).unwrap().set_len(MAX_BYTES / 2).unwrap());
        assert_eq!(trim(folder.path(), &files[2]), [files[1].clone()]);
    }

    #[test]
    fn small_batches_share_a_file_unless_it_is_being_resent() {
        let data = tempfile::tempdir().unwrap();
        let dead_letters = DeadLetters::new(data.path());
        let keep = |event: u64| {
            let letter = DeadLetter::new("kafka", "test", &format!("dropped={event}"));
            let file = dead_letters.keep(DeadLetter { events: vec![event.into()], ..letter }).unwrap().file;
            DeadLetter::read(&file).unwrap().events
        };
        keep(1);
        assert_eq!(keep(2), [1, 2]);
        let folder = File::open(data.path().join(FOLDER)).unwrap();
        folder.lock().unwrap();
        assert_eq!(keep(3), [3]);
    }
}
