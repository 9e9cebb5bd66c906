//! The requesting end of a reliable queue pair: sequence numbers, the window and recovery.
//!
//! A sequence number is only ever sent with one content. If a later write took a lost one's number, a
//! delayed copy of the first could land and be acknowledged as the second.

use std::net::{Ipv4Addr, SocketAddrV4};

use hopscope_model::ledger::TranslatorLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::Descriptor;
use hopscope_wire::roce::{IcrcPath, Operation, Packet, Psn, ROCE_PORT, syndrome};

use crate::TranslatorConfig;
use crate::send_queue::SendQueue;

const WRITES_PER_ACK: u64 = 128;
/// Loss shrinks the window no further than this.
const LEAST_WINDOW: u64 = 16;
/// With nothing confirmed for this long, only a new connection can help.
const GIVE_UP_AFTER: Span = Span::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Sending,
    /// After a NAK, the NIC needs time to throw away what followed the gap.
    Grace,
    /// Nothing new is sent, so a reply that shows no progress proves the rest lost.
    Probing {
        is_probe_due: bool,
    },
}

/// Writes are counted from zero: `confirmed <= sent <= furthest <= produced`.
pub struct QueuePair {
    remote_number: u32,
    first_psn: Psn,
    responder: Ipv4Addr,
    outbound: IcrcPath,
    inbound: IcrcPath,
    /// The unconfirmed writes. `None` on a link that cannot lose any.
    queue: Option<SendQueue>,
    pub produced: u64,
    furthest: u64,
    sent: u64,
    pub confirmed: u64,
    window: u64,
    config: TranslatorConfig,
    phase: Phase,
    /// When the phase began or a write was confirmed.
    active_at: Timestamp,
    /// Since when writes have waited with none confirmed.
    stuck_since: Option<Timestamp>,
    pub is_broken: bool,
}

#[inline]
fn copy_to(output: &mut PacketBatch, packet: &[u8], request_ack: bool) {
    let copy = output.push(packet.len());
    copy.copy_from_slice(packet);
    if request_ack {
        Packet::request_ack(copy);
    }
}

impl QueuePair {
    pub fn new(config: &TranslatorConfig, descriptor: &Descriptor, can_lose: bool) -> Self {
        let [local, remote] =
            [config.roce_address, descriptor.address].map(|address| SocketAddrV4::new(address, ROCE_PORT));
        Self {
            remote_number: descriptor.queue_pair,
            first_psn: Psn::new(descriptor.first_psn),
            responder: descriptor.address,
            outbound: IcrcPath::new(local, remote),
            inbound: IcrcPath::new(remote, local),
            queue: can_lose.then(SendQueue::default),
            produced: 0,
            furthest: 0,
            sent: 0,
            confirmed: 0,
            window: config.window.into(),
            config: config.clone(),
            phase: Phase::Sending,
            active_at: Timestamp(0),
            stuck_since: None,
            is_broken: false,
        }
    }

    #[inline(always)]
    fn psn(&self, write: u64) -> Psn {
        self.first_psn.plus(write as usize)
    }

    #[inline(always)]
    pub fn write(&mut self, operation: Operation<'_>, request_ack: bool, output: &mut PacketBatch) {
        let psn = self.psn(self.produced);
        self.produced += 1;
        let ack_requested = request_ack || self.produced.is_multiple_of(WRITES_PER_ACK);
        let packet = Packet { queue_pair: self.remote_number, psn, ack_requested, operation };
        let len = packet.encoded_len();
        packet.emit(match &mut self.queue {
            Some(queue) => queue.push(len),
            None => output.push(len),
        });
    }

    pub fn can_lose(&self) -> bool {
        self.queue.is_some()
    }

    pub fn unconfirmed(&self) -> u64 {
        self.produced - self.confirmed
    }

    /// Whether the backlog can take a report that is not essential.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.queue.is_none() || self.produced - self.furthest < self.config.backlog.into()
    }

    /// Moves what the window allows to `output`, and signs it.
    pub fn transmit(&mut self, counts: &mut TranslatorLedger, output: &mut PacketBatch) {
        match (&self.queue, self.phase) {
            (None, _) => (self.sent, self.furthest) = (self.produced, self.produced),
            (Some(queue), Phase::Sending) => {
                let end = self.produced.min(self.confirmed + self.window).max(self.sent);
                for write in self.sent..end {
                    copy_to(output, queue.get((write - self.confirmed) as usize), write + 1 == end);
                }
                counts.rdma_resent += end.min(self.furthest) - self.sent;
                (self.sent, self.furthest) = (end, self.furthest.max(end));
            }
            (Some(queue), Phase::Probing { is_probe_due: true }) => {
                // A repeated write is acknowledged even during a gap, when anything else meets silence.
                if self.confirmed > 0 {
                    let operation = Operation::Write { address: 0, rkey: 0, immediate: None, data: &[] };
                    let psn = self.psn(self.confirmed - 1);
                    Packet { queue_pair: self.remote_number, psn, ack_requested: true, operation }
                        .append_to(output);
                } else {
                    // Until it has accepted something, Soft-RoCE acknowledges with a number that means nothing.
                    copy_to(output, queue.get(0), true);
                }
                counts.rdma_probes += 1;
                self.phase = Phase::Probing { is_probe_due: false };
            }
            _ => {}
        }
        self.outbound.sign(output);
    }

    pub fn tick(&mut self, now: Timestamp) {
        if self.queue.is_none() || self.unconfirmed() == 0 {
            return;
        }
        if self.stuck_since.is_none() && self.phase == Phase::Sending {
            self.active_at = now;
        }
        self.is_broken |= now.since(*self.stuck_since.get_or_insert(now)) >= GIVE_UP_AFTER;
        let (timeout, next) = match self.phase {
            Phase::Grace => (self.config.grace, Phase::Sending),
            _ => (self.config.probe_after, Phase::Probing { is_probe_due: true }),
        };
        if now.distance_to(self.active_at) >= timeout {
            (self.phase, self.active_at) = (next, now);
        }
    }

    /// Ignores anything that is not a valid, current reply of the responder.
    pub fn take_reply(
        &mut self,
        now: Timestamp,
        from: SocketAddrV4,
        payload: &[u8],
        counts: &mut TranslatorLedger,
    ) {
        let Some((syndrome, landed)) = self.read_reply(from, payload) else { return };
        self.is_broken |= syndrome::is_fatal(syndrome);
        if landed > 0 {
            self.confirmed += landed;
            self.sent = self.sent.max(self.confirmed);
            self.queue.iter_mut().for_each(|queue| queue.forget(landed as usize));
            self.window = (self.window + landed.div_ceil(8)).min(self.config.window.into());
            self.stuck_since = None;
        }
        let is_outstanding = self.confirmed < self.sent;
        match (self.phase, syndrome::is_ack(syndrome)) {
            (Phase::Probing { .. }, _) if !is_outstanding => self.phase = Phase::Sending,
            (Phase::Probing { .. }, true) if landed > 0 => self.phase = Phase::Probing { is_probe_due: true },
            (Phase::Probing { .. }, _) | (Phase::Sending, false)
                if is_outstanding && self.queue.is_some() =>
            {
                counts.resynchronisations += 1;
                self.window = (self.window / 2).max(LEAST_WINDOW.min(self.config.window.into()));
                (self.sent, self.phase, self.active_at) = (self.confirmed, Phase::Grace, now);
            }
            _ => {}
        }
    }

    /// The syndrome, and how many more writes are known to have landed.
    fn read_reply(&mut self, from: SocketAddrV4, payload: &[u8]) -> Option<(u8, u64)> {
        if *from.ip() != self.responder {
            return None;
        }
        if self.inbound.src() != from {
            self.inbound = IcrcPath::new(from, self.outbound.src());
        }
        let reply = Packet::parse(payload).filter(|_| self.inbound.verify(payload))?;
        let Operation::Acknowledge { syndrome, .. } = reply.operation else { return None };
        let expected = if syndrome::is_ack(syndrome) { reply.psn.next() } else { reply.psn };
        let landed = u64::try_from(expected.distance_from(self.psn(self.confirmed))).ok()?;
        (self.confirmed + landed <= self.furthest).then_some((syndrome, landed))
    }
}
