//! Where flows went. An entry begins a flow's span on a route or ends it, or gives the members of a set.
//!
//! A refresh adds an entry only if the chapter has yet to name its flow. Otherwise it extends the chapter's validity,
//! and with that every span in it.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap};
use hopscope_journal::readers::Readers;
use hopscope_journal::{Decoder, RowEncoder, TimeOffset};
use hopscope_model::{
    Body, Event, FlowKey, FlowSets, Path, PathHop, PathSet, Reason, SetId, Span, Timestamp,
};
use rusqlite::Result;

use crate::chapters::{Chapter, Log};
use crate::kind::Kind;

/// An entry's first byte is the place of its reason here, or [`SET`].
pub const REASONS: [Reason; 4] = [Reason::New, Reason::Change, Reason::Refresh, Reason::Expired];
const SET: u8 = 4;
/// A set is announced up to this long after the first flow names it.
const SET_DELAY: Span = Span::from_secs(2);

pub fn reason_code(reason: Reason) -> u8 {
    REASONS.iter().position(|known| *known == reason).unwrap_or(0) as u8
}

/// A path, and the set that it is one of. A chapter spells each out once, and then names it by a number.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub path: Path,
    pub set: Option<SetId>,
}

/// The numbers of a chapter's routes, by 128 bits of hash. Whole routes would take four times the cache.
#[derive(Default)]
struct RouteNumbers {
    numbers: HashMap<[u64; 2], usize>,
    hashers: [DefaultHashBuilder; 2],
}

impl RouteNumbers {
    #[inline]
    fn key_of(&self, path: &[PathHop], set: Option<SetId>) -> [u64; 2] {
        // A word for each hop, since an event's path has no latencies.
        self.hashers.each_ref().map(|hasher| {
            let mut hasher = hasher.build_hasher();
            hasher.write_u64(set.map_or(0, |set| set.0.get()));
            path.iter().for_each(|hop| hasher.write_u64(hop.step()));
            hasher.write_usize(path.len());
            hasher.finish()
        })
    }

    fn write(&mut self, out: &mut RowEncoder, path: &[PathHop], set: Option<SetId>) {
        let next = self.numbers.len();
        let number = *self.numbers.entry(self.key_of(path, set)).or_insert(next);
        out.number(number as u64);
        if number == next {
            out.path(path);
            out.number(set.map_or(0, |set| set.0.get()));
        }
    }
}

pub struct PathWriter {
    pub log: Log,
    routes: RouteNumbers,
    /// As the chapter last gave them.
    sets: HashMap<SetId, Arc<PathSet>>,
    serial: u64,
}

/// By a quarter, and by more than chance would move it.
fn has_a_share_moved(old: &PathSet, new: &PathSet) -> bool {
    let reports = new.reports().max(1) as f64;
    let has_moved = |(old, new): (f64, f64)| (old - new).abs() > old / 4.0 + 4.0 * (old / reports).sqrt();
    old.shares().zip(new.shares()).any(|((_, old), (_, new))| has_moved((old.into(), new.into())))
        || new.reports() / 4 > old.reports()
}

impl Default for PathWriter {
    fn default() -> Self {
        Self { log: Log::new(Kind::Paths), routes: RouteNumbers::default(), sets: HashMap::new(), serial: 0 }
    }
}

impl PathWriter {
    pub fn begin_chapter(&mut self) {
        self.log.begin_chapter();
        self.routes.numbers.clear();
        self.sets.clear();
        self.serial = 0;
    }

    pub fn add(&mut self, event: &Event, first_seen: Timestamp) {
        let Body::FlowPath { flow, path, previous, sets } = &event.body else { return };
        let out = self.log.entry(event.time);
        out.bytes([reason_code(event.reason)]);
        out.flow(flow);
        if event.reason == Reason::Expired {
            return;
        }
        out.difference(event.id.serial, std::mem::replace(&mut self.serial, event.id.serial));
        out.number(event.time.since(first_seen).0);
        self.routes.write(out, path, sets.current);
        if event.reason == Reason::Change {
            self.routes.write(out, previous.as_deref().map_or(&[], |path| path), sets.previous);
        }
    }

    pub fn observe_set(&mut self, event: &Event, set: &Arc<PathSet>) {
        let is_known = self.sets.get(&set.id).is_some_and(|known| !has_a_share_moved(known, set));
        match event.reason {
            Reason::Refresh if is_known => return,
            Reason::Expired => self.sets.remove(&set.id),
            _ => self.sets.insert(set.id, set.clone()),
        };
        let out = self.log.entry(event.time);
        out.bytes([SET]);
        out.push(event, TimeOffset::default());
    }
}

/// A flow's entry.
#[derive(Clone, Copy)]
pub struct Statement {
    pub time: Timestamp,
    pub serial: u64,
    pub reason: Reason,
    pub first_seen: Timestamp,
    route: usize,
    previous: Option<usize>,
}

impl Statement {
    /// The end of the span that this one began.
    pub fn expired_at(self, time: Timestamp) -> Self {
        Self { time, reason: Reason::Expired, previous: None, ..self }
    }
}

/// What the statements of some chapters refer to.
#[derive(Default)]
pub struct Routes {
    routes: Vec<Route>,
    /// For each set, the event that held at the time asked for, or else the first after it.
    pub sets: HashMap<SetId, Event>,
}

impl Routes {
    /// Gives `visit` the chapters' statements in the order written, at least as far as `time`.
    pub fn read(
        readers: &Readers,
        chapters: &[Chapter],
        time: Timestamp,
        mut visit: impl FnMut(FlowKey, Statement),
    ) -> Result<Self> {
        let mut all = Self::default();
        for chapter in chapters {
            let (first, mut serial) = (all.routes.len(), 0);
            chapter.blocks(readers, (Timestamp(0), time + SET_DELAY), true, |block| {
                block.entries(|at, entry| {
                    let tag = entry.byte()?;
                    if tag == SET {
                        return entry.entry().map(|set| all.add_set(set.event, time));
                    }
                    let (reason, flow) = (*REASONS.get(usize::from(tag))?, entry.flow()?);
                    let mut statement =
                        Statement { time: at, serial, reason, first_seen: at, route: 0, previous: None };
                    if reason != Reason::Expired {
                        serial = entry.difference(serial)?;
                        (statement.serial, statement.first_seen) = (serial, at - Span(entry.number()?));
                        statement.route = all.read_route(entry, first)?;
                    }
                    if reason == Reason::Change {
                        statement.previous = Some(all.read_route(entry, first)?);
                    }
                    visit(flow, statement);
                    Some(())
                })
            })?;
        }
        Ok(all)
    }

    fn read_route(&mut self, entry: &mut Decoder<'_>, first: usize) -> Option<usize> {
        let at = first.checked_add(entry.number()?)?;
        if at == self.routes.len() {
            let (path, set) = (entry.path()?, entry.number::<u64>()?.try_into().ok().map(SetId));
            self.routes.push(Route { path, set });
        }
        Some(at).filter(|at| *at < self.routes.len())
    }

    fn add_set(&mut self, event: Event, time: Timestamp) {
        let Body::PathSet(set) = &event.body else { return };
        let is_better = |known: &Event| event.time <= time && (known.time <= event.time || known.time > time);
        if self.sets.get(&set.id).is_none_or(is_better) {
            self.sets.insert(set.id, event);
        }
    }

    /// Of a statement that is no expiry.
    pub fn of(&self, statement: &Statement) -> &Route {
        &self.routes[statement.route]
    }

    pub fn set_of(&self, statement: &Statement) -> Option<&Arc<PathSet>> {
        if let Body::PathSet(set) = &self.sets.get(&self.of(statement).set?)?.body { Some(set) } else { None }
    }

    pub fn passes(&self, statement: &Statement, node_id: u32) -> bool {
        self.of(statement).path.iter().any(|hop| hop.node_id == node_id)
            || self.set_of(statement).is_some_and(|set| set.has_node(node_id))
    }

    /// As the journal had it, with its ID.
    pub fn event(&self, flow: FlowKey, statement: &Statement) -> Event {
        let (Route { path, set }, left) =
            (self.of(statement).clone(), statement.previous.map(|at| &self.routes[at]));
        let previous = left.filter(|left| !left.path.is_empty()).map(|left| Box::new(left.path.clone()));
        let sets = FlowSets { current: set, previous: left.and_then(|left| left.set) };
        Event::new(
            statement.serial,
            statement.time,
            statement.reason,
            Body::FlowPath { flow, path, previous, sets },
        )
    }
}
