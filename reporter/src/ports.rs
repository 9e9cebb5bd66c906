//! Decides which queue and link values go on, and follows each spell of congestion.

use hashbrown::HashMap;
use hopscope_events::detect::{Episode, LastExported, MAX_PORT_KEYS, Rules};
use hopscope_events::{FlowKey, LinkKey, QueueKey, Timestamp};
use hopscope_wire::record::{Content, QueueSample};
use smallvec::SmallVec;

use crate::outbox::Outbox;

/// What one hop of a report says of its egress port.
#[derive(Clone, Copy)]
pub struct PortSample {
    pub link: LinkKey,
    pub utilization: Option<u32>,
    pub queue_id: Option<u8>,
    pub occupancy: Option<u32>,
    pub congestion: Option<u32>,
}

/// A link and its queues share an entry, so that a hop costs one lookup.
#[derive(Default)]
struct Port {
    utilization: LastExported,
    refreshed: Timestamp,
    queues: SmallVec<[Queue; 1]>,
}

#[derive(Default)]
struct Queue {
    id: u8,
    occupancy: LastExported,
    congestion: LastExported,
    refreshed: Timestamp,
    spell: Option<Box<Spell>>,
}

struct Spell {
    episode: Episode,
    last_sent: Timestamp,
}

#[derive(Default)]
pub struct Ports {
    ports: HashMap<LinkKey, Port>,
    /// Links and queues together.
    key_count: usize,
    /// Queues that may be in a spell, in the order in which their spells began.
    congested: Vec<QueueKey>,
    pub untracked: u64,
}

impl Ports {
    /// Whether [`Self::observe`] would do nothing.
    #[inline(always)]
    pub fn is_quiet(&self, time: Timestamp, sample: PortSample, rules: &Rules) -> bool {
        let PortSample { link, utilization, queue_id, occupancy, congestion } = sample;
        let has_queue_values = occupancy.is_some() || congestion.is_some();
        if utilization.is_none() && !has_queue_values {
            return true;
        }
        let Some(port) = self.ports.get(&link) else { return false };
        let link_is_quiet = |value: u32| {
            !rules.is_refresh_due(port.refreshed, time)
                && !port.utilization.is_news(value.into(), rules.link_utilization)
        };
        let queue_is_quiet = |queue: &Queue| {
            queue.spell.is_none()
                && !rules.is_refresh_due(queue.refreshed, time)
                && occupancy.is_none_or(|value| {
                    value < rules.congestion_high
                        && !queue.occupancy.is_news(value.into(), rules.queue_occupancy)
                })
                && congestion
                    .is_none_or(|value| !queue.congestion.is_news(value.into(), rules.queue_congestion))
        };
        utilization.is_none_or(link_is_quiet)
            && (!has_queue_values
                || port.queues.iter().find(|queue| Some(queue.id) == queue_id).is_some_and(queue_is_quiet))
    }

    /// Returns whether anything was sent.
    #[inline(never)]
    pub fn observe(
        &mut self,
        time: Timestamp,
        flow: &FlowKey,
        sample: PortSample,
        rules: &Rules,
        outbox: &mut Outbox,
    ) -> bool {
        let appends_before = outbox.appends;
        let link = sample.link;
        if !self.ports.contains_key(&link) && !admit(&mut self.key_count, &mut self.untracked) {
            return false;
        }
        let port = self.ports.entry(link).or_default();

        if let Some(id) =
            sample.queue_id.filter(|_| sample.occupancy.is_some() || sample.congestion.is_some())
        {
            if port.queues.iter().all(|queue| queue.id != id)
                && admit(&mut self.key_count, &mut self.untracked)
            {
                port.queues.push(Queue { id, ..Queue::default() });
            }
            if let Some(queue) = port.queues.iter_mut().find(|queue| queue.id == id) {
                let was_calm = queue.spell.is_none();
                queue.observe(time, flow, sample, rules, outbox);
                if was_calm && queue.spell.is_some() && !self.congested.contains(&link.queue(id)) {
                    self.congested.push(link.queue(id));
                }
            }
        }

        if let Some(utilization) = sample.utilization {
            let refresh = take_refresh(&mut port.refreshed, port.utilization.get().is_none(), time, rules);
            if port.utilization.observe(utilization.into(), rules.link_utilization, refresh).is_some() {
                outbox.append(time, refresh, Content::Link { link, utilization });
            }
        }
        outbox.appends != appends_before
    }

    /// Ends the spells of queues that have fallen silent.
    pub fn end_silent_spells(&mut self, now: Timestamp, rules: &Rules, outbox: &mut Outbox) {
        self.congested.retain(|key| {
            let mut queues = self.ports.get_mut(&key.link()).into_iter().flat_map(|port| &mut port.queues);
            queues.find(|queue| queue.id == key.queue_id()).is_some_and(|queue| {
                queue.end_if_silent(key.link(), now, rules, outbox);
                queue.spell.is_some()
            })
        });
    }

    /// Ports are remembered for good, unless their room is needed.
    pub fn forget_stale_if_full(&mut self, now: Timestamp, rules: &Rules) {
        if self.key_count < MAX_PORT_KEYS {
            return;
        }
        let is_live = |refreshed: Timestamp| now.since(refreshed + rules.refresh) < rules.expiry;
        self.ports.retain(|_, port| {
            port.queues.retain(|queue| is_live(queue.refreshed) || queue.spell.is_some());
            is_live(port.refreshed) || !port.queues.is_empty()
        });
        self.key_count = self.ports.values().map(|port| 1 + port.queues.len()).sum();
    }

    pub fn make_all_due(&mut self, now: Timestamp, rules: &Rules) {
        for port in self.ports.values_mut() {
            port.refreshed = now - rules.refresh;
            port.queues.iter_mut().for_each(|queue| queue.refreshed = now - rules.refresh);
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

impl Queue {
    fn observe(
        &mut self,
        time: Timestamp,
        flow: &FlowKey,
        sample: PortSample,
        rules: &Rules,
        outbox: &mut Outbox,
    ) {
        let PortSample { link, occupancy, congestion, .. } = sample;
        self.end_if_silent(link, time, rules, outbox);

        let is_new = self.occupancy.get().or(self.congestion.get()).is_none();
        let refresh = take_refresh(&mut self.refreshed, is_new, time, rules);
        let mut is_news = false;
        for (value, last, threshold) in [
            (occupancy, &mut self.occupancy, rules.queue_occupancy),
            (congestion, &mut self.congestion, rules.queue_congestion),
        ] {
            is_news |= value.is_some_and(|value| last.observe(value.into(), threshold, refresh).is_some());
        }

        if self.spell.is_none() && occupancy.is_some_and(|depth| depth >= rules.congestion_high) {
            self.spell = Some(Box::new(Spell { episode: Episode::new(time), last_sent: time }));
        }
        let mut peak = 0;
        if let (Some(spell), Some(depth)) = (&mut self.spell, occupancy) {
            // The collector needs each flow that joins, the end, and a sign of life in between.
            let has_ended = depth <= rules.congestion_low;
            is_news |= spell.episode.note(time, depth, Some(flow).filter(|_| !has_ended));
            is_news |= has_ended || time.since(spell.last_sent) >= rules.congestion_silence;
            if is_news {
                spell.last_sent = time;
            }
            peak = spell.episode.peak;
            self.spell.take_if(|_| has_ended);
        }
        if is_news {
            let sample = QueueSample { occupancy, congestion, peak, flow: Some(*flow) };
            outbox.append(time, refresh, Content::Queue { queue: link.queue(self.id), sample });
        }
    }

    fn end_if_silent(&mut self, link: LinkKey, now: Timestamp, rules: &Rules, outbox: &mut Outbox) {
        if let Some(spell) =
            self.spell.take_if(|spell| now.since(spell.episode.last_seen) >= rules.congestion_silence)
        {
            let Episode { last_seen, peak, .. } = spell.episode;
            outbox.append(last_seen, false, Content::QueueSilent { queue: link.queue(self.id), peak });
        }
    }
}
