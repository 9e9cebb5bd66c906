//! The translator's protocol core.

use std::net::{IpAddr, SocketAddrV4};

use hopscope_model::ledger::TranslatorLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::control::{Descriptor, Requester};
use hopscope_wire::dta::{
    Aggregation, DtaError, Flags, Header, Postcard, Primitive, Probe, Serial, Stream, Target,
};
use hopscope_wire::{PacketBatch, RefusalCounts, Train};

use crate::TranslatorConfig;
use crate::aggregation::Aggregator;
use crate::connection::Connection;
use crate::essentials::Essentials;
use crate::postcards::{Joined, PathWriter, Postcards};
use crate::streams::{Arrival, EssentialStreams, PlainStreams};

const QUEUE_PAIR: u32 = 17;
const REVIEW_STREAMS_EVERY: Span = Span::from_millis(20);

pub struct Translator {
    config: TranslatorConfig,
    can_lose: bool,
    connection: Option<Connection>,
    plain_streams: PlainStreams,
    essential_streams: EssentialStreams,
    essentials: Essentials,
    aggregator: Aggregator,
    postcards: Postcards,
    path_writer: PathWriter,
    streams_reviewed: Timestamp,
    output: PacketBatch,
    receipts: PacketBatch,
    counts: TranslatorLedger,
    rejected: RefusalCounts<DtaError>,
}

impl Translator {
    pub fn new(config: &TranslatorConfig) -> Self {
        Self {
            config: config.clone(),
            can_lose: true,
            connection: None,
            plain_streams: PlainStreams::default(),
            essential_streams: EssentialStreams::new(config.essential_buffer as usize),
            essentials: Essentials::new(config.essential_buffer as usize),
            postcards: Postcards::new(config.postcard_flows),
            path_writer: PathWriter::default(),
            aggregator: Aggregator::new(config),
            streams_reviewed: Timestamp(0),
            output: PacketBatch::default(),
            receipts: PacketBatch::default(),
            counts: TranslatorLedger::default(),
            rejected: RefusalCounts::default(),
        }
    }

    /// For a collector in the same process. Writes leave at once, and no copy is kept.
    pub fn lossless(config: &TranslatorConfig) -> Self {
        Self { can_lose: false, ..Self::new(config) }
    }

    /// What the collector needs to know of this end.
    pub fn requester(&self) -> Requester {
        Requester { address: self.config.roce_address, queue_pair: QUEUE_PAIR }
    }

    /// The descriptor must be sound.
    pub fn connect(&mut self, descriptor: &Descriptor) {
        self.disconnect();
        let connection = Connection::new(&self.config, descriptor, self.can_lose);
        self.essentials.start_over(&connection, &mut self.counts);
        self.aggregator.start_over();
        self.connection = Some(connection);
    }

    /// What was not confirmed by now is counted as lost. Essential reports wait for the next connection.
    pub fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.counts.appends_lost += connection.plain_appends_pending();
            self.counts.rdma_lost += connection.queue_pair.unconfirmed();
            self.counts.rdma_sent += connection.queue_pair.produced;
        }
        self.output.clear();
    }

    /// Closes the books.
    pub fn stop(&mut self) {
        self.disconnect();
        self.essentials.abandon(&mut self.counts);
        while self.postcards.next_due(Timestamp::NEVER).is_some() {
            self.counts.postcard_paths_lost += 1;
        }
        self.plain_streams.close_gaps(Timestamp::NEVER);
    }

    /// Whether only a new connection can get writes through.
    pub fn is_broken(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.queue_pair.is_broken)
    }

    /// Takes DTA reports and probes. What they cause is in [`Self::output`] and [`Self::receipts`].
    pub fn receive(&mut self, now: Timestamp, sender: IpAddr, packets: Train<'_>) {
        let allowed = &self.config.allowed_senders;
        if !sender.is_loopback() && !allowed.iter().any(|prefix| prefix.contains(&sender)) {
            return packets.packets().for_each(|_| self.refuse(DtaError::SenderNotAllowed));
        }
        for packet in packets.packets() {
            match Serial::of(packet) {
                Some(serial) if !serial.stream.is_essential() => {
                    self.plain_streams.note(now, serial);
                    self.take(now, packet);
                }
                serial => self.receive_rarer(now, serial, packet),
            }
        }
        self.advance_essentials(now);
    }

    #[inline(never)]
    fn receive_rarer(&mut self, now: Timestamp, serial: Option<Serial>, packet: &[u8]) {
        match (serial, Probe::parse(packet)) {
            (Some(serial), _) => {
                let has_room = self.essentials.has_room();
                match self.essential_streams.arrive(now, serial, packet, has_room, &mut self.counts) {
                    Ok(Arrival::Next) => {
                        self.take_rarer(now, packet);
                        self.release(now, serial.stream);
                    }
                    Ok(Arrival::NotNow) => {}
                    Err(cause) => self.refuse(cause),
                }
            }
            (None, Some(probe)) if probe.stream.is_essential() => {
                self.essential_streams.hear_probe(now, &probe);
                self.release(now, probe.stream);
                let receipt = self.essential_streams.receipt(&probe, self.essentials.has_room());
                receipt.iter().for_each(|receipt| receipt.append_to(&mut self.receipts));
            }
            (None, Some(probe)) => self.plain_streams.probe(now, &probe),
            (None, None) => self.take_rarer(now, packet),
        }
    }

    fn release(&mut self, now: Timestamp, stream: Stream) {
        while self.essentials.has_room()
            && let Some(report) = self.essential_streams.release(stream, &mut self.counts)
        {
            self.take_rarer(now, &report);
        }
    }

    /// The total so far. Reports without a sequence number are missed in no other way.
    pub fn set_socket_drops(&mut self, drops: u64) {
        self.counts.dta_dropped = drops;
    }

    fn refuse(&mut self, cause: DtaError) {
        self.counts.dta_received += 1;
        self.rejected.count(cause);
    }

    /// Keeps a second copy of [`Self::take`] out of the usual path.
    #[inline(never)]
    fn take_rarer(&mut self, now: Timestamp, report: &[u8]) {
        self.take(now, report);
    }

    /// Takes a report whose turn has come.
    #[inline(always)]
    fn take(&mut self, now: Timestamp, report: &[u8]) {
        self.counts.dta_received += 1;
        if Postcard::is_one(report) {
            return self.take_postcard(now, report).unwrap_or_else(|cause| self.rejected.count(cause));
        }
        if Aggregation::is_one(report) {
            return self.aggregate(now, report);
        }
        match self.translate(now, report) {
            Ok(Primitive::Append) => self.counts.appends += 1,
            Ok(Primitive::KeyWrite { .. }) => self.counts.key_writes += 1,
            Err(cause) => self.rejected.count(cause),
        }
    }

    #[inline(never)]
    fn aggregate(&mut self, now: Timestamp, report: &[u8]) {
        match self.aggregator.take(now, report, self.connection.as_ref()) {
            Ok(()) => self.counts.aggregations += 1,
            Err(cause) => self.rejected.count(cause),
        }
        if self.aggregator.cached() > self.config.counter_cache as usize {
            self.advance_aggregates(now);
        }
    }

    fn advance_aggregates(&mut self, now: Timestamp) {
        if !self.aggregator.is_empty() {
            self.aggregator.advance(now, self.connection.as_mut(), &mut self.counts, &mut self.output);
        }
    }

    #[inline(never)]
    fn take_postcard(&mut self, now: Timestamp, report: &[u8]) -> Result<(), DtaError> {
        let postcard = Postcard::parse(report)?;
        if !self.connection.as_ref().ok_or(DtaError::NoCollector)?.queue_pair.has_room() {
            return Err(DtaError::BacklogFull);
        }
        self.postcards.take(now, &postcard)?;
        while let Some(joined) = self.postcards.next_ready() {
            self.write_path(now, &joined);
        }
        self.counts.key_writes += 1;
        self.counts.postcards += 1;
        Ok(())
    }

    /// Writes the paths whose wait for more postcards is over by `due`, as far as the collector has room.
    pub fn write_paths(&mut self, now: Timestamp, due: Timestamp) {
        while self.connection.as_ref().is_some_and(|connection| connection.queue_pair.has_room())
            && let Some(joined) = self.postcards.next_due(due)
        {
            self.write_path(now, &joined);
        }
    }

    fn write_path(&mut self, now: Timestamp, joined: &Joined) {
        if let Some(connection) = &mut self.connection {
            self.counts.postcard_appends += u64::from(joined.append);
            self.path_writer.write(now, joined, connection, &mut self.output);
        } else {
            self.counts.postcard_paths_lost += 1;
        }
    }

    #[inline(always)]
    fn translate(&mut self, now: Timestamp, report: &[u8]) -> Result<Primitive, DtaError> {
        let (header, body) = Header::parse(report)?;
        if let Some(connection) = &self.connection {
            connection.check(&header, body)?;
        }
        if header.flags.has(Flags::ESSENTIAL) {
            self.keep(header, Serial::of(report), body)?;
        } else {
            let connection = self.connection.as_mut().ok_or(DtaError::NoCollector)?;
            if !connection.queue_pair.has_room() {
                return Err(DtaError::BacklogFull);
            }
            connection.write(now, &header, body, &mut self.output);
        }
        Ok(header.primitive)
    }

    #[inline(never)]
    fn keep(&mut self, header: Header, serial: Option<Serial>, body: &[u8]) -> Result<(), DtaError> {
        // Only a control connection says when such a report is in the journal.
        if !self.can_lose && matches!(header.target, Target::Class(_)) {
            return Err(DtaError::UnknownTarget);
        }
        if !self.essentials.has_room() {
            return Err(DtaError::EssentialBufferFull);
        }
        self.essentials.keep(header, serial, body);
        serial.into_iter().for_each(|serial| self.essential_streams.keep(serial));
        Ok(())
    }

    fn advance_essentials(&mut self, now: Timestamp) {
        if let Some(connection) = self.connection.as_mut().filter(|_| self.essentials.count() > 0) {
            self.essentials.advance(now, connection, &mut self.counts, &mut self.output);
        }
        self.essentials.settled.drain(..).for_each(|serial| self.essential_streams.settle(serial));
    }

    /// Takes the responder's acknowledgements.
    pub fn receive_replies(&mut self, now: Timestamp, from: SocketAddrV4, replies: Train<'_>) {
        let Some(Connection { queue_pair, lists, written, .. }) = &mut self.connection else { return };
        replies.packets().for_each(|reply| queue_pair.take_reply(now, from, reply, &mut self.counts));
        self.counts.appends_written +=
            lists.values_mut().map(|list| list.confirm(queue_pair.confirmed)).sum::<u64>();
        if let Some(written) = written {
            written.list.confirm(queue_pair.confirmed);
        }
        self.advance_essentials(now);
    }

    /// Takes the collector's word on how far its journal has got in each list.
    pub fn hear_stored(&mut self, now: Timestamp, stored: [u32; 3]) {
        self.essentials.hear_stored(stored);
        self.advance_essentials(now);
    }

    /// Does what time brings. Call it about every millisecond while it is not idle.
    pub fn tick(&mut self, now: Timestamp) {
        if now.distance_to(self.streams_reviewed) >= REVIEW_STREAMS_EVERY {
            self.streams_reviewed = now;
            self.plain_streams.close_gaps(now);
            self.postcards.forget_silent(now);
            self.essential_streams.review(now).into_iter().for_each(|stream| self.release(now, stream));
        }
        self.advance_essentials(now);
        self.write_paths(now, now);
        self.advance_aggregates(now);
        if let Some(connection) = &mut self.connection {
            connection.tick(now, &mut self.output);
        }
    }

    /// Flushes every batch.
    pub fn flush(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.flush(&mut self.output);
        }
    }

    /// Whether nothing waits to be sent or confirmed.
    pub fn is_idle(&self) -> bool {
        self.connection
            .as_ref()
            .is_none_or(|connection| connection.is_idle() && self.aggregator.cached() == 0)
    }

    /// Whether essential reports or joined paths are waiting for a collector that is there.
    pub fn awaits_collector(&self) -> bool {
        self.connection.is_some() && (self.essentials.count() > 0 || self.postcards.has_waiting())
    }

    /// RoCEv2 for the collector. Each train must leave as one send. The caller clears what it has sent.
    pub fn output(&mut self) -> &mut PacketBatch {
        if let Some(connection) = &mut self.connection {
            connection.queue_pair.transmit(&mut self.counts, &mut self.output);
        }
        &mut self.output
    }

    /// For the sender of what was last received. The caller clears what it has sent.
    pub fn receipts(&mut self) -> &mut PacketBatch {
        &mut self.receipts
    }

    pub fn ledger(&self) -> TranslatorLedger {
        let connection = self.connection.as_ref();
        TranslatorLedger {
            dta_lost: self.counts.dta_lost + self.plain_streams.lost,
            streams_forgotten: self.plain_streams.forgotten,
            moves_untracked: self.postcards.moves_untracked(),
            context_forgotten: self.postcards.hurried,
            rdma_sent: self.counts.rdma_sent
                + connection.map_or(0, |connection| connection.queue_pair.produced),
            appends_pending: self.essentials.appends()
                + connection.map_or(0, Connection::plain_appends_pending),
            counters_cached: self.aggregator.cached() as u64,
            essential_kept: (self.essentials.count() + self.essential_streams.held()) as u64,
            postcard_flows: self.postcards.flow_count() as u64,
            rejected: self.rejected.tally(),
            ..self.counts.clone()
        }
    }
}
