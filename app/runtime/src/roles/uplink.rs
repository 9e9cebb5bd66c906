//! A reporter's way to one collector's translator.

use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_model::Timestamp;
use hopscope_model::ledger::Ledger;
use hopscope_net::RetransmitBuffer;
use hopscope_reporter::Reporter;

use crate::sockets::Destination;
use hopscope_settings::{CollectorEntry, Config};

const SILENCE: Duration = Duration::from_secs(5);

pub struct Uplink {
    /// The collector's place in the list.
    number: usize,
    translator: String,
    pub destination: Destination,
    retransmit: RetransmitBuffer,
    send_failed: u64,
    /// When no answer was last outstanding. `None` once the silence has been logged.
    answered: Option<Instant>,
}

impl Uplink {
    pub fn open(number: usize, entry: &CollectorEntry, config: &Config) -> Result<Self> {
        let destination = if config.collectors.is_empty() {
            Destination::open(&entry.translator, "reporter.translator")?
        } else {
            Destination::open_when_found(&entry.translator, "collectors")?
        };
        let (translator, retransmit) = (entry.translator.clone(), RetransmitBuffer::new(&config.delivery));
        Ok(Self {
            number,
            translator,
            destination,
            retransmit,
            send_failed: 0,
            answered: Some(Instant::now()),
        })
    }

    /// Sends what the reporter has for this collector.
    pub fn send(&mut self, reporter: &mut Reporter) {
        let mut failed = 0;
        for batch in reporter.output_for(self.number).iter_mut().filter(|batch| !batch.is_empty()) {
            self.retransmit.note(batch);
            failed += self.destination.send(batch);
        }
        self.send_failed += failed;
        reporter.intake.dta_send_failed += failed;
    }

    /// Reads receipts, and sends probes and what was asked for. One that fails is made up for by the next.
    pub fn recover(&mut self, now: Timestamp) -> Result<()> {
        let (translator, mut has_answer) = (self.destination.address(), false);
        self.destination.port.receive(|_, sender, train| {
            // A forged receipt would have essential reports forgotten, or sent again and again.
            if translator
                .is_some_and(|it| (it.ip().to_canonical(), it.port()) == (sender.ip(), sender.port()))
            {
                has_answer = true;
                train.packets().for_each(|packet| self.retransmit.take_receipt(packet));
            } else if self.retransmit.refuse_receipts(train.packets().count()) {
                tracing::warn!("ignoring packets from {sender}: only {} may send receipts", self.translator);
            }
        })?;
        if has_answer || !self.keeps_reports() {
            self.answered = Some(Instant::now());
        } else if self.answered.take_if(|answered| answered.elapsed() >= SILENCE).is_some() {
            tracing::warn!(
                "the translator at {} does not answer; if it is one that never does, set delivery.essential=false",
                self.translator
            );
        }
        self.retransmit.tick(now);
        self.destination.send(&mut self.retransmit.output);
        Ok(())
    }

    pub fn keeps_reports(&self) -> bool {
        self.retransmit.ledger().essential_kept > 0
    }

    pub fn is_behind(&self) -> bool {
        self.retransmit.is_half_full()
    }

    pub fn delivery(&self) -> Ledger {
        Ledger { delivery: Some(self.retransmit.ledger().clone()), ..Ledger::default() }
    }

    /// The reporter's ledger, with this collector's share of what it sent.
    pub fn share_of(&self, reporter: &mut Reporter) -> Ledger {
        let mut ledger = reporter.ledger();
        if let Some(counts) = &mut ledger.reporter {
            (counts.key_writes, counts.appends) = reporter.sent_to(self.number);
            counts.aggregations = reporter.aggregations_to(self.number);
            counts.dta_send_failed = self.send_failed;
        }
        ledger.absorb(&self.delivery());
        ledger
    }
}
