//! How far the lists have been turned into events. Stored with those events, it lets a later run take each
//! essential report once.

use hopscope_model::Timestamp;
use hopscope_wire::control::ListPositions;
use hopscope_wire::dta::Origin;
use hopscope_wire::record::Record;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// Two for each reporter's boot. Past it, the one that has been silent longest is forgotten.
const MAX_STREAMS: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    version: u32,
    pub lists: ListPositions,
    /// Sorted by origin and list.
    streams: Vec<Progress>,
    /// The streams that made room since it was read.
    #[serde(skip)]
    pub(crate) forgotten: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Progress {
    origin: Origin,
    list: usize,
    stamp: u32,
    /// The latest time of any record, in nanoseconds.
    time: u64,
}

impl Default for Bookmark {
    fn default() -> Self {
        Self { version: VERSION, lists: ListPositions::default(), streams: Vec::new(), forgotten: 0 }
    }
}

impl Bookmark {
    /// `None` if the text is damaged or of a later version.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|bookmark: &Self| bookmark.version == VERSION)
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub(crate) fn stamp(&self, origin: Origin, list: usize) -> Option<u32> {
        self.position(origin, list).ok().map(|at| self.streams[at].stamp)
    }

    fn position(&self, origin: Origin, list: usize) -> Result<usize, usize> {
        self.streams.binary_search_by_key(&(origin, list), |known| (known.origin, known.list))
    }

    /// Whether an ordered record is new, and not one that its reporter sent again to a restarted translator.
    pub(crate) fn admits(&mut self, list: usize, record: &Record<'_>) -> bool {
        let Record { origin, stamp, time: Timestamp(time), .. } = *record;
        match self.position(origin, list) {
            Ok(at) => {
                let known = &mut self.streams[at];
                // The time settles it when the stamps have wrapped since the last entry.
                let is_new = stamp.wrapping_sub(known.stamp) as i32 > 0 || time > known.time;
                if is_new {
                    (known.stamp, known.time) = (stamp, known.time.max(time));
                }
                is_new
            }
            Err(at) => {
                self.streams.insert(at, Progress { origin, list, stamp, time });
                if self.streams.len() > MAX_STREAMS {
                    self.forgotten += 1;
                    let others = (0..self.streams.len()).filter(|other| *other != at);
                    self.streams.remove(others.min_by_key(|other| self.streams[*other].time).unwrap_or(0));
                }
                true
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use hopscope_model::LinkKey;
    use hopscope_wire::record::Content;

    use super::*;

    #[test]
    fn a_stream_that_makes_room_is_counted() {
        let mut bookmark = Bookmark::default();
        for reporter in 0..MAX_STREAMS as u16 + 3 {
            let content = Content::Link { link: LinkKey::new(1, None), utilization: 0 };
            let (origin, time) = (Origin { reporter, epoch: 1 }, Timestamp(reporter.into()));
            let record = Record {
                origin,
                stamp: 1,
                time,
                refresh: false,
                keeps_time: true,
                is_ordered: true,
                content,
            };
            assert!(bookmark.admits(0, &record));
        }
        assert_eq!(bookmark.forgotten, 3);
    }

    #[test]
    fn a_stored_bookmark_of_version_1_still_tells_repeats_from_news() {
        let text = r#"{"version":1,"lists":{"memory":5,"tails":[0,1,2]},
            "streams":[{"origin":{"reporter":1,"epoch":2},"list":1,"stamp":7,"time":100}]}"#;
        let mut bookmark = Bookmark::parse(text).unwrap();
        let mut admits = |list, stamp, time| {
            let content = Content::Link { link: LinkKey::new(1, None), utilization: 0 };
            let (origin, time) = (Origin { reporter: 1, epoch: 2 }, Timestamp(time));
            bookmark.admits(
                list,
                &Record { origin, stamp, time, refresh: false, keeps_time: true, is_ordered: true, content },
            )
        };
        let answers =
            [admits(1, 7, 100), admits(2, 7, 100), admits(1, 8, 90), admits(1, 8, 90), admits(1, 3, 101)];
        assert_eq!(answers, [false, true, true, false, true]);
        assert!(Bookmark::parse(&text.replace("\"version\":1", "\"version\":2")).is_none());
    }
}
