//! The queue pairs between each two hosts, and which of them are the two ends of one connection.
//!
//! A packet names only the queue pair that it goes to. A NAK or a congestion notification therefore has another
//! number than the data that caused it, and only the sequence numbers and the source port can tie the two.

use hashbrown::HashMap;
use hopscope_detect::Rules;
use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_wire::roce::{Bth, Psn, Role};

use super::retransmissions::Retransmissions;
use super::{STACK_PRECEDENCE, Witness};

const MAX_BETWEEN_TWO_HOSTS: usize = 4096;
/// An answer is this close to the latest request that was reported, even among samples.
const ANSWER_WINDOW: i32 = 1 << 14;
/// The packets of up to this long before the first sign of trouble count in its period.
const LEAD_IN: Span = Span::from_secs(1);

/// One direction of a connection.
#[derive(Default)]
pub struct QueuePair {
    id: u64,
    /// With the source port of its first data, or until then of its first packet.
    pub flow: FlowKey,
    last_seen: Timestamp,
    packets: u64,
    pub counted_since: Timestamp,
    pub is_in_period: bool,
    /// It carries more than acknowledgements and notifications.
    has_data: bool,
    /// The latest number of the other direction that it has answered.
    answered: Option<Psn>,
    /// The queue pair that the last NAK or notification for this one went to.
    other_end: Option<u64>,
    /// The last node and the hops of its stacks, and when one came.
    sink: Option<(u32, u8, Timestamp)>,
    highest_hop_limit: u8,
    requests: Retransmissions,
}

pub struct QueuePairs {
    /// Each in the order of their IDs.
    by_hosts: HashMap<FlowKey, Vec<QueuePair>>,
    count: usize,
    limit: usize,
    swept: Timestamp,
    pub refused: u64,
}

/// The two directions may be in different VLANs.
#[inline]
fn hosts(flow: FlowKey) -> FlowKey {
    flow.with_qp(0).with_transport(0, 0, 0).with_vlan(0)
}

#[inline]
fn id(flow: FlowKey) -> u64 {
    u64::from(flow.qp().unwrap_or(0)) << 32
        | u64::from(flow.queue_pair().src_port()) << 16
        | u64::from(flow.vlan().unwrap_or(0))
}

impl QueuePair {
    /// How many retransmissions the packet reveals. `None` if other reports count for it.
    #[inline]
    pub fn observe(
        &mut self,
        time: Timestamp,
        flow: FlowKey,
        bth: Option<Bth>,
        witness: Witness,
    ) -> Option<u64> {
        let sink = self.sink.filter(|(.., heard)| time.distance_to(*heard) < STACK_PRECEDENCE);
        let is_in_sequence = match witness {
            Witness::Stack { last_node, hops, is_from_sink } => {
                if !is_from_sink && sink.is_some_and(|(node, most, _)| node != last_node && hops < most) {
                    return None;
                }
                // What was taken for the sink was a switch on the way, and its packets will come again.
                if self.sink.is_some_and(|(node, most, _)| node != last_node && hops > most) {
                    self.requests = Retransmissions::default();
                }
                self.sink = Some((last_node, hops, time));
                true
            }
            Witness::Postcards { .. } if sink.is_some() => return None,
            // Postcards that come too late to be joined would otherwise pass for a second packet.
            Witness::Postcards { hop_limit } => {
                self.highest_hop_limit = self.highest_hop_limit.max(hop_limit);
                hop_limit == self.highest_hop_limit
            }
        };
        if !self.is_in_period && time.distance_to(self.counted_since) >= LEAD_IN {
            self.restart_count(time);
        }
        (self.last_seen, self.packets) = (time, self.packets + 1);
        let Some(Bth { role, psn, .. }) = bth else { return Some(0) };
        if !self.has_data && !matches!(role, Role::Ack | Role::Nak { .. } | Role::Cnp) {
            (self.has_data, self.flow) = (true, flow);
        }
        match role {
            Role::Request | Role::Read { .. } if is_in_sequence => {
                return Some(self.requests.observe(time, psn).into());
            }
            Role::ReadResponse | Role::Ack | Role::Nak { .. } => self.answered = Some(psn),
            _ => {}
        }
        Some(0)
    }

    /// Returns the packets counted so far.
    pub fn restart_count(&mut self, now: Timestamp) -> u64 {
        self.counted_since = now;
        std::mem::take(&mut self.packets)
    }

    /// Whether either answers the other's requests. `None` if no answer and request can be compared.
    fn is_in_step_with(&self, other: &Self) -> Option<bool> {
        let answers = |one: &Self, other: &Self| {
            Some(one.answered?.distance_from(other.requests.highest()?).abs() <= ANSWER_WINDOW)
        };
        answers(self, other).max(answers(other, self))
    }
}

impl QueuePairs {
    pub fn new(limit: usize) -> Self {
        Self { by_hosts: HashMap::new(), count: 0, limit, swept: Timestamp(0), refused: 0 }
    }

    #[inline]
    pub fn find_or_add(&mut self, flow: FlowKey, now: Timestamp, may_add: bool) -> Option<&mut QueuePair> {
        let has_room = may_add && self.count < self.limit;
        let pairs = match has_room {
            true => Some(self.by_hosts.entry(hosts(flow)).or_insert_with(|| Vec::with_capacity(1))),
            false => self.by_hosts.get_mut(&hosts(flow)),
        };
        match pairs.map(|pairs| (pairs.binary_search_by_key(&id(flow), |pair| pair.id), pairs)) {
            Some((Ok(at), pairs)) => pairs.get_mut(at),
            Some((Err(at), pairs)) if has_room && pairs.len() < MAX_BETWEEN_TWO_HOSTS => {
                self.count += 1;
                pairs.insert(
                    at,
                    QueuePair {
                        id: id(flow),
                        flow,
                        last_seen: now,
                        counted_since: now,
                        ..Default::default()
                    },
                );
                pairs.get_mut(at)
            }
            _ => {
                self.refused += u64::from(may_add);
                None
            }
        }
    }

    /// The flow whose data a NAK or a notification of this flow is about, if only one can be.
    pub fn other_end(&mut self, flow: FlowKey) -> Option<FlowKey> {
        let back = FlowKey::new(flow.dst_ip(), flow.src_ip(), 0, 0, 0)?.with_vni(flow.vni());
        let answering = self.by_hosts.get(&hosts(flow))?;
        let own = &answering[answering.binary_search_by_key(&id(flow), |pair| pair.id).ok()?];
        let senders = || self.by_hosts.get(&back).into_iter().flatten().filter(|pair| pair.has_data);
        // Without numbers to go by, it can be any that is not out of step, or known to have another end.
        let is_any_in_step = senders().any(|pair| own.is_in_step_with(pair) == Some(true));
        let possible = || {
            senders().filter(|pair| match own.is_in_step_with(pair) {
                Some(is_in_step) => is_in_step,
                None => !is_any_in_step && pair.other_end.is_none_or(|end| end == own.id),
            })
        };
        // Many connections start at the same number. Linux gives both ends of one the same source port.
        let has_same_port =
            |pair: &&QueuePair| [flow.src_port(), own.flow.src_port()].contains(&pair.flow.src_port());
        let sender = only(possible()).or_else(|| only(possible().filter(has_same_port)))?.flow;
        self.find_or_add(sender, Timestamp(0), false)?.other_end = Some(id(flow));
        Some(sender)
    }

    #[inline]
    pub fn forget_silent(&mut self, now: Timestamp, rules: &Rules) {
        if self.count > 0 && now.distance_to(self.swept) >= rules.expiry {
            self.swept = now;
            self.by_hosts.retain(|_, pairs| {
                pairs.retain(|pair| pair.is_in_period || now.distance_to(pair.last_seen) < rules.expiry);
                !pairs.is_empty()
            });
            self.count = self.by_hosts.values().map(Vec::len).sum();
        }
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
