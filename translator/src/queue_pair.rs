//! The requesting end of a reliable queue pair: sequence numbers, acknowledgements and the window.

use std::net::{Ipv4Addr, SocketAddrV4};

use hopscope_events::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::Descriptor;
use hopscope_wire::roce::{IcrcPath, Operation, Packet, Psn, ROCE_PORT, syndrome};

/// Unconfirmed writes past which the caller should stop taking in reports.
const WINDOW: i32 = 1024;
const WRITES_PER_ACK: u32 = 128;
/// How long unconfirmed writes wait before an empty write asks after them.
const ASK_AFTER: Span = Span::from_millis(20);
/// After a lost NAK the responder says nothing more, and only a new connection helps.
const GIVE_UP_AFTER: Span = Span::from_secs(5);

pub struct QueuePair {
    remote_number: u32,
    responder: Ipv4Addr,
    outbound: IcrcPath,
    inbound: IcrcPath,
    next: Psn,
    /// The oldest write that has not been confirmed.
    unconfirmed: Psn,
    writes_since_request: u32,
    /// Since when nothing has been confirmed, and when that was last asked after.
    waiting: Option<(Timestamp, Timestamp)>,
    pub is_broken: bool,
    pub writes: u64,
}

/// What a reply settled.
pub struct Confirmation {
    /// Every write before this one landed.
    pub landed_before: Psn,
    /// This many from that one on did not, and their numbers will be used again.
    pub lost: u32,
}

impl QueuePair {
    pub fn new(address: Ipv4Addr, descriptor: &Descriptor) -> Self {
        let (local, remote) =
            (SocketAddrV4::new(address, ROCE_PORT), SocketAddrV4::new(descriptor.address, ROCE_PORT));
        let first = Psn::new(descriptor.first_psn);
        Self {
            remote_number: descriptor.queue_pair,
            responder: descriptor.address,
            outbound: IcrcPath::new(local, remote),
            inbound: IcrcPath::new(remote, local),
            next: first,
            unconfirmed: first,
            writes_since_request: 0,
            waiting: None,
            is_broken: false,
            writes: 0,
        }
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        address: u64,
        rkey: u32,
        data: &[u8],
        request_ack: bool,
        output: &mut PacketBatch,
    ) -> Psn {
        let psn = self.next;
        self.next = psn.next();
        self.writes += 1;
        let ack_requested = request_ack || self.writes_since_request + 1 == WRITES_PER_ACK;
        self.writes_since_request = if ack_requested { 0 } else { self.writes_since_request + 1 };
        let operation = Operation::Write { address, rkey, immediate: None, data };
        Packet { queue_pair: self.remote_number, psn, ack_requested, operation }.append_to(output);
        psn
    }

    pub fn sign(&mut self, output: &mut PacketBatch) {
        self.outbound.sign(output);
    }

    pub fn in_flight(&self) -> u32 {
        self.next.distance_from(self.unconfirmed) as u32
    }

    pub fn has_room(&self) -> bool {
        self.next.distance_from(self.unconfirmed) < WINDOW
    }

    /// Returns whether it is time to ask after the unconfirmed writes. A gap shows only when a later
    /// packet arrives, so asking also finds a lost last write.
    pub fn tick(&mut self, now: Timestamp) -> bool {
        if self.in_flight() == 0 {
            return false;
        }
        let (since, asked) = self.waiting.get_or_insert((now, now));
        self.is_broken |= now.since(*since) >= GIVE_UP_AFTER;
        let is_due = now.0.abs_diff(asked.0) >= ASK_AFTER.0;
        if is_due {
            *asked = now;
        }
        is_due
    }

    /// `None` for anything that is not a valid, current reply of the responder.
    pub fn take_reply(&mut self, from: SocketAddrV4, payload: &[u8]) -> Option<Confirmation> {
        if *from.ip() != self.responder {
            return None;
        }
        if self.inbound.src() != from {
            self.inbound = IcrcPath::new(from, self.outbound.src());
        }
        let reply = Packet::parse(payload).filter(|_| self.inbound.verify(payload))?;
        let Operation::Acknowledge { syndrome, .. } = reply.operation else { return None };
        let landed_before = if syndrome::is_ack(syndrome) { reply.psn.next() } else { reply.psn };
        if landed_before.distance_from(self.unconfirmed) < 0 || landed_before.distance_from(self.next) > 0 {
            return None;
        }
        self.is_broken |= syndrome::is_fatal(syndrome);
        self.unconfirmed = landed_before;
        self.waiting = None;
        let lost = if syndrome::is_ack(syndrome) { 0 } else { self.in_flight() };
        if lost > 0 {
            self.next = landed_before;
        }
        Some(Confirmation { landed_before, lost })
    }
}
