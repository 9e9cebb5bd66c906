//! One set of paths: its members, how much each is used, and when it is due to be sent.

use hashbrown::HashMap;
use hopscope_model::{
    Edge, LinkKey, MAX_MEMBERS, Member, Path, PathHop, PathSet, SetId, Span, Timestamp, hole_at,
};

/// A set is first sent when it is this old, by when most of its members have shown.
const FIRST_SENT: Span = Span::from_secs(1);
/// A set must have had moves in this many rounds before its shares mean anything.
const SETTLED_ROUNDS: u32 = 4;
/// Counts are halved at a refresh once they are this many for each member.
const AMPLE: u64 = 256;

/// How much of a packet's path a member is. A set shows the best kind that has a fair part of its reports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Whole,
    /// One postcard between the nodes that all of its flow's packets pass.
    Filled,
    /// The same, with nodes missing.
    Holed,
}

pub struct Way {
    /// Each with the lowest latency that is usual there. The last has no port.
    pub hops: Path,
    pub hash: u64,
    pub kind: Kind,
    pub is_live: bool,
    /// In this round.
    pub is_seen: bool,
    pub last_seen: Timestamp,
    pub reports: u64,
    /// How often a flow has moved to it.
    pub arrivals: u64,
    /// The sum and the number of the latencies since the last refresh.
    pub latencies: (u64, u64),
    pub silence: super::links::Silence,
}

pub struct Set {
    pub id: SetId,
    places: HashMap<u64, u16>,
    /// One that is no longer live keeps its place, by which flows remember it.
    pub ways: Vec<Way>,
    pub unlisted: u64,
    pub flows: u32,
    /// The longest run of a flow on one member.
    pub longest_run: u32,
    pub round: Round,
    /// The rounds in which flows have moved.
    pub busy_rounds: u32,
    pub last_seen: Timestamp,
    created: Timestamp,
    /// Of the last report that it was sent with.
    sent: Option<Timestamp>,
    refreshed: Timestamp,
    /// The collector lacks some reports, or cannot wait for what it lacks.
    pub is_unsent: bool,
    pub is_urgent: bool,
}

/// What a set's flows have done in this round.
#[derive(Default)]
pub struct Round {
    pub is_active: bool,
    /// It had no room for a path.
    is_full: bool,
    pub moves: u32,
    /// How often a flow has outstayed the longest run.
    pub stays: u32,
    /// The members that those flows have ever used, by [`bit`].
    pub users: u64,
}

/// Members past the 64th share a bit with others.
#[inline]
pub fn bit(place: usize) -> u64 {
    1 << (place % 64)
}

impl Way {
    pub fn edges(&self) -> impl Iterator<Item = Edge> {
        let first_hole = hole_at(&self.hops).unwrap_or(usize::MAX);
        let edges = (1..).zip(self.hops.array_windows()).map(move |(next, [from, to])| Edge {
            from: LinkKey::new(from.node_id, from.egress_port()),
            // Only the first hole is marked.
            to: (next < first_hole).then_some(to.node_id),
        });
        edges.filter(|edge| edge.to.is_some() || edge.from.egress_port().is_some())
    }
}

impl Set {
    pub fn new(id: SetId, time: Timestamp) -> Self {
        Self {
            id,
            places: HashMap::new(),
            ways: Vec::new(),
            unlisted: 0,
            flows: 0,
            longest_run: 1,
            round: Round::default(),
            busy_rounds: 0,
            last_seen: time,
            created: time,
            sent: None,
            refreshed: time,
            is_unsent: false,
            is_urgent: false,
        }
    }

    pub fn is_settled(&self) -> bool {
        self.busy_rounds >= SETTLED_ROUNDS
    }

    pub fn live(&self) -> impl Iterator<Item = (usize, &Way)> {
        self.ways.iter().enumerate().filter(|(_, way)| way.is_live)
    }

    #[inline]
    pub fn place_of(&self, hash: u64) -> Option<usize> {
        self.places.get(&hash).map(|place| usize::from(*place))
    }

    /// `None` if there is no room. Without `may_grow`, only the place of a former member is.
    #[cold]
    pub fn admit(&mut self, hash: u64, hops: &[PathHop], is_fragment: bool, may_grow: bool) -> Option<usize> {
        let place = match may_grow && self.ways.len() < MAX_MEMBERS {
            true => self.ways.len(),
            false if self.round.is_full => return None,
            false => {
                let former = self.ways.iter().position(|way| !way.is_live);
                self.round.is_full = former.is_none();
                former?
            }
        };
        let mut hops = Path::from_slice(hops);
        let last = hops.last_mut()?;
        *last = PathHop::new(last.node_id, None, None).before_hole(last.is_before_hole());
        let kind = match hole_at(&hops) {
            _ if !is_fragment => Kind::Whole,
            None => Kind::Filled,
            Some(_) => Kind::Holed,
        };
        let (last_seen, reports, arrivals, latencies, silence) = Default::default();
        let way = Way {
            hops,
            hash,
            kind,
            is_live: true,
            is_seen: false,
            last_seen,
            reports,
            arrivals,
            latencies,
            silence,
        };
        match self.ways.get_mut(place) {
            Some(former) => _ = self.places.remove(&std::mem::replace(former, way).hash),
            None => self.ways.push(way),
        }
        self.places.insert(hash, place as u16);
        Some(place)
    }

    /// The waits grow from [`FIRST_SENT`] to the refresh period, so that learning costs few events.
    pub fn is_due(&self, now: Timestamp, refresh: Span) -> bool {
        let (since, wait) = match self.sent {
            None => (self.created, FIRST_SENT),
            Some(sent) => (sent, sent.distance_to(self.created).max(FIRST_SENT).times(4)),
        };
        self.is_urgent || self.is_unsent && now.distance_to(since) >= wait.min(refresh)
    }

    /// The set as it is to be exported, and whether that is a refresh.
    pub fn take_for_sending(&mut self, now: Timestamp, refresh: Span) -> (PathSet, bool) {
        let reports_of =
            |kind| self.live().filter(|(_, way)| way.kind <= kind).map(|(_, way)| way.reports).sum::<u64>();
        let all = reports_of(Kind::Holed);
        let shown = [Kind::Whole, Kind::Filled].into_iter().find(|kind| 8 * reports_of(*kind) >= all);
        let member = |(_, way): (_, &Way)| Member {
            path: way.hops.iter().map(|hop| hop.with_latency(None)).collect(),
            reports: way.reports,
            latency: way.latencies.0.checked_div(way.latencies.1),
        };
        let members = self.live().filter(|(_, way)| shown.is_none_or(|kind| way.kind <= kind)).map(member);
        let set = PathSet { id: self.id, members: members.collect(), unlisted: self.unlisted };
        (self.sent, self.is_unsent, self.is_urgent) = (Some(now), false, false);
        let is_refresh = now.distance_to(self.refreshed) >= refresh;
        if is_refresh {
            self.age(now);
        }
        (set, is_refresh)
    }

    /// Lets the shares follow the traffic, and a path that was taken once drop out.
    fn age(&mut self, now: Timestamp) {
        self.refreshed = now;
        let is_ample =
            self.live().map(|(_, way)| way.arrivals).sum::<u64>() >= AMPLE * self.live().count() as u64;
        self.unlisted >>= u32::from(is_ample);
        self.longest_run -= self.longest_run / 16;
        for way in &mut self.ways {
            // The mean so far stays as one reading, for a member that is seldom used.
            way.latencies = way.latencies.0.checked_div(way.latencies.1).map_or((0, 0), |mean| (mean, 1));
            way.reports >>= u32::from(is_ample);
            way.arrivals >>= u32::from(is_ample);
            way.is_live &= way.reports > 0;
        }
    }
}
