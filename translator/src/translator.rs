//! The translator's protocol core.

use std::net::{IpAddr, SocketAddrV4};

use hashbrown::HashMap;
use hopscope_events::Timestamp;
use hopscope_events::ledger::TranslatorLedger;
use hopscope_wire::control::{Descriptor, Requester};
use hopscope_wire::dta::{DtaError, Header, LANES, Origin, Primitive};
use hopscope_wire::memory::SizeClass;
use hopscope_wire::{PacketBatch, RefusalCounts, SequenceTracker, Step, Train};

use crate::TranslatorConfig;
use crate::connection::Connection;

/// Each boot of a reporter is an origin. At this many, gap detection starts afresh.
const MAX_ORIGINS: usize = 16_384;
const QUEUE_PAIR: u32 = 17;
/// A stream first heard of below this number is taken to have lost its start.
const YOUNG_STREAM: u32 = 64;

type Lanes = [Option<SequenceTracker>; LANES];

pub struct Translator {
    config: TranslatorConfig,
    connection: Option<Connection>,
    /// Reports come in trains, so the last origin is kept out of the map.
    current: (Origin, Lanes),
    sequences: HashMap<Origin, Lanes>,
    output: PacketBatch,
    counts: TranslatorLedger,
    rejected: RefusalCounts<DtaError>,
}

impl Translator {
    pub fn new(config: &TranslatorConfig) -> Self {
        let (connection, current, sequences, output, counts, rejected) = Default::default();
        Self { config: config.clone(), connection, current, sequences, output, counts, rejected }
    }

    /// What the collector needs to know of this end.
    pub fn requester(&self) -> Requester {
        Requester { address: self.config.roce_address, queue_pair: QUEUE_PAIR }
    }

    /// The descriptor must be sound.
    pub fn connect(&mut self, descriptor: &Descriptor) {
        self.disconnect();
        self.connection = Some(Connection::new(&self.config, descriptor));
    }

    /// What was not confirmed by now is counted as lost.
    pub fn disconnect(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.counts.appends_lost += connection.appends_pending();
            self.counts.rdma_lost += u64::from(connection.queue_pair.in_flight());
            self.counts.rdma_sent += connection.queue_pair.writes;
        }
        self.output.clear();
    }

    /// Whether only a new connection can get writes through.
    pub fn is_broken(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.queue_pair.is_broken)
    }

    /// While this is false, reports are better left in their socket than sent to overrun the responder.
    pub fn has_room(&self) -> bool {
        self.connection.as_ref().is_none_or(|connection| connection.queue_pair.has_room())
    }

    /// Takes DTA reports. What they cause is in [`Self::output`].
    pub fn receive(&mut self, now: Timestamp, sender: IpAddr, reports: Train<'_>) {
        let allowed = &self.config.allowed_senders;
        let is_allowed = sender.is_loopback() || allowed.iter().any(|prefix| prefix.contains(&sender));
        for report in reports.packets() {
            self.counts.dta_received += 1;
            let outcome =
                if is_allowed { self.translate(now, report) } else { Err(DtaError::SenderNotAllowed) };
            outcome.unwrap_or_else(|cause| self.rejected.count(cause));
        }
    }

    #[inline]
    fn translate(&mut self, now: Timestamp, report: &[u8]) -> Result<(), DtaError> {
        let (header, body) = Header::parse(report)?;
        self.note_sequence(&header);
        let connection = self.connection.as_mut().ok_or(DtaError::NoCollector)?;
        match header.primitive {
            Primitive::KeyWrite { copies, key_len, after } => {
                self.counts.key_writes += 1;
                let (key, output) = (&body[..key_len.into()], &mut self.output);
                // With the length a constant, each copy of the cell is a few moves.
                match header.target {
                    SizeClass::Small => connection.key_write::<64>(copies, key, after, body, output),
                    SizeClass::Medium => connection.key_write::<128>(copies, key, after, body, output),
                    SizeClass::Large => connection.key_write::<256>(copies, key, after, body, output),
                }
            }
            Primitive::Append => {
                self.counts.appends += 1;
                connection.append(now, header.target, body, &mut self.output);
            }
        }
        Ok(())
    }

    #[inline]
    fn note_sequence(&mut self, header: &Header) {
        if self.current.0 != header.origin {
            if self.sequences.len() >= MAX_ORIGINS {
                self.sequences.clear();
            }
            let next = (header.origin, self.sequences.remove(&header.origin).unwrap_or_default());
            self.sequences.extend([std::mem::replace(&mut self.current, next)]);
        }
        let tracker = self.current.1[header.lane()].get_or_insert_with(|| {
            if header.sequence < YOUNG_STREAM {
                SequenceTracker::from_zero()
            } else {
                SequenceTracker::default()
            }
        });
        if let Step::Missing(count) = tracker.advance(header.sequence, u32::BITS) {
            self.counts.dta_lost += u64::from(count);
        }
    }

    /// Takes the responder's acknowledgements.
    pub fn receive_replies(&mut self, now: Timestamp, from: SocketAddrV4, replies: Train<'_>) {
        if let Some(connection) = &mut self.connection {
            replies.packets().for_each(|reply| {
                connection.take_reply(now, from, reply, &mut self.counts, &mut self.output)
            });
        }
    }

    /// Flushes the batches that have waited long enough. Call it about that often while it is not idle.
    pub fn tick(&mut self, now: Timestamp) {
        if let Some(connection) = &mut self.connection {
            connection.tick(now, &mut self.output);
        }
    }

    /// Flushes every batch.
    pub fn flush(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.flush_due(Timestamp::NEVER, &mut self.output);
        }
    }

    /// Whether nothing waits to be sent or confirmed.
    pub fn is_idle(&self) -> bool {
        self.connection.as_ref().is_none_or(|connection| {
            connection.queue_pair.in_flight() == 0 && connection.appends_pending() == 0
        })
    }

    /// RoCEv2 for the collector. Each train must leave as one send. The caller clears what it has sent.
    pub fn output(&mut self) -> &mut PacketBatch {
        if let Some(connection) = &mut self.connection {
            connection.queue_pair.sign(&mut self.output);
        }
        &mut self.output
    }

    pub fn ledger(&self) -> TranslatorLedger {
        let connection = self.connection.as_ref();
        TranslatorLedger {
            rdma_sent: self.counts.rdma_sent
                + connection.map_or(0, |connection| connection.queue_pair.writes),
            appends_pending: connection.map_or(0, Connection::appends_pending),
            rejected: self.rejected.tally(),
            ..self.counts.clone()
        }
    }
}
