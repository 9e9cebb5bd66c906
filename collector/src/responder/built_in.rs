//! A RoCEv2 responder for one reliable queue pair, which needs no privileges and no RDMA hardware.
//!
//! It answers as Linux's Soft-RoCE does. Writes must fit one packet, and reads and sends are not served.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use hopscope_model::ledger::ResponderLedger;
use hopscope_wire::control::Requester;
use hopscope_wire::memory::MAX_CELL_LEN;
use hopscope_wire::roce::{IcrcPath, Operation, Packet, Psn, ROCE_PORT, WRITE_OVERHEAD, syndrome};
use hopscope_wire::{PacketBatch, RefusalCounts, Train};

use crate::Region;

pub const REMEMBERED_ATOMICS: usize = 16;

hopscope_wire::refusals! {
    Refused {
        WrongSender = "wrong_sender": "the packet is not from the connected translator",
        BadIcrc = "bad_icrc": "the ICRC is wrong",
        UnknownQueuePair = "unknown_queue_pair": "the packet is not for the open queue pair",
        QueuePairInError = "queue_pair_in_error": "an earlier request put the queue pair in its error state",
        OutOfSequence = "out_of_sequence": "an earlier packet is missing",
        NoReceivePosted = "no_receive_posted": "a write with immediate data found no receive posted",
        InvalidRequest = "invalid_request": "the operation is not served, too long or misaligned",
        AccessDenied = "access_denied": "the remote key is wrong or the range is out of bounds",
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QueuePairSettings {
    pub number: u32,
    pub requester: Requester,
    pub first_psn: u32,
    pub mtu: u32,
}

struct Registration {
    region: Arc<Region>,
    address: u64,
    rkey: u32,
}

struct QueuePair {
    settings: QueuePairSettings,
    inbound: IcrcPath,
    outbound: IcrcPath,
    expected: Psn,
    message_count: u32,
    /// A gap gets one NAK, and then silence until the expected packet comes.
    has_sent_nak: bool,
    is_in_error: bool,
    atomics: VecDeque<(Psn, u64)>,
}

pub struct BuiltInResponder {
    address: Ipv4Addr,
    registrations: Vec<Registration>,
    queue_pair: Option<QueuePair>,
    receives: u32,
    /// Each has taken up a receive.
    immediates: Vec<u32>,
    replies: PacketBatch,
    counts: ResponderLedger,
    refused: RefusalCounts<Refused>,
}

impl BuiltInResponder {
    pub fn new(address: Ipv4Addr, receives: u32) -> Self {
        let (registrations, queue_pair, immediates, replies, counts, refused) = Default::default();
        Self { address, registrations, queue_pair, receives, immediates, replies, counts, refused }
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    pub fn regions(&self) -> usize {
        self.registrations.len()
    }

    /// Regions are numbered from zero in the order of these calls.
    pub fn register(&mut self, region: Arc<Region>, address: u64, rkey: u32) {
        self.registrations.push(Registration { region, address, rkey });
    }

    /// Replaces the queue pair.
    pub fn connect(&mut self, settings: QueuePairSettings) {
        let (local, remote) = (
            SocketAddrV4::new(self.address, ROCE_PORT),
            SocketAddrV4::new(settings.requester.address, ROCE_PORT),
        );
        self.replies.clear();
        self.queue_pair = Some(QueuePair {
            settings,
            inbound: IcrcPath::new(remote, local),
            outbound: IcrcPath::new(local, remote),
            expected: Psn::new(settings.first_psn),
            message_count: 0,
            has_sent_nak: false,
            is_in_error: false,
            atomics: VecDeque::new(),
        });
    }

    pub fn is_in_error(&self) -> bool {
        self.queue_pair.as_ref().is_some_and(|pair| pair.is_in_error)
    }

    /// Moves the immediate data that has arrived to `wakes`, which posts its receives again.
    #[inline]
    pub fn take_immediates(&mut self, wakes: &mut Vec<u32>) {
        wakes.append(&mut self.immediates);
    }

    /// `written` hears of each write: the region's number, the offset and the length.
    #[inline]
    pub fn receive(
        &mut self,
        from: SocketAddrV4,
        packets: Train<'_>,
        mut written: impl FnMut(usize, usize, usize),
    ) {
        // The writes of a train, being of one length, nearly always go to one region.
        let rkey = Packet::guess_target(packets.bytes).map(|(rkey, _)| rkey);
        let likely = self.registrations.iter().position(|registration| Some(registration.rkey) == rkey);
        // Slots lie all over memory. Their cache and TLB misses overlap only in a loop this tight.
        likely.inspect(|number| self.registrations[*number].prefetch_targets(packets));
        let pair = self.queue_pair.as_mut().filter(|pair| pair.inbound.src() == from);
        let mut verified = pair.map_or(0, |pair| pair.inbound.count_signed(packets));
        let mut rest = packets;
        loop {
            if let Some(number) = likely {
                let front = Train { bytes: &rest.bytes[..verified * rest.packet_len], ..rest };
                let served = self.serve_plain_writes(number, front, &mut written);
                (rest.bytes, verified) = (&rest.bytes[served * rest.packet_len..], verified - served);
                if rest.bytes.is_empty() {
                    return;
                }
            }
            let payload = rest.packets().next().unwrap_or_default();
            self.counts.packets_received += 1;
            self.serve(from, payload, verified > 0, &mut written)
                .unwrap_or_else(|cause| self.refused.count(cause));
            (rest.bytes, verified) = (&rest.bytes[payload.len()..], verified.saturating_sub(1));
            if rest.bytes.is_empty() {
                return;
            }
        }
    }

    /// Does what [`Self::serve`] would for verified packets, for as long as each is the expected write into
    /// this region and asks for no reply. Returns how many were.
    #[inline(never)]
    fn serve_plain_writes(
        &mut self,
        number: usize,
        packets: Train<'_>,
        written: &mut impl FnMut(usize, usize, usize),
    ) -> usize {
        let (target, len) = (&self.registrations[number], packets.packet_len.saturating_sub(WRITE_OVERHEAD));
        let is_ready =
            |pair: &&mut QueuePair| !pair.is_in_error && (1..=pair.settings.mtu as usize).contains(&len);
        let Some(pair) = self.queue_pair.as_mut().filter(is_ready) else { return 0 };
        let (mut rest, mut served) = (packets.bytes, 0);
        while let Some(payload) = rest.split_off(..packets.packet_len)
            && let Some((address, data)) =
                Packet::plain_write(payload, pair.settings.number, pair.expected.plus(served), target.rkey)
            && let Some(offset) = target.offset_of(address, len)
        {
            target.region.write(offset, data);
            written(number, offset, len);
            served += 1;
        }
        pair.advance(served);
        self.counts.packets_received += served as u64;
        self.counts.writes += served as u64;
        served
    }

    #[inline]
    fn serve(
        &mut self,
        from: SocketAddrV4,
        payload: &[u8],
        is_verified: bool,
        written: &mut impl FnMut(usize, usize, usize),
    ) -> Result<(), Refused> {
        let pair = self.queue_pair.as_mut().filter(|pair| pair.settings.requester.address == *from.ip());
        let pair = pair.ok_or(Refused::WrongSender)?;
        let request = pair.admit(from, payload, is_verified)?;
        let replies = &mut self.replies;

        match request.psn.distance_from(pair.expected) {
            0 => {}
            ..0 => {
                self.counts.duplicates += 1;
                pair.answer_duplicate(
                    request.psn,
                    matches!(request.operation, Operation::FetchAdd { .. }),
                    replies,
                );
                return Ok(());
            }
            1.. => {
                if !std::mem::replace(&mut pair.has_sent_nak, true) {
                    pair.reply(pair.expected, syndrome::SEQUENCE_ERROR, None, replies);
                }
                return Err(Refused::OutOfSequence);
            }
        }

        let original = match request.operation {
            Operation::Write { data, .. } if data.len() > pair.settings.mtu as usize => {
                Err(Refused::InvalidRequest)
            }
            Operation::Write { immediate: Some(_), .. }
                if self.immediates.len() >= self.receives as usize =>
            {
                Err(Refused::NoReceivePosted)
            }
            Operation::Write { address, rkey, immediate, data } => {
                // An empty write touches no memory, so its key and address are not looked at.
                let target = if data.is_empty() {
                    Ok(None)
                } else {
                    locate(&self.registrations, rkey, address, data.len()).map(Some)
                };
                target.map(|target| {
                    if let Some((number, region, offset)) = target {
                        region.write(offset, data);
                        written(number, offset, data.len());
                    }
                    self.immediates.extend(immediate);
                    None
                })
            }
            Operation::FetchAdd { address, rkey, amount } if address.is_multiple_of(8) => {
                locate(&self.registrations, rkey, address, 8)
                    .map(|(_, region, offset)| Some(region.fetch_add(offset, amount)))
            }
            _ => Err(Refused::InvalidRequest),
        };
        let original = original.inspect_err(|cause| pair.refuse(*cause, replies))?;
        self.counts.writes += 1;
        pair.complete(&request, original, replies);
        Ok(())
    }

    /// For port 4791 of the requester. Each train must leave as one send. The caller clears what it has sent.
    pub fn replies(&mut self) -> &mut PacketBatch {
        &mut self.replies
    }

    pub fn ledger(&self) -> ResponderLedger {
        ResponderLedger { rejected: self.refused.tally(), ..self.counts.clone() }
    }
}

/// The region's number, the region, and the offset in it.
#[inline]
fn locate(
    registrations: &[Registration],
    rkey: u32,
    address: u64,
    len: usize,
) -> Result<(usize, &Region, usize), Refused> {
    let number = registrations
        .iter()
        .position(|registration| registration.rkey == rkey)
        .ok_or(Refused::AccessDenied)?;
    let target = &registrations[number];
    Ok((number, &target.region, target.offset_of(address, len).ok_or(Refused::AccessDenied)?))
}

impl Registration {
    #[inline(always)]
    fn offset_of(&self, address: u64, len: usize) -> Option<usize> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        (offset <= self.region.size().checked_sub(len)?).then_some(offset)
    }

    #[inline(always)]
    fn prefetch_targets(&self, packets: Train<'_>) {
        let len = packets.packet_len.saturating_sub(WRITE_OVERHEAD).min(MAX_CELL_LEN);
        for (_, address) in packets.bytes.chunks(packets.packet_len.max(1)).filter_map(Packet::guess_target) {
            self.region.prefetch(address.wrapping_sub(self.address) as usize, len);
        }
    }
}

impl QueuePair {
    /// What fails here is dropped without a reply.
    #[inline(always)]
    fn admit<'a>(
        &mut self,
        from: SocketAddrV4,
        payload: &'a [u8],
        is_verified: bool,
    ) -> Result<Packet<'a>, Refused> {
        if !is_verified && !self.verify(from, payload) {
            return Err(Refused::BadIcrc);
        }
        let request = Packet::parse(payload).filter(|request| request.queue_pair == self.settings.number);
        let request = request.ok_or(Refused::UnknownQueuePair)?;
        if self.is_in_error { Err(Refused::QueuePairInError) } else { Ok(request) }
    }

    #[inline(never)]
    fn verify(&mut self, from: SocketAddrV4, payload: &[u8]) -> bool {
        if self.inbound.src() != from {
            self.inbound = IcrcPath::new(from, self.outbound.src());
        }
        self.inbound.verify(payload)
    }

    #[inline(always)]
    fn advance(&mut self, requests: usize) {
        self.expected = self.expected.plus(requests);
        self.message_count = self.message_count.wrapping_add(requests as u32);
        self.has_sent_nak &= requests == 0;
    }

    #[inline(always)]
    fn complete(&mut self, request: &Packet<'_>, original: Option<u64>, replies: &mut PacketBatch) {
        self.advance(1);
        if let Some(original) = original {
            self.atomics.truncate(REMEMBERED_ATOMICS - 1);
            self.atomics.push_front((request.psn, original));
        }
        if request.ack_requested || original.is_some() {
            self.reply(request.psn, syndrome::ACK, original, replies);
        }
    }

    #[cold]
    fn refuse(&mut self, cause: Refused, replies: &mut PacketBatch) {
        let syndrome = match cause {
            Refused::NoReceivePosted => syndrome::RECEIVER_NOT_READY,
            Refused::AccessDenied => syndrome::ACCESS_ERROR,
            _ => syndrome::INVALID_REQUEST,
        };
        self.is_in_error = syndrome::is_fatal(syndrome);
        self.reply(self.expected, syndrome, None, replies);
    }

    #[cold]
    fn answer_duplicate(&mut self, repeated: Psn, is_atomic: bool, replies: &mut PacketBatch) {
        if !is_atomic {
            self.reply(self.expected.previous(), syndrome::ACK, None, replies);
        } else if let Some(&(psn, original)) = self.atomics.iter().find(|(psn, _)| *psn == repeated) {
            self.reply(psn, syndrome::ACK, Some(original), replies);
        }
    }

    #[inline(never)]
    fn reply(&mut self, psn: Psn, syndrome: u8, original: Option<u64>, replies: &mut PacketBatch) {
        let operation = Operation::Acknowledge { syndrome, message_count: self.message_count, original };
        Packet { queue_pair: self.settings.requester.queue_pair, psn, ack_requested: false, operation }
            .append_to(replies);
        self.outbound.sign(replies);
    }
}
