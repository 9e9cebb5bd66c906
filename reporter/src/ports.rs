//! Decides which queue and link values go on, and follows each episode of congestion.

use std::num::NonZeroU32;

use hashbrown::HashMap;
use hopscope_detect::{Episode, LastExported, LocalRules, MAX_PORT_KEYS, Newest, Observed, Rules, Sent};
use hopscope_model::{LinkKey, QueueKey, Timestamp};
use hopscope_wire::int::{Hop, HopWords, reported};
use hopscope_wire::record::{Content, QueueSample};
use smallvec::SmallVec;

use crate::filling::{Filling, Passing};
use crate::outbox::Outbox;
use crate::quiet_ports::{Quiet, QuietPorts, WordRange};

/// The most that a queue word holds without being all ones.
pub const DEEPEST_IN_WORD: u32 = 0xff_fffe;

/// A link and its queues share an entry, so that a hop costs one lookup.
#[derive(Default)]
struct Port {
    utilization: LastExported,
    refreshed: Timestamp,
    /// Each with its rules, which are beside it so that they can be lent to it.
    queues: SmallVec<[(Queue, LocalRules); 1]>,
    rules: LocalRules,
}

#[derive(Default)]
struct Queue {
    id: u8,
    occupancy: LastExported,
    congestion: LastExported,
    refreshed: Timestamp,
    episode: Option<Box<OpenEpisode>>,
    filling: Option<Box<Filling>>,
    newest: Option<Box<Newest>>,
}

struct OpenEpisode {
    summary: Episode,
    last_sent: Timestamp,
}

#[derive(Default)]
pub struct Ports {
    pub quiet: QuietPorts,
    /// Of the report whose hops are being observed.
    pub sent: Option<Sent>,
    ports: HashMap<LinkKey, Port>,
    /// Links and queues together.
    key_count: usize,
    /// Queues that may be in an episode, in the order in which their episodes began.
    congested: Vec<QueueKey>,
    pub untracked: u64,
    /// Senders that made room among those that order one queue's reports.
    pub senders_forgotten: u64,
}

impl Ports {
    /// For a hop in any layout, with its occupancy in the unit that is exported. A queue that has no ID is
    /// taken for its port's only one. Returns whether anything was sent.
    pub fn observe_hop(
        &mut self,
        time: Timestamp,
        packet: Option<Passing<'_>>,
        hop: &Hop,
        clock: Option<NonZeroU32>,
        rules: &Rules,
        outbox: &mut Outbox,
    ) -> bool {
        let Some(node_id) = hop.node_id else { return false };
        let queue_word = |value: Option<u32>| {
            value.map_or(u32::MAX, |value| {
                u32::from(hop.queue_id.unwrap_or(0)) << 24 | value.min(DEEPEST_IN_WORD)
            })
        };
        let words = HopWords {
            node_id,
            ports: hop.egress_port.map_or(u32::MAX, u32::from),
            latency: u32::MAX,
            queue: queue_word(hop.queue_occupancy),
            congestion: queue_word(hop.queue_congestion),
            utilization: hop.tx_utilization.unwrap_or(u32::MAX),
            clock,
        };
        let deep = hop.queue_occupancy.filter(|occupancy| *occupancy > DEEPEST_IN_WORD);
        self.observe_words(time, packet, words, deep, rules, outbox)
    }

    /// The same for a hop that names its node. `deep` is an occupancy that its word is too small for.
    #[inline(always)]
    pub fn observe_words(
        &mut self,
        time: Timestamp,
        packet: Option<Passing<'_>>,
        hop: HopWords,
        deep: Option<u32>,
        rules: &Rules,
        outbox: &mut Outbox,
    ) -> bool {
        if deep.is_none() && self.quiet.covers(time, &hop) {
            return false;
        }
        if hop.queue & hop.congestion & hop.utilization == u32::MAX {
            self.quiet.remember(&hop, Some(Quiet::default()));
            return false;
        }
        self.observe(time, packet, hop, deep, rules, outbox)
    }

    #[inline(never)]
    fn observe(
        &mut self,
        time: Timestamp,
        packet: Option<Passing<'_>>,
        hop: HopWords,
        deep: Option<u32>,
        rules: &Rules,
        outbox: &mut Outbox,
    ) -> bool {
        let appends_before = outbox.appends;
        let link = LinkKey::new(hop.node_id, hop.egress_port());
        if !self.ports.contains_key(&link) && !admit(&mut self.key_count, &mut self.untracked) {
            return false;
        }
        let port = self.ports.entry(link).or_default();

        if let Some(id) = hop.queue_id() {
            if port.queues.iter().all(|(queue, _)| queue.id != id)
                && admit(&mut self.key_count, &mut self.untracked)
            {
                port.queues.push((Queue { id, ..Queue::default() }, LocalRules::default()));
            }
            if let Some((queue, own)) = port.queues.iter_mut().find(|(queue, _)| queue.id == id) {
                let (was_calm, rules) = (queue.episode.is_none(), own.resolve(link, Some(id), rules));
                queue.observe(
                    time,
                    packet,
                    (&hop, self.sent.as_ref(), &mut self.senders_forgotten),
                    deep,
                    rules,
                    outbox,
                );
                if was_calm && queue.episode.is_some() && !self.congested.contains(&link.queue(id)) {
                    self.congested.push(link.queue(id));
                }
            }
        }

        if let Some(utilization) = reported(hop.utilization) {
            let refresh = take_refresh(&mut port.refreshed, port.utilization.get().is_none(), time, rules);
            let threshold = port.rules.resolve(link, None, rules).link_utilization;
            if port.utilization.observe(utilization.into(), threshold, refresh).is_some() {
                outbox.append(time, refresh, Content::Link { link, utilization });
            }
        }
        let has_sent = outbox.appends != appends_before;
        if has_sent {
            // Every queue of the port is compared with the one utilisation.
            self.quiet.forget(link, port.queues.iter().map(|(queue, _)| queue.id));
        }
        self.quiet.remember(&hop, if deep.is_none() { port.quiet_for(&hop, rules) } else { None });
        has_sent
    }

    /// Ends the episodes of queues that have fallen silent, and sends the others' counts if they are due or `is_last`.
    pub fn tend_episodes(&mut self, now: Timestamp, is_last: bool, rules: &Rules, outbox: &mut Outbox) {
        self.congested.retain(|key| {
            let mut queues = self.ports.get_mut(&key.link()).into_iter().flat_map(|port| &mut port.queues);
            queues.find(|(queue, _)| queue.id == key.queue_id()).is_some_and(|(queue, own)| {
                let rules = own.resolve(key.link(), Some(queue.id), rules);
                queue.end_if_silent(key.link(), now, rules, outbox);
                if let (Some(_), Some(filling)) = (&queue.episode, &mut queue.filling)
                    && (is_last || filling.is_due(now))
                {
                    filling.send(now, *key, false, outbox);
                }
                queue.episode.is_some()
            })
        });
    }

    /// Ports are remembered for good, unless their room is needed.
    pub fn forget_stale_if_full(&mut self, now: Timestamp, rules: &Rules) {
        if self.key_count < MAX_PORT_KEYS {
            return;
        }
        self.quiet = QuietPorts::default();
        let is_live = |refreshed: Timestamp| now.since(refreshed + rules.refresh) < rules.expiry;
        self.ports.retain(|_, port| {
            port.queues.retain(|(queue, _)| is_live(queue.refreshed) || queue.episode.is_some());
            is_live(port.refreshed) || !port.queues.is_empty()
        });
        self.key_count = self.ports.values().map(|port| 1 + port.queues.len()).sum();
    }

    /// For a clock that has stepped back, which can also make refreshes due.
    pub fn turn_back_to(&mut self, now: Timestamp) {
        self.quiet = QuietPorts::default();
        for episode in self
            .ports
            .values_mut()
            .flat_map(|port| &mut port.queues)
            .filter_map(|(queue, _)| queue.episode.as_mut())
        {
            (episode.summary.last_seen, episode.last_sent) =
                (episode.summary.last_seen.min(now), episode.last_sent.min(now));
        }
    }

    pub fn make_all_due(&mut self, now: Timestamp, rules: &Rules) {
        self.quiet = QuietPorts::default();
        for port in self.ports.values_mut() {
            (port.refreshed, port.rules) = (now - rules.refresh, LocalRules::default());
            for (queue, own) in &mut port.queues {
                (queue.refreshed, *own) = (now - rules.refresh, LocalRules::default());
                // A collector that was restarted knows nothing of an open episode.
                queue.episode.iter_mut().for_each(|episode| episode.summary.flows.clear());
                queue.filling.iter_mut().for_each(|filling| filling.forget_sent());
            }
        }
    }
}

fn admit(key_count: &mut usize, untracked: &mut u64) -> bool {
    let has_room = *key_count < MAX_PORT_KEYS;
    *key_count += usize::from(has_room);
    *untracked += u64::from(!has_room);
    has_room
}

/// A key new to this reporter is a refresh too, since it may be old to the collector.
fn take_refresh(refreshed: &mut Timestamp, is_new: bool, time: Timestamp, rules: &Rules) -> bool {
    let refresh = is_new || rules.is_refresh_due(*refreshed, time);
    if refresh {
        *refreshed = time;
    }
    refresh
}

impl Port {
    /// What hops with the same fields as this one can say without being news. `None` while the queue fills or is congested.
    fn quiet_for(&mut self, hop: &HopWords, rules: &Rules) -> Option<Quiet> {
        let (mut quiet, link) = (Quiet::default(), LinkKey::new(hop.node_id, hop.egress_port()));
        if reported(hop.utilization).is_some() {
            let rules = self.rules.resolve(link, None, rules);
            quiet.utilization = WordRange::plain(rules.link_utilization.quiet_range(self.utilization.get()?));
            quiet.limit_to(self.refreshed, rules.refresh);
        }
        if let Some(id) = hop.queue_id() {
            let (queue, own) =
                self.queues.iter_mut().find(|(queue, _)| queue.id == id && queue.episode.is_none())?;
            let rules = own.resolve(link, Some(id), rules);
            if hop.queue_occupancy().is_some() {
                let (least, most) = rules.queue_occupancy.quiet_range(queue.occupancy.get()?).into_inner();
                let restful = Filling::restful_depths(queue.filling.as_deref(), rules)?;
                let most = most.min((rules.congestion_high - 1).min(*restful.end()).into());
                quiet.queue = WordRange::of_queue(id, least.max((*restful.start()).into())..=most)?;
            }
            if hop.queue_congestion().is_some() {
                quiet.congestion =
                    WordRange::of_queue(id, rules.queue_congestion.quiet_range(queue.congestion.get()?))?;
            }
            quiet.limit_to(queue.refreshed, rules.refresh);
        }
        Some(quiet)
    }
}

impl Queue {
    fn observe(
        &mut self,
        time: Timestamp,
        packet: Option<Passing<'_>>,
        (hop, sent, senders_forgotten): (&HopWords, Option<&Sent>, &mut u64),
        deep: Option<u32>,
        rules: &Rules,
        outbox: &mut Outbox,
    ) {
        let (link, occupancy, congestion) = (
            LinkKey::new(hop.node_id, hop.egress_port()),
            deep.or(hop.queue_occupancy()),
            hop.queue_congestion(),
        );
        self.end_if_silent(link, time, rules, outbox);
        let observed = Observed { arrived: time, clock: hop.clock };
        let is_late = self.newest.as_deref().is_some_and(|newest| newest.is_after(observed, sent));
        // A newer report has told the opposite.
        if is_late && occupancy.is_some_and(|depth| (depth <= rules.congestion_low) == self.episode.is_some())
        {
            return;
        }

        let is_new = self.occupancy.get().or(self.congestion.get()).is_none();
        let refresh = take_refresh(&mut self.refreshed, is_new, time, rules);
        let mut is_news = false;
        for (value, last, threshold) in [
            (occupancy, &mut self.occupancy, rules.queue_occupancy),
            (congestion, &mut self.congestion, rules.queue_congestion),
        ] {
            is_news |= value.is_some_and(|value| last.observe(value.into(), threshold, refresh).is_some());
        }

        let (flow, was_congested) = (packet.map(|packet| packet.flow), self.episode.is_some());
        if let Some(depth) = occupancy {
            Filling::note(&mut self.filling, time, depth, packet, was_congested, rules);
        }
        if self.episode.is_none() && occupancy.is_some_and(|depth| depth >= rules.congestion_high) {
            self.episode = Some(Box::new(OpenEpisode { summary: Episode::new(time), last_sent: time }));
        }
        let mut peak = 0;
        if let (Some(episode), Some(depth)) = (&mut self.episode, occupancy) {
            if !is_late {
                *senders_forgotten += u64::from(Newest::note(&mut self.newest, observed, sent));
            }
            // The collector needs each flow that joins, the end, and a sign of life in between.
            let has_ended = depth <= rules.congestion_low;
            is_news |= episode.summary.note(time, depth, flow.filter(|_| !has_ended));
            is_news |= has_ended || time.since(episode.last_sent) >= rules.congestion_silence;
            if is_news {
                episode.last_sent = time;
            }
            peak = episode.summary.peak;
            // Ahead of the queue's own record, so that the collector has them for its event.
            if let Some(filling) = &mut self.filling
                && (!was_congested || has_ended || refresh || filling.has_news(depth))
            {
                filling.send(time, link.queue(self.id), has_ended, outbox);
            }
            self.episode.take_if(|_| has_ended);
        }
        if is_news {
            let sample = QueueSample {
                occupancy,
                congestion,
                peak,
                flow: flow.copied(),
                cell_size: rules.cell_size,
                clock: hop.clock,
            };
            outbox.append(time, refresh, Content::Queue { queue: link.queue(self.id), sample });
        }
    }

    fn end_if_silent(&mut self, link: LinkKey, now: Timestamp, rules: &Rules, outbox: &mut Outbox) {
        if let Some(episode) =
            self.episode.take_if(|episode| now.since(episode.summary.last_seen) >= rules.congestion_silence)
        {
            let Episode { last_seen, peak, .. } = episode.summary;
            if let Some(filling) = &mut self.filling {
                filling.send(last_seen, link.queue(self.id), true, outbox);
            }
            outbox.append(last_seen, false, Content::QueueSilent { queue: link.queue(self.id), peak });
        }
    }
}
