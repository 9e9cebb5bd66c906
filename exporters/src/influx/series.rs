//! Bounds the series whose tags come from the network. The file `influx-series` lists them across restarts,
//! with the tag that sets them apart from another collector's.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::{ExportError, InfluxConfig};
use parking_lot::Mutex;

const VERSION: u32 = 1;
/// How the line with the tag `collector_id` begins. No key of a series has a bare space.
const ID_LINE: &str = "collector_id ";

/// The ledger has room of its own, so that it can still show what fills the rest.
const LEDGER_SERIES: usize = 10_000;

pub struct Series {
    /// The value of the tag `collector_id`, or empty for none.
    pub collector_id: String,
    limit: usize,
    known: Mutex<Known>,
    file: Mutex<ListFile>,
}

#[derive(Default)]
struct Known {
    of_network: HashSet<Box<str>>,
    of_ledger: HashSet<Box<str>>,
    /// How many of the network's are of statistics.
    of_statistics: usize,
    /// The lines that have yet to go to the file.
    added: String,
    points_overflowed: u64,
}

struct ListFile {
    path: PathBuf,
    /// Of its whole lines. Whatever follows them is written over.
    length: u64,
    unwritten: String,
    is_failing: bool,
}

impl Known {
    /// The set that a series belongs in, and the limit of that set.
    fn pool(&mut self, key: &str, limit: usize) -> (&mut HashSet<Box<str>>, usize) {
        if key.starts_with("ledger") {
            (&mut self.of_ledger, LEDGER_SERIES)
        } else {
            (&mut self.of_network, limit)
        }
    }
}

impl Series {
    /// With `needs_id`, it makes up a `collector_id` if the file has none.
    pub fn open(data_dir: &Path, config: &InfluxConfig, needs_id: bool) -> Result<Self, ExportError> {
        let path = data_dir.join("influx-series");
        let stored = match fs::read(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(ExportError::Unusable(path, error));
            }
            stored => stored.unwrap_or_default(),
        };
        let text = stored.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let text = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        let collector_id = match text.lines().find_map(|line| line.strip_prefix(ID_LINE)) {
            Some(collector_id) => collector_id.to_owned(),
            None if needs_id => format!("{:08x}", RandomState::new().hash_one(data_dir) >> 32),
            None => String::new(),
        };
        // Another database, or another ID, has none of these series.
        let mut heading = format!("version {VERSION}, database {}\n", config.database);
        if !collector_id.is_empty() {
            heading.extend([ID_LINE, collector_id.as_str(), "\n"]);
        }
        let (keys, length, unwritten) = match text.strip_prefix(&heading) {
            Some(keys) => (keys, text.len() as u64, String::new()),
            None => ("", 0, heading),
        };
        let mut known = Known::default();
        for key in keys.lines() {
            known.pool(key, 0).0.insert(key.into());
            known.of_statistics +=
                usize::from(key.split(',').next().is_some_and(|it| it.ends_with("_statistics")));
        }
        let file = ListFile { path, length, unwritten, is_failing: false };
        Ok(Self { collector_id, limit: config.max_series, known: Mutex::new(known), file: Mutex::new(file) })
    }

    /// Whether a point may go to the series `key`. One that may not is counted.
    pub fn admit(&self, key: &str) -> bool {
        let mut known = self.known.lock();
        let (pool, limit) = known.pool(key, self.limit);
        if pool.contains(key) {
            return true;
        }
        if pool.len() < limit {
            pool.insert(key.into());
            known.added.extend([key, "\n"]);
            return true;
        }
        known.points_overflowed += 1;
        if known.points_overflowed == 1 {
            drop(known);
            tracing::warn!(
                "influx has its limit of {limit} series, so the points of further ones, such as {key}, go to series tagged `overflow`; see influx.max_series"
            );
        }
        false
    }

    /// Statistics leave most of the series to events, and the last of their own share to nodes.
    pub fn admit_statistics(&self, key: &str) -> bool {
        let mut known = self.known.lock();
        if known.of_network.contains(key) {
            return true;
        }
        let share = if key.starts_with("node_") { self.limit / 3 } else { self.limit * 3 / 10 };
        let has_room = known.of_statistics < share && known.of_network.len() < self.limit;
        if has_room {
            known.of_network.insert(key.into());
            known.of_statistics += 1;
            known.added.extend([key, "\n"]);
        }
        has_room
    }

    /// Comes before the points are sent, so that a repeat after a crash puts each in the same series.
    pub fn save(&self) {
        let mut file = self.file.lock();
        let added = std::mem::take(&mut self.known.lock().added);
        if added.is_empty() && file.unwritten.is_empty() {
            return;
        }
        file.unwritten += &added;
        let outcome = file.append();
        if let (Err(error), false) = (&outcome, file.is_failing) {
            tracing::warn!("cannot write {}, and will try again: {error}", file.path.display());
        }
        file.is_failing = outcome.is_err();
    }

    /// The series that count towards `influx.max_series`, and the points that found no room.
    pub fn counts(&self) -> (u64, u64) {
        let known = self.known.lock();
        (known.of_network.len() as u64, known.points_overflowed)
    }
}

impl ListFile {
    fn append(&mut self) -> io::Result<()> {
        let mut file = File::options().create(true).append(true).mode(0o600).open(&self.path)?;
        file.set_len(self.length.min(file.metadata()?.len()))?;
        file.write_all(self.unwritten.as_bytes())?;
        file.sync_data()?;
        self.length += std::mem::take(&mut self.unwritten).len() as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_outlives_a_torn_line_but_not_a_change_of_database() {
        let folder = tempfile::tempdir().unwrap();
        let admitted = |database: &str, keys: [&str; 3]| {
            let config = InfluxConfig { database: database.into(), max_series: 2, ..InfluxConfig::default() };
            let series = Series::open(folder.path(), &config, false).unwrap();
            let admitted = keys.map(|key| series.admit(key));
            series.save();
            admitted
        };
        assert_eq!(admitted("one", ["a", "a", "a"]), [true; 3]);
        let mut file = File::options().append(true).open(folder.path().join("influx-series")).unwrap();
        file.write_all(b"torn\xc3").unwrap();
        assert_eq!(admitted("one", ["b", "c", "ledger_sender"]), [true, false, true]);
        assert_eq!(admitted("one", ["c", "b", "a"]), [false, true, true]);
        assert_eq!(admitted("two", ["c", "d", "a"]), [true, true, false]);
    }

    #[test]
    fn a_collectors_id_is_saved_before_any_series_and_outlives_a_change_of_database() {
        let folder = tempfile::tempdir().unwrap();
        let id = |database: &str, needs_id| {
            let config = InfluxConfig { database: database.into(), ..InfluxConfig::default() };
            let series = Series::open(folder.path(), &config, needs_id).unwrap();
            series.save();
            assert_eq!(series.counts(), (0, 0));
            series.collector_id
        };
        assert_eq!(id("one", false), "");
        let first = id("one", true);
        assert_eq!(first.len(), 8);
        assert_eq!([id("one", true), id("one", false), id("two", false)], [first.as_str(); 3]);
    }
}
