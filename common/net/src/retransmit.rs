//! A reporter's side of loss recovery: it keeps essential reports until the translator releases them, and
//! sends them again on request. It does no I/O.

use std::collections::{BTreeMap, VecDeque};

use hopscope_model::ledger::DeliveryLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::dta::{Flags, MAX_REPORT_LEN, Probe, Receipt, Serial, Stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

/// While a stream has reports kept.
const PROBE_EVERY: Span = Span::from_millis(10);
/// For the others, so that the loss of their last reports is counted.
const ANNOUNCE_EVERY: Span = Span::from_millis(250);
/// However much one receipt asks for.
const MAX_RESENT: usize = 1024;

/// How a reporter in a process of its own sends to its translators. [Delivery](../internals/delivery.md) explains the
/// protocol.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeliveryConfig {
    /// Flags every Append as essential, probes for loss, and sends again what was lost. Turn it off for a translator
    /// that does not answer probes.
    #[default = true]
    pub essential: bool,
    /// Flags congestion that starts or deepens as immediate, so that it is written without waiting for a batch and
    /// drained at once.
    #[default = true]
    pub immediate: bool,
    /// The number of essential reports that the reporter keeps for each collector, at 270 bytes each. Past it, the
    /// oldest is forgotten.
    #[default(1 << 18)]
    #[schemars(range(min = 1, max = 1 << 24))]
    pub buffer: usize,
}

impl DeliveryConfig {
    pub fn flags(&self) -> Flags {
        Flags::default().with(Flags::ESSENTIAL, self.essential).with(Flags::IMMEDIATE, self.immediate)
    }
}

#[derive(Default)]
struct Sent {
    next: u32,
    /// The last reports, each with its length.
    kept: VecDeque<([u8; MAX_REPORT_LEN], u16)>,
    probed: Timestamp,
}

impl Sent {
    fn oldest(&self) -> u32 {
        self.next.wrapping_sub(self.kept.len() as u32)
    }
}

/// For one translator.
pub struct RetransmitBuffer {
    config: DeliveryConfig,
    streams: BTreeMap<Stream, Sent>,
    /// Probes and repeats. The caller clears what it has sent.
    pub output: PacketBatch,
    counts: DeliveryLedger,
}

impl RetransmitBuffer {
    pub fn new(config: &DeliveryConfig) -> Self {
        let (streams, output, counts) = Default::default();
        Self { config: config.clone(), streams, output, counts }
    }

    /// Notes reports that are about to be sent, all of one stream and in order.
    pub fn note(&mut self, reports: &PacketBatch) {
        for train in reports.trains().filter(|_| self.config.essential) {
            let Some(first) = Serial::of(train.bytes) else { continue };
            let (sent, count) =
                (self.streams.entry(first.stream).or_default(), train.bytes.len() / train.packet_len);
            sent.next = first.sequence.wrapping_add(count as u32);
            for report in train.packets().take(if first.stream.is_essential() { count } else { 0 }) {
                let mut copy = [0; MAX_REPORT_LEN];
                copy[..report.len()].copy_from_slice(report);
                sent.kept.push_back((copy, report.len() as u16));
                self.counts.essential_kept += 1;
            }
            while self.counts.essential_kept > self.config.buffer as u64 {
                self.streams
                    .values_mut()
                    .max_by_key(|sent| sent.kept.len())
                    .map(|sent| sent.kept.pop_front());
                self.counts.essential_kept -= 1;
                self.counts.essential_forgotten += 1;
            }
        }
    }

    /// Ignores whatever is not a receipt for one of its streams.
    pub fn take_receipt(&mut self, packet: &[u8]) {
        let Some(receipt) = Receipt::parse(packet) else { return };
        let Some(sent) = self.streams.get_mut(&receipt.stream) else { return };
        let settled = receipt.settled.wrapping_sub(sent.oldest()) as usize;
        if settled <= sent.kept.len() {
            sent.kept.drain(..settled);
            self.counts.essential_kept -= settled as u64;
        }
        let wanted =
            receipt.gaps.iter().flat_map(|(first, count)| (0..*count).map(|at| first.wrapping_add(at)));
        let found = wanted
            .take(MAX_RESENT)
            .filter_map(|number| sent.kept.get(number.wrapping_sub(sent.oldest()) as usize));
        for (report, len) in found {
            self.output.push((*len).into()).copy_from_slice(&report[..(*len).into()]);
            self.counts.essential_resent += 1;
        }
    }

    /// Counts packets that did not come from the translator. Returns whether they are the first.
    pub fn refuse_receipts(&mut self, count: usize) -> bool {
        self.counts.receipts_refused += count as u64;
        self.counts.receipts_refused == count as u64
    }

    /// Adds the probes that are due. Send them after the reports that were noted.
    pub fn tick(&mut self, now: Timestamp) {
        for (stream, sent) in &mut self.streams {
            let period = if sent.kept.is_empty() { ANNOUNCE_EVERY } else { PROBE_EVERY };
            if now.distance_to(sent.probed) >= period {
                sent.probed = now;
                Probe { stream: *stream, next: sent.next, oldest: sent.oldest() }.append_to(&mut self.output);
            }
        }
    }

    pub fn is_half_full(&self) -> bool {
        2 * self.counts.essential_kept > self.config.buffer as u64
    }

    pub fn ledger(&self) -> &DeliveryLedger {
        &self.counts
    }
}
