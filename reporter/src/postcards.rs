//! Decides which postcards go on to the translator, which joins them into paths.

use hopscope_detect::Rules;
use hopscope_model::{FlowKey, FlowTable, MAX_HOPS, PathHop, Span, Timestamp};
use hopscope_wire::dta::Postcard;
use hopscope_wire::int::{PacketMarks, Report, TimeUnit};
use smallvec::SmallVec;

use crate::ReporterConfig;
use crate::outbox::Outbox;

/// An unchanged hop is sent again this often, or the translator would take it for gone.
const KEEP_ALIVE: Span = Span::from_secs(1);
/// A flow that has turned this often, never with this long a calm between, may be spread. All its postcards go on.
const TURNS: u8 = 3;
const CALM: Span = Span::from_secs(10);

/// What was last sent of one node of a flow.
struct Sent {
    hop: PathHop,
    hop_limit: u8,
    time: Timestamp,
    /// Another node has told of a new way since, and may have pushed this one off the path.
    is_in_doubt: bool,
    /// No other node has been heard at its hop limit since.
    is_latest: bool,
    skipped: u8,
}

#[derive(Default)]
struct Nodes {
    sent: SmallVec<[Sent; 3]>,
    turns: u8,
    /// In seconds, which keeps the flow as small as it can be.
    turned: u32,
}

pub struct Postcards {
    table: FlowTable<Nodes>,
    filter: bool,
    appends: bool,
    copies: u8,
    pub untracked: u64,
}

impl Postcards {
    pub fn new(config: &ReporterConfig) -> Self {
        let ReporterConfig { filter, append_flow_changes: appends, copies, .. } = *config;
        Self { table: FlowTable::new(config.max_flows), filter, appends, copies, untracked: 0 }
    }

    /// `None` unless the report is a postcard. `hop` is its one hop, as it is exported.
    pub fn postcard_of(
        &self,
        time: Timestamp,
        report: &Report<'_>,
        hop: PathHop,
        unit: Option<TimeUnit>,
    ) -> Option<Postcard> {
        let PacketMarks { hop_limit, fingerprint, .. } = report.packet.filter(|_| report.is_postcard())?;
        let clock = report
            .local_hop()?
            .ingress_time()
            .zip(unit)
            .map(|(ticks, unit)| (ticks as u32).wrapping_mul(unit.nanoseconds()));
        Some(self.postcard(time, report.flow, hop, (hop_limit, fingerprint), clock))
    }

    #[inline]
    pub fn postcard(
        &self,
        time: Timestamp,
        flow: FlowKey,
        hop: PathHop,
        (hop_limit, fingerprint): (u8, u32),
        clock: Option<u32>,
    ) -> Postcard {
        let Self { appends, copies, .. } = *self;
        Postcard {
            flow,
            hop,
            hop_limit,
            fingerprint,
            clock,
            time,
            is_news: false,
            is_extra: false,
            skipped: 0,
            appends,
            copies,
        }
    }

    /// Holds a postcard back if [`Self::observe`] certainly would. Changes nothing if it answers `false`.
    #[inline(never)]
    pub fn skip_if_quiet(
        &mut self,
        time: Timestamp,
        flow: &FlowKey,
        hop: &PathHop,
        hop_limit: u8,
        rules: &Rules,
    ) -> bool {
        let Some(position) = self.table.find(self.table.hash(flow), flow) else { return false };
        let Nodes { sent: nodes, turns, .. } = self.table.value_mut(position);
        let Some(sent) = nodes.iter_mut().find(|sent| sent.hop.node_id == hop.node_id) else { return false };
        let is_quiet = self.filter
            && *turns < TURNS
            && hop.egress_port().is_some()
            && (sent.hop.step(), sent.hop_limit) == (hop.step(), hop_limit)
            && !sent.is_in_doubt
            && time.distance_to(sent.time) < KEEP_ALIVE
            && !has_latency_changed(sent.hop, *hop, rules);
        sent.skipped = sent.skipped.saturating_add(is_quiet.into());
        is_quiet
    }

    /// Returns whether it was sent.
    pub fn observe(&mut self, postcard: Postcard, rules: &Rules, outbox: &mut Outbox) -> bool {
        let Postcard { flow, hop, hop_limit, time, .. } = postcard;
        let hash = self.table.hash(&flow);
        let Some(position) =
            self.table.find(hash, &flow).or_else(|| self.table.insert(hash, flow, Nodes::default()))
        else {
            self.untracked += 1;
            outbox.send_postcard(postcard);
            return true;
        };
        let Nodes { sent: nodes, turns, turned } = self.table.value_mut(position);
        let at = nodes.iter().position(|sent| sent.hop.node_id == hop.node_id);
        let known = at.map(|at| &nodes[at]);
        let has_moved = known
            .is_none_or(|sent| (sent.hop.egress_port(), sent.hop_limit) != (hop.egress_port(), hop_limit));
        let is_news = has_moved || known.is_some_and(|sent| has_latency_changed(sent.hop, hop, rules));
        let is_due = known.is_some_and(|sent| sent.is_in_doubt || time.distance_to(sent.time) >= KEEP_ALIVE);
        let (skipped, may_be_back) = known.map_or((0, false), |sent| (sent.skipped, sent.is_in_doubt));
        let has_turned = known.is_some_and(|sent| sent.hop.egress_port() != hop.egress_port());
        // Without ports, only the nodes that follow each other at one hop limit show a turn.
        let is_rival =
            |sent: &Sent| sent.is_latest && sent.hop_limit == hop_limit && sent.hop.node_id != hop.node_id;
        let is_displacing = hop.egress_port().is_none() && nodes.iter().any(is_rival);
        let second = (time.0 / 1_000_000_000) as u32;
        if Span::from_secs(second.abs_diff(*turned).into()) > CALM {
            *turns = 0;
        }
        if is_displacing || has_turned {
            (*turns, *turned) = (turns.saturating_add(1), second);
            for sent in nodes.iter_mut().filter(|sent| sent.hop_limit == hop_limit) {
                sent.is_latest = sent.hop.node_id == hop.node_id;
            }
        }
        let is_extra = self.filter && !(is_news || is_due || is_displacing && *turns >= TURNS);
        if is_news || is_due {
            // A node that was in doubt may be back on the path, and those behind it must then be heard after it.
            nodes
                .iter_mut()
                .for_each(|sent| sent.is_in_doubt |= has_moved || may_be_back && sent.hop_limit < hop_limit);
            // The node that has been silent for longest is first.
            if let Some(at) = at.or((nodes.len() == 2 * MAX_HOPS).then_some(0)) {
                nodes.remove(at);
            }
            nodes.push(Sent { hop, hop_limit, time, is_in_doubt: false, is_latest: true, skipped: 0 });
        } else if let Some(at) = at {
            let is_held_back = is_extra && *turns < TURNS;
            nodes[at].skipped = if is_held_back { skipped.saturating_add(1) } else { 0 };
            if is_held_back {
                return false;
            }
        }
        outbox.send_postcard(Postcard { is_news, is_extra, skipped, ..postcard });
        true
    }

    /// Forgets the silent flows in the share of the table that `elapsed` stands for.
    pub fn forget_silent(&mut self, now: Timestamp, elapsed: Span) {
        const SILENCE: Span = KEEP_ALIVE.times(4);
        let is_silent = |sent: &Sent| now.distance_to(sent.time) >= SILENCE;
        self.table.sweep(
            elapsed.0 as f64 / SILENCE.0 as f64,
            |nodes| nodes.sent.iter().all(is_silent),
            |_, _| {},
        );
    }
}

#[inline(always)]
fn has_latency_changed(sent: PathHop, seen: PathHop, rules: &Rules) -> bool {
    match (sent.latency(), seen.latency()) {
        (Some(was), Some(is)) => {
            let (was, is) = (was.into(), is.into());
            // Only the collector knows the rest of the path.
            rules.is_hop_news(&seen, was, is) || rules.least_flow_latency.is_crossed(was, is)
        }
        (sent, seen) => sent.is_none() && seen.is_some(),
    }
}
