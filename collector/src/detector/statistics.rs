//! Gathers the reporters' statistics into batches, and sees to it that a restart neither loses nor doubles them.

use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashMap;
use hopscope_detect::MAX_PORT_KEYS;
use hopscope_model::statistics::{Batch, NodePair, interval_of};
use hopscope_model::{LinkKey, PathHop, Timestamp};
use hopscope_wire::memory::SizeClass;
use hopscope_wire::record::Record;

use super::{Outcome, Refused};
use crate::Bookmark;

/// The list that statistics come by.
pub const LIST: usize = SizeClass::Large as usize;
/// Batches are handed on early at this many rows.
const MAX_ROWS: usize = 32_768;

pub trait StatisticsSink: Send {
    /// The bookmark is stored together with the batches. May block, which holds up the drain.
    fn submit(&self, batches: Vec<Batch>, bookmark: Option<String>);

    /// The last one that was stored, in this run or an earlier one.
    fn bookmark(&self) -> Option<String>;
}

/// Where a port lies on a path, which a postcard does not say.
#[derive(Clone, Copy)]
struct Place {
    next_node: Option<u32>,
    is_first: bool,
    is_last: bool,
}

#[derive(Default)]
pub struct Statistics {
    sink: Option<Box<dyn StatisticsSink>>,
    batches: BTreeMap<Timestamp, Batch>,
    rows: usize,
    /// Statistics are stored apart from events, and so have a bookmark of their own.
    bookmark: Bookmark,
    /// The first essential entry that is in `batches`.
    first_gathered: Option<u32>,
    /// The same for each submission that is not yet stored, with its bookmark.
    submitted: VecDeque<(u32, String)>,
    places: HashMap<LinkKey, Place>,
}

impl Statistics {
    pub fn send_to(&mut self, sink: Box<dyn StatisticsSink>) {
        self.bookmark = sink.bookmark().and_then(|text| Bookmark::parse(&text)).unwrap_or_default();
        self.sink = Some(sink);
    }

    /// Whether an essential record is new. `entry` is its place in the list.
    pub fn admits(&mut self, entry: u32, record: &Record<'_>) -> bool {
        let is_new = self.bookmark.admits(LIST, record);
        self.first_gathered = self.first_gathered.or(is_new.then_some(entry));
        is_new
    }

    pub fn streams_forgotten(&self) -> u64 {
        self.bookmark.forgotten
    }

    /// The translator has to keep the entries from here on, whatever the journal holds.
    pub fn first_unstored(&self) -> Option<u32> {
        self.submitted.front().map(|(entry, _)| *entry).or(self.first_gathered)
    }

    /// Returns whether [`Self::first_unstored`] has moved.
    pub fn note_stored(&mut self) -> bool {
        let sink = self.sink.as_ref().filter(|_| !self.submitted.is_empty());
        let Some(stored) = sink.and_then(|sink| sink.bookmark()) else { return false };
        let last = self.submitted.iter().position(|(_, bookmark)| *bookmark == stored);
        last.map(|last| self.submitted.drain(..=last)).is_some()
    }

    fn batch_at(&mut self, time: Timestamp) -> &mut Batch {
        self.batches.entry(interval_of(time)).or_insert_with(|| Batch::new(time))
    }

    pub(super) fn add_rows(&mut self, time: Timestamp, rows: &[u8]) -> Result<Outcome, Refused> {
        let batch = self.batch_at(time);
        batch.until = batch.until.max(time);
        let (before, outcome) = (batch.rows(), batch.add_rows(rows));
        self.rows += batch.rows() - before;
        self.flush_if_full();
        outcome.map(|()| Outcome::Applied).ok_or(Refused::NotARecord)
    }

    /// A drop report does not say where its packet was going, but the path of its flow does.
    pub(super) fn count_drop(&mut self, time: Timestamp, path: &[PathHop]) {
        if let Some((first, last)) = path.first().zip(path.last().filter(|last| !last.is_before_hole())) {
            let pair = NodePair { first: first.node_id, last: last.node_id };
            self.batch_at(time).pairs.entry(pair).or_default().drops += 1;
            self.rows += 1;
            self.flush_if_full();
        }
    }

    /// For a path that was joined from postcards.
    pub(super) fn learn_places(&mut self, path: &[PathHop]) {
        if self.places.len() >= MAX_PORT_KEYS {
            self.places.clear();
        }
        for (at, hop) in path.iter().enumerate() {
            let (next, is_whole) = (path.get(at + 1), !hop.is_before_hole());
            let next_node = next.filter(|_| is_whole).map(|next| next.node_id);
            let place = Place { next_node, is_first: at == 0, is_last: next.is_none() && is_whole };
            self.places.insert(LinkKey::new(hop.node_id, hop.egress_port()), place);
        }
    }

    fn flush_if_full(&mut self) {
        if self.rows + self.batches.len() >= MAX_ROWS {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let (mut batches, first) = (std::mem::take(&mut self.batches), self.first_gathered.take());
        self.rows = 0;
        let Some(sink) = self.sink.as_ref().filter(|_| !batches.is_empty()) else { return };
        for (queue, stats) in batches.values_mut().flat_map(|batch| &mut batch.queues) {
            if let Some(place) = self.places.get(&queue.link())
                && stats.next_node.is_none()
                && !stats.is_last
            {
                (stats.next_node, stats.is_first, stats.is_last) =
                    (place.next_node, place.is_first, place.is_last);
            }
        }
        let bookmark = first.map(|_| self.bookmark.to_text());
        self.submitted.extend(first.zip(bookmark.clone()));
        sink.submit(batches.into_values().collect(), bookmark);
    }
}
